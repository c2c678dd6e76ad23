"""Turns totals into sums and means, and ends aggregates that were merged from shards."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from gpu_encodings.core.dtypes import F64, I64, PAIR
from gpu_encodings.core.logical_types import (
    FLOAT64,
    INT64,
    UINT64,
    Kind,
    Logical,
    logical,
    wide_decimal,
)
from gpu_encodings.plan.expressions import Expr, col
from gpu_encodings.plan.lowering.casts import convert
from gpu_encodings.plan.lowering.values import Site, Value, derived, to_float
from gpu_encodings.plan.lowering.variances import (
    COVARIANCES,
    SPREADS,
    Moments,
    covariance,
    imprecise,
    spread,
)
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE, TRUE, Op
from gpu_encodings.plan.physical.programs import Fault

_ZERO = ops.constant(0)
_UNCHECKED = "unchecked"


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


def unchecked_sum(value: Expr) -> Expr:
    """A sum of floats that may be infinite or NaN without asking for a second pass."""
    return Expr("sum", (value,), _UNCHECKED)


def _checked(result: Value, operand: Logical, total: Total) -> Value:
    """Only doubles can overflow their sum. See `rewrites/float_sums.py`."""
    if operand is not FLOAT64:
        return result
    overflowed = ops.both(result.valid, ops.negate(ops.is_finite(total.rough)))
    return replace(result, faults=(Fault(overflowed, imprecise),))


def summed(site: Site, operand: Logical, total: Total, valid: Op, detail: str | None) -> Value:
    if operand.kind is Kind.FLOAT:
        floats = Value(FLOAT64, total.exact, valid)
        return floats if detail == _UNCHECKED else _checked(floats, operand, total)
    result = operand
    if operand.kind is Kind.DECIMAL:
        result = wide_decimal(operand.scale)
    elif operand.kind is not Kind.DURATION and operand is not UINT64:
        result = INT64
    return site.fit(Value(result, total.exact, valid), total.wrapped)


def mean(operand: Logical, total: Total, count: Op, valid: Op) -> Value:
    scaled = to_float(Value(operand, total.rough))
    result = Value(FLOAT64, ops.divide("quotient", scaled, ops.cast(count, F64)), valid)
    return _checked(result, operand, total)


def average(site: Site, total: Value, count: Value) -> Value:
    """An exact sum over its count, as a C program divides them in floats of `site.detail` bits.

    The power of ten is a double, and scales the count. The quotient is then rounded to a double.
    """
    total = convert(site, total, wide_decimal(max(total.logical.scale, 0)))
    power = int(float(10**total.logical.scale))
    twos = power & -power
    divisor = ops.arithmetic("multiply", count.op, ops.constant(power // twos))
    if site.detail == 53:
        result = ops.divide("quotient", ops.cast(total.op, F64), ops.cast(divisor, F64))
    else:
        # A float of 113 bits is so much longer than a double that its own rounding does not show.
        kind = "extended_quotient" if site.detail == 64 else "nearest_quotient"
        result = ops.make(kind, F64, total.op, divisor)
    return derived(
        FLOAT64, ops.arithmetic("multiply", result, ops.constant(1 / twos)), total, count
    )


class Original(NamedTuple):
    """The aggregate that some shards' states were computed for."""

    name: str
    operands: tuple[pa.DataType, ...]
    text: str
    detail: Any  # The aggregate's own, such as a covariance's `ddof`.


def pair(_: Site, leading: Value, trailing: Value) -> Value:
    return derived(FLOAT64, ops.make("join_pair", PAIR, leading.op, trailing.op), leading, trailing)


def finished(site: Site, first: Value, *others: Value) -> Value:
    """An aggregate from its merged states, as `splitting.py` lists them."""
    name, operands, text, detail = site.detail
    if not others:
        return replace(first, valid=TRUE) if name in ("count", "len") else first
    kind, count = logical(operands[0]), first.op
    parts, valid = [each.op for each in others], ops.less(_ZERO, first.op)
    if name in (*SPREADS, *COVARIANCES):
        halves = zip(parts[::2], parts[1::2], strict=True)
        pairs = [ops.make("join_pair", PAIR, *each) for each in halves]
        x = Moments(kind, *pairs[:2])
        if name in SPREADS:
            return spread(name, x, count)
        return covariance(
            name, detail, x, Moments(logical(operands[1]), *pairs[2:4]), pairs[4], count
        )
    added = combined(parts[0], parts[1] if len(parts) > 1 else None)
    if name == "mean":
        return mean(kind, added, count, valid)
    return summed(Site(col(text), site.slots), kind, added, valid, detail)
