"""Joins the pieces of a column of numbers in pinned host memory, with one copy over the bus."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeGuard

import numpy as np

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import AnyColumn, Column, Partition
from gpu_encodings.core.dtypes import BOOL, I128, TILE_ROWS, Bounds, DType, NDArray, register_type
from gpu_encodings.core.logical_types import Logical
from gpu_encodings.core.nodes import DeviceBuffer, Node, Pinned
from gpu_encodings.encodings import Plain, plain, registry
from gpu_encodings.execution import canonical, slicing
from gpu_encodings.plan.lowering.identity import identity
from gpu_encodings.plan.physical.programs import Frame


def is_numbers(column: AnyColumn) -> TypeGuard[Column]:
    """The ranks of ordered categories are left out, since pieces may have different lists."""
    if not isinstance(column, Column):
        return False
    return column.logical.dtype.is_number and not column.logical.categories


class PinnedNumbers:
    """Each piece becomes a partition.

    All partitions but the last must hold whole tiles, so the loose rows at the end of one piece are
    put before the next.
    """

    def __init__(self, logical: Logical, backend: CudaBackend) -> None:
        self._logical, self._backend = logical, backend
        self._partitions: list[Partition] = []
        self._dtype = logical.dtype
        self._bounds: Bounds | None = None  # Of all the integers so far.
        self._loose = np.empty(0, self._dtype.storage)
        self._loose_valid = np.empty(0, bool)

    def add(self, column: Column, source: Backend, require_room: Callable[[int], None]) -> None:
        """`require_room` is told of the bytes that it is about to pin."""
        if not column.length:
            return
        self._widen(column.signature.bounds)
        column = devices.move(column, source, self._backend)
        for piece in slicing.by_slices(partial(self._plain, column), column.length, column.length):
            require_room(piece.length * self._dtype.size)
            self._append(piece)
            del piece

    def finished(self) -> Column:
        if len(self._loose) or not self._partitions:
            self._keep(self._pinned(self._loose), len(self._loose), self._loose_valid)
        length = sum(each.values.length for each in self._partitions)
        return Column(self._logical, self._partitions, 0, length)

    def _widen(self, bounds: Bounds) -> None:
        """Integers take the type that kernels give them, which is often narrower than Arrow's."""
        if self._dtype.kind != "int":
            return
        low, high = self._bounds or bounds
        self._bounds = min(low, bounds[0]), max(high, bounds[1])
        dtype = min(self._logical.dtype, register_type(self._bounds), key=lambda each: each.size)
        if dtype is not self._dtype:
            self._loose = vectors.to_storage(vectors.from_storage(self._loose), dtype)
            self._dtype = dtype

    def _plain(self, column: Column, start: int, rows: int) -> Column:
        """These rows as one plain partition of the type that is stored."""
        piece = column if rows == column.length else column.slice(start, rows)
        if len(piece.partitions) > 1 or piece.encodings != {Plain}:
            piece = canonical.decode(piece, self._backend, narrow=True)
        if piece.partitions[0].values.dtype is self._dtype:
            return piece
        frame = Frame([piece], rows, (), piece.offset % TILE_ROWS)
        return self._backend.decode(identity(piece.signature), frame, self._dtype)

    def _append(self, piece: Column) -> None:
        (partition,), runtime, loose = piece.partitions, self._backend.runtime, len(self._loose)
        buffer = self._pinned(self._loose, piece.length)
        with runtime.activate():
            values = partition.values.buffers["values"].part(piece.offset, piece.length)
            runtime.copy(values, buffer.part(loose, piece.length))
            runtime.synchronize()
        valid = np.ones(buffer.size, bool)
        valid[:loose] = self._loose_valid
        if partition.validity:
            validity = partition.validity.map_buffers(self._backend.download)
            valid[loose:] = registry.decode(validity, piece.offset, piece.offset + piece.length)
        whole = buffer.size - buffer.size % TILE_ROWS
        self._loose, self._loose_valid = _viewed(buffer)[whole:].copy(), valid[whole:].copy()
        if whole:
            self._keep(buffer, whole, valid[:whole])

    def _keep(self, buffer: DeviceBuffer, rows: int, valid: NDArray) -> None:
        values = plain.from_buffers(self._dtype, rows, {"values": buffer.head(rows)})
        validity: Node | None = None
        if not valid.all():
            validity = plain.from_vector(valid, BOOL).map_buffers(self._pinned)
        # Later passes over a sorted key take slices, and so read each row once.
        numbers = _viewed(buffer)[:rows]
        is_rising = validity is None and _rises(numbers, self._dtype)
        bounds = (int(numbers[0]), int(numbers[-1])) if is_rising else self._bounds
        self._partitions.append(Partition(values, validity, bounds, is_rising))

    def _pinned(self, first: NDArray, more: int = 0) -> DeviceBuffer:
        """It starts with these items, and has room for so many more."""
        runtime, size = self._backend.runtime, len(first) + more
        with runtime.activate():
            memory = runtime.pinned(max(size * first.itemsize, 1))
        buffer = DeviceBuffer(memory.ctypes.data, size, first.dtype, Pinned(memory))
        _viewed(buffer)[: len(first)] = first
        return buffer


def _viewed(buffer: DeviceBuffer) -> NDArray:
    assert isinstance(buffer.owner, Pinned)
    return buffer.owner.memory[: buffer.nbytes].view(buffer.dtype)


def _rises(numbers: NDArray, dtype: DType) -> bool:
    if dtype.kind != "int" or dtype is I128 or not len(numbers):
        return False
    # The first tile rules out nearly all that do not.
    return all((part[:-1] <= part[1:]).all() for part in (numbers[:TILE_ROWS], numbers))
