"""The nodes of a logical plan.

A node never changes, and may be the input of several others. Its columns have distinct `names`,
which are known when it is made, so a misspelt column is refused at once. `schemas.py` has their
types. Nodes compare by identity.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self, TypeAlias

import pyarrow as pa

from gpu_encodings.plan.expressions import Expr, col, column_name
from gpu_encodings.plan.host_functions import HostFunction
from gpu_encodings.plan.inputs import Inputs, refuse_column
from gpu_encodings.plan.windows import PICKS, Call, Over, Rewrite, SortKey

JoinKind: TypeAlias = Literal["inner", "left", "full", "semi", "anti", "mark", "single"]
# These only ask whether a row has a match, and give no column of the right side.
MEMBERSHIP = ("semi", "anti", "mark")


class Stored(Protocol):
    """A table, as far as a plan can see it."""

    @property
    def schema(self) -> pa.Schema: ...
    @property
    def inputs(self) -> Inputs: ...
    @property
    def fields(self) -> Mapping[str, pa.Field]:
        """Those of the schema, by their names in `inputs`."""

    @property
    def length(self) -> int: ...


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    names: tuple[str, ...] = field(init=False)
    _name_set: set[str] = field(init=False)
    # The classes of this node and of all below it, which lets a rewrite see that it has no work.
    # `HostFunction` is among them if an expression calls one, and `Over` if one has a window
    # function, until `windows.lifted` has given that a node.
    kinds: frozenset[type] = field(init=False)
    depth: int = field(init=False)  # Nodes on the longest way down, the scan not counted.
    # What other modules have worked out about the node. It goes when the node does.
    memo: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        kinds: frozenset[type] = frozenset((type(self),))
        depth = 0
        for each in self.inputs:
            kinds, depth = kinds | each.kinds, max(depth, each.depth + 1)
        for expr in self.expressions:
            if expr._on_host:
                kinds |= {HostFunction}
            if expr._ordered and not expr._ordered <= PICKS:
                kinds |= {Over}
        names = self._checked_names()
        self.__dict__.update(names=names, _name_set={*names}, kinds=kinds, depth=depth, memo={})

    @property
    def inputs(self) -> tuple[Node, ...]:
        raise NotImplementedError

    @property
    def expressions(self) -> Iterable[Expr]:
        """Those that it computes of its one input."""
        return ()

    def over(self, inputs: Sequence[Node]) -> Self:
        """The same node over other inputs, or itself if they are the same."""
        raise NotImplementedError

    def _checked_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def require(self, names: Iterable[str]) -> None:
        if not self._name_set.issuperset(names):
            refuse_column(self.names, min(set(names) - self._name_set))

    def require_columns_of(self, exprs: Iterable[Expr]) -> None:
        for expr in exprs:
            if not expr._columns <= self._name_set:
                self.require(expr._columns)


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Node):
    table: Stored
    columns: tuple[str, ...]  # Those that are read.
    label: str = ""  # The table's name, where the query has one for it.

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    def over(self, inputs: Sequence[Node]) -> Self:
        return self

    def _checked_names(self) -> tuple[str, ...]:
        return self.columns

    def __repr__(self) -> str:
        count = f"{len(self.columns)} of {len(self.table.inputs.names)} columns"
        return f"scan {self.label}{': ' * bool(self.label)}{count}, {self.table.length:,} rows"


@dataclass(frozen=True, eq=False, repr=False)
class FileScan(Scan):
    """A scan whose table is still in its files, and is read when the plan runs."""

    def __repr__(self) -> str:
        count = f"{len(self.columns)} of {len(self.table.schema)} columns"
        return f"read {self.label}{': ' * bool(self.label)}{count}"


@dataclass(frozen=True, eq=False, repr=False)
class Unary(Node):
    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def over(self, inputs: Sequence[Node]) -> Self:
        return self if inputs[0] is self.input else replace(self, input=inputs[0])

    def _checked_names(self) -> tuple[str, ...]:
        return self.input.names


@dataclass(frozen=True, eq=False, repr=False)
class Filter(Unary):
    """The rows where the predicate is true. In `a & b`, `b` raises for no row that `a` drops."""

    predicate: Expr

    @property
    def expressions(self) -> Iterable[Expr]:
        return (self.predicate,)

    def _checked_names(self) -> tuple[str, ...]:
        self.input.require(self.predicate._columns)
        return self.input.names

    def __repr__(self) -> str:
        return f"filter {self.predicate}"


@dataclass(frozen=True, eq=False, repr=False)
class Project(Unary):
    columns: Mapping[str, Expr]

    @property
    def expressions(self) -> Iterable[Expr]:
        return self.columns.values()

    def _checked_names(self) -> tuple[str, ...]:
        self.input.require_columns_of(self.columns.values())
        return tuple(self.columns)

    @property
    def repeated(self) -> dict[str, str]:
        """The input's name for each column that is only repeated."""
        sources = ((name, column_name(expr)) for name, expr in self.columns.items())
        return {name: source for name, source in sources if source is not None}

    def __repr__(self) -> str:
        return f"select {_listed(self.columns) or 'no columns'}"


@dataclass(frozen=True, eq=False, repr=False)
class Aggregate(Unary):
    """A row for each group, in no promised order, or without keys exactly one row."""

    keys: Mapping[str, Expr]
    aggregates: Mapping[str, Expr]

    @property
    def expressions(self) -> Iterable[Expr]:
        return *self.keys.values(), *self.aggregates.values()

    def _checked_names(self) -> tuple[str, ...]:
        self.input.require_columns_of((*self.keys.values(), *self.aggregates.values()))
        return *self.keys, *self.aggregates

    @property
    def repeated(self) -> dict[str, str]:
        """The input's name for each key that is one of its columns."""
        sources = ((name, column_name(expr)) for name, expr in self.keys.items())
        return {name: source for name, source in sources if source is not None}

    @property
    def picks(self) -> bool:
        """Whether an aggregate gives the values of certain rows, and so needs all rows at once."""
        return any(expr._ordered for expr in self.aggregates.values())

    def __repr__(self) -> str:
        keys = f"group by {_listed(self.keys)} " if self.keys else ""
        return f"{keys}agg {_listed(self.aggregates)}".rstrip()


@dataclass(frozen=True, eq=False, repr=False)
class Window(Unary):
    """The input's rows in their order, each with values that depend on others of its partition.

    Rows whose order keys are equal keep their order within a partition too.
    """

    partition_by: tuple[Expr, ...]
    order_by: tuple[SortKey, ...]
    calls: Mapping[str, Call]  # By the names of their columns, which follow the input's.
    # An integer literal. Rows that rank after so many may be left out. Only a rewrite sets it.
    top: Expr | None = None

    @property
    def expressions(self) -> Iterable[Expr]:
        of_calls = (expr for call in self.calls.values() for expr in call.expressions)
        return *self.partition_by, *(key.expr for key in self.order_by), *of_calls

    def mapped(self, rewrite: Rewrite, input: Node) -> Window:
        """Over another input, with each of its `expressions` rewritten."""
        order = tuple(replace(key, expr=rewrite(key.expr)) for key in self.order_by)
        calls = {name: call.mapped(rewrite) for name, call in self.calls.items()}
        return Window(input, tuple(map(rewrite, self.partition_by)), order, calls, self.top)

    def _checked_names(self) -> tuple[str, ...]:
        self.input.require_columns_of(self.expressions)
        assert self.input._name_set.isdisjoint(self.calls), "front ends give calls new names"
        return *self.input.names, *self.calls

    @property
    def repeated(self) -> dict[str, str]:
        """The columns that are keys of its partitions, each by its own name."""
        return {name: name for name in map(column_name, self.partition_by) if name is not None}

    def __repr__(self) -> str:
        text = "window " + ", ".join(f"{call} as {name}" for name, call in self.calls.items())
        for title, keys in ("for each", self.partition_by), ("ordered by", self.order_by):
            text += f", {title} {', '.join(map(str, keys))}" * bool(keys)
        return text if self.top is None else f"{text}, top {self.top}"


@dataclass(frozen=True, eq=False, repr=False)
class Sort(Unary):
    """Stable, with nulls last in both directions."""

    by: tuple[Expr, ...]
    descending: tuple[bool, ...]  # For each of `by`.

    @property
    def expressions(self) -> Iterable[Expr]:
        return self.by

    def _checked_names(self) -> tuple[str, ...]:
        self.input.require_columns_of(self.by)
        return self.input.names

    def __repr__(self) -> str:
        keys = zip(self.by, self.descending, strict=True)
        return "sort " + ", ".join(f"{key}{' descending' * down}" for key, down in keys)


@dataclass(frozen=True, eq=False, repr=False)
class TopK(Sort):
    """The first rows of a sort. Only a rewrite makes one."""

    count: int

    def __repr__(self) -> str:
        return f"{super().__repr__()}, top {self.count}"


@dataclass(frozen=True, eq=False, repr=False)
class Limit(Unary):
    """Up to `count` rows, after the first `offset`. Later rows may not be computed at all."""

    count: int
    offset: int = 0

    def __repr__(self) -> str:
        return f"head {self.count}" + (f" after {self.offset}" if self.offset else "")


@dataclass(frozen=True, eq=False, repr=False)
class Shared(Unary):
    """Rows that are computed once for several readers. Only a rewrite makes one."""

    number: str | None = None  # The name of one more column, which numbers the rows.

    def _checked_names(self) -> tuple[str, ...]:
        return self.input.names if self.number is None else (*self.input.names, self.number)

    def __repr__(self) -> str:
        return "keep for several readers" + (", numbered" if self.number else "")


@dataclass(frozen=True, eq=False, repr=False)
class Join(Node):
    """Pairs of rows whose keys are equal and for which the condition is true, in no promised order.

    Make one with `joins.join`, which brings the keys to common types. Without keys, every pair is
    tried. The sides have no column name in common. A table is built of the right side.

    | kind | Gives |
    |---|---|
    | inner | The pairs |
    | left | Those, and each left row that is in none, with nulls |
    | full | Those, and likewise each right row that is in none |
    | single | As left, but raises if a left row is in several pairs |
    | semi, anti | The left rows that are in a pair, or in none |
    | mark | The left rows, with a column that says whether each is in a pair. It is never null |
    """

    left: Node
    right: Node
    kind: JoinKind
    left_keys: tuple[str, ...]
    right_keys: tuple[str, ...]
    null_safe: tuple[bool, ...]  # For each key, whether null equals null.
    condition: Expr | None = None
    mark: str = ""  # The name of a mark join's column.
    # The right side's columns that are kept, or None for all. Only the last rewrites set it.
    payload: tuple[str, ...] | None = None

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.left, self.right

    def over(self, inputs: Sequence[Node]) -> Self:
        left, right = inputs
        is_same = left is self.left and right is self.right
        return self if is_same else replace(self, left=left, right=right)

    @property
    def right_names(self) -> tuple[str, ...]:
        if self.kind in MEMBERSHIP:
            return ()
        return self.right.names if self.payload is None else self.payload

    def _checked_names(self) -> tuple[str, ...]:
        self.left.require(self.left_keys)
        self.right.require(self.right_keys)
        names = *self.left.names, *([self.mark] if self.kind == "mark" else self.right_names)
        assert len(set(names)) == len(names), "front ends rename the columns that would clash"
        return names

    def __repr__(self) -> str:
        keys = zip(self.left_keys, self.right_keys, self.null_safe, strict=True)
        tests = [f"{a} {'is' if null_safe else '=='} {b}" for a, b, null_safe in keys]
        tests += [] if self.condition is None else [str(self.condition)]
        return f"{self.kind} join on {' and '.join(tests) or 'every pair'}"


@dataclass(frozen=True, eq=False, repr=False)
class Union(Node):
    """The rows of one input and then of the other. They agree on names and on types."""

    first: Node
    second: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.first, self.second

    def over(self, inputs: Sequence[Node]) -> Self:
        first, second = inputs
        is_same = first is self.first and second is self.second
        return self if is_same else replace(self, first=first, second=second)

    def _checked_names(self) -> tuple[str, ...]:
        assert self.first.names == self.second.names
        return self.first.names

    def __repr__(self) -> str:
        return "union"


def scan(table: Stored, label: str = "") -> Scan:
    return Scan(table, table.inputs.names, label)


def select(node: Node, names: Sequence[str]) -> Node:
    """Those of its columns, in that order."""
    return node if node.names == tuple(names) else Project(node, {n: col(n) for n in names})


def filtered(node: Node, predicates: Iterable[Expr]) -> Node:
    for predicate in predicates:
        node = Filter(node, predicate)
    return node


def with_columns(node: Node, columns: Mapping[str, Expr]) -> Node:
    """Adds columns at the end, or replaces those of the same name where they stand."""
    return Project(node, {**{name: col(name) for name in node.names}, **columns})


def unused_name(stem: str, taken: Iterable[str]) -> str:
    taken, name, number = set(taken), stem, 1
    while name in taken:
        number += 1
        name = f"{stem}#{number}"
    return name


def _listed(columns: Mapping[str, Expr]) -> str:
    """A name is shown only where the expression does not print as it."""
    return ", ".join(
        text if (text := str(expr)) == str(name) else f"{text} as {name}"
        for name, expr in columns.items()
    )
