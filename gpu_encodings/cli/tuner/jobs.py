"""The kinds of job that the tuner times. Each takes its title, then the names of its columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import gpu_encodings as ge
from gpu_encodings import Array, Expr, Query, Table, col
from gpu_encodings.cli.tuner import parquet_pages
from gpu_encodings.cli.tuner.data import INDICES

Call: TypeAlias = Callable[[], Array | Table | tuple[Array, ...]]
a, b = map(col, "ab")


class Job(NamedTuple):
    title: str
    columns: tuple[str, ...]
    bind: Callable[..., Call]  # Takes those columns.
    is_ordered: bool = True  # If not, the first column of its answer is a key.


def _in_step(arrays: Sequence[Array]) -> list[Array]:
    return [each.slice(0, min(map(len, arrays))) for each in arrays]


def query(title: str, columns: str, build: Callable[[Table], Query]) -> Job:
    """The table's columns are named a, b, c and so on."""

    def bind(*arrays: Array) -> Call:
        return build(ge.table(dict(zip("abcde", _in_step(arrays), strict=False)))).collect

    return Job(title, tuple(columns.split()), bind)


def decode(title: str, column: str) -> Job:
    return Job(title, (column,), lambda array: array.canonicalize)


def take(title: str, column: str) -> Job:
    return Job(title, (column, INDICES), lambda array, indices: partial(array.take, indices))


def compute(title: str, columns: str, value: Expr) -> Job:
    return query(title, columns, lambda table: table.select(value))


def reduce(title: str, columns: str, *totals: Expr, where: Expr | None = None) -> Job:
    return query(title, columns, lambda t: (t if where is None else t.filter(where)).agg(*totals))


def select(title: str, columns: str, where: Expr, value: Expr = a) -> Job:
    return query(title, columns, lambda table: table.filter(where).select(value))


def by_key(title: str, columns: str, op: str = "sum") -> Job:
    def bind(*arrays: Array) -> Call:
        keys, values = _in_step(arrays)
        return partial(ge.reduce_by_key, keys, values, op)

    return Job(title, tuple(columns.split()), bind)


def group(title: str, columns: str, *totals: Expr) -> Job:
    job = query(title, columns, lambda table: table.group_by("a").agg(*totals or [b.sum()]))
    return job._replace(is_ordered=False)


def probe(title: str, columns: str, keys: str, finish: Callable[[Query], Query]) -> Job:
    """Joins `a` to unique `keys`. `finish` gets the rows with `e`, a column beside those keys."""

    def bind(*arrays: Array) -> Call:
        *own, unique, payload = arrays
        rows = ge.table(dict(zip("abcd", _in_step(own), strict=False)))
        other = ge.table(dict(zip("ae", _in_step([unique, payload]), strict=True)))
        return finish(rows.join(other, on="a")).collect

    return Job(title, (*columns.split(), keys, "bits8"), bind, is_ordered=False)


def build(title: str, columns: str, how: str, where: Expr | None = None) -> Job:
    """Builds a table of `a`, which the same rows then probe. A left join also needs their rows."""

    def bind(*arrays: Array) -> Call:
        rows = ge.table(dict(zip("ab", _in_step(arrays), strict=False)))
        kept = rows if where is None else rows.filter(where)
        joined = rows.select(a.alias("key")).join(kept, left_on="key", right_on="a", how=how)
        return joined.agg(b.sum() if how == "left" else ge.len()).collect

    return Job(title, tuple(columns.split()), bind)


def window(title: str, columns: str, value: Expr) -> Job:
    """It takes a part of the rows, since each run also sorts them."""
    return query(title, columns, lambda table: table.slice(0, len(table) // 16).select(value))


def parquet(title: str, column: str, codec: str, has_dictionary: bool = False) -> Job:
    return Job(title, (column,), partial(parquet_pages.decoding, codec, has_dictionary))
