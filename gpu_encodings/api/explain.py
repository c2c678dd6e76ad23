"""A plan as text: its steps in the order that they run, with each join's build side beneath it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gpu_encodings.api.describe import size
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda.budgets import Budget
from gpu_encodings.backends.gpu.primitives.join_tables import DeviceTable
from gpu_encodings.backends.policies.environment import choose
from gpu_encodings.backends.policies.kinds import (
    DecodePolicy,
    GroupByPolicy,
    Policy,
    ReduceByKeyPolicy,
    ReducePolicy,
    SelectPolicy,
    WindowPolicy,
)
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import BOOL, U32
from gpu_encodings.core.nodes import DeviceBuffer, Node, spilled_bytes, total_bytes
from gpu_encodings.encodings import plain
from gpu_encodings.execution import frames, windows
from gpu_encodings.execution.batches import Joined
from gpu_encodings.execution.factoring import factored
from gpu_encodings.execution.passes.joins import Unbuilt
from gpu_encodings.execution.plan_runner import batch_of
from gpu_encodings.execution.scans import file_runner
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    FileScan,
    Join,
    Limit,
    Scan,
    Sort,
    TopK,
    Window,
)
from gpu_encodings.plan.logical.nodes import Node as LogicalNode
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
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.operators import Stage, stage
from gpu_encodings.plan.physical.plans import Aggregation, Body, Collection, JoinTable, Projection
from gpu_encodings.plan.physical.programs import Frame, Program, Reduction

_METHODS: dict[type, str] = {
    Limit: "only as many rows are read as it takes",
    Sort: "keys are packed into words and sorted, and then each column is gathered",
    TopK: "top-k: a sample sets a threshold, and only the rows within it are sorted",
}


def explain(plan: LogicalNode, known: Schedule | None = None) -> Iterator[str]:
    """A join's table depends on the keys that it meets, so the build sides of joins are run.

    Kernels are shown for passes over a loaded table. What others read is not known until then.
    Under a `memory_limit` the other steps over loaded tables run too, to show which take passes.

    A plan whose schedule is `known` may have been rewritten already, and must not be again.
    """
    if FileScan in plan.kinds:
        tasks = file_runner.planned(plan)
    elif known and has_rewrites(plan):
        tasks = known
    else:
        # Even a single pass is rewritten here, so that its scan shows the columns that it reads.
        tasks = schedule(optimize(plan))
    explainer = _Explainer(tasks)
    yield from explainer.lines(tasks.last)
    if explainer.room:
        yield f"memory_limit leaves {size(explainer.room)}: a step that needs more runs in passes"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


class _Explainer:
    def __init__(self, schedule: Schedule) -> None:
        self._shown: dict[Task, int] = {}
        self._readers = schedule.readers
        self._backends = [batch_of(scan).backend for scan in schedule.scans]
        # No result is let go, since no count of readers comes down to zero.
        readers = dict.fromkeys(schedule.tasks, -1)
        self._run = file_runner.FileRun(schedule._replace(readers=readers))
        self._budget = self._run.budget or Budget(None)
        self.room = self._budget.room
        self._notes: dict[Task, list[str]] = {}  # How each that has run was split.
        is_on_files = any(isinstance(each, FileScan) for each in schedule.scans)
        needed = set(schedule.tasks if self._run.budget and not is_on_files else ())
        for task in reversed(schedule.tasks):
            if isinstance(task, Build) or task in needed:
                needed.update([task], *(each.tasks for each in task.pipelines))
        for task in filter(needed.__contains__, schedule.tasks):
            noting = replace(self._budget, notes=[])
            noting.run(self._run.perform, task)
            self._notes[task] = noting.notes

    def lines(self, last: Pipeline, shows_kernels: bool = True) -> Iterator[str]:
        chain: list[tuple[Pipeline, Materialise | None]] = [(last, None)]
        while isinstance(source := chain[-1][0].source, Materialise) and source not in self._shown:
            self._shown[source] = len(self._shown) + 1
            chain.append((source.pipelines[0], source))
        if isinstance(source, FileScan):
            yield from self._run.describe(chain[-1][0])
        elif isinstance(source, Scan):
            yield f"{source} on {batch_of(source).backend.name}"
        else:
            yield f"the rows of #{self._shown[source]}"
        for index, (pipeline, task) in enumerate(reversed(chain)):
            yield from self._steps(pipeline, task, "then " * bool(index))
            if shows_kernels and type(pipeline.source) is Scan:
                yield from _indented(self._kernels(pipeline, task))
            if task and isinstance(task.node, Window | Aggregate):
                yield from _indented(windows.methods(task.node))
            if task and isinstance(task.node, Window) and windows.arranges_rows(task.node):
                yield from _indented(self._window_policy())
            if task and type(task.node) in _METHODS:
                yield f"  {_METHODS[type(task.node)]}"
            if task:
                yield from _indented(self._notes.get(task, ()))

    def _steps(self, pipeline: Pipeline, task: Materialise | None, then: str) -> Iterator[str]:
        builds = iter(pipeline.builds)
        for step in pipeline.steps:
            yield f"{then}{step}"
            if isinstance(step, Join):
                yield from _indented(self._build(next(builds)))
        if task:
            yield f"{then}{task.node}{self._number(task)}"
            for other in task.pipelines[1:]:
                yield from _indented(self.lines(other))

    def _kernels(self, pipeline: Pipeline, task: Materialise | None) -> Iterable[str]:
        if any(isinstance(self._run.results[each], Unbuilt) for each in pipeline.builds):
            return ()
        tables = (self._table(build) for build in pipeline.builds if build.sink.need)
        if any(table.keys < table.rows for table in tables):
            return [
                "a key repeats, so each row's matches are counted, and a later pass reads pairs"
            ]
        work = self._budget.run(self._run.work, pipeline)
        if task and isinstance(task.node, Aggregate) and not task.node.picks:
            work = work.then(group_of(task.node))
        return _explain_work(work) if work.operators else ()

    def _window_policy(self) -> Iterable[str]:
        for backend in self._backends:
            if isinstance(backend, CudaBackend):
                runtime = backend.runtime
                return choose(WindowPolicy, runtime.capability, "", runtime.model).explain()
        return ()

    def _number(self, task: Task) -> str:
        return f" (#{self._shown[task]})" if self._readers[task] > 1 else ""

    def _table(self, build: Build) -> JoinTable:
        built = self._run.results[build]
        assert isinstance(built, Joined)
        assert isinstance(built.table, JoinTable)
        return built.table

    def _build(self, build: Build) -> Iterator[str]:
        if build in self._shown:
            yield f"table: the same as #{self._shown[build]}"
            return
        self._shown[build] = len(self._shown) + 1
        if isinstance(built := self._run.results[build], Unbuilt):
            passes, rows = self._budget.run(built.most_passes), built.rows.length
            text = f"in up to {passes:,} pass(es), by a hash of its keys, of {rows:,} rows"
        else:
            table = self._table(build)
            text = f"{table.method}, of {table.keys:,} keys from {table.rows:,} rows"
        yield f"table{self._number(build)}: {text}, built from"
        (pipeline,) = build.pipelines
        yield from _indented(self.lines(pipeline, shows_kernels=False))
        if isinstance(built, Joined) and isinstance(built.table, DeviceTable):
            yield from built.table.choice.explain()


def _explain_work(work: Work) -> Iterator[str]:
    steps, backend = stage(work.operators), work.batch.backend
    plan, frame = frames.prepare(steps, work.batch, work.sides, dry=True)
    batches = work.batch, *(side.payload for side in work.sides)
    names = [name for batch in batches for name in batch.names]
    given = [column for batch in batches for column in batch.columns]
    for index in frames.to_expand(plan, frame._replace(columns=given), backend):
        source = given[index]
        assert isinstance(source, Column)
        encodings = ", ".join(sorted(each.__name__ for each in source.encodings))
        yield f"expand: {names[index]} is first decompressed from {encodings} to a temporary"
    own = len(work.batch.columns)
    coded = [names[i] for i in plan.wanted if factored(given[i], backend, i >= own)]
    names += *(f"codes of {name}" for name in coded), "the filter's mask"
    for column, program, _ in plan.tables:
        if program and program.has_probes:
            yield f"a table is probed once for each distinct value of {names[column]}"
        elif program:
            yield f"a function of {names[column]} is evaluated once for each distinct value"
    if isinstance(plan.body, Aggregation) and plan.body.mask:
        # The mask is described, not computed.
        rows = frame.phase + frame.length
        bitmap = DeviceBuffer(0, rows // 32, U32.storage, None)
        mask = plan.body.mask.column(
            plain.from_buffers(BOOL, rows, {"bitmap": bitmap}), None, frame.phase
        )
        frame = frame._replace(columns=[*frame.columns, mask])
    for title, kind, program, groups in _passes(plan.body, steps):
        yield title
        for line in backend.explain(kind, program, frame, groups):
            yield "  " + re.sub(r"^ *#(\d+)", lambda match: "  " + names[int(match[1])], line)
        tested = (op.args[0] for op in ops.terms("and", [program.keep]) if op.kind == "within")
        pruning = dict.fromkeys(names[op.detail.column] for op in tested if op.kind == "read")
        if pruning and backend.tiled:
            yield f"  partitions are pruned by {', '.join(pruning)}; emptied tiles are skipped"
        if program.by_row:
            yield f"  {len(program.sieve)} test(s) on whole tiles, then rows are read one by one"
        yield f"  bytes to read: at most {size(_bytes_read(program, frame, total_bytes))}"
        if spilled := _bytes_read(program, frame, spilled_bytes):
            yield f"  of those, from host memory: {size(spilled)}"


def _passes(
    body: Body, steps: Stage
) -> Iterator[tuple[str, type[Policy], Program, tuple[Aggregation, Reduction] | None]]:
    if isinstance(body, Projection):
        if body.filter:
            yield "select: mark the rows that pass", SelectPolicy, body.filter, None
        for name, (_, output, column, _) in zip(steps.names(body.names), body.results, strict=True):
            if output and body.filter:
                yield f"select: write {name}", SelectPolicy, output.program, None
            elif output and column is None:
                yield f"decode: write {name}", DecodePolicy, output.program, None
    elif isinstance(body, Collection):
        yield "collect: write the rows that pass, in any order", SelectPolicy, body.program, None
    elif isinstance(body, Aggregation):
        if body.mask:
            yield "decode: write the filter's mask once", DecodePolicy, body.mask.program, None
        if body.heads:
            yield "reduce-by-key: mark runs of the sorted key", ReduceByKeyPolicy, body.heads, None
        for each in body.passes:
            totals = ", ".join(f"{a.kind} in {a.dtype}" for a in each.accumulators)
            if body.grouping in ("none", "runs"):
                name, kind = (
                    ("reduce-by-key", ReduceByKeyPolicy) if body.heads else ("reduce", ReducePolicy)
                )
                yield f"{name}, fused with any filter: {totals}", kind, each.program, None
            else:
                keys = (
                    f"up to {body.words[0].radix:,} dense" if body.grouping == "dense" else "hashed"
                )
                title = f"group-by of {keys} keys, fused with any filter: {totals}"
                yield title, GroupByPolicy, each.program, (body, each)


def _bytes_read(program: Program, frame: Frame, count: Callable[[list[Node]], int]) -> float:
    total = 0.0
    for source in program.sources:
        column = frame.column(source)
        for partition, start, stop in column.pieces(0, column.length):
            node = partition.validity if source.validity else partition.values
            total += count([node]) * (stop - start) / node.length if node and node.length else 0
    return total
