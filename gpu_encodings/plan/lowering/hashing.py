"""Lowers `key_hash`, which depends on the keys' values alone, and not on their bounds or widths."""

from __future__ import annotations

from gpu_encodings.core.dtypes import I128, TEXT, U64
from gpu_encodings.core.logical_types import INT64
from gpu_encodings.plan.lowering.values import Operand, Site, Value, resolve
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op
from gpu_encodings.plan.physical.programs import merged

# Hash tables start from another, so the keys of one share still spread over all of their slots.
_SEED = 0x9E3779B97F4A7C15


def key_hash(site: Site, *operands: Operand) -> Value:
    keys, state = [resolve(site, each) for each in operands], ops.constant(_SEED)
    for key in keys:
        op = ops.sort_key(key.op)
        word = _word(ops.choose(key.valid, op, ops.placeholder(op.dtype)))
        state = ops.make("hash", U64, state, word)
    return Value(INT64, ops.shift_right(state, 32), TRUE, merged(*(key.faults for key in keys)))


def _word(op: Op) -> Op:
    if op.dtype is TEXT:
        return op
    low = ops.make("cast", U64, op)
    if op.dtype is not I128:
        return low
    # This is zero for every number that a narrower type could hold, and so changes nothing there.
    sign = ops.sort_key(ops.less(op, ops.constant(0)))
    high = ops.make("cast", U64, ops.plus(ops.shift_right(op, 64), sign))
    return ops.low_bits(ops.plus(low, ops.make("hash", U64, high, high)), 64)
