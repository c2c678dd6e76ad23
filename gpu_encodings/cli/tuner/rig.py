"""Runs jobs on one device under candidate policies: compiles them, checks them and times them.

It stands in for some of the runtime's methods meanwhile, so nothing else may use that device.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda.runtime import Kernel, Runtime
from gpu_encodings.backends.gpu.cuda.tiers import full_builds_only
from gpu_encodings.backends.policies.environment import trial
from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.backends.policies.tables import Row, Table
from gpu_encodings.cli.tuner import answers
from gpu_encodings.cli.tuner.data import Data
from gpu_encodings.cli.tuner.jobs import Call, Job
from gpu_encodings.cli.tuner.workloads import JOBS
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import Error
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.core.process.threads import thread_count, worker_pool

_POISON = 0xA5


class Candidate(NamedTuple):
    row: str
    policy: Policy


class _NotCompiledError(Exception):
    """Stops a job at a kernel that it would have to wait for. Holds its source and its name."""


@contextmanager
def _standing_in(runtime: Runtime, **methods: Callable[..., Any]) -> Iterator[None]:
    """On the instance, so that an ordinary launch pays nothing for it."""
    members = vars(runtime)
    hidden = {name: members[name] for name in methods if name in members}
    try:
        members.update(methods)
        yield
    finally:
        for name in methods:
            members.pop(name, None)
        members.update(hidden)


class Rig:
    """`table` gives the expected answers, and every policy but the one on trial.

    `pulse` is called between pieces of work, and may raise to stop them.
    """

    def __init__(
        self,
        backend: CudaBackend,
        table: Table,
        rows: int,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        self._runtime = backend.runtime
        self._table = table
        self._pulse = pulse
        self.data = Data(backend, rows)
        self._calls: dict[Job, Call] = {}

    def check(self, candidates: Sequence[Candidate]) -> dict[Candidate, str]:
        """Compiles all that the candidates need, in parallel. Returns why some are unfit.

        A job runs until it needs a new kernel, and starts again once that is compiled. So only one
        job's results are in memory at a time, and exactly the right kernels are found.
        """
        self._bind([job for each in candidates for job in JOBS[each.row]])
        ready = deque((each, job) for each in candidates for job in JOBS[each.row])
        waiting: dict[Future[Kernel], list[tuple[Candidate, Job]]] = {}
        compiling: dict[str, Future[Kernel]] = {}
        faults: dict[Candidate, str] = {}
        runtime, kernel = self._runtime, self._runtime.kernel

        def if_compiled(source: str, name: str) -> Kernel:
            if not runtime.has_kernel(source):
                raise _NotCompiledError(source, name)
            return kernel(source, name)

        def compile_(source: str, name: str) -> Kernel:
            with runtime.activate(), full_builds_only():
                return kernel(source, name)

        with worker_pool(thread_count()) as pool, _standing_in(runtime, kernel=if_compiled):
            while ready or waiting:
                self._pulse()
                if not ready:
                    for done in wait(waiting, 0.2, FIRST_COMPLETED).done:
                        for candidate, job in waiting.pop(done):
                            if error := done.exception():
                                faults[candidate] = f"{job.title} does not compile: {error}"
                            else:
                                ready.append((candidate, job))
                    continue
                candidate, job = ready.popleft()
                try:
                    if candidate not in faults and (fault := self._fault(candidate, job)):
                        faults[candidate] = f"{job.title} {fault}"
                except _NotCompiledError as missing:
                    source, name = missing.args
                    if source not in compiling:
                        compiling[source] = pool.submit(compile_, source, name)
                    waiting.setdefault(compiling[source], []).append((candidate, job))
        return faults

    def race(self, row: str, policies: Sequence[Policy], rounds: int) -> Mapping[Policy, NDArray]:
        """Each policy's device time in ms, by job and round. All have passed `check`."""
        order = deque(dict.fromkeys(policies))
        times = {policy: np.empty((len(JOBS[row]), rounds)) for policy in order}
        for index, job in enumerate(JOBS[row]):
            # Whichever went first would otherwise meet another job's data in the cache.
            self._time(Candidate(row, order[-1]), job)
            for turn in range(rounds):
                self._pulse()
                for policy in order:
                    times[policy][index, turn] = self._time(Candidate(row, policy), job)
                order.rotate()
        return times

    def _bind(self, jobs: Sequence[Job]) -> None:
        self.data.prepare(name for job in jobs for name in job.columns)
        for job in jobs:
            if job not in self._calls:
                self._calls[job] = job.bind(*(self.data[name] for name in job.columns))

    def _with(self, candidate: Candidate) -> Table:
        return self._table.with_rows({candidate.row: Row(candidate.policy)})

    def _fault(self, candidate: Candidate, job: Job) -> str | None:
        runtime = self._runtime
        empty = self._runtime.empty
        call = self._calls[job]

        def poisoned(size: int, dtype: np.dtype[Any]) -> DeviceBuffer:
            # Recycled memory may hold the right answer, where a kernel has failed to write it.
            buffer = empty(size, dtype)
            runtime.fill(buffer, _POISON)
            return buffer

        try:
            with trial(self._with(candidate)) as reached, _standing_in(runtime, empty=poisoned):
                answer = call()
            if candidate.row not in reached:
                return f"does not use this row at {self.data.rows:,} rows"
            with trial(self._table):
                found, expected = (answers.columns(x, job.is_ordered) for x in (answer, call()))
                return None if answers.are_equal(found, expected) else "gives a wrong answer"
        except MemoryError:
            raise
        except Error as error:
            return f"fails: {error}"

    def _time(self, candidate: Candidate, job: Job) -> float:
        """Only work under the row on trial counts. A job's other kernels would hide a gain."""
        runtime = self._runtime
        readings: list[Callable[[], float]] = []

        def timing(submit: Callable[..., None], *given: object) -> None:
            if reached[-1:] == [candidate.row]:
                readings.append(runtime.timed(partial(submit, *given)))
            else:
                submit(*given)

        launch, fill = partial(timing, runtime.launch), partial(timing, runtime.fill)
        timed = _standing_in(runtime, launch=launch, fill=fill)
        with trial(self._with(candidate)) as reached, timed:
            self._calls[job]()
        with runtime.activate():
            runtime.synchronize()
            return sum(read() for read in readings)
