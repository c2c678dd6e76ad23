import threading

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.backends.policies.tables import Table
from gpu_encodings.cli.tuner import answers, rig
from gpu_encodings.cli.tuner.rig import Candidate, Rig
from tests.backends.policies.runtimes import IdleRuntime, ScriptedRuntime, install

ROW = "DecodePolicy/gathering"
USUAL, OTHER = Table().row(ROW).policy, ge.DecodePolicy(64, 1)


@pytest.fixture
def scripted(monkeypatch):
    backend = install(monkeypatch, ScriptedRuntime(float))
    return backend.runtime, Rig(backend, Table(), 2048)


def test_a_race_interleaves_policies_and_takes_turns_at_going_first(scripted):
    runtime, rig = scripted
    seen = []
    runtime.cost = lambda threads: seen.append(threads) or threads
    assert rig.check([Candidate(ROW, USUAL), Candidate(ROW, OTHER)]) == {}
    with ge.tuning(ge.DecodePolicy(32)):
        times = rig.race(ROW, [USUAL, OTHER, USUAL], 2)
    assert seen == [64, 128, 64, 64, 128] * 2
    assert np.array_equal(times[OTHER], np.full((2, 2), 64))
    assert not {"launch", "fill", "empty", "kernel"} & vars(runtime).keys()


def test_only_the_kernels_of_the_row_on_trial_are_timed(monkeypatch):
    class Timed(IdleRuntime):
        def timed(self, submit):
            submit()
            return lambda: submit.args[2] if submit.args[2:] else 0

    monkeypatch.setattr(answers, "are_equal", lambda *_: True)
    backend, row = install(monkeypatch, Timed()), "ReducePolicy/probing"
    bench, policy = Rig(backend, Table(), 2048), ge.ReducePolicy(96)
    assert bench.check([Candidate(row, policy)]) == {}
    assert set(bench.race(row, [policy], 1)[policy].flat) == {96}
    assert "ge_mark_keys" in {kernel.name for kernel, _, _ in backend.runtime.launches}


def test_a_kernel_that_writes_nothing_is_caught_though_memory_is_recycled(scripted):
    runtime, rig = scripted
    launch, empty, known = runtime.launch, runtime.empty, []
    rig.check([Candidate(ROW, OTHER), Candidate(ROW, USUAL)])  # Once compiled, jobs run in order.
    right = rig.data["dictionary8"].to_arrow().to_numpy()

    def recycled(size, dtype):
        buffer = empty(size, dtype)
        if buffer.nbytes == right.nbytes:
            known.append(runtime.write(buffer, right.view(dtype)))
        return buffer

    runtime.empty = recycled
    runtime.launch = lambda *given: given[2] == OTHER.threads or launch(*given)
    faults = rig.check([Candidate(ROW, USUAL), Candidate(ROW, OTHER)])
    assert known
    assert faults == {Candidate(ROW, OTHER): "dictionary of 2^8 gives a wrong answer"}


def test_kernels_are_compiled_side_by_side_and_a_failure_costs_one_candidate(monkeypatch):
    both = threading.Barrier(2, timeout=20)

    class Compiling(IdleRuntime):
        def _compile(self, source, name):
            if "ge_decode, 64" in source:
                both.wait()
                raise RuntimeError("no room")
            return super()._compile(source, name)

    monkeypatch.setattr(rig, "thread_count", lambda: 2)
    monkeypatch.setattr(answers, "are_equal", lambda *_: True)
    bench = Rig(install(monkeypatch, Compiling()), Table(), 2048)
    ((candidate, fault),) = bench.check([Candidate(ROW, OTHER), Candidate(ROW, USUAL)]).items()
    assert candidate.policy == OTHER
    assert fault.endswith("does not compile: no room")


@pytest.mark.parametrize("other", [[1, None, 4], [1, 2, 3], [3, None, 1], [1, None]])
def test_answers_differ_by_value_null_order_and_length(other):
    def column(values):
        return [ge.array(pa.array(values, pa.int64()), device="cpu")]

    assert answers.are_equal(column([1, None, 3]), column([1, None, 3]))
    assert not answers.are_equal(column([1, None, 3]), column(other))


def test_groups_may_come_in_any_order():
    one, other = (ge.table({"k": k, "v": k}, device="cpu") for k in ([1, 2], [2, 1]))
    assert answers.are_equal(answers.columns(one, False), answers.columns(other, False))
    assert not answers.are_equal(answers.columns(one, True), answers.columns(other, True))
