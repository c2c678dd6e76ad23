"""Lowers casts, and finds the type that several values can share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from gpu_encodings.core.dtypes import F64, register_type
from gpu_encodings.core.errors import ArithmeticOverflowError
from gpu_encodings.core.logical_types import (
    BOOLEAN,
    DAY,
    FLOAT64,
    INT64,
    MAX_PRECISION,
    NUMBERS,
    UINT64,
    Kind,
    Logical,
    has_kernels,
    is_ordered,
    is_string,
    logical,
    wide_decimal,
)
from gpu_encodings.plan.lowering import categories, dates, rounding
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

_COUNTABLE = (*NUMBERS, Kind.BOOLEAN)


def cast(site: Site, operand: Operand) -> Value:
    arrow = site.detail
    if isinstance(operand, Value) and operand.logical.arrow == arrow:
        return replace(operand, column=None)
    if not has_kernels(arrow) or is_ordered(arrow):
        site.refuse(f"nothing can be cast to {arrow}")
    target = logical(arrow)
    value = resolve(site, operand, None if _would_round_twice(operand, target) else target)
    return convert(site, categories.values(value), target)


def _would_round_twice(operand: Operand, target: Logical) -> bool:
    """Beside a float, an exact literal becomes a double."""
    if not isinstance(operand, Constant) or operand.logical is None:
        return False
    is_exact = operand.logical.kind in (Kind.INTEGER, Kind.DECIMAL)
    is_narrow = target.kind is Kind.FLOAT and target is not FLOAT64
    return is_exact and is_narrow and not operand.is_beyond_decimals


def convert(site: Site, value: Value, target: Logical) -> Value:
    source = value.logical
    if source is target:
        return replace(value, column=None)
    # A null that nothing gave a type is an int64, and may become anything.
    if value.valid is ops.FALSE and source is INT64:
        return replace(null(target), faults=value.faults)
    if source.kind in _COUNTABLE and target.kind in _COUNTABLE:
        return _number(site, value, target)
    if source.kind is target.kind is Kind.TEXT:
        is_fixed = pa.types.is_fixed_size_binary(target.arrow)
        if not is_fixed and (is_string(source.arrow) or not is_string(target.arrow)):
            return derived(target, value.op, value)
    elif source.kind in dates.MOMENTS and pa.types.is_date(target.arrow):
        ticks_a_day = ops.constant(int(DAY / target.unit))
        return site.fit(
            derived(target, ops.arithmetic("multiply", dates.days(value), ticks_a_day), value)
        )
    elif source.kind in dates.MOMENTS and target.kind is Kind.TIME:
        return _rescaled(site, derived(source, dates.time_of_day(value), value), target, floor=True)
    elif source.kind is target.kind:
        return _rescaled(site, value, target, floor=source.kind is Kind.TIME)
    site.refuse(f"{source} cannot be cast to {target}")


def _number(site: Site, value: Value, target: Logical) -> Value:
    is_float = value.kind is Kind.FLOAT
    if target is BOOLEAN:
        zero = ops.constant(0.0 if is_float else 0)
        return derived(target, ops.negate(ops.equal(value.op, zero)), value)
    if target.kind is Kind.FLOAT:
        wide = to_float(value, target)
        result = derived(target, ops.cast(wide, target.dtype), value)
        if target is FLOAT64:
            return result
        overflowed = ops.both(ops.is_finite(wide), ops.negate(ops.is_finite(result.op)))
        return site.check(result, overflowed, ArithmeticOverflowError, f"overflows {target}")
    if not is_float:
        return _rescaled(site, replace(value, op=ops.sort_key(value.op)), target)
    scaled = ops.arithmetic("multiply", to_float(value), ops.constant(float(1 / target.unit)))
    # As in DuckDB, a float's ties go to the even integer, but away from zero for a decimal.
    whole = ops.make("round" if target.kind is Kind.DECIMAL else "rint", F64, scaled)
    dtype = register_type(target.bounds)
    too_low = ops.less(whole, ops.constant(float(dtype.low)))
    fits = ops.both(ops.negate(too_low), ops.less(whole, ops.constant(float(dtype.high + 1))))
    op = ops.cast(ops.choose(fits, whole, ops.constant(0.0)), dtype)
    return site.fit(derived(target, op, value), ops.negate(fits))


def _rescaled(site: Site, value: Value, target: Logical, floor: bool = False) -> Value:
    if target.unit <= value.logical.unit:
        op, wrapped = rescale(site, value, target.unit)
        return site.fit(derived(target, op, value), wrapped)
    ratio = target.unit / value.logical.unit
    if ratio > 10**MAX_PRECISION:
        site.refuse("the scales are more than 38 digits apart")
    op = (ops.floor_divide if floor else rounding.quotient)(value.op, int(ratio))
    return site.fit(derived(target, op, value))


def unify(site: Site, operands: Sequence[Operand]) -> list[Value]:
    """Converts to one type. A literal takes the others' type if that is sure to hold it."""
    typed = [each.logical for each in operands if isinstance(each, Value)]
    if ordered := next((kind for kind in typed if kind.categories), None):
        return [categories.ranks(site, each, ordered) for each in operands]
    target = None
    for candidate in typed:
        target = _wider(site, target, candidate)
    for each in operands:
        if isinstance(each, Constant) and each.logical:
            value = resolve(site, each, target)
            if not (typed and target and _holds(target, value)):
                target = _wider(site, target, value.logical)
    return [convert(site, resolve(site, each, target), target or INT64) for each in operands]


def _holds(target: Logical, literal: Value) -> bool:
    if target.kind is Kind.FLOAT:
        return literal.kind in NUMBERS
    if target.kind is Kind.TEXT:
        fits = is_string(literal.logical.arrow) or not is_string(target.arrow)
        return (
            literal.kind is Kind.TEXT and fits and not pa.types.is_fixed_size_binary(target.arrow)
        )
    if literal.kind is not target.kind and (literal.kind, target.kind) != (
        Kind.INTEGER,
        Kind.DECIMAL,
    ):
        return False
    ratio, (low, high) = literal.logical.unit / target.unit, literal.op.bounds
    return ratio >= 1 and target.bounds[0] <= low * ratio and high * ratio <= target.bounds[1]


def _wider(site: Site, a: Logical | None, b: Logical) -> Logical:
    if a is None or a is b:
        return b
    kinds = {a.kind, b.kind}
    if kinds <= set(NUMBERS):
        if Kind.FLOAT in kinds:
            return FLOAT64
        if Kind.DECIMAL in kinds:
            return wide_decimal(max(a.scale, b.scale))
        return UINT64 if UINT64 in (a, b) and a.dtype.low == b.dtype.low == 0 else INT64
    if len(kinds) > 1:
        site.refuse(f"{a} and {b} have no type in common; cast one of them")
    if a.kind is Kind.TEXT:
        return logical(pa.string() if is_string(a.arrow) and is_string(b.arrow) else pa.binary())
    finer, other = sorted((a, b), key=lambda each: each.unit)
    if pa.types.is_date(finer.arrow) and not pa.types.is_date(other.arrow):
        return other
    return finer
