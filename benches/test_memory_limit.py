"""Spilled tables

Q1 and Q6 read `--copies` of lineitem, with `memory_limit` at a quarter of their encoded size, or at
zero. For all 22 queries each table has a limit of a quarter of its own size, at `--scale-factor`
and at a tenth of it. Peaks include the tables. That of the pool also counts the freed blocks in it.
"""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from benches.answers import assert_same_answer
from benches.data import q_columns
from benches.report.rows import WALL
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.cuda import tiers
from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from tests import lineitem, tpch_verbs

LIMIT, PEAK, POOL = "limit GB", "peak GPU GB", "peak pool GB"
# The table of parts fits in the limit. That of their suppliers does not, and takes passes.
JOINS = {
    "part": (["l_partkey"], ["p_partkey"], "p_size"),
    "partsupp": (["l_partkey", "l_suppkey"], ["ps_partkey", "ps_suppkey"], "ps_availqty"),
}


class Job(NamedTuple):
    call: Callable
    answer: Callable  # Gives the expected result.
    tables: list  # Those that have a limit.
    limit: float  # The sum of their limits, in bytes.


class Jobs:
    """Makes each test's job, and loads the tables that several share only once."""

    def __init__(self, scale_factor, copies, folder):
        self._scale_factor, self._copies, self._folder = scale_factor, copies, folder
        self._copied, self._copied_within = cache(self._save_copies), cache(self._read_copies)
        self._tpch = cache(self._load_tpch)

    def _save_copies(self):
        """The file, its encoded size, and the answers without a limit."""
        source = pq.read_table(lineitem.path(self._scale_factor), columns=tpch_verbs.Q1_COLUMNS)
        table = ge.table(pa.concat_tables([source] * self._copies))
        table.save(path := self._folder / "copies.arrow")
        answers = {name: getattr(tpch_verbs, name)(table).to_arrow() for name in ("q1", "q6")}
        return path, table.nbytes, answers

    def _read_copies(self, share):
        path, size, _ = self._copied()
        return ge.read(path, memory_limit=size * share)

    def _quartered(self, path, columns=None):
        """A saved table loads as it is stored. Under a limit the host would encode Parquet."""
        whole = ge.read(path, columns)
        whole.save(saved := self._folder / f"{path.stem}.arrow")
        table = ge.read(saved, memory_limit=whole.nbytes // 4)
        saved.unlink()
        return table

    def _load_tpch(self, size):
        paths = {name: lineitem.path(scaled(self._scale_factor, size), name) for name in TABLES}
        config = {"temp_directory": str(self._folder / size)}
        connection = pytest.importorskip("duckdb").connect(config=config)
        for name, path in paths.items():
            connection.read_parquet(str(path)).create_view(name)
        with ThreadPoolExecutor(4) as pool:
            tables = pool.map(self._quartered, paths.values())
            return dict(zip(paths, tables, strict=True)), connection

    def scan(self, name, share):
        (_, size, answers), table = self._copied(), self._copied_within(share)
        return Job(
            getattr(tpch_verbs, name)(table).to_arrow, lambda: answers[name], [table], size * share
        )

    def query(self, size, number):
        (tables, connection), text = self._tpch(size), QUERIES[number]
        return Job(
            partial(ge.sql, text, tables, strict=True),
            lambda: connection.cursor().sql(text).to_arrow_table(),
            list(tables.values()),
            sum(table.nbytes // 4 for table in tables.values()),
        )

    def join(self, name):
        left_on, right_on, value = JOINS[name]
        path, columns = (
            lineitem.path(self._scale_factor),
            [*left_on, "l_extendedprice", "l_discount"],
        )
        built = ge.read(lineitem.path(self._scale_factor, name), [*right_on, value])

        def revenue(rows):
            joined = rows.join(built, left_on=left_on, right_on=right_on)
            total = (col("l_extendedprice") * col("l_discount") * col(value)).sum()
            return joined.agg(total).to_arrow()

        probed = self._quartered(path, columns)
        answer = partial(revenue, ge.read(path, columns))
        return Job(partial(revenue, probed), answer, [probed], probed.nbytes // 4)


def fully_built(call):
    """No quick build is made, since none would be timed."""
    with tiers.full_builds_only():
        call()


def scaled(scale_factor, size):
    return scale_factor / 10 if size == "tenth" else scale_factor


def is_too_small(scale_factor, parameters):
    return parameters.get("size") == "tenth" and scale_factor < 1


@pytest.fixture(scope="module")
def prepared(request, scale_factor, copies, tmp_path_factory):
    """The job and the answer of every selected test, so that none is timed beside slow work.

    Each job has run once, on many threads at once, and its kernels are fully built.
    """
    maker = Jobs(scale_factor, copies, tmp_path_factory.mktemp("limited"))
    makers = {
        test_limited: maker.scan,
        test_limited_tpch: maker.query,
        test_limited_join: maker.join,
    }
    jobs = {
        item: makers[item.function](**item.callspec.params)
        for item in request.session.items
        if item.function in makers and not is_too_small(scale_factor, item.callspec.params)
    }
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for job in jobs.values():
            pool.submit(fully_built, job.call)  # If it fails, it does so again in its own test.
        answers = [pool.submit(job.answer) for job in jobs.values()]
    ge.wait_for_kernels()
    return dict(zip(jobs, zip(jobs.values(), answers, strict=True), strict=True))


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


@pytest.fixture
def own_job(request, prepared):
    if request.node not in prepared:
        pytest.skip("needs a --scale-factor of 1 or more")
    return prepared[request.node]


@pytest.fixture
def measured(own_job, timed, gpu, rounds):
    """Checks this test's job, and gives it with its figures after so many timed calls."""
    job, answer = own_job

    def measured(calls):
        with peaks(gpu, job.tables) as memory:
            assert_same_answer(job.call(), answer.result())
        figures = {WALL: timed(job.call, calls, warmups=0)[1], LIMIT: job.limit / 1e9} | memory
        # A trial of one round has a tiny table, whose limit is below the allocator's grain.
        assert not job.limit or rounds == 1 or figures[PEAK] <= figures[LIMIT]
        return job, figures

    return measured


@pytest.mark.parametrize("share", [0.25, 0], ids=["quarter", "none"])
@pytest.mark.parametrize("name", ["q1", "q6"])
def test_limited(measured, record, gpu, name, share):
    job, figures = measured(5)
    if gpu:
        described = job.tables[0].describe().to_pylist()
        moved = sum(row["host_bytes"] for row in described if row["column"] in q_columns(name))
        rates = {"spilled GB": moved / 1e9, "GB/s": moved / figures[WALL] / 1e6}
        record(f"{name.upper()}, limited to {share:.0%}", figures | rates)


@pytest.mark.parametrize("name", JOINS)
def test_limited_join(measured, record, name):
    job, figures = measured(5 if name == "part" else 2)
    rate = {"GB/s": job.tables[0].nbytes / figures[WALL] / 1e6}
    record(f"lineitem, four times its limit, joined to {name}", figures | rate)


@pytest.fixture(scope="module")
def query_figures():
    """By size and then by number, for the queries that have run."""
    return {"whole": {}, "tenth": {}}


@pytest.mark.parametrize("number", QUERIES)
@pytest.mark.parametrize("size", ["whole", "tenth"])
def test_limited_tpch(measured, record, query_figures, scale_factor, size, number):
    _, figures = measured(1)
    query_figures[size][number] = figures
    record(f"Q{number} in a quarter, scale factor {scaled(scale_factor, size):g}", figures)


@pytest.mark.parametrize("size", ["whole", "tenth"])
def test_limited_tpch_total(benchmark, record, query_figures, scale_factor, size):
    if query_figures[size].keys() != QUERIES.keys():
        pytest.skip("needs all 22 queries to have run")
    rows = query_figures[size].values()
    figures = {WALL: benchmark.pedantic(lambda: sum(row[WALL] for row in rows))}
    figures |= {name: max(row[name] for row in rows) for name in (LIMIT, PEAK, POOL)}
    record(f"All 22 in a quarter, scale factor {scaled(scale_factor, size):g}", figures)
