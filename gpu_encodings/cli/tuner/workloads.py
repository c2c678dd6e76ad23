"""The jobs on which each row of a table is tuned.

A row serves many queries, so it has several jobs, chosen to pull its policy different ways. Every
answer is exact: there are no float sums, whose rounding a policy may change.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import pyarrow as pa

import gpu_encodings as ge
from gpu_encodings import Array, Expr, Query, Table, col
from gpu_encodings.cli.tuner.data import INDICES
from gpu_encodings.core.errors import InvalidValueError

Call: TypeAlias = Callable[[], Array | Table | tuple[Array, ...]]
a, b, c, d, e = map(col, "abcde")


class Job(NamedTuple):
    title: str
    columns: tuple[str, ...]
    bind: Callable[..., Call]  # Takes those columns.
    is_ordered: bool = True  # If not, the first column of its answer is a key.


def _in_step(arrays: Sequence[Array]) -> list[Array]:
    return [each.slice(0, min(map(len, arrays))) for each in arrays]


def _query(title: str, columns: str, build: Callable[[Table], Query]) -> Job:
    """The table's columns are named a, b, c and so on."""

    def bind(*arrays: Array) -> Call:
        return build(ge.table(dict(zip("abcde", _in_step(arrays), strict=False)))).collect

    return Job(title, tuple(columns.split()), bind)


def _decode(title: str, column: str) -> Job:
    return Job(title, (column,), lambda array: array.canonicalize)


def _take(title: str, column: str) -> Job:
    return Job(title, (column, INDICES), lambda array, indices: partial(array.take, indices))


def _compute(title: str, columns: str, value: Expr) -> Job:
    return _query(title, columns, lambda table: table.select(value))


def _reduce(title: str, columns: str, *totals: Expr, where: Expr | None = None) -> Job:
    return _query(title, columns, lambda t: (t if where is None else t.filter(where)).agg(*totals))


def _select(title: str, columns: str, where: Expr, value: Expr = a) -> Job:
    return _query(title, columns, lambda table: table.filter(where).select(value))


def _by_key(title: str, columns: str, op: str = "sum") -> Job:
    def bind(*arrays: Array) -> Call:
        keys, values = _in_step(arrays)
        return partial(ge.reduce_by_key, keys, values, op)

    return Job(title, tuple(columns.split()), bind)


def _group(title: str, columns: str, *totals: Expr) -> Job:
    job = _query(title, columns, lambda table: table.group_by("a").agg(*totals or [b.sum()]))
    return job._replace(is_ordered=False)


def _large_sum(value: Expr) -> Expr:
    """Over as many rows as a GPU holds, it would overflow `int64`."""
    return value.cast(pa.decimal128(38, 0)).sum()


# Columns as wide as those of TPC-H's lineitem, and expressions like those of its Q6 and Q1.
_Q6_COLUMNS = "bits24 bits4 bits12 bits6"
_Q6_FILTER = c.between(600, 1200) & b.between(5, 8) & (d < 30)
_Q1_COLUMNS = "bits24 bits4 bits6 bits12"
_Q1_PRICE = b * (100 - c)
_Q1_TOTALS = b.sum(), d.sum(), _Q1_PRICE.sum(), _large_sum(_Q1_PRICE * (100 + d)), e.max()
_WIDE = "bits24 bits20 bits17"

JOBS: dict[str, tuple[Job, ...]] = {
    "DecodePolicy/streaming": (
        _decode("unpack 8 bits", "bits8"),
        _decode("unpack 24 bits", "bits24"),
        _decode("unpack 40 bits", "sparse20"),
        _decode("unpack with nulls", "nullable"),
        _compute("compare 12 bits", "bits12", a < 1000),
    ),
    "DecodePolicy/gathering": (
        _decode("dictionary of 2^8", "dictionary8"),
        _decode("dictionary of 2^16", "dictionary16"),
    ),
    "DecodePolicy/staging": (
        _decode("runs of 4", "runs4"),
        _decode("runs of 100", "runs100"),
        _decode("1% patches", "patched"),
        _decode("deltas", "delta"),
    ),
    "DecodePolicy/text": (
        _decode("FSST strings", "fsst_text"),
        _decode("dictionary strings", "labels"),
        _compute("plain strings", "plain_text", a.fill_null("")),
    ),
    "DecodePolicy/take": (
        _take("take 24 bits", "bits24"),
        _take("take from a dictionary", "dictionary16"),
        _take("take from runs", "runs100"),
    ),
    "DecodePolicy": (
        _compute("arithmetic on 3 columns", _WIDE, a * b + c),
        _compute("condition on 4 columns", _Q6_COLUMNS, _Q6_FILTER & (a > 1000)),
    ),
    "ReducePolicy/streaming": (
        _reduce("sum of 8 bits", "bits8", a.sum()),
        _reduce("sum with nulls", "nullable", a.sum()),
        _reduce("sum of plain 64 bits", "plain64", _large_sum(a)),
        _reduce("filtered sum", "bits24 bits12", a.sum(), where=b < 2000),
    ),
    "ReducePolicy/gathering": (
        _reduce("sum of a dictionary of 2^8", "dictionary8", a.sum()),
        _reduce("sum of a dictionary of 2^16", "dictionary16", a.sum()),
        _reduce("count of plain strings", "plain_text", ge.len(), where=a.str.starts_with("e")),
    ),
    "ReducePolicy/staging": (
        _reduce("sum with 1% patches", "patched", a.sum()),
        _reduce("sum of runs of 4", "runs4", a.sum()),
        _reduce("count of FSST strings", "fsst_text", ge.len(), where=a.str.contains("tea")),
    ),
    "ReducePolicy/text": (
        _reduce("least plain string", "plain_text", a.min()),
        _reduce("greatest FSST string", "fsst_text", a.max()),
    ),
    "ReducePolicy": (
        _reduce("like Q6", _Q6_COLUMNS, (a * b).sum(), where=_Q6_FILTER),
        _reduce("totals of 3 columns", _WIDE, a.sum(), _large_sum(a * b), c.sum(), (b + c).max()),
    ),
    "SelectPolicy/streaming": (
        _select("1% of 12 bits", "bits12", a < 41),
        _select("5% of 24 bits", "bits24 bits12", b < 205),
        _select("50% of 12 bits", "bits12", a < 2048),
        _select("50% of 40 bits", "sparse20", a < 2**39),
    ),
    "SelectPolicy/gathering": (
        _select("2% of a dictionary of 2^16", "dictionary16", a < 2**30 // 50),
        _select("50% of a dictionary of 2^8", "dictionary8", a < 2**29),
    ),
    "SelectPolicy/staging": (
        _select("2% with patches", "patched", a < 5),
        _select("50% of runs of 4", "runs4", a < 2**29),
    ),
    "SelectPolicy/text": (
        _select("2% of FSST strings", "fsst_text bits12", b < 82),
        _select("50% of plain strings", "plain_text bits12", b < 2048),
    ),
    "SelectPolicy": (
        _select("condition on 4 columns", _Q6_COLUMNS, _Q6_FILTER & (a > 1000)),
        _select("50% of arithmetic on 3 columns", _WIDE, c < 2**16, a * b + c),
    ),
    "ReduceByKeyPolicy/streaming": (
        _by_key("packed runs of 4", "packed_runs4 bits12"),
        _by_key("packed runs of 100", "packed_runs100 bits24"),
    ),
    "ReduceByKeyPolicy/gathering": (
        _by_key("runs of 4 over a dictionary of 2^16", "runs4 dictionary16"),
        _by_key("runs of 100 over a dictionary of 2^8", "runs100 dictionary8"),
    ),
    "ReduceByKeyPolicy/staging": (
        _by_key("runs of 4", "runs4 bits12"),
        _by_key("runs of 100 with patches", "runs100 patched"),
    ),
    "ReduceByKeyPolicy/text": (
        _by_key("string keys", "text_runs bits12"),
        _by_key("least string", "runs100 plain_text", "min"),
    ),
    "ReduceByKeyPolicy": (
        _by_key("greatest of 60 bits", "runs100 bits60", "max"),
        _by_key("keys of 60 bits", "wide_runs bits12"),
    ),
    "GroupByPolicy/private": (
        _group("4 groups", "bits2 bits24"),
        _group("16 groups", "bits4 bits24"),
        _group("like Q1", f"bits2 {_Q1_COLUMNS}", *_Q1_TOTALS),
    ),
    "GroupByPolicy/shared": (
        _group("2^8 groups", "bits8 bits24"),
        _group("2^12 groups, skewed", "skewed12 bits24"),
    ),
    "GroupByPolicy/large": (
        _group("2^15 groups", "bits15 bits24"),
        _group("2^16 groups", "bits16 bits24"),
    ),
    "GroupByPolicy/cached": (
        _group("2^20 groups", "bits20 bits24"),
        _group("2^20 groups, skewed", "skewed20 bits24"),
    ),
    "GroupByPolicy/hashed": (
        _group("2^8 sparse keys", "sparse8 bits24"),
        _group("2^20 sparse keys", "sparse20 bits24"),
    ),
    "GroupByPolicy": (
        _group("5 totals in 2^8 groups", f"bits8 {_Q1_COLUMNS}", *_Q1_TOTALS),
        _group("2 totals in 2^12 groups", f"bits12 {_WIDE}", _large_sum(b * c), d.sum()),
    ),
}


def rows_named(names: Sequence[str]) -> list[str]:
    """The name of a policy type stands for all of its rows, and no name for every row."""
    kinds = {row: row.partition("/")[0] for row in JOBS}
    for name in names:
        if name not in JOBS:
            near = [row for row in JOBS if kinds[row] == name.partition("/")[0]]
            known = ", ".join(near or dict.fromkeys(kinds.values()))
            raise InvalidValueError(f"there is no row {name!r} to tune: choose among {known}")
    return [row for row in JOBS if not names or row in names or kinds[row] in names]
