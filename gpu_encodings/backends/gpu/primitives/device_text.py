"""The encoders' view of strings that are on a GPU.

They are coded by FSST, made a dictionary or laid out plainly there. For those, only a sample and
the dictionary's values come to the host.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.primitives import symbols
from gpu_encodings.backends.gpu.primitives.device_values import DeviceValues, stored
from gpu_encodings.backends.gpu.primitives.fetch_text import column_of
from gpu_encodings.backends.gpu.primitives.select import copy_text
from gpu_encodings.backends.gpu.primitives.text_dictionary import text_dictionary
from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import I32, TEXT, U64, NDArray, Vector
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings import plain, sampling
from gpu_encodings.encodings.fsst_table import SymbolTable
from gpu_encodings.encodings.values import Values


def _copied(runtime: Runtime, views: DeviceBuffer) -> Mapping[str, DeviceBuffer]:
    return copy_text(runtime, column_of(views)).partitions[0].values.buffers


def fetched(runtime: Runtime, views: DeviceBuffer) -> Vector:
    """Brings the strings that are viewed to the host."""
    buffers = _copied(runtime, views)
    with runtime.activate():
        offsets, data = runtime.download(buffers["offsets"]), runtime.download(buffers["bytes"])
    return vectors.text_vector(offsets, data)


class TextForKernels(Values):
    """Strings whose passes over every row are made by kernels."""

    def __init__(self, runtime: Runtime, dense: Vector, length: int) -> None:
        super().__init__(dense, TEXT, length)
        self._runtime = runtime

    def _on_device(self) -> Node:
        """Strings that are on the host stay there, unless an encoder makes such a pass."""
        with self._runtime.activate():
            return plain.from_vector(self.dense, TEXT).map_buffers(self._runtime.upload)

    def coded(self, table: SymbolTable) -> tuple[DeviceBuffer, DeviceBuffer, Values]:
        codes, starts, lengths = symbols.encode(self._runtime, self._on_device(), table)
        return codes, starts, DeviceValues(self._runtime, lengths)

    def dictionary(self) -> tuple[Vector, Values]:
        # A thread takes a whole string, so a few long ones are done sooner on the host.
        if self.length <= sampling.SAMPLE_ROWS:
            return super().dictionary()
        strings = self._on_device()  # The views need it until they have been fetched.
        views, numbers = text_dictionary(self._runtime, strings)
        codes = stored(self._runtime, numbers, I32, is_own=True)
        codes.bounds = 0, views.size - 1
        return fetched(self._runtime, views), codes


class DeviceText(TextForKernels):
    def __init__(
        self, runtime: Runtime, views: DeviceBuffer, sampled: NDArray, text_bytes: int
    ) -> None:
        """`sampled` has the sample's views. The bytes that are viewed must outlive this object."""
        super().__init__(runtime, None, views.size)
        self._views, self._sampled = views, sampled
        self.text_bytes = text_bytes

    def _on_device(self) -> Node:
        return column_of(self._views).partitions[0].values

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
