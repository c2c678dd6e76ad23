"""The ways of running a workload.

Making a way does all its slow preparation. `run` then times one query, checks its answer, and gives
the fields of its `Row`.
"""

import contextlib
import importlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial

import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import gpu_encodings as ge
from benches import fresh
from benches.answers import assert_same_answer
from benches.report.rows import DEVICE, DISK_CACHE, EMPTY_CACHE, WALL
from benches.workloads.workload import DUCKDB, FIRST, LOAD, PARQUET, POLARS, THROUGH_POLARS, WARM
from gpu_encodings.backends.gpu.cuda import tiers


def _attempt(call, query):
    # A query that fails does so again in its own test, and costs the others nothing.
    with contextlib.suppress(Exception):
        call(query)


def _compile(call, queries, threads):
    """Makes each first call, many at once. No quick build is made, since none would be timed."""

    def compile_one(query):
        with tiers.full_builds_only():
            _attempt(call, query)

    with ThreadPoolExecutor(min(threads, pa.cpu_count())) as pool:
        list(pool.map(compile_one, queries))


def _find_answers(bench, queries):
    """For a way that does not time DuckDB."""
    for query in queries:
        _attempt(bench.expected, query)


def _warm_row(call, timed, gpu):
    result, wall = timed(call, 5)
    device, kernels = gpu.library_ms(call, rounds=1) if gpu else (None, {})
    return result, {"figures": {WALL: wall, DEVICE: device}, "kernels": kernels}


class Warm:
    def __init__(self, bench, queries):
        self._bench, workload = bench, bench.workload
        with ThreadPoolExecutor(1) as pool:
            if DUCKDB in workload.peers:
                beside = pool.submit(lambda: bench.duckdb_tables)
            else:
                beside = pool.submit(_find_answers, bench, queries)
            self._ours = partial(workload.ours, tables=bench.tables)
            threads = workload.compiling_threads
            _compile(lambda query: workload.our_answer(self._ours(query)), queries, threads)
            beside.result()
        # Calls of a few ms are slower straight after a peer's, so the peers are timed first.
        self._peers_ms = cache(partial(bench.peers_ms, from_files=False))
        for query in queries:
            _attempt(self._peers_ms, query)

    def run(self, query, timed, gpu):
        result, row = _warm_row(partial(self._ours, query), timed, gpu)
        peers = self._peers_ms(query)
        self._bench.check(query, self._bench.workload.our_answer(result))
        return row | {"wall_peers": peers}


class Load:
    """It has one row, for all the tables."""

    def __init__(self, bench, _):
        self._files = bench.files
        self._schemas = [table.schema for table in bench.tables.values()]  # This compiles.

    def run(self, _, timed, gpu):
        paths = self._files.values()
        tables, wall = timed(lambda: [ge.read(path) for path in paths], 1, warmups=0)
        assert list(map(len, tables)) == [ds.dataset(path).count_rows() for path in paths]
        assert [table.schema for table in tables] == self._schemas
        return {"figures": {WALL: wall, "encoded GB": sum(t.nbytes for t in tables) / 1e9}}


class ThroughPolars:
    def __init__(self, bench, queries):
        pytest.importorskip("polars")
        ours = importlib.import_module("gpu_encodings.engines.polars")
        self._bench, self._engine = bench, ours.Engine(strict=True)
        self._frames = {name: ours.scan(table) for name, table in bench.tables.items()}
        _compile(self._ours, queries, bench.workload.compiling_threads)

    def _ours(self, query):
        return self._bench.workload.polars(query, self._frames).collect(engine=self._engine)

    def run(self, query, timed, gpu):
        result, row = _warm_row(partial(self._ours, query), timed, gpu)
        expected, ms = self._bench.polars_run(query, from_files=False)
        assert_same_answer(result.to_arrow(), expected)
        return row | {"wall_peers": {POLARS: ms}}


class FromParquet:
    def __init__(self, bench, queries):
        self._bench, workload = bench, bench.workload
        # Each of these holds its columns too, decoded.
        threads = max(workload.compiling_threads // 3, 1)
        _compile(lambda query: workload.our_answer(self._ours(query)), queries, threads)

    def _ours(self, query):
        workload = self._bench.workload
        return workload.ours(query, workload.named(query, self._bench.files))

    def run(self, query, timed, gpu):
        result, wall = timed(partial(self._ours, query), 1)
        peers = self._bench.peers_ms(query, from_files=True)
        self._bench.check(query, self._bench.workload.our_answer(result))
        return {"figures": {WALL: wall}, "wall_peers": peers}


class FirstCalls:
    """The first query's test runs them all, in two new processes that share a kernel cache."""

    def __init__(self, bench, queries):
        self._bench, self._queries = bench, queries
        # Opening a saved table runs none of the kernels that a query needs.
        self._saved = {name: bench.folder / f"{name}.arrow" for name in bench.files}
        with ThreadPoolExecutor(4) as pool:
            beside = pool.submit(_find_answers, bench, queries)
            list(pool.map(self._save, bench.files))
            beside.result()

    def _save(self, name):
        with tiers.full_builds_only():
            ge.read(self._bench.files[name]).save(self._saved[name])

    @cached_property
    def _processes(self):
        """What each of the two found, by query."""
        job = fresh.first_calls, self._bench.workload, self._saved, self._queries
        cache = self._bench.folder / "kernels"
        try:
            return [fresh.run(*job, warm_rounds, cache=cache) for warm_rounds in (0, 3)]
        except Exception as error:  # It is kept, or each query's test would start them again.
            return [dict.fromkeys(self._queries, repr(error))] * 2
        finally:
            for path in self._saved.values():
                path.unlink()

    def run(self, query, timed, gpu):
        processes, _ = timed(lambda: self._processes, 1, warmups=0)
        empty, cached = (process[query] for process in processes)
        for call in empty, cached:
            assert isinstance(call, fresh.FirstCall), call
        self._bench.check(query, empty.answer)
        return {"figures": {EMPTY_CACHE: empty.ms, DISK_CACHE: cached.ms, WALL: cached.warm_ms}}


WAYS = {
    WARM: Warm,
    LOAD: Load,
    THROUGH_POLARS: ThroughPolars,
    PARQUET: FromParquet,
    FIRST: FirstCalls,
}
