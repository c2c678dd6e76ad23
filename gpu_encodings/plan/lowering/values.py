"""Lowered expressions, as the functions that lower operators pass them around."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NoReturn, TypeAlias

from gpu_encodings.core.dtypes import BOOL, F32, F64, I128, TEXT, register_type
from gpu_encodings.core.errors import ArithmeticOverflowError, Error, InvalidTypeError
from gpu_encodings.core.logical_types import (
    FLOAT64,
    INT64,
    MAX_PRECISION,
    NUMBERS,
    UINT64,
    Kind,
    Logical,
)
from gpu_encodings.plan.expressions import Expr, describe
from gpu_encodings.plan.literals import Literal, to_double
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE, TRUE, Op
from gpu_encodings.plan.physical.programs import Fault, Output, merged, only_where, output


@dataclass(frozen=True, eq=False)
class Value:
    logical: Logical
    op: Op  # Arbitrary where the row is null.
    valid: Op = TRUE
    faults: tuple[Fault, ...] = ()
    column: int | None = None  # Set if this is an input column, unchanged.

    @property
    def kind(self) -> Kind:
        return self.logical.kind

    def output(self) -> Output:
        return output(self.logical, self.op, self.valid, self.faults)


@dataclass(frozen=True, eq=False)
class Constant:
    """A literal whose type depends on what it stands beside."""

    slot: int  # Its place among the query's literals.
    example: Literal  # Only its shape holds for later runs.

    @property
    def logical(self) -> Logical | None:
        return self.example.logical

    @property
    def may_exceed_type(self) -> bool:
        """Whether its own type may not hold it, as `int64` does not hold 2**70."""
        kind = self.logical
        if kind is None or kind.dtype.kind != "int":
            return False
        return not kind.dtype.holds(self.example.bounds)

    @property
    def is_beyond_decimals(self) -> bool:
        """Whether it is a number too large for 128 bits, or with more places than a decimal has."""
        exact = self.example.as_decimal()
        if exact.logical is None or exact.logical.kind not in (Kind.INTEGER, Kind.DECIMAL):
            return False
        return exact.logical.scale > MAX_PRECISION or not I128.holds(exact.bounds)


Operand: TypeAlias = Value | Constant


@dataclass(frozen=True, eq=False)
class Site:
    """The expression being lowered, for errors that name it."""

    expr: Expr
    slots: Mapping[object, int]

    @property
    def detail(self) -> Any:
        return self.expr._detail

    def refuse(self, reason: str) -> NoReturn:
        raise InvalidTypeError(f"cannot compute {self.expr}: {reason}")

    def check(self, value: Value, wrong: Op, error: type[Error], reason: str) -> Value:
        """`value`, raising wherever it is not null and `wrong` holds."""

        def explain(literals: Sequence[Literal]) -> Error:
            text = describe(self.expr, lambda old: str(literals[self.slots[old.identity]]))
            return error(f"{text} {reason}")

        faults = merged(value.faults, only_where(value.valid, [Fault(wrong, explain)]))
        return replace(value, faults=faults)

    def fit(self, value: Value, wrapped: Op = FALSE) -> Value:
        """Checks an integer against its logical type."""
        bounds = value.logical.bounds
        wrong = ops.either(wrapped, ops.outside(value.op, bounds))
        is_arithmetic = value.kind is Kind.INTEGER and self.expr._op != "cast"
        advice = "; cast to decimal128(38, 0) for more room" if is_arithmetic else ""
        checked = self.check(
            value, wrong, ArithmeticOverflowError, f"overflows {value.logical}{advice}"
        )
        return replace(checked, op=ops.narrow(value.op, bounds))


def derived(logical: Logical, op: Op, *operands: Value) -> Value:
    """A function of the operands that is null wherever one of them is."""
    valid = ops.both(*(operand.valid for operand in operands))
    return Value(logical, op, valid, merged(*(operand.faults for operand in operands)))


def null(logical: Logical) -> Value:
    return Value(logical, ops.placeholder(logical.dtype), FALSE)


def resolve(site: Site, operand: Operand, beside: Logical | None = None) -> Value:
    """Gives a literal its type."""
    if isinstance(operand, Value):
        return operand
    slot, example = operand.slot, operand.example
    if example.logical is None:
        return null(beside or INT64)
    adapt: Callable[[Literal], Literal] = lambda literal: literal  # noqa: E731
    if beside and beside.kind is Kind.DECIMAL:
        adapt = Literal.as_decimal
    elif beside and beside.kind is Kind.FLOAT and example.logical.kind in NUMBERS:
        return Value(FLOAT64, ops.make("parameter", F64, detail=lambda ls: to_double(ls[slot])))
    example = adapt(example)
    logical, bounds = example.logical or INT64, None
    dtype = logical.dtype
    if dtype not in (BOOL, F64, TEXT):
        bounds = example.bounds
        if not I128.holds(bounds):
            raise ArithmeticOverflowError(f"a literal in {site.expr} does not fit 38 digits")
        dtype = register_type(bounds)
        if logical is INT64 and bounds[0] >= 0 and (beside is UINT64 or dtype is UINT64.dtype):
            logical = UINT64
    parameter = ops.make("parameter", dtype, detail=lambda ls: adapt(ls[slot]).value, bounds=bounds)
    return Value(logical, parameter)


def resolve_pair(site: Site, left: Operand, right: Operand) -> tuple[Value, Value]:
    return resolve(site, left, right.logical), resolve(site, right, left.logical)


def to_float(value: Value, target: Logical = FLOAT64) -> Op:
    """A double that gives the nearest `target` to the number, once it is cast to that."""
    op, scale = value.op, value.logical.scale
    rough = _roughly(op, value.logical)
    if op.dtype.kind != "int" or abs(scale) > MAX_PRECISION:
        return rough
    is_double = target is FLOAT64
    if ops.fits_double(op) and (abs(scale) <= 22 if is_double else 0 <= scale <= 12):
        # A double holds 10^22. Up to 12 places, it cannot round a quotient to a tie of a float32.
        return rough
    if scale == 0 and (is_double or op.dtype is not I128):
        return rough if target.dtype is not F32 else ops.cast(ops.cast(op, F32), F64)
    # The twos of a power of ten only move the point.
    factor, divisor = (ops.constant(5 ** max(power, 0)) for power in (-scale, scale))
    kind = "nearest_quotient" if is_double else "odd_quotient"
    exact = ops.make(kind, F64, ops.arithmetic("multiply", op, factor), divisor)
    exact = ops.arithmetic("multiply", exact, ops.constant(2.0**-scale))
    return ops.choose(ops.overflows("multiply", op, factor), rough, exact)


def _roughly(op: Op, kind: Logical) -> Op:
    """Rounds the stored number, the power of ten, and their product or quotient."""
    op, unit = ops.cast(op, F64), kind.unit
    if kind.kind is not Kind.DECIMAL or unit == 1:
        return op
    if unit > 1:
        return ops.arithmetic("multiply", op, ops.constant(float(unit)))
    return ops.divide("quotient", op, ops.constant(float(1 / unit)))


def rescale(site: Site, value: Value, unit: Fraction) -> tuple[Op, Op]:
    """An exact value in a finer unit, and whether that overflowed 128 bits."""
    ratio = int(value.logical.unit / unit)
    if ratio > I128.high:
        site.refuse("the operands' scales are more than 38 digits apart")
    factor = ops.constant(ratio)
    return ops.arithmetic("multiply", value.op, factor), ops.overflows("multiply", value.op, factor)
