"""Lowers what chooses among values: `when`, `fill_null`, and the least or greatest of several."""

from __future__ import annotations

from gpu_encodings.plan.lowering import calls, casts, comparisons
from gpu_encodings.plan.lowering.values import Operand, Site, Value
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE, TRUE, Op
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


def extreme(site: Site, name: str, *operands: Operand) -> Value:
    """`min_horizontal` or `max_horizontal`. Nulls are skipped, and of equals the first is taken."""
    best, *others = casts.unify(site, operands)
    is_least = name == "min_horizontal"
    for other in others:
        keys = ops.sort_key(other.op), ops.sort_key(best.op)
        beats = ops.less(*keys) if is_least else ops.less(*keys[::-1])
        is_taken = ops.both(other.valid, ops.either(ops.negate(best.valid), beats))
        op = _limited(ops.choose(is_taken, other.op, best.op), is_least, best, other)
        valid = ops.either(best.valid, other.valid)
        best = Value(best.logical, op, valid, merged(best.faults, other.faults))
    return best


def _limited(op: Op, is_least: bool, *values: Value) -> Op:
    """An operand that is never null bounds the result on one side."""
    for each in values:
        if each.valid is TRUE and op.dtype.kind == "int":
            (low, high), (own_low, own_high) = op.bounds, each.op.bounds
            op = ops.narrow(op, (low, own_high) if is_least else (own_low, high))
    return op
