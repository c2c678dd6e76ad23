"""Polars over compressed tables: `scan` makes a `LazyFrame`, and `Engine` collects it.

Those two are in `source.py` and `engine.py`. The folders are the stages of a query, as they are for
DuckDB. Start with `running/dividing.py`, which calls the others.

- `reading/`: Polars' optimised plan is read.
- `expressions/` and `steps/`: that plan is translated into ours.
- `running/`: kernels run what they can, and Polars the rest.
"""

from gpu_encodings.core.errors import MissingPackageError

try:
    import polars as _polars  # noqa: F401
except ImportError as error:
    raise MissingPackageError(
        f"gpu_encodings.engines.polars needs Polars ({error}): install gpu-encodings with the "
        "extra [polars]"
    ) from error

from gpu_encodings.engines.polars.engine import Engine
from gpu_encodings.engines.polars.source import scan

__all__ = ["Engine", "scan"]
