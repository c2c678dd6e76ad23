"""ROLLUP, CUBE and GROUPING SETS, as one group-by.

Each row is paired with the number of each set, and its keys are null where that set lacks them. So
any number of sets takes the same few kernels. Where totals can be totalled again, the rows that are
paired are not the input's, but its groups by all the keys.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import cast

import pyarrow as pa

from gpu_encodings.api.tables import table
from gpu_encodings.engines.duckdb.reading.trees import Tree
from gpu_encodings.engines.duckdb.steps.rows import Names
from gpu_encodings.plan.expressions import (
    AGGREGATES,
    Expr,
    col,
    identity,
    lit,
    rewritten,
    when,
)
from gpu_encodings.plan.logical import joins, nodes
from gpu_encodings.plan.logical.nodes import Filter, Node, Scan, Window
from gpu_encodings.plan.windows import Call

# For each of these aggregates, the one that combines its results.
_COMBINING = {"count": "sum", "len": "sum"} | {n: n for n in ("sum", "min", "max", "any", "all")}


def has_sets(operator: Tree) -> bool:
    sets = [sorted(each) for each in operator["grouping_sets"]]
    is_plain = sets in ([], [list(range(len(operator["groups"])))])
    return not is_plain or bool(operator["grouping_functions"])


class Sets:
    def __init__(self, operator: Tree, names: Names) -> None:
        self._sets = operator["grouping_sets"] or [range(len(operator["groups"]))]
        self.number = col(names.new("set"))
        # It is null only in the row that stands in for an input that has none.
        self.is_real = col(names.new("real"))
        self._place, self._needs_places = col(names.new("place")), False

    def paired(self, rows: Node) -> Node:
        """A set without keys has a group even of no rows, which the left join provides."""
        numbers = {self.number._detail: pa.array(range(len(self._sets)), pa.int32())}
        sets = replace(cast(Scan, table(numbers, device="cpu")._plan), label="grouping sets")
        if self._needs_places:
            rows = Window(rows, (), (), {self._place._detail: Call("row_number")})
        rows = nodes.with_columns(rows, {self.is_real._detail: lit(True)})
        keyless = [number for number, keys in enumerate(self._sets) if not keys]
        is_kept = ~self.is_real.is_null() | self.number.is_in(keyless)
        return Filter(joins.join(sets, rows, "left", ()), is_kept)

    def in_input_order(self, total: Expr) -> Expr:
        """Pairs come in no order, so a first or last row is found by its place in the input."""
        if total._op not in ("first", "last"):
            return total
        self._needs_places = True
        value, is_among = total._args
        place = when(is_among).then(self._place)
        return Expr("min_by" if total._op == "first" else "max_by", (value, place))

    def key(self, index: int, value: Expr) -> Expr:
        having = self._having(index)
        if len(having) == len(self._sets):
            return value
        return when(self.number.is_in(having)).then(value).otherwise(None)

    def grouping(self, indexes: Sequence[int]) -> Expr:
        """SQL's GROUPING has a bit for each key that the set lacks, the last key's lowest."""
        result = lit(0).cast(pa.int64())
        for index in indexes:
            result = result * 2 + (~self.number.is_in(self._having(index))).cast(pa.int64())
        return result

    def _having(self, index: int) -> list[int]:
        return [number for number, keys in enumerate(self._sets) if index in keys]


def in_two_steps(totals: Sequence[Expr], names: Names) -> tuple[dict[str, Expr], list[Expr]] | None:
    """Aggregates of the finest groups, and the totals in terms of those, if they can be had so."""
    finest: dict[str, Expr] = {}
    known: dict[Hashable, str] = {}

    def combined(node: Expr) -> Expr:
        if node._op not in AGGREGATES:
            return node
        name = known.setdefault(identity(node), names.new(node._op))
        finest[name] = node
        again = Expr(_COMBINING.get(node._op, "sum"), (col(name),))
        return again.fill_null(0) if node._op in ("count", "len") else again

    coarser = [rewritten(total, combined) for total in totals]
    return (finest, coarser) if all(each._op in _COMBINING for each in finest.values()) else None
