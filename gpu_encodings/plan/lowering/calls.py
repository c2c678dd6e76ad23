"""Lowers calls to users' functions.

Other operations are computed in every row, live or not. A function may fail or never end, so the
first argument of a `call` says in which rows it runs, and back ends add the filter to that. It
gives zero in the others, and reports its own failures, so it is not run a second time to check it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_encodings.core.dtypes import I64, Bounds
from gpu_encodings.core.errors import ArithmeticOverflowError, InvalidValueError
from gpu_encodings.core.logical_types import FLOAT64, INT64, Kind, Logical, logical
from gpu_encodings.plan.lowering.casts import convert
from gpu_encodings.plan.lowering.values import (
    Constant,
    Operand,
    Site,
    Value,
    null,
    resolve,
    to_float,
)
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE, TRUE, Op
from gpu_encodings.plan.physical.programs import merged
from gpu_encodings.plan.udfs.bounds import result_bounds
from gpu_encodings.plan.udfs.function import Function, passed_as

# A call that two branches share becomes two, so nested branches could multiply them without end.
MAX_CALLS = 256


def call(site: Site, *operands: Operand) -> Value:
    function: Function = site.detail
    names, parameters, result = function.signature
    args = [_argument(site, *each) for each in zip(names, parameters, operands, strict=True)]
    valid, target = ops.both(*(arg.valid for arg in args)), _logical(result)
    faults = merged(*(arg.faults for arg in args))
    if valid is FALSE:
        return replace(null(target), faults=faults)
    live = ops.both(valid, *(ops.negate(fault.condition) for fault in faults))
    op = ops.make("call", passed_as(result), live, *(arg.op for arg in args), detail=function)
    if target.kind is Kind.BOOLEAN:
        op = ops.less(ops.constant(0), op)
    elif target.kind is Kind.INTEGER:
        given = [arg.op.bounds if arg.op.dtype is I64 else None for arg in args]
        low, high = result_bounds(function.body, given) or target.bounds
        # A row that has failed is zero, and may still be used to index a table of groups.
        op = ops.narrow(ops.narrow(op, (min(low, 0), max(high, 0))), _exact_range(target))
    else:
        op = ops.cast(op, target.dtype)
    return Value(target, op, valid, faults)


def _logical(dtype: np.dtype[Any]) -> Logical:
    return logical(pa.from_numpy_dtype(dtype))


def _argument(site: Site, name: str, dtype: np.dtype[Any], operand: Operand) -> Value:
    target = _logical(dtype)
    value = _resolved(site, operand, target)
    if value.valid is FALSE:
        return value
    is_whole = value.kind in (Kind.BOOLEAN, Kind.INTEGER) or (
        value.kind is Kind.DECIMAL and value.logical.unit == 1
    )
    if target.kind is Kind.FLOAT:
        fits = value.kind is Kind.FLOAT and value.logical.dtype.size <= dtype.itemsize
        is_rounded = value.kind in (Kind.DECIMAL, Kind.FLOAT) and isinstance(operand, Constant)
        accepted = is_whole or fits or is_rounded or (value.kind, target) == (Kind.DECIMAL, FLOAT64)
    else:
        accepted = is_whole if target.kind is Kind.INTEGER else value.kind is Kind.BOOLEAN
    function: Function = site.detail
    if not accepted:
        reason = f"{name} is annotated {dtype}, but is given {value.logical}: {_advice(value)}"
        site.refuse(f"{reason}\n{function.lines[0]}")
    if is_whole:
        advice = "; cast it to allow rounding" if target.kind is Kind.FLOAT else ""
        reason = f"is given a value for {name} that is too large for {dtype}{advice}"
        wrong = ops.outside(ops.sort_key(value.op), _exact_range(target))
        value = site.check(value, wrong, ArithmeticOverflowError, f"{reason}\n{function.lines[0]}")
    op = ops.cast(to_float(value), target.dtype) if target.kind is Kind.FLOAT else value.op
    return replace(value, op=ops.cast(op, passed_as(dtype)))


def _resolved(site: Site, operand: Operand, target: Logical) -> Value:
    """A literal that a float parameter may not hold is checked, as a column would be."""
    if isinstance(operand, Constant) and target.kind is Kind.FLOAT:
        _, most = _exact_range(target)
        if operand.logical is INT64 and max(map(abs, operand.example.bounds)) > most:
            return resolve(site, operand)
        if operand.is_beyond_decimals:  # The largest float32 has 128 bits too.
            return convert(site, resolve(site, operand, target), target)
    return resolve(site, operand, target)


def _exact_range(target: Logical) -> Bounds:
    if target.kind is Kind.FLOAT:
        most = 2 ** (np.finfo(target.dtype.storage).nmant + 1)
        return -most, most
    return target.bounds[0], min(target.bounds[1], I64.high)


def _advice(value: Value) -> str:
    if pa.types.is_date(value.logical.arrow):
        return "subtract a date to count days"
    if value.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT):
        return "cast it, or change the annotation"
    return "a udf takes only numbers and booleans"


def _restricted(condition: Op, roots: list[Op]) -> list[Op]:
    """The same operations, with functions run only where the condition holds."""
    if condition is TRUE or not any(root.has_call for root in roots):
        return roots
    needed = ops.ordered(roots)
    if sum(op.kind == "call" for op in needed) > MAX_CALLS:
        raise InvalidValueError(
            f"a branch or a filter may make {MAX_CALLS} calls to udfs: collect() part of the "
            "query first"
        )
    # What the condition itself needs is computed in every row already.
    new = {op: op for op in ops.ordered([condition])}
    for op in needed:
        if op.has_call and op not in new:
            args = [new.get(arg, arg) for arg in op.args]
            if op.kind == "call":
                args[0] = ops.both(condition, args[0])
            new[op] = ops.make(op.kind, op.dtype, *args, detail=op.detail, bounds=op.bounds)
    return [new.get(root, root) for root in roots]


def only_needed_where(condition: Op, value: Value) -> Value:
    roots = [value.op, value.valid, *(fault.condition for fault in value.faults)]
    op, valid, *checks = _restricted(condition, roots)
    faults = (replace(f, condition=check) for f, check in zip(value.faults, checks, strict=True))
    return replace(value, op=op, valid=valid, faults=tuple(faults))


def last_in_filter(keep: Op) -> Op:
    """Runs a filter's functions only on the rows that pass the rest of it.

    A kernel skips spans that the rest rules out, and the CPU must not fail on those rows either.
    """
    if not keep.has_call:
        return keep
    terms = ops.terms("and", [keep])
    rest = ops.both(*(term for term in terms if not term.has_call))
    return ops.both(rest, *_restricted(rest, [term for term in terms if term.has_call]))
