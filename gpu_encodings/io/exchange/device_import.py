"""Imports arrays through the Arrow C Device interface, as columns over the producer's memory."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import BOOL, TEXT
from gpu_encodings.core.errors import DeviceError, InvalidTypeError, InvalidValueError, foreign
from gpu_encodings.core.logical_types import BOOLEAN, has_kernels, logical
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.core.process import forks
from gpu_encodings.encodings import Plain, plain
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from gpu_encodings.io.exchange import dictionaries, host, queries, structs
from gpu_encodings.io.exchange.structs import ArrowArray, ArrowDeviceArray, Capsules
from gpu_encodings.plan.expressions import col

_RELEASE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_MAX_ROWS = 1 << 56  # Past any memory, and far enough from 2^63 for addresses not to wrap.


class Resident(NamedTuple):
    """Another library's column on a GPU. If it is plain, the memory is still that library's."""

    column: Column
    backend: Backend


class ResidentTable(NamedTuple):
    schema: pa.Schema
    columns: list[Resident]
    length: int
    backend: Backend


class _Owner:
    """Takes a struct from its capsule, and releases it when the last buffer over it has gone."""

    def __init__(self, source: ArrowArray) -> None:
        self.array = ArrowArray.from_buffer_copy(source)
        # Held here because module globals may be gone when the interpreter exits.
        self._release = _RELEASE(source.release)
        self._address = ctypes.addressof(self.array)
        source.release = None

    def __del__(self) -> None:
        self._release(self._address)


def is_offered(data: Any) -> bool:
    """pyarrow's host arrays offer the interface too, but are better taken as they are."""
    is_host = isinstance(data, pa.Array | pa.RecordBatch) and data.is_cpu
    return hasattr(data, "__arrow_c_device_array__") and not is_host


def array(data: Any, label: str) -> Resident | Capsules:
    """Data in host memory is left for pyarrow to import."""
    opened = _open(data, label)
    if isinstance(opened, Capsules):
        return opened
    field, reader = opened
    return Resident(reader.column(reader.owner.array, field.type), reader.backend)


def table(data: Any) -> ResidentTable | Capsules:
    opened = _open(data, "the table")
    if isinstance(opened, Capsules):
        return opened
    field, reader = opened
    if not pa.types.is_struct(field.type):
        raise InvalidTypeError(f"a table needs a struct array, not {field.type}: use ge.array")
    parent, backend = reader.owner.array, reader.backend
    reader.check(parent, buffers=1, children=field.type.num_fields)
    start, length = parent.offset, parent.length
    valid = reader.validity(parent, start, length)
    if valid and not queries.aggregate(
        backend, col("a").min(), a=queries.unbounded(BOOLEAN, valid)
    ):
        raise InvalidValueError("a table cannot be made from a struct array that has null rows")
    columns = []
    for index, child in enumerate(field.type):
        named = reader._replace(label=f"column {child.name!r}")
        if not parent.children[index]:
            named.refuse("its pointer is null")
        column = named.column(parent.children[index].contents, child.type, start, length)
        columns.append(Resident(column, backend))
    schema = host.retyped(pa.schema(field.type, field.metadata), [each.column for each in columns])
    return ResidentTable(schema, columns, length, backend)


def _open(data: Any, label: str) -> tuple[pa.Field, _Reader] | Capsules:
    with foreign(f"{label} cannot be exported as an Arrow device array"):
        pair = data.__arrow_c_device_array__()
    if not (isinstance(pair, tuple) and len(pair) == 2):
        raise InvalidValueError(f"__arrow_c_device_array__ of {label} must return two capsules")
    struct = structs.inside(pair[1], "arrow_device_array", ArrowDeviceArray)
    if not struct.array.release:
        raise InvalidValueError(f"{label} has already been released or consumed: export it again")
    if struct.device_type == structs.ON_CPU:
        return Capsules(*pair)
    if struct.device_type not in (structs.ON_CUDA, structs.ON_MANAGED, structs.ON_PINNED_HOST):
        raise DeviceError(
            f"{label} is on a device of Arrow type {struct.device_type}, which is neither the CPU "
            "nor CUDA: copy it to the host first"
        )
    # Managed and pinned memory belong to no one device, so their number may be -1.
    number = struct.device_id if struct.device_type == structs.ON_CUDA else max(struct.device_id, 0)
    if not 0 <= number < 10_000:
        raise DeviceError(f"{label} is on CUDA device {number}, which does not exist")
    backend = devices.resolve(f"cuda:{number}")
    assert isinstance(backend, CudaBackend)
    if struct.sync_event and struct.sync_event[0]:
        # The host waits, because the column may later be read on any stream.
        with backend.runtime.activate():
            backend.runtime.wait(struct.sync_event[0])
    if struct.device_type == structs.ON_PINNED_HOST:
        struct.device_type = structs.ON_CPU
        struct.device_id = -1
        struct.sync_event = None
        return Capsules(*pair)
    return structs.read_field(pair[0]), _Reader(forks.guard(_Owner(struct.array)), backend, label)


def _is_readable(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return not pa.types.is_dictionary(kind.value_type) and _is_readable(kind.value_type)
    return has_kernels(kind) and kind not in (pa.string_view(), pa.binary_view())


class _Reader(NamedTuple):
    owner: _Owner
    backend: CudaBackend
    label: str

    def refuse(self, reason: str) -> NoReturn:
        raise InvalidValueError(f"{self.label} is not a valid Arrow device array: {reason}")

    def check(self, struct: ArrowArray, buffers: int, children: int = 0) -> None:
        if not struct.release:
            self.refuse("it has been released")
        if not (0 <= struct.length < _MAX_ROWS and 0 <= struct.offset < _MAX_ROWS):
            self.refuse(f"its length is {struct.length} and its offset {struct.offset}")
        if not -1 <= struct.null_count <= struct.length:
            self.refuse(f"it counts {struct.null_count} nulls in {struct.length} rows")
        if (struct.n_buffers, struct.n_children) != (buffers, children):
            self.refuse(
                f"it has {struct.n_buffers} buffers and {struct.n_children} children, but its type "
                f"needs {buffers} and {children}"
            )
        if not struct.buffers or (children and not struct.children):
            self.refuse("its list of buffers or children is null")

    def column(
        self, struct: ArrowArray, kind: pa.DataType, skip: int = 0, length: int | None = None
    ) -> Column:
        """`skip` and `length` are those of the parent, if there is one."""
        if not _is_readable(kind):
            raise InvalidTypeError(
                f"{self.label} has type {kind}, which cannot be imported from a GPU: copy it to "
                "the host first. Numbers, booleans, times, strings with offsets and dictionaries "
                "of them can be"
            )
        if not pa.types.is_dictionary(kind):
            return self._plain(struct, kind, skip, length)
        codes = self._plain(struct, kind.index_type, skip, length)
        if not struct.dictionary:
            self.refuse("its dictionary is missing")
        values = self._plain(struct.dictionary.contents, kind.value_type, 0, None)
        if kind.ordered:
            return dictionaries.ordered(codes, values, self.backend, self.label)
        if codes.length == 0:
            return self._empty(kind.value_type)
        return dictionaries.coded(codes, values, self.backend, self.label)

    def _plain(
        self, struct: ArrowArray, kind: pa.DataType, skip: int, length: int | None
    ) -> Column:
        dtype = logical(kind).dtype
        is_fixed = pa.types.is_fixed_size_binary(kind)
        self.check(struct, buffers=3 if dtype is TEXT and not is_fixed else 2)
        start = struct.offset + skip
        length = struct.length if length is None else length
        if skip + length > struct.length:
            self.refuse(f"it has {struct.length} rows, but its parent needs {skip + length}")
        if length == 0:
            return self._empty(kind)
        if dtype is BOOL:
            node = self._bits(struct, 1, start, length)
        elif is_fixed:
            data = self._buffer(struct, 1, start * kind.byte_width, length * kind.byte_width, "u1")
            node = plain.from_buffers(TEXT, length, {"bytes": data})
        elif dtype is TEXT:
            node = self._text(struct, start, length, "i4" if kind in host.LARGE else "i8")
        else:
            values = self._buffer(struct, 1, start, length, dtype.storage)
            node = plain.from_buffers(dtype, length, {"values": values})
        return queries.unbounded(logical(kind), node, self.validity(struct, start, length))

    def _empty(self, kind: pa.DataType) -> Column:
        loader = ColumnLoader(self.label, kind, Plain, self.backend)
        return Column(logical(kind), [loader.from_arrow(pa.chunked_array([], kind))], 0, 0)

    def validity(self, struct: ArrowArray, start: int, length: int) -> Node | None:
        is_unknown = struct.null_count < 0
        if length == 0 or struct.null_count == 0 or (is_unknown and not struct.buffers[0]):
            return None
        return self._bits(struct, 0, start, length)

    def _text(self, struct: ArrowArray, start: int, length: int, width: str) -> Node:
        offsets = self._buffer(struct, 1, start, length + 1, width)
        starts, ends = (queries.integers(offsets.part(first, length)) for first in (0, 1))
        is_wrong = ((col("a") < 0) | (col("a") > col("b"))).max()
        if queries.aggregate(self.backend, is_wrong, a=starts, b=ends):
            self.refuse("its offsets are negative, or fall")
        size = int(self.backend.download(offsets.part(length, 1))[0])
        data = self._buffer(struct, 2, 0, size, "u1")
        return plain.from_buffers(TEXT, length, {"offsets": offsets, "bytes": data})

    def _bits(self, struct: ArrowArray, index: int, start: int, length: int) -> Node:
        """Kernels read whole 32-bit words, with the first row in the lowest bit."""
        lead = start % 8
        data = self._buffer(struct, index, start // 8, -(-(lead + length) // 8), "u1")
        words = viewed(data, np.dtype(np.uint32), self.backend)
        bitmap = plain.from_buffers(BOOL, lead + length, {"bitmap": words})
        return queries.shifted_bits(bitmap, lead, length, self.backend)

    def _buffer(
        self, struct: ArrowArray, index: int, start: int, size: int, storage: Any
    ) -> DeviceBuffer:
        dtype = np.dtype(storage)
        if size == 0:
            return self.backend.upload(np.empty(0, dtype))
        if not struct.buffers[index]:
            self.refuse(f"its buffer {index} is null")
        whole = DeviceBuffer(struct.buffers[index], start + size, dtype, self.owner)
        return viewed(whole.part(start, size), dtype, self.backend)


def viewed(buffer: DeviceBuffer, dtype: np.dtype[Any], backend: CudaBackend) -> DeviceBuffer:
    """The same bytes as whole and aligned values of `dtype`. They are copied only if need be."""
    size = -(-buffer.nbytes // dtype.itemsize)
    if buffer.address % dtype.itemsize == 0 and buffer.nbytes % dtype.itemsize == 0:
        return DeviceBuffer(buffer.address, size, dtype, buffer.owner)
    with backend.runtime.activate():
        copy = backend.runtime.zeros(size, dtype)
        backend.runtime.copy(buffer, copy)
        backend.runtime.synchronize()
    return copy
