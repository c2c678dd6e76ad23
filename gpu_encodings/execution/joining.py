"""Builds a join's table, and adds a probe of it to the work of the side that streams."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpu_encodings.backends.gpu.primitives.join_tables import fits_bitmap, takes_one_pass
from gpu_encodings.core.columns import Column
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import Kind
from gpu_encodings.execution.batches import Batch, Joined, row_numbers
from gpu_encodings.execution.frames import prepare
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.logical.nodes import unused_name
from gpu_encodings.plan.physical.operators import (
    Collect,
    Index,
    Probe,
    Repeat,
    selecting,
    stage,
)
from gpu_encodings.plan.physical.plans import Indexing
from gpu_encodings.plan.physical.programs import NO_ROW


def build(work: Work, index: Index) -> Joined:
    """A table that one pass can fill is built straight from the compressed columns.

    It then holds their row numbers, and probes gather from them. Any other is built from a plain
    copy of the rows that pass, so that the filter runs once.
    """
    source_rows = work.batch.length
    plan = work.then(index).lowered()
    assert isinstance(plan, Indexing)
    is_free_to_repeat = not (plan.program.has_probes or plan.is_filtered)
    is_in_place = is_free_to_repeat or takes_one_pass(plan, source_rows)
    if plan.payload is None or not is_in_place or (index.need and source_rows >= NO_ROW):
        names = tuple(dict.fromkeys((*index.keys, *index.payload)))
        work = Work(work.then(selecting(names), Collect()).run())
        if index.need and work.batch.length >= NO_ROW:
            raise InvalidValueError(
                f"the smaller side of a join may have {NO_ROW - 1:,} rows, not "
                f"{work.batch.length:,}: filter it first"
            )
        work = _with_actual_bounds(work, index)

    batch = work.batch
    prepared, frame = prepare(stage((*work.operators, index)), batch, work.sides)
    plan = prepared.body
    assert isinstance(plan, Indexing)
    assert plan.payload is not None
    table = batch.backend.index(plan, frame)
    columns = [batch.columns[each] for each in plan.payload]
    payload = Batch(batch.backend, index.payload, columns, batch.length)
    return Joined(payload, table, plan.shape(table, source_rows))


def _with_actual_bounds(work: Work, index: Index) -> Work:
    """One key that its column's bounds leave too wide for a bitmap may have a narrow range now."""
    batch, plan = work.batch, work.then(index).lowered()
    assert isinstance(plan, Indexing)
    if len(index.keys) != 1 or fits_bitmap(plan, batch.length):
        return work
    key, *others = batch.columns
    if (
        not isinstance(key, Column)
        or key.logical.kind is not Kind.INTEGER
        or len(key.partitions) > 1
    ):
        return work
    low, high = (each.as_py() for each in work.extremes(index.keys[0]))
    if low is None:
        return work
    partition = replace(key.partitions[0], bounds=(low, high))
    key = Column(key.logical, [partition], key.offset, key.length)
    return Work(replace(batch, columns=[key, *others]))


def probe(work: Work, operator: Probe, built: Joined, names: Sequence[str]) -> Work:
    """`names` are the columns that `work` gives."""
    assert built.shape is not None
    backend = built.payload.backend
    if work.batch.backend is not backend:
        work = work._replace(batch=work.batch.to(backend))
    if built.shape.is_unique or operator.kind not in ("inner", "left"):
        return Work(work.batch, (*work.operators, operator), (*work.sides, built))

    # A row may have several matches, and a pass gives at most one row for each that it reads. So
    # this one ends, with each row's number of matches, and the next reads a row for each pair.
    counter = Probe(
        "count_inner" if operator.kind == "inner" else "count_left",
        operator.keys,
        result=unused_name("matches", names),
    )
    counting = Work(work.batch, (*work.operators, counter, Collect()), (*work.sides, built))
    *columns, counts = (counted := counting.run()).columns
    assert isinstance(counts, Column)
    repeats = backend.repeats(counts)
    rows = Joined(Batch(backend, tuple(names), columns, counted.length), repeats, None)
    pairs = row_numbers(repeats.total)
    return Work(
        Batch(backend, ("pair",), [pairs], repeats.total), (Repeat(), operator), (rows, built)
    )
