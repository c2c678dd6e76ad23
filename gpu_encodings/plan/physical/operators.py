"""The operators of one fused pass: those that work row by row, and at most one sink after them.

Unlike logical nodes they hold no input, so a cached plan keeps no table alive.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

from gpu_encodings.plan import literals
from gpu_encodings.plan.expressions import Expr, col


class Keep(NamedTuple):
    predicate: Expr


class Compute(NamedTuple):
    """Replaces the columns in scope."""

    names: tuple[str, ...]
    exprs: tuple[Expr, ...]


def selecting(names: Sequence[str]) -> Compute:
    """Leaves only these columns in scope, unchanged."""
    return Compute(tuple(names), tuple(map(col, names)))


class Probe(NamedTuple):
    """Looks each row up in the next of the pass's join tables, and brings its columns into scope.

    Beside the kinds of join there are two that count a row's matches, for `Repeat`. `count_inner`
    drops a row that has none, and `count_left` counts it once.
    """

    kind: Literal["inner", "left", "semi", "anti", "mark", "single", "count_inner", "count_left"]
    keys: tuple[str, ...]
    payload: tuple[str, ...] = ()  # The table's columns that come into scope.
    result: str = ""  # The column that a mark or a count goes to.
    keeps_order: bool = False  # A join's rows have no order to keep, but a look-up's do.


class Repeat(NamedTuple):
    """Starts a pass whose rows are those of its first side, each as often as it has matches.

    The probe that follows gives each repetition another of the matches.
    """


class Group(NamedTuple):
    """A sink: a row for each group."""

    names: tuple[str, ...]  # Of the keys, then of the aggregates.
    keys: tuple[Expr, ...]
    aggregates: tuple[Expr, ...]
    by_runs: bool = False  # Only adjacent rows form a group.


class Order(NamedTuple):
    """A sink: the rows, sorted."""

    by: tuple[Expr, ...]
    descending: tuple[bool, ...]


class Need(IntEnum):
    """What probes ask of a join table. Each includes those before it."""

    KEYS = 0  # Whether it has a key.
    COUNTS = 1  # How many rows have it.
    ROWS = 2  # Which rows those are.


class Index(NamedTuple):
    """A sink: a join table of the rows' keys."""

    keys: tuple[str, ...]
    null_safe: tuple[bool, ...]
    payload: tuple[str, ...]  # The columns that probes will read.
    need: Need


class Collect(NamedTuple):
    """A sink: the rows in any order, which lets one kernel write all their columns.

    Without a sink, rows keep their order.
    """


Operator: TypeAlias = Keep | Compute | Probe | Repeat | Group | Order | Index | Collect


@dataclass(frozen=True)
class Stage:
    """Operators that run as one pass. Stages are equal if only their literals' values differ."""

    shape: tuple[Hashable, ...]
    operators: Sequence[Operator] = field(compare=False)
    literals: Sequence[literals.Literal] = field(compare=False)
    slots: dict[object, int] = field(compare=False)  # Each literal's place, by its identity.

    def names(self, planned: tuple[str, ...]) -> tuple[str, ...]:
        """The results' names, given those in a plan that an equal stage may have made."""
        last = self.operators[-1]
        return last.names if isinstance(last, Compute | Group) else planned


def stage(operators: Sequence[Operator]) -> Stage:
    shape: list[Hashable] = []
    found: list[literals.Literal] = []
    for operator in operators:
        # A result's name may print a literal, and only matters if a later operator can refer to it.
        facts, exprs = _parts(operator, is_last=operator is operators[-1])
        shape += type(operator).__name__, facts
        for expr in exprs:
            shape += expr._shape
            found += expr._literals
    # Which literals are equal decides which subexpressions are shared, so it is part of the shape.
    slots: dict[object, int] = {}
    shape += [slots.setdefault(literal.identity, slot) for slot, literal in enumerate(found)]
    return Stage(tuple(shape), operators, found, slots)


def _parts(operator: Operator, is_last: bool) -> tuple[Hashable, Sequence[Expr]]:
    """What it is apart from its expressions, and those."""
    match operator:
        case Keep(predicate):
            return None, (predicate,)
        case Compute(names, exprs):
            return len(names) if is_last else names, exprs
        case Group(names, keys, aggregates, by_runs):
            return (len(names), len(keys), by_runs), (*keys, *aggregates)
        case Order(by, descending):
            return descending, by
    return operator, ()
