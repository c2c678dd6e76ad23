"""Runs one stage through a back end's primitives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from gpu_encodings.backends.cpu import sort
from gpu_encodings.backends.cpu.finish import finish
from gpu_encodings.backends.devices import CPU, Backend, streams
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.core.dtypes import BOOL, I64
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import INT64
from gpu_encodings.core.process.threads import map_in_turn
from gpu_encodings.encodings import plain, registry
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.encodings.arrow.decoded import DecodedColumn
from gpu_encodings.encodings.positions import positions
from gpu_encodings.execution import canonical, factoring
from gpu_encodings.execution.batches import Batch, Joined, integers, places
from gpu_encodings.execution.frames import prepare
from gpu_encodings.plan.expressions import Expr, col, lit
from gpu_encodings.plan.lowering.identity import identity
from gpu_encodings.plan.physical.operators import Compute, Group, Stage, stage
from gpu_encodings.plan.physical.plans import (
    Aggregation,
    CodesOf,
    Collection,
    Ordering,
    Projection,
    Result,
    RowsOf,
)
from gpu_encodings.plan.physical.programs import Frame, Output

# The totals of up to this many groups are finished on the host, like those of one.
FEW_GROUPS = 4096
# The merge of strings searches in 32 bits. So many rows take 64 GiB for their order alone.
MAX_SORT_ROWS = 1 << 32
# Totals have no logical type. The results that read them were typed when they were planned.
_UNTYPED = replace(INT64)
_LENGTHS = stage([Compute(("",), (col("end") - col("start"),))])


def run(stage: Stage, batch: Batch, sides: Sequence[Joined] = ()) -> Batch:
    """The results of a few groups are left on the CPU, where they were finished."""
    plan, frame = prepare(stage, batch, sides)
    body, backend = plan.body, batch.backend
    if isinstance(body, Ordering):
        return _sorted(body, batch, frame) if batch.length > 1 else batch
    if isinstance(body, Projection | Collection):
        columns, length = _write_rows(body, backend, frame)
        # A column that is only repeated stays compressed, even if it was expanded to be read.
        given = dict(zip(frame.columns, batch.columns, strict=False))
        columns = [given.get(column, column) for column in columns]
        return Batch(backend, stage.names(body.names), columns, length)
    group = stage.operators[-1]
    assert isinstance(body, Aggregation)
    assert isinstance(group, Group)
    columns = _aggregate(body, backend, frame)
    backend = CPU if isinstance(columns[0], DecodedColumn) else backend
    # Dense groups are numbered in the order of their keys.
    keeps_order = backend is CPU or body.collected is body.finals
    is_sorted = body.grouping == "dense" and keeps_order and not body.late
    sorted_by = group.names[: len(group.keys)] if is_sorted else ()
    return Batch(backend, group.names, columns, columns[0].length, sorted_by)


def scalar(stage: Stage, batch: Batch) -> pa.Scalar:
    """The result of a stage that is one aggregate."""
    plan, frame = prepare(stage, batch)
    assert isinstance(plan.body, Aggregation)
    (column,) = _aggregate(plan.body, batch.backend, frame)
    assert isinstance(column, DecodedColumn)
    return column.to_arrow()[0]


def _write_rows(
    plan: Projection | Collection, backend: Backend, frame: Frame
) -> tuple[Sequence[AnyColumn], int]:
    if isinstance(plan, Collection):
        written, length = backend.collect(plan, frame)
        assert len(frame.columns) == plan.first_column
        plan, frame = plan.then, Frame([*frame.columns, *written], length, frame.literals)
    selection = None
    if plan.filter:
        wanted = [result.output for result in plan.results if result.output]
        selection = backend.mark(plan.filter, frame, wanted)
    if selection is None or selection.count == frame.length:
        computed = map_in_turn(partial(_compute, backend, frame), plan.results, streams(backend))
        return computed, frame.length
    select = partial(_select, backend, frame, selection)
    selected = iter(map_in_turn(select, wanted, streams(backend)))
    columns: list[AnyColumn] = []
    rows = None
    for result in plan.results:
        if result.output:
            columns.append(next(selected))
        elif isinstance(source := frame.columns[result.column or 0], CarriedColumn):
            rows = _selected_rows(backend, frame, selection) if rows is None else rows
            columns.append(carried.take(source, rows))
    return columns, selection.count


def _select(backend: Backend, frame: Frame, selection: Any, output: Output) -> Column:
    return backend.select(output, frame, selection)


def _compute(backend: Backend, frame: Frame, result: Result) -> AnyColumn:
    if result.output is None:
        return frame.columns[result.column or 0]
    if result.column is None:
        column = backend.decode(result.output, frame, result.output.dtype)
    else:
        repeated = frame.columns[result.column]
        assert isinstance(repeated, Column)
        column = repeated
        if column.logical is _UNTYPED:
            column = result.output.column(column.partitions[0].values, None)
    match result.referent:
        case RowsOf(index) if isinstance(source := frame.columns[index], CarriedColumn):
            return carried.take(source, canonical.to_arrow(column, backend))
        case CodesOf(slot, logical):
            return factoring.with_codes(frame.literals[slot].value, column, logical, backend)
    return column


def _selected_rows(backend: Backend, frame: Frame, selection: Any) -> pa.ChunkedArray:
    numbers = integers(positions(frame.length), (0, frame.length))
    frame = Frame([numbers], frame.length, (), frame.phase)
    rows = backend.select(identity(numbers.signature), frame, selection)
    return canonical.to_arrow(rows, backend)


def _aggregate(plan: Aggregation, backend: Backend, frame: Frame) -> Sequence[AnyColumn]:
    if plan.mask:
        frame = frame._replace(columns=[*frame.columns, backend.decode(plan.mask, frame, BOOL)])
    if plan.grouping == "none":
        passes = map_in_turn(
            lambda each: backend.reduce(each, frame), plan.passes, streams(backend)
        )
        totals = [total for each in passes for total in each]
        return finish(plan.finals, totals, 1, frame.literals)
    if plan.heads:
        heads = backend.mark_heads(plan.heads, frame)
        keys = [backend.select(key, frame, heads) for key in plan.run_keys]
        nodes = [backend.reduce_runs(each, frame, heads) for each in plan.passes]
        length = heads.count
    else:
        is_plain = plan.grouping == "dense" and not plan.has_text and not plan.late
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
    groups = Frame([*columns, *keys, *frame.columns], length, frame.literals)
    return _write_rows(plan.collected, backend, groups)[0]


def over_extents(stage: Stage, batch: Batch, starts: Column, ends: Column) -> Sequence[AnyColumn]:
    """The results of a stage that aggregates without keys, for each row over a range of rows."""
    plan, frame = prepare(stage, batch)
    body, backend = plan.body, batch.backend
    assert isinstance(body, Aggregation)
    totals: list[AnyColumn] = []
    for fold in body.folds:
        if fold is None:
            ranges = Batch(backend, ("start", "end"), [starts, ends], batch.length)
            totals += run(_LENGTHS, ranges).columns
            continue
        kind, output, dtype = fold
        node = backend.fold(kind, backend.decode(output, frame, dtype), starts, ends)
        totals.append(Column(_UNTYPED, [Partition(node, None, None)], 0, batch.length))
    return _write_rows(body.finals, backend, Frame(totals, batch.length, frame.literals))[0]


def _sorted(plan: Ordering, batch: Batch, frame: Frame) -> Batch:
    if isinstance(batch.backend, CudaBackend):
        backend = batch.backend
        require_sortable(backend, frame.length)
        words = ((backend.decode(o, frame, o.dtype), down) for o, down in reversed(plan.words))
        return take(batch, order_by(words, backend))
    rows = sort.order(plan, frame)
    decoded = [column for column in batch.columns if isinstance(column, DecodedColumn)]
    if len(decoded) == len(batch.columns):
        return Batch(CPU, batch.names, [column.take(rows) for column in decoded], batch.length)
    return take(batch, integers(plain.from_vector(rows, I64), (0, batch.length - 1)))


def require_sortable(backend: Backend, rows: int) -> None:
    if backend is not CPU and rows > MAX_SORT_ROWS:
        raise InvalidValueError(
            f"a GPU sorts at most {MAX_SORT_ROWS:,} rows, not {rows:,}: filter them first"
        )


def order_by(words: Iterable[tuple[Column, bool]], backend: Backend) -> Column:
    """The rows' numbers, stably sorted by plain columns of two rows or more.

    The words come from the least significant, each with whether it is descending.
    """
    if not isinstance(backend, CudaBackend):
        decoded = ((registry.decode(w.partitions[0].values, 0, w.length), d) for w, d in words)
        rows = sort.order_by(decoded)
        return places(plain.from_vector(rows, I64), len(rows))
    order: Column | None = None
    for word, descending in words:
        word = _gather(word, order, backend) if order else word
        step = places(backend.argsort(word, descending), word.length)
        order = _gather(order, step, backend) if order else step
    assert order
    return order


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
    both = Batch(backend, names, [*batch.columns, indices], indices.length)
    taken = run(stage([Compute(names[: len(exprs)], exprs)]), both)
    columns = [
        carried.take(old, canonical.to_arrow(new, backend))
        if isinstance(old, CarriedColumn)
        else new
        for old, new in zip(batch.columns, taken.columns, strict=False)
    ]
    return Batch(backend, batch.names, columns, indices.length)
