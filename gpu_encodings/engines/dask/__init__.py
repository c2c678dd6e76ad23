"""Tables sharded over the workers of a Dask cluster, each with a GPU of its own.

Start with `tables.py`, which is what users call. `translation.py` and `joins.py` decide where
each node of a plan runs, and `spreads.py` moves rows there. A task runs one of `fragments.py`, and
rows travel as `parcels.py` packs them. `placement.py` submits the tasks, and `shards.py` loads a
worker's part of a table.
"""

from gpu_encodings.core.errors import MissingPackageError

try:
    import distributed as _distributed  # noqa: F401
except ImportError as error:
    raise MissingPackageError(
        f"gpu_encodings.engines.dask needs Dask distributed ({error}): install gpu-encodings with "
        "the extra [dask]"
    ) from error

from gpu_encodings.engines.dask.tables import ShardedQuery, ShardedTable, read

__all__ = ["ShardedQuery", "ShardedTable", "read"]
