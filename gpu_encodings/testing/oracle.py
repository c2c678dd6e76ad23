"""What operations mean, in plain Python.

A column is a list of rows. A row is None, a bool, a float, bytes, or the integer that Arrow stores,
so that a decimal is unscaled and a timestamp is a count of its unit.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

Row: TypeAlias = Any
Rows: TypeAlias = Sequence[Row]

COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
AGGREGATES = ("sum", "min", "max", "mean", "count")


def is_integer(kind: pa.DataType) -> bool:
    """Whether rows of this type are stored as integers."""
    return pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_temporal(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_floating(kind)


def bounds(kind: pa.DataType) -> tuple[int, int]:
    if pa.types.is_decimal(kind):
        return 1 - 10**kind.precision, 10**kind.precision - 1
    if pa.types.is_unsigned_integer(kind):
        return 0, 2**kind.bit_width - 1
    return -(2 ** (kind.bit_width - 1)), 2 ** (kind.bit_width - 1) - 1


def arrow(rows: Rows, kind: pa.DataType) -> pa.Array:
    valid = np.array([row is not None for row in rows], bool)
    if pa.types.is_floating(kind):
        return pa.array(
            np.array([0.0 if row is None else row for row in rows], f"f{kind.byte_width}"),
            mask=~valid,
        )
    if not is_integer(kind):
        return pa.array(rows, kind)
    size = kind.byte_width
    # Under a null lies a value far from the others, which nothing may notice.
    data = b"".join(
        b"\x5a" * size if row is None else (row % 256**size).to_bytes(size, "little")
        for row in rows
    )
    validity = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(rows), [validity, pa.py_buffer(data)])


def scalar(row: Row, kind: pa.DataType) -> pa.Scalar:
    return arrow([row], kind)[0]


def rows_of(column: Any) -> list[Row]:
    """The rows of one of our arrays, of an Arrow array or scalar, or of a list."""
    if hasattr(column, "to_arrow"):
        column = column.to_arrow()
    if isinstance(column, pa.Scalar):
        column = pa.repeat(column, 1) if is_integer(column.type) else [column.as_py()]
    if isinstance(column, pa.ChunkedArray):
        return [row for chunk in column.chunks for row in rows_of(chunk)]
    if isinstance(column, list) or not len(column) or not is_integer(column.type):
        rows = column if isinstance(column, list) else column.to_pylist()
        return [row.encode() if isinstance(row, str) else row for row in rows]
    return _stored_integers(column)


def _stored_integers(column: pa.Array) -> list[Row]:
    size = column.type.byte_width
    signed = not pa.types.is_unsigned_integer(column.type)
    data = column.buffers()[1].slice(column.offset * size, len(column) * size)
    if size <= 8:
        rows = np.frombuffer(data, f"{'i' if signed else 'u'}{size}").tolist()
    else:
        words = np.frombuffer(data, f"V{size}").tolist()
        rows = [int.from_bytes(word, "little", signed=True) for word in words]
    if column.null_count:
        for index in np.flatnonzero(column.is_null().to_numpy(zero_copy_only=False)).tolist():
            rows[index] = None
    return rows


def assert_equal(actual: object, expected: object) -> None:
    __tracebackhide__ = True
    assert actual == expected, f"{str(actual)[:500]} is not {str(expected)[:500]}"


def assert_rows(column: Any, expected: Rows, kind: pa.DataType = None) -> None:
    """Tells -0.0 from 0.0 and True from 1, and takes NaN to be NaN."""
    __tracebackhide__ = True
    if kind is not None:
        assert column.type == kind, f"the type is {column.type}, not {kind}"
    actual = rows_of(column)
    assert len(actual) == len(expected), f"there are {len(actual)} rows, not {len(expected)}"
    if not _are_identical(actual, list(expected)):
        wrong = [
            (i, a, e)
            for i, (a, e) in enumerate(zip(actual, expected, strict=True))
            if repr(a) != repr(e)
        ]
        raise AssertionError(f"{len(wrong)} rows differ; (row, actual, expected): {wrong[:5]}")


def _are_identical(left: list[Row], right: list[Row]) -> bool:
    kinds = {*map(type, left), *map(type, right)} - {type(None)}
    # Equality is quicker, and says the same where all rows are of one of these types.
    return left == right if kinds in ({int}, {bool}, {bytes}) else repr(left) == repr(right)


def key(row: Row) -> Any:
    """Orders rows as SQL does: NaN equals itself and is above every number."""
    if row is None:
        return None
    is_nan = row != row
    return (1, 0) if is_nan else (0, row)


def compare(operation: Callable[[Any, Any], bool], left: Row, right: Row) -> Row:
    return None if left is None or right is None else operation(key(left), key(right))


def both(left: Row, right: Row) -> Row:
    """SQL's AND."""
    if False in (left, right):
        return False
    return None if None in (left, right) else True


def either(left: Row, right: Row) -> Row:
    """SQL's OR."""
    if True in (left, right):
        return True
    return None if None in (left, right) else False


def is_in(row: Row, members: Rows) -> Row:
    found: Row = False
    for member in members:
        found = either(found, compare(operator.eq, row, member))
    return None if row is None else found


def kept(rows: Rows, mask: Rows) -> list[Row]:
    return [row for row, keep in zip(rows, mask, strict=True) if keep]


def taken(rows: Rows, indices: Rows) -> list[Row]:
    return [None if index is None else rows[index] for index in indices]


def runs(keys: Rows, values: Rows) -> tuple[list[Row], list[list[Row]]]:
    """The first key, and the values, of each run of equal keys."""
    pairs = itertools.groupby(zip(keys, values, strict=True), lambda pair: key(pair[0]))
    groups = [list(group) for _, group in pairs]
    return [group[0][0] for group in groups], [[value for _, value in group] for group in groups]


def aggregates_for(kind: pa.DataType) -> tuple[str, ...]:
    return AGGREGATES if is_number(kind) or kind == pa.bool_() else ("min", "max", "count")


def aggregate_type(name: str, kind: pa.DataType) -> pa.DataType:
    if name in ("min", "max"):
        return kind
    if name == "mean" or (name == "sum" and pa.types.is_floating(kind)):
        return pa.float64()
    if name == "sum" and pa.types.is_decimal(kind):
        return pa.decimal128(38, kind.scale)
    return kind if name == "sum" and kind == pa.uint64() else pa.int64()


def aggregate(name: str, rows: Rows, kind: pa.DataType) -> Row:
    """Raises OverflowError where the library must."""
    rows = [row for row in rows if row is not None]
    if name == "count":
        return len(rows)
    if not rows:
        return None
    if name in ("min", "max"):
        return (min if name == "min" else max)(rows, key=key)
    if pa.types.is_floating(kind):
        total = math.fsum(rows) if all(map(math.isfinite, rows)) else sum(rows)
        return total if name == "sum" else total / len(rows)
    if name == "mean":
        return float(Fraction(sum(rows), len(rows)) / Fraction(10) ** getattr(kind, "scale", 0))
    low, high = bounds(aggregate_type(name, kind))
    if not low <= sum(rows) <= high:
        raise OverflowError
    return sum(rows)


def assert_aggregates(
    name: str, compute: Callable[[], Any], groups: Sequence[Rows], kind: pa.DataType
) -> None:
    """`compute()` gives a row for each group of rows, or raises if one overflows."""
    try:
        expected = [aggregate(name, rows, kind) for rows in groups]
    except OverflowError:
        with suppress(OverflowError):
            compute()
            raise AssertionError(f"{name} did not raise OverflowError") from None
        return
    result, result_type = compute(), aggregate_type(name, kind)
    if not pa.types.is_floating(result_type):
        assert_rows(result, expected, result_type)
        return
    assert result.type == result_type, f"{name} has type {result.type}"
    tolerance = 1e-12 if name in ("sum", "mean") else 0
    for group, (actual, wanted) in enumerate(zip(rows_of(result), expected, strict=True)):
        is_close = None not in (actual, wanted) and math.isclose(actual, wanted, rel_tol=tolerance)
        assert is_close or key(actual) == key(wanted), f"{name} {group} is {actual}, not {wanted}"
