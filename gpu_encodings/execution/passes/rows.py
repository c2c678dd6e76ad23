"""Holds the rows that passes read and give, in host memory unless they are few."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar, cast

from gpu_encodings.backends.devices import Backend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.columns import AnyColumn, Column
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.core.process.threads import drained
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.execution import slicing
from gpu_encodings.execution.batches import Batch, row_numbers
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.work import Work

T = TypeVar("T")
# Stored rows stay on the device if they take at most one part in so many of its room.
_FEW = 4


def room(backend: Backend) -> int:
    """The bytes that work may take now."""
    if not isinstance(backend, CudaBackend):
        return budgets.host_bytes()
    budget, free = budgets.current(), backend.runtime.free_bytes()
    return free if budget is None or budget.left is None else min(budget.left, free)


def rows_within(rows: Batch, more_bytes: float) -> int:
    """How many of these a pass can hold, if its work takes so much more for each."""
    own = sum(slicing.row_bytes(each) for each in rows.columns if isinstance(each, Column))
    return max(int(room(rows.backend) / (own + more_bytes)), slicing.LEAST_ROWS)


def slices(work: Work, compute: Callable[[Work], Batch] = Work.run) -> Iterator[Batch]:
    """What `compute` makes of one slice of the source after another, each as long as fits."""
    if compute is Work.run:
        work.require_room()
    length = work.batch.length
    return slicing.by_slices(lambda *rows: compute(work.on_slice(*rows)), length, length)


def written(work: Work) -> Batch:
    """Its rows, in a form that can be read many times, and that leaves half of the room."""
    backend = work.batch.backend
    before = room(backend)
    with suppress(OutOfMemoryError):
        work = Work(budgets.strictly(work.run))
        if work.batch.is_readable and 2 * room(backend) >= before:
            return work.batch
    return stored(slices(work), backend)


def stored(batches: Iterable[Batch], backend: Backend) -> Batch:
    """The rows of one or more batches, of which each leaves the device before the next is made."""
    names: list[str] = []

    def exported(batch: Batch) -> Stretch:
        names[:] = batch.names
        return Stretch(reloading.to_arrow(batch), batch.length)

    return loaded(names, map(exported, batches), backend)


def loaded(names: Sequence[str], stretches: Iterable[Stretch], backend: Backend) -> Batch:
    waiting, nbytes = deque[Stretch](), 0
    for stretch in stretches:
        waiting.append(stretch)
        nbytes += sum(each.get_total_buffer_size() for each in stretch.columns)
        budgets.require_host_room(nbytes)
    limit = room(backend) // _FEW
    batch = reloading.joined(backend, names, drained(waiting), limit if nbytes <= limit else 0)
    budget = budgets.current()
    return with_room(batch, budget.room if budget else None)


def with_room(batch: Batch, room: int | None) -> Batch:
    """Later work on a result keeps to the limit that it was computed under."""

    def limited(column: AnyColumn) -> AnyColumn:
        if type(column) is not Column or column.room == room:
            return column
        partitions = [replace(each, room=room) for each in column.partitions]
        return Column(column.logical, partitions, column.offset, column.length)

    return replace(batch, columns=list(map(limited, batch.columns)))


def numbered(batch: Batch, name: str) -> Batch:
    columns = [*batch.columns, row_numbers(batch.length)]
    return Batch(batch.backend, (*batch.inputs.names, name), columns, batch.length)


def within_limit(compute: Callable[[Batch], T], batch: Batch) -> T:
    """For work outside a query. It is one pass, and what does not fit overflows."""
    if batch.room is None:
        try:
            return compute(batch)
        except OutOfMemoryError:
            pass
    result = budgets.Budget(batch.room).run(compute, batch)
    return cast(T, with_room(result, batch.room)) if isinstance(result, Batch) else result
