"""One partition's values on their way to being encoded, with statistics worked out on demand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from gpu_encodings import vectors
from gpu_encodings.dtypes import BOOL, TEXT, Bounds, DType, NDArray, Vector, narrowest_type

SAMPLE_ROWS = 16384
T = TypeVar("T")


class _once(Generic[T]):
    """`functools.cached_property`, without the lock that all instances share in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


class Values:
    """Values without nulls, given row by row."""

    def __init__(self, stored: Vector, dtype: DType, length: int | None = None) -> None:
        self.stored = stored  # Every value at least once, and nothing else.
        self.dtype = dtype
        self.length = len(stored) if length is None else length

    @_once
    def dense(self) -> Vector:
        return self.stored

    @_once
    def bounds(self) -> Bounds:
        if self.length == 0:
            return 0, 0
        return int(self.stored.min()), int(self.stored.max())

    @_once
    def sample(self) -> Vector:
        if self.length <= SAMPLE_ROWS:
            return self.dense
        # Random rather than strided, which periodic data would fool; seeded, so loads repeat.
        return self.dense.take(np.sort(np.random.default_rng(0).choice(self.length, SAMPLE_ROWS)))

    @_once
    def plain_bytes(self) -> float:
        """The mean size of a value when stored plainly, at its narrowest."""
        if self.dtype is TEXT:
            offsets, _ = vectors.text_buffers(self.stored)
            return 4 + int(offsets[-1]) / max(len(self.stored), 1)
        if self.dtype is BOOL:
            return 1 / 8
        return (narrowest_type(self.bounds) if self.dtype.kind == "int" else self.dtype).size

    @_once
    def packed_bytes(self) -> float:
        """The same when it may be encoded further."""
        if self.dtype.kind != "int":
            return self.plain_bytes
        return (self.bounds[1] - self.bounds[0]).bit_length() / 8

    @_once
    def rising(self) -> bool:
        # Nearly every column that falls does so early.
        rows = self.in_order
        return all(np.all(part[1:] >= part[:-1]) for part in (rows[:SAMPLE_ROWS], rows))

    @property
    def in_order(self) -> Vector:
        """Something that rises and falls as the rows do."""
        return self.stored

    @_once
    def changes(self) -> NDArray:
        """For each row but the last, whether the next differs."""
        return vectors.differ(self.dense[1:], self.dense[:-1])

    @_once
    def run_count(self) -> int:
        return int(np.count_nonzero(self.changes)) + 1

    @_once
    def runs(self) -> tuple[NDArray, Vector]:
        """The end and the value of each run."""
        ends = np.flatnonzero(np.append(self.changes, self.length > 0)) + 1
        return ends, self.dense.take(ends - 1)

    @_once
    def distinct_count(self) -> float:
        """An estimate (Chao's) from how many of the sample's values occur once and twice."""
        counts = np.bincount(vectors.distinct(self.sample)[1])
        if self.length <= SAMPLE_ROWS:
            return len(counts)
        once, twice = int(np.sum(counts == 1)), int(np.sum(counts == 2))
        estimate = len(counts) + once * (once - 1) / (2 * twice + 2)
        # It is a lower bound, and a poor one when the sample is mostly unique.
        return estimate if estimate < self.length / 16 else self.length

    @_once
    def dictionary(self) -> tuple[Vector, NDArray]:
        """The sorted distinct values, and each row's code."""
        return vectors.distinct(self.dense)


class CodedValues(Values):
    """Values given as codes. They are expanded only if another encoding is wanted."""

    def __init__(self, values: Vector, codes: NDArray, dtype: DType) -> None:
        """Every value must be in use, but they may repeat and come in any order."""
        values, ranks = vectors.distinct(values)
        super().__init__(values, dtype, len(codes))
        self.codes = ranks.take(codes)

    @property
    def in_order(self) -> Vector:
        return self.codes

    @_once
    def dense(self) -> Vector:
        return self.stored.take(self.codes)

    @_once
    def distinct_count(self) -> float:
        return len(self.stored)

    @_once
    def dictionary(self) -> tuple[Vector, NDArray]:
        return self.stored, self.codes


class RunValues(Values):
    """Values given as runs. They are expanded only if another encoding is wanted."""

    def __init__(self, values: Vector, ends: NDArray, dtype: DType) -> None:
        last_rows, values = Values(values, dtype).runs
        self.ends = ends[last_rows - 1]
        super().__init__(values, dtype, int(ends[-1]))

    @_once
    def dense(self) -> Vector:
        return vectors.repeat(self.stored, np.diff(self.ends, prepend=0))

    @_once
    def run_count(self) -> int:
        return len(self.ends)

    @_once
    def runs(self) -> tuple[NDArray, Vector]:
        return self.ends, self.stored
