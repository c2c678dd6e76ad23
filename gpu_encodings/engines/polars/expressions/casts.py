"""Polars' casts, which also bring the results of its arithmetic to their types."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa

from gpu_encodings.core.dtypes import I64, Bounds
from gpu_encodings.core.logical_types import DAY, MAX_PRECISION, SECONDS
from gpu_encodings.engines.polars.expressions.values import (
    Declined,
    Value,
    arrow_type,
    constant,
    derived,
    limits,
    scale_of,
    within,
)
from gpu_encodings.engines.polars.reading.terms import Misfit
from gpu_encodings.plan.expressions import Expr, when

WIDE = pa.decimal128(MAX_PRECISION, 0)
INT64 = I64.low, I64.high
# From here up, a double rounds to an infinite Float32.
_PAST_FLOAT32 = 2.0**128 - 2.0**103


def cast(value: Value, dtype: Any, mode: Misfit = Misfit.RAISES) -> Value:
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
        return rescaled(value, dtype)
    if dtype.is_integer() and source.is_integer():
        return _to_integer(value, dtype, mode)
    if dtype.is_integer() and source.is_float() and mode is not Misfit.WRAPS:
        return _truncated(value, dtype, is_strict=mode is Misfit.RAISES)
    if (source, dtype) == (pl.Date, pl.Int32):
        return derived(value.typed().dt.epoch("d"), dtype, value, bounds=value.bounds)
    is_naive = not any(getattr(each, "time_zone", None) for each in (source, dtype))
    if source == pl.Date and dtype == pl.Datetime and is_naive:
        ticks = int(DAY / SECONDS[dtype.time_unit])
        bounds = value.bounds[0] * ticks, value.bounds[1] * ticks
        if within(bounds, INT64):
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
    result = rounded_float(value.expr.cast(pa.float64()), dtype, value)
    return (
        replace(result, decimal=value.expr) if is_decimal and value.magnitude < 10**15 else result
    )


def _truncated(value: Value, dtype: Any, is_strict: bool) -> Value:
    whole = value.typed().round(0, "to_zero")
    whole = whole if is_strict else when(whole.between(*limits(dtype))).then(whole)
    return derived(whole.cast(arrow_type(dtype)), dtype, value, bounds=limits(dtype))


def _to_integer(value: Value, dtype: Any, mode: Misfit) -> Value:
    (low, high), expr = limits(dtype), value.expr
    if within(value.bounds, (low, high)):
        result = derived(expr.cast(arrow_type(dtype)), dtype, value, bounds=value.bounds)
        return replace(result, uncast=value.compared)
    if mode is Misfit.WRAPS:
        return wrapped(derived(expr.cast(WIDE), dtype, value, bounds=value.bounds))
    if mode is Misfit.RAISES:
        raise Declined(f"the columns' bounds allow a value that does not fit {dtype}")
    expr = when(expr.between(low, high)).then(expr).cast(arrow_type(dtype))
    return derived(expr, dtype, value, bounds=(low, high))


def rescaled(value: Value, dtype: Any) -> Value:
    scale, expr = scale_of(dtype), value.expr
    if scale >= value.scale:
        bounds = finer(value, scale)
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


def finer(value: Value, scale: int) -> Bounds:
    factor = 10 ** (scale - value.scale)
    check_digits(value.magnitude * factor)
    return value.bounds[0] * factor, value.bounds[1] * factor


def rounded_float(expr: Expr, dtype: Any, *operands: Value) -> Value:
    """A double has room for one Float32 operation to be rounded twice without harm."""
    if dtype == pl.Float32:
        expr = expr * when(expr.abs() >= _PAST_FLOAT32).then(math.inf).otherwise(1.0)
        expr = expr.cast(pa.float32())
    return derived(expr, dtype, *operands)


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


def check_digits(magnitude: int, scale: int = 0) -> None:
    if magnitude >= 10**MAX_PRECISION or scale > MAX_PRECISION:
        raise Declined(f"the columns' bounds allow a result of more than {MAX_PRECISION} digits")
