"""Columns: partitions of encoded values, and the slice of them that is in use."""

from __future__ import annotations

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from gpu_encodings.dtypes import Bounds
from gpu_encodings.logical import Logical
from gpu_encodings.nodes import Node

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Partition:
    values: Node
    validity: Node | None  # Absent if no row is null.
    bounds: Bounds | None  # Of the valid rows' integers; None for other types, or no such row.

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (self.validity.nbytes if self.validity else 0)

    def map_buffers(self, move: Callable[[Any], Any]) -> Partition:
        validity = self.validity and self.validity.map_buffers(move)
        return Partition(self.values.map_buffers(move), validity, self.bounds)


class Signature(NamedTuple):
    """All that planning knows about a column."""

    logical: Logical
    nullable: bool
    bounds: Bounds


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
        self.serial = next(_serials)

    @property
    def type(self) -> pa.DataType:
        return self.logical.arrow

    @property
    def nbytes(self) -> int:
        return sum(partition.nbytes for partition in self.partitions)

    @cached_property
    def starts(self) -> list[int]:
        """The first row of each partition, then the end of the last."""
        return [0, *itertools.accumulate(part.values.length for part in self.partitions)]

    @cached_property
    def signature(self) -> Signature:
        known = [part.bounds for part in self.partitions if part.bounds]
        lows, highs = zip(*known, strict=True) if known else ((0,), (0,))
        nullable = any(part.validity for part in self.partitions)
        return Signature(self.logical, nullable, (min(lows), max(highs)))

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

    @cached_property
    def signature(self) -> str:
        return str(self.type)

    def slice(self, offset: int, length: int) -> CarriedColumn:
        return replace(self, data=self.data.slice(offset, length))


AnyColumn: TypeAlias = Column | CarriedColumn
