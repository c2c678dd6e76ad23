"""Translates Polars' expressions to ours, with Polars' meaning, or declines them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import polars as pl

from gpu_encodings.engines.polars.expressions import (
    aggregates,
    arithmetic,
    casts,
    host_calls,
    numbers,
    strings,
    times,
)
from gpu_encodings.engines.polars.expressions.values import (
    Declined,
    Level,
    Value,
    check_computable,
    constant,
    declining,
    derived,
    hull,
    limits,
)
from gpu_encodings.engines.polars.reading.terms import Term
from gpu_encodings.plan.expressions import Expr, when

_COMPARISONS = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtEq": operator.le,
    "Gt": operator.gt,
    "GtEq": operator.ge,
}
_LOGIC: dict[str, Callable[..., Expr]] = {
    "And": operator.and_,
    "LogicalAnd": operator.and_,
    "Or": operator.or_,
    "LogicalOr": operator.or_,
    "Xor": operator.ne,
    "Not": operator.invert,
}
# To us NaN equals itself, and is above infinity.
_FLOAT_TESTS: dict[str, Callable[[Expr], Expr]] = {
    "IsNan": lambda x: x == math.nan,
    "IsNotNan": lambda x: x != math.nan,
    "IsFinite": lambda x: x.abs() < math.inf,
    "IsInfinite": lambda x: x.abs() == math.inf,
}


def translate(term: Term, columns: Mapping[str, Value], rows: int) -> Value:
    """`rows` bounds the number that an aggregate can see."""

    def operand(term: Term) -> Value:
        value = visit(term)
        # A Categorical is held as text, and compares as text.
        if isinstance(value.dtype, pl.Categorical):
            value = replace(value, dtype=pl.String())
        check_computable(value.dtype)
        return value

    def per_row(term: Term) -> Value:
        value = operand(term)
        if value.level is not Level.ROW:
            raise Declined("an aggregate of a literal or of an aggregate is not supported")
        return value

    def by_kernels(term: Term) -> Value:
        if term.name == "Column":
            return columns[term.options[0]]
        term = _as_kernels_hold(term)
        if term.dtype is None or not (term.args or term.name in ("Literal", "Len")):
            raise Declined(f"{term.name} is not supported")
        check_computable(term.dtype)
        if term.name == "Literal":
            return constant(term.options[0], term.dtype)
        if term.name == "IsIn":
            return _is_in(operand(term.args[0]), term.args[1], *term.options)
        if term.name in strings.PARTS:
            return strings.part(term, operand)
        if not term.is_aggregate:
            return _function(term, *map(operand, term.args))
        if not term.args:
            return aggregates.aggregate(term, None, None, rows)
        source, mask, others = term.args[0], None, map(operand, term.args[1:2])
        if source.name == "drop_nulls":
            value = per_row(source.args[0])
            return aggregates.aggregate(term, value, ~value.expr.is_null(), rows, *others)
        if source.name == "Filter":
            source, mask = source.args[0], per_row(source.args[1]).expr
        return aggregates.aggregate(term, per_row(source), mask, rows, *others)

    visit = host_calls.Visitor(by_kernels)
    with declining():
        value = visit(term)
    # The steps above must see that what is held as text is a Categorical to Polars.
    if isinstance(term.dtype, pl.Categorical) and value.dtype != term.dtype:
        return replace(value, expr=value.typed(), dtype=term.dtype)
    return value


def _as_kernels_hold(term: Term) -> Term:
    """With text for a Categorical, and for the literals that an Enum is compared with."""
    # A cast to a Categorical is left out, since it gives Polars new categories.
    if isinstance(term.dtype, pl.Categorical) and term.name != "Cast":
        if term.name.endswith("_horizontal"):
            raise Declined(f"{term.name} of a Categorical goes by Polars' own codes")
        return term._replace(dtype=pl.String())
    if _is_enum_literal(term):
        raise Declined("a literal of an Enum can only be compared with that Enum's values")
    if term.dtype != pl.Boolean or not any(map(_is_enum_literal, term.args)):
        return term
    # A test compares its first operand with the others. Text has an Enum's order only beside one.
    first, *others = term.args
    compared = others if _is_enum_literal(first) else [first]
    if any(each.dtype != pl.Enum or _is_enum_literal(each) for each in compared):
        return term
    args = [arg._replace(dtype=pl.String()) if _is_enum_literal(arg) else arg for arg in term.args]
    return term._replace(args=tuple(args))


def _is_enum_literal(term: Term) -> bool:
    return term.name == "Literal" and isinstance(term.dtype, pl.Enum)


def _function(term: Term, *args: Value) -> Value:
    name, dtype, first = term.name, term.dtype, args[0]

    def boolean(expr: Expr) -> Value:
        return derived(expr, dtype, *args)

    if name in _COMPARISONS:
        return boolean(compare(name, *args))
    if name in _LOGIC and all(arg.dtype == pl.Boolean for arg in args):
        return boolean(_LOGIC[name](*(arg.expr for arg in args)))
    if name in arithmetic.OPERATORS and dtype.is_temporal():
        return times.arithmetic(name, first, args[1], dtype)
    if name in arithmetic.OPERATORS:
        return arithmetic.arithmetic(name, first, args[1], dtype)
    if name in _FLOAT_TESTS and first.dtype.is_float():
        return boolean(_FLOAT_TESTS[name](first.expr))
    if name in numbers.FUNCTIONS:
        return numbers.function(term, *args)
    if name in times.FUNCTIONS:
        return times.function(term, *args)
    if name in strings.LENGTHS and first.dtype == pl.String:
        return derived(
            Expr(strings.LENGTHS[name], (first.typed(),)), dtype, first, bounds=limits(dtype)
        )
    if name in strings.MATCHES and first.dtype == pl.String:
        return boolean(strings.match(term, *args))
    match name:
        case "Cast":
            return casts.cast(first, dtype, *term.options)
        case "IsNull":
            return boolean(first.expr.is_null())
        case "IsNotNull":
            return boolean(~first.expr.is_null())
        case "EqValidity" | "NotEqValidity":
            same = compare("Eq", *args).fill_null(first.expr.is_null() & args[1].expr.is_null())
            return boolean(same if name == "EqValidity" else ~same)
        case "IsBetween":
            (closed,) = term.options
            above = compare("GtEq" if closed in ("both", "left") else "Gt", first, args[1])
            below = compare("LtEq" if closed in ("both", "right") else "Lt", first, args[2])
            return boolean(above & below)
        case "negate":
            return arithmetic.negate(first)
        case "abs":
            return arithmetic.absolute(first)
        case "fused":
            return _fused(term.options[0], dtype, *args)
        case "Ternary" if first.dtype == pl.Boolean:
            a, b = (casts.cast(arg, dtype) for arg in args[1:])
            expr = when(first.expr).then(a.typed()).otherwise(b.typed())
            return derived(expr, dtype, *args, bounds=hull(a, b))
        case "fill_null" | "coalesce":
            values = [casts.cast(arg, dtype) for arg in args]
            expr = reduce(Expr.fill_null, (value.typed() for value in values))
            return derived(expr, dtype, *args, bounds=hull(*values))
    raise Declined(f"{name} of {first.dtype} is not supported")


def compare(name: str, a: Value, b: Value) -> Expr:
    is_alike = a.dtype == b.dtype or (a.is_exact and b.is_exact)
    if not (is_alike or _is_category(a, b.dtype) or _is_category(b, a.dtype)):
        raise Declined(f"comparing {a.dtype} with {b.dtype} is not supported")
    # A decimal orders against a float's digits as its own float does, and needs no division.
    x = a.decimal if a.decimal is not None and b.is_literal else a.compared
    y = b.decimal if b.decimal is not None and a.is_literal else b.compared
    return _COMPARISONS[name](x, y)


def _is_category(value: Value, dtype: Any) -> bool:
    is_text = isinstance(value.constant, str)
    return is_text and isinstance(dtype, pl.Enum) and value.constant in dtype.categories


def _is_in(value: Value, members: Term, nulls_equal: bool) -> Value:
    if members.name != "Literal" or not isinstance(members.options[0], list):
        raise Declined(f"is_in needs a list of values, not {members.name}")
    if members.dtype.inner != value.dtype:
        raise Declined(f"is_in of {value.dtype} among {members.dtype.inner} is not supported")
    present = [member for member in members.options[0] if member is not None]
    expr = (value.typed() if value.is_literal else value.compared).is_in(present)
    if nulls_equal:
        expr = expr.fill_null(len(present) < len(members.options[0]))
    return derived(expr, pl.Boolean(), value)


def _fused(kind: str, dtype: Any, a: Value, b: Value, c: Value) -> Value:
    """Polars saves a pass with these, but still rounds twice."""

    def apply(name: str, x: Value, y: Value) -> Value:
        return arithmetic.arithmetic(name, x, y, dtype)

    if kind == "fsm":
        return apply("Minus", a, apply("Multiply", b, c))
    return apply({"fma": "Plus", "fms": "Minus"}[kind], apply("Multiply", a, b), c)
