"""Rows in the order of a window's keys, and the places where its partitions and peers begin.

Only the rows' numbers are sorted. A row's place is its number in that order.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import I64, DType
from gpu_encodings.core.process.once import once
from gpu_encodings.execution import stage_runner
from gpu_encodings.execution.batches import places, row_numbers
from gpu_encodings.execution.frames import prepare
from gpu_encodings.execution.windows.workspace import Workspace, take
from gpu_encodings.plan.expressions import Expr, lit, position
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.operators import Order, stage
from gpu_encodings.plan.physical.ops import Source
from gpu_encodings.plan.physical.plans import Ordering
from gpu_encodings.plan.physical.programs import Frame, Program
from gpu_encodings.plan.windows import SortKey


class Runs(NamedTuple):
    """Stretches of places whose keys are equal."""

    number: Expr  # Of the run that each place is in.
    starts: Expr | None  # A column with the first place of each run, then the number of rows.
    rows: int

    def start_of(self, number: Expr) -> Expr:
        """Without `starts`, there is one run."""
        return number * self.rows if self.starts is None else take(self.starts, number)

    def number_at(self, place: Expr) -> Expr:
        return self.number if self.starts is None else take(self.number, place)

    @property
    def start(self) -> Expr:
        return lit(0) if self.starts is None else take(self.starts, self.number)

    @property
    def end(self) -> Expr:
        return lit(self.rows) if self.starts is None else take(self.starts, self.number + 1)


class Arrangement:
    """Each part is computed when it is first asked for, and is then a column of the workspace."""

    def __init__(
        self, space: Workspace, partition_by: Sequence[Expr], order_by: Sequence[SortKey]
    ) -> None:
        self.space, self.order_by = space, order_by
        self.names: list[str] = []  # Of its columns.
        stage_runner.require_sortable(space.backend, space.length)
        self._partition_words = self._words([SortKey(key) for key in partition_by])
        self._order_words = self._words(order_by)
        # The sorts are stable, so one by a key that never falls would change nothing.
        words = list(self._partition_words)
        if not _rises(space, order_by):
            words += self._order_words
        elif _rises(space, [SortKey(key) for key in partition_by]):
            words = []
        self._order = stage_runner.order_by(words[::-1], space.backend) if words else None
        self._rows = None if self._order is None else self._add(self._order)

    def _add(self, column: Column) -> Expr:
        added = self.space.add(column)
        self.names += added._columns
        return added

    def _words(self, keys: Sequence[SortKey]) -> list[tuple[Column, bool]]:
        """Plain columns that sort as the keys do, each with whether it is descending."""
        by, descending = list[Expr](), list[bool]()
        for key in keys:
            if key.nulls_first and self.space.signature(key.expr).nullable:
                by.append(key.expr.is_null())
                descending.append(True)
            by.append(key.expr)
            descending.append(key.descending)
        if not by:
            return []
        plan, frame = prepare(stage([Order(tuple(by), tuple(descending))]), self.space.batch(by))
        assert isinstance(plan.body, Ordering)
        decode = self.space.backend.decode
        words = [(decode(output, frame, output.dtype), down) for output, down in plan.body.words]
        return words if self.space.length > 1 else []

    @property
    def rows(self) -> Expr:
        """The row at each place."""
        return position() if self._rows is None else self._rows

    def row_at(self, place: Expr) -> Expr:
        return place if self._rows is None else take(self._rows, place)

    def sorted(self, expr: Expr) -> Expr:
        """A column with the expression's value at each place."""
        column = self.space.stored(expr)
        return column if self._rows is None else self.space.stored(take(column, self._rows))

    def unsorted(self, expr: Expr) -> Expr:
        """For each row, the value that an expression has at that row's place."""
        return expr if self._order is None else take(self.space.stored(expr), self.place_of_row)

    @once
    def place_of_row(self) -> Expr:
        if self._order is None:
            return position()
        return self._add(places(self.space.backend.invert(self._order), self.space.length))

    @once
    def partitions(self) -> Runs:
        return self._runs(self._partition_words)

    @once
    def peers(self) -> Runs:
        if not self._order_words:
            return self.partitions
        return self._runs([*self._partition_words, *self._order_words])

    def _runs(self, words: Sequence[tuple[Column, bool]]) -> Runs:
        backend, length = self.space.backend, self.space.length
        if not words:
            return Runs(lit(0), None, length)
        order = row_numbers(length) if self._order is None else self._order
        columns = [column for column, _ in words]
        program = _gathering(*(column.partitions[0].values.dtype for column in columns))
        heads = backend.mark_heads(program, Frame([order, *columns], length, ()))
        numbers, starts = backend.number_runs(heads, length)
        return Runs(self._add(places(numbers, length)), self._add(places(starts, length)), length)


def _rises(space: Workspace, keys: Sequence[SortKey]) -> bool:
    """Whether the rows are known to be in the order of these keys already."""
    columns = (key.expr for key in keys if key.expr._op == "column" and not key.descending)
    return sum(space.signature(each).rising for each in columns) == len(keys)


@lru_cache(maxsize=256)
def _gathering(*dtypes: DType) -> Program:
    """Reads columns of these types at the rows in column 0."""
    rows = ops.read(Source(0, I64))
    reads = (ops.read(Source(index, dtype)) for index, dtype in enumerate(dtypes, 1))
    return Program(values=tuple(ops.gather(each, rows) for each in reads))
