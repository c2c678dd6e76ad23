"""Values as Arrow gives them: in chunks, or as bits, codes or runs, expanded only on demand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import BOOL, TEXT, TILE_ROWS, U64, DType, NDArray, Vector, stored_as
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings import row_bits, sampling
from gpu_encodings.encodings.row_bits import Bits, Layout
from gpu_encodings.encodings.values import Marks, Values


def fill_nulls(vector: Vector, valid: NDArray, dtype: DType) -> Vector:
    """Gives each null row the value of the valid row before it, or else of the first."""
    # Null strings stay as they are: a copy of a neighbour could be large.
    if dtype is TEXT or valid.all():
        return vector
    if not valid.any():
        return vectors.zeros(dtype, len(vector))
    return _spread(vector.compress(valid), valid)


def _spread(live: NDArray, valid: NDArray) -> NDArray:
    return vectors.take(live, np.maximum(valid.cumsum() - 1, 0))


class ChunkedValues(Values):
    """Numbers with anything under their nulls. A GPU takes the chunks as they are."""

    def __init__(self, chunks: Sequence[Any], valid: NDArray | None, dtype: DType) -> None:
        super().__init__(None, dtype, sum(chunk.size for chunk in chunks))
        self.chunks, self.valid = chunks, valid

    @once
    def dense(self) -> Vector:
        vector = vectors.concatenate(list(map(vectors.from_storage, self.chunks)), self.dtype)
        return vector if self.valid is None else fill_nulls(vector, self.valid, self.dtype)


class PackedValues(Values):
    """Integers in the exchange layout, with anything under their nulls. A GPU takes the bits."""

    def __init__(
        self, bits: Bits, layout: Layout, valid: NDArray | None, dtype: DType, label: str
    ) -> None:
        super().__init__(None, dtype, bits.rows)
        self.bits = bits
        self.layout = layout
        self.valid = valid
        self.label = label

    @once
    def dense(self) -> Vector:
        offsets = row_bits.offsets(self.bits)
        if self.valid is not None:
            offsets = fill_nulls(offsets, self.valid, U64)
        most = int(offsets.max())
        row_bits.check(self.layout.value(most), self.dtype, self.label)
        return row_bits.values(offsets, most, self.layout, self.dtype)


class BitValues(Values):
    """Booleans that stay as bits, unless an encoder needs them one by one."""

    def __init__(self, pieces: Sequence[pa.BooleanArray]) -> None:
        """The pieces have no nulls."""
        length = sum(map(len, pieces))
        super().__init__(None, BOOL, length)
        spare = vectors.bits_as_arrow(np.zeros(1, np.uint32), -length % 32)
        data = pa.concat_arrays([*pieces, spare]).buffers()[1]
        self.bitmap = np.frombuffer(data, np.uint32, -(-length // 32))

    @once
    def dense(self) -> Vector:
        return vectors.unpacked(self.bitmap, 0, self.length)

    @once
    def sample(self) -> Vector:
        if self.length <= sampling.SAMPLE_ROWS:
            return self.dense
        words = TILE_ROWS // 32
        sampled = self.bitmap[self.sample_tiles[:, None] * words + np.arange(words)]
        return vectors.unpacked(sampled.ravel(), 0, sampling.SAMPLE_ROWS)


class _Repeated(Values):
    def __init__(self, stored: Vector, dtype: DType, length: int) -> None:
        super().__init__(None, dtype, length)
        self._stored = stored

    @property
    def stored(self) -> Vector:
        return self._stored

    @property
    def is_known_constant(self) -> bool:
        return len(self.stored) == 1


class CodedValues(_Repeated):
    def __init__(
        self, values: Vector, codes: Values, dtype: DType, measure: Callable[[], int]
    ) -> None:
        """The values are sorted, distinct and all used. `measure` gives `text_bytes`."""
        super().__init__(values, dtype, codes.length)
        self._codes, self._measure = codes, measure
        self._codes.bounds = 0, len(values) - 1
        self.distinct_count = len(values)
        self.distinct_bytes = len(values) * Values(values, dtype).plain_bytes

    @once
    def dense(self) -> Vector:
        return vectors.take(self.stored, self._codes.dense)

    @once
    def sample(self) -> Vector:
        return vectors.take(self.stored, self.outline)

    @property
    def outline(self) -> Vector:
        return self._codes.sample

    @once
    def text_bytes(self) -> int:
        return self._measure()

    def _rises_throughout(self) -> bool:
        return self._codes.rising

    def dictionary(self) -> tuple[Vector, Values]:
        return self.stored, self._codes


def coded_values(values: Vector, live: NDArray, valid: NDArray, dtype: DType) -> CodedValues:
    """`live` holds the valid rows' codes."""

    def measure() -> int:
        sizes = vectors.text_sizes(values)
        if np.all(sizes == sizes[0]):
            return int(sizes[0]) * len(live)
        narrow = sizes.astype(np.min_scalar_type(sizes.max()))
        return int(vectors.look_up(narrow, live).sum(dtype=np.int64))

    codes = live if len(live) == len(valid) else _spread(live, valid)
    return CodedValues(values, Values(codes, stored_as(live.dtype)), dtype, measure)


class RunValues(_Repeated):
    def __init__(self, values: Vector, ends: NDArray, dtype: DType) -> None:
        self._ends = ends[np.append(vectors.differ(values[1:], values[:-1]), True)]
        _, self._runs = Values(values, dtype).runs()
        super().__init__(self._runs.dense, dtype, int(ends[-1]))
        self._counts = np.diff(self._ends, prepend=0)
        self.run_count = len(self._ends)

    @once
    def text_bytes(self) -> int:
        return int(vectors.text_sizes(self.stored) @ self._counts)

    @once
    def dense(self) -> Vector:
        return vectors.repeat(self.stored, self._counts)

    @once
    def sample(self) -> Vector:
        return vectors.take(self.stored, self.outline)

    @property
    def outline(self) -> Vector:
        return np.searchsorted(self._ends, sampling.rows(self.length), "right")

    @property
    def sampled_runs(self) -> Vector:
        return self._runs.sample

    def _rises_throughout(self) -> bool:
        return self._runs.rising

    def runs(self) -> tuple[Marks, Values]:
        return Marks(self._ends[:-1] - 1, self.length), self._runs
