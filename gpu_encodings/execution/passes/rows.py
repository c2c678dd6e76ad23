"""Holds the rows that passes read and give, in host memory unless they are few."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar, cast

import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.columns import AnyColumn, Column
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.core.process.threads import drained
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.execution import canonical, slicing
from gpu_encodings.execution.batches import Batch, row_numbers
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.passes.pinned_numbers import PinnedNumbers, is_numbers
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
    store = _Store(backend)
    # Unlike a loop, `map` holds no batch once it has been used.
    deque(map(store.add, batches), maxlen=0)
    return store.finished()


class _Store:
    """Numbers go from a GPU straight to pinned memory. Other columns go by way of Arrow."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._names: tuple[str, ...] = ()
        self._numbers: dict[int, PinnedNumbers] = {}  # By their places among the columns.
        self._others = deque[Stretch]()
        self._length = self._nbytes = 0

    def _count(self, nbytes: int) -> None:
        self._nbytes += nbytes
        budgets.require_host_room(self._nbytes)

    def add(self, batch: Batch) -> None:
        if not self._others and isinstance(self._backend, CudaBackend):
            for place, column in enumerate(batch.columns):
                if is_numbers(column):
                    self._numbers[place] = PinnedNumbers(column.logical, self._backend)
        others = []
        for place, column in enumerate(batch.columns):
            if place in self._numbers:
                self._numbers[place].add(cast(Column, column), batch.backend, self._count)
            else:
                others.append(canonical.to_arrow(column, batch.backend))
                self._count(others[-1].get_total_buffer_size())
        self._others.append(Stretch(others, batch.length))
        self._names, self._length = batch.names, self._length + batch.length

    def finished(self) -> Batch:
        limit = _limit_for(self._nbytes, self._backend)
        names = [name for place, name in enumerate(self._names) if place not in self._numbers]
        columns: list[AnyColumn] = []
        if names:
            columns += reloading.joined(self._backend, names, drained(self._others), limit).columns
        numbers: list[AnyColumn] = [each.finished() for each in self._numbers.values()]
        if limit:
            _, numbers = devices.loaded(devices.for_loading(self._backend, limit), numbers)
        for place, column in zip(self._numbers, numbers, strict=True):
            columns.insert(place, column)
        return _with_own_room(Batch(self._backend, self._names, columns, self._length))


def loaded(names: Sequence[str], rows: pa.Table, backend: Backend) -> Batch:
    """`stored`, for rows that are on the host."""
    budgets.require_host_room(nbytes := rows.get_total_buffer_size())
    stretches = [Stretch(rows.columns, len(rows))]
    return _with_own_room(reloading.joined(backend, names, stretches, _limit_for(nbytes, backend)))


def _limit_for(nbytes: int, backend: Backend) -> int:
    """The device memory that so many bytes of stored rows may take."""
    limit = room(backend) // _FEW
    return limit if nbytes <= limit else 0


def _with_own_room(batch: Batch) -> Batch:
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
