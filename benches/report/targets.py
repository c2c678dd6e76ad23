"""What each row is meant to reach, on an H100."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from benches.report.rows import DEVICE, DISK_CACHE, EMPTY_CACHE, FLOOR, WALL, Row
from gpu_encodings.cli.tuner.workloads import JOBS

Rows = Mapping[str, Row]


class Target(NamedTuple):
    row: str
    measure: str
    value: Callable[[Rows], float | None]
    limit: float
    is_upper: bool = True

    def measured(self, rows: Rows) -> float | None:
        return self.value(rows) if self.row in rows else None

    def distance(self, value: float) -> float:
        """The factor by which the target is missed. It is met at 1 or less."""
        if not self.is_upper:
            return self.limit / value
        return value / self.limit if self.limit else 1 + value


def _figure(rows: Rows, row: str, name: str) -> float | None:
    return rows[row].figures.get(name) if row in rows else None


def _of(row: str, measure: str, limit: float, name: str, is_upper: bool = True) -> Target:
    return Target(row, measure, lambda rows: _figure(rows, row, name), limit, is_upper)


def _between(
    row: str,
    measure: str,
    limit: float,
    names: tuple[str, str],
    other: str | None = None,
    combine: Callable[[float, float], float] = lambda a, b: a / b,
) -> Target:
    def value(rows: Rows) -> float | None:
        a, b = _figure(rows, row, names[0]), _figure(rows, other or row, names[1])
        return None if a is None or b is None else combine(a, b)

    return Target(row, measure, value, limit)


def _floor(row: str, limit: float) -> Target:
    return _between(row, "times its floor", limit, (DEVICE, FLOOR))


def _beside(row: str, other: str, words: str, limit: float) -> Target:
    return _between(row, f"times the same {words}", limit, (DEVICE, DEVICE), other)


def _above(row: str, measure: str, limit: float, names: tuple[str, str]) -> Target:
    return _between(row, measure, limit, names, combine=lambda a, b: a - b)


def _overhead(row: str, limit: float) -> Target:
    return _above(row, "ms beyond its kernels", limit, (WALL, DEVICE))


def _faster(row: str, peer: str, limit: float) -> Target:
    def value(rows: Rows) -> float | None:
        return rows[row].speedups().get(peer)

    return Target(row, f"times as fast as {peer}", value, limit, False)


def _slower(row: str, peer: str, limit: float) -> Target:
    def value(rows: Rows) -> float | None:
        speedup = rows[row].speedups().get(peer)
        return speedup and 1 / speedup

    return Target(row, f"times the time of {peer}", value, limit)


def _decoding() -> Iterator[Target]:
    # These, and that of the largest dictionary, are the ratios of Vortex's own CUDA kernels.
    for bits, limit in {3: 1.11, 8: 1.08, 16: 1.07, 24: 1.05}.items():
        yield _floor(f"unpack[{bits}]", limit)
    for bits in (8, 16):
        yield _faster(f"unpack[{bits}]", "nvCOMP Cascaded", 2.4)
    yield _beside("unpack_patched", "unpack[8]", "without patches", 1.2)
    yield _beside("unpack_nullable", "unpack[8]", "without nulls", 1.2)
    for bits, limit in {8: 1.15, 12: 1.15, 16: 2.54}.items():
        yield _floor(f"dictionary[{bits}]", limit)
    for run in (2, 10, 100, 100_000):
        yield _floor(f"run_end[{run}]", 1.15)
    names = "constant", "sequence", "zigzag", "sparse", "tile_frame", "delta", "delta_64"
    for name in (*names, "steps_64", "alp", "alp_64", "alp_64_patched"):
        yield _floor(f"numeric[{name}]", 1.25)
    for name in ("l_shipmode", "l_shipinstruct"):
        yield _floor(f"dictionary_strings[{name}]", 2)
    yield _floor("decode_comments[fsst]", 4)
    yield _slower("take", "CuPy", 1.4)


def _primitives() -> Iterator[Target]:
    yield from (_floor(f"sum[{bits}]", 1.15) for bits in (8, 16))
    yield _faster("sum[8]", "CUB", 3.5)
    yield _beside("sum[8-patched]", "sum[8]", "without patches", 1.2)
    yield _beside("sum[8-nullable]", "sum[8]", "without nulls", 1.2)
    for percent, limit in {1: 2, 10: 2, 50: 1.3, 90: 1.3}.items():
        yield _faster(f"select[{percent}]", "CUB", limit)
    for run, limit in {4: 1.3, 100: 3}.items():
        yield _faster(f"reduce_by_key[{run}]", "CUB", limit)
    for bits in (2, 4, 8, 12, 14):
        yield _floor(f"group_by[{bits}-uniform]", 2)
        yield _floor(f"group_by[{bits}-skewed]", 3)
    for bits in (17, 20, 24):
        uniform = f"group_by[{bits}-uniform]"
        yield _faster(uniform, "PyTorch", 1)
        yield _beside(f"group_by[{bits}-skewed]", uniform, "on uniform keys", 1.5)
    yield _floor("group_by[20-uniform]", 4)
    yield _floor("group_by[24-uniform]", 8)
    yield _floor("group_by_sparse_keys[20]", 8)
    yield _floor("trend_sum", 1.3)
    for policy in JOBS:
        yield _of(f"tuned[{policy}]", "jobs slower than untuned", 0, "jobs slower")


def _queries() -> Iterator[Target]:
    yield _floor("q6", 1.15)
    yield _faster("q6", "plain kernel", 4)
    yield _faster("q1", "reading plain data", 3.5)
    yield from (_overhead(row, 0.1) for row in ("unpack[8]", "sum[8]"))
    for query in ("q1", "q6"):
        yield from (_overhead(row, 0.5) for row in (query, f"warm_call[{query}]"))
        yield _faster(f"warm_call[{query}]", "DuckDB", 50)
        yield _overhead(f"polars[decimal-{query}]", 5)
        yield _slower(f"appended[{query}]", "loaded whole", 2)
        yield _of(f"limited[{query}-quarter]", "GB/s from the host", 40, "GB/s", False)
        names = "peak GPU GB", "limit GB"
        yield _between(f"limited[{query}-quarter]", "of its memory limit", 1, names)
    yield _of("limited_join[part]", "GB/s of compressed bytes", 30, "GB/s", False)
    whole, tenth = "limited_tpch_total[whole]", "limited_tpch_total[tenth]"
    yield _between(whole, "of its memory limit", 1, ("peak GPU GB", "limit GB"))
    yield _between(whole, "times the same at a tenth of the scale", 10, (WALL, WALL), tenth)
    yield from (_overhead(f"sql[{name}]", 1) for name in ("q1", "q6", "q6-params"))
    yield from (_overhead(f"sql[{name}]", 3) for name in ("q3", "q3-params", "q5", "q8"))
    yield _of("sum_by_key[l_orderkey]", "ms", 25, WALL)
    yield _faster("large_result", "DuckDB", 2)
    for pair in ("decimal", "float", "int", "filter"):
        yield _slower(f"udf_q6[{pair}]", "expressions", 1.1)
    for job in ("unpack", "q1", "q6"):
        yield _of(f"first_call[{job}]", "ms with an empty cache", 1000, EMPTY_CACHE)
        yield _of(f"first_call[{job}]", "ms from the disk cache", 30, DISK_CACHE)
    for job in ("q1", "q6"):
        yield _of(f"first_call[{job}]", "kernels for a new literal", 0, "new kernels")


def _in_way(words: str, targets: Iterable[Target]) -> Iterator[Target]:
    """A workload's rows have the same title in every way of running it."""
    return (each._replace(measure=f"{words}: {each.measure}") for each in targets)


def _warm() -> Iterator[Target]:
    for workload, limit in {"tpch": 20, "clickbench": 20, "h2o": 10, "tpcds": 5}.items():
        yield _faster(f"total[{workload}-warm]", "DuckDB", limit)
    yield from (_faster(f"workload[tpch-warm-Q{n}]", "DuckDB", 4) for n in range(1, 23))
    yield _of("total[tenfold-warm]", "ms", 300, WALL)
    yield _faster("worst[clickbench-warm]", "DuckDB", 1)
    yield _faster("workload[clickbench-warm-Q28]", "DuckDB", 1)
    yield from (_faster(f"workload[clickbench-warm-Q{n}]", "DuckDB", 5) for n in range(23, 27))


def _from_parquet() -> Iterator[Target]:
    yield _faster("workload[tpch-parquet-Q1]", "DuckDB", 2)
    yield _faster("workload[tpch-parquet-Q6]", "DuckDB", 1.2)
    yield _faster("total[tpch-parquet]", "DuckDB", 1.5)


def _first_calls() -> Iterator[Target]:
    for row in ("total[clickbench-first]", "total[tpch-first]"):
        yield _of(row, "ms at the median", 400, "median ms")
        yield _of(row, "ms at worst", 2000, "worst ms")
        yield _of(row, "ms over the warm time, from the disk cache", 100, "worst delay ms")


def _workloads() -> Iterator[Target]:
    """`totals.py` works out the rows that are called `total` and `worst`."""
    yield from _in_way("warm", _warm())
    yield from _in_way("through Polars", [_faster("total[tpch-polars]", "Polars", 15)])
    yield from _in_way("from Parquet", _from_parquet())
    yield from _in_way("first calls", _first_calls())


def _parquet() -> Iterator[Target]:
    yield _faster("parquet[q1_columns]", "pyarrow", 3)
    yield _slower("parquet[all_columns]", "pyarrow", 1.25)
    yield _of("parquet_tpch", "ms", 1500, WALL)
    for columns in ("q1_columns", "all_columns"):
        names = "peak GPU GB", "encoded GB"
        yield _above(f"parquet[{columns}]", "GB beyond the table", 2, names)


def _loading() -> Iterator[Target]:
    for columns in ("q1_columns", "all_columns"):
        yield _of(f"saved[{columns}]", "GB/s", 15, "GB/s", False)
    for name in ("8_bits", "24_bits_far", "outliers", "sorted", "runs_of_100", "dictionary"):
        yield _of(f"encode[{name}]", "ms", 2.5, WALL)


def _on_any_machine() -> Iterator[Target]:
    limits = {"lineitem": 1, "l_comment": 1.2, "flights": 1, "flights by tailnum": 1}
    for table, limit in limits.items():
        yield _between(f"size[{table}]", "times Vortex's size", limit, ("ours MB", "Vortex MB"))
    yield from (_of(f"compile[{job}]", "ms", 1000, "NVRTC ms") for job in ("unpack", "q1", "q6"))
    yield from (_slower(f"cpu[{query}]", "DuckDB", 10) for query in ("q1", "q6"))


ON_GPU = (*_workloads(), *_parquet(), *_decoding(), *_primitives(), *_queries(), *_loading())
ON_CPU = tuple(_on_any_machine())
