"""First calls, and scale

Each figure is from a new process. A first call reads a table that is already loaded, and compiling
is NVRTC's part of it, for sm_90. A cold query starts from Parquet in the page cache, with its
kernels in the disk cache, and includes its imports. Each scale factor starts with an empty disk
cache. Loading pays off after the number of Q1s that DuckDB would take as long to answer from the
file.
"""

import math

import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from benches import fresh
from benches.answers import assert_same_rows
from benches.data import q_columns, q_sql
from benches.report.rows import DISK_CACHE, EMPTY_CACHE, WALL
from gpu_encodings.testing import host_device
from tests import lineitem, tpch_verbs
from tests.spy import watching

duckdb = pytest.importorskip("duckdb")


@pytest.fixture(scope="module")
def saved(lineitem_file, tmp_path_factory):
    table, path = (
        ge.read(lineitem_file, tpch_verbs.Q1_COLUMNS),
        tmp_path_factory.mktemp("saved") / "table",
    )
    table.save(path)
    answers = {name: getattr(tpch_verbs, name)(table).to_arrow() for name in ("q1", "q6")}
    return path, answers | {
        "unpack": pq.read_table(lineitem_file, columns=["l_discount"])[0][-1000:]
    }


@pytest.mark.parametrize("name", ["unpack", "q6", "q1"])
def test_first_call(timed, record, saved, tmp_path, name):
    path, answers = saved

    def twice():
        return [fresh.run(fresh.first_call, path, name, cache=tmp_path) for _ in range(2)]

    (first, empty, compiled), (second, cached, _) = timed(twice, 1, warmups=0)[0]
    figures = {EMPTY_CACHE: empty, DISK_CACHE: cached}
    title = "First decode" if name == "unpack" else f"First call of {name.upper()}"
    record(title, figures | ({} if compiled is None else {"new kernels": compiled}))
    assert first == second == answers[name]


@pytest.mark.parametrize("name", ["unpack", "q6", "q1"])
def test_compile(timed, record, saved, tmp_path, name):
    # A slice keeps the encodings, and so the kernels, and is quick to run on the host.
    table = ge.read(saved[0], device="cpu").slice(0, 1024).to_device(host_device())
    with watching(host_device()) as calls:
        if name == "unpack":
            table["l_discount"].canonicalize()
        else:
            getattr(tpch_verbs, name)(table).to_arrow()
    cubins, ms = timed(lambda: fresh.run(fresh.compilation, calls.sources, cache=tmp_path), 1, 0)[0]
    record(f"Compiling {'a decode' if name == 'unpack' else name.upper()}", {"NVRTC ms": ms})
    assert {each[:4] for each in cubins} == {b"\x7fELF"}


@pytest.mark.parametrize("name", ["q6", "q1"])
def test_cold_query(timed, record, lineitem_file, tmp_path, name):
    job = fresh.from_parquet, lineitem_file, q_columns(name), name
    answer, ms = timed(lambda: fresh.run(*job, cache=tmp_path), 1)[0]
    wanted, theirs = fresh.run(
        fresh.duckdb_from_parquet, lineitem_file, q_sql(name), cache=tmp_path
    )
    record(f"Cold {name.upper()} from Parquet", {WALL: ms}, wall_peers={"DuckDB": theirs})
    assert_same_rows(answer, wanted)


@pytest.mark.parametrize("factor", [0.1, 1, 10], ids=["tenth", "same", "tenfold"])
def test_scale(timed, wall_ms, record, scale_factor, tmp_path, factor):
    path, engine = lineitem.path(scale_factor * factor), duckdb.connect()
    answers, figures = timed(lambda: fresh.run(fresh.load_and_query, path, cache=tmp_path), 1, 0)[0]
    engine.read_parquet(str(path)).create_view("lineitem")
    for name, answer in answers.items():
        assert_same_rows(answer, engine.sql(q_sql(name)).to_arrow_table())
    theirs = wall_ms(lambda: engine.sql(q_sql("q1")).to_arrow_table())
    cost, gain = figures["load ms"] + figures["first Q1 ms"], theirs - figures["Q1 ms"]
    payoff = math.ceil((cost - figures["Q1 ms"]) / gain) if gain > 0 else math.inf
    more = {"DuckDB's Q1 ms": theirs, "pays off after": payoff}
    record(f"Scale factor {scale_factor * factor:g}", figures | more)
