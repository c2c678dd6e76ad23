"""Lowers comparisons and three-valued logic.

A comparison with a literal becomes a range of stored values, worked out exactly on the host. That
is right for any literal, however far outside the column's type, and encodings can test a range
without decoding.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from gpu_encodings.dtypes import BOOL, I128, Bounds, DType, Vector
from gpu_encodings.logical import BOOLEAN, FLOAT64, INT64, Kind, Logical
from gpu_encodings.plan import ops
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.ops import FALSE, TRUE, Op
from gpu_encodings.plan.programs import merged
from gpu_encodings.plan.values import (
    NUMBERS,
    Constant,
    Operand,
    Site,
    Value,
    derived,
    null,
    rescale,
    resolve,
    to_double,
    to_float,
)

MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_BEYOND = 2**130  # Outside every stored integer.

# From the nearest stored values at or below, and at or above, a literal.
_RANGES: dict[str, Callable[[int, int], Bounds]] = {
    "==": lambda floor, ceiling: (ceiling, floor),
    "<": lambda _, ceiling: (-_BEYOND, ceiling - 1),
    "<=": lambda floor, _: (-_BEYOND, floor),
    ">": lambda floor, _: (floor + 1, _BEYOND),
    ">=": lambda _, ceiling: (ceiling, _BEYOND),
}
# The string right after s is s followed by a zero byte.
_TEXT_RANGES: dict[str, Callable[[bytes], tuple[bytes, bytes | None]]] = {
    "==": lambda text: (text, text + b"\0"),
    "<": lambda text: (b"", text),
    "<=": lambda text: (b"", text + b"\0"),
    ">": lambda text: (text + b"\0", None),
    ">=": lambda text: (text, None),
}


def compare(site: Site, symbol: str, left: Operand, right: Operand) -> Value:
    if symbol == "!=":
        return invert(site, compare(site, "==", left, right))
    if isinstance(left, Constant) and isinstance(right, Value):
        left, right, symbol = right, left, MIRRORED[symbol]
    a = resolve(site, left, right.logical)
    if right.logical is None:
        return null(BOOLEAN)
    _check_comparable(site, a.logical, right.logical)
    if isinstance(right, Constant):
        return derived(BOOLEAN, ops.within(a.op, _limits(symbol, a.logical, right.slot)), a)
    x, y = _keys(site, a, right)
    if symbol == "==":
        return derived(BOOLEAN, ops.equal(x, y), a, right)
    result = ops.less(x, y) if symbol in ("<", ">=") else ops.less(y, x)
    return derived(BOOLEAN, ops.negate(result) if "=" in symbol else result, a, right)


def between(site: Site, operand: Operand, low: Operand, high: Operand) -> Value:
    return connect(site, "&", compare(site, ">=", operand, low), compare(site, "<=", operand, high))


def is_in(site: Site, operand: Operand, members: Constant) -> Value:
    value, slot = resolve(site, operand), members.slot
    kinds = {member.logical for member in members.example.value}
    for kind in filter(None, kinds):
        _check_comparable(site, value.logical, kind)
    key = ops.sort_key(value.op)

    def sorted_keys(literals: Sequence[Literal]) -> Vector:
        return _sorted_keys(literals[slot], value.logical, key.dtype)

    result = derived(BOOLEAN, ops.make("member", BOOL, key, detail=sorted_keys), value)
    return replace(result, valid=ops.both(result.valid, result.op)) if None in kinds else result


@lru_cache(maxsize=4)
def _sorted_keys(members: Literal, column: Logical, dtype: DType) -> Vector:
    present = [member for member in members.value if member.logical]
    if column.kind is Kind.TEXT:
        return pa.array(sorted({member.value for member in present}), pa.large_binary())
    if column.kind is Kind.INTEGER and all(member.logical is INT64 for member in present):
        exact = {member.value for member in present}
    else:
        exact = {low for low, high in (_bracket(each, column) for each in present) if low == high}
    return np.array(sorted(key for key in exact if dtype.low <= key <= dtype.high), dtype.host)


def is_null(site: Site, operand: Operand) -> Value:
    value = resolve(site, operand)
    return Value(BOOLEAN, ops.negate(value.valid), TRUE, value.faults)


def boolean(site: Site, operand: Operand) -> Value:
    value = resolve(site, operand, BOOLEAN)
    if value.logical is not BOOLEAN:
        site.refuse(f"a boolean is needed, not {value.logical}; put comparisons in parentheses")
    return value


def invert(site: Site, operand: Operand) -> Value:
    value = boolean(site, operand)
    return derived(BOOLEAN, ops.negate(value.op), value)


def connect(site: Site, symbol: str, left: Operand, right: Operand) -> Value:
    a, b = boolean(site, left), boolean(site, right)
    valid = a.valid
    if a.valid is not b.valid:
        # One operand settles the result if it is false, for &, or true, for |.
        settled = (ops.both(v.valid, ops.negate(v.op) if symbol == "&" else v.op) for v in (a, b))
        valid = ops.either(ops.both(a.valid, b.valid), *settled)
    op = ops.both(a.op, b.op) if symbol == "&" else ops.either(a.op, b.op)
    return Value(BOOLEAN, op, valid, merged(a.faults, b.faults))


def _check_comparable(site: Site, a: Logical, b: Logical) -> None:
    if a.kind is not b.kind and not (a.kind in NUMBERS and b.kind in NUMBERS):
        site.refuse(f"{a} cannot be compared with {b}")


def _keys(site: Site, a: Value, b: Value) -> tuple[Op, Op]:
    if Kind.FLOAT in (a.kind, b.kind):
        return ops.sort_key(to_float(a)), ops.sort_key(to_float(b))
    if a.logical.unit == b.logical.unit:
        return ops.sort_key(a.op), ops.sort_key(b.op)
    unit = min(a.logical.unit, b.logical.unit)
    return _saturated(a, *rescale(site, a, unit)), _saturated(b, *rescale(site, b, unit))


def _saturated(value: Value, scaled: Op, wrapped: Op) -> Op:
    if wrapped is FALSE:
        return scaled
    negative = ops.less(value.op, ops.constant(0))
    limit = ops.choose(negative, ops.constant(I128.low), ops.constant(I128.high))
    return ops.choose(wrapped, limit, scaled)


def _limits(symbol: str, column: Logical, slot: int) -> ops.Argument:
    if column.kind is Kind.TEXT:
        return lambda literals: _TEXT_RANGES[symbol](literals[slot].value)
    return lambda literals: _RANGES[symbol](*_bracket(literals[slot], column))


def _bracket(literal: Literal, column: Logical) -> Bounds:
    """The keys of a column's values that are nearest to a literal, from below and from above."""
    if literal.logical is column and column.dtype.kind == "int":
        return literal.value, literal.value
    if column.kind is Kind.FLOAT:
        nearest = to_double(literal)
        # A Decimal means its nearest double, as in DuckDB. An integer may lie between two.
        exact = literal.value if literal.logical is INT64 else nearest
        key = _ordered(nearest)
        return key - (nearest > exact), key + (nearest < exact)
    if column.kind is Kind.DECIMAL:
        literal = literal.as_decimal()
    if literal.logical is FLOAT64 and not math.isfinite(literal.value):
        return (-_BEYOND, -_BEYOND) if literal.value < 0 else (_BEYOND, _BEYOND)
    top, bottom = literal.value.as_integer_ratio()
    unit = (literal.logical or column).unit
    top *= unit.numerator * column.unit.denominator
    bottom *= unit.denominator * column.unit.numerator
    return top // bottom, -(-top // bottom)


def _ordered(value: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", math.nan if value != value else value + 0.0))[0]
    return bits ^ (bits >> 63 & 2**63 - 1)
