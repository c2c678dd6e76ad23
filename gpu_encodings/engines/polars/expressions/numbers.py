"""Polars' rounding, powers, logarithms and row-wise extremes, from ours."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import polars as pl

from gpu_encodings.core.logical_types import MAX_PRECISION
from gpu_encodings.engines.polars.expressions import arithmetic, casts
from gpu_encodings.engines.polars.expressions.values import (
    Declined,
    Value,
    arrow_type,
    derived,
    hull,
)
from gpu_encodings.engines.polars.reading.terms import Term
from gpu_encodings.plan.expressions import Expr, when

FUNCTIONS = frozenset(
    {"round", "truncate", "floor", "ceil", "sqrt", "exp", "log", "pow", "sign", "clip"}
    | {"min_horizontal", "max_horizontal"}
)
_MOST_PLACES = 22  # A double holds ten to the power of up to this.
_MULTIPLIED_POWERS = range(2, 10)


def function(term: Term, *args: Value) -> Value:
    name, dtype, first = term.name, term.dtype, args[0]
    if name.endswith("_horizontal"):
        return _extreme(name, [casts.cast(each, dtype) for each in args])
    if not all(each.dtype.is_numeric() for each in args):
        raise Declined(f"{name} of {first.dtype} is not supported")
    match name:
        case "round":
            return _rounded(first, dtype, *term.options)
        case "truncate":
            return _rounded(first, dtype, term.options[0], "to_zero")
        case "floor" | "ceil":
            return _rounded(first, dtype, 0, name)
        case "clip":
            return _clipped(first, *args[1:], ends=term.options)
        case "sign" if not dtype.is_decimal():
            bounds = -(first.bounds[0] < 0), 1
            return derived(
                first.typed().sign().cast(arrow_type(dtype)), dtype, first, bounds=bounds
            )
        case "pow" if args[1].constant in _MULTIPLIED_POWERS and not dtype.is_decimal():
            multiply = partial(arithmetic.arithmetic, "Multiply", dtype=dtype)
            return reduce(multiply, [casts.cast(first, dtype)] * int(args[1].constant))
        case "sqrt" if dtype.is_float():
            return derived(_as(first, dtype).sqrt().cast(arrow_type(dtype)), dtype, first)
    if dtype != pl.Float64:
        raise Declined(f"{name} of {first.dtype} is not supported")
    return derived(_of_doubles(name, *args), dtype, *args)


def _as(value: Value, dtype: Any) -> Expr:
    return casts.cast(value, dtype).typed()


def _of_doubles(name: str, first: Value, second: Value | None = None) -> Expr:
    x = _as(first, pl.Float64())
    if second is None:
        return x.exp()
    y = _as(second, pl.Float64())
    if name == "pow":
        return x.sqrt() if second.constant == 0.5 else x**y
    if second.constant is not None and second.constant > 0:
        return x.log() / math.log(second.constant)
    return x.log() / y.log()


def _rounded(value: Value, dtype: Any, places: int, mode: str) -> Value:
    def rounding(expr: Expr, places: int) -> Expr:
        return Expr(mode, (expr,)) if mode in ("floor", "ceil") else expr.round(places, mode)

    if value.is_exact:
        if places >= value.scale:
            return casts.cast(value, dtype)
        step = 10 ** (value.scale - places)
        bounds = value.bounds[0] // step, -(-value.bounds[1] // step)
        short = pl.Decimal(MAX_PRECISION, places)
        whole = derived(rounding(value.typed(), places), short, value, bounds=bounds)
        return replace(casts.cast(whole, dtype), uncast=None)
    if places > _MOST_PLACES:
        raise Declined(f"rounding to more than {_MOST_PLACES} places is not supported")
    x = value.typed()
    if not places:
        return derived(rounding(x, 0), dtype, value)
    # Unlike ours, this takes a product that rounds to a tie for a tie.
    moved = rounding(x * 10.0**places, 0) / 10.0**places
    expr = when(moved.is_finite()).then(moved).otherwise(x).cast(arrow_type(dtype))
    return derived(expr, dtype, value)


def _clipped(value: Value, *limits: Value, ends: tuple[bool, bool]) -> Value:
    given = [casts.cast(each, value.dtype) for each in limits]
    numbers = [each.constant for each in limits]
    if not all(each is not None and each == each for each in numbers) or numbers[0] > numbers[-1]:
        raise Declined("clip is supported only with literals, the lower first")
    expr = x = value.typed()
    low, high = given[0].typed(), given[-1].typed()
    if ends[1]:
        expr = when((x > high) & x.is_not_nan()).then(high).otherwise(expr)
    if ends[0]:
        expr = when(x < low).then(low).otherwise(expr)
    return derived(expr, value.dtype, value, bounds=hull(value, *given))


def _extreme(name: str, values: list[Value]) -> Value:
    """Polars takes NaN only where there is no number, and of 0.0 and -0.0 the last."""
    dtype, exprs = values[0].dtype, [each.typed() for each in reversed(values)]
    if name == "max_horizontal" and dtype.is_float():
        expr = (-Expr("min_horizontal", tuple([-each for each in exprs]))).cast(arrow_type(dtype))
    else:
        expr = Expr(name, tuple(exprs))
    return derived(expr, dtype, *values, bounds=hull(*values))
