"""Scans that are larger than the memory that they may use."""

import threading
import time
from concurrent.futures import CancelledError
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.api.scan import Files
from gpu_encodings.core.process.threads import parallel_map
from gpu_encodings.execution.passes import merging
from tests import spy
from tests.errors import refused
from tests.execution.scans.loads import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*too little free memory")


def written(path, rows, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=rows)
    return path


def test_a_file_larger_than_the_device_goes_through_it(tmp_path, kernel_device, loads):
    values = np.random.default_rng(0).integers(2**40, size=1 << 18)
    path = written(tmp_path / "a.parquet", 1 << 13, x=values)
    with spy.metered(kernel_device, capacity=values.nbytes // 2):
        query = ge.scan(path, device=kernel_device).filter(col("x") > 2**39).agg(col("x").sum())
        assert query.to_arrow()[0].to_pylist() == [values[values > 2**39].sum()]
    assert len(loads) >= 8


def test_batches_keep_to_a_memory_limit(tmp_path, kernel_device):
    values = np.random.default_rng(0).integers(2**40, size=1 << 18)
    path, limit = written(tmp_path / "a.parquet", 1 << 13, x=values), values.nbytes // 4
    scan = ge.scan(path, device=kernel_device, memory_limit=limit)
    with spy.metered(kernel_device) as memory:
        found = scan.filter(col("x") > 2**39).to_arrow()
    assert np.array_equal(found["x"], values[values > 2**39])
    assert 0 < memory.peak <= limit


def test_row_groups_with_gaps_between_them_keep_their_columns_in_step(tmp_path, kernel_device):
    # A nested column may be decoded apart from the flat ones.
    path = written(tmp_path / "a.parquet", 10, x=range(100), list=[[n] for n in range(100)])
    query = ge.scan(path, device=kernel_device).filter((col("x") < 2) | (col("x") > 97))
    assert "\n  kernels decode x\n  pyarrow decodes list (nested)\n" in query.explain()
    found = query.to_arrow()
    assert found.to_pydict() == {"x": [0, 1, 98, 99], "list": [[0], [1], [98], [99]]}


@pytest.fixture
def scan(tmp_path):
    path = written(tmp_path / "a.parquet", 10, x=range(100), y=[n * 7 % 31 for n in range(100)])
    return ge.scan(path, device="cpu", memory_limit=0)


def test_a_reader_is_one_batch_ahead_and_stops_when_it_is_dropped(scan, monkeypatch):
    begun, load, is_ahead = [], Files.load, threading.Event()

    def noting(files, columns, parts, **options):
        begun.extend(parts.tolist())
        if len(begun) == 2:
            is_ahead.set()
        return load(files, columns, parts, **options)

    monkeypatch.setattr(Files, "load", noting)
    assert "in 10 batches" in scan.explain()
    threads, reader = threading.active_count(), scan.to_reader()
    assert is_ahead.wait(30)
    del reader
    assert (begun, threading.active_count()) == ([0, 1], threads)


def test_partial_results_are_merged_on_the_way(scan, monkeypatch):
    table = scan.collect()
    monkeypatch.setattr(merging, "HOST_ROWS", 4)
    for query in (
        lambda rows: rows.group_by("y").agg(col("x").sum(), (col("x") % 3).n_unique()).sort("y"),
        lambda rows: rows.sort("y", descending=True).head(7),
    ):
        assert_same(query(scan).to_arrow(), query(table).to_arrow())


@pytest.mark.parametrize("limit", [None, 0])
def test_variances_and_means_that_need_a_second_pass_get_one(tmp_path, limit):
    columns = {"k": [0, 1] * 10, "near": 1e15 + np.arange(20.0), "vast": [1.7e308] * 20}
    path = written(tmp_path / "a.parquet", 5, **columns)
    scan = ge.scan(path, device="cpu", memory_limit=limit)
    found = scan.group_by("k").agg(col("near").var(), col("vast").mean()).to_arrow()
    assert found[1].to_pylist() == pytest.approx([110 / 3] * 2)
    assert found[2].to_pylist() == pytest.approx([1.7e308] * 2)


@pytest.mark.parametrize("total", [col("day").sum(), col("day").var(), col("text").mean()], ids=str)
def test_batches_refuse_the_aggregates_that_one_table_does(tmp_path, total):
    path = written(tmp_path / "a.parquet", 1, day=pa.array([1, 2], pa.date32()), text=["a", "b"])
    with refused(TypeError, "has no (sum|var|mean)"):
        ge.scan(path, device="cpu", memory_limit=0).agg(total).to_arrow()


def test_a_reader_may_be_dropped_by_a_thread_that_works_for_it(scan, monkeypatch):
    """The cycle collector runs on whichever thread allocates."""
    readers, load, is_held, is_dropped = [], Files.load, threading.Event(), threading.Event()

    def drop(_):
        is_held.wait(30)
        readers.clear()

    def dropping(files, columns, parts, **options):
        if parts[0]:
            with suppress(CancelledError):
                parallel_map(drop, [0, 1])
            is_dropped.set()
        return load(files, columns, parts, **options)

    monkeypatch.setattr(Files, "load", dropping)
    threads = set(threading.enumerate())
    readers.append(scan.to_reader())
    is_held.set()
    assert is_dropped.wait(10)
    # A thread that is still starting cannot be joined.
    deadline = time.monotonic() + 10
    while set(threading.enumerate()) - threads:
        assert time.monotonic() < deadline
        time.sleep(0.01)
