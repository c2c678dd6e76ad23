"""What users pass as a column or a table, as Arrow data or as device memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_encodings.core.errors import ArithmeticOverflowError, InvalidTypeError, foreign
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.io.exchange import device_import, tensors
from gpu_encodings.io.exchange.device_import import Resident, ResidentTable

_ARROW = ("__arrow_c_array__", "__arrow_c_device_array__", "__arrow_c_stream__")


def column(values: Any, label: str) -> Resident | pa.ChunkedArray:
    """Another library's column, left on its GPU if it is on one."""
    # Frames offer Arrow's interfaces too, and would become one column of structs.
    is_frame = any(hasattr(type(values), name) for name in ("columns", "group_by"))
    if is_frame or isinstance(values, pa.RecordBatchReader):
        raise InvalidTypeError(f"{label} must be one column: pick one, or use ge.table")
    if device_import.is_offered(values):
        values = device_import.array(values, label)
    elif tensors.is_on_gpu(values, label):
        values = tensors.shared(values, label)
    return values if isinstance(values, Resident) else arrow_column(values, label)


def table(data: Any) -> ResidentTable | pa.RecordBatchReader | pa.Table:
    data = _started(data)
    data = device_import.table(data) if device_import.is_offered(data) else data
    return data if isinstance(data, ResidentTable) else arrow_stream(data)


def _started(data: Any) -> Any:
    """A stream of the rows of a pyarrow dataset or scanner, or of a Polars `LazyFrame`."""
    # Nothing can be an instance from a library that has not been imported.
    datasets, polars = sys.modules.get("pyarrow.dataset"), sys.modules.get("polars")
    with foreign("the table cannot be read"):
        if datasets and isinstance(data, datasets.Dataset):
            return data.scanner().to_reader()
        if datasets and isinstance(data, datasets.Scanner):
            return data.to_reader()
        if polars and isinstance(data, polars.LazyFrame):
            data.collect_schema()  # A mistake in the plan is reported in Polars' own words.
            return data.collect_batches(lazy=True)
    return data


def arrow_column(values: Any, label: str) -> pa.ChunkedArray:
    if isinstance(values, pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping | Set) or not (
        isinstance(values, Iterable)
        or any(hasattr(values, name) for name in (*_ARROW, "__dlpack__"))
    ):
        raise InvalidTypeError(
            f"{label} must be a sequence of values, such as an Arrow or NumPy array or a list, "
            f"not a {type(values).__name__}"
        )
    with _converting(label):
        converted = _convert(values)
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
    if not any(hasattr(data, name) for name in _ARROW):
        advice = ": use ge.read for files" if isinstance(data, str | os.PathLike) else ""
        raise InvalidTypeError(
            "a table is made from an Arrow table, stream or dataset, a pandas or Polars frame, a "
            f"DuckDB relation or a dict of columns, not a {type(data).__name__}{advice}"
        )
    with _converting("the table"):
        if hasattr(data, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(data)
        return pa.table(pa.record_batch(data))


@contextmanager
def _converting(label: str) -> Iterator[None]:
    with foreign(f"{label} cannot be converted to Arrow"):
        try:
            yield
        except OverflowError as error:
            raise ArithmeticOverflowError(
                f"{label} holds an integer past 64 bits: pass Decimals, or an Arrow array"
            ) from error


def batches(stream: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """A stream's batches. An exception from the caller's own generator stays as it is."""
    try:
        yield from stream
    except Exception as error:
        # These are what a failure becomes as it crosses Arrow's C interface.
        if isinstance(error, pa.ArrowException) or type(error) is OSError:
            with foreign("the stream failed while it was read"):
                raise
        raise
