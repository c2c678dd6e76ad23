"""Translates DuckDB's aggregates and DISTINCT."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_encodings.api.tables import Query
from gpu_encodings.engines.duckdb import aggregates, terms, trees
from gpu_encodings.engines.duckdb.rows import (
    Condition,
    Names,
    Rows,
    as_key,
    read_by,
    uncorrelated,
)
from gpu_encodings.engines.duckdb.terms import Column, Term
from gpu_encodings.engines.duckdb.translate import Translator
from gpu_encodings.engines.duckdb.trees import Declined, Tree
from gpu_encodings.engines.duckdb.types import FLOATS
from gpu_encodings.engines.groups import grouped
from gpu_encodings.plan.expressions import Expr, col, column_name, identity, row_count
from gpu_encodings.plan.logical.nodes import Aggregate, Node


def aggregate(operator: Tree, rows: Rows, names: Names) -> Rows:
    groups, calls = operator["groups"], operator["expressions"]
    sets = [sorted(each) for each in operator["grouping_sets"]]
    if sets not in ([], [list(range(len(groups)))]) or operator["grouping_functions"]:
        raise Declined("grouping sets have no kernel")
    translator = Translator(rows.columns)
    keys = [_key(translator, translator.term(each)) for each in groups]
    totals = _sharing_totals(
        [aggregates.aggregate(translator, call) for call in calls], calls, bool(keys)
    )
    if rows.outer and not _is_separable(rows, keys, totals):
        return aggregate(operator, uncorrelated(rows, names), names)

    grouping = _Grouping(names)
    columns: list[Column] = [
        key if rows.is_outer(key.expr._columns) else key._replace(expr=grouping.key(key))
        for key in keys
    ]
    for total, call in zip(totals, calls, strict=True):
        stem = trees.function_name(call).removesuffix("_star")
        columns.append(terms.mapped(total, lambda expr, stem=stem: grouping.total(expr, stem)))  # type: ignore[misc]
    pending: list[Condition] = []
    for condition in rows.pending:
        key = as_key(condition, rows.outer.names if rows.outer else set())
        pending.append(key._replace(right=grouping.by(key.right)) if key else condition)
    return Rows(grouping.over(rows.node), tuple(columns), rows.outer, tuple(pending))


def distinct(rows: Rows, names: Names) -> Rows:
    translator, grouping = Translator(()), _Grouping(names)
    keys = [_key(translator, translator.computed(column)) for column in rows.columns]
    columns = tuple(key._replace(expr=grouping.key(key)) for key in keys)
    return Rows(grouping.over(rows.node), columns)


def _key(translator: Translator, term: Term) -> Term:
    return Term(translator.operand(term), term.type)


class _Grouping:
    """Gathers keys and aggregates, and gives the column that each becomes."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._keys: dict[str, Expr] = {}
        self._totals: dict[str, Expr] = {}
        self._floats: set[str] = set()
        self._known: dict[object, str] = {}

    def by(self, value: Expr) -> Expr:
        # The input's own names end here, so a key may keep its column's.
        return self._add(self._keys, value, column_name(value) or self._names.new("group"))

    def key(self, term: Term) -> Expr:
        """One that is shown, so the sign of its zero matters."""
        column = self.by(term.expr)
        if term.type.name in FLOATS:
            self._floats.add(column._detail)
        return column

    def total(self, value: Expr, stem: str) -> Expr:
        return self._add(self._totals, value, self._names.new(stem))

    def _add(self, columns: dict[str, Expr], value: Expr, name: str) -> Expr:
        name = self._known.setdefault(identity(value), name)
        columns[name] = value
        return col(name)

    def over(self, node: Node) -> Node:
        totals = self._totals or {self._names.new("rows"): row_count()}
        if not self._floats:
            return Aggregate(node, self._keys, totals)
        keys, values = ([e.alias(n) for n, e in part.items()] for part in (self._keys, totals))
        is_float = [name in self._floats for name in self._keys]
        return grouped(Query(node), keys, values, is_float)._plan


def _is_separable(rows: Rows, keys: Sequence[Term], totals: Sequence[Term]) -> bool:
    """Whether each outer row's groups are among those of the subquery's own rows.

    They are if equal keys are all that ties the two together. Those keys then join the group-by.
    """
    assert rows.outer is not None
    outer = rows.outer.names
    own = [key for key in keys if column_name(key.expr) not in outer]
    ties = [each for each in rows.pending if not read_by(each) <= outer]
    return (
        rows.source is not None
        and outer <= {rows.outer_name(key.expr) for key in keys}
        and not rows.is_outer(terms.read_by([*own, *totals]))
        and all(as_key(each, outer) for each in ties)
        # Without any key there would be a group even of no rows.
        and bool(own or ties)
    )


def _sharing_totals(totals: list[Term], calls: Sequence[Tree], has_keys: bool) -> list[Term]:
    """DuckDB makes an average from sum and count, unless groups need neither of them."""
    asked = {identity(total.expr) for total in totals}

    def shared(total: Term, call: Tree) -> Term:
        if total.expr._op != "average" or call.get("filter"):
            return total
        added, count = total.expr._args
        if has_keys and asked.isdisjoint({identity(added), identity(count)}):
            return total
        return total._replace(expr=added.cast(total.type.arrow) / count)

    return list(map(shared, totals, calls))
