"""Cuts rows into partitions and compresses them, a few at a time, while more are read."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import pyarrow as pa
from tqdm import tqdm

from gpu_encodings.arrow import carried
from gpu_encodings.arrow.validate import validate
from gpu_encodings.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.dtypes import TILE_ROWS
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.loaders import ColumnLoader
from gpu_encodings.logical import has_kernels, logical
from gpu_encodings.threads import thread_count

PARTITION_ROWS = 1 << 22
# A partition of wide rows is cut short at about this many bytes of Arrow data. Numbers that are on
# a GPU already are cut by this alone: in smaller partitions, Python would take longer than kernels.
PARTITION_BYTES = 1 << 30
# Reading waits while this many bytes of Arrow data are still to be compressed.
PENDING_BYTES = 1 << 30
# A terminal shows a progress bar once a load has taken this long.
QUIET_SECONDS = 2.0


class _Pending(NamedTuple):
    futures: list[Future[Partition]]
    rows: int
    nbytes: int


def load(
    loaders: Sequence[ColumnLoader],
    batches: Iterable[tuple[Sequence[pa.Array], int]],
    total: int | None,
) -> tuple[list[AnyColumn], int]:
    """Takes batches as arrays and a length, `total` rows in all if that is known.

    Returns the columns, and their length.
    """
    length, pending = 0, deque[_Pending]()
    pieces: list[list[Future[Partition] | pa.Array]] = [[] for _ in loaders]
    with ExitStack() as stack:
        pool = ThreadPoolExecutor(thread_count())
        stack.callback(pool.shutdown, cancel_futures=True)
        bar = None if total is not None and total <= PARTITION_ROWS else _progress(total)
        if bar is not None:
            stack.enter_context(bar)

        def finish_oldest() -> None:
            futures, rows, _ = pending.popleft()
            for future in futures:
                future.result()
            if bar is not None:
                bar.update(rows)

        for columns, rows, nbytes in _partitions(loaders, batches):
            length += rows
            pending.append(_Pending([], rows, nbytes))
            for loader, done, arrays in zip(loaders, pieces, columns, strict=True):
                if has_kernels(loader.type):
                    done.append(pool.submit(_encode, loader, arrays, done[0] if done else None))
                    pending[-1].futures.append(done[-1])
                else:
                    done += map(carried.decoded, arrays)
            while len(pending) > 1 and (
                sum(each.nbytes for each in pending) > PENDING_BYTES
                or all(future.done() for future in pending[0].futures)
            ):
                finish_oldest()
        while pending:
            finish_oldest()
    return [_column(*each, length) for each in zip(loaders, pieces, strict=True)], length


def load_from_device(loader: ColumnLoader, numbers: Column) -> Column:
    rows = max(PARTITION_BYTES // numbers.logical.dtype.size // TILE_ROWS, 1) * TILE_ROWS
    slices = (
        numbers.slice(start, min(rows, numbers.length - start))
        for start in range(0, numbers.length, rows)
    )
    return Column(numbers.logical, list(map(loader.from_device, slices)), 0, numbers.length)


def _progress(total: int | None) -> tqdm:
    return tqdm(
        desc="Loading",
        total=total,
        unit=" rows",
        unit_scale=True,
        leave=False,
        delay=QUIET_SECONDS,
        disable=None,
    )


def _encode(
    loader: ColumnLoader, arrays: Sequence[pa.Array], first: Future[Partition] | None
) -> Partition:
    if first:
        first.result()  # It is always ahead of this one in the pool's queue.
    return loader.from_arrow(arrays)


def _column(
    loader: ColumnLoader, pieces: Sequence[Future[Partition] | pa.Array], length: int
) -> AnyColumn:
    if has_kernels(loader.type):
        return Column(logical(loader.type), [piece.result() for piece in pieces], 0, length)
    # Tables join chunked pieces without taking them apart.
    chunks = [pa.chunked_array([], loader.type), *pieces]
    return CarriedColumn(pa.concat_tables(pa.table([each], [""]) for each in chunks)[0])


def _partitions(
    loaders: Sequence[ColumnLoader], batches: Iterable[tuple[Sequence[pa.Array], int]]
) -> Iterator[tuple[list[list[pa.Array]], int, int]]:
    """Each partition's arrays by column, its rows and its bytes. There is at least one."""
    pieces: list[list[pa.Array]] = [[] for _ in loaders]
    rows, nbytes, is_first = 0, 0.0, True
    for arrays, length in batches:
        _check_batch(loaders, arrays)
        row_bytes = sum(map(_row_bytes, arrays))
        start = 0
        while start < length:
            room = int((PARTITION_BYTES - nbytes) / max(row_bytes, 1))
            limit = min(PARTITION_ROWS, (rows + max(room, 0)) // TILE_ROWS * TILE_ROWS + TILE_ROWS)
            count = min(limit - rows, length - start)
            for column, array in zip(pieces, arrays, strict=True):
                column.append(array.slice(start, count))
            start, rows, nbytes = start + count, rows + count, nbytes + count * row_bytes
            if rows == limit:
                yield pieces, rows, int(nbytes)
                pieces, rows, nbytes, is_first = [[] for _ in loaders], 0, 0.0, False
    if rows or is_first:
        yield pieces, rows, int(nbytes)


def _check_batch(loaders: Sequence[ColumnLoader], arrays: Sequence[pa.Array]) -> None:
    """Nothing makes a stream keep to its schema, and buffers are read as the schema's types."""
    if len(arrays) != len(loaders):
        raise InvalidValueError(
            f"a batch has {len(arrays)} columns, but its stream's schema has {len(loaders)}"
        )
    for loader, array in zip(loaders, arrays, strict=True):
        if array.type != loader.given:
            raise InvalidValueError(
                f"{loader.label} is {array.type} in a batch, but {loader.given} in its stream's "
                "schema: cast the batches to the schema"
            )
        # Contents are checked where they are compressed, on another thread.
        validate(array, loader.label, contents=not has_kernels(loader.type))


def _row_bytes(array: pa.Array) -> float:
    if pa.types.is_dictionary(array.type):
        array = array.indices
    return array.nbytes / len(array) if len(array) and has_kernels(array.type) else 0.0
