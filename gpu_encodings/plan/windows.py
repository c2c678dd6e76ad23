"""What a `Window` node computes, in the terms that every front end describes it in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from gpu_encodings.plan.expressions import Expr

# These aggregates give the values of certain rows, so no running total can stand for them.
PICKS = frozenset({"quantile", "min_by", "max_by", "first", "last"})
# These aggregates can be computed over any extent, and the others only over whole partitions.
FRAMED = frozenset(
    {"sum", "count", "len", "min", "max", "mean", "any", "all", "var", "std", "first", "last"}
)
# The call behind each method of `rank`.
RANK_METHODS = {
    "average": "average_rank",
    "min": "rank",
    "max": "last_rank",
    "dense": "dense_rank",
    "ordinal": "row_number",
}
_ROLLED = "sum", "mean", "min", "max", "var", "std"
# The operations of an expression that only a window can compute.
WINDOWED = frozenset(
    {"over", "rank", "shift", "forward_fill", "backward_fill"}
    | {f"cum_{name}" for name in ("sum", "min", "max", "count")}
    | {f"rolling_{name}{by}" for name in _ROLLED for by in ("", "_by")}
)
INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint", "equiprobable")

Edge: TypeAlias = "int | Expr | None"
Rewrite: TypeAlias = Callable[["Expr"], "Expr"]


@dataclass(frozen=True, eq=False)
class SortKey:
    expr: Expr
    descending: bool = False
    nulls_first: bool = False

    def __str__(self) -> str:
        return f"{self.expr}{' descending' * self.descending}{' nulls first' * self.nulls_first}"


@dataclass(frozen=True, eq=False)
class Extent:
    """The rows around each row that a function sees, as SQL's frame.

    An end is None for that of the partition. An integer counts rows, or groups of peers, from the
    row's own. In a `range` the only integer is 0, for the row's peers, and an expression gives the
    farthest value that the one order key may have, in that key's type or a finer one.
    """

    unit: Literal["rows", "groups", "range"]
    start: Edge
    end: Edge
    closed: str = "both"  # The ends of a range that it includes: "left", "right", both or none.

    @property
    def is_whole(self) -> bool:
        return self.start is None and self.end is None

    @property
    def limits(self) -> list[Expr]:
        return [end for end in (self.start, self.end) if not isinstance(end, int | None)]

    def mapped(self, rewrite: Rewrite) -> Extent:
        start, end = (
            e if isinstance(e, int | None) else rewrite(e) for e in (self.start, self.end)
        )
        return replace(self, start=start, end=end)

    def __str__(self) -> str:
        start = "the first" if self.start is None else self.start
        text = f"{self.unit} from {start} to {'the last' if self.end is None else self.end}"
        return text if self.closed == "both" else f"{text}, closed {self.closed}"


WHOLE = Extent("rows", None, None)


@dataclass(frozen=True, eq=False)
class Call:
    """One column of a window. Peers are the rows of a partition that have equal order keys.

    | name | args | Gives |
    |---|---|---|
    | row_number | | The row's place in its partition, from 1 |
    | rank, last_rank, average_rank | | The first, last or mean place of its peers |
    | dense_rank | | The place of its peers among the groups of peers |
    | percent_rank, cume_dist | | `(rank - 1) / (rows - 1)`, and `last_rank / rows` |
    | ntile | | Which of `n` nearly equal parts it is in |
    | shift | value, perhaps a default | The value `n` rows earlier |
    | nth | value | The value in the extent's row `n`, from 1 |
    | aggregate | an expression of aggregates | That, of the rows in the extent |

    A rank may have one argument, and is then null where that is.
    """

    name: str
    args: tuple[Expr, ...] = ()
    n: int = 0
    extent: Extent = WHOLE

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return *self.args, *self.extent.limits

    def mapped(self, rewrite: Rewrite) -> Call:
        return replace(
            self, args=tuple(map(rewrite, self.args)), extent=self.extent.mapped(rewrite)
        )

    def __str__(self) -> str:
        args = ", ".join(map(str, (*self.args, self.n) if self.n else self.args))
        text = args if self.name == "aggregate" else f"{self.name}({args})"
        return text if self.extent.is_whole else f"{text} of {self.extent}"


class Quantile(NamedTuple):
    """The detail of a quantile.

    Beside `INTERPOLATIONS`, the methods `disc` and `cont` pick and round as DuckDB's do.
    """

    q: float | Decimal  # A decimal for `disc`.
    method: str
    # Whether a point between two floats is found even if their difference or sum is not finite.
    is_guarded: bool = True

    @property
    def interpolates(self) -> bool:
        return self.method in ("linear", "midpoint", "cont")

    def __str__(self) -> str:
        return f"{self.q}, {self.method}"


class Over(NamedTuple):
    """The detail of `over`, whose operands are a function, its keys, and the keys of its order."""

    keys: int
    descending: tuple[bool, ...]  # For each key of the order.

    def describe(self, keys: Sequence[str]) -> str:
        order = zip(keys[self.keys :], self.descending, strict=True)
        by = ", ".join(key + " descending" * is_descending for key, is_descending in order)
        return f"{', '.join(keys[: self.keys])}{' order by ' * bool(by)}{by}".strip()
