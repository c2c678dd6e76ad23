"""The jobs on which each row of a table is tuned.

A row serves many queries, so it has several jobs, chosen to pull its policy different ways. Every
answer is exact: there are no float sums, whose rounding a policy may change.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa

import gpu_encodings as ge
from gpu_encodings import Expr, Query, col
from gpu_encodings.cli.tuner import jobs
from gpu_encodings.cli.tuner.jobs import Job
from gpu_encodings.core.errors import InvalidValueError

a, b, c, d, e = map(col, "abcde")


def _large_sum(value: Expr) -> Expr:
    """Over as many rows as a GPU holds, it would overflow `int64`."""
    return value.cast(pa.decimal128(38, 0)).sum()


def _probes(finish: Callable[[Query], Query]) -> tuple[Job, ...]:
    return (
        jobs.probe("3% found in a bitmap", "to_keys bits24", "some_keys", finish),
        jobs.probe("all found in an array", "to_keys bits24", "keys", finish),
        jobs.probe("all found in a hash table", "to_wide_keys bits24", "wide_keys", finish),
    )


# Columns as wide as those of TPC-H's lineitem, and expressions like those of its Q6 and Q1.
_Q6_COLUMNS = "bits24 bits4 bits12 bits6"
_Q6_FILTER = c.between(600, 1200) & b.between(5, 8) & (d < 30)
_Q1_COLUMNS = "bits24 bits4 bits6 bits12"
_Q1_PRICE = b * (100 - c)
_Q1_TOTALS = b.sum(), d.sum(), _Q1_PRICE.sum(), _large_sum(_Q1_PRICE * (100 + d)), e.max()
_WIDE = "bits24 bits20 bits17"

JOBS: dict[str, tuple[Job, ...]] = {
    "DecodePolicy/streaming": (
        jobs.decode("unpack 8 bits", "bits8"),
        jobs.decode("unpack 24 bits", "bits24"),
        jobs.decode("unpack 40 bits", "sparse20"),
        jobs.decode("unpack with nulls", "nullable"),
        jobs.compute("compare 12 bits", "bits12", a < 1000),
    ),
    "DecodePolicy/gathering": (
        jobs.decode("dictionary of 2^8", "dictionary8"),
        jobs.decode("dictionary of 2^16", "dictionary16"),
    ),
    "DecodePolicy/staging": (
        jobs.decode("runs of 4", "runs4"),
        jobs.decode("runs of 100", "runs100"),
        jobs.decode("1% patches", "patched"),
        jobs.decode("deltas", "delta"),
    ),
    "DecodePolicy/text": (
        jobs.decode("FSST strings", "fsst_text"),
        jobs.decode("dictionary strings", "labels"),
        jobs.compute("plain strings", "plain_text", a.fill_null("")),
    ),
    "DecodePolicy/take": (
        jobs.take("take 24 bits", "bits24"),
        jobs.take("take from a dictionary", "dictionary16"),
        jobs.take("take from runs", "runs100"),
    ),
    "DecodePolicy": (
        jobs.compute("arithmetic on 3 columns", _WIDE, a * b + c),
        jobs.compute("condition on 4 columns", _Q6_COLUMNS, _Q6_FILTER & (a > 1000)),
    ),
    "ReducePolicy/streaming": (
        jobs.reduce("sum of 8 bits", "bits8", a.sum()),
        jobs.reduce("sum with nulls", "nullable", a.sum()),
        jobs.reduce("sum of plain 64 bits", "plain64", _large_sum(a)),
        jobs.reduce("filtered sum", "bits24 bits12", a.sum(), where=b < 2000),
    ),
    "ReducePolicy/gathering": (
        jobs.reduce("sum of a dictionary of 2^8", "dictionary8", a.sum()),
        jobs.reduce("sum of a dictionary of 2^16", "dictionary16", a.sum()),
        jobs.reduce("count of plain strings", "plain_text", ge.len(), where=a.str.starts_with("e")),
    ),
    "ReducePolicy/staging": (
        jobs.reduce("sum with 1% patches", "patched", a.sum()),
        jobs.reduce("sum of runs of 4", "runs4", a.sum()),
        jobs.reduce("count of FSST strings", "fsst_text", ge.len(), where=a.str.contains("tea")),
    ),
    "ReducePolicy/text": (
        jobs.reduce("least plain string", "plain_text", a.min()),
        jobs.reduce("greatest FSST string", "fsst_text", a.max()),
    ),
    "ReducePolicy": (
        jobs.reduce("like Q6", _Q6_COLUMNS, (a * b).sum(), where=_Q6_FILTER),
        jobs.reduce(
            "totals of 3 columns", _WIDE, a.sum(), _large_sum(a * b), c.sum(), (b + c).max()
        ),
    ),
    "ReducePolicy/probing": _probes(lambda rows: rows.agg((b + e).sum())),
    "SelectPolicy/streaming": (
        jobs.select("1% of 12 bits", "bits12", a < 41),
        jobs.select("5% of 24 bits", "bits24 bits12", b < 205),
        jobs.select("50% of 12 bits", "bits12", a < 2048),
        jobs.select("50% of 40 bits", "sparse20", a < 2**39),
    ),
    "SelectPolicy/gathering": (
        jobs.select("2% of a dictionary of 2^16", "dictionary16", a < 2**30 // 50),
        jobs.select("50% of a dictionary of 2^8", "dictionary8", a < 2**29),
    ),
    "SelectPolicy/staging": (
        jobs.select("2% with patches", "patched", a < 5),
        jobs.select("50% of runs of 4", "runs4", a < 2**29),
    ),
    "SelectPolicy/text": (
        jobs.select("2% of FSST strings", "fsst_text bits12", b < 82),
        jobs.select("50% of plain strings", "plain_text bits12", b < 2048),
    ),
    "SelectPolicy": (
        jobs.select("condition on 4 columns", _Q6_COLUMNS, _Q6_FILTER & (a > 1000)),
        jobs.select("50% of arithmetic on 3 columns", _WIDE, c < 2**16, a * b + c),
    ),
    "SelectPolicy/probing": _probes(lambda rows: rows.filter(b < 2**22).select(a, e)),
    "ReduceByKeyPolicy/streaming": (
        jobs.by_key("packed runs of 4", "packed_runs4 bits12"),
        jobs.by_key("packed runs of 100", "packed_runs100 bits24"),
    ),
    "ReduceByKeyPolicy/gathering": (
        jobs.by_key("runs of 4 over a dictionary of 2^16", "runs4 dictionary16"),
        jobs.by_key("runs of 100 over a dictionary of 2^8", "runs100 dictionary8"),
    ),
    "ReduceByKeyPolicy/staging": (
        jobs.by_key("runs of 4", "runs4 bits12"),
        jobs.by_key("runs of 100 with patches", "runs100 patched"),
    ),
    "ReduceByKeyPolicy/text": (
        jobs.by_key("string keys", "text_runs bits12"),
        jobs.by_key("least string", "runs100 plain_text", "min"),
    ),
    "ReduceByKeyPolicy": (
        jobs.by_key("greatest of 60 bits", "runs100 bits60", "max"),
        jobs.by_key("keys of 60 bits", "wide_runs bits12"),
    ),
    "GroupByPolicy/private": (
        jobs.group("4 groups", "bits2 bits24"),
        jobs.group("16 groups", "bits4 bits24"),
        jobs.group("like Q1", f"bits2 {_Q1_COLUMNS}", *_Q1_TOTALS),
    ),
    "GroupByPolicy/shared": (
        jobs.group("2^8 groups", "bits8 bits24"),
        jobs.group("2^12 groups, skewed", "skewed12 bits24"),
    ),
    "GroupByPolicy/large": (
        jobs.group("2^15 groups", "bits15 bits24"),
        jobs.group("2^16 groups", "bits16 bits24"),
    ),
    "GroupByPolicy/cached": (
        jobs.group("2^20 groups", "bits20 bits24"),
        jobs.group("2^20 groups, skewed", "skewed20 bits24"),
    ),
    "GroupByPolicy/hashed": (
        jobs.group("2^8 sparse keys", "sparse8 bits24"),
        jobs.group("2^20 sparse keys", "sparse20 bits24"),
    ),
    "GroupByPolicy": (
        jobs.group("5 totals in 2^8 groups", f"bits8 {_Q1_COLUMNS}", *_Q1_TOTALS),
        jobs.group("2 totals in 2^12 groups", f"bits12 {_WIDE}", _large_sum(b * c), d.sum()),
    ),
    "GroupByPolicy/private-probing": _probes(lambda rows: rows.group_by(e % 4).agg(b.sum())),
    "GroupByPolicy/shared-probing": _probes(lambda rows: rows.group_by(e).agg(b.sum())),
    "JoinPolicy/streaming": (
        jobs.build("bitmap of 2^24 keys", "bits24", "semi"),
        jobs.build("unique keys", "keys bits12", "left"),
        jobs.build("hashed keys of 40 bits", "sparse20", "semi"),
    ),
    "JoinPolicy/staging": (
        jobs.build("bitmap of runs", "sorted_runs", "semi"),
        jobs.build("bitmap of deltas", "delta", "semi"),
    ),
    "JoinPolicy/hashed": (
        jobs.build("unique keys of 62 bits", "wide_keys bits12", "left"),
        jobs.build("repeated keys of 62 bits", "to_wide_keys", "semi"),
    ),
    "JoinPolicy": (
        jobs.build("bitmap of 2% of the rows", "bits20 bits60", "semi", b < 2**60 // 50),
        jobs.build("bitmap of 50% of the rows", "bits20 bits60", "semi", b < 2**59),
    ),
    "WindowPolicy": (
        jobs.window("running sum", "bits12 bits24", b.cum_sum().over(a)),
        jobs.window("greatest in a range", "bits24 bits12", b.rolling_max_by(a, 100)),
    ),
    "ParquetPolicy/snappy": (
        jobs.parquet("numbers in Snappy", "plain64", "snappy"),
        jobs.parquet("strings in Snappy", "plain_text", "snappy"),
    ),
    "ParquetPolicy/zstd": (
        jobs.parquet("numbers in Zstandard", "plain64", "zstd"),
        jobs.parquet("strings in Zstandard", "plain_text", "zstd"),
    ),
    "ParquetPolicy": (
        jobs.parquet("dictionary codes", "bits12", "none", has_dictionary=True),
        jobs.parquet("plain strings", "plain_text", "none"),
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
