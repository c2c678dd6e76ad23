"""Reads Vortex files."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from gpu_encodings.columns import AnyColumn
from gpu_encodings.devices import Backend


def schema(path: str) -> pa.Schema:
    """With logical types."""
    raise NotImplementedError


def read(path: str, wanted: Sequence[int], backend: Backend) -> tuple[list[AnyColumn], int]:
    """The columns at those positions of the schema, and their length."""
    raise NotImplementedError
