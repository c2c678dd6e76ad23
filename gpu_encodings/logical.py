"""Logical Arrow types, and the physical types that they lower to."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from functools import cache

import numpy as np
import pyarrow as pa

from gpu_encodings.dtypes import BOOL, I32, SIGNED, TEXT, Bounds, DType, stored_as


class Kind(Enum):
    BOOLEAN = "boolean"
    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    INSTANT = "date or timestamp"
    ZONED = "timestamp with a time zone"
    TIME = "time"
    DURATION = "duration"
    TEXT = "string or binary"


SECONDS = {
    "s": Fraction(1),
    "ms": Fraction(1, 10**3),
    "us": Fraction(1, 10**6),
    "ns": Fraction(1, 10**9),
}
DAY = Fraction(86400)
MAX_PRECISION = 38
PACKED = "gpu_encodings.packed"  # The name of the extension type in arrow/extension.py.

_TEXT_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)


@dataclass(frozen=True, eq=False)
class Logical:
    """An Arrow type that kernels can compute on. There is one instance for each."""

    arrow: pa.DataType
    kind: Kind
    dtype: DType  # As Arrow stores it.
    unit: Fraction = Fraction(1)  # What a stored 1 means: a decimal fraction, or seconds.

    @property
    def scale(self) -> int:
        return int(self.arrow.scale) if self.kind is Kind.DECIMAL else 0

    @property
    def bounds(self) -> Bounds:
        """The stored values that a result of this type may have."""
        if self.kind is Kind.DECIMAL:
            return 1 - 10**self.arrow.precision, 10**self.arrow.precision - 1
        return self.dtype.low, self.dtype.high

    def __str__(self) -> str:
        return str(self.arrow)


def is_packed(arrow: pa.DataType) -> bool:
    return isinstance(arrow, pa.BaseExtensionType) and arrow.extension_name == PACKED


def value_type(arrow: pa.DataType) -> pa.DataType:
    """The type of a row, once dictionary, run-end and packed encodings are taken off."""
    while pa.types.is_dictionary(arrow) or pa.types.is_run_end_encoded(arrow) or is_packed(arrow):
        arrow = arrow.value_type
    return arrow


def is_string(arrow: pa.DataType) -> bool:
    return arrow in _TEXT_TYPES[:3]


def has_kernels(arrow: pa.DataType) -> bool:
    types = pa.types
    if types.is_decimal(arrow):
        return bool(arrow.bit_width <= 128)
    if types.is_interval(arrow) or isinstance(arrow, pa.BaseExtensionType):
        return False
    return bool(
        types.is_boolean(arrow)
        or types.is_integer(arrow)
        or types.is_floating(arrow)
        or types.is_temporal(arrow)
        or types.is_fixed_size_binary(arrow)
        or arrow in _TEXT_TYPES
    )


@cache
def logical(arrow: pa.DataType) -> Logical:
    """Describes a type that `has_kernels`."""
    types = pa.types
    if types.is_boolean(arrow):
        return Logical(arrow, Kind.BOOLEAN, BOOL)
    if types.is_integer(arrow) or types.is_floating(arrow):
        signed = "f" if types.is_floating(arrow) else "i" if types.is_signed_integer(arrow) else "u"
        dtype = stored_as(np.dtype(f"{signed}{arrow.byte_width}"))
        return Logical(arrow, Kind.FLOAT if signed == "f" else Kind.INTEGER, dtype)
    if types.is_decimal(arrow):
        return Logical(arrow, Kind.DECIMAL, SIGNED[arrow.bit_width], Fraction(10) ** -arrow.scale)
    if not types.is_temporal(arrow):
        return Logical(arrow, Kind.TEXT, TEXT)
    dtype = SIGNED[arrow.bit_width]
    if types.is_date(arrow):
        return Logical(arrow, Kind.INSTANT, dtype, DAY if dtype is I32 else SECONDS["ms"])
    if types.is_timestamp(arrow):
        kind = Kind.ZONED if arrow.tz else Kind.INSTANT
    else:
        kind = Kind.TIME if types.is_time(arrow) else Kind.DURATION
    return Logical(arrow, kind, dtype, SECONDS[arrow.unit])


@cache
def wide_decimal(scale: int) -> Logical:
    return logical(pa.decimal128(MAX_PRECISION, scale))


BOOLEAN = logical(pa.bool_())
BINARY = logical(pa.binary())
INT64 = logical(pa.int64())
UINT64 = logical(pa.uint64())
FLOAT64 = logical(pa.float64())
