"""Turns DuckDB's bound expressions into ours, where ours give the same values."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import cast

import pyarrow as pa

from gpu_encodings.core.errors import Error
from gpu_encodings.core.logical_types import logical
from gpu_encodings.engines.duckdb import host_calls
from gpu_encodings.engines.duckdb.constants import constant as constant
from gpu_encodings.engines.duckdb.constants import type_of as type_of
from gpu_encodings.engines.duckdb.terms import Column, Late, Term
from gpu_encodings.engines.duckdb.trees import (
    Declined,
    Tree,
    Unfolded,
    function_name,
    is_constant,
    is_reference,
    references,
)
from gpu_encodings.engines.duckdb.types import (
    BOOLEAN,
    FLOATS,
    INTEGERS,
    TIMESTAMPS,
    SqlType,
)
from gpu_encodings.plan.expressions import Expr, lit, when

COMPARISONS = {
    "COMPARE_EQUAL": operator.eq,
    "COMPARE_NOTEQUAL": operator.ne,
    "COMPARE_LESSTHAN": operator.lt,
    "COMPARE_LESSTHANOREQUALTO": operator.le,
    "COMPARE_GREATERTHAN": operator.gt,
    "COMPARE_GREATERTHANOREQUALTO": operator.ge,
}
_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_MATCHES = {
    "~~": "like",
    "!~~": "like",
    "prefix": "starts_with",
    "starts_with": "starts_with",
    "^@": "starts_with",
    "suffix": "ends_with",
    "ends_with": "ends_with",
    "contains": "contains",
}
_DATE_PARTS = {
    **{part: part for part in ("year", "quarter", "month", "week", "day")},
    "dayofmonth": "day",
    "weekofyear": "week",
    "dayofyear": "ordinal_day",
    "isodow": "weekday",
}
_DAY_MICROS = 86_400_000_000
_MOST_CHARACTERS = 1 << 31


class Translator:
    """Translates expressions whose references are to `inputs`.

    Unless `kernels_only`, DuckDB computes what kernels cannot, once for each distinct value.
    """

    def __init__(self, inputs: Sequence[Column], kernels_only: bool = False) -> None:
        self._inputs, self._kernels_only = inputs, kernels_only

    def column(self, bound: Tree) -> Column:
        """Whatever kernels cannot compute is put off, in the hope that no operator needs it."""
        if is_reference(bound):
            return self._input(bound)
        try:
            return _by_kernels(self._inputs, bound)
        except (Declined, Error) as reason:
            if bound["expression_class"] != "BOUND_FUNCTION" or _has_lambda(bound):
                read = references(bound)
                inputs = [each if at in read else None for at, each in enumerate(self._inputs)]
                return Late(bound, tuple(inputs), str(reason))
            # A function evaluates all of its arguments, so kernels may compute those.
            args = bound["children"]
            inputs = [None if is_constant(arg) else self.column(arg) for arg in args]
            args = [arg if is_constant(arg) else _reference(at, arg) for at, arg in enumerate(args)]
            return Late({**bound, "children": args}, tuple(inputs), str(reason))

    def _input(self, reference: Tree) -> Column:
        """Columns are only positions, so their types are the one sign of a plan that is misread."""
        column, expected = self._inputs[reference["index"]], reference["return_type"]["id"]
        is_typed = isinstance(column, Term) and column.type.arrow is not None
        if is_typed and (found := cast(Term, column).type.name) != expected:
            raise LookupError(f"a column is {found}, not {expected}")
        return column

    def computed(self, column: Column) -> Term:
        if isinstance(column, Term):
            return column
        inputs = cast("Sequence[Column]", column.inputs)
        return Translator(inputs, self._kernels_only).term(column.bound)

    def term(self, bound: Tree) -> Term:
        if is_reference(bound):
            return self.computed(self._input(bound))
        args = bound.get("children")
        if args and all(map(is_constant, args)) and function_name(bound) != "error":
            raise Unfolded
        result = type_of(bound)
        if result.arrow is None:
            raise Declined(f"kernels do not compute on {result.name} as DuckDB does")
        if is_constant(bound):
            return Term(lit(constant(bound)).cast(result.arrow), result)
        try:
            return Term(self._compute(bound, result), result)
        except Declined:
            if self._kernels_only:
                raise
        return host_calls.called(bound, self._inputs, _by_kernels)

    def operand(self, column: Column) -> Expr:
        term = self.computed(column)
        if term.type.arrow is None:
            raise Declined(f"kernels do not compute on {term.type.name} as DuckDB does")
        return term.expr

    def value(self, bound: Tree) -> Expr:
        return self.operand(self.term(bound))

    def loose(self, bound: Tree) -> Expr:
        """The same value in any type. Encodings test a bare column against a bare literal."""
        if is_constant(bound) and type_of(bound).arrow is not None:
            return lit(constant(bound))
        if bound["type"] == "OPERATOR_CAST" and _widens(
            type_of(bound["children"][0]), type_of(bound)
        ):
            return self.loose(bound["children"][0])
        return self.value(bound)

    def _compute(self, bound: Tree, result: SqlType) -> Expr:
        kind, args = bound["type"], bound.get("children", [])
        if kind in COMPARISONS:
            return COMPARISONS[kind](*map(self.loose, args))
        match kind:
            case "CONJUNCTION_AND" | "CONJUNCTION_OR":
                connect = operator.and_ if kind == "CONJUNCTION_AND" else operator.or_
                return reduce(connect, map(self.value, args))
            case "OPERATOR_NOT":
                return ~self.value(args[0])
            case "OPERATOR_IS_NULL":
                return self.value(args[0]).is_null()
            case "OPERATOR_IS_NOT_NULL":
                return ~self.value(args[0]).is_null()
            case "COMPARE_DISTINCT_FROM" | "COMPARE_NOT_DISTINCT_FROM":
                a, b = map(self.value, args)
                same = (a == b).fill_null(a.is_null() & b.is_null())
                return ~same if kind == "COMPARE_DISTINCT_FROM" else same
            case "COMPARE_BETWEEN":
                value, low, high = map(self.loose, args)
                ends = bound["function_data"]
                above = value >= low if ends["lower_inclusive"] else value > low
                return above & (value <= high if ends["upper_inclusive"] else value < high)
            case "COMPARE_IN":
                return self._is_in(args[0], args[1:])
            case "COMPARE_NOT_IN":
                return ~self._is_in(args[0], args[1:])
            case "OPERATOR_COALESCE":
                return reduce(Expr.fill_null, map(self.value, args))
            case "CASE_EXPR":
                checks = bound["case_checks"]
                parts = [check[key] for check in checks for key in ("when_expr", "then_expr")]
                return Expr("when", tuple(map(self.value, [*parts, bound["else_expr"]])))
            case "OPERATOR_CAST":
                return self._cast(args[0], result, bound["function_data"]["try_cast"])
            case "BOUND_FUNCTION":
                return self._function(function_name(bound), args, result)
        raise Declined(f"{kind.removeprefix('OPERATOR_')} has no kernel")

    def _is_in(self, operand: Tree, members: Sequence[Tree]) -> Expr:
        value = self.loose(operand)
        if all(map(is_constant, members)):
            return value.is_in(map(constant, members))
        return reduce(operator.or_, (value == self.loose(member) for member in members))

    def _cast(self, operand: Tree, target: SqlType, is_try: bool) -> Expr:
        value, source = self.value(operand), type_of(operand)
        if _widens(source, target):
            return value.cast(target.arrow)
        if is_try:
            raise Declined("TRY_CAST has no kernel")
        is_countable = source.is_exact or source == BOOLEAN
        is_machine = source.name in FLOATS or (source.name in INTEGERS and source.name != "HUGEINT")
        # A 64-bit integer would be rounded twice on its way to a FLOAT.
        is_long = source.name in ("BIGINT", "UBIGINT")
        if (
            (is_countable and (target.is_exact or target == BOOLEAN))
            or ((is_machine or source.is_exact) and target.name == "DOUBLE")
            or (is_machine and target.name == "FLOAT" and not is_long)
            or (source.name in FLOATS and target.name in INTEGERS and target.name != "HUGEINT")
            or (source.name == "TIMESTAMP" and target.name in ("DATE", "TIME"))
        ):
            return value.cast(target.arrow)
        raise Declined(f"no kernel casts {source.name} to {target.name} as DuckDB does")

    def _function(self, name: str, args: Sequence[Tree], result: SqlType) -> Expr:
        if name in _ARITHMETIC:
            return self._arithmetic(name, args, result).cast(result.arrow)
        if name == "constant_or_null":
            nulls = reduce(operator.or_, (self.value(each).is_null() for each in args[1:]))
            return when(~nulls).then(self.value(args[0])).otherwise(None)
        first = type_of(args[0]).name if args else None
        if name in ("abs", "@"):
            return self.value(args[0]).abs()
        if name in _MATCHES and first == "VARCHAR":
            if not is_constant(args[1]):
                raise Declined("a pattern must be a constant")
            found = Expr(_MATCHES[name], (self.value(args[0]), self.loose(args[1])))
            return ~found if name == "!~~" else found
        if name in ("substring", "substr") and first == "VARCHAR":
            return _substring(self.value(args[0]), args[1:])
        if first in ("DATE", "TIMESTAMP"):
            if name in _DATE_PARTS:
                return Expr(_DATE_PARTS[name], (self.value(args[0]),))
            if name in ("dayofweek", "weekday"):
                return self.value(args[0]).dt.weekday() % 7
        if first in ("TIME", "TIMESTAMP") and name in ("hour", "minute", "second"):
            return Expr(name, (self.value(args[0]),))
        raise Declined(f"the function {name}{f' of {first}' if first else ''} has no kernel")

    def _arithmetic(self, name: str, args: Sequence[Tree], result: SqlType) -> Expr:
        kinds = [type_of(each).name for each in args]
        if len(args) == 1 and (result.is_exact or result.name in FLOATS):
            if name == "-" and result.name.startswith("U"):
                raise Declined("DuckDB's negative of an unsigned integer has no kernel")
            return -self.value(args[0]) if name == "-" else self.value(args[0])
        if name in ("+", "-") and kinds in (["DATE", "INTERVAL"], ["TIMESTAMP", "INTERVAL"]):
            moved = _ARITHMETIC[name](self.value(args[0]), _duration(args[1]))
            return _finite(moved, pa.scalar(_DAY_MICROS, pa.duration("us")))
        is_dates = name in ("+", "-") and set(kinds) <= {"DATE", "INTEGER"}
        is_float = set(kinds) <= FLOATS.keys() and name not in ("//", "%")
        is_exact = all(type_of(each).is_exact for each in args) and result.is_exact
        if is_exact and name in ("/", "//"):
            is_exact = name == "//" and result.name not in ("DECIMAL", "HUGEINT")
        if not (is_dates or is_float or is_exact):
            raise Declined(f"no kernel computes {f' {name} '.join(kinds)} as DuckDB does")
        value = _ARITHMETIC[name](*map(self.value, args))
        return _finite(value, 2) if result.name == "DATE" else value


def _by_kernels(inputs: Sequence[Column], bound: Tree) -> Term:
    return Translator(inputs, kernels_only=True).term(bound)


def _finite(instant: Expr, margin: object) -> Expr:
    """The same instant, but an overflow near its type's ends, where DuckDB keeps its infinities."""
    return instant + margin - margin - margin + margin


def _substring(text: Expr, args: Sequence[Tree]) -> Expr:
    """Positions count from 1, or back from the end. A negative length reaches backwards."""
    given = [arg["value"].get("value") for arg in args if is_constant(arg)]
    numbers = [n for n in given if isinstance(n, int) and abs(n) < _MOST_CHARACTERS]
    if len(numbers) < len(args):
        raise Declined("substring has a kernel only for constant positions")
    start = numbers[0]
    first = start - 1 if start >= 0 else start
    if len(numbers) == 1:
        return text.str.slice(max(first, 0) if start >= 0 else first)
    first, stop = sorted((first, first + numbers[1]))
    if start >= 0:
        first, stop = max(first, 0), max(stop, 0)
    return text.str.slice(first, stop - first)


def _has_lambda(bound: Tree) -> bool:
    return any(arg["expression_class"] == "BOUND_LAMBDA" for arg in bound["children"])


def _reference(index: int, bound: Tree) -> Tree:
    kind = bound.get("return_type", {"id": "BOOLEAN"})
    return {
        "expression_class": "BOUND_REF",
        "type": "BOUND_REF",
        "index": index,
        "return_type": kind,
    }


def _duration(bound: Tree) -> pa.Scalar:
    interval = bound["value"].get("value") if is_constant(bound) else None
    if not interval or interval["months"]:
        raise Declined("only a constant interval of days or less is added to a column")
    micros = interval["days"] * _DAY_MICROS + interval["micros"]
    if micros.bit_length() > 63:
        raise Declined("the interval is too long")
    return pa.scalar(micros, pa.duration("us"))


def _widens(source: SqlType, target: SqlType) -> bool:
    """Whether the cast keeps every value."""
    if source.arrow is None or target.arrow is None:
        return False
    old, new = logical(source.arrow), logical(target.arrow)
    if source.is_exact and target.is_exact:
        if new.scale < old.scale:
            return False
        factor = 10 ** (new.scale - old.scale)
        return new.bounds[0] <= old.bounds[0] * factor and old.bounds[1] * factor <= new.bounds[1]
    if target.name in TIMESTAMPS and (source.name == "DATE" or source.name in TIMESTAMPS):
        return new.unit <= old.unit
    return (source.name, target.name) == ("FLOAT", "DOUBLE")
