"""The verbs that add a node to a lazy query's plan."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from gpu_encodings.api.arrays import Array, slice_range
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError, UnknownColumnError
from gpu_encodings.plan import arguments
from gpu_encodings.plan.expressions import (
    Expr,
    all_of,
    col,
    column_name,
    lit,
    output_name,
    position,
    row_count,
)
from gpu_encodings.plan.logical import nodes, windows
from gpu_encodings.plan.logical.nodes import Aggregate, Filter, Limit, Node, Project, Sort
from gpu_encodings.plan.windows import Call, Over, SortKey

MAX_EXPRESSIONS = 2048
MAX_KEYS = 64
MAX_STEPS = 4096
_SQL_MARKS = frozenset("<=> ")
_IS_AGGREGATED = attrgetter("_aggregated")
_KEPT = ("any", "first", "last", "none")

Expressions: TypeAlias = Expr | str | Sequence[Expr | str]
Q = TypeVar("Q")  # The kind of query that a verb gives.


class Verbs(Generic[Q]):
    """What tables and queries share. A string stands for the column of that name."""

    _plan: Node

    def _query(self, plan: Node) -> Q:
        raise NotImplementedError

    def _then(self, plan: Node) -> Q:
        if plan.depth > MAX_STEPS:
            raise InvalidValueError(
                f"a query may have {MAX_STEPS} steps: collect() part of it first"
            )
        return self._query(windows.lifted(plan) if Over in plan.kinds else plan)

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return list(map(str, self._plan.names))

    def filter(self, /, predicate: Expressions = (), *others: Expressions, **equal_to: object) -> Q:
        """Keeps the rows where all the predicates are true, in order.

        The keyword `city="Oslo"` stands for `col("city") == "Oslo"`.
        """
        if isinstance(predicate, Expr) and not (others or equal_to or predicate._aggregated):
            return self._then(Filter(self._plan, predicate))
        given = predicate, *others, *(col(name) == _value(v) for name, v in equal_to.items())
        listed = (item for each in given if isinstance(each, list | tuple) for item in each)
        if any(isinstance(item, int | np.bool_) for item in listed):
            raise InvalidTypeError("filter takes expressions, such as col('x') > 0, not a mask")
        terms = tuple(map(_beside_rows, expressions("filter", given, MAX_EXPRESSIONS)))
        for name in map(column_name, terms):
            if name and name not in self._plan.names and not _SQL_MARKS.isdisjoint(name):
                raise UnknownColumnError(
                    f"there is no column {name!r}, and a string is only ever a name: write a "
                    "condition as in ge.col('x') > 1, or use ge.sql"
                )
        # A window function sees the rows that the other predicates drop.
        terms = (all_of(terms),) if any(term._ordered for term in terms) else terms
        return self._then(nodes.filtered(self._plan, terms))

    def select(self, /, *exprs: Expr | str, **aliased: object) -> Q:
        """Aggregates alone give one row. Beside other columns they are repeated in every row.

        Here, in `with_columns`, `group_by` and `agg`, a keyword names its result.
        """
        columns = _named("select", exprs, aliased)
        if any(map(_IS_AGGREGATED, columns.values())):
            if not any(expr._per_row for expr in columns.values()):
                return self._then(Aggregate(self._plan, {}, columns))
            columns = {name: _beside_rows(expr) for name, expr in columns.items()}
        return self._then(Project(self._plan, columns))

    def drop_nulls(self, subset: str | Sequence[str] | None = None) -> Q:
        """Keeps the rows with no null in `subset`, which by default is every column."""
        names = _column_names("drop_nulls", [self._plan.names if subset is None else subset])
        return self.filter([~col(name).is_null() for name in names] or lit(True))

    def drop(self, *names: str | Sequence[str]) -> Q:
        dropped = _column_names("drop", names)
        self._plan.require(dropped)
        kept = [name for name in self._plan.names if name not in dropped]
        return self._then(nodes.select(self._plan, kept))

    def rename(self, names: Mapping[str, str]) -> Q:
        """Takes the new names by the old."""
        if not isinstance(names, Mapping):
            raise InvalidTypeError("rename takes a dict, such as {'old': 'new'}")
        self._plan.require(_column_names("rename", list(names)))
        return self.select(*(col(old).alias(names.get(old, old)) for old in self._plan.names))

    def with_columns(self, /, *exprs: Expr | str, **aliased: object) -> Q:
        """Adds columns at the end, or replaces those of the same name where they stand."""
        columns = _named("with_columns", exprs, aliased)
        # A name that several columns share does not say which to replace.
        self._plan.require(columns.keys() & set(map(str, self._plan.names)))
        if any(map(_IS_AGGREGATED, columns.values())):
            columns = {name: _beside_rows(expr) for name, expr in columns.items()}
        return self._then(nodes.with_columns(self._plan, columns))

    def agg(self, /, *exprs: Expr, **aliased: Expr) -> Q:
        """One row of aggregates."""
        return self._then(Aggregate(self._plan, {}, _named("agg", exprs, aliased)))

    def group_by(self, /, *keys: Expr | str, **aliased: Expr | str) -> GroupBy[Q]:
        """Null is a key like any other."""
        if isinstance(aliased.get("maintain_order"), bool):
            raise InvalidTypeError("groups come in no promised order: sort the result instead")
        exprs = expressions("group_by", _with_aliases(keys, aliased), MAX_KEYS)
        self._plan.require_columns_of(exprs)
        return GroupBy(self, exprs)

    def sort(
        self,
        by: Expressions = (),
        *more_by: Expressions,
        descending: bool | Sequence[bool] = False,
        nulls_last: bool | Sequence[bool] = True,
    ) -> Q:
        """A stable sort. Each option may be a list, with a flag for each key."""
        keys = expressions("sort", (by, *more_by), MAX_KEYS)
        directions = _flags("descending", descending, len(keys))
        if nulls_last is not True:
            pairs: list[tuple[Expr, bool]] = []
            lasts = _flags("nulls_last", nulls_last, len(keys))
            for key, is_down, is_last in zip(keys, directions, lasts, strict=True):
                pairs += [(key, is_down)] if is_last else [(key.is_null(), True), (key, is_down)]
            keys, directions = zip(*pairs, strict=True)
        return self._then(Sort(self._plan, keys, directions))

    def unique(
        self,
        subset: Expressions | None = None,
        *,
        keep: str = "any",
        maintain_order: bool = False,
    ) -> Q:
        """One whole row for each distinct value of `subset`, which by default is every column.

        `keep` is "any", "first", "last", or "none" for only the rows that nothing repeats.
        """
        arguments.one_of("keep", keep, _KEPT)
        plan = self._plan
        if subset is None and len(plan.names) > MAX_KEYS:
            raise InvalidValueError(
                f"unique compares at most {MAX_KEYS} columns, not all {len(plan.names)}: name "
                "those that tell the rows apart"
            )
        keys = expressions("unique", [plan.names if subset is None else subset], MAX_KEYS)
        plan.require_columns_of(keys)
        if subset is None and keep == "any" and not maintain_order:
            return self._then(Aggregate(plan, dict(zip(plan.names, keys, strict=True)), {}))
        found = windows.Windows(plan)
        keys = tuple(map(found.lifted, keys))
        if keep == "none":
            number = found.add("rows", Call("aggregate", (row_count(),)), keys, ())
        else:
            # With an order, the first of each partition is found without sorting the others.
            order = [SortKey(position(), descending=keep == "last")]
            number = found.add("row", Call("row_number"), keys, order)
        return self._then(nodes.select(Filter(found.node(), number == 1), plan.names))

    def head(self, n: int = 5) -> Q:
        """The first `n` rows. After `sort`, they are found without sorting all the rest."""
        _, count = slice_range(sys.maxsize, 0, n)
        return self._then(Limit(self._plan, count))


class GroupBy(Generic[Q]):
    """Keys that await their aggregates."""

    def __init__(self, source: Verbs[Q], keys: tuple[Expr, ...]) -> None:
        self._source, self._keys = source, keys

    def agg(self, /, *exprs: Expr, **aliased: Expr) -> Q:
        """A row for each group, in no promised order: the keys, then the aggregates."""
        columns = list(_named("agg", (*self._keys, *exprs), aliased).items())
        keys = columns[: len(self._keys)]
        aggregates = columns[len(self._keys) :]
        return self._source._then(Aggregate(self._source._plan, dict(keys), dict(aggregates)))

    def len(self, name: str = "len") -> Q:
        """The keys, and the number of rows in each group."""
        return self.agg(row_count().alias(name))


def expression(expr: object) -> Expr:
    if isinstance(expr, Expr):
        return expr
    return col(expr) if isinstance(expr, str) else _value(expr)


def _beside_rows(expr: Expr) -> Expr:
    return expr.over() if expr._aggregated else expr


def _value(value: object) -> Expr:
    if isinstance(value, Array):
        raise InvalidTypeError("a query takes expressions, such as col('x') > 0, not an Array")
    return lit(value)


def expressions(verb: str, given: Iterable[object], most: int) -> tuple[Expr, ...]:
    exprs: list[Expr] = []
    for each in given:
        if isinstance(each, Expr):
            exprs.append(each)
        else:
            exprs += map(expression, each if isinstance(each, (list, tuple)) else (each,))
    if not 0 < len(exprs) <= most:
        raise InvalidValueError(f"{verb} takes 1 to {most} expressions, not {len(exprs)}")
    return tuple(exprs)


def _flags(option: str, given: object, count: int) -> tuple[bool, ...]:
    if isinstance(given, bool):
        return (given,) * count
    flags = given if isinstance(given, list | tuple) else [given] * count
    if len(flags) != count or not all(isinstance(flag, bool | np.bool_) for flag in flags):
        raise InvalidValueError(
            f"{option} must be a bool, or a list of {count} bools, not {given!r}"
        )
    return tuple(map(bool, flags))


def _column_names(verb: str, given: Iterable[object]) -> list[str]:
    listed = [each for each in given if not isinstance(each, list | tuple) or each]
    exprs = expressions(verb, listed, sys.maxsize) if listed else ()
    if other := [each for each in exprs if each._op != "column"]:
        raise InvalidTypeError(f"{verb} takes the names of columns, not {other[0]}")
    return [each._detail for each in exprs]


def _with_aliases(given: tuple[object, ...], aliased: Mapping[str, object]) -> tuple[object, ...]:
    if not aliased:
        return given
    return *given, *(expression(expr).alias(name) for name, expr in aliased.items())


def _named(verb: str, given: tuple[object, ...], aliased: Mapping[str, object]) -> dict[str, Expr]:
    exprs = expressions(verb, _with_aliases(given, aliased), MAX_EXPRESSIONS)
    names = list(map(output_name, exprs))
    named = dict(zip(names, exprs, strict=True))
    if len(named) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InvalidValueError(f"two results are named {repeated!r}: rename one with alias")
    return named
