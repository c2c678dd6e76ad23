"""Exports columns on a GPU through the Arrow C Device interface.

`sync_event` is null, which says that the data is ready: every pass ends with its stream idle.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np
import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.core.columns import AnyColumn, Column
from gpu_encodings.core.dtypes import I32, I64, TEXT, DType, Vector
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from gpu_encodings.core.logical_types import BINARY, Kind, Logical, is_string, logical
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.encodings import Plain, plain
from gpu_encodings.execution import canonical
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.factoring import factored
from gpu_encodings.io.exchange import host, queries, structs
from gpu_encodings.io.exchange.structs import ArrowArray, ArrowDeviceArray
from gpu_encodings.plan.expressions import col

_ZEROS = np.zeros(2, np.int64)


@dataclass(frozen=True)
class _Layout:
    """An Arrow array in device memory."""

    type: pa.DataType
    length: int
    offset: int
    null_count: int
    buffers: Sequence[DeviceBuffer | None]
    dictionary: _Layout | None = None

    def stand_in(self) -> pa.Array:
        """An empty host array of the same shape, which keeps the device memory alive."""
        kind = self.type.index_type if self.dictionary else self.type
        keeper = pa.foreign_buffer(_ZEROS.ctypes.data, _ZEROS.nbytes, self.buffers)
        array = pa.Array.from_buffers(kind, 0, [None] + [keeper] * (len(self.buffers) - 1))
        if self.dictionary:
            return pa.DictionaryArray.from_arrays(
                array, self.dictionary.stand_in(), ordered=self.type.ordered
            )
        return array

    def fill(self, struct: ArrowArray) -> None:
        struct.length = self.length
        struct.offset = self.offset
        struct.null_count = self.null_count
        for index, buffer in enumerate(self.buffers):
            struct.buffers[index] = buffer.address if buffer else None
        if self.dictionary:
            self.dictionary.fill(struct.dictionary.contents)


def check_options(options: Mapping[str, object]) -> None:
    """The protocol keeps keywords for later use, and lets only those that are None be ignored."""
    if given := [name for name, value in options.items() if value is not None]:
        raise UnsupportedError(f"Arrow's device interface here does not take {', '.join(given)}")


def from_host(data: pa.Array | pa.RecordBatch) -> tuple[object, object]:
    schema, capsule = data.__arrow_c_device_array__()
    # The specification wants zeros here, and pyarrow leaves what it allocated.
    structs.inside(capsule, "arrow_device_array", ArrowDeviceArray).reserved[:] = 0, 0, 0
    return schema, capsule


def array(column: AnyColumn, backend: Backend, wanted: pa.DataType | None) -> tuple[object, object]:
    layout = _layout(column, backend, column.type if wanted is None else wanted, "the array")
    schema, capsule = from_host(layout.stand_in())
    layout.fill(_placed(capsule, backend))
    return schema, capsule


def table(batch: Batch, wanted: pa.Schema) -> tuple[object, object]:
    """A struct array. Each child owns its memory, so a consumer may move it out."""
    return _struct(batch, wanted, _layouts(batch, wanted))


def tables(batches: Iterable[Batch], wanted: pa.Schema) -> Iterator[tuple[object, object]]:
    """Struct arrays that all have one schema, which is nearly `wanted`."""

    def exported(batch: Batch, schema: pa.Schema) -> Iterator[tuple[object, object]]:
        layouts = _layouts(batch, schema)
        if [layout.type for layout in layouts] == schema.types:
            yield _struct(batch, schema, layouts)
            return
        # Its text has outgrown 32-bit offsets.
        del layouts
        half = batch.length // 2
        if half == 0:
            raise InvalidValueError("a row has over 2 GiB of text: request a large type")
        yield from exported(batch.slice(0, half), schema)
        yield from exported(batch.slice(half, batch.length - half), schema)

    schema = None
    for batch in batches:
        if schema is None:
            fields = map(_stream_field, wanted, batch.columns, repeat(batch.backend))
            schema = pa.schema(fields, wanted.metadata)
        yield from exported(batch, schema)
        del batch  # Or it would be held while the next is computed.


def _stream_field(field: pa.Field, column: AnyColumn, backend: Backend) -> pa.Field:
    """Of what may be requested, only the width of offsets can be promised for every batch."""
    kind = field.type if field.type in (*host.LARGE, *host.LARGE.values()) else column.type
    if isinstance(column, Column) and column.logical.categories:
        return field.with_type(_ranks(column.slice(0, 0), backend, field.name).type)
    if isinstance(column, Column) and column.logical.dtype is TEXT:
        small = pa.string() if is_string(column.type) else pa.binary()
        own = host.LARGE[small] if kind in host.LARGE.values() else small
        return field.with_type(column.type if pa.types.is_fixed_size_binary(column.type) else own)
    return field.with_type(column.type)


def _layouts(batch: Batch, wanted: pa.Schema) -> list[_Layout]:
    return [
        _layout(column, batch.backend, field.type, f"column {field.name!r}")
        for column, field in zip(batch.columns, wanted, strict=True)
    ]


def _struct(batch: Batch, wanted: pa.Schema, layouts: Sequence[_Layout]) -> tuple[object, object]:
    children = [layout.stand_in() for layout in layouts]
    stand_in = pa.RecordBatch.from_arrays(children, schema=host.retyped(wanted, layouts))
    schema, capsule = from_host(stand_in)
    struct = _placed(capsule, batch.backend)
    struct.length = batch.length
    for index, layout in enumerate(layouts):
        layout.fill(struct.children[index].contents)
    return schema, capsule


def _placed(capsule: object, backend: Backend) -> ArrowArray:
    struct = structs.inside(capsule, "arrow_device_array", ArrowDeviceArray)
    struct.device_type, struct.device_id = structs.device_of(devices.usable(backend))
    return struct.array


def _layout(column: AnyColumn, backend: Backend, wanted: pa.DataType, label: str) -> _Layout:
    """The column's own type, unless `wanted` is another layout of it that is at hand."""
    if not isinstance(column, Column):
        raise InvalidTypeError(
            f"{label} has type {column.type}, which stays in host memory and cannot be exported "
            'from a GPU: leave it out, or call to_device("cpu") first'
        )
    if column.logical.categories:
        return _ranks(column, backend, label)
    if pa.types.is_dictionary(wanted) and (coded := _coded(column, backend, wanted, label)):
        return coded
    if pa.types.is_fixed_size_binary(column.type):
        return _fixed_binary(column, backend)
    column = canonical.plain_column(column, backend)
    (partition,) = column.partitions
    kind = column.type
    stored = partition.values.buffers
    nulls = queries.null_count(column, backend)
    buffers = list(stored.values())
    if column.logical.dtype is TEXT:
        offsets = stored["offsets"]
        kind = pa.string() if is_string(kind) else pa.binary()
        if offsets.dtype == np.int64 and wanted == kind and I32.holds((0, stored["bytes"].size)):
            offsets = _converted(offsets, backend, I32)
        elif offsets.dtype == np.int32 and wanted in host.LARGE.values():
            offsets = _converted(offsets, backend, I64)
        kind = host.LARGE[kind] if offsets.dtype == np.int64 else kind
        buffers = [offsets, stored["bytes"]]
    validity = partition.validity.buffers["bitmap"] if partition.validity and nulls else None
    return _Layout(kind, column.length, column.offset, nulls, [validity, *buffers])


def _converted(offsets: DeviceBuffer, backend: Backend, dtype: DType) -> DeviceBuffer:
    return queries.rewritten(queries.integers(offsets), backend, dtype).buffers["values"]


def _fixed_binary(column: Column, backend: Backend) -> _Layout:
    """Decoding leaves null rows empty, but this layout gives them their width."""
    kind = column.type
    length = column.length
    (first, *others) = column.partitions
    nulls = queries.null_count(column, backend)
    node = first.values
    validity = None
    if nulls:
        flags = queries.compute(backend, ~col("a").is_null(), a=column)
        bitmap = queries.shifted_bits(flags.partitions[0].values, flags.offset, length, backend)
        validity = bitmap.buffers["bitmap"]
    is_laid_out = not others and node.encoding is Plain and "offsets" not in node.buffers
    if is_laid_out and node.buffers["bytes"].size == node.length * kind.byte_width:
        data = node.buffers["bytes"].part(column.offset * kind.byte_width, length * kind.byte_width)
    else:
        text = Column(BINARY, column.partitions, column.offset, length)
        filled = queries.compute(backend, col("a").fill_null(bytes(kind.byte_width)), a=text)
        decoded = canonical.decode(text, backend) if filled is text else filled
        data = decoded.partitions[0].values.buffers["bytes"]
        if data.size != length * kind.byte_width:
            raise InvalidValueError(
                f"a column of {kind} has values of another size: its file was altered"
            )
    return _Layout(kind, length, 0, nulls, [validity, data])


def _ranks(column: Column, backend: Backend, label: str) -> _Layout:
    """Ordered categories are a dictionary whatever is wanted, as nothing else has an order."""
    categories = column.logical.categories
    index = logical(column.type.index_type)
    assert categories is not None
    kind = categories.logical
    dictionary = _dictionary(kind, categories.vector, backend, kind.arrow, label)
    ranks = Column(index, column.partitions, column.offset, column.length)
    ordered = pa.dictionary(index.arrow, dictionary.type, ordered=True)
    return replace(_layout(ranks, backend, index.arrow, label), type=ordered, dictionary=dictionary)


def _dictionary(
    kind: Logical, vector: Vector, backend: Backend, wanted: pa.DataType, label: str
) -> _Layout:
    values = queries.unbounded(kind, plain.from_vector(vector, kind.dtype))
    return _layout(devices.move(values, devices.CPU, backend), backend, wanted, label)


def _coded(column: Column, backend: Backend, wanted: pa.DataType, label: str) -> _Layout | None:
    # Factoring takes -0.0 for 0.0, which an export must not.
    found = None if column.logical.kind is Kind.FLOAT else factored(column, backend)
    index = logical(wanted.index_type)
    if not (found and index.dtype.holds((0, len(found.values) - 1))):
        return None
    partitions = [
        replace(codes, validity=own.validity)
        for codes, own in zip(found.codes.partitions, column.partitions, strict=True)
    ]
    codes = Column(index, partitions, column.offset, column.length)
    dictionary = _dictionary(column.logical, found.values, backend, wanted.value_type, label)
    kind = pa.dictionary(index.arrow, dictionary.type)
    return replace(_layout(codes, backend, index.arrow, label), type=kind, dictionary=dictionary)
