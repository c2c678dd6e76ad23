"""Splits an aggregate over shards into states, which merge exactly, and the step that ends them.

States are ordinary columns, which hold the totals that the aggregate would have in one table: the
two halves of an integer sum, or the pairs of doubles behind a variance. A distinct count's state is
a table of its own, with a row for each key and value.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from gpu_encodings.core.logical_types import Kind
from gpu_encodings.plan.expressions import AGGREGATES, Expr, col, fold, identity, row_count
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Aggregate, Node
from gpu_encodings.plan.logical.rewrites.variance import paired
from gpu_encodings.plan.logical.steps import placeholder
from gpu_encodings.plan.lowering.finishing import Original, unchecked_sum
from gpu_encodings.plan.lowering.variances import COVARIANCES, SPREADS

_HALVES = ("leading", "trailing")


class Share(NamedTuple):
    """One table of states."""

    local: Node  # From a shard's rows to its states.
    merge: Node  # From the states of several shards, end to end, to theirs together.


class Split(NamedTuple):
    shares: tuple[Share, ...]
    # Runs on all the states, end to end, with nulls in the columns that a share does not have.
    final: Node


def split(aggregate: Aggregate) -> Split:
    states = _States(aggregate.input)
    results = {name: fold(expr, states.replace) for name, expr in aggregate.aggregates.items()}
    # Groups exist even if there is no state, so their rows are counted.
    states.added(row_count())
    keys = {f"key {index}": expr for index, expr in enumerate(aggregate.keys.values())}

    def share(keys: dict[str, Expr], totals: dict[str, tuple[Expr, Expr]]) -> Share:
        local = Aggregate(aggregate.input, keys, {name: own for name, (own, _) in totals.items()})
        merged = {name: merge for name, (_, merge) in totals.items()}
        return Share(local, Aggregate(placeholder(local.names), {n: col(n) for n in keys}, merged))

    distinct = (share(keys | {name: expr}, {}) for name, expr in states.distinct.items())
    everything = placeholder([*keys, *states.totals, *states.distinct])
    final = Aggregate(everything, dict(zip(aggregate.keys, map(col, keys), strict=True)), results)
    return Split((share(keys, states.totals), *distinct), final)


class _States:
    def __init__(self, rows: Node) -> None:
        self._rows = rows
        self._names: dict[Hashable, str] = {}
        self.totals: dict[str, tuple[Expr, Expr]] = {}  # By name: how each is found, and merged.
        self.distinct: dict[str, Expr] = {}

    def _name(self, expr: Expr) -> str:
        """Equal states are one column."""
        return self._names.setdefault(identity(expr), f"state {len(self._names)}")

    def added(self, local: Expr, merge: Callable[[Expr], Expr] = Expr.sum) -> Expr:
        name = self._name(local)
        return self.totals.setdefault(name, (local, merge(col(name))))[1]

    def _moments(self, operand: Expr) -> list[Expr]:
        return self._pairs("total", operand) + self._pairs("products", operand)

    def _pairs(self, moment: str, *operands: Expr) -> list[Expr]:
        halves = [Expr("state", operands, f"{moment} {half}") for half in _HALVES]
        names = list(map(self._name, halves))
        joined = Expr("pair", tuple(map(col, names)))
        merges = [Expr("state", (joined,), f"total {half}") for half in _HALVES]
        self.totals.update(zip(names, zip(halves, merges, strict=True), strict=True))
        return merges

    def replace(self, node: Expr, args: list[Expr]) -> Expr:
        """The same node over merged states."""
        name = node._op
        if name not in AGGREGATES:
            return Expr(name, tuple(args), node._detail)
        if name in COVARIANCES:
            x, y = paired(node)
            types = tuple(schemas.type_of(self._rows, each).arrow for each in (x, y))
            pairs = *self._moments(x), *self._moments(y), *self._pairs("products", x, y)
            original = Original(name, types, str(node), node._detail)
            return Expr("finished", (self.added(x.count()), *pairs), original)
        types = ()
        if name == "n_unique":
            self.distinct[column := self._name(node)] = node._args[0]
            merged = [col(column).n_unique()]
        elif name in ("count", "len"):
            merged = [self.added(node)]
        elif name in ("min", "max", "any", "all"):
            merged = [self.added(node, lambda states: Expr(name, (states,)))]
        else:
            # A sum or a variance of ordered categories is one of their values, not of their ranks.
            operand = Expr("values", node._args)
            logical = schemas.type_of(self._rows, operand)
            types, merged = (logical.arrow,), [self.added(node._args[0].count())]
            if name in SPREADS:
                merged += self._moments(operand)
            elif logical.kind is Kind.FLOAT:
                # Only the finished sum is checked, since the shards must then all be asked again.
                merged.append(self.added(unchecked_sum(operand), unchecked_sum))
            else:
                merged += (self.added(Expr("state", (operand,), half)) for half in ("low", "high"))
        return Expr("finished", tuple(merged), Original(name, types, str(node), node._detail))
