"""Lowers the functions that `execution/windows/` writes into its passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from gpu_encodings.core.dtypes import I64, I128
from gpu_encodings.core.logical_types import INT64, UINT64, Kind, wide_decimal
from gpu_encodings.plan.lowering import arithmetic, quantiles
from gpu_encodings.plan.lowering.values import Operand, Site, Value, resolve
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE
from gpu_encodings.plan.windows import WINDOWED

# Near 2^32 over the golden ratio, which spreads consecutive numbers evenly.
_GOLDEN = ops.constant(2654435761)


def _bucket(site: Site, value: Value) -> Value:
    """A hash of a number, which is below the count in the detail."""
    key = ops.sort_key(value.op)
    word = ops.low_bits(key, 32)
    if key.dtype.size > 4:
        upper = ops.low_bits(ops.shift_right(key, 32), 32)
        word = ops.low_bits(ops.arithmetic("add", word, _mixed(upper)), 32)
    bucket = ops.shift_right(ops.arithmetic("multiply", _mixed(word), ops.fixed(site.detail)), 32)
    return Value(INT64, ops.choose(value.valid, bucket, ops.constant(0)), TRUE, value.faults)


def _mixed(word: ops.Op) -> ops.Op:
    return ops.low_bits(ops.arithmetic("multiply", word, _GOLDEN), 32)


def _rising(site: Site, value: Value) -> Value:
    """An integer that rises along a sort key, nulls included.

    The detail says whether the key descends, whether its nulls are first, and whether 64 bits are
    too few. Keys that are to be compared must agree on all three.
    """
    descending, nulls_first, is_wide = site.detail
    key, farthest = ops.sort_key(value.op), (I128 if is_wide else I64).high
    key = ops.arithmetic("subtract", ops.constant(0), key) if descending else key
    key = ops.choose(value.valid, key, ops.constant(-farthest if nulls_first else farthest))
    dtype = I128 if is_wide else I64
    whole = ops.make("cast", dtype, key)  # Without bounds, so that it is stored in this type.
    return Value(wide_decimal(0) if is_wide else INT64, whole, TRUE, value.faults)


def _below(site: Site, key: Operand, distance: Operand) -> Value:
    """The start of a range. It may lie outside an integer key's type, as 0 - 1 does if unsigned."""
    value, step = resolve(site, key), resolve(site, distance)
    if value.kind is Kind.INTEGER:
        least = 0 if value.logical is UINT64 else I64.low
        if value.op.bounds[0] - step.op.bounds[1] < least:
            value = replace(value, logical=wide_decimal(0))
    return arithmetic.binary(site, "-", value, distance)


def _misplaced(site: Site, *_: object) -> NoReturn:
    site.refuse("a window function cannot stand here: compute it with with_columns first")


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "below": _below,
    "bucket": _bucket,
    "rising": _rising,
    "quantile_place": quantiles.place,
    "interpolated": quantiles.interpolated,
    **dict.fromkeys(WINDOWED, _misplaced),
}
