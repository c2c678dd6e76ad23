"""Compresses partitions, a few at a time, while more are read."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, nullcontext
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from gpu_encodings.backends.devices import Backend, streams
from gpu_encodings.backends.gpu.parquet.gather import MOST_LIGHT_ENTRIES, PagedRows
from gpu_encodings.backends.spilling import Limited
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.core.dtypes import TILE_ROWS
from gpu_encodings.core.logical_types import has_kernels
from gpu_encodings.core.process.threads import Task, thread_count, worker_pool
from gpu_encodings.encodings import Dictionary
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.encodings.arrow.stretches import Stretch, of_chunks
from gpu_encodings.execution import canonical
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.execution.loading.column_loader import ColumnLoader

# Over Parquet's pages, more threads than these would only hand the interpreter to each other.
_LIGHT_THREADS, _HEAVY_THREADS = 1, 2
# Reading waits while this many bytes of Arrow data are still to be compressed.
PENDING_BYTES = 1 << 30
# Up to this many values are compressed sooner than a thread starts and ends.
INLINE_VALUES = 1 << 14
# A terminal shows a progress bar once a load has taken this long.
QUIET_SECONDS = 2.0

_Encoding = Task[list[Partition]]


class _Job(NamedTuple):
    """One column of one partition."""

    first_row: int
    nbytes: float
    progress: float  # Its share of the partition's rows.
    # Parquet's pages are held for all columns together, so they last as long as any of their jobs.
    shared_bytes: float


def load(
    loaders: Sequence[ColumnLoader], stretches: Iterable[Stretch], total: int | None
) -> tuple[list[AnyColumn], int]:
    """Takes rows of the loaders' types, with `total` rows in all if that is known. In place of an
    array, a stretch may have `PagedRows` for a loader that trusts it.

    Returns the columns, and their length.
    """
    length = 0
    for loader in loaders:
        loader.usual_rows = min(total or 0, partitioning.PARTITION_ROWS)
    # Every size of work is multiplied by this.
    backends = (loader.backend for loader in loaders)
    scale = min((each.work_scale for each in backends if isinstance(each, Limited)), default=1)
    encoded_columns = sum(has_kernels(loader.type) for loader in loaders)
    pending: dict[_Encoding, _Job] = {}
    completed = SimpleQueue[_Encoding]()
    pieces: list[list[_Encoding | pa.ChunkedArray]] = [[] for _ in loaders]
    with ExitStack() as stack:
        # For a GPU the workers mostly copy, and more of them would only take cores from reading.
        is_for_gpu = any(loader.backend.tiled for loader in loaders)
        is_short = total is not None and total <= partitioning.PARTITION_ROWS
        is_tiny = is_short and (total or 0) * encoded_columns <= INLINE_VALUES
        if is_tiny:
            threads = 0
        elif is_for_gpu:
            threads = math.ceil(thread_count() / 2)
        else:
            threads = thread_count()
        pool = stack.enter_context(worker_pool(threads, streams(*(e.backend for e in loaders))))
        turns = threading.Semaphore(_LIGHT_THREADS), threading.Semaphore(_HEAVY_THREADS)
        bar = None if is_short else stack.enter_context(_progress(total))

        def finish() -> _Job:
            task = completed.get()
            task.result()
            if bar is not None:
                bar.update(pending[task].progress)
            return pending.pop(task)

        for columns, rows, sizes in partitioning.partitions(loaders, stretches, scale):
            is_paged = np.array([isinstance(data, PagedRows) for data in columns], bool)
            own, shared = sizes * ~is_paged, float(sizes[is_paged].sum())
            for loader, done, data, size in zip(loaders, pieces, columns, own, strict=True):
                if has_kernels(loader.type):
                    first = done[0] if done else None
                    done.append(
                        pool.submit(_encode, loader, data, first, turns, finished=completed)
                    )
                    pending[done[-1]] = _Job(length, size, rows / encoded_columns, shared)
                else:
                    done.append(carried.decoded(data))
            # Columns count one by one, so that the slowest can have several partitions under way.
            left = Counter(job.first_row for job in pending.values())
            waiting = sum(job.nbytes for job in pending.values())
            waiting += sum({job.first_row: job.shared_bytes for job in pending.values()}.values())
            while left.keys() - {length} and (
                waiting > scale * PENDING_BYTES or not completed.empty()
            ):
                job = finish()
                left -= Counter([job.first_row])
                waiting -= job.nbytes + (0 if job.first_row in left else job.shared_bytes)
            length += rows
        while pending:
            finish()
    return [_column(*each, length) for each in zip(loaders, pieces, strict=True)], length


def encode_again(loader: ColumnLoader, column: Column, source: Backend) -> Column:
    """Takes a column that is on `source`, the loader's device. Numbers stay on a GPU."""
    is_resident = source.tiled and column.logical.dtype.is_number and column.length > 0
    is_resident &= column.room is None  # A `memory_limit` leaves too little for the encoder.
    rows = (
        partitioning.PARTITION_BYTES // column.logical.dtype.size
        if is_resident
        else partitioning.PARTITION_ROWS
    )
    rows = max(rows // TILE_ROWS, 1) * TILE_ROWS
    slices = (
        column.slice(start, min(rows, column.length - start))
        for start in range(0, column.length, rows)
    )
    if is_resident:
        return Column(column.logical, list(map(loader.from_device, slices)), 0, column.length)
    loader.note_type(column.logical)
    decoded = (each for part in slices for each in of_chunks(canonical.to_arrow(part, source)))
    (result,), _ = load([loader], decoded, column.length)
    assert isinstance(result, Column)
    return result


class _Bar(tqdm):  # type: ignore[misc]
    # tqdm's own monitor is a thread that never ends. Its own lock comes from `multiprocessing`,
    # which then refuses `set_start_method("spawn")`.
    monitor_interval = 0
    _lock = threading.RLock()


def _progress(total: int | None) -> tqdm:
    return _Bar(
        desc="Loading",
        total=total,
        unit=" rows",
        unit_scale=True,
        leave=False,
        delay=QUIET_SECONDS,
        disable=None,
    )


def _encode(
    loader: ColumnLoader,
    data: pa.ChunkedArray | PagedRows,
    first: _Encoding | None,
    turns: tuple[threading.Semaphore, threading.Semaphore],
) -> list[Partition]:
    # It is always ahead of this one in the pool's queue.
    like = first.result()[0] if first else None
    if not isinstance(data, PagedRows):
        return [loader.from_arrow(data)]
    light, heavy = turns
    is_light = like and data.is_light and not _has_many_entries(like)
    # First partitions never wait, since threads compile their kernels at once.
    with light if is_light else heavy if like else nullcontext():
        if len(data) <= partitioning.PARTITION_ROWS or loader.is_forced:
            return [loader.from_pages(data)]
        if is_light and (whole := loader.from_many_pages(data)):
            return [whole]
        starts = range(0, len(data), partitioning.PARTITION_ROWS)
        return [
            loader.from_pages(data.slice(start, partitioning.PARTITION_ROWS)) for start in starts
        ]


def _has_many_entries(partition: Partition) -> bool:
    """Whether its encoder had the host sort a large dictionary."""
    nodes = (node for _, _, node in partition.values.walk("") if node.encoding is Dictionary)
    return any(node.children["values"].length > MOST_LIGHT_ENTRIES for node in nodes)


def _column(
    loader: ColumnLoader, pieces: Sequence[_Encoding | pa.ChunkedArray], length: int
) -> AnyColumn:
    if has_kernels(loader.type):
        return loader.column([part for piece in pieces for part in piece.result()], length)
    return CarriedColumn(carried.joined([*loader.empty_chunks, *pieces], loader.type))
