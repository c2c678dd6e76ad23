"""What a forked child can do with what it inherits."""

import ctypes
import gc
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.core.errors import DeviceError
from gpu_encodings.core.process import forks
from gpu_encodings.encodings import plugins, registry
from gpu_encodings.encodings.compress import cascade
from tests.errors import refused
from tests.robustness import work

pytestmark = [
    pytest.mark.usefixtures("tiny_partitions"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
DATA = work.source()


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    assert status == 0, "the child hung" if status is None else f"the child's status is {status}"


def test_any_use_of_the_gpu_says_to_spawn(cuda, tmp_path):
    table = work.table(cuda.name)
    decoded, path = table["n"].canonicalize(), tmp_path / "saved"
    table.save(path)
    uses = [
        *(lambda query=query: query(table, DATA, 9) for query in work.QUERIES),
        table.to_arrow,
        table.agg(col("n").sum()).explain,
        lambda: table.to_device("cpu"),
        lambda: table.save(path),
        lambda: ge.read(path, device=cuda.name),
        lambda: ge.array([1], device="cuda"),
        lambda: decoded.__cuda_array_interface__,
        decoded.__dlpack__,
        decoded.__arrow_c_device_array__,
    ]

    def child():
        for use in uses:
            with refused(DeviceError, '"spawn"'):
                use()
        assert (len(table), table.schema) == (len(DATA), DATA.schema)

    in_child(child)
    work.total(table, DATA, 9)


def test_a_child_may_drop_what_it_inherits(cuda, tmp_path):
    pq.write_table(DATA, tmp_path / "table")
    tables = [work.table(cuda.name), ge.read(tmp_path / "table", None, cuda.name, 0)]
    tables.append(ge.table({"n": tables[0]["n"].canonicalize()}))

    def child():
        tables.clear()
        gc.collect()

    # The fork itself drops the other thread's mailbox.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work.total, tables[0], DATA, 9).result()
        in_child(child)
    assert tables[1].to_device("cpu").to_arrow() == DATA
    assert not forks._held


def test_the_cpu_works_whatever_locks_other_threads_held(machine):
    table, holding, done = work.table("cpu"), threading.Event(), threading.Event()
    locks = [devices._opening, cascade._ranking, plugins._discovering, registry._adding]

    def hold():
        with ExitStack() as stack:
            for lock in locks:
                stack.enter_context(lock)
            holding.set()
            done.wait()

    def child():
        for query in work.QUERIES:
            query(table.slice(), DATA, 9)
        work.total(ge.table(DATA, device="cpu"), DATA, 9)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        holding.wait()
        try:
            in_child(child)
        finally:
            done.set()


@pytest.fixture
def driver(monkeypatch):
    """One GPU, whose driver nothing has started."""
    library = mock.Mock()
    library.cuInit.return_value = 0
    library.cuDeviceGetCount = lambda count: setattr(count._obj, "value", 1)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    monkeypatch.setattr(forks, "_has_started", False)
    for name in ("driver", "_default"):
        monkeypatch.setattr(devices, name, getattr(devices, name).__wrapped__)
    return library


def no_default_device():
    with refused(DeviceError, '"spawn"'):
        ge.array([1])


def test_looking_for_a_gpu_starts_cuda(driver):
    work.total(work.table("cpu"), DATA, 9)
    driver.cuInit.assert_not_called()
    in_child(forks.check)
    assert devices.driver()[0] == 1
    in_child(no_default_device)


def test_cuda_that_another_library_started_is_not_taken_for_no_gpu(driver):
    driver.cuInit.return_value = 3
    in_child(no_default_device)


@pytest.mark.parametrize("status", [3, 999])
def test_a_driver_that_does_not_start_gives_a_warning_and_the_cpu(driver, status):
    driver.cuInit.return_value = status
    with pytest.warns(RuntimeWarning, match=f"does not start .error {status}.*doctor"):
        assert ge.array([1]).device == "cpu"


def test_a_long_load_leaves_the_start_method_open_and_no_thread():
    script = """
import multiprocessing, threading
import pyarrow as pa
import gpu_encodings as ge
ge.table(pa.table({"n": [1]}).to_reader(), device="cpu")
multiprocessing.set_start_method("spawn")
assert threading.active_count() == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
