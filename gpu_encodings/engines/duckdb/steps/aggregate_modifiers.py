"""DISTINCT and ORDER BY within an aggregate, by a window that numbers the rows beneath it."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_encodings.engines.duckdb.expressions import aggregates
from gpu_encodings.engines.duckdb.expressions.terms import Term
from gpu_encodings.engines.duckdb.expressions.translator import Translator
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.constants import constant
from gpu_encodings.engines.duckdb.reading.trees import Tree
from gpu_encodings.engines.duckdb.reading.types import BOOLEAN, SqlType, sql_type
from gpu_encodings.engines.duckdb.steps import windows
from gpu_encodings.engines.duckdb.steps.rows import Names, Rows
from gpu_encodings.plan.expressions import Expr, lit, when
from gpu_encodings.plan.windows import SortKey


def _is_sort_key(bound: Tree) -> bool:
    """DuckDB writes `first(x ORDER BY y)` as the x that has the least such key of y."""
    return trees.function_name(bound) == "create_sort_key"


def _is_ordered(call: Tree) -> bool:
    args = call["children"]
    return trees.function_name(call).startswith("arg_") and len(args) == 2 and _is_sort_key(args[1])


def needs_window(call: Tree) -> bool:
    return _is_ordered(call) or aggregates.needs_distinct_rows(call)


def with_windows(
    rows: Rows, groups: Sequence[Tree], calls: Sequence[Tree], names: Names
) -> tuple[Rows, list[Tree]]:
    """The same aggregates without DISTINCT or ORDER BY, over rows that windows have numbered."""
    translator, node, columns = Translator(rows.columns), rows.node, list(rows.columns)

    def reference(value: Expr, kind: SqlType) -> Tree:
        columns.append(Term(value, kind))
        return trees.reference(len(columns) - 1, {"id": kind.name})

    plain = []
    for call in calls:
        args, test = call["children"], call.get("filter")
        if aggregates.needs_distinct_rows(call):
            if fields := aggregates.counted_fields(call):
                # A tuple is never null, so the first row of each is counted whatever it holds.
                args, call = fields, {**call, "children": []}
            keep = translator.value(test) if test else lit(True)
            values = [when(keep).then(translator.value(each)) for each in args]
            keys = [*map(translator.value, groups), keep, *values]
            node, number = windows.numbered(node, keys, (), names)
            is_first = reference(keep & (number == 1), BOOLEAN)
            call = {**call, "aggregate_type": "NON_DISTINCT", "filter": is_first}
        elif _is_ordered(call):
            order = _order_of(translator, args[1]["children"])
            node, rank = windows.numbered(node, (), order, names, "rank")
            call = {**call, "children": [args[0], reference(rank, sql_type({"id": "BIGINT"}))]}
        plain.append(call)
    return Rows(node, tuple(columns)), plain


def _order_of(translator: Translator, args: Sequence[Tree]) -> list[SortKey]:
    """In a sort key's arguments, each value is followed by its order, as in 'ASC NULLS LAST'."""
    orders = [str(constant(each)).upper() for each in args[1::2]]
    return [
        SortKey(translator.value(value), order.startswith("DESC"), order.endswith("FIRST"))
        for value, order in zip(args[::2], orders, strict=True)
    ]
