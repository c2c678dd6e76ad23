"""All of TPC-H on two worker processes gives DuckDB's answers. With a GPU, they share it."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial

import distributed
import pyarrow.parquet as pq
import pytest

from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from gpu_encodings.engines import dask
from gpu_encodings.engines.dask import fragments, joins, parcels, placement
from tests import lineitem
from tests.engines.dask.test_cluster import DEVICE, OPTIONS, holders, kill

duckdb = pytest.importorskip("duckdb")
pytestmark = pytest.mark.xdist_group("sharded TPC-H")
# Queries are submitted at once, so that their kernels compile at once.
THREADS = max(len(os.sched_getaffinity(0)) // 2, 1) if DEVICE != "cpu" else 2
# At this scale, the larger tables are then repartitioned and travel encoded, as real ones would.
FEW_ROWS, BROADCAST_BYTES = 10_000, 20_000


def scale_down():
    fragments.HOST_ROWS = parcels.FEW_ROWS = FEW_ROWS


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(joins, "BROADCAST_BYTES", BROADCAST_BYTES)
    monkeypatch.setattr(joins, "MOST_BROADCAST_BYTES", BROADCAST_BYTES)
    monkeypatch.setattr(fragments, "HOST_ROWS", FEW_ROWS)
    with (
        distributed.LocalCluster(n_workers=2, **OPTIONS | {"threads_per_worker": THREADS}) as two,
        distributed.Client(two, set_as_default=False) as client,
    ):
        client.run(scale_down)
        yield client


@pytest.fixture
def both(client, tmp_path):
    from tests.engines.duckdb.reference import Both

    data = {name: pq.read_table(lineitem.path(0.01, name)) for name in TABLES}
    both = Both({"region": data["region"]})  # This one stays on the client.

    def read(name):
        half = len(data[name]) // 2
        for index, rows in enumerate([data[name][:half], data[name][half:]]):
            pq.write_table(rows, tmp_path / f"{name}{index}.parquet")
        return dask.read(client, tmp_path / f"{name}?.parquet", device=DEVICE)

    names = [name for name in TABLES if name != "region"]
    with ThreadPoolExecutor(THREADS) as pool:
        both.tables.update(zip(names, pool.map(read, names), strict=True))
    both.data = data
    return both


def check(both, number):
    own = copy(both)
    with duckdb.connect(config={"threads": 1}) as own.connection:
        for name, rows in both.data.items():
            own.connection.register(name, rows)
        assert own.check(QUERIES[number], strict=True, ordered=True).num_rows


def test_the_answers_are_duckdbs_though_a_worker_is_killed_midway(both, client, monkeypatch):
    (lost, _), attempts = holders(both.tables["lineitem"]), []
    submit, results = placement.Attempt.submit, placement.Attempt.results
    assert "are repartitioned by l_orderkey among 2" in both.explain(QUERIES[9])

    def counted(attempt, *arguments):
        attempts.append(attempt)
        return submit(attempt, *arguments)

    def killing(attempt, futures):
        """Strikes once the doomed worker holds rows that others have sent it."""
        found = results(attempt, futures)
        if attempts.count(attempt) > 20 and doomed.acquire(blocking=False):
            kill(client, lost)
        return found

    with ThreadPoolExecutor(min(2 * THREADS, len(QUERIES))) as pool:
        list(pool.map(partial(check, both), QUERIES))
        doomed = threading.Lock()
        monkeypatch.setattr(placement.Attempt, "submit", counted)
        monkeypatch.setattr(placement.Attempt, "results", killing)
        list(pool.map(partial(check, both), QUERIES))
    assert len(set(attempts)) > len(QUERIES)
    assert lost not in holders(both.tables["lineitem"])
