"""The C structs of Arrow's device interface and of DLPack, and the capsules that hold them.

A callback made with ctypes loses an exception that is pending when it is called, and crashes once
the interpreter has gone. So exports fill in structs that pyarrow or NumPy made for a stand-in:
their native callbacks free it, and with it the memory that it keeps alive. Only a device stream
cannot do that.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.core.errors import InvalidValueError

# Arrow and DLPack number devices alike.
ON_CPU, ON_CUDA, ON_PINNED_HOST, ON_MANAGED = 1, 2, 3, 13
S = TypeVar("S", bound=Structure)


class ArrowArray(Structure):
    pass


ArrowArray._fields_ = (
    ("length", c_int64),
    ("null_count", c_int64),
    ("offset", c_int64),
    ("n_buffers", c_int64),
    ("n_children", c_int64),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(ArrowArray))),
    ("dictionary", POINTER(ArrowArray)),
    ("release", c_void_p),
    ("private_data", c_void_p),
)


class ArrowDeviceArray(Structure):
    _fields_ = (
        ("array", ArrowArray),
        ("device_id", c_int64),
        ("device_type", c_int32),
        ("sync_event", POINTER(c_void_p)),
        ("reserved", c_int64 * 3),
    )


class DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("dtype", c_uint32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class DLManagedTensorVersioned(Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", DLTensor),
    )


_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def inside(capsule: object, name: str, kind: type[S]) -> S:
    """A view of a capsule's struct, which is valid for as long as the capsule is."""
    try:
        return kind.from_address(_pointer(capsule, name.encode()))
    except ValueError:
        raise InvalidValueError(f"expected a capsule named {name!r}, not {capsule!r}") from None


@dataclass(frozen=True)
class Capsules:
    """Offers pyarrow capsules that have already been made."""

    schema: object
    array: object = None

    def __arrow_c_schema__(self) -> object:
        return self.schema

    def __arrow_c_device_array__(self, requested_schema: Any = None) -> tuple[object, object]:
        return self.schema, self.array


def read_field(capsule: object) -> pa.Field:
    """Consumes a schema's capsule. A table's schema is a struct, with the table's metadata."""
    try:
        return pa.field(Capsules(capsule))
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InvalidValueError(f"the Arrow schema cannot be read: {error}") from error


def device_of(backend: Backend) -> tuple[int, int]:
    return (ON_CPU, 0) if backend is CPU else (ON_CUDA, int(backend.name.partition(":")[2]))
