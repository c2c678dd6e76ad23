"""The rows of one of DuckDB's operators, as a node of ours and a term for each column.

DuckDB runs a correlated subquery once, over the distinct values that it reads of the outer rows.
We leave those values out for as long as we can: such rows only note the conditions on the outer
row, which in the end become the keys and the condition of one plain join.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpu_encodings.engines.duckdb.expressions import terms
from gpu_encodings.engines.duckdb.expressions.terms import Column, Term
from gpu_encodings.engines.duckdb.steps.conditions import (
    Condition,
    as_key,
    as_test,
    connect,
    read_by,
)
from gpu_encodings.plan.expressions import Expr, col, column_name, identity, renamed
from gpu_encodings.plan.logical import nodes
from gpu_encodings.plan.logical.joins import Key
from gpu_encodings.plan.logical.nodes import Aggregate, Node, Project


class Names:
    """Gives each column of a statement a name of its own, so that no join's sides clash."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._taken: set[str] = set()

    def new(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._uses[stem] += 1
            name = f"{stem}#{self._uses[stem] + 1}"
        self._taken.add(name)
        return name


class Outer(NamedTuple):
    """The rows that a subquery is correlated with."""

    node: Node
    names: frozenset[str]  # The columns that the subquery reads.
    columns: tuple[Term, ...]  # The same, in DuckDB's order.


@dataclass(frozen=True)
class Rows:
    """With `outer`, these are for each outer row the rows of `source` that pass `pending`."""

    source: Node | None  # None for one row that has nothing but the outer row's values.
    columns: tuple[Column, ...]
    outer: Outer | None = None
    pending: tuple[Condition, ...] = ()

    @property
    def node(self) -> Node:
        assert self.source is not None
        return self.source

    def is_outer(self, names: Set[str]) -> bool:
        """Whether any of these columns is the outer row's."""
        return self.outer is not None and not self.outer.names.isdisjoint(names)

    def outer_name(self, value: Expr) -> str | None:
        """The outer row's column that a value always equals. DuckDB reads either for the other."""
        if self.outer is None:
            return None
        if (name := column_name(value)) in self.outer.names:
            return name
        keys = (as_key(condition, self.outer.names) for condition in self.pending)
        equal = (key.left for key in keys if key and identity(key.right) == identity(value))
        return next(filter(None, map(column_name, equal)), None)


def settled(rows: Rows, names: Names, stems: Sequence[str] = ()) -> Rows:
    """The same rows with each term computed as a column, but for those that read the outer row."""
    if rows.source is None:
        return rows
    computed: dict[str, Expr] = {}

    def store(expr: Expr, stem: str) -> Expr:
        if expr._op == "column" or rows.is_outer(expr._columns):
            return expr
        name = names.new(stem)
        computed[name] = expr
        return col(name)

    columns = tuple(
        terms.mapped(column, lambda expr, stem=stem: store(expr, stem))  # type: ignore[misc]
        for column, stem in zip(rows.columns, stems or ["value"] * len(rows.columns), strict=True)
    )
    if not computed:
        return rows
    needed = terms.read_by(columns).union(*map(read_by, rows.pending))
    kept = {name: col(name) for name in rows.source.names if name in needed}
    return replace(rows, source=Project(rows.source, kept | computed), columns=columns)


def renaming(new: dict[str, str]) -> Callable[[Expr], Expr]:
    return lambda expr: renamed(expr, {name: new.get(name, name) for name in expr._columns})


def another(rows: Rows, names: Names) -> Rows:
    """The same rows for another reader, under other names."""
    needed = terms.read_by(rows.columns)
    new = {name: names.new(name) for name in rows.node.names if name in needed}
    node = Project(rows.node, {name: col(old) for old, name in new.items()})
    return Rows(node, tuple(terms.mapped(column, renaming(new)) for column in rows.columns))


def uncorrelated(rows: Rows, names: Names) -> Rows:
    """The rows as DuckDB has them, joined with the distinct values of the outer rows."""
    if rows.outer is None:
        return rows
    new = {name: names.new(name) for name in rows.outer.node.names if name in rows.outer.names}
    rename = renaming(new)
    values = Aggregate(rows.outer.node, {name: col(old) for old, name in new.items()}, {})
    conditions = [
        Key(rename(c.left), rename(c.right), c.null_safe) if isinstance(c, Key) else rename(c)
        for c in rows.pending
    ]
    if rows.source is None:
        node = nodes.filtered(values, map(as_test, conditions))
    else:
        node = connect(rows.source, values, "inner", conditions)
    return Rows(node, tuple(terms.mapped(column, rename) for column in rows.columns))
