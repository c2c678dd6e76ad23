"""Brings Parquet's column chunks to a GPU as their files hold them, in few and large reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.parquet.records import batch_buffer
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.core.process.threads import thread_count, worker_pool
from gpu_encodings.io.damage import DamageError
from gpu_encodings.io.files.pieces import naming
from gpu_encodings.io.storage.locations import Location, read_into

# A thread fills one pinned buffer of up to this size at a time. The runtime reuses them.
STAGE_BYTES = 1 << 23
# The bytes between two chunks are read too, if that is quicker than a second read.
_GAP_BYTES = 1 << 13
# A thread makes only so many requests in turn, so that others are under way meanwhile.
_MOST_REQUESTS = 4


class _Range(NamedTuple):
    file: int
    start: int
    size: int
    offset: int  # On the device.


def upload(
    runtime: Runtime, paths: Sequence[Location], files: NDArray, chunks: NDArray
) -> tuple[DeviceBuffer, NDArray]:
    """`files` has each chunk's place in `paths`. Returns the bytes, and where each chunk starts."""
    ranges, offsets = _joined(files, chunks["start"], chunks["size"])
    with runtime.activate():
        buffer = batch_buffer(runtime, sum(each.size for each in ranges))

    def fetch(parts: Sequence[_Range]) -> None:
        path, first = paths[parts[0].file], parts[0].offset
        target = buffer.part(first, sum(part.size for part in parts))
        with runtime.activate(), runtime.staged(target) as stage:
            _read(path, parts, stage)

    stages = list(_stages(ranges, paths))
    threads = min(len(stages), -(-thread_count() // 2)) if stages[1:] else 0
    with worker_pool(threads, [runtime.lend_stream]) as pool:
        for task in [pool.submit(fetch, parts) for parts in stages]:
            task.result()
    return buffer, offsets


def _read(path: Location, parts: Sequence[_Range], stage: NDArray) -> None:
    with naming(path, "Parquet"), path.open() as source:
        for _, start, size, offset in parts:
            if not read_into(source, start, stage[offset - parts[0].offset :][:size]):
                raise DamageError("it is truncated")


def _joined(files: NDArray, starts: NDArray, sizes: NDArray) -> tuple[list[_Range], NDArray]:
    """The ranges that cover the chunks, laid end to end, and each chunk's offset among them."""
    if len(files) == 0:
        return [], starts
    order = np.lexsort((starts, files))
    files, starts = files[order], starts[order]
    # The files are put in a row, too far apart for any range to join two.
    bases = (files - files[0]) * (int((starts + sizes[order]).max()) + _GAP_BYTES + 1)
    reach = np.maximum.accumulate(bases + starts + sizes[order])
    is_first = np.append(True, (bases + starts)[1:] > reach[:-1] + _GAP_BYTES)
    lengths = reach[np.append(is_first[1:], True)] - (bases + starts)[is_first]
    places = lengths.cumsum() - lengths
    offsets = np.empty_like(starts)
    offsets[order] = starts + (places - starts[is_first])[is_first.cumsum() - 1]
    fields = files[is_first], starts[is_first], lengths, places
    return list(map(_Range, *(each.tolist() for each in fields))), offsets


def _stages(ranges: Sequence[_Range], paths: Sequence[Location]) -> Iterator[list[_Range]]:
    """Parts of ranges of one file, which follow each other on the device."""
    for file, own in groupby(ranges, lambda each: each.file):
        parts: list[_Range] = []
        room = STAGE_BYTES
        for _, start, size, offset in own:
            while size:
                taken = min(size, room)
                parts.append(_Range(file, start, taken, offset))
                start, size, offset, room = (
                    start + taken,
                    size - taken,
                    offset + taken,
                    room - taken,
                )
                if not room or (paths[file].store.is_remote and len(parts) == _MOST_REQUESTS):
                    yield parts
                    parts, room = [], STAGE_BYTES
        if parts:
            yield parts
