"""Makes a column of consecutive pieces: each is one partition, or else is compressed again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from gpu_encodings.backends.devices import CPU, Backend, mover
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.core.dtypes import TEXT, TILE_ROWS
from gpu_encodings.core.logical_types import is_string, logical
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.encodings.arrow.validate import validate
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from gpu_encodings.execution.loading.partitioning import PARTITION_ROWS
from gpu_encodings.execution.loading.table_loader import load
from gpu_encodings.io.vortex import mapping
from gpu_encodings.io.vortex.imported import Imported, finish
from gpu_encodings.io.vortex.library import naming, require, to_arrow, vortex
from gpu_encodings.io.vortex.stored import Stored
from gpu_encodings.io.vortex.wire import Unmapped


class Piece(NamedTuple):
    length: int
    keep: Callable[[], Imported]  # May raise `Unmapped`.
    decode: Callable[[], Iterable[pa.Array]]


def decoded(array: Any) -> Iterator[pa.Array]:
    if len(array) <= PARTITION_ROWS:
        yield to_arrow(array)
        return
    for start in range(0, len(array), PARTITION_ROWS):
        yield to_arrow(array.slice(start, min(start + PARTITION_ROWS, len(array))))


def chunks(array: Any) -> Iterator[Any]:
    if isinstance(array, vortex().ChunkedArray):
        for chunk in array.chunks():
            yield from chunks(chunk)
    elif len(array):
        yield array


def of_array(array: Any) -> Piece:
    return Piece(len(array), lambda: mapping.keep(Stored.of(array)), lambda: decoded(array))


def carried(arrays: Iterable[Any], kind: pa.DataType, label: str) -> AnyColumn:
    with naming(label):
        parts = [array.to_arrow_array(arrow_type=kind, combine_chunks=True) for array in arrays]
        data = pa.chunked_array(parts, kind)
    validate(data, label)
    return CarriedColumn(data)


def column(
    pieces: Iterable[Piece], kind: pa.DataType, length: int, label: str, backend: Backend
) -> AnyColumn:
    given, offset = kind, 0
    if logical(kind).dtype is TEXT:
        given = pa.large_string() if is_string(kind) else pa.large_binary()

    def parts() -> Iterator[Any]:
        """Partitions that are kept, and stretches of rows that are not."""
        nonlocal offset
        done = 0
        with naming(label):
            for piece in pieces:
                kept = _kept(piece, offset + done, done + piece.length == length)
                if kept:
                    offset += kept.lead
                    yield finish(kept)
                else:
                    for data in piece.decode():
                        yield Stretch([pa.chunked_array([data], given)], len(data))
                done += piece.length
            require(done == length, f"it has {done:,} rows, not {length:,}")

    loader = ColumnLoader(label, given, None, backend)
    move = mover(CPU, backend)

    def compressed(stretches: Iterable[Any]) -> Sequence[Partition]:
        (loaded,), _ = load([loader], stretches, length)
        assert isinstance(loaded, Column)
        return loaded.partitions

    partitions: list[Partition] = []
    for is_kept, group in groupby(parts(), lambda part: isinstance(part, Partition)):
        if is_kept:
            partitions += map(move, group)
        else:
            partitions += compressed(group)
    return Column(logical(kind), partitions or compressed([]), offset, length)


def _kept(piece: Piece, start: int, is_last: bool) -> Imported | None:
    """Partitions start on a tile, and only the first can have rows before the column's own."""
    is_whole = is_last or piece.length % TILE_ROWS == 0
    if start % TILE_ROWS == 0 and piece.length and (is_whole or start == 0):
        with suppress(Unmapped):
            kept = piece.keep()
            if (is_last or kept.values.length % TILE_ROWS == 0) and not (start and kept.lead):
                return kept
    return None
