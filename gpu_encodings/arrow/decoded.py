"""A small result on the host, which usually goes straight to Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings import vectors
from gpu_encodings.columns import Column, Partition, next_serial
from gpu_encodings.dtypes import BOOL, TEXT, Bounds, NDArray, Vector
from gpu_encodings.encodings import plain
from gpu_encodings.logical import Logical, is_string


class DecodedColumn(Column):
    """Holds vectors, and builds its partition only if it is computed on."""

    def __init__(
        self, logical: Logical, values: Vector, valid: NDArray | None, bounds: Bounds | None
    ) -> None:
        self.logical, self.offset, self.length, self.serial = logical, 0, len(values), next_serial()
        self.values, self.valid, self.bounds = values, valid, bounds

    @cached_property
    def partitions(self) -> Sequence[Partition]:  # type: ignore[override]
        validity = None if self.valid is None else plain.from_vector(self.valid, BOOL)
        return [
            Partition(plain.from_vector(self.values, self.logical.dtype), validity, self.bounds)
        ]

    @property
    def room(self) -> None:
        return None

    def take(self, rows: NDArray) -> DecodedColumn:
        valid = None if self.valid is None else self.valid.take(rows)
        return DecodedColumn(self.logical, vectors.take(self.values, rows), valid, self.bounds)

    def to_arrow(self) -> pa.Array:
        dtype, validity = self.logical.dtype, None if self.valid is None else _bitmap(self.valid)
        if dtype is not TEXT:
            data = (
                _bitmap(self.values)
                if dtype is BOOL
                else pa.py_buffer(vectors.to_storage(self.values, dtype))
            )
            return pa.Array.from_buffers(self.type, self.length, [validity, data])
        layout = pa.large_string() if is_string(self.type) else pa.large_binary()
        if validity is None:
            texts = self.values.view(layout)
        else:
            buffers = [validity, *map(pa.py_buffer, vectors.text_buffers(self.values))]
            texts = pa.Array.from_buffers(layout, self.length, buffers)
        return pc.call_function("cast", [texts], _cast_to(self.type))


@cache
def _cast_to(kind: pa.DataType) -> pc.CastOptions:
    return pc.CastOptions.safe(kind)


def _bitmap(bits: NDArray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))
