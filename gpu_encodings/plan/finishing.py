"""The expressions that turn totals into sums, means and variances."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from gpu_encodings.dtypes import F64, I64, I128, PAIR, Bounds, DType
from gpu_encodings.errors import ArithmeticOverflowError
from gpu_encodings.logical import FLOAT64, INT64, UINT64, Kind, Logical, logical, wide_decimal
from gpu_encodings.plan import ops
from gpu_encodings.plan.expressions import col
from gpu_encodings.plan.ops import FALSE, TRUE, Op
from gpu_encodings.plan.values import Site, Value, derived, to_float

_ZERO, _ONE = ops.constant(0), ops.constant(1)
# Squared deviations below this share of the squares are rounding, as of a constant column.
_NOISE = 2.0**-96


class Total(NamedTuple):
    exact: Op
    wrapped: Op  # Whether it has passed 128 bits.
    rough: Op  # As a float, in any case.


def combined(low: Op, high: Op | None) -> Total:
    """Halves are summed apart, so that only the final total has to fit."""
    if high is None:
        return Total(low, FALSE, ops.cast(low, F64))
    high = ops.arithmetic("add", high, ops.shift_right(low, 64))
    wrapped = ops.outside(high, (I64.low, I64.high))
    upper = ops.arithmetic("multiply", ops.narrow(high, (I64.low, I64.high)), ops.constant(2**64))
    total = ops.arithmetic("add", upper, ops.low_bits(low, 64))
    rough = ops.arithmetic("multiply", ops.cast(high, F64), ops.constant(2.0**64))
    return Total(total, wrapped, ops.choose(wrapped, rough, ops.cast(total, F64)))


def summed(site: Site, operand: Logical, total: Total, valid: Op) -> Value:
    if operand.kind is Kind.FLOAT:
        return Value(FLOAT64, total.exact, valid)
    result = operand
    if operand.kind is Kind.DECIMAL:
        result = wide_decimal(operand.scale)
    elif operand.kind is not Kind.DURATION and operand is not UINT64:
        result = INT64
    return site.fit(Value(result, total.exact, valid), total.wrapped)


def mean(operand: Logical, total: Total, count: Op, valid: Op) -> Value:
    scaled = to_float(Value(operand, total.rough))
    return Value(FLOAT64, ops.divide("quotient", scaled, ops.cast(count, F64)), valid)


def pivot(dtype: DType, bounds: Bounds | None) -> int | None:
    """Counted from this, large integers that lie close keep their differences as doubles."""
    if dtype.kind != "int" or bounds is None or not I128.holds((0, bounds[1] - bounds[0])):
        return None
    return max(bounds[0], min(bounds[1], 0))


def variance(site: Site, operand: Logical, count: Op, total: Op, squares: Op, root: bool) -> Value:
    spread = ops.make("deviations", F64, total, squares, ops.cast(count, F64))
    noise = ops.arithmetic("multiply", ops.make("leading", F64, squares), ops.constant(_NOISE))
    spread = ops.choose(ops.less(spread, noise), ops.constant(0.0), spread)
    result = ops.divide("quotient", spread, ops.cast(ops.arithmetic("subtract", count, _ONE), F64))
    # A decimal's stored integers are scaled once for std, and twice for var.
    result = ops.make("sqrt", F64, result) if root else to_float(Value(operand, result))
    finished = Value(FLOAT64, to_float(Value(operand, result)), ops.less(_ONE, count))
    overflowed = ops.both(
        ops.is_finite(ops.make("leading", F64, total)), ops.negate(ops.is_finite(spread))
    )
    return site.check(finished, overflowed, ArithmeticOverflowError, "overflows a double's squares")


class Original(NamedTuple):
    """The aggregate that some shards' states were computed for."""

    name: str
    operand: pa.DataType | None
    text: str


def pair(_: Site, leading: Value, trailing: Value) -> Value:
    return derived(FLOAT64, ops.make("join_pair", PAIR, leading.op, trailing.op), leading, trailing)


def finished(site: Site, first: Value, *others: Value) -> Value:
    """An aggregate from its merged states, as `splitting.py` lists them."""
    name, operand, text = site.detail
    if not others:
        return replace(first, valid=TRUE) if name in ("count", "len") else first
    site, kind, count = Site(col(text), site.slots), logical(operand), first.op
    parts, valid = [each.op for each in others], ops.less(_ZERO, first.op)
    if name in ("var", "std"):
        total, squares = (ops.make("join_pair", PAIR, *parts[at : at + 2]) for at in (0, 2))
        return variance(site, kind, count, total, squares, root=name == "std")
    added = combined(parts[0], parts[1] if len(parts) > 1 else None)
    return summed(site, kind, added, valid) if name == "sum" else mean(kind, added, count, valid)
