"""Lowers powers, logarithms, angles, signs and absolute values."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_encodings.core.dtypes import F64
from gpu_encodings.core.logical_types import FLOAT64, INT64, NUMBERS, UINT64, Kind
from gpu_encodings.plan.lowering.values import Operand, Site, Value, derived, resolve, to_float
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE

# Functions of doubles, each with its operation.
ELEMENTARY = {
    "sqrt": "sqrt",
    "exp": "exponential",
    "log": "logarithm",
    "log2": "logarithm2",
    "log10": "logarithm10",
    "**": "power",
    "sin": "sine",
    "cos": "cosine",
    "tan": "tangent",
    "arcsin": "arc_sine",
    "arccos": "arc_cosine",
    "arctan": "arc_tangent",
}


def elementary(site: Site, name: str, *operands: Operand) -> Value:
    values = _numbers(site, operands)
    return derived(FLOAT64, ops.make(ELEMENTARY[name], F64, *map(to_float, values)), *values)


def _numbers(site: Site, operands: Sequence[Operand]) -> list[Value]:
    values = [resolve(site, each, FLOAT64) for each in operands]
    for each in values:
        if each.kind not in NUMBERS:
            site.refuse(f"numbers are needed, not {each.logical}")
    return values


def whole_power(site: Site, operand: Operand) -> Value:
    """The exponent is a Python integer that is not negative, so an integer's power is exact."""
    value, exponent = resolve(site, operand), site.detail
    if value.kind is not Kind.INTEGER:
        base, count = to_float(_numbers(site, [value])[0]), ops.cast(ops.fixed(exponent), F64)
        is_square = exponent == 2
        op = ops.times(base, base) if is_square else ops.make("power", F64, base, count)
        return derived(FLOAT64, op, value)
    result, power, wrapped = UINT64 if value.logical is UINT64 else INT64, ops.constant(1), FALSE
    # Only 0, 1 and -1 have a 65th power that fits, and theirs repeat.
    for bit in f"{min(exponent, 64 + exponent % 2):b}":
        for factor in (power, value.op)[: 1 + int(bit)]:
            product = ops.times(power, factor)
            overflows = ops.overflows("multiply", power, factor)
            wrapped = ops.either(wrapped, overflows, ops.outside(product, result.bounds))
            power = ops.narrow(product, result.bounds)
    return site.fit(derived(result, power, value), wrapped)


def sign(site: Site, operand: Operand) -> Value:
    (value,) = _numbers(site, [resolve(site, operand)])
    is_float = value.kind is Kind.FLOAT
    op = to_float(value) if is_float else value.op
    low, zero, high = (ops.constant(float(n) if is_float else n) for n in (-1, 0, 1))
    # Zeros and NaN are their own signs.
    rest = ops.choose(ops.less(op, zero), low, op if is_float else zero)
    return derived(
        FLOAT64 if is_float else INT64, ops.choose(ops.less(zero, op), high, rest), value
    )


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
