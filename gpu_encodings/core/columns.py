"""Columns: partitions of encoded values, and the slice of them that is in use."""

from __future__ import annotations

import builtins
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import le
from typing import ClassVar, NamedTuple, TypeAlias

import pyarrow as pa

from gpu_encodings.core.dtypes import Bounds
from gpu_encodings.core.logical_types import Logical
from gpu_encodings.core.nodes import Node, spilled_bytes, total_bytes
from gpu_encodings.core.process.once import once

next_serial = itertools.count().__next__


@dataclass(frozen=True, eq=False)
class Partition:
    """Consecutive rows of one column that were encoded together, and what is known of them."""

    values: Node
    validity: Node | None  # Absent if no row is null.
    bounds: Bounds | None  # Of the valid rows' integers; None for other types, or no such row.
    rising: bool = False  # Known to hold integers that never fall, and no null.
    text_bytes: int | None = None  # Of its strings once decoded. None if they are plain already.
    # Made by an encoder, so that even null rows are within bounds and hold nothing but its values.
    loaded: bool = False
    forced: bool = False  # Its encoding was asked for, so an export keeps it whatever its size.
    room: int | None = None  # The device memory that its table's `memory_limit` leaves for work.

    def map_nodes(self, move: Callable[[Node], Node]) -> Partition:
        validity = move(self.validity) if self.validity else None
        return replace(self, values=move(self.values), validity=validity)


class Signature(NamedTuple):
    """All that planning knows about a column."""

    logical: Logical
    nullable: bool
    bounds: Bounds
    rising: bool


class Column:
    """Rows `offset` to `offset + length` of its partitions. Never changed once built.

    There is at least one partition, and all but the last hold whole tiles.
    """

    def __init__(
        self, logical: Logical, partitions: Sequence[Partition], offset: int, length: int
    ) -> None:
        self.logical = logical
        self.partitions = partitions
        self.offset = offset
        self.length = length
        # Unlike id(), never reused, so caches can name a column without keeping it alive.
        self.serial = next_serial()

    @property
    def type(self) -> pa.DataType:
        return self.logical.arrow

    @once
    def nbytes(self) -> int:
        return total_bytes(
            node for part in self.partitions for node in (part.values, part.validity)
        )

    @once
    def spilled_bytes(self) -> int:
        return spilled_bytes(n for part in self.partitions for n in (part.values, part.validity))

    @property
    def room(self) -> int | None:
        return self.partitions[0].room

    @once
    def encodings(self) -> frozenset[builtins.type]:
        """The encodings at the roots of the values' trees."""
        return frozenset(part.values.encoding for part in self.partitions)

    @once
    def starts(self) -> list[int]:
        """The first row of each partition, then the end of the last."""
        return [0, *itertools.accumulate(part.values.length for part in self.partitions)]

    @once
    def signature(self) -> Signature:
        known = [part.bounds for part in self.partitions if part.bounds]
        lows, highs = zip(*known, strict=True) if known else ((0,), (0,))
        nullable = any(part.validity for part in self.partitions)
        rising = all(part.rising for part in self.partitions) and all(map(le, highs, lows[1:]))
        return Signature(self.logical, nullable, (min(lows), max(highs)), rising)

    def slice(self, offset: int, length: int) -> Column:
        start, starts = self.offset + offset, self.starts
        first = min(bisect_right(starts, start), len(self.partitions)) - 1
        end = max(bisect_left(starts, start + length), first + 1)
        return Column(self.logical, self.partitions[first:end], start - starts[first], length)

    def pieces(self, start: int, stop: int) -> Iterator[tuple[Partition, int, int]]:
        """The partitions that hold rows `start` to `stop`, each with its share in its own rows."""
        part = self.slice(start, stop - start)
        for partition, first in zip(part.partitions, part.starts, strict=False):
            end = min(part.offset + part.length - first, partition.values.length)
            yield partition, max(part.offset - first, 0), end


@dataclass(frozen=True, eq=False)
class CarriedColumn:
    """A column of a type with no kernels. It stays in host memory, as Arrow holds it."""

    data: pa.ChunkedArray
    spilled_bytes: ClassVar[int] = 0
    room: ClassVar[None] = None

    @property
    def type(self) -> pa.DataType:
        return self.data.type

    @property
    def length(self) -> int:
        return len(self.data)

    @property
    def nbytes(self) -> int:
        # `nbytes` itself crashes pyarrow on some unions.
        return int(self.data.get_total_buffer_size())

    @once
    def signature(self) -> str:
        return str(self.type)

    def slice(self, offset: int, length: int) -> CarriedColumn:
        return replace(self, data=self.data.slice(offset, length))


AnyColumn: TypeAlias = Column | CarriedColumn
