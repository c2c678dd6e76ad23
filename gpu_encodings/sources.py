"""What users pass as a column or a table, as Arrow data or as device memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_encodings import devices
from gpu_encodings.columns import Column, Partition
from gpu_encodings.devices import Backend
from gpu_encodings.encodings import plain
from gpu_encodings.errors import ArithmeticOverflowError, Error, InvalidTypeError, InvalidValueError
from gpu_encodings.logical import logical
from gpu_encodings.nodes import DeviceBuffer

_DLPACK_CUDA = 2
_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def is_on_gpu(values: Any) -> bool:
    if hasattr(values, "__dlpack_device__") and not hasattr(values, "__arrow_c_array__"):
        return bool(values.__dlpack_device__()[0] == _DLPACK_CUDA)
    return hasattr(values, "__cuda_array_interface__")


def share_gpu_memory(values: Any, label: str) -> tuple[Column, Backend]:
    """A plain column over another library's memory, if that is contiguous numbers."""
    import cupy

    array = cupy.from_dlpack(values) if hasattr(values, "__dlpack__") else cupy.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InvalidTypeError(
            f"{label} must be one dimension of numbers or booleans, not {array.dtype}{array.shape}"
        )
    with array.device:
        array = cupy.ascontiguousarray(array)
        cupy.cuda.get_current_stream().synchronize()
    kind = logical(pa.from_numpy_dtype(array.dtype))
    buffer = DeviceBuffer(array.data.ptr, array.size, array.dtype, array)
    node = plain.from_buffers(kind.dtype, array.size, {"values": buffer})
    # Its owner may change it, so only its type bounds it.
    partition = Partition(node, None, kind.bounds if kind.dtype.kind == "int" else None)
    return Column(kind, [partition], 0, array.size), devices.resolve(f"cuda:{array.device.id}")


def arrow_column(values: Any, label: str) -> pa.ChunkedArray:
    if isinstance(values, pa.ChunkedArray):
        return values
    # Frames offer Arrow's interfaces too, and would become one column of structs.
    if hasattr(type(values), "columns") or isinstance(values, pa.RecordBatchReader):
        raise InvalidTypeError(f"{label} must be one column: pick one, or use ge.table")
    if isinstance(values, str | bytes | Mapping | Set) or not (
        isinstance(values, Iterable)
        or any(
            hasattr(values, f"__{name}__") for name in ("arrow_c_array", "arrow_c_stream", "dlpack")
        )
    ):
        raise InvalidTypeError(
            f"{label} must be a sequence of values, such as an Arrow or NumPy array or a list, "
            f"not a {type(values).__name__}"
        )
    try:
        converted = _convert(values)
    except _CONVERSION_ERRORS as error:
        raise _translated(error, label) from error
    return converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])


def _convert(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array):
        return values
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "__arrow_c_array__"):
        return pa.chunked_array(values)
    if hasattr(values, "__dlpack__") and not hasattr(values, "__arrow_c_array__"):
        values = values if isinstance(values, np.ndarray) else np.from_dlpack(values)
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        # pyarrow's own conversion would end each value at its first zero byte.
        return pa.array(values.astype(object), pa.from_numpy_dtype(values.dtype))
    if isinstance(values, Iterable) and not hasattr(values, "__len__"):
        values = list(values)
    try:
        return pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())  # pyarrow only ever infers int64.


def arrow_stream(data: Any) -> pa.RecordBatchReader | pa.Table:
    if isinstance(data, pa.Table | pa.RecordBatchReader):
        return data
    if not (hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")):
        raise InvalidTypeError(
            "a table is made from an Arrow table or stream, a pandas or Polars frame, or a dict of "
            f"columns, not a {type(data).__name__}"
        )
    try:
        if hasattr(data, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(data)
        return pa.table(pa.record_batch(data))
    except _CONVERSION_ERRORS as error:
        raise _translated(error, "the table") from error


def _translated(error: Exception, label: str) -> Error:
    if isinstance(error, OverflowError):
        return ArithmeticOverflowError(
            f"{label} holds an integer past 64 bits: pass Decimals, or an Arrow array"
        )
    kind = InvalidValueError if isinstance(error, ValueError) else InvalidTypeError
    return kind(f"{label} cannot be converted to Arrow: {error}")
