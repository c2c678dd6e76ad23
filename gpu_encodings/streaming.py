"""A query's result in pieces, each of which fits on the device."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from gpu_encodings import pipeline, slicing
from gpu_encodings.columns import Column
from gpu_encodings.dtypes import TEXT
from gpu_encodings.pipeline import Relation
from gpu_encodings.plan import stages
from gpu_encodings.plan.plans import Projection
from gpu_encodings.plan.stages import Step

T = TypeVar("T")


class Stream(NamedTuple):
    """The last steps of a query, which work row by row, and the rows that reach them."""

    steps: Sequence[Step]
    source: Relation

    def rows_within(self, room: int | None) -> int:
        """How many of the source's rows may be worked on at once."""
        if room is None or not self.steps:
            return sys.maxsize
        batch = self.source.batch
        plan = stages.plan(stages.stage(self.steps), batch.inputs).body
        assert isinstance(plan, Projection)
        texts = [c for c in batch.columns if isinstance(c, Column) and c.logical.dtype is TEXT]
        # A computed string is one of the inputs, or a literal.
        widest = max(map(slicing.row_bytes, texts), default=64)
        sizes = [
            widest if output.dtype is TEXT else output.dtype.size + output.logical.dtype.size
            for _, output, repeated in plan.results
            if output and (plan.filter or repeated is None)
        ]
        return slicing.rows_within(room, 1 + sum(sizes)) if plan.programs else sys.maxsize

    def pieces(self, export: Callable[[Relation], T], rows: int) -> Iterator[T]:
        batch = self.source.batch

        def piece(offset: int, count: int) -> T:
            part = batch if count == batch.length else batch.slice(offset, count)
            return export(pipeline.run(self.steps, self.source._replace(batch=part)))

        return slicing.by_slices(piece, batch.length, rows)


def stream(steps: Sequence[Step], source: Relation) -> Stream:
    """Runs the steps that need all of their input."""
    end = len(steps)
    while end and steps[end - 1].kind in pipeline.ROW_WISE:
        end -= 1
    return Stream(steps[end:], pipeline.run(steps[:end], source))
