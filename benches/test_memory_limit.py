"""Spilled tables

Q1 and Q6 read `--copies` of lineitem, with `memory_limit` at a quarter of their encoded size, or at
zero. For all 22 queries each table has a limit of a quarter of its own size, at `--scale-factor`
and at a tenth of it. Peaks include the tables. That of the pool also counts the freed blocks in it.
"""

import contextlib
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from benches.data import q_columns
from benches.report.rows import WALL
from benches.workloads import assert_same_answer
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.cli import tpch
from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from tests import lineitem

LIMIT, PEAK, POOL = "limit GB", "peak GPU GB", "peak pool GB"


@pytest.fixture(scope="module")
def saved(lineitem_file, tmp_path_factory, copies):
    """The file, its encoded size, and the answers without a limit."""
    source = pq.read_table(lineitem_file, columns=tpch.Q1_COLUMNS)
    table = ge.table(pa.concat_tables([source] * copies))
    path = tmp_path_factory.mktemp("limited") / "lineitem.arrow"
    table.save(path)
    return path, table.nbytes, {query: query(table).to_arrow() for query in (tpch.q1, tpch.q6)}


@pytest.mark.parametrize("share", [0.25, 0], ids=["quarter", "none"])
@pytest.mark.parametrize("name", ["q1", "q6"])
def test_limited(timed, record, gpu, rounds, saved, name, share):
    (path, size, answers), query, peak = saved, getattr(tpch, name), gpu and gpu.peak_meter()
    table = ge.read(path, memory_limit=size * share)
    result, ms = timed(lambda: query(table).to_arrow(), 5)
    assert result == answers[query]
    if gpu:
        described = table.describe().to_pylist()
        moved = sum(row["host_bytes"] for row in described if row["column"] in q_columns(name))
        figures = {WALL: ms, "spilled GB": moved / 1e9, "GB/s": moved / ms / 1e6}
        memory = {LIMIT: size * share / 1e9, PEAK: peak() / 1e9}
        record(f"{name.upper()}, limited to {share:.0%}", figures | memory)
        # A trial of one round has a tiny table, whose limit is below the allocator's grain.
        assert not share or rounds == 1 or peak() <= size * share


def quartered(path, folder, columns=None):
    """A saved table loads as it is stored, while under a limit the host would encode Parquet."""
    whole = ge.read(path, columns)
    whole.save(saved := folder / f"{path.stem}.arrow")
    table = ge.read(saved, memory_limit=whole.nbytes // 4)
    saved.unlink()
    return table


def resident_bytes(tables):
    return sum(t.nbytes - sum(t.describe()["host_bytes"].to_pylist()) for t in tables)


@contextlib.contextmanager
def peaks(gpu, tables):
    """Notes the memory in use after each allocation, and that which CuPy's pool holds."""
    found = dict.fromkeys((PEAK, POOL), 0)
    if not gpu:
        yield found
        return
    runtime, pool = devices.resolve("cuda").runtime, gpu.cupy.get_default_memory_pool()
    pool.free_all_blocks()
    resident = resident_bytes(tables)
    others = {PEAK: pool.used_bytes() - resident, POOL: pool.total_bytes() - resident}

    def noting(allocate):
        def call(*arguments):
            buffer = allocate(*arguments)
            for name, now in (PEAK, pool.used_bytes()), (POOL, pool.total_bytes()):
                found[name] = max(found[name], (now - others[name]) / 1e9)
            # Free parts of blocks that the pool had before are used without its growing.
            found[POOL] = max(found.values())
            return buffer

        return call

    with contextlib.ExitStack() as stack:
        for name in "_allocate", "_argsort":
            stack.enter_context(mock.patch.object(runtime, name, noting(getattr(runtime, name))))
        yield found


class Suite:
    """TPC-H's tables under their limits, and the figures of the queries that have run on them."""

    def __init__(self, scale_factor, folder):
        self.title, self.rows = f"scale factor {scale_factor:g}", {}
        paths = {name: lineitem.path(scale_factor, name) for name in TABLES}
        self.tables = {name: quartered(path, folder) for name, path in paths.items()}
        self.limit = sum(table.nbytes // 4 for table in self.tables.values()) / 1e9
        self.duckdb = pytest.importorskip("duckdb").connect(config={"temp_directory": str(folder)})
        for name, path in paths.items():
            self.duckdb.read_parquet(str(path)).create_view(name)


@pytest.fixture(scope="module", params=["whole", "tenth"])
def suite(request, scale_factor, tmp_path_factory):
    if request.param == "tenth" and scale_factor < 1:
        pytest.skip("needs a --scale-factor of 1 or more")
    divisor = 10 if request.param == "tenth" else 1
    return Suite(scale_factor / divisor, tmp_path_factory.mktemp("limited"))


@pytest.mark.parametrize("number", QUERIES)
def test_limited_tpch(timed, record, gpu, rounds, suite, number):
    def ours():
        return ge.sql(QUERIES[number], suite.tables, strict=True)

    with peaks(gpu, suite.tables.values()) as memory:
        first = ours()
    assert_same_answer(first, suite.duckdb.sql(QUERIES[number]).to_arrow_table())
    suite.rows[number] = {WALL: timed(ours, 1, warmups=0)[1], LIMIT: suite.limit} | memory
    record(f"Q{number} in a quarter, {suite.title}", suite.rows[number])
    assert rounds == 1 or memory[PEAK] <= suite.limit


def test_limited_tpch_total(benchmark, record, suite):
    if suite.rows.keys() != QUERIES.keys():
        pytest.skip("needs all 22 queries to have run")
    rows = suite.rows.values()
    figures = {WALL: benchmark.pedantic(lambda: sum(row[WALL] for row in rows))}
    figures |= {name: max(row[name] for row in rows) for name in (LIMIT, PEAK, POOL)}
    record(f"All 22 in a quarter, {suite.title}", figures)


# The table of parts fits in the limit. That of their suppliers does not, and takes passes.
JOINS = {
    "part": (["l_partkey"], ["p_partkey"], "p_size"),
    "partsupp": (["l_partkey", "l_suppkey"], ["ps_partkey", "ps_suppkey"], "ps_availqty"),
}


@pytest.mark.parametrize("name", JOINS)
def test_limited_join(timed, record, gpu, rounds, scale_factor, tmp_path, name):
    left_on, right_on, value = JOINS[name]
    path, columns = lineitem.path(scale_factor), [*left_on, "l_extendedprice", "l_discount"]
    built = ge.read(lineitem.path(scale_factor, name), [*right_on, value])

    def revenue(rows):
        joined = rows.join(built, left_on=left_on, right_on=right_on)
        return joined.agg(
            (col("l_extendedprice") * col("l_discount") * col(value)).sum()
        ).to_arrow()

    expected, probed = revenue(ge.read(path, columns)), quartered(path, tmp_path, columns)
    with peaks(gpu, [probed]) as memory:
        assert revenue(probed) == expected
    _, ms = timed(lambda: revenue(probed), 5 if name == "part" else 1, warmups=0)
    figures = {WALL: ms, "GB/s": probed.nbytes / ms / 1e6, LIMIT: probed.nbytes / 4e9} | memory
    record(f"lineitem, four times its limit, joined to {name}", figures)
    assert rounds == 1 or memory[PEAK] <= figures[LIMIT]
