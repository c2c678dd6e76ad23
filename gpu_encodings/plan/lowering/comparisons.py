"""Lowers comparisons and three-valued logic.

A comparison with a literal becomes a range of stored values, worked out exactly on the host. That
is right for any literal, however far outside the column's type, and encodings can test a range
without decoding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import BOOL, I128, Bounds, DType, Vector
from gpu_encodings.core.logical_types import BOOLEAN, FLOAT64, INT64, Categories, Kind, Logical
from gpu_encodings.plan.literals import BEYOND, Literal, bracket
from gpu_encodings.plan.lowering import categories
from gpu_encodings.plan.lowering.values import (
    Constant,
    Operand,
    Site,
    Value,
    derived,
    null,
    rescale,
    resolve,
    to_float,
)
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE, TRUE, Op
from gpu_encodings.plan.physical.programs import merged

_MOST_ROUNDED = 1024  # A 64-bit integer is at most this far from a double.
MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

# From the nearest stored values at or below, and at or above, a literal.
_RANGES: dict[str, Callable[[int, int], Bounds]] = {
    "==": lambda floor, ceiling: (ceiling, floor),
    "<": lambda _, ceiling: (-BEYOND, ceiling - 1),
    "<=": lambda floor, _: (-BEYOND, floor),
    ">": lambda floor, _: (floor + 1, BEYOND),
    ">=": lambda _, ceiling: (ceiling, BEYOND),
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
    # A literal is compared exactly only on the right. On the left, a float would round it.
    if isinstance(left, Constant) and (isinstance(right, Value) or right.logical is FLOAT64):
        left, right, symbol = right, left, MIRRORED[symbol]
    if categories.of(left) or categories.of(right):
        return _compare_categories(site, symbol, left, right)
    a = resolve(site, left, right.logical)
    if right.logical is None:
        return null(BOOLEAN)
    _check_comparable(site, a.logical, right.logical)
    if isinstance(right, Constant):
        return derived(BOOLEAN, ops.within(a.op, _limits(symbol, a.logical, right.slot)), a)
    return _compare_values(site, symbol, a, right)


def _compare_values(site: Site, symbol: str, a: Value, b: Value) -> Value:
    x, y = _keys(site, a, b)
    if symbol == "==":
        return derived(BOOLEAN, ops.equal(x, y), a, b)
    result = ops.less(x, y) if symbol in ("<", ">=") else ops.less(y, x)
    return derived(BOOLEAN, ops.negate(result) if "=" in symbol else result, a, b)


def _compare_categories(site: Site, symbol: str, left: Operand, right: Operand) -> Value:
    """Anything may equal a category or not, but only another of them can be less or greater."""
    assert isinstance(left, Value)
    if isinstance(right, Constant):
        return _compare_with_category(site, symbol, left, right)
    own, other = categories.of(left), categories.of(right)
    if symbol == "==" and not (own and other and own.match(other)):
        return compare(site, symbol, categories.values(left), categories.values(right))
    target = left.logical if own else right.logical
    a, b = (categories.ranks(site, each, target) for each in (left, right))
    return _compare_values(site, symbol, a, b)


def _compare_with_category(site: Site, symbol: str, column: Value, constant: Constant) -> Value:
    known, slot = column.logical.categories, constant.slot
    assert known is not None
    if constant.logical is None:
        return null(BOOLEAN)
    categories.check_literal(site, known, constant.logical)

    def limits(literals: Sequence[Literal]) -> Bounds:
        # Without categories every row is null, as when pandas exports a frame of no rows.
        find = categories.require if symbol != "==" and known.ranks else categories.find
        rank = find(known, literals[slot])
        return (1, 0) if rank is None else _RANGES[symbol](rank, rank)

    return derived(BOOLEAN, ops.within(column.op, limits), column)


def between(site: Site, operand: Operand, low: Operand, high: Operand) -> Value:
    return connect(site, "&", compare(site, ">=", operand, low), compare(site, "<=", operand, high))


def is_in(site: Site, operand: Operand, members: Constant) -> Value:
    value, slot = resolve(site, operand), members.slot
    kinds = {member.logical for member in members.example.value}
    known = value.logical.categories
    for kind in filter(None, kinds):
        if known:
            categories.check_literal(site, known, kind)
        else:
            _check_comparable(site, value.logical, kind)
    key = ops.sort_key(value.op)

    def sorted_keys(literals: Sequence[Literal]) -> Vector:
        if known:
            return _sorted_ranks(literals[slot], known, key.dtype)
        return _sorted_keys(literals[slot], value.logical, key.dtype)

    result = derived(BOOLEAN, ops.make("member", BOOL, key, detail=sorted_keys), value)
    return replace(result, valid=ops.both(result.valid, result.op)) if None in kinds else result


@lru_cache(maxsize=4)
def _sorted_ranks(members: Literal, known: Categories, dtype: DType) -> Vector:
    found = {categories.find(known, member) for member in members.value if member.logical}
    return np.array(sorted(rank for rank in found if rank is not None), dtype.host)


@lru_cache(maxsize=4)
def _sorted_keys(members: Literal, column: Logical, dtype: DType) -> Vector:
    present = [member for member in members.value if member.logical]
    if column.kind is Kind.TEXT:
        return vectors.from_strings(sorted({member.value for member in present}))
    if column.kind is Kind.INTEGER and all(member.logical is INT64 for member in present):
        exact = {member.value for member in present}
    else:
        exact = {low for low, high in (bracket(each, column) for each in present) if low == high}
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
    if not a.compares_with(b):
        site.refuse(f"{a} cannot be compared with {b}")


def _keys(site: Site, a: Value, b: Value) -> tuple[Op, Op]:
    if any(map(_may_round, (a, b))) and Kind.FLOAT in (a.kind, b.kind):
        return exact_key(a), exact_key(b)
    if Kind.FLOAT in (a.kind, b.kind):
        return ops.sort_key(to_float(a)), ops.sort_key(to_float(b))
    if a.logical.unit == b.logical.unit:
        return ops.sort_key(a.op), ops.sort_key(b.op)
    unit = min(a.logical.unit, b.logical.unit)
    return saturated(a, *rescale(site, a, unit)), saturated(b, *rescale(site, b, unit))


def _may_round(value: Value) -> bool:
    return value.kind is Kind.INTEGER and max(map(abs, value.op.bounds)) > 2**53


def exact_key(value: Value) -> Op:
    """An integer or a float, as a number that sorts among both without rounding.

    It is the nearest double's place among doubles, and below that how far the value lies from it.
    """
    nearest = to_float(value)
    key = ops.arithmetic("multiply", ops.sort_key(nearest), ops.constant(4 * _MOST_ROUNDED))
    if value.kind is Kind.FLOAT:
        return key
    rounded = ops.arithmetic("subtract", ops.cast(value.op, I128), ops.cast(nearest, I128))
    return ops.arithmetic("add", key, ops.narrow(rounded, (-_MOST_ROUNDED, _MOST_ROUNDED)))


def saturated(value: Value, scaled: Op, wrapped: Op) -> Op:
    if wrapped is FALSE:
        return scaled
    negative = ops.less(value.op, ops.constant(0))
    limit = ops.choose(negative, ops.constant(I128.low), ops.constant(I128.high))
    return ops.choose(wrapped, limit, scaled)


def _limits(symbol: str, column: Logical, slot: int) -> ops.Argument:
    if column.kind is Kind.TEXT:
        return lambda literals: _TEXT_RANGES[symbol](literals[slot].value)
    return lambda literals: _RANGES[symbol](*bracket(literals[slot], column))
