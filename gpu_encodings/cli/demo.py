"""`demo`: runs all of TPC-H here and in DuckDB, and compares their answers and their times."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

import gpu_encodings as ge
from gpu_encodings.api.describe import size
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda import tiers
from gpu_encodings.cli import tpch
from gpu_encodings.cli.layout import count, grid, ratio, say
from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.process import disk_cache
from gpu_encodings.core.process.threads import parallel_map, thread_count
from gpu_encodings.engines.duckdb.binding.databases import Databases, as_our_errors

# The scale factors at which a small machine of each kind finishes within about a minute.
_GPU_SCALE, _CPU_SCALE = 1.0, 0.1
_WARM_CALLS = 3
T = TypeVar("T")


@dataclass(frozen=True)
class _Run:
    """What one engine answered, and the seconds that it took."""

    load: float
    first_calls: float
    warm: dict[int, float]  # By the query's number, as are the answers.
    answers: dict[int, pa.Table]


def run(scale_factor: float | None, device: str | None) -> None:
    backend = devices.resolve(device)
    on_gpu = isinstance(backend, CudaBackend)
    if isinstance(backend, CudaBackend):
        say(f"Device: {backend.name} ({backend.runtime.model})")
    else:
        say(f"Device: cpu ({count(thread_count(), 'thread')})")

    scale_factor = scale_factor or (_GPU_SCALE if on_gpu else _CPU_SCALE)
    folder = disk_cache.cache_folder() / disk_cache.TPCH
    say(f"Data: TPC-H at scale factor {scale_factor:g}, as Parquet in {folder}")
    paths = tpch.generate(scale_factor, folder, TABLES)
    duckdb = Databases()  # If DuckDB is not installed, this says so before the tables are loaded.

    ours = _run_here(paths, backend.name, on_gpu)
    with as_our_errors(), duckdb.running() as connection:
        theirs = _run_in_duckdb(paths, connection)
    _compare(ours, theirs)
    if not on_gpu:
        say(
            "This was the CPU back end, which runs the same plans in NumPy. It is there so that",
            "programs run anywhere, and it usually loses to DuckDB. The speed comes from a GPU.",
        )
    elif scale_factor < 10:
        say("At this size most of our time is Python's. Try --scale-factor 10.")


def _run_here(paths: Mapping[str, Path], device: str, on_gpu: bool) -> _Run:
    tables, load = _timed(lambda: {name: ge.read(paths[name], device=device) for name in paths})
    say("", *_sizes(tables), "")

    def answer(query: str) -> pa.Table:
        return ge.sql(query, tables, strict=True)

    queries = list(QUERIES.values())
    if on_gpu:
        say("Making the first calls all at once. They compile kernels, which are kept on disk.")
        # Quick builds would only add to the wait, since the warm calls need the full ones.
        with tiers.full_builds_only():
            _, first_calls = _timed(lambda: parallel_map(answer, queries))
        ge.wait_for_kernels()
    else:
        say("Running the queries.")
        _, first_calls = _timed(lambda: list(map(answer, queries)))
    return _with_warm_calls(answer, load, first_calls)


def _run_in_duckdb(paths: Mapping[str, Path], connection: Any) -> _Run:
    [(threads,)] = connection.sql("SELECT current_setting('threads')").fetchall()
    say(f"Running them in DuckDB, on {count(threads, 'thread')} and tables in its own memory.")

    def load_tables() -> None:
        for name, path in paths.items():
            connection.read_parquet(str(path)).create(name)

    def answer(query: str) -> pa.Table:
        return connection.sql(query).to_arrow_table()

    _, load = _timed(load_tables)
    _, first_calls = _timed(lambda: list(map(answer, QUERIES.values())))
    return _with_warm_calls(answer, load, first_calls)


def _with_warm_calls(answer: Callable[[str], pa.Table], load: float, first_calls: float) -> _Run:
    warm, answers = {}, {}
    for number, query in QUERIES.items():
        calls = [_timed(partial(answer, query)) for _ in range(_WARM_CALLS)]
        warm[number] = statistics.median(seconds for _, seconds in calls)
        answers[number], _ = calls[-1]
    return _Run(load, first_calls, warm, answers)


def _timed(call: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _sizes(tables: Mapping[str, ge.Table]) -> list[str]:
    rows = [["table", "rows", "Arrow", "compressed", "ratio"]]
    for name, table in tables.items():
        plain = sum(table.describe()["arrow_bytes"].to_pylist())
        sizes = size(plain), size(table.nbytes), ratio(plain, table.nbytes)
        rows.append([name, f"{len(table):,}", *sizes])
    return grid(rows, right=range(1, 5))


def _compare(ours: _Run, theirs: _Run) -> None:
    differing = [f"Q{n}" for n in QUERIES if not same_rows(ours.answers[n], theirs.answers[n])]
    if differing:
        raise InvalidValueError(f"our answers differ from DuckDB's in {', '.join(differing)}")

    rows = [["", "ours, ms", "DuckDB, ms", "we are"]]
    rows += [_times(f"Q{n}, warm", ours.warm[n], theirs.warm[n]) for n in QUERIES]
    rows += [
        [""] * 4,
        _times("Loading the tables", ours.load, theirs.load),
        _times(f"All {len(QUERIES)}, first calls", ours.first_calls, theirs.first_calls),
        _times(f"All {len(QUERIES)}, warm", sum(ours.warm.values()), sum(theirs.warm.values())),
    ]
    say("", *grid(rows, right=range(1, 4)), "", f"All {len(QUERIES)} answers match DuckDB's.")


def _times(job: str, ours: float, theirs: float) -> list[str]:
    verdict = (
        f"{ratio(theirs, ours)} as fast" if ours < theirs else f"{ratio(ours, theirs)} as slow"
    )
    return [job, f"{ours * 1e3:,.1f}", f"{theirs * 1e3:,.1f}", verdict]


def same_rows(ours: pa.Table, theirs: pa.Table) -> bool:
    """Rows that tie under `ORDER BY` may come in any order, and floats may round otherwise."""
    if ours.schema != theirs.schema or ours.num_rows != theirs.num_rows:
        return False
    order = [(name, "ascending") for name in ours.column_names]
    columns = zip(ours.sort_by(order).columns, theirs.sort_by(order).columns, strict=True)
    return all(all(map(_same_value, a.to_pylist(), b.to_pylist())) for a, b in columns)


def _same_value(ours: object, theirs: object) -> bool:
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-9)
    return ours == theirs
