"""Cuts the rows of a load into partitions, however they were cut when they came."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.gpu.parquet.gather import PagedRows
from gpu_encodings.core.dtypes import TEXT, TILE_ROWS, NDArray
from gpu_encodings.core.logical_types import has_kernels, logical
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.encodings.arrow.ingest import VIEWS
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.encodings.arrow.validate import validate
from gpu_encodings.execution.loading.column_loader import ColumnLoader

PARTITION_ROWS = 1 << 22
# A partition of wide rows is cut short at about this many bytes of Arrow data. Numbers that are on
# a GPU already are cut by this alone: in smaller partitions, Python would take longer than kernels.
PARTITION_BYTES = 1 << 30
# Python's work is for each partition, so those of narrow Parquet rows are up to this many times as
# long, while their pages take at most so many bytes.
_MOST_LENGTHENING = 4
_LONG_PAGE_BYTES = 3 << 27
# Rows of more bytes than this are enough to cut a partition short.
_LONG_ROW_BYTES = PARTITION_BYTES // PARTITION_ROWS


def partitions(
    loaders: Sequence[ColumnLoader], stretches: Iterable[Stretch], scale: int
) -> Iterator[tuple[list[pa.ChunkedArray], int, NDArray]]:
    """Each partition's columns, its rows and each column's bytes. There is at least one.

    `scale` is the load's `work_scale`.
    """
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
