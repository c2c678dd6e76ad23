"""Numeric columns as one rows-by-columns tensor, which is made on their device."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.core.columns import AnyColumn, Column
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import (
    InvalidTypeError,
    InvalidValueError,
    MissingInterfaceError,
    SharingError,
)
from gpu_encodings.core.logical_types import Kind, logical
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.encodings import plain
from gpu_encodings.execution import canonical
from gpu_encodings.execution.batches import Batch, row_numbers
from gpu_encodings.io.exchange import queries, structs, tensors
from gpu_encodings.plan.expressions import Expr, col

_NUMERIC = (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL)
_EXACT_IN_FLOAT = 2**53


class Tensor:
    """Rows by columns in C order, for `from_dlpack`. Its memory is its own, and may be written."""

    def __init__(self, values: Any, shape: tuple[int, int], backend: Backend) -> None:
        self._values, self._backend = values, backend
        self.shape = shape
        self.dtype: np.dtype[Any] = values.dtype
        self.device = backend.name

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        backend = devices.usable(self._backend)
        target = tensors.target_of(backend, stream, dl_device)
        is_moved = target != structs.device_of(backend)
        if is_moved and copy is False:
            raise SharingError(f"the tensor is on {self.device}, so this export needs a copy")
        values = self._values
        if is_moved or (copy and backend is CPU):
            values = np.array(backend.download(values))
        elif copy:
            values = _end_to_end([values], backend)
        flags = 0 if values is self._values else tensors.IS_COPIED
        return tensors.capsule(values, self.shape, target, max_version, flags)

    def __dlpack_device__(self) -> tuple[int, int]:
        return structs.device_of(self._backend)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if devices.usable(self._backend) is CPU:
            raise MissingInterfaceError("the tensor is on the CPU")
        return tensors.interface(self._values, self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if copy is False and self._backend is not CPU:
            raise InvalidValueError(f"the tensor is on {self.device}, so NumPy needs a copy")
        return np.array(self._backend.download(self._values).reshape(self.shape), dtype, copy=copy)

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a tensor only lends its memory: pickle np.asarray(tensor) instead")

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<gpu_encodings.Tensor: {rows:,} by {columns:,} of {self.dtype} on {self.device}>"


def tensor(batch: Batch, dtype: Any) -> Tensor:
    backend = devices.usable(batch.backend)
    if not batch.columns:
        raise InvalidValueError("a tensor needs at least one column")
    wanted = None if dtype is None else _numpy_type(dtype)
    named = [(n, _numeric(n, c, backend)) for n, c in zip(batch.names, batch.columns, strict=True)]
    if wanted is None:
        wanted = np.result_type(*(_own_type(column) for _, column in named))
        for name, column in named if wanted.kind == "f" else ():
            _require_exact(name, column, backend)
    shape = batch.length, len(named)
    columns = (_values(column, wanted, backend) for _, column in named)
    if backend is CPU:
        matrix = np.empty(shape, wanted)
        for index, values in enumerate(columns):
            matrix[:, index] = values
        return Tensor(matrix.reshape(-1), shape, backend)
    flat = _end_to_end(list(columns), backend)
    if batch.length > 1 and len(named) > 1:
        flat = _transposed(flat, shape, backend)
    return Tensor(DeviceBuffer(flat.address, flat.size, wanted, flat.owner), shape, backend)


def _numpy_type(dtype: Any) -> np.dtype[Any]:
    try:
        if isinstance(dtype, pa.DataType):
            dtype = {"halffloat": "f2", "float": "f4"}.get(str(dtype), str(dtype))
        elif type(dtype).__module__ == "torch":
            dtype = str(dtype).removeprefix("torch.")
        found = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found.kind not in "biuf" or found.itemsize > 8 or not found.isnative:
        raise InvalidTypeError(
            f'dtype must be a boolean, integer or float type, such as "float32", not {dtype!r}'
        )
    return found


def _numeric(name: str, column: AnyColumn, backend: Backend) -> Column:
    if not (isinstance(column, Column) and column.logical.kind in _NUMERIC):
        raise InvalidTypeError(
            f"a tensor holds numbers, and column {name!r} has type {column.type}: select the others"
        )
    if nulls := queries.null_count(column, backend):
        raise InvalidValueError(
            f"a tensor cannot hold nulls, and column {name!r} has {nulls:,}: filter them out, or "
            "replace them with fill_null"
        )
    return column


def _own_type(column: Column) -> np.dtype[Any]:
    others = {Kind.BOOLEAN: np.bool_, Kind.DECIMAL: np.float64}
    return np.dtype(others.get(column.logical.kind, column.logical.dtype.storage))


def _require_exact(name: str, column: Column, backend: Backend) -> None:
    """Nobody asked for floats, so they must not round an integer."""
    if (
        column.logical.kind is Kind.INTEGER
        and max(map(abs, column.signature.bounds)) > _EXACT_IN_FLOAT
    ):
        is_exact = col("a").between(-_EXACT_IN_FLOAT, _EXACT_IN_FLOAT).all()
        if queries.aggregate(backend, is_exact, a=column) is False:
            raise InvalidValueError(
                f"column {name!r} has integers past 2^53, which floats would round: leave it out, "
                'or ask for that with dtype="float64"'
            )


def _values(column: Column, dtype: np.dtype[Any], backend: Backend) -> Any:
    """Its rows as that type, in a buffer that may be the column's own."""
    value, kind = col("a"), pa.from_numpy_dtype(dtype)
    if kind == pa.bool_():
        # Arrow has a bit for each boolean, and a tensor a byte.
        value, kind = value.cast(kind), pa.uint8()
    if column.type != kind or dtype.kind == "b":
        column = queries.compute(backend, value.cast(kind), a=column)
    return tensors.values_of(canonical.plain_column(column, backend))


def _end_to_end(buffers: list[DeviceBuffer], backend: Backend) -> DeviceBuffer:
    assert isinstance(backend, CudaBackend)
    runtime, size = backend.runtime, buffers[0].size
    with runtime.activate():
        whole = runtime.empty(size * len(buffers), buffers[0].dtype)
        for index, buffer in enumerate(buffers if size else ()):
            runtime.copy(buffer, whole.part(index * size, size))
        runtime.synchronize()
    return whole


def _transposed(by_column: DeviceBuffer, shape: tuple[int, int], backend: Backend) -> DeviceBuffer:
    """A gather of bit patterns, so that all types of one width share its kernel."""
    rows, columns = shape
    bits = logical(pa.type_for_alias(f"int{8 * by_column.dtype.itemsize}"))
    buffer = DeviceBuffer(by_column.address, by_column.size, bits.dtype.storage, by_column.owner)
    source = queries.unbounded(
        bits, plain.from_buffers(bits.dtype, buffer.size, {"values": buffer})
    )
    at = col("at")
    taken = Expr("take", (col("a"), at % columns * rows + at // columns))
    result = queries.compute(backend, taken, a=source, at=row_numbers(buffer.size))
    values: DeviceBuffer = tensors.values_of(canonical.plain_column(result, backend))
    return values
