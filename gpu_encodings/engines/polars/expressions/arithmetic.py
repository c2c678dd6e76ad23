"""Polars' arithmetic and casts: integers wrap, division floors, decimals round half to even.

Bounds prove that none of our expressions can overflow, and spare the wrapping where none happens.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from gpu_encodings.core.dtypes import I64, Bounds
from gpu_encodings.core.logical_types import DAY, MAX_PRECISION, SECONDS
from gpu_encodings.engines.polars.expressions.values import (
    Declined,
    Level,
    Value,
    arrow_type,
    constant,
    derived,
    limits,
    scale_of,
    within,
)
from gpu_encodings.plan.expressions import Expr, when

WIDE = pa.decimal128(MAX_PRECISION, 0)
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Plus": operator.add,
    "Minus": operator.sub,
    "Multiply": operator.mul,
    "TrueDivide": operator.truediv,
    "FloorDivide": operator.floordiv,
    "Modulus": operator.mod,
}
_INT64 = I64.low, I64.high
# From here up, a double rounds to an infinite Float32.
_PAST_FLOAT32 = 2.0**128 - 2.0**103


def arithmetic(name: str, a: Value, b: Value, dtype: Any) -> Value:
    is_division = name in ("FloorDivide", "Modulus")
    if dtype.is_float() and not is_division:
        return _floating(name, cast(a, dtype), cast(b, dtype))
    if dtype.is_integer() and a.dtype == b.dtype == dtype and name != "TrueDivide":
        return _floored(name, a, b) if is_division else _integer(name, a, b)
    if dtype.is_decimal() and a.is_exact and b.is_exact and name in ("Plus", "Minus", "Multiply"):
        return _decimal(name, a, b, dtype)
    if dtype.is_decimal() and a.is_exact and b.is_exact and name == "TrueDivide":
        return _decimal_quotient(a, b, dtype)
    raise Declined(f"{name} of {a.dtype} and {b.dtype} is not supported")


def negate(value: Value) -> Value:
    if value.dtype.is_float():
        return _rounded_float(-value.expr, value.dtype, value)
    if not value.is_exact or value.dtype.is_unsigned_integer():
        raise Declined(f"the negative of {value.dtype} is not supported")
    zero = constant(0, value.dtype if value.dtype.is_integer() else pl.Int64())
    return arithmetic("Minus", zero, value, value.dtype)


def absolute(value: Value) -> Value:
    if not (value.dtype.is_float() or value.is_exact):
        raise Declined(f"abs of {value.dtype} is not supported")
    bounds = 0, value.magnitude
    if value.dtype.is_integer() and not within(bounds, limits(value.dtype)):
        return wrapped(derived(value.expr.cast(WIDE).abs(), value.dtype, value, bounds=bounds))
    return derived(value.typed().abs(), value.dtype, value, bounds=bounds)


def wrapped(value: Value) -> Value:
    """Keeps the low bits of an integer that is held as a `WIDE`."""
    (low, high), expr = limits(value.dtype), value.expr
    if within(value.bounds, (low, high)):
        return replace(value, expr=expr.cast(arrow_type(value.dtype)))
    modulus = high - low + 1
    # A multiple of the modulus makes the dividend positive, for our % keeps its sign.
    lift = -(-value.magnitude // modulus) * modulus - low
    check_digits(value.magnitude + lift)
    expr = (expr + lift) % modulus + low
    return replace(value, expr=expr.cast(arrow_type(value.dtype)), bounds=(low, high))


def is_plain(value: Value) -> bool:
    """Whether our own int64 arithmetic gives this integer."""
    fits = within(value.bounds, limits(value.dtype)) and within(value.bounds, _INT64)
    return fits and value.dtype != pl.UInt64


def check_digits(magnitude: int, scale: int = 0) -> None:
    if magnitude >= 10**MAX_PRECISION or scale > MAX_PRECISION:
        raise Declined(f"the columns' bounds allow a result of more than {MAX_PRECISION} digits")


def _corners(name: str, a: Bounds, b: Bounds) -> Bounds:
    corners = [OPERATORS[name](x, y) for x in a for y in b]
    return min(corners), max(corners)


def _integer(name: str, a: Value, b: Value) -> Value:
    apply, bounds = OPERATORS[name], _corners(name, a.bounds, b.bounds)
    result = derived(apply(a.expr, b.expr), a.dtype, a, b, bounds=bounds)
    if is_plain(result):
        return result
    return wrapped(replace(result, expr=apply(a.expr.cast(WIDE), b.expr.cast(WIDE))))


def _floored(name: str, a: Value, b: Value) -> Value:
    """A zero divisor gives null, and a remainder has the divisor's sign."""
    if not within((-a.magnitude, a.magnitude), _INT64) or not within(b.bounds, _INT64):
        raise Declined(f"the columns' bounds allow {name} to leave Int64")
    x, y = a.expr.cast(pa.int64()), b.expr.cast(pa.int64())
    if b.bounds[0] <= 0 <= b.bounds[1]:
        y = when(y != 0).then(y)
    expr = x % y if name == "Modulus" else x // y
    if min(a.bounds[0], b.bounds[0]) < 0:
        rest = x % y
        is_above = (rest != 0) & ((rest < 0) != (y < 0))
        expr = expr + when(is_above).then(y if name == "Modulus" else -1).otherwise(0)
    if name == "Modulus":
        bounds = min(b.bounds[0] + 1, 0), max(b.bounds[1] - 1, 0)
    elif b.bounds[0] >= 0:
        bounds = min(a.bounds[0], 0), max(a.bounds[1], 0)
    else:
        bounds = -a.magnitude, a.magnitude
    result = derived(expr, a.dtype, a, b, bounds=bounds)
    return result if is_plain(result) else wrapped(replace(result, expr=expr.cast(WIDE)))


def _decimal(name: str, a: Value, b: Value, dtype: Any) -> Value:
    if name == "Multiply":
        scale, bounds = a.scale + b.scale, _corners(name, a.bounds, b.bounds)
    else:
        scale = max(a.scale, b.scale)
        bounds = _corners(name, _finer(a, scale), _finer(b, scale))
    x, y = (v.expr if v.dtype.is_decimal() else v.expr.cast(WIDE) for v in (a, b))
    check_digits(max(map(abs, bounds)), scale)
    exact = derived(OPERATORS[name](x, y), pl.Decimal(MAX_PRECISION, scale), a, b, bounds=bounds)
    return _rescaled(exact, dtype)


def _decimal_quotient(a: Value, b: Value, dtype: Any) -> Value:
    """Rounds half to even, and raises for a zero divisor.

    We have exact remainders of decimals, but only floating quotients. So this takes off what
    keeps the quotient from being a whole even number, and finds that number 50 bits at a time.
    """
    scale = scale_of(dtype)
    shift = scale + b.scale
    most = a.magnitude * 10 ** (shift - a.scale)
    if shift < a.scale or max(most, b.magnitude) >= 2**98:
        raise Declined("the columns' bounds allow a quotient of more than 29 digits")
    top, bottom = _shifted(a, shift), _shifted(b, b.scale)
    rest = top % (bottom * 2)
    multiple = top - rest
    even = (multiple / bottom).cast(WIDE)
    if most >= 2**50:
        even = even + ((multiple - even * bottom) / bottom).cast(WIDE)
    twice, size = rest.abs() * 2, bottom.abs()
    step = when(twice <= size).then(0).when(twice < size * 3).then(1).otherwise(2)
    whole = even + step * when((top < 0) != (bottom < 0)).then(-1).otherwise(1)
    return derived(whole * Decimal((0, (1,), -scale)), dtype, a, b, bounds=(-most, most))


def _shifted(value: Value, places: int) -> Expr:
    """As a `WIDE`, with the point moved right by at least the value's scale."""
    check_digits(value.magnitude * 10**places)
    expr = value.typed() if value.dtype.is_decimal() else value.expr.cast(WIDE)
    return (expr * Decimal(10**places)).cast(WIDE)


def _finer(value: Value, scale: int) -> Bounds:
    factor = 10 ** (scale - value.scale)
    check_digits(value.magnitude * factor)
    return value.bounds[0] * factor, value.bounds[1] * factor


def _rescaled(value: Value, dtype: Any) -> Value:
    scale, expr = scale_of(dtype), value.expr
    if scale >= value.scale:
        bounds = _finer(value, scale)
        if scale > value.scale or not value.dtype.is_decimal():
            expr = expr.cast(pa.decimal128(MAX_PRECISION, scale))
    else:
        divisor = 10 ** (value.scale - scale)
        bounds = value.bounds[0] // divisor, -(-value.bounds[1] // divisor)
        expr = expr.round(scale, "half_to_even")
    if not within(bounds, limits(dtype)):
        raise Declined(f"the columns' bounds allow a value that does not fit {dtype}")
    result = derived(expr, dtype, value, bounds=bounds)
    return replace(result, uncast=value.compared) if scale >= value.scale else result


def _floating(name: str, a: Value, b: Value) -> Value:
    if name == "TrueDivide" and b.constant is not None and a.level is Level.ROW:
        # Polars multiplies a column by a scalar's reciprocal, which differs in the last bit.
        number = np.float32 if a.dtype == pl.Float32 else np.float64
        with np.errstate(all="ignore"):
            reciprocal = float(number(1) / number(b.constant))
        return _rounded_float(a.expr * reciprocal, a.dtype, a, b)
    return _rounded_float(OPERATORS[name](a.expr, b.expr), a.dtype, a, b)


def _rounded_float(expr: Expr, dtype: Any, *operands: Value) -> Value:
    """A double has room for one Float32 operation to be rounded twice without harm."""
    if dtype == pl.Float32:
        expr = expr * when(expr.abs() >= _PAST_FLOAT32).then(math.inf).otherwise(1.0)
        expr = expr.cast(pa.float32())
    return derived(expr, dtype, *operands)


def cast(value: Value, dtype: Any, mode: int = 0) -> Value:
    """For what does not fit, `mode` 0 raises, 1 gives null and 2 wraps."""
    source, expr = value.dtype, value.expr
    if source == dtype:
        return value
    if source == pl.Enum and dtype == pl.String:
        return derived(expr.cast(pa.string()), dtype, value)
    if source == pl.Boolean and dtype.is_numeric() and not dtype.is_decimal():
        return derived(expr.cast(arrow_type(dtype)), dtype, value, bounds=(0, 1))
    if dtype == pl.Boolean and (source.is_integer() or source.is_float()):
        return derived(expr != 0, dtype, value)
    if dtype.is_float() and source.is_numeric():
        return _to_float(value, dtype)
    if dtype.is_decimal() and value.is_exact:
        return _rescaled(value, dtype)
    if dtype.is_integer() and source.is_integer():
        return _to_integer(value, dtype, mode)
    if dtype.is_integer() and source.is_float() and mode != 2:
        return _truncated(value, dtype, is_strict=mode == 0)
    if (source, dtype) == (pl.Date, pl.Int32):
        return derived(value.typed().dt.epoch("d"), dtype, value, bounds=value.bounds)
    is_naive = not any(getattr(each, "time_zone", None) for each in (source, dtype))
    if source == pl.Date and dtype == pl.Datetime and is_naive:
        ticks = int(DAY / SECONDS[dtype.time_unit])
        bounds = value.bounds[0] * ticks, value.bounds[1] * ticks
        if within(bounds, _INT64):
            return derived(expr.cast(arrow_type(dtype)), dtype, value, bounds=bounds)
    if source == pl.Datetime and dtype == pl.Date and is_naive:
        ticks = int(DAY / SECONDS[source.time_unit])
        bounds = value.bounds[0] // ticks, value.bounds[1] // ticks
        if within(bounds, limits(dtype)):
            return derived(expr.cast(pa.date32()), dtype, value, bounds=bounds)
    raise Declined(f"a cast from {source} to {dtype} is not supported")


def _to_float(value: Value, dtype: Any) -> Value:
    is_decimal = value.dtype.is_decimal()
    if dtype == pl.Float32 and is_decimal:
        raise Declined(f"a cast from {value.dtype} to {dtype} is not supported")
    # Past this, the result depends on how often it is rounded on the way.
    if dtype == pl.Float32 and value.is_exact and value.magnitude > 2**53:
        raise Declined(f"the columns' bounds allow a {value.dtype} that no double holds exactly")
    if value.constant is not None and dtype == pl.Float64:
        return constant(float(value.constant), dtype)
    result = _rounded_float(value.expr.cast(pa.float64()), dtype, value)
    return (
        replace(result, decimal=value.expr) if is_decimal and value.magnitude < 10**15 else result
    )


def _truncated(value: Value, dtype: Any, is_strict: bool) -> Value:
    whole = value.typed().round(0, "to_zero")
    whole = whole if is_strict else when(whole.between(*limits(dtype))).then(whole)
    return derived(whole.cast(arrow_type(dtype)), dtype, value, bounds=limits(dtype))


def _to_integer(value: Value, dtype: Any, mode: int) -> Value:
    (low, high), expr = limits(dtype), value.expr
    if within(value.bounds, (low, high)):
        result = derived(expr.cast(arrow_type(dtype)), dtype, value, bounds=value.bounds)
        return replace(result, uncast=value.compared)
    if mode == 2:
        return wrapped(derived(expr.cast(WIDE), dtype, value, bounds=value.bounds))
    if mode != 1:
        raise Declined(f"the columns' bounds allow a value that does not fit {dtype}")
    expr = when(expr.between(low, high)).then(expr).cast(arrow_type(dtype))
    return derived(expr, dtype, value, bounds=(low, high))
