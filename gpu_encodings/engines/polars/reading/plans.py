"""Reads the steps of Polars' optimised plan."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gpu_encodings.core.process.once import once
from gpu_encodings.engines.polars.reading.terms import UNSHOWN, Reader, Term
from gpu_encodings.engines.polars.source import Plugin, Source

PROJECTIONS = ("Select", "Reduce", "HStack")
# The work that `strict` does not let Polars do, by the kind of step.
_WORK = {
    "Filter": "a filter",
    "Join": "a join",
    "GroupBy": "an aggregate by group",
    "Sort": "a sort",
    "MergeSorted": "a merge of sorted rows",
    "Distinct": "a search for unique rows",
}
_OTHERS = {"Slice": "a slice", "Union": "a concatenation"}


@dataclass(eq=False)
class Step:
    reader: Reader
    number: int
    inputs: list[Step]
    # The group-by beneath, if this step explodes its lists. Kernels make no lists, so the two are
    # translated as one, and `inputs` are the group-by's.
    exploded: Step | None = None

    def is_call_of(self, function: str) -> bool:
        return self.kind == "MapFunction" and self.view.function[0] == function

    @once
    def view(self) -> Any:
        self.reader.traverser.set_node(self.number)
        try:
            return self.reader.traverser.view_current_node()
        except UNSHOWN:
            return None

    @property
    def kind(self) -> str:
        return "a step that it does not show" if self.view is None else type(self.view).__name__

    @once
    def schema(self) -> dict[str, Any]:
        self.reader.traverser.set_node(self.number)
        return dict(self.reader.traverser.get_schema())

    @once
    def source(self) -> Source | None:
        """That of a scan of one of our tables."""
        plugin = self.view.options[0] if self.kind == "PythonScan" else None
        return plugin.source if isinstance(plugin, Plugin) else None

    @once
    def terms(self) -> dict[str, Term]:
        """The columns that a projection computes."""
        return dict(self.read(self.view.expr if self.kind == "Select" else self.view.exprs))

    def read(self, exprs: Iterable[Any], side: int = 0) -> list[tuple[str, Term]]:
        over = self.inputs[side].number
        return [(each.output_name, self.reader.read(each.node, over)) for each in exprs]

    @once
    def work(self) -> str | None:
        """What it does, if it filters, joins, aggregates, sorts or windows."""
        if self.exploded:
            return self.exploded.work
        match self.kind:
            case "PythonScan":
                return None if self.view.options[3] is None else "a filter"
            case "Scan":
                return None if self.view.predicate is None else "a filter"
            case kind if kind in PROJECTIONS:
                is_work = any(term.reads_other_rows for term in self.terms.values())
                return "an aggregate or a window" if is_work else None
        return _WORK.get(self.kind)

    @property
    def only_computes(self) -> bool:
        """Whether it gives expressions of each row, and nothing else."""
        return self.kind in PROJECTIONS and not self.work

    def __str__(self) -> str:
        if self.only_computes:
            return f"expressions for {', '.join(map(repr, self.terms))}"
        return self.work or _OTHERS.get(self.kind, self.kind)


def leaves_first(reader: Reader) -> list[Step]:
    """Every step once, each after its inputs."""
    plan = reader.traverser
    inputs: dict[int, list[int]] = {}
    done: dict[int, Step] = {}
    pending = [(plan.get_node(), False)]
    while pending:
        number, is_ready = pending.pop()
        if is_ready:
            done[number] = Step(reader, number, [done[each] for each in inputs[number]])
        elif number not in inputs:
            plan.set_node(number)
            inputs[number] = plan.get_inputs()
            pending += [(number, True), *((each, False) for each in reversed(inputs[number]))]
    return list(done.values())


def with_explosions_merged(plan: list[Step]) -> list[Step]:
    """An explode of a group-by stands for both, and for a choice of columns between them."""
    merged: set[Step] = set()
    for step in plan:
        if step.is_call_of("explode"):
            (source,) = step.inputs
            below = source.inputs[0] if source.kind == "SimpleProjection" else source
            if below.kind == "GroupBy":
                step.exploded, step.inputs = below, below.inputs
                merged |= {source, below}
    return [step for step in plan if step not in merged]
