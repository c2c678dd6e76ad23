"""First calls of whole workloads

A new process opens saved tables, and runs each query once, in order and without a pause. Its kernel
cache is empty, so a query finds only the kernels that earlier ones compiled. A second process then
does the same with the cache that the first left. ClickBench's table is generated.
"""

import statistics

import pytest

import gpu_encodings as ge
from benches import clickbench, fresh
from benches.workloads import assert_same_answer
from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from tests import lineitem

TITLES = {"clickbench": "ClickBench", "tpch": "TPC-H"}
NUMBERS = {"clickbench": clickbench.NUMBERS, "tpch": QUERIES}


def measured(folder, tables, queries, check, rounds):
    """The figures of each query, by its number."""
    paths = {name: folder / name for name in tables}
    for name, table in tables.items():
        table.save(paths[name])
    job = fresh.first_calls, paths, list(queries.values())
    runs = [fresh.run(*job, warm_rounds, cache=folder / "cache") for warm_rounds in (0, rounds)]
    figures = {}
    for number, (answer, empty, _), (_, cached, warm) in zip(queries, *runs, strict=True):
        check(number, answer)
        figures[number] = {
            "empty cache ms": empty,
            "disk cache ms": cached,
            "warm ms": statistics.median(warm),
        }
    return figures


@pytest.fixture(scope="module", name="clickbench")
def of_clickbench(hits, tmp_path_factory, rounds):
    queries = dict(enumerate(hits.queries))
    return measured(tmp_path_factory.mktemp("hits"), hits.tables, queries, hits.check, rounds)


@pytest.fixture(scope="module", name="tpch")
def of_tpch(scale_factor, tmp_path_factory, rounds):
    tables, duckdb = {}, pytest.importorskip("duckdb").connect()
    for name in TABLES:
        tables[name] = ge.read(path := lineitem.path(scale_factor, name))
        duckdb.read_parquet(str(path)).create_view(name)

    def check(number, found):
        assert_same_answer(found, duckdb.sql(QUERIES[number]).to_arrow_table())

    return measured(tmp_path_factory.mktemp("tpch"), tables, QUERIES, check, rounds)


@pytest.mark.parametrize(("workload", "number"), [(w, n) for w in TITLES for n in NUMBERS[w]])
def test_first_call_of(benchmark, record, request, workload, number):
    figures = benchmark.pedantic(request.getfixturevalue, (workload,))
    record(f"First call of {TITLES[workload]} Q{number}", figures[number])


@pytest.mark.parametrize("workload", TITLES)
def test_first_calls(benchmark, record, request, workload):
    rows = benchmark.pedantic(request.getfixturevalue, (workload,)).values()
    times = [row["empty cache ms"] for row in rows]
    figures = {"median ms": statistics.median(times), "worst ms": max(times), "all ms": sum(times)}
    figures["worst delay ms"] = max(row["disk cache ms"] - row["warm ms"] for row in rows)
    record(f"First calls of {TITLES[workload]}", figures)
