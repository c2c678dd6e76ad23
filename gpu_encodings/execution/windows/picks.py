"""Runs an aggregate that gives the values of certain rows: quantiles, `min_by`, `first` and so on.

One group-by computes the ordinary aggregates, and with them what tells where each group's wanted
rows are. A last pass over the groups takes those rows' values.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.windows import extents, groups
from gpu_encodings.execution.windows.arrangement import Arrangement
from gpu_encodings.execution.windows.workspace import Runner, Workspace, take
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import (
    AGGREGATES,
    Expr,
    col,
    identity,
    position,
    rewritten,
    row_count,
    when,
)
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Aggregate
from gpu_encodings.plan.physical.operators import selecting
from gpu_encodings.plan.windows import Extent, SortKey

_EARLIER = Extent("rows", None, -1)


def aggregate(node: Aggregate, work: Work, run: Runner) -> Batch:
    schemas.signatures(node)  # It refuses wrong types in the user's own words.
    read = sorted({name for expr in node.expressions for name in expr._columns})
    picking = _Picking(Workspace.of(work.then(selecting(read)).run(), run), [*node.keys.values()])
    for expr in node.aggregates.values():
        rewritten(expr, picking.planned)
    keys = picking.group()
    results = [picking.groups.column(rewritten(e, picking.value)) for e in node.aggregates.values()]
    columns = [*map(picking.groups.column, keys), *results]
    return Batch(picking.groups.backend, node.names, columns, picking.groups.length)


class _Picking:
    """First `planned` meets every aggregate, then `group` runs, and then `value` gives each."""

    groups: Workspace

    def __init__(self, rows: Workspace, keys: Sequence[Expr]) -> None:
        self._rows, self._keys = rows, keys
        self._totals: dict[Hashable, Expr] = {}  # What the group-by computes, by its identity.
        self._needs: dict[Hashable, Expr] = {}  # The total that each aggregate is found from.
        self._found: dict[Hashable, Expr] = {}  # The column of the groups that has each total.
        self._operands: dict[Hashable, Expr] = {}
        self._sorted: dict[Hashable, Expr] = {}
        self._sorted_keys: Sequence[Expr] | None = None  # Only quantiles sort the rows.

    def planned(self, node: Expr) -> Expr:
        if node._op in AGGREGATES and identity(node) not in self._needs:
            total = self._needs[identity(node)] = self._total_for(node)
            self._totals[identity(total)] = total
        return node

    def _total_for(self, node: Expr) -> Expr:
        match node._op, node._args:
            case "quantile", [value]:
                if self._sorted_keys is None:
                    self._sorted_keys = groups.sortable(self._rows, self._keys)
                    self._totals |= {identity(t): t for t in (row_count(), *self._stand_ins())}
                return value.count()
            case "first" | "last", [_, *condition]:
                row = when(condition[0]).then(position()) if condition else position()
                return row.min() if node._op == "first" else row.max()
            case "min_by" | "max_by", [_, by]:
                (best,) = groups.for_each_row(self._rows, self._keys, [Expr(node._op[:3], (by,))])
                return when(by == best).then(position()).min()
        return node

    def _stand_ins(self) -> list[Expr]:
        """The totals that give each group's sorted keys, if those are not its own."""
        are_own = self._sorted_keys is self._keys
        return [] if are_own else [key.min() for key in self._sorted_keys or ()]

    def group(self) -> list[Expr]:
        """Gives the keys' columns."""
        found = groups.grouped(self._rows, self._keys, list(self._totals.values()))
        columns = list(map(col, found.names))
        keys = columns[: len(self._keys)]
        self._found = dict(zip(self._totals, columns[len(keys) :], strict=True))
        self.groups = Workspace.of(found.to(self._rows.backend), self._rows.run)
        if self._sorted_keys is not None:
            # Sorted by their keys, the groups' rows follow each other as the groups do.
            space = Workspace.of(found, self._rows.run)
            by = [self._found[identity(total)] for total in self._stand_ins()] or keys
            in_order = Arrangement(space, (), [SortKey(key) for key in by])
            before = self._found[identity(row_count())].sum().fill_null(0)
            starts = space.stored(extents.aggregated(in_order, before, _EARLIER))
            self._starts = self.groups.add(space.batch([starts]).to(self._rows.backend).columns[0])
        return keys

    def value(self, node: Expr) -> Expr:
        if node._op not in AGGREGATES:
            return node
        total = self._found[identity(self._needs[identity(node)])]
        if not node._ordered:
            return total
        operand = node._args[0]
        if node._op != "quantile":
            return take(self._column(operand), total)
        quantile = node._detail
        if quantile.interpolates and self._rows.signature(operand).logical.categories:
            operand = Expr("values", (operand,))

        def value_at(is_upper: bool) -> Expr:
            place = self._starts + Expr("quantile_place", (total,), (quantile, is_upper))
            return take(self._column(operand), take(self._order(operand), place))

        if not quantile.interpolates:
            return value_at(False)
        # Stored, the values are read by a kernel that serves every query of their encoding.
        lower, upper = (self.groups.stored(value_at(is_upper)) for is_upper in (False, True))
        return Expr("interpolated", (lower, upper, total), (quantile, str(node)))

    def _column(self, operand: Expr) -> Expr:
        """The operand's value in every row, for the groups to take from."""
        if identity(operand) not in self._operands:
            self._operands[identity(operand)] = self.groups.add(self._rows.column(operand))
        return self._operands[identity(operand)]

    def _order(self, operand: Expr) -> Expr:
        """The rows' numbers by group and value, with each group's nulls last."""
        if identity(operand) not in self._sorted:
            rows = Arrangement(self._rows, self._sorted_keys or (), [SortKey(operand)])
            self._sorted[identity(operand)] = self.groups.add(self._rows.column(rows.rows))
        return self._sorted[identity(operand)]
