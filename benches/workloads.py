"""What the suites of many queries share."""

import contextlib
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from benches.report.rows import DEVICE, WALL
from gpu_encodings.backends.gpu.cuda import tiers

FIRST, LOAD = "all first calls s", "load s"


def compile_all(calls, threads=None):
    """Makes each first call, many at once. No quick build is made, since none would be timed."""

    def attempt(call):
        # One that fails does so again in its own test, and costs the others nothing.
        with contextlib.suppress(Exception), tiers.full_builds_only():
            call()

    with ThreadPoolExecutor(threads or pa.cpu_count()) as pool:
        list(pool.map(attempt, calls))


def second_call(call):
    """Its result, and its warm time in ms. These peers take too long to be run more often."""
    return call(), timeit.timeit(call, number=1) * 1e3


def assert_same_answer(found, expected):
    """Rows that tie under `ORDER BY` may come in any order, and floats may round otherwise."""
    assert found.schema.names == expected.schema.names
    assert found.schema.types == expected.schema.types
    assert found.num_rows == expected.num_rows
    both = [sorted(_rows(table), key=_place) for table in (found, expected)]
    for index, kind in enumerate(expected.schema.types):
        ours, theirs = ([row[index] for row in rows] for rows in both)
        if pa.types.is_floating(kind):
            theirs = [each and pytest.approx(each, rel=1e-9, nan_ok=True) for each in theirs]
        assert ours == theirs


def _rows(table):
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def _place(row):
    return [f"{each:.6e}" if isinstance(each, float) else repr(each) for each in row]


class Totals:
    """Times a suite's queries beside DuckDB's, and adds up those that gave its answers."""

    def __init__(self):
        self._rows, self._seconds = [], {FIRST: 0, LOAD: 0}

    @contextlib.contextmanager
    def adding(self, figure):
        start = time.perf_counter()
        yield
        self._seconds[figure] += time.perf_counter() - start

    def add(self, record, title, wall, on_device, duckdb_ms):
        device, kernels = on_device
        self._rows.append((wall, device or 0, duckdb_ms))
        figures = {WALL: wall, DEVICE: device}
        record(title, figures, wall_peers={"DuckDB": duckdb_ms}, kernels=kernels)

    def record(self, benchmark, record, title, queries):
        """The title says how many of the `queries` are in the total."""
        if not self._rows:
            pytest.skip("needs the queries to have run")
        wall, device, duckdb = benchmark.pedantic(
            lambda: [*map(sum, zip(*self._rows, strict=True))]
        )
        figures = {WALL: wall, DEVICE: device or None, **self._seconds}
        count = (
            f"All {queries}" if len(self._rows) == queries else f"{len(self._rows)} of {queries}"
        )
        record(f"{count} {title}", figures, wall_peers={"DuckDB": duckdb})
