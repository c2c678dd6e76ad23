"""The one type of a column that several files hold, each as its writer likes to.

Writers differ in layout, in what they call UTC, and in the unit of times. Over time, integers are
widened and structs gain fields. What a value means does not change, so an integer and a float, or
two time zones, have no common type.
"""

from __future__ import annotations

import pyarrow as pa

from gpu_encodings.core.logical_types import SECONDS, is_same_type, is_string, value_type

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_UTC_NAMES = ("UTC", "UCT", "GMT", "GMT0", "GMT+0", "GMT-0", "Greenwich", "Universal", "Zulu")
_UTC = {"Z", "+00:00", "-00:00", "+0000", "+00", *_UTC_NAMES, *(f"Etc/{n}" for n in _UTC_NAMES)}


class _Unlike(Exception):
    pass


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """A type to which both can be cast. A cast to a finer unit raises if a time is out of range."""
    try:
        return _common(one, other)
    except _Unlike:
        return None


def common_field(one: pa.Field, other: pa.Field) -> pa.Field | None:
    """It has the first one's name, and those of its metadata that the other does not contradict."""
    if (kind := common_type(one.type, other.type)) is None:
        return None
    return _merged(one, other, kind)


def _merged(one: pa.Field, other: pa.Field, kind: pa.DataType) -> pa.Field:
    field = one.with_type(kind).with_nullable(one.nullable or other.nullable)
    if not field.metadata:
        return field
    # Metadata may describe one file's values. Polars would make null of a category that its list
    # lacks, so that list is kept only if both have it.
    theirs = other.metadata or {}
    if not _is_ordered(other.type):
        theirs = field.metadata | theirs
    return field.with_metadata({k: v for k, v in field.metadata.items() if theirs.get(k) == v})


def with_large_offsets(kind: pa.DataType) -> pa.DataType:
    """The layout that can hold the strings or bytes of every other."""
    if is_string(kind):
        return pa.large_string()
    return pa.large_binary() if kind in _BINARY else kind


def _common(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    types = pa.types
    if is_same_type(one, other):
        return one
    if types.is_null(one) or types.is_null(other):
        kind = other if types.is_null(one) else one
        return kind if _is_ordered(kind) else value_type(kind)
    if _is_ordered(one) or _is_ordered(other):
        # Plain values would lose the order of the categories.
        _require(_is_ordered(one) and _is_ordered(other))
        return pa.dictionary(pa.int32(), _common(one.value_type, other.value_type), ordered=True)
    if value_type(one) != one or value_type(other) != other:
        return _common(value_type(one), value_type(other))
    if one.num_fields:
        return _common_nested(one, other)
    if types.is_temporal(one) and types.is_temporal(other):
        return _common_time(one, other)
    if types.is_integer(one) and types.is_integer(other):
        return _common_integer(one, other)
    if types.is_decimal(one) and types.is_decimal(other):
        _require((one.precision, one.scale) == (other.precision, other.scale))
        return max(one, other, key=lambda kind: kind.bit_width)
    # Polars has no binary type of a fixed size.
    layouts = {
        pa.large_binary() if types.is_fixed_size_binary(kind) else with_large_offsets(kind)
        for kind in (one, other)
    }
    _require(len(layouts) == 1)
    return layouts.pop()


def _common_nested(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if pa.types.is_map(one) and pa.types.is_map(other):
        keys = _common_field(one.key_field, other.key_field)
        return pa.map_(keys, _common_field(one.item_field, other.item_field))
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        return _common_struct(one, other)
    _require(type(one) in _LISTS and type(other) in _LISTS)
    item = _common_field(one.value_field, other.value_field)
    return pa.list_(item) if type(one) is type(other) is pa.ListType else pa.large_list(item)


def _common_struct(one: pa.StructType, other: pa.StructType) -> pa.DataType:
    """One may have gained fields. If each has some of its own, a field may have been renamed."""
    ours, theirs = set(one.names), set(other.names)
    _require(len(ours) == one.num_fields and len(theirs) == other.num_fields)
    _require(ours <= theirs or theirs <= ours)
    fields = [
        _common_field(field, other.field(field.name))
        if field.name in theirs
        else field.with_nullable(True)
        for field in one
    ]
    return pa.struct(fields + [f.with_nullable(True) for f in other if f.name not in ours])


def _common_integer(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    is_signed = pa.types.is_signed_integer
    if is_signed(one) == is_signed(other):
        return max(one, other, key=lambda kind: kind.bit_width)
    bits = max(kind.bit_width * (1 if is_signed(kind) else 2) for kind in (one, other))
    _require(bits <= 64)
    return pa.type_for_alias(f"int{bits}")


def _common_field(one: pa.Field, other: pa.Field) -> pa.Field:
    return _merged(one, other, _common(one.type, other.type))


def _common_time(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    types = pa.types
    if types.is_date(one) and types.is_date(other):
        return pa.date64()
    kinds = (types.is_timestamp, types.is_time, types.is_duration)
    _require(any(is_kind(one) and is_kind(other) for is_kind in kinds))
    finer = min(one, other, key=lambda kind: SECONDS[kind.unit])
    if types.is_timestamp(one) and one.tz != other.tz:
        _require(one.tz in _UTC and other.tz in _UTC)
        return pa.timestamp(finer.unit, "UTC")
    return finer


def _is_ordered(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind) and kind.ordered)


def _require(condition: bool) -> None:
    if not condition:
        raise _Unlike
