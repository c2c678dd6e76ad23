"""Gathers small batches and chunks into stretches of rows, so that each costs little."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import pyarrow as pa

from gpu_encodings.errors import InvalidValueError

_ROWS, _BYTES = 1 << 20, 1 << 26
Piece = TypeVar("Piece", pa.Array, pa.RecordBatch)


class Stretch(NamedTuple):
    """Consecutive rows, which are taken to be of about one size."""

    columns: Sequence[pa.ChunkedArray]
    length: int


def of_table(table: pa.Table) -> Stretch:
    return Stretch(table.columns, table.num_rows)


def of_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Stretch]:
    for group in _groups(_conformed(batch, schema) for batch in batches):
        yield of_table(pa.Table.from_batches(group))


def of_chunks(data: pa.ChunkedArray) -> Iterator[Stretch]:
    for group in _groups(data.chunks):
        yield Stretch([pa.chunked_array(group)], sum(map(len, group)))


def _groups(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    rows = nbytes = 0
    for piece in pieces:
        size = piece.get_total_buffer_size()
        if group and (rows + len(piece) > _ROWS or nbytes + size > _BYTES):
            yield group
            group, rows, nbytes = [], 0, 0
        group.append(piece)
        rows, nbytes = rows + len(piece), nbytes + size
    if group:
        yield group


def _conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Nothing makes a stream keep to its schema, and buffers are read as the schema's types."""
    if batch.schema.equals(schema):
        return batch
    if batch.num_columns != len(schema):
        raise InvalidValueError(
            f"a batch has {batch.num_columns} columns, but its stream's schema has {len(schema)}"
        )
    for kind, field in zip(batch.schema.types, schema, strict=True):
        if kind != field.type:
            raise InvalidValueError(
                f"column {field.name!r} is {kind} in a batch, but {field.type} in its stream's "
                "schema: cast the batches to the schema"
            )
    return pa.RecordBatch.from_arrays(batch.columns, schema=schema)
