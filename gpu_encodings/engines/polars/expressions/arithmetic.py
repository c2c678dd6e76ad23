"""Polars' arithmetic: integers wrap, division floors, decimals round half to even.

Bounds prove that none of our expressions can overflow, and spare the wrapping where none happens.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from gpu_encodings.core.dtypes import Bounds
from gpu_encodings.core.logical_types import MAX_PRECISION
from gpu_encodings.engines.polars.expressions.casts import (
    INT64,
    WIDE,
    cast,
    check_digits,
    finer,
    rescaled,
    rounded_float,
    wrapped,
)
from gpu_encodings.engines.polars.expressions.values import (
    Declined,
    Level,
    Value,
    constant,
    derived,
    limits,
    scale_of,
    within,
)
from gpu_encodings.plan.expressions import Expr, when

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Plus": operator.add,
    "Minus": operator.sub,
    "Multiply": operator.mul,
    "TrueDivide": operator.truediv,
    "FloorDivide": operator.floordiv,
    "Modulus": operator.mod,
}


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
        return rounded_float(-value.expr, value.dtype, value)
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


def is_plain(value: Value) -> bool:
    """Whether our own int64 arithmetic gives this integer."""
    fits = within(value.bounds, limits(value.dtype)) and within(value.bounds, INT64)
    return fits and value.dtype != pl.UInt64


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
    if not within((-a.magnitude, a.magnitude), INT64) or not within(b.bounds, INT64):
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
        bounds = _corners(name, finer(a, scale), finer(b, scale))
    x, y = (v.expr if v.dtype.is_decimal() else v.expr.cast(WIDE) for v in (a, b))
    check_digits(max(map(abs, bounds)), scale)
    exact = derived(OPERATORS[name](x, y), pl.Decimal(MAX_PRECISION, scale), a, b, bounds=bounds)
    return rescaled(exact, dtype)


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


def _floating(name: str, a: Value, b: Value) -> Value:
    if name == "TrueDivide" and b.constant is not None and a.level is Level.ROW:
        # Polars multiplies a column by a scalar's reciprocal, which differs in the last bit.
        number = np.float32 if a.dtype == pl.Float32 else np.float64
        with np.errstate(all="ignore"):
            reciprocal = float(number(1) / number(b.constant))
        return rounded_float(a.expr * reciprocal, a.dtype, a, b)
    return rounded_float(OPERATORS[name](a.expr, b.expr), a.dtype, a, b)
