"""Cuts rows into partitions and compresses them, a few at a time, while more are read."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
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
from gpu_encodings.core.dtypes import TEXT, TILE_ROWS, NDArray
from gpu_encodings.core.logical_types import has_kernels, logical
from gpu_encodings.core.process.threads import Task, thread_count, worker_pool
from gpu_encodings.encodings import Dictionary
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.encodings.arrow.ingest import VIEWS
from gpu_encodings.encodings.arrow.stretches import Stretch, of_chunks
from gpu_encodings.encodings.arrow.validate import validate
from gpu_encodings.execution import canonical
from gpu_encodings.execution.column_loader import ColumnLoader

PARTITION_ROWS = 1 << 22
# A partition of wide rows is cut short at about this many bytes of Arrow data. Numbers that are on
# a GPU already are cut by this alone: in smaller partitions, Python would take longer than kernels.
PARTITION_BYTES = 1 << 30
# Python's work is for each partition, so those of narrow Parquet rows are up to this many times as
# long, while their pages take at most so many bytes.
_MOST_LENGTHENING = 4
_LONG_PAGE_BYTES = 3 << 27
# Over Parquet's pages, more threads than these would only hand the interpreter to each other.
_LIGHT_THREADS, _HEAVY_THREADS = 1, 2
# Reading waits while this many bytes of Arrow data are still to be compressed.
PENDING_BYTES = 1 << 30
# Up to this many values are compressed sooner than a thread starts and ends.
INLINE_VALUES = 1 << 14
# A terminal shows a progress bar once a load has taken this long.
QUIET_SECONDS = 2.0
# Rows of more bytes than this are enough to cut a partition short.
_LONG_ROW_BYTES = PARTITION_BYTES // PARTITION_ROWS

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
        is_short = total is not None and total <= PARTITION_ROWS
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

        for columns, rows, sizes in _partitions(loaders, stretches, scale):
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
    """Takes a column that is on `source`, the loader's device. Numbers never leave a GPU."""
    is_resident = source.tiled and column.logical.dtype.is_number and column.length > 0
    rows = PARTITION_BYTES // column.logical.dtype.size if is_resident else PARTITION_ROWS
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
        if len(data) <= PARTITION_ROWS or loader.is_forced:
            return [loader.from_pages(data)]
        if is_light and (whole := loader.from_many_pages(data)):
            return [whole]
        starts = range(0, len(data), PARTITION_ROWS)
        return [loader.from_pages(data.slice(start, PARTITION_ROWS)) for start in starts]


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


def _partitions(
    loaders: Sequence[ColumnLoader], stretches: Iterable[Stretch], scale: int
) -> Iterator[tuple[list[pa.ChunkedArray], int, NDArray]]:
    """Each partition's columns, its rows and each column's bytes. There is at least one."""
    pieces: list[list[pa.ChunkedArray]] = [[] for _ in loaders]
    rows = 0
    sizes = np.zeros(len(loaders))
    is_first = True
    types = [loader.given for loader in loaders]

    def joined() -> list[pa.ChunkedArray]:
        return [_joined(*each) for each in zip(pieces, types, strict=True)]

    for columns, length in stretches:
        for loader, data in zip(loaders, columns, strict=True):
            if not loader.trusts:
                # Contents are checked where they are compressed, on another thread.
                validate(data, loader.label, contents=not has_kernels(loader.type))
            loader.note_categories(data)
        row_bytes = np.array(list(map(_row_bytes, columns)))
        start = 0
        while start < length:
            if rows == 0:
                # Longer partitions are judged by the first, unless their encodings are given.
                is_judge = is_first and not all(loader.is_forced for loader in loaders)
                most_rows = PARTITION_ROWS * (1 if is_judge else _lengthening(columns, scale))
            # The partition ends with the tile in which its bytes run out, or those of one column.
            room = (scale * PARTITION_BYTES - sizes.sum()) / max(row_bytes.sum(), 1)
            room = np.min((PARTITION_BYTES - sizes) / np.maximum(row_bytes, 1), initial=room)
            limit = min(most_rows, (rows + max(int(room), 0)) // TILE_ROWS * TILE_ROWS + TILE_ROWS)
            count = min(limit - rows, length - start)
            for piece, data in zip(pieces, columns, strict=True):
                piece.append(data if count == length else data.slice(start, count))
            start += count
            rows += count
            sizes = sizes + count * row_bytes
            if rows == limit:
                yield joined(), rows, sizes
                pieces = [[] for _ in loaders]
                rows = 0
                sizes = np.zeros(len(loaders))
                is_first = False
    if rows or is_first:
        yield joined(), rows, sizes


def _lengthening(columns: Sequence[pa.ChunkedArray | PagedRows], scale: int) -> int:
    if not (columns and all(isinstance(data, PagedRows) for data in columns)):
        return 1
    usual_bytes = PARTITION_ROWS * max(sum(data.page_bytes for data in columns), 1)
    return max(int(scale * min(_LONG_PAGE_BYTES / usual_bytes, _MOST_LENGTHENING)), 1)


def _joined(pieces: Sequence[pa.ChunkedArray | PagedRows], kind: pa.DataType) -> pa.ChunkedArray:
    if pieces and all(isinstance(piece, PagedRows) for piece in pieces):
        return pieces[0].joined(pieces[1:])
    # They are mixed only where the device ran out of room.
    arrays = [piece.to_arrow() if isinstance(piece, PagedRows) else piece for piece in pieces]
    return carried.joined(arrays, kind)


def _row_bytes(data: pa.ChunkedArray | PagedRows) -> float:
    if isinstance(data, PagedRows):
        return data.row_bytes
    kind = data.type
    if pa.types.is_dictionary(kind):
        if (whole := data.get_total_buffer_size()) <= 8 * len(data):
            return float(whole / max(len(data), 1))
        # Chunks may share a dictionary far larger than they are, or each bring new values.
        shares = (_share(chunk.dictionary, len(chunk)) for chunk in data.chunks)
        return float(kind.index_type.byte_width + sum(shares) / max(len(data), 1))
    if len(data) == 0 or not has_kernels(kind):
        return 0.0
    dtype = logical(kind).dtype
    if dtype is not TEXT:
        return float(dtype.size)
    nbytes = data.nbytes
    if kind in VIEWS and nbytes > _LONG_ROW_BYTES * len(data):
        # A slice of views counts all of its parent's text.
        nbytes = sum(map(_viewed_bytes, data.chunks))
    return float(nbytes / len(data))


def _viewed_bytes(views: pa.Array) -> int:
    """A view is four 32-bit words, of which the first is its string's size."""
    words = np.frombuffer(views.buffers()[1] or b"", np.uint32, 4 * len(views), 16 * views.offset)
    return words.nbytes + int(words[::4].sum(dtype=np.int64))


def _share(dictionary: pa.Array, rows: int) -> float:
    """About the most bytes of a dictionary that so many rows can use."""
    return float(dictionary.get_total_buffer_size() * min(rows / max(len(dictionary), 1), 1))
