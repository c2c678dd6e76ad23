"""The stored dates and times that DuckDB does not take at face value, such as `infinity`."""

from __future__ import annotations

from functools import cache
from typing import cast

from gpu_encodings.api.scan import Files
from gpu_encodings.core.columns import Signature
from gpu_encodings.core.dtypes import Bounds
from gpu_encodings.core.logical_types import (
    DAY,
    SECONDS,
    Kind,
    Logical,
    logical,
)
from gpu_encodings.plan.logical.nodes import FileScan, Scan


def is_ordinary(kind: Logical, bounds: Bounds) -> bool:
    """Whether DuckDB takes all stored values within `bounds` at face value.

    It does not for `infinity` and `-infinity`, which are a type's extremes, for 24:00:00, or for
    an instant that it cannot cast to a TIMESTAMP.
    """
    limits = _ordinary_bounds(kind)
    return limits is None or (limits[0] <= bounds[0] and bounds[1] <= limits[1])


@cache
def _ordinary_bounds(kind: Logical) -> Bounds | None:
    if kind.kind is Kind.TIME:
        return 0, DAY // kind.unit - 1
    if kind.kind not in (Kind.INSTANT, Kind.ZONED):
        return None
    most = min((2**63 * SECONDS["us"] - DAY) // kind.unit, kind.dtype.high - 1)
    return -most, most


def special_columns(scan: Scan) -> list[int]:
    """The positions of those that may hold a value that is not ordinary.

    Of files, they are those in which a run has met one.
    """
    if isinstance(scan, FileScan):
        files = cast(Files, scan.table)
        return [
            index
            for index, name in enumerate(files.names)
            if name in files.seen
            and not is_ordinary(logical(files.fields[name].type), files.seen[name])
        ]
    return [
        index
        for index, each in enumerate(scan.table.inputs.signatures)
        if isinstance(each, Signature) and not is_ordinary(each.logical, each.bounds)
    ]
