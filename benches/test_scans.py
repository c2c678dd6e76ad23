"""TPC-H straight from Parquet

Wall time from the query and the files' paths to an Arrow result, under `strict`. Each call reads
the footers, plans the query and reads its columns anew, from the page cache. Only kernels are
cached. DuckDB has views of the same files, and all cores.
"""

import re

import pytest

import gpu_encodings as ge
from benches.report.rows import WALL
from benches.workloads import assert_same_answer
from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from tests import lineitem

_ROUNDS = 5


@pytest.fixture(scope="module")
def paths(scale_factor):
    return {name: lineitem.path(scale_factor, name) for name in TABLES}


@pytest.fixture(scope="module")
def duckdb(paths):
    connection = pytest.importorskip("duckdb").connect()
    for name, path in paths.items():
        connection.read_parquet(str(path)).create_view(name)
    return connection


@pytest.fixture(scope="module")
def times():
    """Ours and DuckDB's, for the queries that have run."""
    return {}


@pytest.mark.parametrize("number", QUERIES)
def test_scan_sql(timed, wall_ms, record, paths, duckdb, times, scale_factor, number):
    def theirs():
        return duckdb.sql(QUERIES[number]).to_arrow_table()

    words = set(re.findall(r"\w+", QUERIES[number]))
    named = {name: path for name, path in paths.items() if name in words}
    found, wall = timed(lambda: ge.sql(QUERIES[number], named, strict=True), _ROUNDS)
    assert_same_answer(found, theirs())
    times[number] = wall, wall_ms(theirs)
    title = f"Q{number} from Parquet, scale factor {scale_factor:g}"
    record(title, {WALL: wall}, wall_peers={"DuckDB": times[number][1]})


def test_scan_sql_total(benchmark, record, times, scale_factor):
    if times.keys() != QUERIES.keys():
        pytest.skip("needs all 22 queries to have run")
    ours, theirs = benchmark.pedantic(lambda: list(map(sum, zip(*times.values(), strict=True))))
    title = f"All 22 from Parquet, scale factor {scale_factor:g}"
    record(title, {WALL: ours}, wall_peers={"DuckDB": theirs})
