"""Rows on their way from one process to another, compressed.

Many rows are encoded where they are, and travel as a saved table, which the receiver computes on as
it is. A few travel as an Arrow stream, since their encodings would each cost a new kernel.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from gpu_encodings.api.table_inputs import load_onto
from gpu_encodings.api.tables import Table
from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.encodings import Plain
from gpu_encodings.encodings.arrow import compact
from gpu_encodings.encodings.arrow.stretches import of_batches, to_batches
from gpu_encodings.execution.batches import Batch
from gpu_encodings.io.saved import reader, writer
from gpu_encodings.io.unlike_columns import concatenated

FEW_ROWS = 1 << 16
_STREAM_OPTIONS = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


@dataclass(frozen=True, eq=False)
class Parcel:
    schema: pa.Schema
    rows: int
    data: pa.Buffer
    is_encoded: bool

    def __sizeof__(self) -> int:
        """Dask goes by this when it spills and when it plans transfers."""
        return int(self.data.size)


def packed(table: Table) -> Parcel:
    # Parts of one result may differ in their metadata, and in whether they may hold nulls.
    schema = pa.schema([(field.name, field.type) for field in table.schema])
    batch, sink = table._batch, pa.BufferOutputStream()
    is_encoded = len(table) > FEW_ROWS and bool(batch.columns)
    if is_encoded:
        writer.write(sink, schema, batch.columns, len(table), batch.backend)
    else:
        columns = list(map(compact.column, table.to_arrow().columns))
        with pa.ipc.new_stream(sink, schema, options=_STREAM_OPTIONS) as stream:
            for each in to_batches(pa.Table.from_arrays(columns, schema=schema)):
                stream.write_batch(each)
    return Parcel(schema, len(table), sink.getvalue(), is_encoded)


def unpacked(parcels: Sequence[Parcel], device: str, limit: int | None = None) -> Table:
    """Their rows end to end. A column that only some of them have is null in the others' rows."""
    backend, schema = devices.for_loading(devices.resolve(device), limit), parcels[0].schema
    rows = sum(each.rows for each in parcels)
    if not schema:
        return Table(Batch(devices.whole(backend), (), [], rows), schema)
    are_alike = all(each.schema.names == schema.names for each in parcels)
    if not (are_alike and any(each.is_encoded for each in parcels)):
        promotion = "none" if are_alike else "default"
        tables = map(_as_arrow, parcels)
        return _plain(pa.concat_tables(tables, promote_options=promotion), backend)
    # A limit is charged for all that is loaded, so rows that may be encoded again wait on the host.
    worker = devices.CPU if len(parcels) > 1 and limit is not None else backend
    held = [list(_opened(each, worker)._batch.columns) for each in parcels]
    columns = []
    for field in schema:
        parts = [each.pop(0) for each in held]
        column = concatenated(parts, field.type, worker, f"column {field.name!r}")
        columns.append(devices.move(column, devices.whole(worker), backend))
    backend, columns = devices.loaded(backend, columns)
    return Table(Batch(backend, tuple(schema.names), columns, rows), schema)


def _opened(parcel: Parcel, backend: Backend) -> Table:
    if not parcel.is_encoded:
        return _plain(_as_arrow(parcel), backend)
    columns, names = reader.from_memory(parcel.data, backend), tuple(parcel.schema.names)
    return Table(Batch(devices.whole(backend), names, columns, parcel.rows), parcel.schema)


def _as_arrow(parcel: Parcel) -> pa.Table:
    if parcel.is_encoded:
        return _opened(parcel, devices.CPU).to_arrow()
    return pa.ipc.open_stream(parcel.data).read_all()


def _plain(rows: pa.Table, backend: Backend) -> Table:
    plain = {name: Plain for name, count in Counter(rows.column_names).items() if count == 1}
    stretches = of_batches(rows.schema, to_batches(rows))
    return Table(*load_onto(backend, rows.schema, stretches, len(rows), plain, validated=True))
