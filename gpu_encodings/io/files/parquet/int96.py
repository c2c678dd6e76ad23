"""Finds the unit that holds Parquet's INT96 times exactly.

An INT96 is a day and the nanoseconds within it, so it has more range and precision than any Arrow
timestamp. pyarrow wraps what is out of range and drops what is too fine, both in silence. Read as
milliseconds, a time never wraps. Read as nanoseconds, it is right modulo 2^64. The two together
give it exactly, so these functions take the same rows in both units.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.io.damage import DamageError

_NS_PER_MS = 1_000_000
_MS_IN_NS_RANGE = 2**63 // _NS_PER_MS
_MS_IN_US_RANGE = 2**63 // 1000


def is_well_inside_nanoseconds(millis: pa.ChunkedArray) -> bool:
    """Settles nearly every column from one reading."""
    return all((np.abs(_integers(leaf)) < _MS_IN_NS_RANGE).all() for leaf in _times(millis))


def fits_nanoseconds(millis: pa.ChunkedArray, nanos: pa.ChunkedArray) -> bool:
    return all((fine // _NS_PER_MS == coarse).all() for coarse, fine in _pairs(millis, nanos))


def check_microseconds(millis: pa.ChunkedArray, nanos: pa.ChunkedArray) -> None:
    for coarse, fine in _pairs(millis, nanos):
        if (np.abs(coarse) >= _MS_IN_US_RANGE).any():
            raise DamageError(
                "it has an INT96 time too far from today for a timestamp to hold: leave the "
                "column out of columns"
            )
        # The product wraps just as the nanoseconds did.
        if ((fine - coarse * _NS_PER_MS) % 1000).any():
            raise DamageError(
                "its INT96 times need nanoseconds, and some in this column lie outside 1677 to "
                "2262, so no timestamp holds them all. To drop the nanoseconds, use "
                "ge.table(pyarrow.parquet.read_table(path, coerce_int96_timestamp_unit='us'))"
            )


def _pairs(millis: pa.ChunkedArray, nanos: pa.ChunkedArray) -> Iterator[tuple[NDArray, NDArray]]:
    for coarse, fine in zip(_times(millis), _times(nanos), strict=True):
        # A time that is stored otherwise has its own unit in both readings.
        if coarse.type != fine.type:
            yield _integers(coarse), _integers(fine)


def _integers(times: pa.Array) -> NDArray:
    return times.drop_null().view(pa.int64()).to_numpy()


def _times(data: pa.Array | pa.ChunkedArray) -> Iterator[pa.Array]:
    """The timestamps at any depth of lists, maps and structs."""
    return (leaf for leaf in carried.leaves(data) if pa.types.is_timestamp(leaf.type))
