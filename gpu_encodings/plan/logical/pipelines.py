"""Cuts a rewritten plan into pipelines: a source, then steps that fuse, then a sink.

Aggregates, sorts, limits and the build sides of joins need all of their input, so each ends a
pipeline, and is a task whose result later pipelines read.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

from gpu_encodings.core.process.once import once
from gpu_encodings.plan.logical.nodes import (
    MEMBERSHIP,
    Aggregate,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    Shared,
)
from gpu_encodings.plan.logical.traversal import inputs_first
from gpu_encodings.plan.physical.operators import Compute, Group, Index, Keep, Need, Operator, Probe

RowWise: TypeAlias = Filter | Project | Join


class Pipeline(NamedTuple):
    source: Scan | Materialise
    steps: tuple[RowWise, ...]
    builds: tuple[Build, ...]  # For each of the steps that is a join.
    operators: tuple[Operator, ...]  # For each of the steps.

    @property
    def tasks(self) -> list[Task]:
        """Those whose results it reads."""
        return [*self.builds, *([] if isinstance(self.source, Scan) else [self.source])]


@dataclass(eq=False)
class Materialise:
    """Computes a node that needs all of its input."""

    node: Node
    pipelines: tuple[Pipeline, ...]  # For each of its inputs.


@dataclass(eq=False)
class Build:
    """Makes one table for all the joins that have the same right side and keys."""

    pipelines: tuple[Pipeline]
    joins: list[Join] = field(default_factory=list)

    @once
    def sink(self) -> Index:
        first = self.joins[0]
        payload = dict.fromkeys(name for join in self.joins for name in join.right_names)
        need = max(map(_need, self.joins))
        return Index(first.right_keys, first.null_safe, tuple(payload), need)


Task: TypeAlias = Materialise | Build
T = TypeVar("T", Materialise, Build)


class Schedule(NamedTuple):
    tasks: tuple[Task, ...]  # Each after those that it reads.
    last: Pipeline  # Gives the result. It may be run on a slice of its source at a time.
    readers: Mapping[Task, int]
    scans: Sequence[Scan]  # The sources of the pipelines that read a table.


def schedule(root: Node) -> Schedule:
    nodes = inputs_first(root)
    scheduler = _Scheduler(_read_by_one_build(nodes) if Shared in root.kinds else set())
    for node in nodes:
        scheduler.add(node)
    last = scheduler.pipeline_to(root)
    return Schedule(tuple(scheduler.tasks), last, scheduler.readers, scheduler.scans)


class _Scheduler:
    def __init__(self, fused: set[Node]) -> None:
        """`fused` are shared nodes that need no task."""
        self._fused = fused
        self._results: dict[Node, Materialise] = {}
        self._builds: dict[object, Build] = {}
        self.tasks: list[Task] = []
        self.readers: dict[Task, int] = {}
        self.scans: list[Scan] = []

    def add(self, node: Node) -> None:
        if isinstance(node, Scan):
            self.scans.append(node)
        elif isinstance(node, Join):
            key = _build_key(node)
            if key not in self._builds:
                self._builds[key] = Build((self.pipeline_to(node.right),))
                self.tasks.append(self._builds[key])
            self._builds[key].joins.append(node)
        elif not isinstance(node, (Filter, Project)) and node not in self._fused:
            self._results[node] = Materialise(node, tuple(map(self.pipeline_to, node.inputs)))
            self.tasks.append(self._results[node])

    def pipeline_to(self, node: Node) -> Pipeline:
        steps: tuple[RowWise, ...] = ()
        builds: tuple[Build, ...] = ()
        while not (isinstance(node, Scan) or node in self._results):
            if isinstance(node, Join):
                builds = self._read(self._builds[_build_key(node)]), *builds
            if isinstance(node, RowWise):
                steps = node, *steps
            node = node.inputs[0]
        source = node if isinstance(node, Scan) else self._read(self._results[node])
        return Pipeline(source, steps, builds, tuple(map(_operator, steps)))

    def _read(self, task: T) -> T:
        self.readers[task] = self.readers.get(task, 0) + 1
        return task


def _build_key(join: Join) -> object:
    return join.right, join.right_keys, join.null_safe


def _read_by_one_build(nodes: list[Node]) -> set[Node]:
    """Shared rows need not be written out if their readers share one table of them."""
    readers: set[tuple[Node, object]] = set()
    for node in nodes:
        for side, each in enumerate(node.inputs):
            readers.add((each, _build_key(node) if isinstance(node, Join) and side else node))
    counts = Counter(each for each, _ in readers)
    built = {node.right for node in nodes if isinstance(node, Join)}
    return {n for n in built if isinstance(n, Shared) and n.number is None and counts[n] == 1}


def _need(join: Join) -> Need:
    if join.kind in MEMBERSHIP:
        return Need.KEYS
    return Need.ROWS if join.right_names else Need.COUNTS


def group_of(node: Aggregate) -> Group:
    return Group(node.names, tuple(node.keys.values()), tuple(node.aggregates.values()))


def _operator(step: RowWise) -> Operator:
    if isinstance(step, Filter):
        return Keep(step.predicate)
    if isinstance(step, Project):
        return Compute(step.names, tuple(step.columns.values()))
    assert step.kind != "full", "a rewrite has taken it apart"
    assert step.condition is None, "a rewrite has made it a filter"
    return Probe(step.kind, step.left_keys, step.right_names, step.mark)
