"""Exports batches through Arrow's C Device Stream interface.

Neither pyarrow nor NumPy has such a stream to lend its callbacks, so these are written in Python,
with the risks that `structs.py` names. The batches that they hand out are still pyarrow's.

The capsule has no destructor, because one is often called while an exception is pending, which a
callback would lose. Instead the garbage collector releases the streams of forgotten capsules.
"""

from __future__ import annotations

import ctypes
import errno
import gc
import sys
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int32, c_void_p
from itertools import chain, count
from typing import Any

import pyarrow as pa

from gpu_encodings.io.exchange import device_export, host, structs
from gpu_encodings.io.exchange.structs import ArrowDeviceArray


class ArrowDeviceArrayStream(Structure):
    _fields_ = (
        ("device_type", c_int32),
        ("get_schema", c_void_p),
        ("get_next", c_void_p),
        ("get_last_error", c_void_p),
        ("release", c_void_p),
        ("private_data", c_void_p),
    )


class _State:
    def __init__(self, schema: pa.Schema, arrays: Iterator[object]) -> None:
        self.schema, self.arrays = schema, arrays
        self.status = 0  # Once it has failed, every later call fails alike.
        self.message: ctypes.Array[ctypes.c_char] | None = None

    def fail(self, error: BaseException) -> None:
        codes = {MemoryError: errno.ENOMEM, OSError: errno.EIO, KeyboardInterrupt: errno.EINTR}
        self.status = next(
            (c for kind, c in codes.items() if isinstance(error, kind)), errno.EINVAL
        )
        text = f"{type(error).__name__}: {error}"
        self.message = ctypes.create_string_buffer(text.encode(errors="replace"))


_Stream = POINTER(ArrowDeviceArrayStream)
_NAME = b"arrow_device_array_stream"
_numbers = count(1)
_open: dict[int, _State] = {}  # By the stream's `private_data`.
_capsules: dict[object, ArrowDeviceArrayStream] = {}
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def _get_schema(stream: Any, out: int) -> int:
    state = _open[stream.contents.private_data]
    try:
        state.schema._export_to_c(out)
    except BaseException as error:  # None can cross into C.
        state.fail(error)
    return state.status


def _get_next(stream: Any, out: int) -> int:
    state, size = _open[stream.contents.private_data], ctypes.sizeof(ArrowDeviceArray)
    try:
        ctypes.memset(out, 0, size)  # A released array marks the end.
        if not state.status and (capsule := next(state.arrays, None)):
            array = structs.inside(capsule, "arrow_device_array", ArrowDeviceArray)
            ctypes.memmove(out, ctypes.addressof(array), size)
            array.array.release = None
    except BaseException as error:
        state.fail(error)
    return state.status


def _get_last_error(stream: Any) -> int | None:
    message = _open[stream.contents.private_data].message
    return None if message is None else ctypes.addressof(message)


def _release(stream: Any, known: dict[int, _State] = _open) -> None:
    """`known` is bound now, since a consumer may outlive this module's globals."""
    stream.contents.release = None
    known.pop(stream.contents.private_data, None)


_CALLBACKS = (
    CFUNCTYPE(c_int, _Stream, c_void_p)(_get_schema),
    CFUNCTYPE(c_int, _Stream, c_void_p)(_get_next),
    CFUNCTYPE(c_void_p, _Stream)(_get_last_error),
    CFUNCTYPE(None, _Stream)(_release),
)
# A consumer may call them while the interpreter exits, so they are never freed.
ctypes.pythonapi.Py_IncRef(ctypes.py_object((_CALLBACKS, _NAME, _capsules)))


def of_host(rows: pa.RecordBatchReader) -> object:
    first = next(iter(rows), None)
    first = host.record_batch(rows.schema.empty_table(), rows.schema) if first is None else first
    return export(structs.ON_CPU, map(device_export.from_host, chain([first], rows)))


def export(device_type: int, batches: Iterator[tuple[object, object]]) -> object:
    """Takes the capsules of at least one device array, all of one schema.

    The first is made now, so a query that cannot run raises now.
    """
    schema, first = next(batches)
    arrays = chain([first], (array for _, array in batches))
    number = next(_numbers)
    _open[number] = _State(pa.schema(structs.Capsules(schema)), arrays)
    addresses = (ctypes.cast(each, c_void_p) for each in _CALLBACKS)
    stream = ArrowDeviceArrayStream(device_type, *addresses, number)
    capsule = _new_capsule(ctypes.addressof(stream), _NAME, None)
    _capsules[capsule] = stream
    if _release_forgotten not in gc.callbacks:
        gc.callbacks.append(_release_forgotten)
    _release_forgotten()
    return capsule


def _release_forgotten(*_: object) -> None:
    if not _capsules:
        return
    # The count of references that means "only ours" differs between versions of Python.
    held = {**_capsules, object(): None}
    *counts, unreferenced = [sys.getrefcount(each) for each in held]
    for capsule, references in zip(held, counts, strict=False):
        # `_capsules` has one more.
        stream = _capsules.pop(capsule, None) if references <= unreferenced + 1 else None
        if stream and stream.release:
            _open.pop(stream.private_data, None)
