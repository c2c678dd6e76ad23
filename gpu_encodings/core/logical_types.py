"""Logical Arrow types, and the physical types that they lower to."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from gpu_encodings.core import extension_categories
from gpu_encodings.core.dtypes import BOOL, I32, SIGNED, TEXT, Bounds, DType, Vector, stored_as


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
    CATEGORY = "ordered categories"


NUMBERS = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT)
SECONDS = {
    "s": Fraction(1),
    "ms": Fraction(1, 10**3),
    "us": Fraction(1, 10**6),
    "ns": Fraction(1, 10**9),
}
DAY = Fraction(86400)
MAX_PRECISION = 38
PACKED = "gpu_encodings.packed"  # The extension type in encodings/arrow/extension.py.

_TEXT_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)


_SHOWN_CATEGORIES = 8


@dataclass(frozen=True, eq=False)
class Categories:
    """The values of an ordered dictionary, least first. None is null, and none is repeated."""

    array: pa.Array
    vector: Vector  # The same values as the CPU back end holds them.
    # By each value's key, least first. A key is what comparisons work on: a string's bytes, a
    # stored integer, or a float as an integer that sorts alike.
    ranks: Mapping[Any, int]

    @property
    def logical(self) -> Logical:
        return logical(self.array.type)

    def match(self, other: Categories) -> bool:
        """Whether a rank means the same in both, however their strings or integers are stored."""
        own, others = self.logical, other.logical
        return (own.kind, own.unit, self.ranks) == (others.kind, others.unit, other.ranks)

    def __str__(self) -> str:
        # Arrow's own printer takes every value, even a string that is not UTF-8.
        return str(self.array.to_string(window=_SHOWN_CATEGORIES // 2, skip_new_lines=True))


@dataclass(frozen=True, eq=False)
class Logical:
    """An Arrow type that kernels can compute on. There is one instance for each.

    An ordered dictionary has one for each list of categories. Its rows are stored as their ranks in
    that list, so kernels order them as they would any integers.
    """

    arrow: pa.DataType
    kind: Kind
    dtype: DType  # As Arrow stores it.
    unit: Fraction = Fraction(1)  # What a stored 1 means: a decimal fraction, or seconds.
    categories: Categories | None = None

    @property
    def scale(self) -> int:
        return int(self.arrow.scale) if self.kind is Kind.DECIMAL else 0

    @property
    def of_values(self) -> Logical:
        """The type of its categories, if it has any."""
        return self.categories.logical if self.categories else self

    @property
    def bounds(self) -> Bounds:
        """The stored values that a result of this type may have."""
        if self.kind is Kind.DECIMAL:
            return 1 - 10**self.arrow.precision, 10**self.arrow.precision - 1
        return self.dtype.low, self.dtype.high

    def compares_with(self, other: Logical) -> bool:
        return self.kind is other.kind or (self.kind in NUMBERS and other.kind in NUMBERS)

    def array(
        self, length: int, buffers: list[pa.Buffer | None], nulls: int = -1, offset: int = 0
    ) -> pa.Array:
        """An Arrow array over buffers of stored values."""
        if self.categories is None:
            return pa.Array.from_buffers(self.arrow, length, buffers, nulls, offset)
        dictionary = self.categories.array
        if len(dictionary) == 0:
            return pa.nulls(length, self.arrow)
        return pa.DictionaryArray.from_buffers(
            self.arrow, length, buffers, dictionary, nulls, offset
        )

    def scalar(self, stored: int) -> pa.Scalar:
        """Of a date, a time or a duration. The first call of `pa.scalar` would import pandas."""
        data = stored.to_bytes(self.dtype.size, "little", signed=True)
        return self.array(1, [None, pa.py_buffer(data)])[0]

    def __str__(self) -> str:
        return str(self.arrow)


def is_packed(arrow: pa.DataType) -> bool:
    return isinstance(arrow, pa.BaseExtensionType) and arrow.extension_name == PACKED


def _is_encoded(arrow: pa.DataType) -> bool:
    return pa.types.is_dictionary(arrow) or pa.types.is_run_end_encoded(arrow) or is_packed(arrow)


def _lists_categories(arrow: pa.DataType) -> bool:
    return pa.types.is_dictionary(arrow) and arrow.ordered and not _is_encoded(arrow.value_type)


def has_categories(arrow: pa.DataType) -> bool:
    """Whether it is a dictionary of plain values, listed in an order of its own."""
    is_wrapped = isinstance(arrow, extension_categories.CategoriesType)
    return _lists_categories(arrow.storage_type if is_wrapped else arrow)


def is_ordered(arrow: pa.DataType) -> bool:
    """Whether it has categories that kernels compute on. Any others are carried."""
    return _lists_categories(arrow) and has_kernels(arrow.value_type)


def is_same_type(one: pa.DataType, other: pa.DataType) -> bool:
    """Arrow's own test ignores the metadata of inner fields, where Polars lists an Enum."""
    return bool(one == other) and _enum_metadata(one) == _enum_metadata(other)


def _enum_metadata(arrow: pa.DataType) -> list[object]:
    fields = map(arrow.field, range(arrow.num_fields))
    return [f.metadata or {} if is_ordered(f.type) else _enum_metadata(f.type) for f in fields]


def value_type(arrow: pa.DataType) -> pa.DataType:
    """The type of a row, once dictionary, run-end and packed encodings are taken off.

    An ordered dictionary is more than an encoding, and stays.
    """
    while _is_encoded(arrow) and not has_categories(arrow):
        arrow = arrow.value_type
    if _lists_categories(arrow) and isinstance(arrow.value_type, pa.BaseExtensionType):
        return extension_categories.type_for(arrow)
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
        or is_ordered(arrow)
    )


@cache
def logical(arrow: pa.DataType) -> Logical:
    """Describes a type that `has_kernels`.

    An ordered dictionary's Arrow type does not list its categories, so here it has none. A column's
    own `logical` has them.
    """
    types = pa.types
    if is_ordered(arrow):
        dtype = logical(arrow.value_type).dtype
        vector = pa.nulls(0, pa.large_binary()) if dtype is TEXT else np.zeros(0, dtype.host)
        return categorical(arrow, Categories(pa.nulls(0, arrow.value_type), vector, {}))
    if types.is_boolean(arrow):
        return Logical(arrow, Kind.BOOLEAN, BOOL)
    if types.is_floating(arrow):
        return Logical(arrow, Kind.FLOAT, stored_as(np.dtype(f"f{arrow.byte_width}")))
    if types.is_integer(arrow):
        letter = "i" if types.is_signed_integer(arrow) else "u"
        return Logical(arrow, Kind.INTEGER, stored_as(np.dtype(f"{letter}{arrow.byte_width}")))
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


_categoricals: WeakValueDictionary[Hashable, Logical] = WeakValueDictionary()


def categorical(arrow: pa.DataType, categories: Categories) -> Logical:
    """Describes a type that `is_ordered`, with these categories."""
    new = Logical(arrow, Kind.CATEGORY, logical(arrow.index_type).dtype, categories=categories)
    return _categoricals.setdefault((arrow, tuple(categories.ranks)), new)


@cache
def wide_decimal(scale: int) -> Logical:
    return logical(pa.decimal128(MAX_PRECISION, scale))


BOOLEAN = logical(pa.bool_())
BINARY = logical(pa.binary())
INT64 = logical(pa.int64())
UINT64 = logical(pa.uint64())
FLOAT64 = logical(pa.float64())
