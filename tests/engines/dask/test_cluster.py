"""Real worker processes on this machine. With a GPU, they share it."""

import gc
import os
import pickle
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import distributed
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.engines import dask
from gpu_encodings.engines.dask import joins, placement, tables
from gpu_encodings.io.exchange import host
from tests import lineitem, tpch_verbs
from tests.errors import refused
from tests.targets import GPU, TARGETS
from tests.test_docs import examples

# One process runs them all, so that one cluster serves them.
pytestmark = pytest.mark.xdist_group("cluster")
OPTIONS = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
# Named, so that a worker that cannot use the GPU fails the tests.
DEVICE = GPU if GPU in TARGETS.values() else "cpu"


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(n_workers=2, **OPTIONS) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def folder(tmp_path):
    """The first shard's part numbers look like integers, and only the last is not one."""
    source = lineitem.small()
    for index, part in enumerate(["1", "2", "3", "x"]):
        (tmp_path / f"part={part}").mkdir()
        pq.write_table(source.slice(index * 15_100, 15_100), tmp_path / f"part={part}" / "rows")
    return tmp_path


@pytest.fixture
def whole(folder):
    return ge.read(folder, device="cpu")


def holders(table):
    described = table.describe().group_by(["shard", "worker"], use_threads=False).aggregate([])
    return described["worker"].to_pylist()


def kill(client, worker):
    os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)


def test_files_are_shared_out_and_answer_as_one_table(client, folder, whole, monkeypatch):
    table = dask.read(client, folder, device=DEVICE)
    assert sorted(holders(table)) == sorted(client.nthreads())
    assert (len(table), table.schema, list(table)) == (len(whole), whole.schema, list(whole))
    assert table.nbytes < whole.to_arrow().nbytes / 5
    assert re.search(f"60,175 rows, .* on {DEVICE}, in 2 shard", repr(table))
    monkeypatch.setattr(host, "STREAM_ROWS", 20_000)
    assert table.to_arrow() == pa.table(table) == whole.to_arrow()
    assert table.to_polars().equals(whole.to_polars())
    price = col("l_extendedprice")
    for query in (
        tpch_verbs.q1,
        tpch_verbs.q6,
        lambda t: t.filter(price > 90_000).select("part", price * 2),
        lambda t: t.filter(price > 90_000).head(70),
        lambda t: t.select("part").head(30_300),
        lambda t: t.select("part").unique().sort("part"),
        lambda t: t.filter(price > 90_000).unique("l_tax", keep="last"),
        lambda t: t.filter(price > 90_000).sort("l_tax"),
        lambda t: t.sort("l_tax", descending=True).head(9),
        lambda t: t.group_by("l_tax").agg(col("part").n_unique(), price.max()).sort("l_tax"),
    ):
        expected = query(whole).to_arrow()
        assert query(table).to_arrow() == pa.table(query(table)) == expected
        assert query(table).collect().to_arrow() == expected


def test_shards_stay_on_their_workers_under_many_queries(client, folder, whole):
    table = dask.read(client, folder)
    for file in folder.glob("*/rows"):
        file.unlink()
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda days: tpch_verbs.q1(table, days).to_arrow(), range(60, 72)))
    assert answers == [tpch_verbs.q1(whole, days).to_arrow() for days in range(60, 72)]
    assert [len(each) for each in client.who_has(table._placement.shards).values()] == [1, 1]


def test_a_worker_may_hold_several_shards(client, folder, whole, monkeypatch):
    monkeypatch.setattr(placement, "workers", lambda client: sorted(client.nthreads()) * 2)
    query = tpch_verbs.q1(dask.read(client, folder))
    assert query.to_arrow() == tpch_verbs.q1(whole).to_arrow()
    assert "on each of 4 shard(s)" in query.explain()


@pytest.mark.parametrize("limit", [None] if DEVICE == "cpu" else [None, 20e6])
def test_many_rows_are_repartitioned_in_their_encodings(client, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(joins, "BROADCAST_BYTES", 0)
    n = np.arange(300_000 if DEVICE == "cpu" else 3_000_000)
    rows = pa.table({"n": n, "m": pa.array(n * 7 % len(n), mask=n % 11 == 0)})
    rows = rows.append_column("s", pa.array(n % 5000).cast(pa.string()))
    for index, half in enumerate([rows[: len(n) // 2], rows[len(n) // 2 :]]):
        pq.write_table(half, tmp_path / f"{index}.parquet")

    def query(t):
        pairs = t.join(t, left_on="m", right_on="n", how="left")
        return pairs.agg(
            (col("n") * col("m_right") % 1009).sum(), (col("s") < col("s_right")).sum()
        )

    sharded = query(dask.read(client, tmp_path, device=DEVICE, memory_limit=limit))
    assert sharded.to_arrow() == query(ge.table(rows, device="cpu")).to_arrow()


def test_a_query_leaves_only_the_shards_on_the_workers(client, folder):
    table = dask.read(client, folder, ["l_tax", "part"], "cpu")
    query = table.unique("l_tax").join(table.unique("part"), "part")
    gc.disable()
    try:
        assert len(query.to_arrow()) == 9
        while sum(client.run(lambda dask_worker: len(dask_worker.data)).values()) > 2:
            time.sleep(0.01)  # The test's timeout is the failure.
    finally:
        gc.enable()


def test_tables_of_two_clients_are_not_joined(cluster, client, folder):
    with distributed.Client(cluster, set_as_default=False) as other:
        ours, theirs = (dask.read(each, folder, ["l_tax"]) for each in (client, other))
        with refused(ValueError, "read with one Dask client"):
            ours.join(theirs, "l_tax", "semi").to_arrow()


def test_one_large_file_is_shared_out_by_row_groups(client, tmp_path):
    pq.write_table(pa.table({"n": range(2**21)}), tmp_path / "one", row_group_size=2**19)
    table = dask.read(client, tmp_path / "one")
    assert len(set(holders(table))) == 2
    assert table.agg(col("n").sum()).to_arrow()[0][0].as_py() == 2**20 * (2**21 - 1)


@pytest.mark.parametrize("rows", [0, 3])
def test_a_saved_table_keeps_its_encoding(client, tmp_path, rows):
    saved = ge.table({"n": pa.array(range(rows), pa.int8())}, {"n": ge.RunEnd}, "cpu")
    saved.save(tmp_path / "saved")
    table = dask.read(client, tmp_path / "saved")
    assert table.describe()["tree"] == saved.describe()["tree"]
    assert table.agg(ge.len()).to_arrow()[0][0].as_py() == rows


def test_a_workers_error_arrives_as_itself_and_the_table_still_works(client, folder):
    table = dask.read(client, folder, ["l_tax"])
    with refused(ZeroDivisionError, "l_tax"):
        table.agg((1 % col("l_tax")).sum()).to_arrow()
    with refused(KeyError, "did you mean 'l_tax'"):
        table.agg(col("l_taz").sum()).to_arrow()
    assert table.agg(ge.len()).to_arrow()[0][0].as_py() == 60_175


def test_bad_arguments_are_refused(client, folder):
    with refused(TypeError, "distributed.Client first"):
        dask.read(folder, client)
    with refused(FileNotFoundError, "no file matches"):
        dask.read(client, folder / "absent")
    with refused(RuntimeError, "there is no GPU cuda:99"):
        dask.read(client, folder, device="cuda:99")
    with refused(ValueError, "at least one column"):
        dask.read(client, folder, [])
    table = dask.read(client, folder, ["l_tax"])
    with refused(TypeError, "cannot be pickled"):
        pickle.dumps(table)
    client.cancel(table._placement.shards)
    with refused(ValueError, "has dropped this table's shards"):
        table.to_arrow()
    client.close()
    for use in (table.to_arrow, lambda: dask.read(client, folder)):
        with refused(ValueError, "client is closed"):
            use()


def test_a_dropped_table_and_a_failed_read_leave_the_workers(client, folder):
    table = dask.read(client, folder, ["l_tax"])
    with suppress(ZeroDivisionError):
        table.agg((1 % col("l_tax")).sum()).to_arrow()
    del table
    with open(folder / "part=x" / "rows", "r+b") as file:
        file.write(b"PAR1" + bytes(100))
    with refused(ValueError, "cannot read .*part=x"):
        dask.read(client, folder)
    gc.collect()  # `refused` holds the error in a cycle.
    while any(client.run(lambda dask_worker: len(dask_worker.data)).values()):
        time.sleep(0.01)  # The test's timeout is the failure.


def test_a_killed_workers_shards_are_rebuilt(client, folder, whole):
    table = dask.read(client, folder, device=DEVICE)
    assert len(set(holders(table))) == 2
    assert tpch_verbs.q1(table).to_arrow() == tpch_verbs.q1(whole).to_arrow()
    cheap = col("l_quantity") < 30
    derived, lost = table.filter(cheap).collect(), holders(table)[1]
    rates = ge.table({"part": ["1", "x"], "rate": [2, 3]}, device="cpu")
    joined = table.join(rates, "part").collect()
    before = joined.to_arrow()
    assert len(before) == len(whole.join(rates, "part").to_arrow())
    kill(client, lost)
    assert joined.to_arrow() == before
    assert tpch_verbs.q1(table).to_arrow() == tpch_verbs.q1(whole).to_arrow()
    assert tpch_verbs.q1(derived).to_arrow() == tpch_verbs.q1(whole.filter(cheap)).to_arrow()
    assert lost not in holders(table)


@pytest.mark.parametrize("is_noticed", [False, True])
def test_a_local_table_is_sent_again_if_its_worker_is_lost(client, folder, is_noticed):
    table = dask.read(client, folder, ["part"], "cpu")
    kill(client, lost := holders(table)[0])
    while is_noticed and lost in client.nthreads():
        time.sleep(0.01)
    joined = table.join(ge.table({"part": ["1"]}, device="cpu"), "part")
    assert len(joined.to_arrow()) == 15_100


def test_a_worker_that_was_restarted_at_its_old_address_counts_as_lost(client, folder):
    placed = dask.read(client, folder, ["part"], "cpu")._placement
    actual = placed.holders
    placed.holders = [holder._replace(identity="an earlier process") for holder in actual]
    assert tables._on_one(placed, lambda shard: len(shard.table()), 0) == 30_200
    assert placed.holders == actual


def _die_once(marker, shard):
    if not Path(marker).exists():
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return len(shard.table())


def test_a_shard_is_rebuilt_under_a_running_query_but_not_from_a_changed_file(client, folder):
    table = dask.read(client, folder, ["l_tax"])
    assert tables._on_one(table._placement, partial(_die_once, folder / ".died"), 0) == 30_200
    pq.write_table(lineitem.small().slice(0, 5), folder / "part=1" / "rows")
    kill(client, holders(table)[0])  # Unless the first has come back, no worker is left.
    with refused(ValueError, "part=1/rows is not the file that the table was read from"):
        table.agg(ge.len()).to_arrow()


def test_a_query_that_ends_its_worker_is_not_tried_for_ever(client, folder, monkeypatch):
    monkeypatch.setattr(placement, "ATTEMPTS", 1)
    table = dask.read(client, folder, ["l_tax"])
    with refused(RuntimeError, "workers were lost in each of 1 attempts"):
        tables._on_one(table._placement, lambda _: os.kill(os.getpid(), signal.SIGKILL), 0)
    assert table.agg(ge.len()).to_arrow()[0][0].as_py() == 60_175


def test_the_example_in_the_docs_runs(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = examples("docs/cluster.md")[0]
    started = "Client(n_workers=2, threads_per_worker=1)"
    assert started in example
    exec(example.replace(started, "client"), {"__name__": "__main__", "client": client})


def test_workers_read_through_the_clients_filesystem(client, folder):
    filesystem = pyarrow.fs.SubTreeFileSystem(str(folder), pyarrow.fs.LocalFileSystem())
    table = dask.read(client, "part=*", ["part"], "cpu", filesystem=filesystem)
    assert len(table) == len(ge.read(folder, [], "cpu"))
