"""Decides which of a table's buffers a GPU holds. The rest are spilled to pinned host memory.

Kernels read a spilled buffer where it lies, through the same descriptors as any other. So it
crosses the bus compressed and only if it is read, while other warps compute, and needs no staging.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda.budgets import GRAIN
from gpu_encodings.backends.gpu.primitives import encode
from gpu_encodings.backends.gpu.primitives.device_text import DeviceText
from gpu_encodings.backends.gpu.primitives.device_values import DeviceValues
from gpu_encodings.core.columns import AnyColumn, Column, Partition
from gpu_encodings.core.dtypes import TEXT, U8, NDArray
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.core.nodes import (
    DeviceBuffer,
    Node,
    Pinned,
    is_spilled,
    spilled_bytes,
    total_bytes,
)
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.encodings import Encoding
from gpu_encodings.encodings.values import Values

# Encoding on the GPU takes at most this much. It is also the most that a table that fits leaves
# for queries.
WORK_BYTES = 1 << 31
# A table that outgrows its limit leaves queries a byte for every so many of the excess, up to this
# much. Its scans slow down by as little, and its joins and groups need several times fewer passes.
_EXCESS_BYTES, _MOST_YIELDED = 6, 1 << 33
# Rows that are loaded for one query may take up to this many times as much, of a roomy device.
_MOST_WORK_SCALE = 3
# Buffers this small are indexes and tables, on which the reads of the others wait.
SMALL_BYTES = 1 << 15


class _Counted(NamedTuple):
    """Owns device memory that has been charged to a table."""

    owner: object


def warn_of_host_encoding(device: str) -> None:
    warnings.warn(
        f"{device} has too little free memory to encode this data, so the CPU does it, which is "
        "slower: free other arrays on it",
        stacklevel=1,  # This may be a worker thread, which has no frame of the caller's.
    )


def _is_large(values: Values, scale: float) -> bool:
    if values.dtype is TEXT:
        return scale * values.text_bytes >= encode.UPLOAD_TEXT_BYTES
    return values.dtype.is_number and scale * values.length >= encode.UPLOAD_ROWS


class Limited(CudaBackend):
    """A GPU as one load sees it. The table that results belongs to `whole`."""

    def __init__(self, whole: CudaBackend, limit: int | None, is_temporary: bool = False) -> None:
        """Without a limit, it is what the device has free, which others may take meanwhile."""
        super().__init__(whole.name, whole.runtime)
        self.whole = whole
        self.place = partial(self._place)
        self._is_given = limit is not None  # Whether the caller chose the limit.
        self._has_spilled = False
        self._limit = self.runtime.free_bytes() if limit is None else limit
        self._work = min(self._limit // 8, WORK_BYTES)  # Bytes that are left free for queries.
        # Large buffers leave this much too, until `settle` knows how large the table is.
        is_yielding = self._is_given and not is_temporary
        self._yielded = min(self._limit // 2, _MOST_YIELDED) if is_yielding else 0
        # The load may take this many times `WORK_BYTES`, and so works in fewer and larger steps.
        spare = min(self._limit // 8 // WORK_BYTES, _MOST_WORK_SCALE) if is_temporary else 0
        self.work_scale = max(spare, 1)
        self._used = 0
        # Unless a limit is given, free memory is measured again once this much is used.
        self._measure_at = self._limit // 2
        self._lock = threading.Lock()

    def _admits(self, size: int, is_urgent: bool) -> bool:
        """Charges a buffer to the limit, if it fits.

        Other buffers are spilled early, so that there is still room for the urgent ones.
        """
        size = -(-size // GRAIN) * GRAIN
        spare = self._work if is_urgent else max(self._work + self._work // 2, self._yielded)
        with self._lock:
            if not self._is_given and self._used + size > self._measure_at:
                free = self.runtime.free_bytes()
                self._limit = self._used + free
                self._measure_at = self._used + free // 2
            fits = self._used + size + spare <= self._limit
            if fits:
                self._used += size
            return fits

    @property
    def has_room_to_work(self) -> bool:
        """Whether the GPU may still decode and encode, and not only hold the result."""
        return self._used + self.work_scale * WORK_BYTES <= self._limit

    def _place(self, values: Values, scale: float = 1) -> Values:
        if self.has_room_to_work or isinstance(values, DeviceValues | DeviceText):
            return encode.place(self.runtime, values, scale)
        # A limit that the caller gave asks for this, and the host encodes small values anyway.
        if not self._is_given and _is_large(values, scale):
            warn_of_host_encoding(self.name)
        return values

    def _pinned(self, size: int, dtype: np.dtype[Any]) -> DeviceBuffer:
        self._has_spilled = True
        memory = self.runtime.pinned(max(size * dtype.itemsize, 1))
        return DeviceBuffer(memory.ctypes.data, size, dtype, Pinned(memory))

    def allocate(self, size: int) -> DeviceBuffer:
        with self.runtime.activate():
            if self._admits(size, size <= SMALL_BYTES):
                with suppress(OutOfMemoryError):
                    return _counted(self.runtime.empty(size, U8.storage))
            return self._pinned(size, U8.storage)

    @contextmanager
    def staged(self, target: DeviceBuffer, start: int, size: int) -> Iterator[NDArray]:
        if isinstance(target.owner, Pinned):
            yield target.owner.memory[start : start + size]
        else:
            with super().staged(target, start, size) as stage:
                yield stage

    def keep(
        self,
        partition: Partition,
        done: MutableMapping[Node, Node],
        fetch: Callable[[Any], Any] = lambda buffer: buffer,
    ) -> Partition:
        """Puts each of a partition's buffers on the GPU if it fits, or else in pinned memory.

        `fetch` first brings a buffer to the host or to this GPU. `done` is as for `map_buffers`.
        """

        def kept(node: Node, is_urgent: bool = False) -> Node:
            return node.map_buffers(lambda buffer: self._keep(fetch(buffer), is_urgent), done)

        with self.runtime.activate():
            for node in _looked_up(filter(None, (partition.values, partition.validity))):
                kept(node, is_urgent=True)
            return partition.map_nodes(kept)

    def _keep(self, buffer: Any, is_urgent: bool) -> DeviceBuffer:
        is_placed = isinstance(buffer, DeviceBuffer)
        if is_placed and isinstance(buffer.owner, _Counted):
            return buffer
        if self._admits(buffer.nbytes, is_urgent or buffer.nbytes <= SMALL_BYTES):
            if is_placed and not is_spilled(buffer):
                return _counted(buffer)
            with suppress(OutOfMemoryError):
                if is_placed:
                    return _counted(
                        self._copy(buffer, self.runtime.empty(buffer.size, buffer.dtype))
                    )
                return _counted(self.runtime.upload(buffer))
        if is_spilled(buffer):
            return buffer
        spilled = self._pinned(buffer.size, buffer.dtype)
        if is_placed:
            return self._copy(buffer, spilled)
        assert isinstance(spilled.owner, Pinned)
        spilled.owner.memory[: buffer.nbytes].view(buffer.dtype)[:] = buffer
        return spilled

    def _copy(self, source: DeviceBuffer, target: DeviceBuffer) -> DeviceBuffer:
        self.runtime.copy(source, target)
        self.runtime.synchronize()
        return target

    def settle(self, columns: list[AnyColumn]) -> list[AnyColumn]:
        """Ends the load: fetches what fits but was spilled with more, and notes the room."""
        if not (self._is_given or self._has_spilled):
            return columns
        encoded = [column for column in columns if isinstance(column, Column)]
        excess = total_bytes(_roots(encoded)) - self._limit
        self._yielded = min(self._yielded, excess // _EXCESS_BYTES)
        done: dict[Node, Node] = {}
        kept = {c: [self.keep(partition, done) for partition in c.partitions] for c in encoded}
        # No query can keep to a limit of zero, and slices of one tile would only make it crawl.
        room = self._limit - self._used if self._is_given and self._limit else None
        return [
            Column(c.logical, [replace(part, room=room) for part in kept[c]], c.offset, c.length)
            if isinstance(c, Column)
            else c
            for c in columns
        ]


def _counted(buffer: DeviceBuffer) -> DeviceBuffer:
    if is_spilled(buffer):
        return buffer  # It has overflowed the budget of the query that loads it.
    return DeviceBuffer(buffer.address, buffer.size, buffer.dtype, _Counted(buffer.owner))


class Continued(Limited):
    """A GPU as it is for rows that join columns with a `memory_limit`, which goes on holding."""

    def __init__(self, whole: CudaBackend, columns: Sequence[Column]) -> None:
        """Takes all that are to be put together. The limits of several tables add up."""
        held = _device_bytes([each for each in columns if each.room is not None])
        super().__init__(whole, held + min(each.room for each in columns if each.room is not None))
        self._used = held
        others = _roots([each for each in columns if each.room is None])
        nodes = (node for root in others for _, _, node in root.walk(""))
        self._uncharged = {id(buffer) for node in nodes for buffer in node.buffers.values()}

    def _keep(self, buffer: Any, is_urgent: bool) -> DeviceBuffer:
        if id(buffer) in self._uncharged and isinstance(buffer.owner, _Counted):
            buffer = replace(buffer, owner=buffer.owner.owner)  # It was charged to another table.
        return super()._keep(buffer, is_urgent)

    def settle(self, columns: list[AnyColumn]) -> list[AnyColumn]:
        columns = super().settle(columns)
        # The partitions that were merged into new ones are charged no longer.
        self._used = _device_bytes([each for each in columns if isinstance(each, Column)])
        return super().settle(columns)


def _roots(columns: Sequence[Column]) -> list[Node]:
    parts = (part for column in columns for part in column.partitions)
    return [node for part in parts for node in (part.values, part.validity) if node]


def _device_bytes(columns: Sequence[Column]) -> int:
    return total_bytes(_roots(columns)) - spilled_bytes(_roots(columns))


def _looked_up(nodes: Iterable[Node]) -> Iterator[Node]:
    """Dictionaries are read at random, which over the bus would cost a request for each row."""
    for node in nodes:
        assert issubclass(node.encoding, Encoding)
        if node.encoding.arrow_form == "dictionary":
            yield node.children["values"]
        yield from _looked_up(node.children.values())
