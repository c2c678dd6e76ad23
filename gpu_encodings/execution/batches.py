"""Rows as execution holds them: named columns on one device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.core.columns import AnyColumn, Column, Partition
from gpu_encodings.core.dtypes import Bounds
from gpu_encodings.core.logical_types import INT64
from gpu_encodings.core.nodes import Node
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings.positions import positions
from gpu_encodings.execution import expansion
from gpu_encodings.plan.inputs import Inputs, inputs
from gpu_encodings.plan.physical.plans import TableShape

_MOST_SELECTIONS = 128  # That a batch remembers.


@dataclass(frozen=True, eq=False)
class Batch:
    """Named columns of one length, on one device."""

    backend: Backend
    names: tuple[str, ...]
    columns: Sequence[AnyColumn]
    length: int
    sorted_by: tuple[str, ...] = ()  # Columns in whose ascending order the rows are known to be.

    @once
    def inputs(self) -> Inputs:
        signatures = tuple([column.signature for column in self.columns])
        return inputs(self.names, signatures, self.length)

    @once
    def is_readable(self) -> bool:
        """Whether kernels can read every column without its being expanded."""
        return not any(expansion.is_needed(column, self.backend) for column in self.columns)

    @once
    def has_offsets(self) -> bool:
        return any(isinstance(column, Column) and column.offset for column in self.columns)

    @once
    def room(self) -> int | None:
        """The device memory that a `memory_limit` leaves for work."""
        return min((each.room for each in self.columns if each.room is not None), default=None)

    def to(self, backend: Backend) -> Batch:
        columns = [devices.move(column, self.backend, backend) for column in self.columns]
        return Batch(devices.whole(backend), self.names, columns, self.length)

    def slice(self, offset: int, length: int) -> Batch:
        columns = [column.slice(offset, length) for column in self.columns]
        return Batch(self.backend, self.names, columns, length)

    def select(self, names: tuple[str, ...]) -> Batch:
        """Some columns, by their names in `inputs`."""
        if names == self.names:
            return self
        known = self._selections
        if (found := known.get(names)) is None:
            if len(known) >= _MOST_SELECTIONS:
                known.clear()
            columns = [self._by_name[name] for name in names]
            found = known[names] = Batch(self.backend, names, columns, self.length)
        return found

    @once
    def _by_name(self) -> dict[str, AnyColumn]:
        return dict(zip(self.inputs.names, self.columns, strict=True))

    @once
    def _selections(self) -> dict[tuple[str, ...], Batch]:
        """A repeated query finds its columns' signatures ready."""
        return {}


@dataclass(frozen=True, eq=False)
class Relation:
    """A table, as a plan's scan holds it."""

    batch: Batch
    schema: pa.Schema

    @property
    def inputs(self) -> Inputs:
        return self.batch.inputs

    @property
    def length(self) -> int:
        return self.batch.length

    @once
    def fields(self) -> Mapping[str, pa.Field]:
        return dict(zip(self.inputs.names, self.schema, strict=True))


class Joined(NamedTuple):
    """A join's build side, as the pass that probes it is given it."""

    payload: Batch
    table: object  # The back end's own.
    shape: TableShape | None  # None for the rows that `Repeat` repeats.


def row_numbers(length: int) -> Column:
    return places(positions(length), length)


def places(node: Node, rows: int) -> Column:
    """Numbers up to `rows`. Bounds are rounded up, so that similar lengths share a lowered plan."""
    return integers(node, (0, 1 << rows.bit_length()))


def integers(node: Node, bounds: Bounds) -> Column:
    return Column(INT64, [Partition(node, None, bounds)], 0, node.length)
