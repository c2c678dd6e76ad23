"""The tables that the Parquet kernels take, field for field as their headers declare them."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives.launch import launch_threads
from gpu_encodings.backends.policies.environment import choose
from gpu_encodings.backends.policies.kinds import ParquetPolicy
from gpu_encodings.backends.policies.tables import Choice
from gpu_encodings.core.dtypes import U8, NDArray
from gpu_encodings.core.nodes import DeviceBuffer

# The classes of workload that have policies of their own, by their kernels' header.
_CLASSES = {"parquet/snappy.cuh": "snappy", "parquet/zstd.cuh": "zstd"}
_BLOCK_BYTES = 16  # Kernels load whole, aligned blocks of this size.
_LARGE_BYTES = 1 << 20


def record(fields: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in fields.split()])


CHUNK = record("data size rows first_page pages fault")
HEADER = record(
    "body kind stored size rows encoding level_encoding repetition_bytes level_bytes "
    "is_compressed checksum chunk first_row dictionary fault"
)
COMPRESSED = record("source stored target size first_fragment is_split fault")
ZSTD_PAGE = record("source stored target size fault")
PAGE = record(
    "data size rows level_form levels level_bytes validity first_row method width least most "
    "items joined count text_bytes fault"
)
SOURCE = record("end shift codes code_width items extents width form entries first_entry")

DICTIONARY_PAGE, VERSION_2_PAGE = 2, 3


class Form(IntEnum):
    """How an item's bytes give its value."""

    VIEW = 0
    SIGNED_LITTLE = 1
    UNSIGNED_LITTLE = 2
    SIGNED_BIG = 3
    INT96_NANOS = 4
    INT96_MICROS = 5


_FAULTS = (
    "",
    "a page's header is malformed",
    "a page reaches past the end of its column chunk",
    "its pages hold more rows than their row group",
    "a column chunk has two dictionaries",
    "a page does not match its CRC checksum",
    "a page is not valid Snappy data of the size that it claims",
    "a page's definition levels are malformed",
    "a page does not hold the values that it claims",
    "a page has a code that is not in its dictionary",
    "a page's deltas are malformed",
    "a page has a value of an impossible size",
    "a page is not valid Zstandard data of the size that it claims",
    "a page needs a Zstandard dictionary, which Parquet has no place for",
    "a page does not match its Zstandard checksum",
)


class DamagedChunkError(Exception):
    """The caller knows which file and column the chunk of this number belongs to."""

    def __init__(self, chunk: int, reason: str) -> None:
        super().__init__(reason)
        self.chunk = chunk


def refuse(is_wrong: NDArray, chunks: NDArray, reason: str) -> None:
    """`chunks` has the chunk of each item that was tested."""
    if is_wrong.any():
        raise DamagedChunkError(int(chunks[is_wrong.argmax()]), reason)


def raise_faults(records: NDArray, chunks: NDArray) -> None:
    faults = records["fault"]
    for index in np.flatnonzero(faults)[:1]:
        raise DamagedChunkError(int(chunks[index]), _FAULTS[faults[index]])


def primitive(name: str, header: str) -> Primitive:
    """The kernel of the struct that has this name in camel case."""
    return Primitive(name, f"parquet/{header}.cuh", f"parquet::{name.title().replace('_', '')}")


def policy(runtime: Runtime, workload: str) -> Choice:
    return choose(ParquetPolicy, runtime.capability, workload, runtime.model)


def launch(runtime: Runtime, wanted: Primitive, warps: int, *arguments: int) -> None:
    choice = policy(runtime, _CLASSES.get(wanted.header, ""))
    launch_threads(runtime, choice, wanted, 32 * warps, *arguments)


def upload(runtime: Runtime, records: NDArray) -> DeviceBuffer:
    return runtime.upload(records.view(np.int64))


def run(runtime: Runtime, wanted: Primitive, records: NDArray, *arguments: int) -> NDArray:
    """Gives each record a warp, waits, and returns the records as the kernel left them."""
    table = upload(runtime, records)
    launch(runtime, wanted, len(records), table.address, len(records), *arguments)
    return runtime.download(table).view(records.dtype)


def padded(sizes: Any) -> Any:
    return -(-sizes // _BLOCK_BYTES) * _BLOCK_BYTES


def batch_buffer(runtime: Runtime, nbytes: int) -> DeviceBuffer:
    """Large ones come in eight sizes to each doubling, so that batches reuse each other's.

    Otherwise a pool splits every free block that is a little too small, and grows without end.
    """
    size = padded(nbytes)
    grain = 1 << size.bit_length() - 4 if size >= _LARGE_BYTES else 1
    return runtime.empty(-(-size // grain) * grain, U8.storage).head(size)


def starts(sizes: NDArray) -> NDArray:
    """Where items of these sizes begin, if each follows the one before."""
    found: NDArray = sizes.cumsum() - sizes
    return found


class TooLargeError(Exception):
    """A batch needs far more memory than its footers let one expect."""


class Arena:
    """The device memory of one batch, which lives for as long as any of its rows are wanted."""

    def __init__(self, runtime: Runtime, limit: int) -> None:
        self.runtime = runtime
        self.buffers: list[DeviceBuffer] = []
        self._limit = limit

    def require_room(self, nbytes: int) -> None:
        if nbytes + sum(buffer.nbytes for buffer in self.buffers) > self._limit:
            raise TooLargeError

    def allocate(self, nbytes: int) -> DeviceBuffer:
        self.require_room(nbytes)
        buffer = batch_buffer(self.runtime, nbytes)
        self.buffers.append(buffer)
        return buffer

    def place(self, sizes: NDArray) -> NDArray:
        """The addresses of new, aligned stretches of these sizes."""
        sizes = padded(sizes)
        return self.allocate(int(sizes.sum())).address + starts(sizes)
