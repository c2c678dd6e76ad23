"""Finds the kernels that a query will need, so that they compile at once and not in turn.

Each step is planned from the results of those before it. So while one kernel compiles, the rest of
the plan is rehearsed on a stand-in for the device, with guesses for those results. A wrong guess
only compiles a kernel in vain, and the rehearsal is repeated as real results arrive.

Nothing made up can reach an answer. The stand-in cannot write to the device, and it is given
copies of the `Column` objects, since those are the keys under which work on them is remembered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from functools import cache
from typing import Self, TypeVar
from weakref import WeakKeyDictionary, ref

import pyarrow as pa

from gpu_encodings.backends.devices import CPU
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda import tiers
from gpu_encodings.backends.gpu.stand_in import CannotGuessError, StandInBackend
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column
from gpu_encodings.core.process.threads import thread_count
from gpu_encodings.execution import canonical
from gpu_encodings.execution.batches import Batch, Joined
from gpu_encodings.execution.plan_runner import Result, Run
from gpu_encodings.plan.expressions import uses
from gpu_encodings.plan.logical.nodes import Node, Scan
from gpu_encodings.plan.logical.pipelines import Materialise, Pipeline, Schedule, Task
from gpu_encodings.plan.logical.rewrites.host_calls import HostCall

T = TypeVar("T")
# The shares of rows that may pass a test of which nothing is known. Each has a rehearsal.
SHARES = (1 / 4, 9 / 10, 1 / 64, 1 / 4096)
# Without so many cores for each, wrong guesses would hold up the kernels that are needed.
_CORES_A_REHEARSAL = 4


class RehearsedRun(Run):
    """A run that rehearses what is left of it when a kernel is missing, once for each task."""

    def performed(self) -> Self:
        # A rehearsal could not tell which steps would run out of room, and so go in passes.
        if self.budget or self.device is CPU:
            return super().performed()
        tasks = self._schedule.tasks
        for done, task in enumerate(tasks):
            self._offer_rehearsal(tasks[done:])
            self.perform(task)
        self._offer_rehearsal(())
        return self

    def _offer_rehearsal(self, tasks: tuple[Task, ...]) -> None:
        self._rest = _Rest(self._schedule._replace(tasks=tasks), self.results.copy())
        # It is held weakly, so that it ends with the run however that ends.
        tiers.while_compiling.set(ref(self._rest))

    def pieces(self, export: Callable[[Batch], T], rows: int | None = None) -> Iterator[T]:
        return self._kept_alive(super().pieces(export, rows))

    def _kept_alive(self, pieces: Iterator[T]) -> Iterator[T]:
        """The caller may let go of the run before its last pipeline has begun."""
        yield from pieces


class _Rest:
    """The tasks that are left, and the real results that they read."""

    def __init__(self, schedule: Schedule, results: Mapping[Task, Result]) -> None:
        self._schedule, self._results = schedule, results
        self._is_rehearsed = False

    def __call__(self) -> None:
        if self._is_rehearsed:
            return
        self._is_rehearsed = True
        for share in SHARES[: thread_count() // _CORES_A_REHEARSAL]:
            # Made-up results may fail in any way. The real run reports the faults that are real.
            with suppress(Exception):
                Context().run(_Rehearsal(self._schedule, share).rehearse, self._results)


class _Rehearsal(Run):
    def __init__(self, schedule: Schedule, share: float) -> None:
        super().__init__(schedule)
        assert isinstance(self.device, CudaBackend)
        self._real = self.device
        self.device = _stand_in(self._real, share)

    def rehearse(self, results: Mapping[Task, Result]) -> None:
        for task, result in results.items():
            if isinstance(result, Batch):
                self.results[task] = self._copied(result)
            elif isinstance(result, Joined):
                self.results[task] = result._replace(payload=self._copied(result.payload))
        for task in self._schedule.tasks:
            # The tasks that do not read this one's result can still be rehearsed.
            with suppress(Exception):
                self.perform(task)
        rows = self.work(self._schedule.last).run()
        for column in rows.columns if rows.backend is not CPU else ():
            canonical.canonicalize(column, rows.backend)

    def perform(self, task: Task) -> None:
        if isinstance(task, Materialise):
            _refuse_users_code(task.node)
        super().perform(task)

    def _source(self, pipeline: Pipeline) -> Batch:
        _refuse_users_code(*pipeline.steps)
        batch = super()._source(pipeline)
        if not isinstance(pipeline.source, Scan):
            return batch
        if batch.backend is not self._real:
            raise CannotGuessError  # Work on the CPU would really be done.
        return self._copied(batch)

    def _take(self, task: Task) -> Result:
        return self.results[task]

    def _result_of(self, plan: Node) -> Batch:
        raise CannotGuessError  # It would only be made-up sums that were imprecise.

    def _copied(self, batch: Batch) -> Batch:
        is_on_cpu = batch.backend is CPU
        columns: list[AnyColumn] = []
        for column in batch.columns:
            if isinstance(column, CarriedColumn):
                columns.append(_hollow(column))
            else:
                columns.append(column if is_on_cpu else _copy(column))
        return replace(batch, backend=CPU if is_on_cpu else self.device, columns=columns)


def _refuse_users_code(*nodes: Node) -> None:
    """A user's function must never be called on made-up values."""
    for node in nodes:
        if isinstance(node, HostCall) or any(uses(each, "call") for each in node.expressions):
            raise CannotGuessError


@cache
def _stand_in(real: CudaBackend, share: float) -> StandInBackend:
    return StandInBackend(real, share)


# Copies are kept, since finding a large column's distinct values takes as long as a compilation.
_copies: WeakKeyDictionary[Column, Column] = WeakKeyDictionary()


def _copy(column: Column) -> Column:
    copy = Column(column.logical, column.partitions, column.offset, column.length)
    return _copies.setdefault(column, copy)


def _hollow(column: CarriedColumn) -> CarriedColumn:
    """The host would really copy each made-up row of such a column, however large its values."""
    return CarriedColumn(pa.chunked_array([pa.nulls(column.length)]))
