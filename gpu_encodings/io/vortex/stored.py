"""A node of a serialised Vortex array.

That form is the one that Vortex keeps stable: its ids and metadata are those of its files, whatever
the arrays in memory are called. A node holds neither its type nor its length: its parent tells.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_encodings.core.dtypes import (
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    DType,
    NDArray,
)
from gpu_encodings.core.logical_types import logical
from gpu_encodings.core.process.once import once
from gpu_encodings.io.flatbuffers import Record
from gpu_encodings.io.vortex.library import require, to_arrow, vortex
from gpu_encodings.io.vortex.wire import Unmapped

_PTYPES = (U8, U16, U32, U64, I8, I16, I32, I64, F16, F32, F64)


def integer_type(number: int) -> DType:
    """The type that metadata means by that number."""
    if number >= len(_PTYPES) or _PTYPES[number].kind != "int":
        raise Unmapped
    return _PTYPES[number]


def vortex_type(dtype: DType, nullable: bool = False) -> Any:
    """Of numbers or booleans."""
    return vortex().DType.from_arrow(pa.from_numpy_dtype(dtype.storage), non_nullable=not nullable)


@dataclass(frozen=True, eq=False)
class Stored:
    part: Any  # A `SerializedArray`, which has all of the node but its id.
    record: Record
    ids: Sequence[str]
    type: Any  # A Vortex `DType`.
    length: int

    @staticmethod
    def parse(data: bytes, ids: Sequence[str], kind: Any, length: int) -> Stored:
        """Takes buffers, then a FlatBuffer, then its size. Vortex checks the sizes and types."""
        part = vortex().serde.SerializedArray.parse(data)
        tree = Record(data[-4 - int.from_bytes(data[-4:], "little") : -4])
        stored = Stored(part, tree.record(0), ids, kind, length)
        require(len(stored.array) == length, "an array has the wrong number of rows")
        return stored

    @staticmethod
    def of(array: Any) -> Stored:
        context = vortex().serde.ArrayContext()
        try:
            data = b"".join(array.serialize(context))
        except RuntimeError as error:  # A lazy node, such as a slice or a filter.
            raise Unmapped from error
        return Stored.parse(data, str(context).split(", "), array.dtype, len(array))

    @property
    def id(self) -> str:
        return self.ids[self.record.number(0, "<H")]

    @property
    def metadata(self) -> bytes | None:
        return self.part.metadata

    @once
    def dtype(self) -> DType:
        return logical(self.type.to_arrow_type()).dtype

    @property
    def nullable(self) -> bool:
        return self.type.is_nullable()

    @once
    def array(self) -> Any:
        """As a Vortex array, still encoded."""
        return self.part.decode(vortex()._lib.serde.ReadContext(self.ids), self.type, self.length)

    def to_arrow(self) -> pa.Array:
        return to_arrow(self.array)

    def expect(self, buffers: int, *children: int) -> None:
        """That many buffers, and one of those numbers of children."""
        if self.part.nbuffers != buffers or self.part.nchildren not in children:
            raise Unmapped

    def buffer(self, index: int, storage: Any = np.uint8, size: int = -1) -> NDArray:
        """A copy, so that the rest of the serialised array can be freed."""
        return np.frombuffer(self.part.buffers[index], storage, size).copy()

    def child(self, index: int, kind: Any, length: int | None = None) -> Stored:
        length = self.length if length is None else length
        return Stored(
            self.part.children[index], self.record.records(2)[index], self.ids, kind, length
        )
