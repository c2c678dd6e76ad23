"""Splits an aggregate over shards into states, which merge exactly, and the step that ends them.

States are ordinary columns, which hold the totals that the aggregate would have in one table: the
two halves of an integer sum, or the pairs of doubles behind a variance. A distinct count's state is
a table of its own, with a row for each key and value.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from gpu_encodings.logical import Kind
from gpu_encodings.plan import stages
from gpu_encodings.plan.expressions import AGGREGATES, Expr, col, flatten, fold, row_count
from gpu_encodings.plan.finishing import Original, pivot
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.plans import Projection
from gpu_encodings.plan.programs import Output
from gpu_encodings.plan.scopes import Inputs
from gpu_encodings.plan.stages import Step

_HALVES = ("leading", "trailing")


class Share(NamedTuple):
    """One table of states."""

    local: tuple[Step, ...]  # From a shard's rows to its states.
    merge: tuple[Step, ...]  # From the states of several shards, end to end, to theirs together.


class Split(NamedTuple):
    shares: tuple[Share, ...]
    # Runs on all the states, end to end, with nulls in the columns that a share does not have.
    final: tuple[Step, ...]


def split(fused: Sequence[Step], aggregate: Step, table: Inputs) -> Split:
    """`table` describes the shards together, so that they all count a variance from one pivot."""
    count = aggregate.detail or 0
    states = _States(partial(_typed, fused, table))
    results = [fold(expr, states.replace) for expr in aggregate.exprs[count:]]
    keys, key_names = aggregate.exprs[:count], tuple(f"key {index}" for index in range(count))
    merged_keys = tuple(map(col, key_names))

    def share(named: dict[str, tuple[Expr, Expr]], grouped: int) -> Share:
        (local, merge), names = zip(*named.values(), strict=True), (*key_names, *named)
        return Share(
            (*fused, Step("agg", (*keys, *local), names, grouped)),
            (Step("agg", (*merged_keys, *merge), names, grouped),),
        )

    # Groups exist even if there is no state, so their rows are counted.
    states.added(row_count())
    distinct = (
        share({name: (each, col(name))}, count + 1) for name, each in states.distinct.items()
    )
    final = aggregate._replace(exprs=(*merged_keys, *results))
    return Split((share(states.totals, count), *distinct), (final,))


def _typed(fused: Sequence[Step], table: Inputs, expr: Expr) -> Output:
    body = stages.plan(stages.stage([*fused, Step("select", (expr,), ("",))]), table).body
    assert isinstance(body, Projection)
    assert body.results[0].output
    return body.results[0].output


class _States:
    def __init__(self, typed: Callable[[Expr], Output]) -> None:
        self._typed = typed
        self._names: dict[Hashable, str] = {}
        self.totals: dict[str, tuple[Expr, Expr]] = {}  # By name: how each is found, and merged.
        self.distinct: dict[str, Expr] = {}

    def _name(self, expr: Expr) -> str:
        """Equal states are one column."""
        shape: list[Hashable] = []
        literals: list[Literal] = []
        flatten(expr, shape, literals)
        key = *shape, *(each.identity for each in literals)
        return self._names.setdefault(key, f"state {len(self._names)}")

    def added(self, local: Expr, how: str = "sum") -> Expr:
        name = self._name(local)
        return self.totals.setdefault(name, (local, Expr(how, (col(name),))))[1]

    def _pairs(self, operand: Expr, moment: str, origin: int | None) -> list[Expr]:
        halves = [Expr("state", (operand,), (f"{moment} {half}", origin)) for half in _HALVES]
        names = list(map(self._name, halves))
        joined = Expr("pair", tuple(map(col, names)))
        merges = [Expr("state", (joined,), (f"total {half}", None)) for half in _HALVES]
        self.totals.update(zip(names, zip(halves, merges, strict=True), strict=True))
        return merges

    def replace(self, node: Expr, args: list[Expr]) -> Expr:
        """The same node over merged states."""
        name = node._op
        if name not in AGGREGATES:
            return Expr(name, tuple(args), node._detail)
        kind = None
        if name == "n_unique":
            self.distinct[column := self._name(node)] = node._args[0]
            merged = [col(column).n_unique()]
        elif name in ("count", "len", "min", "max", "any", "all"):
            merged = [self.added(node, "sum" if name in ("count", "len") else name)]
        else:
            (operand,) = node._args
            typed = self._typed(operand)
            kind, merged = typed.logical.arrow, [self.added(operand.count())]
            if name in ("var", "std"):
                origin = pivot(typed.logical.dtype, typed.bounds)
                merged += self._pairs(operand, "total", origin)
                merged += self._pairs(operand, "squares", origin)
            elif typed.logical.kind is Kind.FLOAT:
                merged.append(self.added(operand.sum()))
            else:
                halves = (Expr("state", (operand,), (half, None)) for half in ("low", "high"))
                merged += map(self.added, halves)
        return Expr("finished", tuple(merged), Original(name, kind, str(node)))
