"""Lowers `round`, `floor` and `ceil`."""

from __future__ import annotations

from dataclasses import replace

from gpu_encodings.core.dtypes import F64, PAIR
from gpu_encodings.core.logical_types import (
    INT64,
    MAX_PRECISION,
    NUMBERS,
    UINT64,
    Kind,
    wide_decimal,
)
from gpu_encodings.plan.lowering.values import Operand, Site, Value, derived, resolve
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE, Op
from gpu_encodings.plan.scalar_functions import Rounding

# The operation that rounds a float to a whole number, by mode.
_WHOLE = {
    "half_away_from_zero": "round",
    "half_to_even": "rint",
    "to_zero": "trunc",
    "floor": "floor",
    "ceil": "ceil",
}
_EXACT_POWERS = 22  # A double holds ten to the power of up to this.


def rounded(site: Site, name: str, operand: Operand) -> Value:
    value, (places, mode) = resolve(site, operand), site.detail or Rounding(0, name)
    if value.kind not in NUMBERS:
        site.refuse(f"{name} needs numbers, not {value.logical}")
    if value.kind is Kind.FLOAT:
        return derived(value.logical, _float(value.op, places, _WHOLE[mode]), value)
    dropped = value.logical.scale - places
    if dropped <= 0:
        return replace(value, column=None)
    if dropped > MAX_PRECISION:
        site.refuse(f"it would drop more than {MAX_PRECISION} digits")
    if value.kind is Kind.DECIMAL:
        result = wide_decimal(max(places, 0) if value.logical.scale >= 0 else places)
    else:
        result = UINT64 if value.logical is UINT64 else INT64
    whole, zeros = (
        quotient(value.op, 10**dropped, mode),
        ops.constant(10 ** (result.scale - places)),
    )
    wrapped = ops.overflows("multiply", whole, zeros)
    return site.fit(derived(result, ops.times(whole, zeros), value), wrapped)


def quotient(op: Op, divisor: int, mode: str = "half_away_from_zero") -> Op:
    """It steps away from zero where the remainder asks. Adding half first could overflow."""
    whole, rest = (ops.divide(kind, op, ops.constant(divisor)) for kind in ("quotient", "modulo"))
    if mode == "to_zero":
        return whole
    # The largest remainder that takes no step.
    most = ops.constant(0 if mode in ("floor", "ceil") else divisor // 2 - 1)
    if mode == "half_to_even":
        most = ops.minus(ops.constant(divisor // 2), ops.low_bits(whole, 1))
    up = FALSE if mode == "floor" else ops.less(most, rest)
    down = FALSE if mode == "ceil" else ops.less(rest, ops.minus(ops.constant(0), most))
    step = ops.choose(up, ops.constant(1), ops.choose(down, ops.constant(-1), ops.constant(0)))
    return ops.plus(whole, step)


def _float(op: Op, places: int, to_whole: str) -> Op:
    """As in DuckDB, the point is moved in floating point, and then moved back."""
    wide = ops.cast(op, F64)
    if not places:
        return ops.cast(ops.make(to_whole, F64, wide), op.dtype)
    there, back = ("multiply", "quotient") if places > 0 else ("quotient", "multiply")
    power = ops.constant(float(10 ** abs(places)))
    moved = ops.make(there, F64, wide, power)
    whole = ops.make(to_whole, F64, moved)
    if 0 < places <= _EXACT_POWERS and to_whole != "trunc":
        # The double 2.675 is a little less than that, although 100 times it rounds to 267.5.
        lost = ops.make("trailing", F64, ops.make("exact_product", PAIR, wide, power))
        below, zero = ops.make("floor", F64, moved), ops.constant(0.0)
        is_tie = ops.equal(ops.make("fabs", F64, ops.minus(moved, whole)), ops.constant(0.5))
        nearer = ops.choose(ops.less(lost, zero), below, ops.make("ceil", F64, moved))
        whole = ops.choose(ops.both(is_tie, ops.negate(ops.equal(lost, zero))), nearer, whole)
    result = ops.cast(ops.make(back, F64, whole, power), op.dtype)
    return ops.choose(ops.is_finite(result), result, op)
