"""Rows that are still to be computed: a batch, and operators that will run on it in one pass."""

from __future__ import annotations

from typing import NamedTuple

import pyarrow as pa

from gpu_encodings.backends.gpu.cuda.budgets import host_bytes
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.execution import canonical, stage_runner
from gpu_encodings.execution.batches import Batch, Joined
from gpu_encodings.execution.frames import sides_of
from gpu_encodings.plan.expressions import Expr, col, position, rewritten, uses
from gpu_encodings.plan.lowering import stages
from gpu_encodings.plan.physical.operators import Compute, Group, Keep, Operator, Repeat, stage
from gpu_encodings.plan.physical.ops import TRUE
from gpu_encodings.plan.physical.plans import Body, Collection


class Work(NamedTuple):
    batch: Batch
    operators: tuple[Operator, ...] = ()
    sides: tuple[Joined, ...] = ()  # For each probe or repeat among the operators.

    def then(self, *operators: Operator) -> Work:
        return Work(self.batch, (*self.operators, *operators), self.sides)

    def on_slice(self, offset: int, length: int) -> Work:
        if length >= self.batch.length and not offset:
            return self
        operators = later(self.operators, offset) if offset else self.operators
        return Work(self.batch.slice(offset, length), operators, self.sides)

    def lowered(self) -> Body:
        return stages.plan(stage(self.operators), self.batch.inputs, sides_of(self.sides)).body

    def run(self) -> Batch:
        if not self.operators:
            return self.batch
        self.require_room()
        return stage_runner.run(stage(self.operators), self.batch, self.sides)

    def extremes(self, name: str) -> tuple[pa.Scalar, pa.Scalar]:
        """The least and greatest value of a column that it gives, or nulls if it has none."""
        found = self.then(Group(("low", "high"), (), (col(name).min(), col(name).max()))).run()
        low, high = (canonical.to_arrow(each, found.backend)[0] for each in found.columns)
        return low, high

    def require_room(self) -> None:
        """Refuses at once to write out more of a join's pairs than the machine could hold."""
        if not (self.operators and isinstance(self.operators[0], Repeat)):
            return
        plan = self.lowered()
        if not isinstance(plan, Collection) or plan.program.keep is not TRUE:
            return
        row_bytes = sum(each.output.logical.dtype.size for each in plan.results if each.output)
        needed = self.batch.length * row_bytes
        if needed > host_bytes():
            raise OutOfMemoryError(
                f"a join gives {self.batch.length:,} rows, whose {needed:,} bytes do not fit in "
                "memory: check its keys, aggregate the rows, or stream them with to_reader()"
            )


def later(operators: tuple[Operator, ...], start: int) -> tuple[Operator, ...]:
    """For rows that follow so many others, from which their positions must go on rising."""
    place = position() + start

    def moved(operator: Operator) -> Operator:
        match operator:
            case Keep(predicate):
                return Keep(placed(predicate, place))
            case Compute(names, exprs):
                return Compute(names, tuple(placed(each, place) for each in exprs))
            case Group(names, keys, aggregates, by_runs):
                own = (tuple(placed(each, place) for each in part) for part in (keys, aggregates))
                return Group(names, next(own), next(own), by_runs)
        return operator

    return tuple(map(moved, operators))


def placed(expr: Expr, place: Expr) -> Expr:
    """With `place` for the row's position."""
    if not uses(expr, "position"):
        return expr
    return rewritten(expr, lambda node: place if node._op == "position" else node)
