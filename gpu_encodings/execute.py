"""Runs one stage of a query through a back end's primitives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from gpu_encodings import canonical, devices, expansion, registry
from gpu_encodings.arrow import carried
from gpu_encodings.arrow.decoded import DecodedColumn
from gpu_encodings.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.cpu.finish import finish, per_value
from gpu_encodings.devices import CPU, Backend
from gpu_encodings.dtypes import BOOL, TILE_ROWS, Bounds
from gpu_encodings.encodings.positions import positions
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.factoring import factored
from gpu_encodings.logical import INT64
from gpu_encodings.nodes import Node
from gpu_encodings.plan import literals, stages
from gpu_encodings.plan.expressions import Expr, col, lit
from gpu_encodings.plan.identity import identity
from gpu_encodings.plan.plans import Aggregation, Ordering, Plan, Projection, Result
from gpu_encodings.plan.programs import Frame
from gpu_encodings.plan.scopes import Inputs
from gpu_encodings.plan.stages import Stage, Step
from gpu_encodings.primitives.backend import CudaBackend

# The totals of up to this many groups are finished on the host, like those of one.
FEW_GROUPS = 4096
# The merge of strings searches in 32 bits. So many rows take 64 GiB for their order alone.
MAX_SORT_ROWS = 1 << 32
# Totals have no logical type. The results that read them were typed when they were planned.
_UNTYPED = replace(INT64)


@dataclass(frozen=True, eq=False)
class Batch:
    """Named columns of one length, on one device."""

    backend: Backend
    names: tuple[str, ...]
    columns: Sequence[AnyColumn]
    length: int
    sorted_by: tuple[str, ...] = ()  # Columns in whose ascending order the rows are known to be.

    @cached_property
    def inputs(self) -> Inputs:
        signatures = tuple(column.signature for column in self.columns)
        return stages.inputs(self.names, signatures, self.length)

    @cached_property
    def unreadable(self) -> tuple[int, ...]:
        """The columns that must be expanded before a kernel reads their values."""
        return tuple(i for i, c in enumerate(self.columns) if expansion.is_needed(c, self.backend))

    @cached_property
    def has_offsets(self) -> bool:
        return any(isinstance(column, Column) and column.offset for column in self.columns)

    @cached_property
    def room(self) -> int | None:
        """The device memory that a `memory_limit` leaves for work."""
        return min((each.room for each in self.columns if each.room is not None), default=None)

    def to(self, backend: Backend) -> Batch:
        columns = [devices.move(column, self.backend, backend) for column in self.columns]
        return Batch(devices.whole(backend), self.names, columns, self.length)

    def slice(self, offset: int, length: int) -> Batch:
        columns = [column.slice(offset, length) for column in self.columns]
        return Batch(self.backend, self.names, columns, length)


def prepare(stage: Stage, batch: Batch, dry: bool = False) -> tuple[Plan, Frame]:
    """The plan, and the columns and literals that it runs on.

    If `dry`, nothing is expanded, and the frame can only be described.
    """
    plan, backend = stages.plan(stage, batch.inputs), batch.backend
    found = {i: f for i in plan.wanted if (f := factored(batch.columns[i], backend))}
    if not found:
        return plan, _readable(plan, Frame(batch.columns, batch.length, stage.literals), batch, dry)
    plan = stages.plan(stage, batch.inputs, tuple((i, len(f.values)) for i, f in found.items()))
    arguments = list(stage.literals)
    for column, program in plan.tables:
        values = found[column].values
        arguments.append(
            literals.table(per_value(program, values, arguments) if program else values)
        )
    columns = [*batch.columns, *(each.codes for each in found.values())]
    return plan, _readable(plan, Frame(columns, batch.length, arguments), batch, dry)


def _readable(plan: Plan, frame: Frame, batch: Batch, dry: bool) -> Frame:
    if not batch.unreadable:
        return _aligned(plan, frame, batch.backend) if batch.has_offsets else frame
    columns = list(frame.columns)
    for index in expansion.read_by(plan.body.programs, batch.unreadable):
        column = columns[index]
        assert isinstance(column, Column)
        columns[index] = expansion.expanded(column, batch.backend, dry)
    described = batch.unreadable if dry else ()
    return _aligned(plan, frame._replace(columns=columns), batch.backend, described)


def _aligned(plan: Plan, frame: Frame, backend: Backend, described: Sequence[int] = ()) -> Frame:
    """Brings the plan's inputs into step. Kernels can shift a lone partition themselves.

    Columns that are only `described` have no rows to decode, and are just declared to be in step.
    """
    columns = list(frame.columns)
    scanned = [
        (i, c) for i in plan.scanned if i < len(columns) and isinstance(c := columns[i], Column)
    ]
    if not (backend.tiled and frame.length and any(column.offset for _, column in scanned)):
        return frame
    phase = max(scanned, key=lambda each: len(each[1].partitions))[1].offset % TILE_ROWS
    for index, column in scanned:
        if column.offset % TILE_ROWS != phase and len(column.partitions) > 1:
            columns[index] = (
                Column(column.logical, column.partitions, phase, column.length)
                if index in described
                else canonical.decode(column, backend, narrow=True)
            )
    return Frame(columns, frame.length, frame.literals, phase)


def run(stage: Stage, batch: Batch) -> tuple[Sequence[int | None], Batch]:
    """The result, and for each of its columns the input that it repeats, if any.

    The results of a few groups are left on the CPU, where they were finished.
    """
    plan, frame = prepare(stage, batch)
    body, backend = plan.body, batch.backend
    if isinstance(body, Ordering):
        result = _permute(batch, _order(body, backend, frame)) if batch.length > 1 else batch
        return range(len(batch.columns)), result
    if isinstance(body, Projection):
        origins, result = [each.column for each in body.results], _project(body, backend, frame)
        columns = result.columns
        if batch.unreadable:
            # A column that is only repeated stays compressed, even if it was expanded to be read.
            given = dict(zip(frame.columns, batch.columns, strict=False))
            columns = [given.get(column, column) for column in columns]
        return origins, Batch(backend, stage.names(body.names), columns, result.length)
    columns, last = _aggregate(body, backend, frame), stage.steps[-1]
    backend = CPU if isinstance(columns[0], DecodedColumn) else backend
    # Dense groups are numbered in the order of their keys.
    sorted_by = last.names[: last.detail] if body.grouping == "dense" else ()
    return [None] * len(columns), Batch(backend, last.names, columns, columns[0].length, sorted_by)


def scalar(stage: Stage, batch: Batch) -> pa.Scalar:
    """The result of a stage that is one aggregate."""
    plan, frame = prepare(stage, batch)
    assert isinstance(plan.body, Aggregation)
    (column,) = _aggregate(plan.body, batch.backend, frame)
    assert isinstance(column, DecodedColumn)
    return column.to_arrow()[0]


def _project(plan: Projection, backend: Backend, frame: Frame) -> Batch:
    selection = None
    if plan.filter:
        wanted = [result.output for result in plan.results if result.output]
        selection = backend.mark(plan.filter, frame, wanted)
    if selection is None or selection.count == frame.length:
        computed = [_compute(result, backend, frame) for result in plan.results]
        return Batch(backend, plan.names, computed, frame.length)
    columns: list[AnyColumn] = []
    rows = None
    for result in plan.results:
        if result.output:
            columns.append(backend.select(result.output, frame, selection))
        elif isinstance(source := frame.columns[result.column or 0], CarriedColumn):
            rows = _selected_rows(backend, frame, selection) if rows is None else rows
            columns.append(carried.take(source, rows))
    return Batch(backend, plan.names, columns, selection.count)


def _compute(result: Result, backend: Backend, frame: Frame) -> AnyColumn:
    if result.output is None:
        return frame.columns[result.column or 0]
    if result.column is None:
        return backend.decode(result.output, frame, result.output.dtype)
    column = frame.columns[result.column]
    if not isinstance(column, Column) or column.logical is not _UNTYPED:
        return column
    return result.output.column(column.partitions[0].values, None)


def _selected_rows(backend: Backend, frame: Frame, selection: Any) -> pa.ChunkedArray:
    numbers = integers(positions(frame.length), (0, frame.length))
    frame = Frame([numbers], frame.length, (), frame.phase)
    rows = backend.select(identity(numbers.signature), frame, selection)
    return canonical.to_arrow(rows, backend)


def integers(node: Node, bounds: Bounds) -> Column:
    return Column(INT64, [Partition(node, None, bounds)], 0, node.length)


def _aggregate(plan: Aggregation, backend: Backend, frame: Frame) -> Sequence[AnyColumn]:
    if plan.mask:
        frame = frame._replace(columns=[*frame.columns, backend.decode(plan.mask, frame, BOOL)])
    if plan.grouping == "none":
        totals = [total for each in plan.passes for total in backend.reduce(each, frame)]
        return finish(plan.finals, totals, 1, frame.literals)
    if plan.heads:
        heads = backend.mark_heads(plan.heads, frame)
        keys = [backend.select(key, frame, heads) for key in plan.run_keys]
        nodes, length = (
            [backend.reduce_runs(each, frame, heads) for each in plan.passes],
            heads.count,
        )
    else:
        is_plain = plan.grouping == "dense" and not plan.has_text
        # A GPU has totals for every possible group, and the CPU for those that it found.
        length = plan.words[0].radix or 0
        if is_plain and length <= FEW_GROUPS and isinstance(backend, CudaBackend):
            return finish(plan.finals, backend.fetch_groups(plan, frame), length, frame.literals)
        keys, nodes = [], backend.group_by(plan, frame)
        length = nodes[0].length
        if is_plain and length <= FEW_GROUPS:
            totals = [registry.decode(node, 0, length) for node in nodes]
            return finish(plan.finals, totals, length, frame.literals)
    columns = [Column(_UNTYPED, [Partition(node, None, None)], 0, length) for node in nodes]
    return _project(plan.finals, backend, Frame([*columns, *keys], length, frame.literals)).columns


def _order(plan: Ordering, backend: Backend, frame: Frame) -> Column:
    """Stable sorts by each word, from the least significant."""
    if backend.tiled and frame.length > MAX_SORT_ROWS:
        raise InvalidValueError(
            f"a GPU sorts at most {MAX_SORT_ROWS:,} rows, not {frame.length:,}: filter them first"
        )
    order: Column | None = None
    for output, descending in reversed(plan.words):
        word = backend.decode(output, frame, output.dtype)
        word = _gather(word, order, backend) if order else word
        step = integers(backend.argsort(word, descending), (0, frame.length - 1))
        order = _gather(order, step, backend) if order else step
    assert order
    return order


def _permute(batch: Batch, order: Column) -> Batch:
    decoded = [column for column in batch.columns if isinstance(column, DecodedColumn)]
    if len(decoded) < len(batch.columns):
        return take(batch, order)
    rows = registry.decode(order.partitions[0].values, 0, order.length)
    return Batch(CPU, batch.names, [column.take(rows) for column in decoded], batch.length)


def _gather(column: Column, rows: Column, backend: Backend) -> Column:
    (taken,) = take(Batch(backend, ("",), [column], column.length), rows).columns
    assert isinstance(taken, Column)
    return taken


def take(batch: Batch, indices: Column) -> Batch:
    """`indices` are on the batch's device."""
    backend = batch.backend
    names = tuple(map(str, range(len(batch.columns) + 1)))
    rows = Expr("row_number", (col(names[-1]), lit(batch.length)))
    exprs = tuple(
        Expr("take", (col(name), rows)) if isinstance(column, Column) else rows
        for name, column in zip(names, batch.columns, strict=False)
    ) or (rows,)
    stage = stages.stage([Step("select", exprs, names[: len(exprs)])])
    _, taken = run(stage, Batch(backend, names, [*batch.columns, indices], indices.length))
    columns = [
        carried.take(old, canonical.to_arrow(new, backend))
        if isinstance(old, CarriedColumn)
        else new
        for old, new in zip(batch.columns, taken.columns, strict=False)
    ]
    return Batch(backend, batch.names, columns, indices.length)
