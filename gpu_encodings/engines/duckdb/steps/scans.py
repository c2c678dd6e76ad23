"""Our tables, as the scans of a plan."""

from __future__ import annotations

import weakref
from typing import cast

from gpu_encodings.engines.duckdb.binding.stand_ins import StandIn
from gpu_encodings.engines.duckdb.expressions.terms import Term
from gpu_encodings.engines.duckdb.reading.trees import Tree
from gpu_encodings.engines.duckdb.steps.rows import Names
from gpu_encodings.plan.expressions import col
from gpu_encodings.plan.logical.nodes import Node, Project, Scan, Stored


class TableScan:
    """The columns that a table's stand-in shows, under names that no others in the plan have."""

    def __init__(self, stand_in: StandIn, whole: Scan, names: Names) -> None:
        self._stand_in = stand_in
        own = {at: whole.columns[at] for at in stand_in.shown}
        self.names = {at: names.new(str(name)) for at, name in own.items()}
        # The plan may be cached, and must not keep its tables alive.
        stored = cast(Stored, weakref.proxy(whole.table))
        self.node: Node = type(whole)(stored, tuple(own.values()), stand_in.name)
        if self.names != own:
            self.node = Project(self.node, {self.names[at]: col(name) for at, name in own.items()})

    def terms(self, get: Tree) -> tuple[Term, ...]:
        """For each column of DuckDB's scan."""
        found = []
        for position, kind in self._stand_in.read_by(get):
            value, values = col(self.names[position]), self._stand_in.ordered_values(position)
            # DuckDB sees the values of ordered categories, and gives them their own order.
            is_cast = values is not None and kind.arrow is not None
            found.append(Term(value.cast(values) if is_cast else value, kind))
        return tuple(found)
