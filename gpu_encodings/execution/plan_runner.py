"""Runs a plan's tasks in order, and then its last pipeline, whole or in slices."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Self, TypeVar, cast

from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.execution import (
    copying,
    host_calls,
    joining,
    ordering,
    reloading,
    streaming,
    windows,
)
from gpu_encodings.execution.batches import Batch, Joined, Relation, row_numbers
from gpu_encodings.execution.partitioning import PARTITION_ROWS
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import uses
from gpu_encodings.plan.host_functions import HostFunction
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Limit,
    Node,
    Scan,
    Shared,
    Sort,
    TopK,
    Window,
)
from gpu_encodings.plan.logical.pipelines import (
    Build,
    Materialise,
    Pipeline,
    Schedule,
    Task,
    schedule,
)
from gpu_encodings.plan.logical.rewrites import has_rewrites, optimize
from gpu_encodings.plan.logical.rewrites.host_calls import HostCall
from gpu_encodings.plan.logical.rewrites.variance import made_precise
from gpu_encodings.plan.lowering.variances import ImpreciseError
from gpu_encodings.plan.physical.operators import Collect, Group, Operator, Order, Probe

T = TypeVar("T")


def planned(plan: Node) -> Schedule:
    return schedule(optimize(plan) if has_rewrites(plan) else plan)


def batch_of(scan: Scan) -> Batch:
    return cast(Relation, scan.table).batch


def result(plan: Node) -> Batch:
    """A result of a few groups may be left on the CPU, where they were finished."""
    return Run(planned(plan)).performed().last_work().run()


def least(room: int | None, other: int | None) -> int | None:
    """None stands for no limit."""
    return room if other is None else other if room is None else min(room, other)


def half(room: int | None) -> int | None:
    return None if room is None else room // 2


def group_of(node: Aggregate) -> Group:
    return Group(node.names, tuple(node.keys.values()), tuple(node.aggregates.values()))


class Run:
    """Holds each task's result until its last reader has had it."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.results: dict[Task, Batch | Joined] = {}
        self._readers = dict(schedule.readers)
        self.device: Backend = CPU
        self._room: int | None = None  # The device memory that it may use, if that is limited.
        for scan in schedule.scans:
            batch = batch_of(scan)
            self.device = batch.backend if self.device is CPU else self.device
            self._room = least(self._room, batch.room)

    def performed(self) -> Self:
        for task in self._schedule.tasks:
            self.perform(task)
        return self

    def last_work(self) -> Work:
        return self.work(self._schedule.last)

    def pieces(self, export: Callable[[Batch], T], rows: int | None = None) -> Iterator[T]:
        """The result, from at most so many rows of its source at a time."""
        return self._slices(self.last_work(), export, rows)

    def kept_rows(self) -> Batch:
        """The result as a table can hold it. It may be on the CPU, as that of `result` may."""
        return self._kept(self.last_work())

    def _slices(self, work: Work, export: Callable[[Batch], T], rows: int | None) -> Iterator[T]:
        if rows is None:
            work.require_room()
            rows = sys.maxsize
        if not work.operators and work.batch.length <= rows:
            return iter([export(work.batch)])
        rows = min(streaming.rows_within(work, self._room_for(work)), rows)
        return streaming.pieces(work, export, rows)

    def _kept(self, work: Work) -> Batch:
        if work.batch.length <= streaming.rows_within(work, self._room_for(work)):
            # Refused for its size, it would fare no better in slices.
            work.require_room()
            try:
                return copying.with_own_text(work.run())
            except OutOfMemoryError:
                if not work.operators:
                    raise
        return self._gathered([work])

    def _gathered(self, works: Iterable[Work]) -> Batch:
        """Their rows, compressed slice by slice. Half of the room is for those that are done."""

        def slices(work: Work) -> Iterator[Batch]:
            work.require_room()
            rows = min(streaming.rows_within(work, half(self._room_for(work))), PARTITION_ROWS)
            return streaming.pieces(work, lambda batch: batch, rows)

        # Unlike a loop, `map` holds no batch once it has been used.
        rows = chain.from_iterable(map(slices, works))
        return reloading.gathered(rows, self.device, half(self._result_room()))

    def _room_for(self, work: Work) -> int | None:
        return self._room

    def _result_room(self) -> int | None:
        return self._room

    def perform(self, task: Task) -> None:
        first = task.pipelines[0]
        if isinstance(task, Materialise) and isinstance(task.node, Limit) and _calls_host(first):
            builds = list(map(self._take, first.builds))
            self.results[task] = host_calls.first_rows(
                self._source(first),
                lambda rows: self._probing(rows, first, iter(builds)),
                task.node,
            )
            return
        works = list(map(self.work, task.pipelines))
        if isinstance(task, Build):
            self.results[task] = joining.build(self._on_device(works[0]), task.sink)
        else:
            self.results[task] = self._materialise(task, *works)

    def _source(self, pipeline: Pipeline) -> Batch:
        source = pipeline.source
        if isinstance(source, Scan):
            return batch_of(source).select(source.columns)
        return cast(Batch, self._take(source))

    def work(self, pipeline: Pipeline) -> Work:
        batch = self._source(pipeline)
        if not (pipeline.builds or _calls_host(pipeline)):
            return Work(batch, pipeline.operators)
        return self._probing(batch, pipeline, map(self._take, pipeline.builds))

    def _probing(self, batch: Batch, pipeline: Pipeline, builds: Iterator[Batch | Joined]) -> Work:
        work = self._on_device(Work(batch)) if pipeline.builds else Work(batch)
        for step, operator in zip(pipeline.steps, pipeline.operators, strict=True):
            if isinstance(operator, Probe):
                built = cast(Joined, next(builds))
                work = joining.probe(work, operator, built, step.inputs[0].names)
            elif isinstance(step, HostCall):
                work = host_calls.called(work, step)
            else:
                work = work.then(operator)
        return work

    def _take(self, task: Task) -> Batch | Joined:
        self._readers[task] -= 1
        return self.results[task] if self._readers[task] else self.results.pop(task)

    def _on_device(self, work: Work) -> Work:
        if work.batch.backend is self.device:
            return work
        # The table of a host function's results is where the rows are, so it is probed there.
        work = Work(work.run()) if work.sides else work
        return work._replace(batch=work.batch.to(self.device))

    def _materialise(self, task: Materialise, work: Work, *others: Work) -> Batch:
        node = task.node
        if isinstance(node, Aggregate):
            return _aggregate(node, work)
        is_intermediate = bool(work.sides) or not isinstance(task.pipelines[0].source, Scan)
        if isinstance(node, Window):
            return windows.window(node, work.run(), is_intermediate, result)
        if isinstance(node, Sort):
            order = Order(node.by, node.descending)
            if isinstance(node, TopK):
                return ordering.top(work, node.names, order, node.count, is_intermediate)
            return ordering.sort(work.run(), order, is_intermediate)
        if isinstance(node, Limit):
            return ordering.limit(work, node.count, node.offset)
        if isinstance(node, Shared):
            return _shared(work, node.number)
        first, second = (self._on_device(each).run() for each in (work, *others))
        return copying.concatenate(first, second)


def _calls_host(pipeline: Pipeline) -> bool:
    """Whether its steps, or those that gave its source, call a host function."""
    return bool(pipeline.steps) and HostFunction in pipeline.steps[-1].kinds


def _aggregate(node: Aggregate, work: Work) -> Batch:
    if node.picks:
        return windows.aggregate(node, work, result)
    try:
        return work.then(group_of(node)).run()
    except ImpreciseError:
        if any(uses(expr, "finished") for expr in node.aggregates.values()):
            raise  # It merged the sums of shards, which must all be asked again.
    again = made_precise(node)
    return work.then(group_of(again)).run() if again.input is node.input else result(again)


def _shared(work: Work, number: str | None) -> Batch:
    # Rows that are about to be joined have no order to keep.
    sink: tuple[Operator, ...] = (Collect(),) if number and work.operators else ()
    batch = work.then(*sink).run()
    if number is None:
        return batch
    numbers = row_numbers(batch.length)
    return replace(batch, names=(*batch.names, number), columns=[*batch.columns, numbers])
