"""Exports columns as Arrow's dictionary and run-end arrays, and as the packed extension type."""

from __future__ import annotations

import pyarrow as pa

from gpu_encodings.columns import AnyColumn
from gpu_encodings.devices import Backend


def to_arrow(column: AnyColumn, backend: Backend) -> pa.ChunkedArray:
    raise NotImplementedError
