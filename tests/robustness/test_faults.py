"""Each CUDA call of some work fails in turn, or Ctrl-C arrives there."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.primitives import encode
from gpu_encodings.core.errors import DeviceError
from gpu_encodings.core.process import threads
from gpu_encodings.encodings import sampling
from gpu_encodings.execution import slicing
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.execution.loading import table_loader as loading
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from gpu_encodings.io.files import pieces
from tests.errors import refused
from tests.robustness import simulated, work
from tests.robustness.simulated import NO_MEMORY, CudaError, PoolError, calling

pytestmark = pytest.mark.usefixtures("tiny_partitions")
DEVICE, DATA = simulated.NAMES[1], work.source()
SHORTAGES = "allocate", "pin", "load"


def failing(kind):
    if kind == "allocate":
        raise PoolError
    raise CudaError(NO_MEMORY if kind in SHORTAGES else simulated.LAUNCH_FAILED)


_interrupts = []


def interrupting(_kind):
    """A real signal. If this is a worker, the main thread takes it while it waits for that."""
    main = threading.main_thread()
    _interrupts.append(KeyboardInterrupt)
    while _interrupts:
        doing = sys._current_frames()[main.ident].f_code.co_name
        if doing in ("interrupting", "wait", "finish"):
            signal.pthread_kill(main.ident, signal.SIGINT)
        time.sleep(0.0005)


@pytest.fixture(params=[failing, interrupting])
def fault(request):
    def handle(*_):
        if _interrupts:
            raise _interrupts.pop()

    usual = signal.signal(signal.SIGINT, handle)
    yield request.param
    signal.signal(signal.SIGINT, usual)


def sweep(machine, fault, run, after=lambda: None):
    """`run` checks its own result, if it gets one."""
    runtime = devices.resolve(DEVICE).runtime

    def forget():
        vars(runtime._local).clear()  # The mailbox, so that making it can fail too.

    run()
    forget()
    level, alive = machine.live_bytes(), set(threading.enumerate())
    for number in itertools.count():
        calls, struck = itertools.count(), []

        def hook(kind, calls=calls, struck=struck, number=number):
            # A wait fails only if the device is lost.
            if (kind != "wait" or fault is interrupting) and next(calls) == number:
                struck.append(kind)
                fault(kind)

        try:
            with calling(machine, hook):
                run()
        except BaseException as error:
            if fault is interrupting:
                expected = KeyboardInterrupt
            else:
                assert isinstance(error, ge.Error), (number, struck)  # noqa: PT017
                expected = MemoryError if struck[0] in SHORTAGES else ge.Error
            assert isinstance(error, expected), (number, struck)  # noqa: PT017
            # Even while the error is held.
            assert not machine.queued(), (number, struck)
            assert set(threading.enumerate()) <= alive, (number, struck)
        else:
            # Only a shortage of memory can be worked around.
            assert not struck or (fault is failing and struck[0] in SHORTAGES), (number, struck)
        assert machine.thread.device == 0
        after()
        forget()
        assert machine.live_bytes() == level, (number, struck)
        if not struck:
            assert number > 2
            return


@pytest.mark.parametrize("query", work.QUERIES)
def test_a_query_fails_cleanly_at_any_call(machine, fault, query):
    table = work.table(DEVICE)
    work.total(table, DATA, 9)
    # A slice has no descriptors or codes yet.
    sweep(machine, fault, lambda: query(table.slice(), DATA, 9), lambda: work.total(table, DATA, 9))


def test_passes_fail_cleanly_at_any_call(machine, monkeypatch, tmp_path):
    """Each of two passes overflows, and their results are stored."""
    monkeypatch.setattr(slicing, "LEAST_ROWS", 1024)
    work.table("cpu").save(tmp_path / "saved")
    table = ge.read(tmp_path / "saved", device=DEVICE, memory_limit=20_000)
    assert "2 passes" in table.group_by("sparse").agg(col("n").sum()).explain()
    sweep(machine, failing, lambda: work.hashed_groups(table.slice(), DATA, 1000))


EXPORTS = {
    "encoded": lambda table: table["n"].to_arrow(encoded=True),
    "moved": lambda table: table.to_device(simulated.NAMES[0]),
    "reader": lambda table: table.select("n").to_reader().read_all(),
    "device array": lambda table: table["n"].__arrow_c_device_array__(),
    "tensor": lambda table: table["n"].canonicalize().__dlpack__(copy=True),
    "matrix": lambda table: table.select("n", again="n").to_tensor(),
    "appended": lambda table: ge.concat([table.select("n").collect()] * 2),
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_an_export_fails_cleanly_at_any_call(machine, fault, export):
    table = work.table(DEVICE)
    sweep(machine, fault, lambda: export(table.slice()))
    assert table.to_arrow() == DATA


def test_an_expansion_fails_cleanly_at_any_call(machine, fault):
    table = ge.table(DATA, {"n": ge.Zstd}, DEVICE)
    sweep(machine, fault, lambda: work.total(table.slice(), DATA, 9))


def test_a_save_that_fails_leaves_the_old_file_and_no_other(machine, fault, tmp_path):
    table, path = work.table(DEVICE), tmp_path / "saved"

    def is_whole():
        assert os.listdir(tmp_path) == ["saved"]
        assert ge.read(path, device="cpu").to_arrow() == DATA

    sweep(machine, fault, lambda: table.save(path), is_whole)


@pytest.mark.parametrize("limit", [None, 2000])
@pytest.mark.parametrize("kind", ["parquet", "saved"])
def test_a_load_fails_cleanly_at_any_call(machine, fault, tmp_path, monkeypatch, kind, limit):
    # The reader's threads are then still at work when a partition fails.
    monkeypatch.setattr(pieces, "PIECE_ROWS", 1024)
    monkeypatch.setattr(loading, "PENDING_BYTES", 0)
    # Kernels that decode Parquet make many calls, and each call costs a load.
    rows = 40 if (kind, limit) == ("parquet", None) else 3100
    path, data = tmp_path / "table", work.source(rows).select(["n", "word"])
    if kind == "parquet":
        pq.write_table(data, path, row_group_size=1024)
    else:
        ge.table(data, device="cpu").save(path)
    sweep(machine, fault, lambda: ge.read(path, device=DEVICE, memory_limit=limit))
    assert ge.read(path, device=DEVICE, memory_limit=limit).to_device("cpu").to_arrow() == data


def test_encoding_on_the_device_fails_cleanly_at_any_call(machine, monkeypatch):
    rows = sampling.SAMPLE_ROWS + 1024
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", rows)
    monkeypatch.setattr(encode, "UPLOAD_ROWS", rows)
    sweep(machine, failing, lambda: ge.array(np.arange(rows) % 8, ge.BitPacked, DEVICE))


@pytest.mark.parametrize(
    ("kind", "error", "builtin", "message"),
    [
        ("allocate", CudaError(NO_MEMORY), MemoryError, "no room for .* more bytes"),
        ("allocate", MemoryError(), MemoryError, "no room for .* more bytes"),
        ("allocate", CudaError(700), DeviceError, "cuda:1 failed .*700"),
        ("pin", CudaError(NO_MEMORY), MemoryError, "the host cannot pin"),
        ("load", CudaError(NO_MEMORY), MemoryError, "no room for this work"),
        ("load", CudaError(209), DeviceError, "cuda:1 failed .*209"),
        ("wait", CudaError(700), DeviceError, "needs a new process"),
    ],
)
def test_an_error_of_cuda_is_named(machine, kind, error, builtin, message):
    table = work.table(DEVICE)

    def hook(called):
        if called == kind:
            machine.drain()
            raise error

    with calling(machine, hook), refused(builtin, message):
        work.total(table, DATA, 9)
    work.total(table, DATA, 9)


@contextmanager
def interrupt_at_call(machine, number):
    """Python takes a signal as a function begins or resumes. These count while work is queued."""
    calls = itertools.count()

    def trace(frame, _event, _argument):
        is_ours = "gpu_encodings" in frame.f_globals["__name__"]
        is_counted = (is_ours or frame.f_globals["__name__"] == "contextlib") and machine.queued()
        if is_counted and next(calls) == number:
            raise KeyboardInterrupt

    usual = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(usual)


def test_an_interrupted_kernel_never_reaches_the_next_query(machine):
    table, held = work.table(DEVICE), []
    work.refusal(table, DATA, 0)
    for number in itertools.count():
        try:
            with interrupt_at_call(machine, number):
                work.refusal(table, DATA, 0)
        except KeyboardInterrupt as interrupt:
            held.append(interrupt)  # As an interactive session does.
        else:
            break
        work.refusal(table, DATA, 1)
        assert not machine.queued()
    assert len(held) > 2


def test_a_reduce_that_stops_between_launches_leaves_its_ticket_at_zero(machine):
    numbers = np.concatenate([np.arange(1024) % 4, np.arange(1024) * 2**40])
    parts = [ge.array(each, ge.BitPacked, DEVICE)._column for each in np.split(numbers, 2)]
    column = type(parts[0])(parts[0].logical, [c.partitions[0] for c in parts], 0, len(numbers))
    array = ge.Array(column, devices.resolve(DEVICE))
    launches = itertools.count()
    with (
        calling(machine, lambda kind: kind == "launch" and next(launches) and failing(kind)),
        refused(RuntimeError, "failed"),
    ):
        array.sum()
    with machine.stream(1):
        assert array.sum().as_py() == numbers.sum()


def test_ctrl_c_stops_a_load_without_reading_the_rest():
    read, alive = [], set(threading.enumerate())

    def batches():
        for number in range(10_000):
            read.append(number)
            if number == 3:
                signal.raise_signal(signal.SIGINT)
            yield from DATA.to_batches()

    with pytest.raises(KeyboardInterrupt):
        ge.table(pa.RecordBatchReader.from_batches(DATA.schema, batches()), device="cpu")
    assert len(read) == 4
    assert set(threading.enumerate()) <= alive


def test_an_error_stops_the_pools_within_a_pool():
    begun, done = threading.Event(), []

    def step(number):
        begun.set()
        while not threads._pools.get()[0].is_stopped:
            time.sleep(0.001)
        done.append(number)

    def interrupted():
        with threads.worker_pool(1) as pool:
            pool.submit(threads.parallel_map, step, range(1000))
            begun.wait()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert 0 < len(done) <= threads.thread_count()


def test_ctrl_c_at_any_moment_leaves_no_pool_stuck():
    script = """
import random, signal, threading, time
from gpu_encodings.core.process.threads import parallel_map, worker_pool

def interrupt(*_):
    if armed:
        raise armed.pop()

signal.signal(signal.SIGALRM, interrupt)
for _ in range(400):
    try:
        armed = [KeyboardInterrupt]
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-3))
        assert parallel_map(abs, range(20)) == list(range(20))
        armed.clear()
    except KeyboardInterrupt:
        pass
signal.setitimer(signal.ITIMER_REAL, 0)
while threading.active_count() > 1:
    time.sleep(0.001)
# Nor does a pool that is still open keep the process from ending.
block = worker_pool(1)
block.__enter__().submit(int).result()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_a_tiny_load_starts_no_thread_and_ignores_the_callers_context(monkeypatch):
    seen, encode_ = [], ColumnLoader.from_arrow

    def watch(loader, data):
        seen.append((threading.current_thread(), np.geterr()["over"]))
        return encode_(loader, data)

    monkeypatch.setattr(ColumnLoader, "from_arrow", watch)
    with np.errstate(over="raise"):
        assert ge.array([3, 4], device="cpu").sum().as_py() == 7
    assert seen == [(threading.current_thread(), "warn")]


def test_work_is_done_where_no_more_threads_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert threads.parallel_map(abs, range(-9, 0)) == list(range(9, 0, -1))


def test_a_gpu_that_is_full_at_any_allocation_recovers(gpu):
    import cupy

    table, pool = work.table(gpu), cupy.get_default_memory_pool()
    for query in work.QUERIES:
        query(table.slice(), DATA, 9)
        level = pool.used_bytes()
        for number in itertools.count():
            calls = itertools.count()

            # Thrust's callback leaves any error but the pool's to pytest, which keeps its frames.
            sorts = query in (work.ordered, work.windowed)
            allocator = cupy.cuda.Memory if number % 2 and not sorts else pool.malloc

            def allocate(size, calls=calls, number=number, allocator=allocator):
                # CUDA itself refuses this much, whether or not a pool asks for it.
                return allocator(1 << 42) if next(calls) == number else pool.malloc(size)

            try:
                with cupy.cuda.using_allocator(allocate):
                    query(table.slice(), DATA, 9)
            except MemoryError as error:
                assert isinstance(error, ge.Error)  # noqa: PT017
            query(table.slice(), DATA, 9)
            assert pool.used_bytes() <= level
            if next(calls) <= number:
                break
