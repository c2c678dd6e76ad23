"""The child processes that run NVRTC."""

import marshal
import os
import time

import pytest

from gpu_encodings.backends.gpu.cuda import workers

pytest.importorskip("cuda.core")
SOURCE = 'extern "C" __global__ void put(int* out) { *out = 1; }'
OPTIONS = [b"-arch=sm_90"]


@pytest.fixture
def pool():
    pool = workers.Workers()
    yield pool
    pool.end()


def exists(process):
    """A zombie does too."""
    try:
        os.kill(process.pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_one_worker_serves_sources_in_turn_even_after_a_wrong_one(pool):
    assert pool.cubin("nonsense", OPTIONS) is None
    (worker,) = pool._idle
    assert pool.cubin(SOURCE, OPTIONS).startswith(b"\x7fELF")
    assert pool._idle == [worker]
    pool.end()
    assert not exists(worker._process)


def test_an_idle_worker_ends_and_leaves_no_zombie(pool, monkeypatch, tmp_path):
    impatient = tmp_path / "worker.py"
    impatient.write_text(workers._PROGRAM.read_text().replace("SECONDS = 60", "SECONDS = 0"))
    monkeypatch.setattr(workers, "_PROGRAM", impatient)
    worker, deadline = workers._Worker(), time.monotonic() + 30
    while exists(worker._process) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not exists(worker._process)
    worker.end()


def test_an_answer_to_another_request_is_never_taken(pool):
    pool.cubin(SOURCE, OPTIONS)
    (worker,) = pool._idle
    marshal.dump((SOURCE.encode(), OPTIONS), worker._process.stdin)
    assert pool.cubin(SOURCE.replace("1", "2"), OPTIONS) is None
    assert not exists(worker._process)


def test_a_library_that_cannot_be_found_leaves_the_build_to_the_caller(pool, monkeypatch):
    def not_found():
        raise RuntimeError("no NVRTC")

    monkeypatch.setattr(workers, "_library", not_found)
    assert pool.cubin(SOURCE, OPTIONS) is None
