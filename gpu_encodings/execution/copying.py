"""Copies whole batches: end to end, to the host, or out of the columns that they view."""

from __future__ import annotations

from typing import TypeGuard, cast

import pyarrow as pa

from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column
from gpu_encodings.core.dtypes import Vector
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import plain, registry
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.encodings.arrow.decoded import DecodedColumn
from gpu_encodings.encodings.positions import positions
from gpu_encodings.execution import canonical
from gpu_encodings.execution.batches import Batch, integers
from gpu_encodings.execution.stage_runner import run
from gpu_encodings.plan.expressions import Expr, col, lit, when
from gpu_encodings.plan.physical.operators import Compute, stage


def concatenate(first: Batch, second: Batch) -> Batch:
    """The rows of one and then of the other, as plain columns."""
    length = first.length + second.length
    rows = integers(positions(length), (0, length))
    row, split = col("row"), lit(first.length)
    earlier, later = Expr("take", (col("a"), row)), Expr("take", (col("b"), row - split))
    either = stage([Compute(("",), (when(row < split).then(earlier).otherwise(later),))])
    columns: list[AnyColumn] = []
    for a, b in zip(first.columns, second.columns, strict=True):
        if isinstance(a, CarriedColumn) and isinstance(b, CarriedColumn):
            columns.append(CarriedColumn(carried.joined([a.data, b.data], a.type)))
        else:
            parts = Batch(first.backend, ("a", "b", "row"), [a, b, rows], length)
            columns += run(either, parts).columns
    return Batch(first.backend, first.names, columns, length)


def downloaded(batch: Batch) -> Batch:
    """A few rows, decoded on the host."""
    backend = batch.backend
    views = [each for each in batch.columns if _holds_views(each) and _is_whole(each)]
    strings: dict[Column, Vector] = {}
    if views and isinstance(backend, CudaBackend):
        fetched = backend.fetch_text([each.partitions[0] for each in views])
        strings = dict(zip(views, fetched, strict=True))
    columns = [
        column
        if isinstance(column, CarriedColumn | DecodedColumn)
        else _downloaded(column, backend, strings.get(column))
        for column in batch.columns
    ]
    return Batch(CPU, batch.names, columns, batch.length)


def fetched(batch: Batch, rows: pa.ChunkedArray) -> Batch:
    """Those few rows, on the host. The batch is on a GPU, and `is_readable`."""
    assert isinstance(batch.backend, CudaBackend)
    encoded = [each for each in batch.columns if isinstance(each, Column)]
    found = iter(batch.backend.fetch_rows(encoded, vectors.as_numpy(carried.whole(rows))))
    columns = [
        next(found) if isinstance(each, Column) else carried.take(each, rows)
        for each in batch.columns
    ]
    return Batch(CPU, batch.names, columns, len(rows))


def _is_whole(column: Column) -> bool:
    return column.starts == [0, column.length]


def _downloaded(column: Column, backend: Backend, values: Vector | None) -> DecodedColumn:
    """`values` are the column's own, if they are on the host already."""
    if not _is_whole(column):
        column = canonical.decode(column, backend, narrow=True)

    def rows_of(node: Node) -> Vector:
        return registry.decode(node.map_buffers(backend.download), column.offset, node.length)

    (part,) = column.partitions
    values = rows_of(part.values) if values is None else values
    valid = rows_of(part.validity) if part.validity else None
    return DecodedColumn(column.logical, values, valid, part.bounds)


def with_own_text(batch: Batch) -> Batch:
    """Copies the strings that are views of other columns, so that a table can hold the batch."""
    columns = [
        canonical.decode(column, batch.backend) if _holds_views(column) else column
        for column in batch.columns
    ]
    return Batch(batch.backend, batch.names, columns, batch.length)


def _holds_views(column: AnyColumn) -> TypeGuard[Column]:
    is_on_device = isinstance(column, Column) and not isinstance(column, DecodedColumn)
    return is_on_device and plain.holds_views(cast(Column, column).partitions[0].values)
