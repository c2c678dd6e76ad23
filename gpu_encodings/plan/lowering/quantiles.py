"""Lowers the arithmetic of quantiles: which rows of a group are read, and what lies between them.

`execution/windows/picks.py` sorts the rows and fetches those.
"""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from gpu_encodings.core.dtypes import F64, I64, I128, PAIR
from gpu_encodings.core.errors import ArithmeticOverflowError
from gpu_encodings.core.logical_types import FLOAT64, INT64, NUMBERS, Kind, logical
from gpu_encodings.plan.expressions import col
from gpu_encodings.plan.lowering.casts import convert
from gpu_encodings.plan.lowering.values import Site, Value, derived, to_float
from gpu_encodings.plan.lowering.variances import sum_error
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import Op
from gpu_encodings.plan.windows import Quantile

_ZERO, _ONE = ops.constant(0), ops.constant(1)
_MICROSECONDS = logical(pa.timestamp("us"))


@dataclass(frozen=True)
class _Share:
    """A quantile's `q`, as a kernel's argument."""

    q: float

    def __call__(self, _: object) -> float:
        return self.q


def _share_of(count: Op, quantile: Quantile) -> Op:
    share = ops.make("parameter", F64, detail=_Share(float(quantile.q)))
    return ops.arithmetic("multiply", ops.cast(count, F64), share)


def _exact_place(count: Op, quantile: Quantile) -> Op:
    return _share_of(ops.arithmetic("subtract", count, _ONE), quantile)


def _floor(number: Op) -> Op:
    """Of a float that is not negative."""
    return ops.narrow(ops.cast(number, I64), (0, 1 << 62))


def _ceiling(number: Op) -> Op:
    floor = _floor(number)
    return ops.arithmetic("add", floor, ops.sort_key(ops.less(ops.cast(floor, F64), number)))


def place(site: Site, count: Value) -> Value:
    """Which of so many sorted values a quantile reads, from 0.

    The detail is the quantile, and whether this is the upper of two values to interpolate between.
    """
    quantile, is_upper = site.detail
    n = count.op
    if quantile.method in ("disc", "equiprobable"):
        if quantile.method == "disc":
            above, below = quantile.q.as_integer_ratio()
            scaled = ops.times(n, ops.fixed(above))
            rows = ops.divide("quotient", ops.plus(scaled, ops.fixed(below - 1)), ops.fixed(below))
            # DuckDB raises too, since its product of the count and the share has only 38 digits.
            wrapped = ops.either(
                ops.overflows("multiply", n, ops.fixed(above)),
                ops.overflows("add", scaled, ops.fixed(below - 1)),
            )
            named = Site(col(f"the quantile {quantile.q}"), site.slots)
            reason = "has too many digits for so many rows"
            count = named.check(count, wrapped, ArithmeticOverflowError, reason)
        else:
            rows = _ceiling(_share_of(n, quantile))
        index = ops.choose(ops.less(_ZERO, rows), ops.arithmetic("subtract", rows, _ONE), _ZERO)
    elif quantile.method == "nearest":
        index = _floor(ops.make("round", F64, _exact_place(n, quantile)))
    else:
        rounded = _ceiling if is_upper or quantile.method == "higher" else _floor
        index = rounded(_exact_place(n, quantile))
    return Value(INT64, ops.narrow(index, (0, n.bounds[1])), ops.less(_ZERO, n), count.faults)


def interpolated(site: Site, lower: Value, upper: Value, count: Value) -> Value:
    """The detail is the quantile and its text. Times keep their type, but dates are timestamps."""
    (quantile, text), kind = site.detail, lower.kind
    site = Site(col(text), site.slots)
    if kind is Kind.TEXT:
        site.refuse(f"{lower.logical} cannot be interpolated: use lower, higher or nearest")
    if pa.types.is_date(lower.logical.arrow):
        lower, upper = (convert(site, each, _MICROSECONDS) for each in (lower, upper))
    exact = _exact_place(count.op, quantile)
    share = ops.arithmetic("subtract", exact, ops.cast(_floor(exact), F64))
    is_whole = ops.equal(share, ops.constant(0.0))
    result = lower.logical
    if kind not in (*NUMBERS, Kind.BOOLEAN):
        share = ops.constant(0.5) if quantile.method == "midpoint" else share
        op = _stepped(lower.op, upper.op, ops.make("round", F64, _step(lower.op, upper.op, share)))
    elif quantile.method != "cont":
        result, op = FLOAT64, _between(quantile, to_float(lower), to_float(upper), share)
    elif kind is Kind.DECIMAL:
        op = ops.choose(is_whole, lower.op, _decimal_as_duckdb(lower, upper, share))
    else:
        result, low, high = (
            result if kind is Kind.FLOAT else FLOAT64,
            *map(to_float, (lower, upper)),
        )
        rest = ops.arithmetic("subtract", ops.constant(1.0), share)
        op = _fused(low, rest, ops.arithmetic("multiply", high, share))
        op = ops.cast(ops.choose(is_whole, low, op), result.dtype)
    return derived(result, op, lower, upper, count)


def _between(quantile: Quantile, low: Op, high: Op, share: Op) -> Op:
    if quantile.method == "midpoint":
        share = ops.constant(0.5)
        result = ops.arithmetic("multiply", ops.arithmetic("add", low, high), share)
    else:
        step = ops.arithmetic("multiply", ops.arithmetic("subtract", high, low), share)
        result = ops.arithmetic("add", low, step)
    if quantile.is_guarded:
        rest = ops.arithmetic("subtract", ops.constant(1.0), share)
        parts = ops.arithmetic("multiply", low, rest), ops.arithmetic("multiply", high, share)
        result = ops.choose(ops.is_finite(result), result, ops.arithmetic("add", *parts))
    return ops.choose(ops.equal(low, high), low, result)


def _step(low: Op, high: Op, share: Op) -> Op:
    """That share of the way from one integer to another."""
    exact = ops.cast(ops.arithmetic("subtract", high, low), F64)
    rough = ops.arithmetic("subtract", ops.cast(high, F64), ops.cast(low, F64))
    width = ops.choose(ops.overflows("subtract", high, low), rough, exact)
    return ops.arithmetic("multiply", width, share)


def _stepped(low: Op, high: Op, step: Op) -> Op:
    """`low` plus the whole part of a float."""
    fits = I64.holds(ops.exact_bounds("subtract", high, low))
    whole = ops.cast(step, I64 if fits else I128)
    return ops.narrow(ops.arithmetic("add", low, whole), ops.hull(low, high))


def _decimal_as_duckdb(lower: Value, upper: Value, share: Op) -> Op:
    low, high = lower.op, upper.op
    if lower.logical.arrow.precision > 18:
        return _stepped(low, high, _step(low, high, share))
    # Rounding to a double may carry it a little past the values.
    least, most = ops.hull(low, high)
    start, end = ops.cast(low, F64), ops.cast(high, F64)
    point = _fused(ops.arithmetic("subtract", end, start), share, start)
    return ops.narrow(ops.cast(point, I64), (least - (abs(least) >> 50), most + (abs(most) >> 50)))


def _fused(a: Op, b: Op, c: Op) -> Op:
    """`a * b + c`, with the product not rounded."""
    product = ops.make("exact_product", PAIR, a, b)
    leading, trailing = (ops.make(half, F64, product) for half in ("leading", "trailing"))
    rough = ops.arithmetic("add", leading, c)
    lost = ops.arithmetic("add", sum_error(leading, c), trailing)
    return ops.choose(ops.is_finite(lost), ops.arithmetic("add", rough, lost), rough)
