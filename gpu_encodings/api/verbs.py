"""The verbs that add a node to a lazy query's plan."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from gpu_encodings.api.arrays import Array, slice_range
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.plan.expressions import Expr, all_of, col, lit, output_name, row_count
from gpu_encodings.plan.logical import nodes, windows
from gpu_encodings.plan.logical.nodes import Aggregate, Filter, Limit, Node, Project, Sort
from gpu_encodings.plan.windows import Over

MAX_EXPRESSIONS = 2048
MAX_KEYS = 64
MAX_STEPS = 4096

Predicates: TypeAlias = Expr | str | Sequence[Expr | str]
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

    def filter(self, /, predicate: Predicates = (), *others: Predicates, **equal_to: object) -> Q:
        """Keeps the rows where all the predicates are true, in order.

        The keyword `city="Oslo"` stands for `col("city") == "Oslo"`.
        """
        if isinstance(predicate, Expr) and not (others or equal_to):
            return self._then(Filter(self._plan, predicate))
        given = predicate, *others, *(col(name) == _value(v) for name, v in equal_to.items())
        listed = (item for each in given if isinstance(each, list | tuple) for item in each)
        if any(isinstance(item, int | np.bool_) for item in listed):
            raise InvalidTypeError("filter takes expressions, such as col('x') > 0, not a mask")
        terms = expressions("filter", given, MAX_EXPRESSIONS)
        # A window function sees the rows that the other predicates drop.
        terms = (all_of(terms),) if any(term._ordered for term in terms) else terms
        return self._then(nodes.filtered(self._plan, terms))

    def select(self, /, *exprs: Expr | str, **aliased: object) -> Q:
        """Here, in `with_columns`, `group_by` and `agg`, a keyword names its result."""
        return self._then(Project(self._plan, _named("select", exprs, aliased)))

    def drop(self, *names: str | Sequence[str]) -> Q:
        dropped = _column_names("drop", names)
        self._plan.require(dropped)
        kept = [name for name in self._plan.names if name not in dropped]
        return self._then(nodes.select(self._plan, kept))

    def rename(self, names: Mapping[str, str]) -> Q:
        """Takes the new names by the old."""
        if not isinstance(names, Mapping):
            raise InvalidTypeError("rename takes a dict, such as {'old': 'new'}")
        self._plan.require(_column_names("rename", list(names)) if names else ())
        return self.select(*(col(old).alias(names.get(old, old)) for old in self._plan.names))

    def with_columns(self, /, *exprs: Expr | str, **aliased: object) -> Q:
        """Adds columns at the end, or replaces those of the same name where they stand."""
        columns = _named("with_columns", exprs, aliased)
        # A name that several columns share does not say which to replace.
        self._plan.require(columns.keys() & set(map(str, self._plan.names)))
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

    def sort(self, *by: Expr | str, descending: bool | Sequence[bool] = False) -> Q:
        """A stable sort, with nulls last. `descending` may be a list, with a flag a key."""
        keys = expressions("sort", by, MAX_KEYS)
        if isinstance(descending, bool):
            return self._then(Sort(self._plan, keys, (descending,) * len(keys)))
        flags = descending if isinstance(descending, list | tuple) else [descending] * len(keys)
        if len(flags) != len(keys) or not all(isinstance(flag, bool | np.bool_) for flag in flags):
            raise InvalidValueError(
                f"descending must be a bool, or a list of {len(keys)} bools, not {descending!r}"
            )
        return self._then(Sort(self._plan, keys, tuple(map(bool, flags))))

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


def _column_names(verb: str, given: Iterable[object]) -> list[str]:
    exprs = expressions(verb, given, sys.maxsize)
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
