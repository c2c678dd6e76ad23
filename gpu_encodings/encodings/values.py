"""One partition's values on their way to being encoded.

Encoders reach whole partitions only through `Values` and `Marks`, so each is written once.
These are the host's; a GPU overrides the same methods with kernels, and gives the same bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import (
    BOOL,
    I32,
    TEXT,
    TILE_ROWS,
    U16,
    Bounds,
    DType,
    NDArray,
    Vector,
    count_tiles,
    narrowest_type,
)
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings import fastlanes, fsst_codes, sampling
from gpu_encodings.encodings.fsst_table import SymbolTable

T = TypeVar("T")


@dataclass(frozen=True)
class Transform:
    """A function of each row, in NumPy and as a functor of `kernels/common/mapped.cuh`."""

    dtype: DType
    host: Callable[[Vector, NDArray], Vector]  # Takes some tiles' rows, and those tiles' numbers.
    header: str
    functor: str
    members: tuple[int | NDArray, ...] = ()  # Words, and arrays that become pointers.
    bounds: Bounds | None = None  # Of the results, if they are known without looking.


class Values:
    """Values without nulls. Whatever is called a count is estimated from the sample."""

    def __init__(self, dense: Vector, dtype: DType, length: int | None = None) -> None:
        """Subclasses that work `dense` out when it is wanted pass None, and a length."""
        self.dtype = dtype
        self.length = len(dense) if length is None else length
        self._remembered: dict[object, Any] = {}
        if dense is not None:
            self.dense = dense

    @once
    def dense(self) -> Vector:
        """Every row, on the host."""
        raise NotImplementedError

    @property
    def stored(self) -> Vector:
        """Every value at least once, and nothing else."""
        return self.dense

    def remember(self, work: Callable[[Values], T]) -> T:
        """Lets an estimate and the encoder share what they work out."""
        if work not in self._remembered:
            self._remembered[work] = work(self)
        result: T = self._remembered[work]
        return result

    @once
    def bounds(self) -> Bounds:
        if self.length == 0:
            return 0, 0
        return int(self.stored.min()), int(self.stored.max())

    @property
    def is_known_constant(self) -> bool:
        if self.dtype.kind == "int":
            return self.bounds[0] == self.bounds[1]
        return self.length <= 1

    @once
    def rising(self) -> bool:
        return _rises(self.sample) and self._rises_throughout()

    def _rises_throughout(self) -> bool:
        return _rises(self.dense)

    @once
    def text_bytes(self) -> int:
        return int(self.dense.total_values_length)

    @once
    def plain_bytes(self) -> float:
        """The mean size of a value when stored plainly, at its narrowest."""
        if self.dtype is TEXT:
            parts = map(vectors.text_sizes, (self.stored[:TILE_ROWS], self.stored))
            has_offsets = any(np.any(sizes != sizes[:1]) for sizes in parts)
            offset_bytes = 4 if has_offsets else 0
            return offset_bytes + self.text_bytes / max(self.length, 1)
        if self.dtype is BOOL:
            return 1 / 8
        return (narrowest_type(self.bounds) if self.dtype.kind == "int" else self.dtype).size

    @once
    def sample_tiles(self) -> NDArray:
        return sampling.tiles(self.length)

    @once
    def sample(self) -> Vector:
        """The rows of `sample_tiles`, on the host."""
        return sampling.take(self.dense)

    @property
    def outline(self) -> Vector:
        """The sample, or something smaller that changes from row to row as it does."""
        return self.sample

    @property
    def sampled_runs(self) -> Vector:
        return Values(self.sample, self.dtype).runs()[1].dense

    @once
    def run_count(self) -> float:
        return sampling.run_count(self.outline, self.length)

    @once
    def distinct_count(self) -> float:
        return sampling.distinct_count(self.sample, self.length, self.run_count)

    @once
    def distinct_bytes(self) -> float:
        return self.distinct_count * self.plain_bytes

    def survey(self) -> None:
        """Makes the passes over all rows that estimates rely on."""
        _ = self.outline, self.plain_bytes

    def guess(self, transform: Transform) -> Values:
        """What `map` would give, as far as the sample shows. It can only be estimated."""
        sample = transform.host(self.sample, self.sample_tiles)
        guessed = Guess(sample, transform.dtype, self.length)
        guessed.sample_tiles = self.sample_tiles
        if transform.bounds:
            guessed.bounds = transform.bounds
        return guessed

    def map(self, transform: Transform) -> Values:
        tiles = np.arange(count_tiles(self.length))
        mapped = Values(transform.host(self.dense, tiles), transform.dtype)
        if transform.bounds:
            mapped.bounds = transform.bounds
        return mapped

    def mark(self, test: Transform) -> Marks:
        """The rows for which a boolean function holds."""
        return Marks(np.flatnonzero(self.map(test).dense), self.length)

    def every(self, rows: int) -> Values:
        """Row 0, and each row that many further on."""
        return Values(np.ascontiguousarray(self.dense[::rows]), self.dtype)

    def tile_minima(self) -> Vector:
        return np.minimum.reduceat(self.dense, np.arange(0, self.length, TILE_ROWS))

    def plain(self, dtype: DType) -> Any:
        """A new buffer of numbers: the caller may change its array later."""
        return np.array(vectors.to_storage(self.dense, dtype))

    @once
    def bitmap(self) -> NDArray:
        """Booleans in 32-bit words, which nobody changes."""
        return vectors.packed(self.dense)

    def plain_text(self) -> Mapping[str, Any] | None:
        """The new buffers of plain strings, if they are not on the host."""
        return None

    def packed(self, width: int, word: DType) -> Any:
        """A buffer of the low `width` bits of each integer, in the FastLanes layout."""
        return fastlanes.pack(vectors.convert(self.dense, word) & (2**width - 1), width)

    def coded(self, table: SymbolTable) -> tuple[Any, Any, Values]:
        """Strings as the codes of symbols: FSST's two buffers, and each row's number of codes."""
        codes, starts, lengths = fsst_codes.encode(table, self.dense)
        return codes, starts, Values(lengths, I32)

    def runs(self) -> tuple[Marks, Values]:
        """The last row of each run but the final one, and the value of each run."""
        last_rows = np.flatnonzero(vectors.differ(self.dense[1:], self.dense[:-1]))
        taken = np.append(last_rows, self.length - 1) if self.length else last_rows
        return Marks(last_rows, self.length), Values(vectors.take(self.dense, taken), self.dtype)

    def dictionary(self) -> tuple[Vector, Values]:
        """The sorted distinct values, and each row's code."""
        distinct, codes = vectors.distinct(self.dense)
        return distinct, Values(codes, I32)


class Guess(Values):
    """Values of which only a sample exists."""

    def __init__(self, sample: Vector, dtype: DType, length: float) -> None:
        super().__init__(sample, dtype, max(round(length), len(sample)))
        self.sample = sample
        self.sample_tiles = np.arange(count_tiles(len(sample)))

    @once
    def text_bytes(self) -> int:
        return int(self.sample.total_values_length * self.length / max(len(self.sample), 1))


class Marks:
    """Some of a partition's rows."""

    def __init__(self, rows: NDArray, length: int) -> None:
        self._rows = rows
        self._tiles = count_tiles(length)
        self.count = len(rows)

    def bitmap(self) -> Any:
        """A buffer of 32 words for each tile."""
        marked = np.zeros(self._tiles * TILE_ROWS, bool)
        marked[self._rows] = True
        return vectors.packed(marked)

    def tile_starts(self) -> Any:
        """A buffer of how many lie before each tile, then how many there are.

        On a GPU it costs no pass once the bitmap or the positions have been asked for.
        """
        return np.searchsorted(self._rows, np.arange(self._tiles + 1) * TILE_ROWS).astype(np.uint32)

    def positions(self) -> Values:
        """The position of each marked row within its tile."""
        return Values((self._rows % TILE_ROWS).astype(np.uint16), U16)

    def select(self, values: Values) -> Values:
        dtype = values.dtype
        return Values(
            vectors.take(values.dense, self._rows) if self.count else vectors.zeros(dtype, 0), dtype
        )


def no_marks(length: int) -> Marks:
    return Marks(np.zeros(0, np.intp), length)


def _rises(vector: Vector) -> bool:
    return bool(np.all(vector[1:] >= vector[:-1]))
