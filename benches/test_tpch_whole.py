"""TPC-H, all 22 queries

Wall time from the query to an Arrow result, under `strict`, on tables loaded as generated. Warm
means that plans and kernels are cached; every join's table is built anew. DuckDB and Polars have
the rows in their own memory, and all cores. A first call finds the kernels that the disk cache has.
The large rows are at `--scale-factor` times `--copies`, where DuckDB only checks the answers.
"""

import importlib
import time

import pytest

import gpu_encodings as ge
from benches.report.rows import DEVICE, WALL
from benches.workloads import assert_same_answer
from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from tests import lineitem

FIRST = "first call ms"


class Suite:
    """The tables at one scale, and the figures of the queries that have run on them."""

    def __init__(self, scale_factor):
        self.title = f"scale factor {scale_factor:g}"
        self.paths = {name: lineitem.path(scale_factor, name) for name in TABLES}
        start = time.perf_counter()
        self.tables = {name: ge.read(path) for name, path in self.paths.items()}
        self.load_seconds = time.perf_counter() - start
        self.rows = {}


@pytest.fixture(scope="module")
def suite(scale_factor):
    return Suite(scale_factor)


@pytest.fixture(scope="module")
def large_suite(scale_factor, copies):
    if copies == 1:
        pytest.skip("needs --copies")
    return Suite(scale_factor * copies)


def duckdb_over(suite, kind, folder):
    config = {"temp_directory": str(folder), "max_temp_directory_size": "16GB"}
    connection = pytest.importorskip("duckdb").connect(config=config)
    for name, path in suite.paths.items():
        rows = connection.read_parquet(str(path))
        rows.create(name) if kind == "tables" else rows.create_view(name)
    return connection


@pytest.fixture(scope="module")
def duckdb(suite, tmp_path_factory):
    return duckdb_over(suite, "tables", tmp_path_factory.mktemp("duckdb"))


@pytest.fixture(scope="module")
def duckdb_over_large_files(large_suite, tmp_path_factory):
    return duckdb_over(large_suite, "views", tmp_path_factory.mktemp("duckdb"))


@pytest.fixture
def time_query(timed, wall_ms, record, gpu):
    def time_query(suite, engine, number, call, peers):
        start = time.perf_counter()
        call()
        first = (time.perf_counter() - start) * 1e3
        result, wall = timed(call)
        device, kernels = gpu.library_ms(call) if gpu else (None, {})
        figures = {WALL: wall, DEVICE: device, FIRST: first}
        times = {name: wall_ms(peer) for name, peer in peers.items()}
        suite.rows.setdefault(engine, {})[number] = figures | times
        record(f"Q{number} in {engine}, {suite.title}", figures, wall_peers=times, kernels=kernels)
        return result

    return time_query


@pytest.fixture
def total(benchmark, record):
    def total(suite, engine, *peers):
        rows = suite.rows.get(engine, {})
        if rows.keys() != QUERIES.keys():
            pytest.skip("needs all 22 queries to have run")
        sums = benchmark.pedantic(
            lambda: {name: sum(row[name] or 0 for row in rows.values()) for name in rows[1]}
        )
        figures = {name: sums[name] for name in (WALL, DEVICE, FIRST)}
        figures |= {"load s": suite.load_seconds}
        times = {peer: sums[peer] for peer in peers}
        record(f"All 22 in {engine}, {suite.title}", figures, wall_peers=times)

    return total


@pytest.mark.parametrize("number", QUERIES)
def test_tpch_sql(time_query, suite, duckdb, number):
    def ours():
        return ge.sql(QUERIES[number], suite.tables, strict=True)

    def theirs():
        return duckdb.sql(QUERIES[number]).to_arrow_table()

    assert_same_answer(time_query(suite, "SQL", number, ours, {"DuckDB": theirs}), theirs())


def test_tpch_sql_total(total, suite):
    total(suite, "SQL", "DuckDB")


@pytest.fixture(scope="module")
def polars(suite):
    """Its queries, our engine, our tables as its frames, and its own frames."""
    pl = pytest.importorskip("polars")
    engines = importlib.import_module("gpu_encodings.engines.polars")
    queries = importlib.import_module("tests.engines.polars.tpch_queries").QUERIES
    ours = {name: engines.scan(table) for name, table in suite.tables.items()}
    own = {name: pl.read_parquet(path).lazy() for name, path in suite.paths.items()}
    return queries, engines.Engine(strict=True), ours, own


@pytest.mark.parametrize("number", QUERIES)
def test_tpch_polars(time_query, suite, polars, number):
    queries, engine, our_frames, own_frames = polars

    def ours():
        return queries[number](our_frames).collect(engine=engine)

    def theirs():
        return queries[number](own_frames).collect()

    found = time_query(suite, "Polars", number, ours, {"Polars": theirs})
    assert_same_answer(found.to_arrow(), theirs().to_arrow())


def test_tpch_polars_total(total, suite):
    total(suite, "Polars", "Polars")


@pytest.mark.parametrize("number", QUERIES)
def test_large_tpch(time_query, large_suite, duckdb_over_large_files, number):
    def ours():
        return ge.sql(QUERIES[number], large_suite.tables, strict=True)

    expected = duckdb_over_large_files.sql(QUERIES[number]).to_arrow_table()
    assert_same_answer(time_query(large_suite, "SQL", number, ours, {}), expected)


def test_large_tpch_total(total, large_suite):
    total(large_suite, "SQL")
