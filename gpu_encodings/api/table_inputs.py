"""Compresses each kind of input that a table is made from: a dict of columns, another library's
table, or rows as they are read. Each function gives what `Table` is constructed with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from gpu_encodings.api.arrays import Array, make_array
from gpu_encodings.backends import devices
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.encodings import Encoding
from gpu_encodings.encodings.arrow.stretches import Stretch, of_batches, to_batches
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading.column_loader import ColumnLoader, Forced
from gpu_encodings.execution.loading.table_loader import load
from gpu_encodings.io import in_memory
from gpu_encodings.io.exchange.device_import import Resident, ResidentTable
from gpu_encodings.plan.expressions import col
from gpu_encodings.plan.inputs import find_column


class Loaded(NamedTuple):
    batch: Batch
    schema: pa.Schema


def from_foreign_table(
    data: Any, encodings: Mapping[str, type[Encoding]], device: str | None
) -> Loaded:
    """Takes a table, frame or stream that offers one of Arrow's interfaces."""
    given = in_memory.table(data)
    if isinstance(given, ResidentTable):
        device = given.backend.name if device is None else device
        return encoded_again(given.schema, given.columns, given.length, encodings, device)
    batches: Iterable[pa.RecordBatch]
    if isinstance(given, pa.Table):
        batches, rows = to_batches(given), len(given)
    else:
        batches, rows = in_memory.batches(given), None
    backend = devices.for_loading(devices.resolve(device))
    stretches = of_batches(given.schema, batches)
    return load_onto(backend, given.schema, stretches, rows, encodings, validated=False)


def encoded_again(
    schema: pa.Schema,
    given: Sequence[Array | Resident],
    length: int,
    encodings: Mapping[str, type[Encoding]],
    device: str,
) -> Loaded:
    """Takes columns that are on a device already. `encodings` changes those that it names."""
    names = tuple(schema.names)
    backend = devices.resolve(device)
    for name in encodings:
        find_column(names, name)
    loading = devices.for_loading(backend)
    columns = [
        make_array(values, encodings.get(name), loading, f"column {name!r}")._column
        for name, values in zip(names, given, strict=True)
    ]
    return Loaded(Batch(backend, names, columns, length), schema)


def load_onto(
    backend: devices.Backend,
    schema: pa.Schema,
    stretches: Iterable[Stretch],
    rows: int | None,
    encodings: Mapping[str, Forced],
    validated: bool,
) -> Loaded:
    """Takes a back end that `devices.for_loading` gave, and the number of rows if it is known.

    Stretches that are `validated` are not checked again.
    """
    for name in encodings:
        find_column(schema.names, name)
    loaders = [
        ColumnLoader(f"column {f.name!r}", f.type, encodings.get(f.name), backend, validated)
        for f in schema
    ]
    columns, length = load(loaders, stretches, rows)
    backend, columns = devices.loaded(backend, columns)
    fields = [field.with_type(column.type) for field, column in zip(schema, columns, strict=True)]
    batch = Batch(backend, tuple(schema.names), columns, length)
    return Loaded(batch, pa.schema(fields, schema.metadata))


def from_columns(
    data: Mapping[str, Any], encodings: Mapping[str, type[Encoding]], device: str | None
) -> Loaded:
    """Without a `device`, the table goes where the first `Array` among its columns is."""
    names = tuple(col(name)._detail for name in data)  # `col` refuses what cannot be a name.
    for name in encodings:
        find_column(names, name)
    placed = (values.device for values in data.values() if isinstance(values, Array))
    backend = devices.resolve(next(placed, None) if device is None else device)
    loading = devices.for_loading(backend)
    arrays = [
        make_array(values, encodings.get(name), loading, f"column {name!r}")
        for name, values in data.items()
    ]
    for name, each in zip(names, arrays, strict=True):
        if len(each) != len(arrays[0]):
            raise InvalidValueError(
                f"columns must have the same length, but {names[0]!r} has {len(arrays[0]):,} rows "
                f"and {name!r} has {len(each):,}"
            )
    length = len(arrays[0]) if arrays else 0
    batch = Batch(backend, names, [each._column for each in arrays], length)
    return Loaded(batch, pa.schema(zip(names, (each.type for each in arrays), strict=True)))
