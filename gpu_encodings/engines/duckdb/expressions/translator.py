"""Turns DuckDB's bound expressions into ours, where ours give the same values."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import cast

from gpu_encodings.core.errors import Error
from gpu_encodings.core.logical_types import logical
from gpu_encodings.engines.common.nulls import is_same
from gpu_encodings.engines.duckdb.expressions import host_calls, numbers, strings, times
from gpu_encodings.engines.duckdb.expressions.calls import Call
from gpu_encodings.engines.duckdb.expressions.terms import Column, Late, Term
from gpu_encodings.engines.duckdb.reading import nested, trees
from gpu_encodings.engines.duckdb.reading.constants import constant, type_of, type_tree
from gpu_encodings.engines.duckdb.reading.trees import (
    Declined,
    Tree,
    Unfolded,
    function_name,
    is_constant,
    is_reference,
    references,
)
from gpu_encodings.engines.duckdb.reading.types import (
    BOOLEAN,
    FLOATS,
    INTEGERS,
    TIMESTAMPS,
    SqlType,
)
from gpu_encodings.plan.expressions import Expr, all_of, can_fail, lit, when

COMPARISONS = {
    "COMPARE_EQUAL": operator.eq,
    "COMPARE_NOTEQUAL": operator.ne,
    "COMPARE_LESSTHAN": operator.lt,
    "COMPARE_LESSTHANOREQUALTO": operator.le,
    "COMPARE_GREATERTHAN": operator.gt,
    "COMPARE_GREATERTHANOREQUALTO": operator.ge,
}
# For each, whether it is true where its first operand equals one of the others.
_EQUALITIES = {
    "COMPARE_EQUAL": True,
    "COMPARE_IN": True,
    "COMPARE_NOTEQUAL": False,
    "COMPARE_NOT_IN": False,
}
_EXTREMES = {"least": "min_horizontal", "greatest": "max_horizontal"}
# Our functions that cannot raise give these types where DuckDB's do.
_AS_WE_GIVE = ("BIGINT", "BOOLEAN", "DOUBLE")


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
            args = [
                arg if is_constant(arg) else trees.reference(at, type_tree(arg))
                for at, arg in enumerate(args)
            ]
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
        if kind in _EQUALITIES and all(tuples := [nested.fields(arg) or [] for arg in args]):
            is_among = self._is_tuple_in(tuples[0], tuples[1:])
            return is_among if _EQUALITIES[kind] else ~is_among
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
                same = is_same(*map(self.value, args))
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
                return self._function(Call(bound, self.value))
        raise Declined(f"{kind.removeprefix('OPERATOR_')} has no kernel")

    def _is_in(self, operand: Tree, members: Sequence[Tree]) -> Expr:
        value = self.loose(operand)
        if all(map(is_constant, members)):
            return value.is_in(map(constant, members))
        return reduce(operator.or_, (value == self.loose(member) for member in members))

    def _is_tuple_in(self, fields: Sequence[Tree], members: Sequence[Sequence[Tree]]) -> Expr:
        """Within DuckDB's tuples a null equals a null, so the result is never null."""
        values = list(map(self.value, fields))
        tests = (all_of(list(map(is_same, values, map(self.value, each)))) for each in members)
        return reduce(operator.or_, tests)

    def _cast(self, operand: Tree, target: SqlType, is_try: bool) -> Expr:
        value, source = self.value(operand), type_of(operand)
        if _widens(source, target):
            return value.cast(target.arrow)
        if is_try and source.name in INTEGERS and target.name in INTEGERS:
            return when(value.between(*logical(target.arrow).bounds)).then(value).cast(target.arrow)
        if is_try:
            raise Declined("TRY_CAST has no kernel")
        if (moment := times.cast(value, source, target)) is not None:
            return moment
        is_countable = source.is_exact or source == BOOLEAN
        is_machine = source.name in FLOATS or (source.name in INTEGERS and source.name != "HUGEINT")
        # A 64-bit integer would be rounded twice on its way to a FLOAT.
        is_long = source.name in ("BIGINT", "UBIGINT")
        if (
            (is_countable and (target.is_exact or target == BOOLEAN))
            or ((is_machine or source.is_exact) and target.name == "DOUBLE")
            or (is_machine and target.name == "FLOAT" and not is_long)
            or (source.name in FLOATS and target.name in INTEGERS and target.name != "HUGEINT")
            or (source.name in FLOATS and target.name == "DECIMAL")
        ):
            return value.cast(target.arrow)
        raise Declined(f"no kernel casts {source.name} to {target.name} as DuckDB does")

    def _function(self, call: Call) -> Expr:
        name, args = call.name, call.args
        if name == "constant_or_null":
            nulls = reduce(operator.or_, (each.value.is_null() for each in args[1:]))
            return when(~nulls).then(args[0].value).otherwise(None)
        if name in _EXTREMES:
            value = Expr(_EXTREMES[name], tuple([each.value for each in args]))
        elif times.has_times(call):
            value = times.function(call)
        elif args and args[0].type.name == "VARCHAR":
            return strings.function(call)
        elif args and (args[0].type.is_exact or args[0].type.name in FLOATS):
            value = numbers.function(call)
        else:
            call.decline()
        # A cast may raise, so a filter that has one cannot be moved.
        return (
            value
            if call.type.name in _AS_WE_GIVE and not can_fail(value)
            else value.cast(call.type.arrow)
        )


def _by_kernels(inputs: Sequence[Column], bound: Tree) -> Term:
    return Translator(inputs, kernels_only=True).term(bound)


def _has_lambda(bound: Tree) -> bool:
    return any(arg["expression_class"] == "BOUND_LAMBDA" for arg in bound["children"])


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
