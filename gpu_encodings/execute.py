"""Runs plans through a back end's primitives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa

from gpu_encodings import devices
from gpu_encodings.arrow import carried, export
from gpu_encodings.columns import AnyColumn, CarriedColumn, Column, Partition, Signature
from gpu_encodings.cpu.backend import finish
from gpu_encodings.devices import CPU, Backend
from gpu_encodings.dtypes import TEXT, TILE_ROWS, U64
from gpu_encodings.encodings import plain
from gpu_encodings.logical import INT64, UINT64
from gpu_encodings.plan import ops, stages
from gpu_encodings.plan.expressions import Expr, col, lit
from gpu_encodings.plan.programs import Frame, Output, output
from gpu_encodings.plan.scopes import bind
from gpu_encodings.plan.stages import Aggregation, Plan, Projection, Result, RunAggregation, Stage
from gpu_encodings.plan.values import Value

# Export decodes this many rows at a time, to bound the device memory that it takes.
EXPORT_ROWS = 1 << 24
_POSITION = output(UINT64, ops.make("position", U64), ops.TRUE, ())


@dataclass(frozen=True, eq=False)
class Batch:
    """Named columns of one length, on one device."""

    backend: Backend
    names: tuple[str, ...]
    columns: Sequence[AnyColumn]
    length: int

    @cached_property
    def inputs(self) -> stages.Inputs:
        signatures = tuple(column.signature for column in self.columns)
        return stages.inputs(self.names, signatures, self.length)

    def to(self, backend: Backend) -> Batch:
        columns = [devices.move(column, self.backend, backend) for column in self.columns]
        return Batch(backend, self.names, columns, self.length)


def run(stage: Stage, batch: Batch) -> tuple[Plan, Batch]:
    """The one row of an ungrouped aggregate is left on the CPU, where it was finished."""
    plan, backend = stages.plan(stage, batch.inputs), batch.backend
    frame = frame_for(plan, stage, batch)
    if isinstance(plan, Projection):
        columns, length = _project(plan, backend, frame)
    elif isinstance(plan, Aggregation):
        totals = backend.reduce(plan.reduction, frame) if plan.reduction.accumulators else []
        columns = [finish(r.output, totals, stage.literals) for r in plan.results if r.output]
        backend, length = CPU, 1
    else:
        columns, length = _aggregate_runs(plan, backend, frame)
    return plan, Batch(backend, stage.steps[-1].names or _names(plan), columns, length)


def _names(plan: Plan) -> tuple[str, ...]:
    return tuple(result.name for result in plan.results)


@lru_cache(maxsize=1024)
def _scanned(plan: Plan) -> tuple[int, ...]:
    sources = (source for program in plan.programs for source in program.sources)
    return tuple({source.column: None for source in sources if not source.gathered})


def frame_for(plan: Plan, stage: Stage, batch: Batch) -> Frame:
    """Brings the plan's inputs into step. Kernels can shift a lone partition themselves."""
    scanned = [(i, c) for i in _scanned(plan) if isinstance(c := batch.columns[i], Column)]
    if not (batch.backend.tiled and batch.length and scanned):
        return Frame(batch.columns, batch.length, stage.literals)
    phase = max(scanned, key=lambda each: len(each[1].partitions))[1].offset % TILE_ROWS
    columns = list(batch.columns)
    for index, column in scanned:
        if column.offset % TILE_ROWS != phase and len(column.partitions) > 1:
            columns[index] = _decode(column, batch.backend, canonical=False)
    return Frame(columns, batch.length, stage.literals, phase)


def _project(plan: Projection, backend: Backend, frame: Frame) -> tuple[list[AnyColumn], int]:
    selection = backend.mark(plan.filter, frame) if plan.filter else None
    if selection is None or selection.count == frame.length:
        return [_compute(result, backend, frame) for result in plan.results], frame.length
    columns: list[AnyColumn] = []
    rows = None
    for result in plan.results:
        if result.output:
            columns.append(backend.select(result.output, frame, selection))
        elif isinstance(source := frame.columns[result.column or 0], CarriedColumn):
            rows = _selected_rows(backend, frame, selection) if rows is None else rows
            columns.append(carried.take(source, rows))
    return columns, selection.count


def _compute(result: Result, backend: Backend, frame: Frame) -> AnyColumn:
    if result.output is None or result.column is not None:
        return frame.columns[result.column or 0]
    return backend.decode(result.output, frame, result.output.dtype)


def _selected_rows(backend: Backend, frame: Frame, selection: Any) -> pa.ChunkedArray:
    positions = to_arrow(backend.select(_POSITION, frame, selection), backend)
    return pa.chunked_array([chunk.to_numpy() - frame.phase for chunk in positions.chunks])


def _aggregate_runs(
    plan: RunAggregation, backend: Backend, frame: Frame
) -> tuple[list[AnyColumn], int]:
    assert plan.key.output
    heads = backend.mark_heads(plan.heads, frame)
    columns: list[AnyColumn] = [backend.select(plan.key.output, frame, heads)]
    nodes = [backend.reduce_runs(reduction, frame, heads) for reduction in plan.reductions]
    # Totals have no logical type; the results that read them were typed when they were planned.
    totals = [Column(INT64, [Partition(node, None, None)], 0, heads.count) for node in nodes]
    for _, result, total in plan.results:
        assert result
        if total is None or result.dtype is TEXT:
            finals = Frame(totals, heads.count, frame.literals)
            columns.append(backend.decode(result, finals, result.dtype))
        else:
            columns.append(result.column(nodes[total], None))
    return columns, heads.count


@lru_cache(maxsize=1024)
def _identity(signature: Signature) -> Output:
    value = bind(0, "", signature)
    assert isinstance(value, Value)
    return value.output()


def _decode(column: Column, backend: Backend, canonical: bool) -> Column:
    result = _identity(column.signature)
    phase = column.offset % TILE_ROWS if backend.tiled and column.length else 0
    dtype = column.logical.dtype if canonical else result.dtype
    return backend.decode(result, Frame([column], column.length, (), phase), dtype)


def _is_canonical(column: Column) -> bool:
    (values, validity), dtype = (
        (column.partitions[0].values, column.partitions[0].validity),
        column.logical.dtype,
    )
    if len(column.partitions) > 1 or not plain.is_canonical(values, dtype):
        return False
    return validity is None or plain.is_canonical(validity, validity.dtype)


def canonicalize(column: AnyColumn, backend: Backend) -> AnyColumn:
    if isinstance(column, CarriedColumn) or _is_canonical(column):
        return column
    return _decode(column, backend, canonical=True)


def to_arrow(column: AnyColumn, backend: Backend) -> pa.ChunkedArray:
    if isinstance(column, CarriedColumn):
        return column.data
    chunks = []
    for start in range(0, max(column.length, 1), EXPORT_ROWS):
        piece = column
        if column.length > EXPORT_ROWS:
            piece = column.slice(start, min(EXPORT_ROWS, column.length - start))
        # Decoding a slice also cuts it out, so that only its own rows cross the bus.
        is_cut = backend is not CPU and piece.starts[-1] - piece.length >= TILE_ROWS
        if is_cut or not _is_canonical(piece):
            piece = _decode(piece, backend, canonical=True)
        chunks += export.to_arrow(devices.move(piece, backend, CPU))
    return pa.chunked_array(chunks, column.type)


def take(batch: Batch, indices: Column) -> Batch:
    """`indices` are on the batch's device."""
    backend = batch.backend
    names = tuple(map(str, range(len(batch.columns) + 1)))
    rows = Expr("row_number", (col(names[-1]), lit(batch.length)))
    exprs = [
        Expr("take", (col(name), rows)) if isinstance(column, Column) else rows
        for name, column in zip(names, batch.columns, strict=False)
    ]
    stage = stages.stage(
        [stages.Step("select", tuple(exprs or [rows]), names[: max(len(exprs), 1)])]
    )
    _, taken = run(stage, Batch(backend, names, [*batch.columns, indices], indices.length))
    columns = [
        carried.take(old, to_arrow(new, backend)) if isinstance(old, CarriedColumn) else new
        for old, new in zip(batch.columns, taken.columns, strict=False)
    ]
    return Batch(backend, batch.names, columns, indices.length)


def scalar(stage: Stage, batch: Batch) -> pa.Scalar:
    """The result of a stage that is one aggregate."""
    (column,) = run(stage, batch)[1].columns
    assert isinstance(column, Column)
    return export.to_arrow(column)[0][0]
