"""DLPack and `__cuda_array_interface__`, both ways.

An export is ready on every stream, since each pass ends with its own stream idle. An import waits
on the host for the producer's stream, for the same reason.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda import contexts
from gpu_encodings.core.columns import AnyColumn, Column
from gpu_encodings.core.errors import (
    DeviceError,
    InvalidTypeError,
    InvalidValueError,
    MissingInterfaceError,
    SharingError,
    foreign,
)
from gpu_encodings.core.logical_types import Kind, logical
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.core.process import forks
from gpu_encodings.encodings import plain
from gpu_encodings.execution import canonical
from gpu_encodings.io.exchange import queries, structs
from gpu_encodings.io.exchange.device_import import Resident, viewed
from gpu_encodings.io.exchange.structs import DLManagedTensorVersioned, DLTensor

Device: TypeAlias = tuple[int, int]  # Its type and its number.
_READ_ONLY, IS_COPIED = 1, 2  # DLPack's flags.
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2  # CUDA's two default streams.
_UNDECODED = "call canonicalize() first, and share its result"


class _StandIn(np.ndarray[Any, Any]):
    """What NumPy's capsule owns. It keeps the real memory alive."""

    kept: object


def _checked(column: AnyColumn, backend: Backend, error: type[SharingError]) -> Column:
    devices.usable(backend)
    if not (isinstance(column, Column) and column.logical.kind in canonical.TENSOR_KINDS):
        kind = column.logical.kind if isinstance(column, Column) else None
        casts = {Kind.BOOLEAN: "pa.uint8()", Kind.DECIMAL: "pa.float64()"}
        advice = f"cast it to {casts[kind]} in a query, or use" if kind in casts else "use"
        raise error(
            f"only integers and floats can be shared as tensors, not {column.type}: {advice} "
            "to_arrow() or __arrow_c_device_array__"
        )
    if not canonical.is_canonical(column):
        raise error(f"the array is encoded, and a tensor cannot be: {_UNDECODED}")
    if nulls := queries.null_count(column, backend):
        raise error(
            f"a tensor cannot hold nulls, and the array has {nulls:,}: filter them out, replace "
            "them with fill_null in a query, or use __arrow_c_device_array__"
        )
    return column


def values_of(column: Column) -> Any:
    """The part of a canonical column's buffer that holds its rows."""
    values = column.partitions[0].values.buffers["values"]
    if isinstance(values, DeviceBuffer):
        return values.part(column.offset, column.length)
    return values[column.offset : column.offset + column.length]


def _address(values: Any) -> int:
    if not values.size:
        return 0
    return values.address if isinstance(values, DeviceBuffer) else values.ctypes.data


def target_of(backend: Backend, stream: object, device: Device | None) -> Device:
    """Checks what a consumer of DLPack asks for, and gives the device."""
    if stream is not None and not (isinstance(stream, int) and stream >= -1):
        raise InvalidValueError(
            f"stream must be None, -1 or a CUDA stream's number, not {stream!r}"
        )
    own = structs.device_of(backend)
    target = own if device is None else tuple(device)
    if target not in (own, structs.device_of(CPU)):
        raise SharingError(f"the data is on {backend.name}: move it there before it is shared")
    return own if target == own else structs.device_of(CPU)


def dlpack(
    given: AnyColumn,
    backend: Backend,
    stream: int | None,
    max_version: tuple[int, int] | None,
    device: Device | None,
    copy: bool | None,
) -> object:
    own, target = structs.device_of(backend), target_of(backend, stream, device)
    column = source = _checked(given, backend, SharingError)
    if copy is False and (target != own or not canonical.is_shareable(column)):
        raise SharingError("this export needs a copy: share the result of canonicalize(device)")
    if copy or target != own or not canonical.is_shareable(column):
        column = canonical.copied(column, backend)
        column = column if target == own else devices.move(column, backend, CPU)
    flags = _READ_ONLY if column is source else IS_COPIED
    return capsule(values_of(column), (column.length,), target, max_version, flags)


def capsule(
    values: Any,
    shape: tuple[int, ...],
    device: Device,
    max_version: tuple[int, int] | None,
    flags: int,
) -> object:
    """Shares a buffer as a tensor in C order."""
    stand_in = np.empty([1] * len(shape), values.dtype).view(_StandIn)
    stand_in.kept = values
    made = stand_in.__dlpack__(max_version=max_version)
    if max_version and max_version[0] >= 1:
        managed = structs.inside(made, "dltensor_versioned", DLManagedTensorVersioned)
        managed.flags = flags
        tensor = managed.dl_tensor
    else:
        tensor = structs.inside(made, "dltensor", DLTensor)
    tensor.data = _address(values)
    tensor.device_type, tensor.device_id = device
    for axis, size in enumerate(shape):
        tensor.shape[axis] = size
        if tensor.strides:
            tensor.strides[axis] = math.prod(shape[axis + 1 :])
    return made


def cuda_array_interface(given: AnyColumn, backend: Backend) -> dict[str, Any]:
    if backend is CPU:
        raise MissingInterfaceError('the array is on the CPU: call canonicalize("cuda") first')
    column = _checked(given, backend, MissingInterfaceError)
    if not canonical.is_shareable(column):
        raise MissingInterfaceError(f"queries rely on this array never changing: {_UNDECODED}")
    return interface(values_of(column), (column.length,))


def interface(values: DeviceBuffer, shape: tuple[int, ...]) -> dict[str, Any]:
    return {
        "version": 3,
        "shape": shape,
        "typestr": values.dtype.str,
        # PyTorch refuses memory that is marked read-only here.
        "data": (_address(values), False),
        "strides": None,
        "stream": None,
    }


def is_on_gpu(values: Any, label: str) -> bool:
    # Even `hasattr` runs foreign code, since the CUDA array interface is a property.
    with foreign(f"{label} does not say which device it is on"):
        if hasattr(values, "__dlpack_device__") and not hasattr(values, "__arrow_c_array__"):
            return values.__dlpack_device__()[0] in (structs.ON_CUDA, structs.ON_MANAGED)
        return hasattr(values, "__cuda_array_interface__")


def shared(values: Any, label: str) -> Resident:
    """A plain column over another library's memory, if that is contiguous."""
    forks.check()
    with foreign(f"{label} cannot be read from the GPU"):
        array = _cupy_view(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InvalidTypeError(
            f"{label} must be one dimension of numbers or booleans, not {array.dtype}{array.shape}"
        )
    import cupy

    backend = _gpu(array.device.id)
    with backend.runtime.activate():
        array = cupy.ascontiguousarray(array)
        backend.runtime.synchronize()
    kind = logical(pa.from_numpy_dtype(array.dtype))
    whole = DeviceBuffer(array.data.ptr, array.size, array.dtype, forks.guard(forks.Owner(array)))
    buffer = viewed(whole, array.dtype, backend)
    node = plain.from_buffers(kind.dtype, array.size, {"values": buffer})
    return Resident(queries.unbounded(kind, node), backend)


def _gpu(index: int) -> CudaBackend:
    backend = devices.resolve(f"cuda:{index}")
    assert isinstance(backend, CudaBackend)
    return backend


def _cupy_view(values: Any) -> Any:
    """Work on CuPy's current stream comes after the producer's.

    The producer's GPU is made current first. Otherwise PyTorch would refuse, and CuPy would copy
    the memory or make a context on another GPU.
    """
    if not devices.driver()[0]:  # This also starts the driver, which the rest asks.
        raise DeviceError("the data is in a GPU's memory, but no NVIDIA GPU or driver was found")
    import cupy

    if hasattr(values, "__dlpack__"):
        with _gpu(int(values.__dlpack_device__()[1])).runtime.activate():
            return cupy.from_dlpack(_Producer(values, cupy.cuda.runtime))
    address, _ = values.__cuda_array_interface__["data"]
    index = contexts.device_holding(address) if address else cupy.cuda.runtime.getDevice()
    with _gpu(index).runtime.activate():
        return cupy.asarray(values)  # It waits for the interface's stream.


class _Producer:
    """A DLPack producer that is never asked for the per-thread stream, which PyTorch refuses."""

    def __init__(self, values: Any, runtime: Any) -> None:
        self._values, self._runtime = values, runtime

    def __dlpack_device__(self) -> Any:
        return self._values.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream != _PER_THREAD_STREAM:
            return self._values.__dlpack__(stream=stream, **options)
        capsule = self._values.__dlpack__(stream=_LEGACY_STREAM, **options)
        self._runtime.streamSynchronize(_LEGACY_STREAM)
        return capsule
