"""Lowers + - * / // % and negation. Result types depend on the operands' types alone."""

from __future__ import annotations

import pyarrow as pa

from gpu_encodings.core.dtypes import I128
from gpu_encodings.core.errors import DivisionByZeroError
from gpu_encodings.core.logical_types import (
    DAY,
    FLOAT64,
    INT64,
    MAX_PRECISION,
    NUMBERS,
    SECONDS,
    UINT64,
    Kind,
    Logical,
    logical,
    wide_decimal,
)
from gpu_encodings.plan.lowering.dates import MOMENTS
from gpu_encodings.plan.lowering.values import (
    Constant,
    Operand,
    Site,
    Value,
    derived,
    null,
    rescale,
    resolve,
    resolve_pair,
    to_float,
)
from gpu_encodings.plan.physical import ops

OPERATORS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "quotient",
    "//": "quotient",
    "%": "modulo",
}


def binary(site: Site, symbol: str, left: Operand, right: Operand) -> Value:
    has_decimal = any(each.logical and each.logical.kind is Kind.DECIMAL for each in (left, right))
    # As in DuckDB, only integers have an integer division.
    is_true_division = symbol == "/" or (symbol == "//" and has_decimal)
    if is_true_division:
        left, right = _for_division(site, left), _for_division(site, right)
    a, b = resolve_pair(site, _amount(symbol, left, right), _amount(symbol, right, left))
    kinds, operator = {a.kind, b.kind}, OPERATORS[symbol]
    if not kinds <= set(NUMBERS):
        return _temporal(site, symbol, a, b)
    if is_true_division or Kind.FLOAT in kinds:
        x, y = to_float(a), to_float(b)
        combine = ops.divide if symbol in ("/", "//", "%") else ops.arithmetic
        result = derived(FLOAT64, combine(operator, x, y), a, b)
        return _nonzero(site, result, y, 0.0) if symbol in ("//", "%") else result
    if Kind.DECIMAL not in kinds:
        return _exact(site, operator, a, b, UINT64 if a.logical is b.logical is UINT64 else INT64)
    scales = a.logical.scale, b.logical.scale
    scale = sum(scales) if symbol == "*" else max(scales)
    if scale > MAX_PRECISION:
        site.refuse(f"the result would have {scale} decimal places; cast an operand to fewer")
    return _exact(site, operator, a, b, wide_decimal(scale))


def _amount(symbol: str, operand: Operand, other: Operand) -> Operand:
    """A bare null takes the other operand's type, unless only another type has the operator."""
    if operand.logical is None and other.logical:
        if symbol == "+" and other.logical.kind in MOMENTS:
            is_date = pa.types.is_date(other.logical.arrow)
            return null(INT64 if is_date else logical(pa.duration(other.logical.arrow.unit)))
        if symbol == "*" and other.logical.kind is Kind.DURATION:
            return null(INT64)
    return operand


def _for_division(site: Site, operand: Operand) -> Operand:
    """The quotient is a float, so a literal need not fit a decimal on the way."""
    is_beyond = isinstance(operand, Constant) and operand.is_beyond_decimals
    return resolve(site, operand, FLOAT64) if is_beyond else operand


def negate(site: Site, operand: Operand) -> Value:
    value = resolve(site, operand)
    if value.kind is Kind.FLOAT:
        # A product with -1 would leave the sign of a NaN as it is.
        return derived(FLOAT64, ops.make("flip_sign", FLOAT64.dtype, to_float(value)), value)
    if value.kind not in (*NUMBERS, Kind.DURATION):
        site.refuse(f"{value.logical} has no negative")
    result = INT64 if value.kind is Kind.INTEGER else value.logical
    return site.fit(derived(result, ops.arithmetic("subtract", ops.constant(0), value.op), value))


def _nonzero(site: Site, result: Value, divisor: ops.Op, zero: float) -> Value:
    is_zero = ops.equal(divisor, ops.constant(zero))
    return site.check(result, is_zero, DivisionByZeroError, "divides by zero")


def _exact(site: Site, operator: str, a: Value, b: Value, result: Logical) -> Value:
    if operator == "multiply":
        x, y, wrapped = a.op, b.op, ops.FALSE
    else:
        unit = min(a.logical.unit, b.logical.unit, result.unit)
        (x, x_wrapped), (y, y_wrapped) = rescale(site, a, unit), rescale(site, b, unit)
        wrapped = ops.either(x_wrapped, y_wrapped)
        if wrapped is not ops.FALSE and result.kind is Kind.DECIMAL:
            if operator == "modulo":
                return _wide_remainder(site, a, b, result)
            return _wide_sum(site, operator, a, b, result)
    if operator in ("quotient", "modulo"):
        value = _nonzero(site, derived(result, ops.divide(operator, x, y), a, b), y, 0)
        return site.fit(value, wrapped)
    wrapped = ops.either(wrapped, ops.overflows(operator, x, y))
    return site.fit(derived(result, ops.arithmetic(operator, x, y), a, b), wrapped)


def _wide_sum(site: Site, operator: str, a: Value, b: Value, result: Logical) -> Value:
    """Adds or subtracts decimals of which one may pass 128 bits once the scales are aligned.

    That one is taken in two halves, one before the other operand and one after it. Then no step
    overflows unless the answer does.
    """
    is_first = a.logical.unit > b.logical.unit
    half, wrapped = rescale(site, a if is_first else b, 2 * result.unit)
    steps = [(operator, b.op), ("add", half)] if is_first else [(operator, half)] * 2
    total = half if is_first else a.op
    for kind, operand in steps:
        wrapped = ops.either(wrapped, ops.overflows(kind, total, operand))
        total = ops.arithmetic(kind, total, operand)
    return site.fit(derived(result, total, a, b), wrapped)


def _wide_remainder(site: Site, a: Value, b: Value, result: Logical) -> Value:
    """The remainder of decimals of which one may pass 128 bits once the scales are aligned."""
    zero = ops.constant(0)
    if a.logical.unit < b.logical.unit:
        # A divisor that large is beyond the dividend, which is then all remainder.
        divisor, wrapped = rescale(site, b, result.unit)
        divisor = ops.choose(wrapped, ops.constant(1), divisor)
        rest = ops.choose(wrapped, a.op, ops.divide("modulo", a.op, divisor))
    else:
        modulus = _magnitude(b.op)
        rest = _magnitude(ops.divide("modulo", a.op, b.op))
        places = ops.constant(len(str(int(a.logical.unit / result.unit))) - 1)
        operands = (ops.cast(each, I128) for each in (rest, places, modulus))
        rest = ops.narrow(ops.make("scaled_remainder", I128, *operands), (0, modulus.bounds[1]))
        rest = ops.choose(ops.less(a.op, zero), ops.arithmetic("subtract", zero, rest), rest)
    return site.fit(_nonzero(site, derived(result, rest, a, b), b.op, 0))


def _magnitude(op: ops.Op) -> ops.Op:
    zero, (low, high) = ops.constant(0), op.bounds
    size = ops.choose(ops.less(op, zero), ops.arithmetic("subtract", zero, op), op)
    return ops.narrow(size, (0, max(-low, high)))


def _temporal(site: Site, symbol: str, a: Value, b: Value) -> Value:
    refusal = f"there is no {symbol} between {a.logical} and {b.logical}"
    if symbol in "+*" and a.kind in (Kind.INTEGER, Kind.DURATION) and b.kind is not Kind.INTEGER:
        a, b = b, a
    operator, additive = OPERATORS[symbol], symbol in ("+", "-")
    unit = _finest_unit(a.logical, b.logical)
    is_date = [pa.types.is_date(value.logical.arrow) for value in (a, b)]
    if additive and is_date[0] and b.kind is Kind.INTEGER:
        days = ops.arithmetic("multiply", b.op, ops.constant(int(DAY / a.logical.unit)))
        return site.fit(derived(a.logical, ops.arithmetic(operator, a.op, days), a, b))
    if symbol == "-" and all(is_date):
        x, y = (
            ops.divide("quotient", v.op, ops.constant(int(DAY / v.logical.unit))) for v in (a, b)
        )
        return derived(INT64, ops.arithmetic(operator, x, y), a, b)
    if additive and a.kind in MOMENTS and b.kind is Kind.DURATION:
        zone = a.logical.arrow.tz if a.kind is Kind.ZONED else None
        return _exact(site, operator, a, b, logical(pa.timestamp(unit, zone)))
    is_span = additive if a.kind is Kind.DURATION else symbol == "-"
    if is_span and a.kind is b.kind and a.kind in (*MOMENTS, Kind.TIME, Kind.DURATION):
        return _exact(site, operator, a, b, logical(pa.duration(unit)))
    if symbol == "*" and a.kind is Kind.DURATION and b.kind is Kind.INTEGER:
        return _exact(site, operator, a, b, a.logical)
    site.refuse(refusal)


def _finest_unit(a: Logical, b: Logical) -> str:
    finest = min(a.unit, b.unit)
    return next((name for name, seconds in SECONDS.items() if seconds <= finest), "ns")
