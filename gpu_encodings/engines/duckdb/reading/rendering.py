"""Writes DuckDB's bound expressions as SQL again, since nothing runs a serialised plan.

Their arguments already have the types of one overload, so binding them again finds the same one.
Whatever is not known here is declined.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.constants import constant, type_of
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree, quoted
from gpu_encodings.engines.duckdb.reading.types import FLOATS, sql_type

_INFIX = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM",
    "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM",
    "CONJUNCTION_AND": "AND",
    "CONJUNCTION_OR": "OR",
}
_FORMS = {
    "OPERATOR_NOT": "(NOT {first})",
    "OPERATOR_IS_NULL": "({first} IS NULL)",
    "OPERATOR_IS_NOT_NULL": "({first} IS NOT NULL)",
    "OPERATOR_COALESCE": "coalesce({first}, {others})",
    "OPERATOR_TRY": "try({first})",
    "COMPARE_IN": "({first} IN ({others}))",
    "COMPARE_NOT_IN": "({first} NOT IN ({others}))",
}
# How a count of a type's units becomes one of its values.
_COUNTED = {
    "DATE": "(DATE '1970-01-01' + {}::INTEGER)",
    "TIME": "(TIME '00:00' + to_microseconds({}))",
    "TIMESTAMP": "make_timestamp({}::BIGINT)",
    "TIMESTAMP_NS": "make_timestamp_ns({}::BIGINT)",
    "TIMESTAMP WITH TIME ZONE": "make_timestamptz({}::BIGINT)",
}
_OTHER_TYPES = frozenset({"INTERVAL", "UUID", "UHUGEINT", "BIT", "BIGNUM"})
_FRAME_ENDS = {
    "UNBOUNDED_PRECEDING": "UNBOUNDED PRECEDING",
    "UNBOUNDED_FOLLOWING": "UNBOUNDED FOLLOWING",
    "CURRENT_ROW_RANGE": "CURRENT ROW",
    "CURRENT_ROW_ROWS": "CURRENT ROW",
    "EXPR_PRECEDING_ROWS": "{} PRECEDING",
    "EXPR_FOLLOWING_ROWS": "{} FOLLOWING",
}


class Renderer:
    def __init__(self, column: Callable[[int], str], variables: dict[str, str]) -> None:
        """`column` gives the SQL for each position that is referred to.

        Strings may be a user's parameters, so they are not written out: `variables` names each.
        """
        self._column, self.variables = column, variables

    def sql(self, bound: Tree) -> str:
        kind = bound["type"]
        if trees.is_reference(bound):
            return self._column(bound["index"])
        if trees.is_constant(bound):
            return _constant(bound["value"]["type"], bound["value"], self.variables)
        if "return_type" in bound and "collation" in sql_type(bound["return_type"]).name:
            raise Declined("collations have no kernel")
        if bound["expression_class"] == "BOUND_WINDOW":
            return self._window(bound)
        args = list(map(self.sql, bound.get("children", ())))
        if kind in _INFIX:
            return "(" + f" {_INFIX[kind]} ".join(args) + ")"
        if kind in _FORMS:
            return _FORMS[kind].format(first=args[0], others=", ".join(args[1:] or ["NULL"]))
        match kind:
            case "COMPARE_BETWEEN" if all(bound["function_data"].values()):
                return "({} BETWEEN {} AND {})".format(*args)
            case "CASE_EXPR":
                checks = (
                    f"WHEN {self.sql(check['when_expr'])} THEN {self.sql(check['then_expr'])}"
                    for check in bound["case_checks"]
                )
                return f"CASE {' '.join(checks)} ELSE {self.sql(bound['else_expr'])} END"
            case "OPERATOR_CAST":
                call = "TRY_CAST" if bound["function_data"]["try_cast"] else "CAST"
                return f"{call}({args[0]} AS {type_name(bound['return_type'])})"
            case "BOUND_FUNCTION" if type_of(bound).name == "DECIMAL":
                # Its arguments have been widened, so its result would be widened again.
                return f"{self._call(bound, args)}::{type_name(bound['return_type'])}"
            case "BOUND_FUNCTION":
                return self._call(bound, args)
            case "BOUND_AGGREGATE" if bound.get("state_export", "NONE") == "NONE":
                orders = bound.get("order_bys", {}).get("orders")
                is_distinct = bound["aggregate_type"] == "DISTINCT"
                return self._call(bound, args, is_distinct, orders) + self._filter(
                    bound.get("filter")
                )
        raise Declined(f"{kind.removeprefix('OPERATOR_')} has no kernel")

    def order_by(self, orders: Sequence[Tree] | None) -> str:
        keys = [
            f"{self.key(order['expression'])} {'DESC' if order['type'] == 'DESCENDING' else 'ASC'} "
            f"NULLS {'FIRST' if order['null_order'] == 'NULLS FIRST' else 'LAST'}"
            for order in orders or ()
        ]
        return f" ORDER BY {', '.join(keys)}" if keys else ""

    def key(self, bound: Tree) -> str:
        """A bare number would be taken for a position."""
        return f"coalesce({self.sql(bound)})" if trees.is_constant(bound) else self.sql(bound)

    def _call(
        self,
        bound: Tree,
        args: list[str],
        is_distinct: bool = False,
        orders: Sequence[Tree] | None = None,
    ) -> str:
        name = trees.function_name(bound) or bound["type"].removeprefix("WINDOW_").lower()
        if name in ("alias", "constant_or_null") or bound.get("original_arguments"):
            raise Declined(f"the function {name} has no kernel")
        named = bound.get("named_arguments", ())
        for at, title in enumerate(named, len(args) - len(named)):
            args[at] = f"{quoted(title)} := {args[at]}"
        return (
            f"{quoted(name)}({'DISTINCT ' * is_distinct}{', '.join(args)}{self.order_by(orders)})"
        )

    def _filter(self, test: Tree | None) -> str:
        return f" FILTER (WHERE {self.sql(test)})" if test else ""

    def _window(self, bound: Tree) -> str:
        ends = bound["start"], bound["end"]
        is_plain = bound["exclude_clause"] == "NO_OTHER" and not bound["ignore_nulls"]
        if not (is_plain and set(ends) <= _FRAME_ENDS.keys()) or bound.get("arg_orders"):
            raise Declined("WINDOW has no kernel")
        args = list(map(self.sql, bound["children"]))
        call = self._call(bound, args, bound["distinct"]) + self._filter(bound.get("filters"))
        keys = ", ".join(map(self.key, bound["partitions"]))
        start, end = (
            _FRAME_ENDS[bound[side]].format(self.sql(offset) if offset else "")
            for side, offset in ((side, bound.get(f"{side}_expr")) for side in ("start", "end"))
        )
        unit = "ROWS" if any(each.endswith("ROWS") for each in ends) else "RANGE"
        window = f"{keys and 'PARTITION BY '}{keys}{self.order_by(bound['orders'])}"
        return f"{call} OVER ({window} {unit} BETWEEN {start} AND {end})"


def type_name(tree: Tree) -> str:
    kind, info = sql_type(tree), tree.get("type_info", {})
    if kind.name == "DECIMAL":
        return f"DECIMAL({info['width']}, {info.get('scale', 0)})"
    if kind.name == "LIST":
        return f"{type_name(info['child_type'])}[]"
    if kind.arrow is None and kind.name not in _OTHER_TYPES:
        raise Declined(f"kernels do not compute on {kind.name} as DuckDB does")
    return kind.name


def _constant(tree: Tree, given: Tree, variables: dict[str, str]) -> str:
    if given["is_null"]:
        return "NULL" if tree["id"] == "NULL" else f"NULL::{type_name(tree)}"
    bound = {"expression_class": "BOUND_CONSTANT", "value": {**given, "type": tree}}
    kind, value = type_of(bound), given["value"]
    if kind.name == "LIST":
        member = tree["type_info"]["child_type"]
        members = (_constant(member, each, variables) for each in value["children"])
        return f"[{', '.join(members)}]::{type_name(tree)}"
    if kind.name == "INTERVAL":
        months, days, micros = (int(value.get(part, 0)) for part in ("months", "days", "micros"))
        return f"(to_months({months}) + to_days({days}) + to_microseconds({micros}))"
    if kind.name in _COUNTED:
        constant(bound)  # It declines infinities.
        return _COUNTED[kind.name].format(f"({int(value)})")
    if kind.is_exact or kind.name in FLOATS or kind.name == "BOOLEAN":
        number = constant(bound)
        digits = format(number, "f") if kind.name in ("DECIMAL", "HUGEINT") else str(number)
        return f"'{digits}'::{type_name(tree)}"
    if kind.name not in ("VARCHAR", "BLOB"):
        raise Declined(f"kernels have no such {kind.name} constant")
    name = variables.setdefault(value, f"text_{len(variables) + 1}")
    return f"getvariable('{name}')::{type_name(tree)}"
