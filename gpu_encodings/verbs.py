"""The verbs that add a step to a lazy query."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from gpu_encodings.arrays import Array, slice_range
from gpu_encodings.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.plan.expressions import Expr, col, lit, output_name
from gpu_encodings.plan.stages import Step

MAX_EXPRESSIONS = 2048
MAX_KEYS = 64
MAX_STEPS = 4096

Q = TypeVar("Q")  # The kind of query that a verb gives.


class Verbs(Generic[Q]):
    """What tables and queries share. A string stands for the column of that name."""

    def _then(self, step: Step) -> Q:
        raise NotImplementedError

    def filter(self, predicate: Expr | str) -> Q:
        """Keeps the rows where the predicate is true, in order."""
        return self._then(Step("filter", (_expression(predicate),)))

    def select(self, *exprs: Expr | str) -> Q:
        return self._then(_named_step("select", exprs))

    def with_columns(self, *exprs: Expr | str) -> Q:
        """Adds columns at the end, or replaces those of the same name where they stand."""
        return self._then(_named_step("with_columns", exprs))

    def agg(self, *exprs: Expr) -> Q:
        """One row of aggregates."""
        return self._then(_named_step("agg", exprs))

    def group_by(self, *keys: Expr | str) -> GroupBy[Q]:
        """Null is a key like any other."""
        return GroupBy(self, _expressions("group_by", keys, MAX_KEYS))

    def sort(self, *by: Expr | str, descending: bool | Sequence[bool] = False) -> Q:
        """A stable sort, with nulls last. `descending` may be a list, with a flag a key."""
        keys = _expressions("sort", by, MAX_KEYS)
        if isinstance(descending, bool):
            return self._then(Step("sort", keys, (), (descending,) * len(keys)))
        flags = descending if isinstance(descending, list | tuple) else [descending] * len(keys)
        if len(flags) != len(keys) or not all(isinstance(flag, bool | np.bool_) for flag in flags):
            raise InvalidValueError(
                f"descending must be a bool, or a list of {len(keys)} bools, not {descending!r}"
            )
        return self._then(Step("sort", keys, (), tuple(map(bool, flags))))

    def head(self, n: int = 5) -> Q:
        """The first `n` rows. After `sort`, they are found without sorting all the rest."""
        return self._then(Step("head", (), (), slice_range(sys.maxsize, 0, n)[1]))


class GroupBy(Generic[Q]):
    """Keys that await their aggregates."""

    def __init__(self, source: Verbs[Q], keys: tuple[Expr, ...]) -> None:
        self._source, self._keys = source, keys

    def agg(self, *exprs: Expr) -> Q:
        """A row for each group, in no promised order: the keys, then the aggregates."""
        return self._source._then(_named_step("agg", (*self._keys, *exprs), len(self._keys)))


def extended(steps: tuple[Step, ...], step: Step) -> tuple[Step, ...]:
    if len(steps) >= MAX_STEPS:
        raise InvalidValueError(f"a query may have {MAX_STEPS} steps: collect() part of it first")
    return (*steps, step)


def _expression(expr: object) -> Expr:
    if isinstance(expr, Expr):
        return expr
    if isinstance(expr, Array):
        raise InvalidTypeError("a query takes expressions, such as col('x') > 0, not an Array")
    return col(expr) if isinstance(expr, str) else lit(expr)


def _expressions(verb: str, given: Iterable[object], most: int) -> tuple[Expr, ...]:
    listed: list[object] = []
    for each in given:
        listed += each if isinstance(each, (list, tuple)) else (each,)
    exprs = tuple(map(_expression, listed))
    if not 0 < len(exprs) <= most:
        raise InvalidValueError(f"{verb} takes 1 to {most} expressions, not {len(exprs)}")
    return exprs


def _named_step(kind: str, given: Iterable[object], detail: int | None = None) -> Step:
    exprs = _expressions(kind, given, MAX_EXPRESSIONS)
    names = tuple(map(output_name, exprs))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InvalidValueError(f"two results are named {repeated!r}: rename one with alias")
    return Step(kind, exprs, names, detail)
