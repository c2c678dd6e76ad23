"""Cuts a stream of Arrow batches into partitions, compresses them and puts them on a device."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import pyarrow as pa

from gpu_encodings.arrow import carried
from gpu_encodings.arrow.ingest import ingest
from gpu_encodings.arrow.validate import validate
from gpu_encodings.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.compress.cascade import Recipe, compress, recipe_for
from gpu_encodings.devices import CPU, Backend, mover
from gpu_encodings.dtypes import TILE_ROWS
from gpu_encodings.encodings import Encoding, Plain
from gpu_encodings.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.logical import has_kernels, logical, value_type
from gpu_encodings.threads import thread_count

PARTITION_ROWS = 1 << 22
# A partition of wide rows is cut short at about this many bytes of Arrow data.
PARTITION_BYTES = 1 << 30
# Reading waits while this many bytes of Arrow data are still to be compressed.
PENDING_BYTES = 1 << 30

Forced = type[Encoding] | Recipe | None
Move = Callable[[Partition], Partition]


@dataclass
class ColumnLoader:
    label: str  # How errors name the column.
    given: pa.DataType  # With Arrow's own encodings, if it has any.
    recipe: Recipe | None
    partitions: list[Future[Partition]] = field(default_factory=list)
    carried: list[pa.Array] = field(default_factory=list)
    first: Partition | None = None  # In host memory.

    @property
    def type(self) -> pa.DataType:
        return value_type(self.given)

    def encode(self, arrays: Sequence[pa.Array], move: Move, index: int) -> Partition:
        values, validity = ingest(arrays, logical(self.type).dtype)
        # Later partitions follow the first, which is always ahead of them in the pool's queue.
        if index:
            self.partitions[0].result()
        like = self.first
        plain = self.recipe if self.recipe and self.recipe.encoding is Plain else None
        partition = Partition(
            compress(values, self.recipe, like.values if like else None),
            compress(validity, plain, like.validity if like else None) if validity else None,
            values.bounds if values.dtype.kind == "int" and values.length else None,
            values.dtype.kind == "int" and validity is None and values.rising,
        )
        self.first = like or partition
        return move(partition)

    def column(self, length: int) -> AnyColumn:
        if not has_kernels(self.type):
            # Tables join chunked pieces without taking them apart.
            pieces = [pa.chunked_array([], self.type), *self.carried]
            return CarriedColumn(pa.concat_tables(pa.table([each], [""]) for each in pieces)[0])
        return Column(logical(self.type), [part.result() for part in self.partitions], 0, length)


def column_loader(label: str, given: pa.DataType, encoding: Forced) -> ColumnLoader:
    if encoding is None:
        return ColumnLoader(label, given, None)
    is_class = isinstance(encoding, type) and issubclass(encoding, Encoding)
    if not (is_class or isinstance(encoding, Recipe)) or encoding is Encoding:
        raise InvalidTypeError(
            f"the encoding of {label} must be a class such as ge.Dictionary, not {encoding!r}"
        )
    recipe = recipe_for(encoding)
    forced, arrow = recipe.encoding, value_type(given)
    if not (forced.accepts(logical(arrow).dtype) if has_kernels(arrow) else forced is Plain):
        raise InvalidTypeError(
            f"{forced.__name__} cannot encode {label}, which has type {arrow}: "
            "choose another encoding, or None"
        )
    return ColumnLoader(label, given, recipe)


def load(
    loaders: Sequence[ColumnLoader],
    batches: Iterable[tuple[Sequence[pa.Array], int]],
    backend: Backend,
) -> tuple[list[AnyColumn], int]:
    """Takes batches as arrays and a length. Returns the columns, and their length."""
    length, moves = 0, [mover(CPU, backend) for _ in loaders]
    pending: deque[tuple[list[Future[Partition]], int]] = deque()
    pool = ThreadPoolExecutor(thread_count())
    try:
        for index, (pieces, rows, nbytes) in enumerate(_partitions(loaders, batches)):
            length += rows
            futures = []
            for loader, move, arrays in zip(loaders, moves, pieces, strict=True):
                if has_kernels(loader.type):
                    futures.append(pool.submit(loader.encode, arrays, move, index))
                    loader.partitions.append(futures[-1])
                else:
                    loader.carried += map(carried.decoded, arrays)
            pending.append((futures, nbytes))
            while len(pending) > 1 and sum(size for _, size in pending) > PENDING_BYTES:
                for future in pending.popleft()[0]:
                    future.result()
        return [loader.column(length) for loader in loaders], length
    finally:
        pool.shutdown(cancel_futures=True)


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
        validate(array, loader.label)


def _row_bytes(array: pa.Array) -> float:
    if pa.types.is_dictionary(array.type):
        array = array.indices
    return array.nbytes / len(array) if len(array) and has_kernels(array.type) else 0.0
