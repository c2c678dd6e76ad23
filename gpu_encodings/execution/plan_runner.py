"""Runs a plan's tasks in order, and then its last pipeline, whole or in slices."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Self, TypeAlias, TypeVar, cast

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.backends.gpu.cuda.budgets import Budget
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.execution import (
    copying,
    host_calls,
    joining,
    ordering,
    passes,
    streaming,
    windows,
)
from gpu_encodings.execution.batches import Batch, Joined, Relation
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.loading.partitioning import PARTITION_ROWS
from gpu_encodings.execution.passes import joins, merging
from gpu_encodings.execution.passes.joins import Unbuilt
from gpu_encodings.execution.passes.rows import numbered, slices, stored, with_room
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
    group_of,
    schedule,
)
from gpu_encodings.plan.logical.rewrites import has_rewrites, optimize
from gpu_encodings.plan.logical.rewrites.host_calls import HostCall
from gpu_encodings.plan.logical.rewrites.variance import made_precise
from gpu_encodings.plan.lowering.variances import ImpreciseError
from gpu_encodings.plan.physical.operators import Collect, Index, Operator, Order, Probe

T = TypeVar("T")
Result: TypeAlias = Batch | Joined | Unbuilt
# Rows that wait for a later step may keep so much of the room that is left.
_RESULT_SHARE = 0.5


def planned(plan: Node) -> Schedule:
    return schedule(optimize(plan) if has_rewrites(plan) else plan)


def batch_of(scan: Scan) -> Batch:
    return cast(Relation, scan.table).batch


def result(plan: Node) -> Batch:
    """A result of a few groups may be left on the CPU, where they were finished."""
    return Run(planned(plan)).performed().result()


def most(room: int | None, other: int | None) -> int | None:
    """A query may use the most room that a limit leaves, and so keeps within their sum."""
    return room if other is None else other if room is None else max(room, other)


def half(room: int | None) -> int | None:
    return None if room is None else room // 2


class Run:
    """Holds each task's result until its last reader has had it.

    Each step is tried whole, and goes to `passes` if it runs out of memory.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.results: dict[Task, Result] = {}
        self._readers = dict(schedule.readers)
        self.device: Backend = CPU
        self._room: int | None = None  # The device memory that it may use, if that is limited.
        for scan in schedule.scans:
            batch = batch_of(scan)
            self.device = batch.backend if self.device is CPU else self.device
            self._room = most(self._room, batch.room)
        self.budget = None if self._room is None else self._budget_of(self._room)

    def _budget_of(self, room: int | None) -> Budget | None:
        """A plan that is run as a step of another shares that one's budget."""
        is_limited = room and self.device is not CPU and budgets.current() is None
        return Budget(room) if is_limited else None

    def performed(self) -> Self:
        for task in self._schedule.tasks:
            self.budget.run(self.perform, task) if self.budget else self.perform(task)
        return self

    def pieces(self, export: Callable[[Batch], T], rows: int | None = None) -> Iterator[T]:
        """The result, from at most so many rows of its source at a time."""
        if self.budget is None:
            return self._pieces(export, rows)
        return self.budget.each(self.budget.run(self._pieces, export, rows))

    def kept_rows(self) -> Batch:
        """The result as a table can hold it. It may be on the CPU, as that of `result` may."""
        return self.budget.run(self._kept_rows) if self.budget else self._kept_rows()

    def collected(self) -> Batch:
        """`kept_rows`, on the tables' device. Later work on them keeps to the same limit."""
        rows, device = self.kept_rows(), devices.usable(self.device)
        if self.budget is None:
            return rows.to(device)
        rows = self.budget.run(rows.to, device)
        return with_room(rows, self.budget.room) if rows.room is None else rows

    def result(self) -> Batch:
        """The result, for one more step to read."""
        return self.budget.run(self._result) if self.budget else self._result()

    def _pieces(self, export: Callable[[Batch], T], rows: int | None) -> Iterator[T]:
        return self._slices(self.work(self._schedule.last), export, rows)

    def _kept_rows(self) -> Batch:
        return self._kept(self.work(self._schedule.last))

    def _result(self) -> Batch:
        work = self.work(self._schedule.last)
        try:
            return budgets.strictly(work.run)
        except OutOfMemoryError:
            pass
        return budgets.overflowing(stored, slices(work), self.device)

    def _result_of(self, plan: Node) -> Batch:
        """For a plan over this one's nodes. They have been rewritten, and must not be again."""
        return type(self)(schedule(plan)).performed().result()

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
                return budgets.strictly(_with_own_text, work)
            except OutOfMemoryError:
                pass
        return self._gathered([work])

    def _gathered(self, works: Iterable[Work]) -> Batch:
        """Their rows, compressed slice by slice. Half of the room is for those that are done."""

        def pieces(work: Work) -> Iterator[Batch]:
            work.require_room()
            rows = min(streaming.rows_within(work, half(self._room_for(work))), PARTITION_ROWS)
            return streaming.pieces(work, lambda batch: batch, rows)

        # Unlike a loop, `map` holds no batch once it has been used.
        rows, limit = chain.from_iterable(map(pieces, works)), half(self._result_room())
        gathered = reloading.gathered(rows, self.device, limit)
        return gathered if gathered.room is None else with_room(gathered, limit)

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
        if first.builds and Unbuilt in map(type, map(self.results.get, first.builds)):
            node = task.node if isinstance(task, Materialise) else None
            if isinstance(node, Aggregate) and merging.has_states(node):
                self.results[task] = budgets.overflowing(self._merged_shares, node, first)
                return
        works = list(map(self.work, task.pipelines))
        if isinstance(task, Build):
            self.results[task] = build(self._on_device(works[0]), task.sink)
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

    def _probing(self, batch: Batch, pipeline: Pipeline, builds: Iterator[Result]) -> Work:
        return _through(
            self._on_device(Work(batch)) if pipeline.builds else Work(batch), pipeline, builds
        )

    def _merged_shares(self, node: Aggregate, pipeline: Pipeline) -> Batch:
        """Each share of its last join in passes is aggregated as it is probed, unwritten."""
        source, steps, builds, operators = pipeline
        is_unbuilt = [isinstance(self.results[each], Unbuilt) for each in builds]
        which = len(builds) - 1 - is_unbuilt[::-1].index(True)
        place = [at for at, each in enumerate(operators) if isinstance(each, Probe)][which]
        before = Pipeline(source, steps[:place], builds[:which], operators[:place])
        after = Pipeline(source, steps[place + 1 :], builds[which + 1 :], operators[place + 1 :])
        work = joins.rereadable(self._on_device(self.work(before)))
        unbuilt, *later = map(self._take, builds[which:])
        probe, names = cast(Probe, operators[place]), steps[place].inputs[0].names
        shares = joins.in_shares(work, probe, cast(Unbuilt, unbuilt), names)
        with suppress(ImpreciseError):
            works = map(lambda share: _through(share, after, iter(later)), shares)  # noqa: C417
            return merging.aggregate(node, works, self.device)
        return self._result_of(made_precise(node))

    def _take(self, task: Task) -> Result:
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
        is_intermediate = bool(work.sides) or not isinstance(task.pipelines[0].source, Scan)
        try:
            return budgets.sparingly(
                _RESULT_SHARE, self._whole, is_intermediate, node, work, *others
            )
        except OutOfMemoryError:
            pass
        whole = partial(self._whole, True)
        try:
            return budgets.overflowing(passes.materialised, node, whole, self.device, work, *others)
        except ImpreciseError:
            if _merges_shards(node := cast(Aggregate, node)):
                raise
        return self._result_of(made_precise(node))

    def _whole(self, is_intermediate: bool, node: Node, work: Work, *others: Work) -> Batch:
        if isinstance(node, Aggregate):
            return self._aggregate(node, work)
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

    def _aggregate(self, node: Aggregate, work: Work) -> Batch:
        if node.picks:
            return windows.aggregate(node, work, result)
        try:
            return work.then(group_of(node)).run()
        except ImpreciseError:
            if _merges_shards(node):
                raise
        again = made_precise(node)
        is_one_pass = again.input is node.input
        return work.then(group_of(again)).run() if is_one_pass else self._result_of(again)


def _through(work: Work, pipeline: Pipeline, builds: Iterator[Result]) -> Work:
    """With the pipeline's steps added."""
    for step, operator in zip(pipeline.steps, pipeline.operators, strict=True):
        if isinstance(operator, Probe):
            built, names = next(builds), step.inputs[0].names
            if isinstance(built, Unbuilt):
                work = budgets.overflowing(joins.rereadable, work)
                work = budgets.overflowing(joins.joined, work, operator, built, names)
            else:
                work = _probe(work, operator, cast(Joined, built), names)
        elif isinstance(step, HostCall):
            work = _called(work, step)
        else:
            work = work.then(operator)
    return work


def _calls_host(pipeline: Pipeline) -> bool:
    """Whether its steps, or those that gave its source, call a host function."""
    return bool(pipeline.steps) and HostFunction in pipeline.steps[-1].kinds


def _merges_shards(node: Aggregate) -> bool:
    """If their sums were imprecise, the shards must all be asked again."""
    return any(uses(expr, "finished") for expr in node.aggregates.values())


def _with_own_text(work: Work) -> Batch:
    return copying.with_own_text(work.run())


def build(work: Work, index: Index) -> Joined | Unbuilt:
    try:
        return budgets.sparingly(joins.TABLE_SHARE, joining.build, work, index)
    except OutOfMemoryError:
        pass
    return budgets.overflowing(joins.build, work, index)


def _probe(work: Work, probe: Probe, built: Joined, names: Sequence[str]) -> Work:
    """Where a key repeats, the rows that match are written. They are read in order, and so may
    overflow at little cost, while their pairs are still never written."""
    try:
        return budgets.sparingly(_RESULT_SHARE, joining.probe, work, probe, built, names)
    except OutOfMemoryError:
        pass
    return budgets.halved(joining.probe, work, probe, built, names)


def _called(work: Work, step: HostCall) -> Work:
    try:
        return budgets.sparingly(joins.TABLE_SHARE, host_calls.called, work, step)
    except OutOfMemoryError:
        pass
    pieces = slices(work, lambda part: host_calls.called(part, step).run())
    return Work(budgets.overflowing(stored, pieces, work.batch.backend))


def _shared(work: Work, number: str | None) -> Batch:
    # Rows that are about to be joined have no order to keep.
    sink: tuple[Operator, ...] = (Collect(),) if number and work.operators else ()
    batch = work.then(*sink).run()
    return batch if number is None else numbered(batch, number)
