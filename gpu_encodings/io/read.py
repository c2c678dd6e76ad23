"""`read`: files to a compressed table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gpu_encodings.errors import InvalidTypeError
from gpu_encodings.io import parquet
from gpu_encodings.io.paths import Path, locate
from gpu_encodings.tables import Table, from_stretches


def read(
    path: Path | Sequence[Path], columns: Sequence[str] | None = None, device: str | None = None
) -> Table:
    """Loads a Parquet file, a list or glob of them, or a folder, which may be Hive-partitioned."""
    if columns is not None and (isinstance(columns, str) or not isinstance(columns, Iterable)):
        raise InvalidTypeError(f"columns takes a list of names: pass [{columns!r}]")
    schema, stretches, rows = parquet.open_files(*locate(path), columns)
    return from_stretches(schema, stretches, rows, {}, device)
