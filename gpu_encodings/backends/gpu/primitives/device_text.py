"""The encoders' view of strings that are on a GPU.

They are coded by FSST, or laid out plainly, there. For those, only a sample comes to the host.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.primitives import symbols
from gpu_encodings.backends.gpu.primitives.device_values import DeviceValues, stored
from gpu_encodings.backends.gpu.primitives.select import copy_text
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import Column, Partition
from gpu_encodings.core.dtypes import TEXT, U64, NDArray, Vector
from gpu_encodings.core.logical_types import BINARY
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings import plain
from gpu_encodings.encodings.fsst_table import SymbolTable
from gpu_encodings.encodings.values import Values


def _node(views: DeviceBuffer) -> Node:
    return plain.from_buffers(TEXT, views.size, {"values": views})


def _copied(runtime: Runtime, views: DeviceBuffer) -> Mapping[str, DeviceBuffer]:
    column = Column(BINARY, [Partition(_node(views), None, None)], 0, views.size)
    return copy_text(runtime, column).partitions[0].values.buffers


def fetched(runtime: Runtime, views: DeviceBuffer) -> Vector:
    """Brings the strings that are viewed to the host."""
    buffers = _copied(runtime, views)
    with runtime.activate():
        offsets, data = runtime.download(buffers["offsets"]), runtime.download(buffers["bytes"])
    return vectors.text_vector(offsets, data)


class DeviceText(Values):
    def __init__(
        self, runtime: Runtime, views: DeviceBuffer, sampled: NDArray, text_bytes: int
    ) -> None:
        """`sampled` has the sample's views. The bytes that are viewed must outlive this object."""
        super().__init__(None, TEXT, views.size)
        self._runtime, self._views, self._sampled = runtime, views, sampled
        self.text_bytes = text_bytes

    @once
    def dense(self) -> Vector:
        return fetched(self._runtime, self._views)

    @once
    def sample(self) -> Vector:
        with self._runtime.activate():
            views = self._runtime.upload(self._sampled)
        return fetched(self._runtime, views)

    @once
    def _has_several_sizes(self) -> bool:
        sizes = self._sampled["size"]
        if self.text_bytes != self.length * int(sizes[0]) or np.any(sizes != sizes[0]):
            return True
        # A view is two words, of which the second is its size.
        views = self._views
        words = DeviceBuffer(views.address + U64.size, 2 * self.length - 1, U64.storage, views)
        return stored(self._runtime, words, U64).every(2).bounds[1] > int(sizes[0])

    @once
    def plain_bytes(self) -> float:
        return 4 * self._has_several_sizes + self.text_bytes / self.length

    def plain_text(self) -> Mapping[str, DeviceBuffer]:
        buffers = _copied(self._runtime, self._views)
        return buffers if self._has_several_sizes else {"bytes": buffers["bytes"]}

    def coded(self, table: SymbolTable) -> tuple[DeviceBuffer, DeviceBuffer, Values]:
        codes, starts, lengths = symbols.encode(self._runtime, _node(self._views), table)
        return codes, starts, DeviceValues(self._runtime, lengths)
