"""The Arrow IPC file that holds a saved table: numbered segments of bytes, with checksums.

A segment is a record batch, whose rows are its blocks. Their bytes lie one after another, so a
mapped segment is used where it is.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from gpu_encodings.contexts import contextmanager
from gpu_encodings.dtypes import NDArray
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.vectors import as_arrow

VERSION = 1
BLOCK_BYTES = 1 << 23
ALIGNMENT = 64  # Of each buffer within its segment.
_VERSION_KEY = b"gpu_encodings.format"
_FIELDS = [
    pa.field("gpu_encodings.block", pa.large_binary(), nullable=False),
    pa.field("xxh3", pa.uint64(), nullable=False),
]


def is_saved(schema: pa.Schema) -> bool:
    """Either sign is enough, so that a damaged file is never taken for a table of blocks."""
    return _VERSION_KEY in (schema.metadata or {}) or schema.get_field_index(_FIELDS[0].name) == 0


def _checksum(data: NDArray, segment: int, block: int) -> int:
    # The seed ties a block to its place.
    state = xxhash.xxh3_64(seed=segment << 32 | block)
    state.update(data.data)  # Unlike the one-shot functions, it always releases the interpreter.
    return int(state.intdigest())


class Writer:
    def __init__(self, stream: Any) -> None:
        self._stream, self._count = stream, 0

    def add(self, data: bytes | NDArray | pa.Buffer) -> list[int]:
        """Returns what finds the segment again: its number and its size."""
        content, number = np.frombuffer(data, np.uint8), self._count
        offsets = np.append(np.arange(0, len(content), BLOCK_BYTES), len(content))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
        blocks = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        sums = [
            _checksum(content[start:][:BLOCK_BYTES], number, index)
            for index, start in enumerate(offsets[:-1])
        ]
        self._stream.write_batch(
            pa.record_batch([blocks, as_arrow(np.array(sums, np.uint64))], pa.schema(_FIELDS))
        )
        self._count += 1
        return [number, len(content)]


@contextmanager
def writing(file: BinaryIO) -> Iterator[Writer]:
    stream = pa.ipc.new_file(file, pa.schema(_FIELDS, {_VERSION_KEY: str(VERSION)}))
    yield Writer(stream)
    stream.close()


class Segment(NamedTuple):
    number: int
    data: NDArray  # Mapped, and not yet verified.
    checksums: list[int]
    descriptor: int
    position: int  # In the file.

    def read_block(self, index: int, target: NDArray) -> None:
        """Verifies the copy, not the mapping, so that what is used is what was checked."""
        size = os.preadv(self.descriptor, [target.data], self.position + index * BLOCK_BYTES)
        if _checksum(target[:size], self.number, index) != self.checksums[index]:
            raise InvalidValueError(f"it is damaged: a checksum in segment {self.number} is wrong")

    def verified(self) -> bytes:
        content = np.empty_like(self.data)
        for index in range(len(self.checksums)):
            self.read_block(index, content[index * BLOCK_BYTES :][:BLOCK_BYTES])
        return content.tobytes()


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = file.fileno()
        self._mapped = pa.py_buffer(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ))
        self._file = pa.ipc.open_file(self._mapped)
        version = (self._file.schema.metadata or {}).get(_VERSION_KEY, b"")
        if version.isdigit() and int(version) > VERSION:
            raise InvalidValueError(
                f"it has format version {int(version)}, and this release reads up to {VERSION}: "
                "upgrade gpu-encodings"
            )
        if version != b"%d" % VERSION or not self._file.schema.equals(pa.schema(_FIELDS)):
            raise InvalidValueError("it is damaged: its header is not that of a saved table")

    def last(self) -> Segment:
        return self.segment(self._file.num_record_batches - 1, None)

    def segment(self, number: int, size: int | None) -> Segment:
        if not 0 <= number < self._file.num_record_batches:
            raise InvalidValueError(f"it is damaged: there is no segment {number}")
        batch = self._file.get_batch(number)
        batch.validate(full=True)
        blocks, sums = batch.columns
        held = blocks.total_values_length
        if size not in (None, held) or len(blocks) != -(-held // BLOCK_BYTES):
            raise InvalidValueError(
                f"it is damaged: segment {number} holds {held:,} bytes, where {size} are claimed"
            )
        data = np.frombuffer(blocks.buffers()[2] or b"", np.uint8, held)
        position = data.ctypes.data - self._mapped.address if held else 0
        if not 0 <= position <= self._mapped.size - held:
            raise InvalidValueError(f"it is malformed: segment {number} is compressed or swapped")
        return Segment(number, data, sums.to_pylist(), self._descriptor, position)
