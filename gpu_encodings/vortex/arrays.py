"""Imports Vortex arrays."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from gpu_encodings.columns import AnyColumn
from gpu_encodings.devices import Backend


def is_vortex(values: object) -> bool:
    """Never imports Vortex."""
    return False


def column(values: Any, label: str, backend: Backend) -> AnyColumn:
    raise NotImplementedError


def table(values: Any, backend: Backend) -> tuple[pa.Schema, list[AnyColumn], int]:
    raise NotImplementedError
