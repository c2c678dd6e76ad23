"""The rows that a step of Polars' plan gives, as a node of ours and expressions over it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from gpu_encodings.api.tables import Query
from gpu_encodings.engines.polars.expressions.translator import translate
from gpu_encodings.engines.polars.expressions.values import Declined, Level, Value, check_computable
from gpu_encodings.engines.polars.reading.terms import Term
from gpu_encodings.plan.expressions import Expr, col, column_name, position
from gpu_encodings.plan.logical import nodes
from gpu_encodings.plan.logical.nodes import Node, Project, Sort, unused_name

# Polars cannot number more rows than this, so no query that it can answer has more at any step.
MOST_ROWS = 2**32 - 1


@dataclass(frozen=True, eq=False)
class Rows:
    """Columns stay expressions until a join or the result needs them, so steps fuse."""

    node: Node
    columns: Mapping[str, Value]  # By Polars' names, which need not be the node's.
    most: int  # A bound on the number of rows.
    device: str
    # Whether Polars promises an order. It is the node's, unless there is an `order`.
    is_ordered: bool = True
    # The node's columns to sort by for that order. A step that ignores order spares the sort.
    order: tuple[str, ...] = ()
    # Aggregates that Polars has named because the next step uses them more than once.
    shared: Mapping[str, Term] = field(default_factory=dict)
    # If Polars has the columns as the fields of one struct, its name. Only the host makes structs.
    struct: str | None = None

    @property
    def schema(self) -> dict[str, Any]:
        return {name: value.dtype for name, value in self.columns.items()}

    @property
    def is_stored(self) -> bool:
        """Whether these are only some columns of a table."""
        are_columns = all(column_name(value.expr) is not None for value in self.columns.values())
        return are_columns and isinstance(self.node, nodes.Scan)

    def value(self, term: Term) -> Value:
        return translate(term, self.columns, self.most)

    def key(self, term: Term) -> Value:
        """A value to group, sort or join by."""
        value = self.value(term)
        if value.level is Level.GROUP:
            raise Declined("a key is an aggregate")
        if not isinstance(value.dtype, pl.Categorical):
            check_computable(value.dtype)
        return value

    def project(self, names: Iterable[str]) -> Rows:
        names = list(names)
        columns = {name: self.columns[name] for name in names if name not in self.shared}
        shared = {name: self.shared[name] for name in names if name in self.shared}
        return replace(self, columns=columns, shared=shared)

    def conditions(self, predicate: Term) -> tuple[list[Expr], list[str]]:
        """The conjuncts that translate, and why each of the others does not."""
        found, reasons = [], []
        for conjunct in predicate.conjuncts():
            # This only lets Polars' own top-k skip rows that it would drop anyway.
            if conjunct.name == "dynamic_pred":
                continue
            try:
                found.append(self.key(conjunct).typed())
            except Declined as declined:
                reasons.append(str(declined))
        return found, reasons

    def where(self, conditions: Iterable[Expr]) -> Rows:
        return replace(self, node=nodes.filtered(self.node, conditions))

    def filter(self, predicate: Term) -> Rows:
        conditions, reasons = self.conditions(predicate)
        if reasons:
            raise Declined("; ".join(reasons))
        return self.where(conditions)

    def in_order(self) -> Rows:
        if not self.order:
            return self
        node = Sort(self.node, tuple(map(col, self.order)), (False,) * len(self.order))
        return replace(self, node=node, order=())

    def unordered(self) -> Rows:
        return replace(self, is_ordered=False, order=())

    def numbered(self) -> Rows:
        """With an `order` of one column, which differs from row to row and survives a join."""
        node = self.in_order().node
        name = unused_name("row", node.names)
        return replace(self, node=nodes.with_columns(node, {name: position()}), order=(name,))

    def with_calls_stored(self) -> Rows:
        """With each value that needs the host as a column, so that its readers share one call."""
        node, columns = self.node, dict(self.columns)
        for name, value in self.columns.items():
            if value.expr._on_host and value.level is Level.ROW:
                stored = unused_name(name, node.names)
                node = nodes.with_columns(node, {stored: value.expr})
                columns[name] = value.stored_as(stored)
        return self if node is self.node else replace(self, node=node, columns=columns)

    def apart_from(self, taken: Sequence[str] = ()) -> Rows:
        """With every value a column of the node, and no column of the node named as in `taken`."""
        are_columns = all(value.expr._op == "column" for value in self.columns.values())
        if are_columns and set(taken).isdisjoint(self.node.names):
            return self
        return self.computed(taken)

    def computed(self, taken: Sequence[str] = ()) -> Rows:
        """Over a node that has only the values and the order, under names that are not `taken`."""
        used, computed = set(taken), {}

        def add(stem: str, expr: Expr) -> str:
            name = unused_name(stem, used) if stem in used else stem
            used.add(name)
            computed[name] = expr
            return name

        columns = {n: value.stored_as(add(n, value.typed())) for n, value in self.columns.items()}
        order = tuple(add(name, col(name)) for name in self.order)
        return replace(self, node=Project(self.node, computed), columns=columns, order=order)

    def query(self) -> Query:
        columns = {name: value.typed() for name, value in self.columns.items()}
        return Query(Project(self.in_order().node, columns))


def bounded(count: int, *inputs: Rows) -> int:
    """A bound on the rows of a step that gives up to `count`."""
    return min(count, max(MOST_ROWS, *(each.most for each in inputs)))


def check_one_device(*inputs: Rows) -> None:
    if len(devices := {each.device for each in inputs}) > 1:
        raise Declined(f"its tables are on {' and '.join(sorted(devices))}: use to_device")
