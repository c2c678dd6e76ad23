"""What the CuPy runtime does about kernels that are still being compiled."""

import contextvars
import itertools
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.core.errors import DeviceError
from gpu_encodings.core.process import threads
from tests.errors import refused
from tests.robustness import simulated

NAME = simulated.NAMES[0]
ROWS = np.arange(3000)


@pytest.mark.parametrize("fails", [False, True])
def test_a_launch_loads_the_full_build_once_it_is_ready(machine, fails):
    array, calls, tasks = ge.array(ROWS, ge.Plain, NAME), [], {}
    machine.code = lambda source: (source, tasks.setdefault(source, threads.Task()))
    machine.before_call = calls.append

    def loads():
        calls.clear()
        assert array.sum().as_py() == ROWS.sum()
        return calls.count("load")

    assert [loads(), loads()] == [1, 0]
    ((source, task),) = tasks.items()
    task.set_exception(DeviceError("does not compile")) if fails else task.set_result(source)
    task.ended.open()
    if fails:
        with refused(RuntimeError, "does not compile"):
            array.sum()
    # After a failure, the quick build goes on serving.
    assert [loads(), loads()] == [0 if fails else 1, 0]


def test_columns_compile_at_once_and_later_run_on_the_callers_thread(machine, monkeypatch):
    source = pa.table({name: ROWS.astype(name) for name in ("int16", "float32", "float64")})
    table = ge.table(source, dict.fromkeys(source.column_names, ge.Plain), NAME)
    query, together = (
        table.select(*(-col(name) for name in table)),
        threading.Barrier(3, timeout=60),
    )
    monkeypatch.setattr(threads, "thread_count", lambda: 3)

    def code(source):
        threads.note_long_wait()
        together.wait()
        return source, None

    machine.code, callers = code, set()
    first = query.collect()
    machine.code = lambda source: (source, None)
    machine.before_call = lambda _: callers.add(threading.get_ident())
    assert query.collect().to_arrow() == first.to_arrow()
    assert first.to_arrow()[0].to_pylist() == list(-ROWS)
    assert callers == {threading.get_ident()}


def test_ctrl_c_among_columns_leaves_later_kernels_free_to_compile():
    def is_interrupted(moment):
        events, usual = itertools.count(), sys.getprofile()

        def interrupt(frame, event, _):
            # Python looks for signals as a function begins, and after one in C returns.
            is_ours = frame.f_code.co_filename == threads.__file__
            if is_ours and event in ("call", "c_return") and next(events) == moment:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            threads.map_in_turn(abs, [1, 2, 3])
        except KeyboardInterrupt:
            threads.note_long_wait()
            return True
        finally:
            sys.setprofile(usual)
        return False

    moment = 0
    while contextvars.copy_context().run(is_interrupted, moment):
        moment += 1
    assert moment > 2


def test_a_large_download_comes_in_stages_after_the_work_before_it(machine, monkeypatch):
    array, kinds = ge.array(ROWS, ge.Plain, NAME), []
    monkeypatch.setattr(machine.module, "_STAGE_BYTES", 1001)
    machine.before_call = kinds.append
    with machine.stream(0):
        assert np.array_equal((array * 2).to_arrow(), ROWS * 2)
    assert kinds.count("copy") >= ROWS.nbytes // 1001
