"""Lowers the last step of `var`, `std`, `cov` and `corr`, from sums of values and of products.

The sums have twice the precision of a double. Where even that leaves fewer than nine digits of the
answer, the step raises `ImpreciseError`, and the aggregate is run as `rewrites/variance.py` says.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gpu_encodings.core.dtypes import F64, I128, PAIR
from gpu_encodings.core.errors import ArithmeticOverflowError, Error
from gpu_encodings.core.logical_types import FLOAT64, Kind, Logical
from gpu_encodings.plan.expressions import col
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.lowering.values import Site, Value, derived, to_float
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import Op
from gpu_encodings.plan.physical.programs import Fault

SPREADS = ("var", "std", "placed_std")
COVARIANCES = ("cov", "corr", "placed_cov", "placed_corr")
# Squared deviations must be this share of the squares. It also covers rounding integers to doubles.
_LEAST_SHARE = 2.0**-36
# Beyond these, squares have lost digits to underflow, or may overflow on the way.
_LEAST_SQUARES, _MOST_SQUARES = 2.0**-900, 2.0**900
# Below this, the squares of integers add up exactly.
_EXACT_SQUARES = 2.0**60
_ZERO, _ONE = ops.constant(0), ops.constant(1)
_sum, _difference, _product = (
    partial(ops.arithmetic, kind) for kind in ("add", "subtract", "multiply")
)


class ImpreciseError(Error, ArithmeticError):
    """Never reaches a user."""


def imprecise(_: Sequence[Literal]) -> Error:
    return ImpreciseError("an aggregate needs a second pass")


class Moments(NamedTuple):
    """The sums of some values and of their squares, as pairs."""

    operand: Logical
    total: Op
    squares: Op


def _deviations(moments: Moments, count: Op) -> tuple[Op, Op]:
    """The sum of squared deviations, and whether it has nine digits."""
    deviations = ops.make("deviations", F64, moments.total, moments.squares, ops.cast(count, F64))
    size = ops.make("leading", F64, moments.squares)
    # Each of these comparisons is false for NaN.
    is_precise = ops.both(
        ops.less(_times(size, _LEAST_SHARE), deviations),
        ops.less(ops.constant(_LEAST_SQUARES), size),
        ops.less(size, ops.constant(_MOST_SQUARES)),
    )
    if moments.operand.kind is not Kind.FLOAT:
        is_precise = ops.either(is_precise, ops.less(size, ops.constant(_EXACT_SQUARES)))
        # The squared deviations of integers that differ at all add up to a half or more.
        is_rounding = ops.less(deviations, ops.constant(0.25))
        deviations = ops.choose(is_rounding, ops.constant(0.0), deviations)
    return deviations, is_precise


def _checked(name: str, value: Value, is_precise: Op) -> Value:
    if name.startswith("placed_"):
        return value
    return replace(value, faults=(Fault(ops.both(value.valid, ops.negate(is_precise)), imprecise),))


def spread(name: str, moments: Moments, count: Op) -> Value:
    deviations, is_precise = _deviations(moments, count)
    return _checked(name, _of_sample(name, moments.operand, deviations, count), is_precise)


def _of_sample(name: str, operand: Logical, deviations: Op, count: Op) -> Value:
    degrees = ops.cast(ops.arithmetic("subtract", count, _ONE), F64)
    result = ops.divide("quotient", deviations, degrees)
    # A decimal's stored integers are scaled once for std, and twice for var.
    is_var = name.endswith("var")
    result = to_float(Value(operand, result)) if is_var else ops.make("sqrt", F64, result)
    return Value(FLOAT64, to_float(Value(operand, result)), ops.less(_ONE, count))


def as_pair(value: Value) -> Op:
    """A number as a pair, which holds an integer that a double would round."""
    leading, trailing = ops.cast(value.op, F64), ops.constant(0.0)
    if value.op.dtype.kind == "int" and not ops.fits_double(value.op):
        lost = ops.arithmetic("subtract", value.op, ops.cast(leading, I128))
        trailing = ops.cast(lost, F64)
    return ops.make("join_pair", PAIR, leading, trailing)


def framed(site: Site, name: str, operand: Logical, deviations: Op, count: Op) -> Value:
    """The spread of a window's extent. Values that are not finite give NaN, and never infinity."""
    overflowed = ops.less(ops.constant(sys.float_info.max), deviations)
    site = Site(col(str(site.expr).removeprefix("framed_")), site.slots)
    value = _of_sample(name, operand, deviations, count)
    return site.check(value, overflowed, ArithmeticOverflowError, "overflows float64")


def covariance(name: str, ddof: int, x: Moments, y: Moments, products: Op, count: Op) -> Value:
    """`cov` or `corr`. Each is as precise, beside the two deviations, as those are."""
    (of_x, is_x_precise), (of_y, is_y_precise) = _deviations(x, count), _deviations(y, count)
    zero, one = ops.constant(0.0), ops.constant(1.0)
    is_constant = ops.either(ops.equal(of_x, zero), ops.equal(of_y, zero))
    shared = _codeviations(x.total, y.total, products, ops.cast(count, F64))
    shared = ops.choose(ops.both(is_constant, ops.is_finite(shared)), zero, shared)
    if name.endswith("cov"):
        degrees = ops.arithmetic("subtract", count, ops.fixed(ddof))
        result = ops.divide("quotient", shared, ops.cast(degrees, F64))
        result = to_float(Value(y.operand, to_float(Value(x.operand, result))))
        value = Value(FLOAT64, result, ops.less(_ZERO, degrees))
    else:
        # One root gives exactly 1 for equal columns, but the product may leave a double's range.
        both = _product(of_x, of_y)
        in_range = ops.both(ops.less(ops.constant(_LEAST_SQUARES), both), ops.is_finite(both))
        roots = _product(ops.make("sqrt", F64, of_x), ops.make("sqrt", F64, of_y))
        result = ops.divide(
            "quotient", shared, ops.choose(in_range, ops.make("sqrt", F64, both), roots)
        )
        result = ops.choose(ops.less(one, result), one, result)
        result = ops.choose(ops.less(result, ops.constant(-1.0)), ops.constant(-1.0), result)
        value = Value(FLOAT64, result, ops.less(_ZERO, count))
    is_precise = ops.both(is_x_precise, is_y_precise)
    if name == "corr":  # That of one row is NaN, whatever the row holds.
        is_precise = ops.either(is_precise, ops.equal(count, _ONE))
    return _checked(name, value, is_precise)


def _codeviations(x: Op, y: Op, products: Op, count: Op) -> Op:
    """`products - x * y / count` of three pairs."""
    (x_high, x_low), (y_high, y_low) = _normalised(x), _normalised(y)
    mean = ops.divide("quotient", y_high, count)
    back_high, back_low = _halves(ops.make("exact_product", PAIR, mean, count))
    rest = _sum(_difference(_difference(y_high, back_high), back_low), y_low)
    mean_low = ops.divide("quotient", rest, count)
    high, low = _halves(ops.make("exact_product", PAIR, x_high, mean))
    low = _sum(low, _sum(_product(x_high, mean_low), _product(x_low, mean)))
    return _sum(*map(_difference, _halves(products), (high, low)))


def _halves(pair: Op) -> tuple[Op, Op]:
    return ops.make("leading", F64, pair), ops.make("trailing", F64, pair)


def _normalised(pair: Op) -> tuple[Op, Op]:
    return _sum(*_halves(pair)), sum_error(*_halves(pair))


def sum_error(a: Op, b: Op) -> Op:
    """What rounding loses from `a + b`."""
    b_part = _difference(_sum(a, b), a)
    return _sum(_difference(a, _difference(_sum(a, b), b_part)), _difference(b, b_part))


def _times(op: Op, factor: float) -> Op:
    return _product(op, ops.constant(factor))


def half_difference(_: Site, a: Value, b: Value) -> Value:
    """`(a - b) / 2` of two numbers of one type, rounded once."""
    halves = (_times(ops.cast(each.op, F64), 0.5) for each in (a, b))
    result = ops.arithmetic("subtract", *halves)
    if a.kind is not Kind.FLOAT:
        x, y = ops.sort_key(a.op), ops.sort_key(b.op)
        exact = _times(ops.cast(ops.arithmetic("subtract", x, y), F64), 0.5)
        result = ops.choose(ops.overflows("subtract", x, y), result, exact)
    return derived(FLOAT64, to_float(Value(a.logical, result)), a, b)


def scaled_spread(site: Site, placed: Value, *half_widths: Value) -> Value:
    """`var`, `std` or `cov`, from that of the values once they were placed within their ranges."""
    name, text = site.detail
    result = placed.op
    for width in half_widths:
        result = _times(_product(result, width.op), 2.0)
    result = _product(result, result) if name == "var" else result
    are_finite = ops.both(*(ops.is_finite(width.op) for width in half_widths))
    overflowed = ops.both(are_finite, ops.negate(ops.is_finite(result)))
    value = derived(FLOAT64, result, placed, *half_widths)
    site = Site(col(text), site.slots)
    return site.check(value, overflowed, ArithmeticOverflowError, "overflows float64")
