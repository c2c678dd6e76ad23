"""A small result on the host, which usually goes straight to Arrow."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.core import vectors
from gpu_encodings.core.columns import Column, Partition, Signature, next_serial
from gpu_encodings.core.dtypes import BOOL, I128, TEXT, Bounds, NDArray, Vector
from gpu_encodings.core.logical_types import Logical, is_string, logical
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings import plain
from gpu_encodings.encodings.arrow import compact

# The types of offsets, as `struct` names them.
_OFFSETS = {logical(kind): "i" for kind in (pa.string(), pa.binary())}
_OFFSETS |= {logical(kind): "q" for kind in (pa.large_string(), pa.large_binary())}
_VIEWS = logical(pa.string_view()), logical(pa.binary_view())
_INLINE_BYTES = 12
_inline_view = struct.Struct("i12s").pack
_pointing_view = struct.Struct("i4sii").pack


class DecodedColumn(Column):
    """Holds vectors, and builds its partition only if it is computed on."""

    def __init__(
        self, logical: Logical, values: Vector, valid: NDArray | None, bounds: Bounds | None
    ) -> None:
        self.logical = logical
        self.offset = 0
        self.length = len(values)
        self.serial = next_serial()
        self.values = values
        self.valid = valid
        self.bounds = bounds

    @once
    def partitions(self) -> Sequence[Partition]:
        validity = None if self.valid is None else plain.from_vector(self.valid, BOOL)
        return [
            Partition(plain.from_vector(self.values, self.logical.dtype), validity, self.bounds)
        ]

    @once
    def signature(self) -> Signature:
        return Signature(self.logical, self.valid is not None, self.bounds or (0, 0), False)

    @property
    def room(self) -> None:
        return None

    def slice(self, offset: int, length: int) -> Column:
        return self.take(np.arange(offset, offset + length))

    def take(self, rows: NDArray) -> DecodedColumn:
        valid = None if self.valid is None else self.valid.take(rows)
        return DecodedColumn(self.logical, vectors.take(self.values, rows), valid, self.bounds)

    def to_arrow(self) -> pa.Array:
        dtype = self.logical.dtype
        validity = None if self.valid is None else compact.bitmap(self.valid)
        if dtype is not TEXT:
            data = (
                compact.bitmap(self.values)
                if dtype is BOOL
                else pa.py_buffer(vectors.to_storage(self.values, dtype))
            )
            rows = self.logical.array(self.length, [validity, data])
            return rows if validity is None else compact.array(rows)
        layout = pa.large_string() if is_string(self.type) else pa.large_binary()
        if validity is None:
            texts = self.values.view(layout)
        else:
            buffers = [validity, *map(pa.py_buffer, vectors.text_buffers(self.values))]
            texts = pa.Array.from_buffers(layout, self.length, buffers)
        return pc.call_function("cast", [compact.array(texts)], _cast_to(self.type))


class ListedColumn(DecodedColumn):
    """Holds a few Python values, with None for null, and builds its vectors only if asked."""

    def __init__(
        self, logical: Logical, rows: Sequence[Any], nullable: bool, bounds: Bounds | None
    ) -> None:
        self.logical = logical
        self.offset = 0
        self.length = len(rows)
        self.serial = next_serial()
        self.rows = rows
        self.nullable = nullable
        self.bounds = bounds

    @once
    def values(self) -> Vector:
        rows, dtype = self._filled(), self.logical.dtype
        if dtype is not TEXT:
            return np.array(rows, dtype.host)
        return vectors.from_strings(rows)

    @once
    def valid(self) -> NDArray | None:
        return np.array([row is not None for row in self.rows], bool) if self.nullable else None

    def take(self, rows: NDArray) -> DecodedColumn:
        taken = [self.rows[row] for row in rows.tolist()]
        return ListedColumn(self.logical, taken, self.nullable, self.bounds)

    def to_arrow(self) -> pa.Array:
        rows, kind, length = self.rows, self.logical, self.length
        buffers = [None]
        nulls = rows.count(None) if self.nullable else 0
        if nulls:
            buffers = [_bits([row is not None for row in rows])]
            rows = self._filled()
        if kind.dtype is TEXT:
            starts = [0, *accumulate(map(len, rows))]
            if starts[-1] >= 2**31 or not (kind in _VIEWS or kind in _OFFSETS):
                return super().to_arrow()
            if kind in _VIEWS:
                index = b"".join(map(_view, rows, starts))
            else:
                index = struct.pack(f"{length + 1}{_OFFSETS[kind]}", *starts)
            buffers += pa.py_buffer(index), pa.py_buffer(b"".join(rows))
        elif kind.dtype is BOOL:
            buffers.append(_bits(rows))
        elif kind.dtype is I128:
            data = b"".join([row.to_bytes(16, "little", signed=True) for row in rows])
            buffers.append(pa.py_buffer(data))
        else:
            buffers.append(pa.py_buffer(struct.pack(f"{length}{kind.dtype.storage.char}", *rows)))
        return kind.array(length, buffers, nulls)

    def _filled(self) -> list[Any]:
        filler = b"" if self.logical.dtype is TEXT else 0
        return [filler if row is None else row for row in self.rows]


def _view(text: bytes, start: int) -> bytes:
    size = len(text)
    return (
        _inline_view(size, text) if size <= _INLINE_BYTES else _pointing_view(size, text, 0, start)
    )


def _bits(flags: Sequence[bool]) -> pa.Buffer:
    word = sum(flag << row for row, flag in enumerate(flags))
    return pa.py_buffer(word.to_bytes(len(flags) // 64 * 8 + 8, "little"))


@cache
def _cast_to(kind: pa.DataType) -> pc.CastOptions:
    return pc.CastOptions.safe(kind)
