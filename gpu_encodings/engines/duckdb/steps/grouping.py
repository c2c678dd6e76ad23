"""Translates DuckDB's aggregates and DISTINCT."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpu_encodings.engines.common import signed_zeros
from gpu_encodings.engines.duckdb.expressions import aggregates, terms
from gpu_encodings.engines.duckdb.expressions.terms import Column, Term
from gpu_encodings.engines.duckdb.expressions.translator import Translator
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree
from gpu_encodings.engines.duckdb.reading.types import FLOATS, sql_type
from gpu_encodings.engines.duckdb.steps import aggregate_modifiers, grouping_sets, quantile_lists
from gpu_encodings.engines.duckdb.steps.conditions import Condition, as_key, read_by
from gpu_encodings.engines.duckdb.steps.rows import Names, Rows, uncorrelated
from gpu_encodings.plan.expressions import Expr, col, column_name, identity, row_count
from gpu_encodings.plan.logical.nodes import Aggregate, Node, with_columns
from gpu_encodings.plan.logical.uniqueness import is_unique

_BIGINT = sql_type({"id": "BIGINT"})


def aggregate(operator: Tree, rows: Rows, names: Names) -> Rows:
    groups, calls = operator["groups"], operator["expressions"]
    if any(map(quantile_lists.is_list, calls)):
        each = {**operator, "expressions": [one for c in calls for one in quantile_lists.apart(c)]}
        rows = aggregate(each, rows, names)
        return replace(rows, columns=quantile_lists.together(calls, rows.columns, len(groups)))
    if grouping_sets.has_sets(operator):
        return _aggregate_sets(operator, uncorrelated(rows, names), names)
    if any(map(aggregate_modifiers.needs_window, calls)):
        rows, calls = aggregate_modifiers.with_windows(
            uncorrelated(rows, names), groups, calls, names
        )
    translator = Translator(rows.columns)
    keys = [_key(translator, translator.term(each)) for each in groups]
    totals = _totals(translator, calls, bool(keys))
    if rows.outer and not _is_separable(rows, keys, totals):
        return aggregate(operator, uncorrelated(rows, names), names)

    grouping = _Grouping(names)
    columns: list[Column] = [
        key if rows.is_outer(key.expr._columns) else key._replace(expr=grouping.key(key))
        for key in keys
    ]
    for total, call in zip(totals, calls, strict=True):
        columns.append(total._replace(expr=grouping.total(total.expr, _stem(call))))
    pending: list[Condition] = []
    for condition in rows.pending:
        key = as_key(condition, rows.outer.names if rows.outer else set())
        pending.append(key._replace(right=grouping.by(key.right)) if key else condition)
    return Rows(grouping.over(rows.node), tuple(columns), rows.outer, tuple(pending))


def _aggregate_sets(operator: Tree, rows: Rows, names: Names) -> Rows:
    groups, calls = operator["groups"], operator["expressions"]
    if any(map(aggregates.needs_distinct_rows, calls)):
        raise Declined("in grouping sets, DISTINCT has a kernel only for a count of one value")
    rows, calls = aggregate_modifiers.with_windows(rows, groups, calls, names)
    translator, sets = Translator(rows.columns), grouping_sets.Sets(operator, names)
    keys = [_key(translator, translator.term(each)) for each in groups]
    totals = _totals(translator, calls, bool(keys))
    node = rows.node
    if steps := grouping_sets.in_two_steps([total.expr for total in totals], names):
        first_totals, values = steps
        finest = _Grouping(names, first_totals)
        keys = [key._replace(expr=finest.key(key)) for key in keys]
        node = finest.over(node)
    else:
        of_real_rows = _totals(translator, calls, bool(keys), sets.is_real)
        values = [sets.in_input_order(total.expr) for total in of_real_rows]

    grouping = _Grouping(names)
    grouping.by(sets.number)
    keys = [key._replace(expr=sets.key(at, key.expr)) for at, key in enumerate(keys)]
    columns = [key._replace(expr=grouping.key(key)) for key in keys]
    for total, value, call in zip(totals, values, calls, strict=True):
        columns.append(total._replace(expr=grouping.total(value, _stem(call))))
    columns += (Term(sets.grouping(each), _BIGINT) for each in operator["grouping_functions"])
    return Rows(grouping.over(sets.paired(node)), tuple(columns))


def _stem(call: Tree) -> str:
    return trees.function_name(call).removesuffix("_star")


def distinct(rows: Rows, names: Names) -> Rows:
    translator, grouping = Translator(()), _Grouping(names)
    keys = [_key(translator, translator.computed(column)) for column in rows.columns]
    if is_unique(rows.node, set(filter(None, (column_name(key.expr) for key in keys)))):
        return Rows(rows.node, tuple(keys))
    columns = tuple(key._replace(expr=grouping.key(key)) for key in keys)
    return Rows(grouping.over(rows.node), columns)


def _key(translator: Translator, term: Term) -> Term:
    return Term(translator.operand(term), term.type)


class _Grouping:
    """Gathers keys and aggregates, and gives the column that each becomes."""

    def __init__(self, names: Names, totals: dict[str, Expr] | None = None) -> None:
        self._names = names
        self._keys: dict[str, Expr] = {}
        self._totals = dict(totals or {})
        self._signed: dict[str, Expr] = {}  # What is shown in place of each key of floats.
        self._known: dict[object, str] = {}

    def by(self, value: Expr) -> Expr:
        # The input's own names end here, so a key may keep its column's.
        return self._add(self._keys, value, column_name(value) or self._names.new("group"))

    def key(self, term: Term) -> Expr:
        """One that is shown, so the sign of its zero matters."""
        column = self.by(term.expr)
        if term.type.name not in FLOATS:
            return column
        sign = self.total(signed_zeros.first_sign(term.expr), "sign")
        self._signed[column._detail] = signed_zeros.with_sign(column, sign)
        return column

    def total(self, value: Expr, stem: str) -> Expr:
        return self._add(self._totals, value, self._names.new(stem))

    def _add(self, columns: dict[str, Expr], value: Expr, name: str) -> Expr:
        name = self._known.setdefault(identity(value), name)
        columns[name] = value
        return col(name)

    def over(self, node: Node) -> Node:
        totals = self._totals or {self._names.new("rows"): row_count()}
        groups = Aggregate(node, self._keys, totals)
        return with_columns(groups, self._signed) if self._signed else groups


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


def _totals(
    translator: Translator, calls: Sequence[Tree], has_keys: bool, among: Expr | None = None
) -> list[Term]:
    """DuckDB makes an average from sum and count, unless groups need neither of them."""
    totals = [aggregates.aggregate(translator, call, among) for call in calls]
    asked = {identity(total.expr) for total in totals}

    def shared(total: Term, call: Tree) -> Term:
        if total.expr._op != "average" or call.get("filter"):
            return total
        added, count = total.expr._args
        if has_keys and asked.isdisjoint({identity(added), identity(count)}):
            return total
        return total._replace(expr=added.cast(total.type.arrow) / count)

    return list(map(shared, totals, calls))
