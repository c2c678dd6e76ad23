"""Threads, their streams, and the current device."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.primitives import spans
from tests.robustness import simulated, work
from tests.robustness.simulated import calling
from tests.spy import metered, watching, without_kernels

pytestmark = pytest.mark.usefixtures("tiny_partitions")
DATA, THREADS = work.source(), 8


@pytest.fixture
def no_kernels(cuda, monkeypatch, tmp_path):
    monkeypatch.setenv("GPU_ENCODINGS_CACHE_DIR", str(tmp_path))
    with without_kernels(cuda.name):
        yield


@pytest.mark.usefixtures("no_kernels")
def test_threads_may_all_make_the_first_call(cuda):
    table, start = work.table(cuda.name), threading.Barrier(THREADS)

    def run(number):
        with cuda.stream():
            start.wait()
            for query in work.QUERIES:
                query(table, DATA, 600 + number)

    with watching(cuda.name) as calls, ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))
    assert len(calls.compiled) == len(set(calls.compiled)) > len(work.QUERIES)


def test_a_thread_may_change_streams_and_hand_results_on(cuda):
    with cuda.stream():
        table = work.table(cuda.name)
    for query in work.QUERIES:
        with cuda.stream():
            kept = table.filter(col("n") < 1000).collect()
        with cuda.stream():
            query(table, DATA, 9)
        assert len(kept) == len(DATA)
    with cuda.stream():
        decoded = table["n"].canonicalize()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(decoded.to_arrow).result() == DATA["n"]


def test_a_thread_that_ends_leaves_no_memory(cuda):
    table = work.table(cuda.name)
    work.total(table, DATA, 9)
    level = cuda.live_bytes()
    for _ in range(3):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work.total, table, DATA, 9).result()
    assert cuda.live_bytes() <= level


def everything(device, folder):
    pq.write_table(DATA, folder / "parquet")
    table = work.table(device)
    table.save(folder / "saved")
    for query in work.QUERIES:
        query(table, DATA, 9)
    table.agg(col("n").sum()).explain()
    assert table.to_device("cpu").to_device(device).to_arrow() == DATA
    for name in ("parquet", "saved"):
        for limit in (None, 2000):
            assert ge.read(folder / name, None, device, limit).to_device("cpu").to_arrow() == DATA


@pytest.mark.parametrize("index", [0, 1])
def test_work_goes_only_to_the_named_device_and_the_callers_stream_for_it(machine, tmp_path, index):
    machine.thread.device = 1 - index
    with machine.stream(index) as own, machine.stream(1 - index):
        everything(simulated.NAMES[index], tmp_path)
    assert machine.used == {(index, own.ptr)}
    assert machine.thread.device == 1 - index


def test_a_table_spills_as_it_moves_between_gpus(machine):
    table = work.table(simulated.NAMES[0])
    with metered(simulated.NAMES[1], 2000):
        moved = table.to_device(simulated.NAMES[1])
    del table
    assert 0 < sum(moved.describe()["host_bytes"].to_pylist()) < moved.nbytes
    assert moved.to_device("cpu").to_arrow() == DATA


def test_each_gpu_works_whichever_is_current(gpu, tmp_path):
    import cupy

    count = devices.driver()[0]
    for index in range(min(count, 2)):
        other = (index + 1) % count
        with cupy.cuda.Device(other), cupy.cuda.Stream(non_blocking=True):
            everything(f"cuda:{index}", tmp_path)
            assert cupy.cuda.runtime.getDevice() == other


def test_a_thread_waits_for_no_stream_but_its_own(machine):
    table, stalled, go_on = work.table(simulated.NAMES[1]), threading.Event(), threading.Event()
    work.total(table, DATA, 9)

    def stall(kind):
        is_worker = threading.current_thread() is not threading.main_thread()
        if kind == "wait" and is_worker and not machine.queued()[0].addresses:
            stalled.set()
            go_on.wait()

    def query():
        with machine.stream(1):
            work.total(table, DATA, 500)

    with calling(machine, stall), ThreadPoolExecutor(1) as pool:
        slow = pool.submit(query)
        try:
            assert stalled.wait(60)
            query()
            assert len(machine.queued()) == 1
        finally:
            go_on.set()
        slow.result()


def test_descriptors_may_be_evicted_under_another_threads_kernel(machine):
    table = work.table(simulated.NAMES[1])
    work.total(table, DATA, 9)

    def evict(kind):
        if kind == "wait":
            with ThreadPoolExecutor(1) as pool:
                pool.submit(spans._built.clear).result()
            assert machine.live_bytes() >= level

    level = machine.live_bytes()
    with calling(machine, evict):
        work.total(table, DATA, 9)
    assert machine.live_bytes() < level


def test_a_table_takes_its_descriptors_and_codes_with_it(machine):
    work.ordered(work.table(simulated.NAMES[1]), DATA, 9)  # For what the runtime keeps.
    spans._without_inputs.cache_clear()  # Its descriptors are of no table.
    level, table = machine.live_bytes(), work.table(simulated.NAMES[1])
    for query in work.QUERIES:
        query(table, DATA, 9)
    del table
    spans._without_inputs.cache_clear()
    assert machine.live_bytes() == level
