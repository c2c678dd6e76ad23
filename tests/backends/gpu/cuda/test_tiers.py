"""Quick builds, and the full ones that threads make meanwhile. NVRTC runs, but no GPU."""

import signal
import subprocess
import sys
import threading

import pytest

import gpu_encodings as ge
from gpu_encodings.backends.gpu.cuda import compiler, tiers, workers
from gpu_encodings.core.errors import DeviceError

pytest.importorskip("cuda.core")
SOURCE = """extern "C" __global__ void put(int* out) {
#pragma unroll
  for (int i = 0; i < 64; ++i) out[i * i] = out[i] * i;
}"""
pytestmark = pytest.mark.skipif(not compiler.has_quick_build(SOURCE), reason="needs NVRTC 12.9")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_ENCODINGS_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_the_quick_build_does_not_wait_for_the_full_one_which_alone_is_cached(monkeypatch):
    may_finish, cubin = threading.Event(), compiler.cubin
    monkeypatch.setattr(compiler, "cubin", lambda *given: may_finish.wait() and cubin(*given))
    quick, task = tiers.code(SOURCE, "sm_90")
    assert quick.startswith(b"\x7fELF")
    assert not task.ended
    assert compiler.cached_cubin(SOURCE, "sm_90") is None
    may_finish.set()
    ge.wait_for_kernels()
    assert task.ended
    assert task.result() != quick
    assert tiers.code(SOURCE, "sm_90") == (task.result(), None)


def test_an_expected_kernel_is_built_once_and_fully_only_if_it_is_used(monkeypatch, folder):
    built, quick_cubin = [], compiler.quick_cubin
    monkeypatch.setattr(compiler, "quick_cubin", lambda *a: built.append(a) or quick_cubin(*a))
    tiers.expect(SOURCE, "sm_90")
    ge.wait_for_kernels()
    assert not list(folder.iterdir())
    assert tiers.code(SOURCE, "sm_90")[0].startswith(b"\x7fELF")
    ge.wait_for_kernels()
    tiers.expect(SOURCE, "sm_90")
    ge.wait_for_kernels()
    assert len(built) == 1


def test_a_wrong_source_is_reported_only_to_whoever_needs_it():
    tiers.expect("nonsense", "sm_90")
    ge.wait_for_kernels()
    with pytest.raises(DeviceError, match="does not compile"):
        tiers.code("nonsense", "sm_90")


def test_a_quick_build_is_made_by_a_child_process_and_survives_its_loss(monkeypatch):
    pool, here, compile_here = workers.Workers(), [], compiler._compile
    monkeypatch.setattr(
        compiler, "_compile", lambda *a, **k: here.append(a) or compile_here(*a, **k)
    )
    first = compiler.quick_cubin(SOURCE, "sm_90", pool)
    (worker,) = pool._idle
    worker._process.kill()
    worker._process.wait()
    assert compiler.quick_cubin(SOURCE, "sm_90", pool) == first
    assert not here
    pool.end()
    monkeypatch.setattr(sys, "executable", "/missing/python")
    assert compiler.quick_cubin(SOURCE, "sm_90", pool).startswith(b"\x7fELF")
    assert len(here) == 1


def test_the_tuner_gets_full_builds_at_once():
    with tiers.full_builds_only():
        assert tiers.code(SOURCE, "sm_90") == (compiler.cached_cubin(SOURCE, "sm_90"), None)


def test_without_room_for_a_thread_the_caller_makes_the_full_build(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(tiers._thread, "start_new_thread", refuse)
    _, task = tiers.code(SOURCE, "sm_90")
    assert task.result() == compiler.cached_cubin(SOURCE, "sm_90")


def script(ending):
    """Starts two builds. One begins, and only when the process has said that it is ending."""
    return f"""
import atexit, os, signal, sys, threading, time, pyarrow
pyarrow.set_cpu_count(1)
from gpu_encodings.backends.gpu.cuda import compiler, tiers
has_begun, is_ending, cubin = threading.Event(), threading.Event(), compiler.cubin
def slowly(*given):
    has_begun.set()
    while not tiers._builders.is_exiting:
        time.sleep(0.01)
    if is_ending.is_set():
        os.kill(os.getpid(), signal.SIGINT)
    return cubin(*given)
compiler.cubin = slowly
for number in range(2):
    tiers.code({SOURCE!r} + " " * number, "sm_90")
has_begun.wait()
{ending}
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", 0),
        ("is_ending.set()", 0),  # Ctrl-C comes during the wait at exit.
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("os.fork() and sys.exit(os.wait()[1])", 0),
    ],
)
def test_a_process_ends_once_the_builds_under_way_are_cached(folder, ending, status):
    done = subprocess.run([sys.executable, "-c", script(ending)], capture_output=True, timeout=60)
    assert done.returncode == status, done.stderr
    assert len(list(folder.iterdir())) == 1
