"""Exports decoded rows in host memory: Arrow's PyCapsule interfaces, and NumPy's `__array__`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.core.columns import AnyColumn, Column
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import Error, InvalidTypeError, InvalidValueError
from gpu_encodings.core.extension_categories import CategoriesType
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.encodings.arrow.stretches import to_batches
from gpu_encodings.execution import canonical
from gpu_encodings.io.exchange import requested
from gpu_encodings.io.exchange.structs import read_field

# A table's stream decodes this many rows at a time.
STREAM_ROWS = 1 << 22
LARGE = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
_MAX_OFFSET = 2**31 - 1


@contextmanager
def _casting() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, ValueError) as error:
        if isinstance(error, Error | MemoryError):
            raise
        raise InvalidValueError(f"the requested schema does not fit the data: {error}") from error


def cast(data: pa.ChunkedArray, kind: pa.DataType | None) -> pa.ChunkedArray:
    if kind is None or kind == data.type:
        return data
    with _casting():
        return requested.converted(data, kind)


def requested_type(capsule: object) -> pa.DataType | None:
    return None if capsule is None else read_field(capsule).type


def requested_schema(capsule: object, own: pa.Schema) -> pa.Schema:
    """A request may change how columns are represented, but not which there are."""
    if capsule is None:
        return own
    field = read_field(capsule)
    if not pa.types.is_struct(field.type) or [each.name for each in field.type] != own.names:
        raise InvalidValueError(
            f"the requested schema must have the columns {own.names}, and is {field.type}"
        )
    return pa.schema(field.type, field.metadata)


def whole(data: pa.ChunkedArray) -> pa.Array:
    """One array. Text that outgrows 32-bit offsets takes the large type."""
    if data.num_chunks > 1 and data.type in LARGE and data.nbytes > _MAX_OFFSET:
        data = data.cast(LARGE[data.type])
    return carried.whole(data)


def record_batch(table: pa.Table, schema: pa.Schema) -> pa.RecordBatch:
    if not schema:
        return pa.record_batch([pa.nulls(len(table))], [""], metadata=schema.metadata).select([])
    arrays = list(map(whole, _cast_table(table, schema).columns))
    return pa.record_batch(arrays, schema=retyped(schema, arrays))


def retyped(schema: pa.Schema, columns: Sequence[Any]) -> pa.Schema:
    fields = (field.with_type(each.type) for field, each in zip(schema, columns, strict=True))
    return pa.schema(fields, schema.metadata)


def _cast_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if not schema:
        return table
    return pa.Table.from_arrays(list(map(cast, table.columns, schema.types)), schema=schema)


def reader(pieces: Iterable[pa.Table], schema: pa.Schema) -> pa.RecordBatchReader:
    """Takes a piece only as the consumer asks for more."""
    batches = (batch for piece in pieces for batch in to_batches(_cast_table(piece, schema)))
    return pa.RecordBatchReader.from_batches(schema, batches)


def stream(decode: Callable[[int, int], pa.Table], length: int, schema: pa.Schema) -> object:
    """`decode(offset, rows)` is called only as the consumer asks for more."""
    pieces = (decode(offset, STREAM_ROWS) for offset in range(0, max(length, 1), STREAM_ROWS))
    return reader(pieces, schema).__arrow_c_stream__()


def cast_stream(rows: pa.RecordBatchReader, capsule: object) -> object:
    """The reader's stream, in the schema that the capsule requests, if any."""
    if capsule is not None:
        rows = reader(map(pa.table, rows), requested_schema(capsule, rows.schema))
    return rows.__arrow_c_stream__()


def refuse_numpy() -> NoReturn:
    """Without `__array__`, NumPy and pandas would iterate a table, and take its names for rows."""
    raise InvalidTypeError(
        "a table or query has named columns of their own types, so it is not one array: call "
        "to_pandas() for a frame or to_tensor() for a matrix, or give NumPy one column of a table"
    )


def to_numpy(column: AnyColumn, backend: Backend, dtype: Any, copy: bool | None) -> NDArray:
    """A read-only view of canonical numbers on the CPU, or else a new array."""
    data = canonical.to_arrow(column, backend)
    if isinstance(data.type, CategoriesType):
        data = carried.storage(data)
    if pa.types.is_dictionary(data.type):
        # pyarrow would give NumPy one of the categories in the place of each null.
        data = requested.without_codes(data)
    if pa.types.is_integer(data.type) and data.null_count:
        if not has_exact_floats(data):
            raise InvalidValueError(
                "NumPy holds integers with nulls as floats, which would round those past 2^53: "
                "filter out the nulls, or call to_arrow()"
            )
        if dtype is not None and np.dtype(dtype).kind in "biu":
            raise InvalidValueError(f"NumPy's {np.dtype(dtype)} has no null: filter out the nulls")
    values = np.asarray(data, dtype)
    is_view = (
        backend is CPU
        and isinstance(column, Column)
        and canonical.is_canonical(column)
        and any(
            np.may_share_memory(values, b) for b in column.partitions[0].values.buffers.values()
        )
    )
    if copy is False and not is_view and len(values):
        raise InvalidValueError(
            'NumPy can view only numbers without nulls from canonicalize("cpu"): allow a copy'
        )
    return values if values.flags.writeable or (is_view and not copy) else values.copy()


def has_exact_floats(integers: pa.Array | pa.ChunkedArray) -> bool:
    """NumPy has no null, so pyarrow gives it floats with NaN, and would round them unasked."""
    try:
        integers.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True
