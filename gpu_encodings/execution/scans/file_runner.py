"""Runs a plan whose scans read files: each pipeline loads what it needs just before it runs."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from operator import methodcaller
from typing import NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.execution import ordering
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.passes import merging
from gpu_encodings.execution.passes.joins import Unbuilt
from gpu_encodings.execution.passes.rows import stored
from gpu_encodings.execution.plan_runner import Run, build, half, most
from gpu_encodings.execution.scans import batching, pruning
from gpu_encodings.execution.scans.sources import Source
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import col
from gpu_encodings.plan.logical.nodes import Aggregate, FileScan, Limit, Node, Project, TopK
from gpu_encodings.plan.logical.pipelines import (
    Build,
    Materialise,
    Pipeline,
    Schedule,
    Task,
    schedule,
)
from gpu_encodings.plan.logical.rewrites import optimize
from gpu_encodings.plan.logical.rewrites.columns import prune_columns
from gpu_encodings.plan.logical.rewrites.variance import made_precise
from gpu_encodings.plan.logical.traversal import scans, transform
from gpu_encodings.plan.lowering.variances import ImpreciseError
from gpu_encodings.plan.physical.operators import selecting

# Rows that leave the device as they are computed are read this many at a time, so that the first
# come soon, and the next are read meanwhile.
STREAMED_ROWS = 1 << 24

T = TypeVar("T")


def planned(plan: Node) -> Schedule:
    """Joins are ordered by the footers' bounds. Lowering sees only those of rows that it loaded."""
    # Finding a column's bounds takes time, and a wide table has many that nothing reads.
    read = [each for each in scans(prune_columns(plan)) if isinstance(each, FileScan)]
    # By identity, since SQL's plans hold their tables through proxies, which have no hash.
    twins: dict[int, Source] = {}

    def estimated(node: Node) -> Node:
        if not isinstance(node, FileScan):
            return node
        if id(node.table) not in twins:
            columns = {name for each in read if each.table is node.table for name in each.columns}
            twins[id(node.table)] = _source(node).estimated(columns)
        return replace(node, table=twins[id(node.table)])

    return schedule(optimize(transform(plan, estimated)))


def _source(scan: object) -> Source:
    assert isinstance(scan, FileScan)
    return cast(Source, scan.table)


def _load_limit(source: Source, batches: Sequence[NDArray]) -> int | None:
    """Two batches may be on the device at once."""
    return source.limit // 2 if source.limit and batches[1:] else source.limit


class _Reading(NamedTuple):
    """One load that serves all the pipelines which scan a table."""

    columns: tuple[str, ...]
    parts: NDArray
    readers: list[Pipeline]  # Those that have not yet had it.
    loaded: list[Batch]  # Empty until the first has.


class FileRun(Run):
    def __init__(self, plan: Schedule) -> None:
        super().__init__(plan)
        self._scanning: defaultdict[Source, list[Pipeline]] = defaultdict(list)
        for pipeline in (*(each for task in plan.tasks for each in task.pipelines), plan.last):
            if isinstance(pipeline.source, FileScan):
                self._scanning[_source(pipeline.source)].append(pipeline)
        for source in self._scanning:
            source.require_unchanged()
        self._readings = {
            source: reading
            for source, pipelines in self._scanning.items()
            if len(pipelines) > 1 and (reading := _one_reading(source, pipelines))
        }
        self._key_bounds: dict[tuple[Build, int], tuple[pa.Scalar, pa.Scalar]] = {}
        # Its batches are loaded within the budget.
        self.budget = self._budget_of(self._result_room())

    def _pieces(self, export: Callable[[Batch], T], rows: int | None) -> Iterator[T]:
        last = self._schedule.last
        slices = partial(self._slices, export=export, rows=rows)
        with closing(self._works(last, self._batches(last, STREAMED_ROWS, STREAMED_ROWS))) as works:
            yield from chain.from_iterable(map(slices, works))

    def _kept_rows(self) -> Batch:
        last = self._schedule.last
        batches = self._batches(last)
        # A column that is only repeated goes into the result as it was loaded.
        is_kept = not batches[1:] and all(isinstance(step, Project) for step in last.steps)
        with closing(self._works(last, batches, is_kept=is_kept)) as works:
            return self._gathered(works) if batches[1:] else self._kept(next(works))

    def perform(self, task: Task) -> None:
        if isinstance(task, Build):
            names = tuple(dict.fromkeys((*task.sink.keys, *task.sink.payload)))
            work = self._on_device(self.work(task.pipelines[0], names))
            for index in self._pruning_keys(task):
                self._key_bounds[task, index] = work.extremes(task.sink.keys[index])
            self.results[task] = build(work, task.sink)
        elif isinstance(task.node, Aggregate) and not task.node.picks:
            self.results[task] = self._grouped(task, task.node)
        elif isinstance(task.node, TopK):
            self.results[task] = self._top(task, task.node)
        elif isinstance(task.node, Limit):
            self.results[task] = self._head(task, task.node)
        else:
            super().perform(task)

    def work(self, pipeline: Pipeline, names: tuple[str, ...] | None = None) -> Work:
        """For a step that needs all rows at once, and perhaps only these columns of them.

        Of several batches, the rows that pass are put together.
        """
        batches = self._batches(pipeline)
        with closing(self._works(pipeline, batches)) as works:
            if not batches[1:]:
                return next(works)
            chosen = [] if names is None else [selecting(names)]
            return Work(self._gathered(map(methodcaller("then", *chosen), works)))

    def describe(self, pipeline: Pipeline) -> Iterator[str]:
        scan, source = pipeline.source, _source(pipeline.source)
        assert isinstance(scan, FileScan)
        reading = self._readings.get(source)
        batches = [reading.parts] if reading else self._batches(pipeline)
        parts = np.concatenate(batches)
        text = f"{scan}, {source.describe(parts)}, on {source.batch.backend.name}"
        if reading:
            text += f", once for {len(self._scanning[source])} scans"
        yield f"{text}, in {len(batches):,} batches" if batches[1:] else text
        for line in source.decoders(scan.columns, parts, _load_limit(source, batches)):
            yield f"  {line}"

    def _room_for(self, work: Work) -> int | None:
        return most(self._room, work.batch.room)

    def _result_room(self) -> int | None:
        return reduce(most, (source.limit for source in self._scanning), self._room)

    def _pruning_keys(self, task: Build) -> set[int]:
        """Those whose bounds may spare a scan some parts. Finding them takes a pass."""
        return {
            index
            for source, pipelines in self._scanning.items()
            if source not in self._readings
            for pipeline in pipelines
            for probed, index, column in pruning.probed_keys(pipeline)
            if probed is task and pruning.is_clustered(source, column)
        }

    def _batches(
        self, pipeline: Pipeline, first_rows: int = sys.maxsize, most_rows: int = sys.maxsize
    ) -> Sequence[NDArray]:
        """The parts in each. There are none unless the pipeline reads files for itself."""
        scan = pipeline.source
        if not isinstance(scan, FileScan) or _source(scan) in self._readings:
            return []
        conditions = list(pruning.filters(pipeline))
        for task, index, column in pruning.probed_keys(pipeline):
            if bounds := self._key_bounds.get((task, index)):
                conditions.append(col(column).between(*bounds))
        source = _source(scan)
        kept = pruning.surviving(source, conditions if source.is_divisible(scan.columns) else ())
        return batching.batches(source, scan.columns, np.flatnonzero(kept), first_rows, most_rows)

    def _works(
        self,
        pipeline: Pipeline,
        batches: Sequence[NDArray],
        reads_ahead: bool = True,
        is_kept: bool = False,
    ) -> Generator[Work, None, None]:
        scan = pipeline.source
        if not isinstance(scan, FileScan):
            yield super().work(pipeline)
            return
        source, builds = _source(scan), list(map(self._take, pipeline.builds))

        def work_on(batch: Batch) -> Work:
            return self._probing(batch, pipeline, iter(builds))

        if not batches:
            yield work_on(self._shared_rows(source).select(scan.columns))
            return
        limit = _load_limit(source, batches)
        load = partial(source.load, scan.columns, limit=limit, is_kept=is_kept)
        if not (reads_ahead and batches[1:]):
            yield from map(work_on, map(load, batches))
            return
        with closing(batching.loaded_ahead(load, batches, source.batch.backend)) as loaded:
            if any(isinstance(each, Unbuilt) for each in builds):
                # Or every share of that table would be built again for each batch.
                yield work_on(budgets.overflowing(stored, loaded, self.device))
            else:
                yield from map(work_on, loaded)

    def _shared_rows(self, source: Source) -> Batch:
        columns, parts, readers, loaded = self._readings[source]
        if not loaded:
            loaded.append(source.load(columns, parts, source.limit))
        readers.pop()
        return loaded[0] if readers else loaded.pop()

    def _grouped(self, task: Materialise, node: Aggregate) -> Batch:
        batches = self._batches(task.pipelines[0])
        with closing(self._works(task.pipelines[0], batches)) as works:
            if not batches[1:]:
                return self._materialise(task, next(works))
            with suppress(ImpreciseError):
                return merging.aggregate(node, works, self.device)
        return self._result_of(made_precise(node))

    def _top(self, task: Materialise, node: TopK) -> Batch:
        batches = self._batches(task.pipelines[0])
        with closing(self._works(task.pipelines[0], batches)) as works:
            if batches[1:]:
                return merging.top(node, works, self.device)
            return self._materialise(task, next(works))

    def _head(self, task: Materialise, node: Limit) -> Batch:
        (pipeline,) = task.pipelines
        batches = self._batches(pipeline, first_rows=node.offset + node.count)
        with closing(self._works(pipeline, batches, reads_ahead=False)) as works:
            if not batches[1:]:
                return self._materialise(task, next(works))
            found = merging.first_rows(node, works)
            rows = next(found)
            if rows.length < node.offset + node.count:
                rows = reloading.gathered(
                    chain([rows], found), self.device, half(self._result_room())
                )
        return ordering.limit(Work(rows), node.count, node.offset)


def _one_reading(source: Source, pipelines: Sequence[Pipeline]) -> _Reading | None:
    """What the pipelines need between them, if that fits. Their joins' bounds are not yet known."""
    read = [cast(FileScan, each.source).columns for each in pipelines]
    columns = tuple(dict.fromkeys(chain.from_iterable(read)))
    if not source.is_divisible(columns):
        return _Reading(columns, np.arange(len(source.part_rows)), list(pipelines), [])
    own = [pruning.surviving(source, pruning.filters(each)) for each in pipelines]
    parts = np.flatnonzero(np.any(own, axis=0))
    together = source.part_bytes(columns)[parts].sum()
    apart = sum(source.part_bytes(names)[at].sum() for names, at in zip(read, own, strict=True))
    fits = together <= min(apart, 2 * batching.batch_bytes(source))
    return _Reading(columns, parts, list(pipelines), []) if fits else None
