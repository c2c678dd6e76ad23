"""Reads a dataset for a load. On a GPU, kernels decode Parquet's flat columns in batches of row
groups, while pyarrow reads the other columns beside them."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import zip_longest
from typing import NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.devices import Backend
from gpu_encodings.backends.gpu.parquet.gather import PagedRows
from gpu_encodings.backends.gpu.parquet.records import Arena, DamagedChunkError, TooLargeError
from gpu_encodings.backends.gpu.parquet.unpack import unpack
from gpu_encodings.backends.spilling import Limited, warn_of_host_encoding
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import InvalidValueError, OutOfMemoryError
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.core.process.threads import worker_pool
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.io.files.datasets import Dataset, Label
from gpu_encodings.io.files.parquet import chunk_plans
from gpu_encodings.io.files.parquet.chunk_plans import Group, Plan
from gpu_encodings.io.files.parquet.upload import upload
from gpu_encodings.io.files.pieces import Piece, read_ahead

# A batch has as many row groups as take this much device memory, or a single larger one. A launch
# lasts as long as its longest page however many there are, so batches are large. Both sizes are
# multiplied by the load's `work_scale`.
BATCH_BYTES = 5 << 26
# Pages that take more than this, whatever their footer said, are left to pyarrow.
MOST_BATCH_BYTES = 1 << 30

T = TypeVar("T")


class _Stored(NamedTuple):
    """A batch's column chunks, on the device as their files hold them."""

    chunks: NDArray
    files: NDArray  # Each one's place in the dataset.
    buffer: DeviceBuffer
    offsets: NDArray  # Each one's place in the buffer.


def stretches(
    dataset: Dataset, pieces: Sequence[Piece], backend: Backend
) -> Generator[Stretch, None, None]:
    """The pieces' rows in order. A column that kernels decode comes as `PagedRows`."""
    has_room = isinstance(backend, Limited) and backend.has_room_to_work
    found = chunk_plans.plan(dataset, pieces) if has_room else None
    if not (isinstance(backend, Limited) and found and found.targets):
        yield from read_ahead(pieces)
        return
    others = [label for label in dict.fromkeys(dataset.labels) if label not in found.targets]
    labels = [*found.targets, *others]
    with ExitStack() as stack:
        rows: Iterator[Stretch] = stack.enter_context(closing(_decoded(dataset, found, backend)))
        if others:
            beside = read_ahead(_pieces(dataset.only(others), found.groups))
            rows = _side_by_side(rows, stack.enter_context(closing(beside)))
        for columns, length in rows:
            by_label = dict(zip(labels, columns, strict=True))
            yield Stretch([by_label[label] for label in dataset.labels], length)


def _decoded(dataset: Dataset, found: Plan, backend: Limited) -> Generator[Stretch, None, None]:
    """While one batch is read, the one before it is decoded, and earlier ones are encoded."""

    def attempt(batch: slice, step: Callable[..., T], *given: list[_Stored]) -> list[T]:
        """Results pass in lists, and are taken out, so that no task keeps their memory alive."""
        try:
            if backend.has_room_to_work and all(given):
                return [step(dataset, found, batch, backend, *(each.pop() for each in given))]
        except OutOfMemoryError:
            warn_of_host_encoding(backend.name)
        except TooLargeError:
            path = dataset.files[found.groups[batch.start].file].path
            message = f"the pages of {path} expand too far for kernels, so pyarrow decodes them"
            warnings.warn(message, stacklevel=1)
        return []

    batches = list(_batches(found, backend.work_scale * BATCH_BYTES))
    threads, lend = 1 if batches[1:] else 0, backend.runtime.lend_side_stream
    with (
        worker_pool(threads, [partial(lend, "reading")]) as reader,
        worker_pool(threads, [partial(lend, "decoding")]) as decoder,
    ):
        reading = reader.submit(attempt, batches[0], _upload)
        for batch, following in zip_longest(batches, batches[1:]):
            stored = reading.result()
            if following:
                reading = reader.submit(attempt, following, _upload)
            if decoded := decoder.submit(attempt, batch, _decode, stored).result():
                yield cast(Stretch, decoded.pop())
            else:
                stored.clear()
                narrow = dataset.only(list(found.targets))
                yield from read_ahead(_pieces(narrow, found.groups[batch]))


def _batches(found: Plan, most_bytes: int) -> Iterator[slice]:
    """Each one's row groups."""
    first, total = 0, 0.0
    for place, nbytes in enumerate(found.work_bytes.tolist()):
        if total + nbytes > most_bytes and place > first:
            yield slice(first, place)
            first, total = place, 0.0
        total += nbytes
    yield slice(first, len(found.groups))


def _upload(dataset: Dataset, found: Plan, batch: slice, backend: Limited) -> _Stored:
    files, _, rows = np.array(found.groups[batch]).T
    table = found.chunks[:, batch].copy()
    table["column"] = np.arange(len(table))[:, None]
    table["first_row"] = rows.cumsum() - rows
    is_held = table["rows"] > 0
    chunks, files = table[is_held], np.broadcast_to(files, table.shape)[is_held]
    paths = [file.path for file in dataset.files]
    return _Stored(chunks, files, *upload(backend.runtime, paths, files, chunks))


def _decode(
    dataset: Dataset, found: Plan, batch: slice, backend: Limited, stored: _Stored
) -> Stretch:
    runtime, groups, labels = backend.runtime, found.groups[batch], list(found.targets)
    chunks, files, buffer, offsets = stored
    rows = sum(group.rows for group in groups)
    try:
        with runtime.activate():
            arena = Arena(runtime, backend.work_scale * MOST_BATCH_BYTES)
            unpacked = unpack(arena, buffer, chunks, offsets, rows, len(labels))
    except DamagedChunkError as error:
        name, _ = labels[chunks["column"][error.chunk]]
        path = dataset.files[files[error.chunk]].path
        raise InvalidValueError(f"cannot read column {name!r} of {path}: {error}") from None
    columns = [
        PagedRows.of(target, column, rows, partial(_reread, dataset, label, groups))
        for (label, target), column in zip(found.targets.items(), unpacked, strict=True)
    ]
    return Stretch(columns, rows)


def _reread(dataset: Dataset, label: Label, groups: Sequence[Group]) -> pa.ChunkedArray:
    narrow = dataset.only([label])
    read = [each.columns[0] for piece in _pieces(narrow, groups) for each in piece.read(False)]
    return carried.joined(read, narrow.schema.types[0])


def _pieces(dataset: Dataset, groups: Sequence[Group]) -> Iterator[Piece]:
    """These row groups, as pyarrow reads them."""
    return dataset.pieces_of((group.file, group.number) for group in groups)


def _side_by_side(left: Iterator[Stretch], right: Iterator[Stretch]) -> Iterator[Stretch]:
    """Both have the same rows, cut differently. Each is read to its end, where it may yet raise."""
    held, used = Stretch([], 0), 0
    for columns, length in right:
        start = 0
        while start < length:
            if used == held.length:
                # If pyarrow finds more rows than the footer has, it is about to say so.
                held, used = next(left, Stretch([], 0)), 0
                if not held.length:
                    break
            count = min(length - start, held.length - used)
            own = [column.slice(used, count) for column in held.columns]
            yield Stretch([*own, *(column.slice(start, count) for column in columns)], count)
            start, used = start + count, used + count
    deque(left, 0)
