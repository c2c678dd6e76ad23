"""Lowers conditionals and `abs`."""

from __future__ import annotations

from gpu_encodings.core.dtypes import F64
from gpu_encodings.core.logical_types import Kind
from gpu_encodings.plan.lowering import calls, casts, comparisons
from gpu_encodings.plan.lowering.values import (
    NUMBERS,
    Operand,
    Site,
    Value,
    derived,
    resolve,
)
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE, TRUE
from gpu_encodings.plan.physical.programs import Fault, merged, only_where


def when(site: Site, *operands: Operand) -> Value:
    """Conditions and values alternate, and the last operand is the value otherwise."""
    *values, result = casts.unify(site, [*operands[1::2], operands[-1]])
    conditions = [comparisons.boolean(site, each) for each in operands[:-1:2]]
    branches = []
    faults: tuple[Fault, ...] = ()
    reached = TRUE
    for condition, value in zip(conditions, values, strict=True):
        condition = calls.only_needed_where(reached, condition)
        taken = ops.both(condition.valid, condition.op)
        value = calls.only_needed_where(ops.both(reached, taken), value)
        branches.append((taken, value))
        faults = merged(
            faults,
            only_where(reached, condition.faults),
            only_where(ops.both(reached, taken), value.faults),
        )
        reached = ops.both(reached, ops.negate(taken))
    result = calls.only_needed_where(reached, result)
    op, valid = result.op, result.valid
    for taken, value in reversed(branches):
        # What lies under a null is never seen, and a bare column keeps its codes and bounds.
        is_bare = valid is FALSE and value.op.kind in ("read", "gather")
        op = value.op if is_bare else ops.choose(taken, value.op, op)
        valid = ops.choose(taken, value.valid, valid)
    return Value(result.logical, op, valid, merged(faults, only_where(reached, result.faults)))


def fill_null(site: Site, operand: Operand, filler: Operand) -> Value:
    value, other = casts.unify(site, [operand, filler])
    other = calls.only_needed_where(ops.negate(value.valid), other)
    faults = merged(value.faults, only_where(ops.negate(value.valid), other.faults))
    op = ops.choose(value.valid, value.op, other.op)
    return Value(value.logical, op, ops.either(value.valid, other.valid), faults)


def absolute(site: Site, operand: Operand) -> Value:
    value = resolve(site, operand)
    if value.kind not in (*NUMBERS, Kind.DURATION):
        site.refuse(f"{value.logical} has no absolute value")
    if value.kind is Kind.FLOAT:
        op = ops.make("fabs", F64, ops.cast(value.op, F64))
        return derived(value.logical, ops.cast(op, value.op.dtype), value)
    zero, (low, high) = ops.constant(0), value.op.bounds
    op = ops.choose(ops.less(value.op, zero), ops.arithmetic("subtract", zero, value.op), value.op)
    wrapped = ops.overflows("subtract", zero, value.op)
    return site.fit(derived(value.logical, ops.narrow(op, (0, max(-low, high))), value), wrapped)
