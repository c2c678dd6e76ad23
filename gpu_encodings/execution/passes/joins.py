"""Builds and probes a join's table, or if it does not fit, a table for each share of its keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.execution import joining
from gpu_encodings.execution.batches import Batch, Joined
from gpu_encodings.execution.passes import shares
from gpu_encodings.execution.passes.rows import rows_within, slices, stored, written
from gpu_encodings.execution.passes.shares import Keyed
from gpu_encodings.execution.slicing import PassSize
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import col
from gpu_encodings.plan.physical.operators import Index, Probe, selecting

# A table may keep so much of the room that is left. Its probes need the rest.
TABLE_SHARE = 0.75
# The most that a table holds for each row if it is hashed, and for each key among the row's.
_TABLE_BYTES, _KEY_BYTES = 96, 32
_LEAST_TABLE_BYTES = 16  # Few tables hold less for each row.


class Unbuilt(NamedTuple):
    """A build side whose table is too large. Each probe builds it a share at a time."""

    rows: Batch
    sink: Index

    @property
    def least_rows(self) -> int:
        """A share of so many fits the room that there is now. Larger ones are tried first."""
        return rows_within(self.rows, _TABLE_BYTES + _KEY_BYTES * len(self.sink.keys))

    def most_passes(self) -> int:
        return -(-self.rows.length // self.least_rows)


def build(work: Work, index: Index) -> Joined | Unbuilt:
    """For a table that did not fit. One that is made of only the rows that pass may."""
    rows = written(work.then(selecting(tuple(dict.fromkeys((*index.keys, *index.payload))))))
    if rows.length < work.batch.length:
        with suppress(OutOfMemoryError):
            return budgets.sparingly(TABLE_SHARE, joining.build, Work(rows), index)
    return Unbuilt(rows, index)


def rereadable(work: Work) -> Work:
    """Earlier probes are made once, and their tables can then go."""
    return Work(written(work)) if work.sides or not work.batch.is_readable else work


def in_shares(work: Work, probe: Probe, unbuilt: Unbuilt, names: Sequence[str]) -> Iterator[Work]:
    """`joining.probe` for each share. Let go of one before asking for the next: it has a table."""
    rows, index = unbuilt
    sides = Keyed(Work(rows), [*map(col, index.keys)]), Keyed(work, [*map(col, probe.keys)])

    def with_table(built: Work, probing: Work) -> tuple[Joined, Work]:
        return joining.build(Work(built.run()), index), probing

    size = PassSize(rows_within(rows, _LEAST_TABLE_BYTES), unbuilt.least_rows, TABLE_SHARE)
    for table, probing in shares.by_hash(sides, with_table, size):
        yield budgets.halved(joining.probe, probing, probe, table, names)
        del table


def joined(work: Work, probe: Probe, unbuilt: Unbuilt, names: Sequence[str]) -> Work:
    """As `joining.probe`, with the rows of all shares written out."""
    pieces = chain.from_iterable(map(slices, in_shares(work, probe, unbuilt, names)))
    return Work(stored(pieces, unbuilt.rows.backend))
