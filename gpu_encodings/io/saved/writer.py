"""Writes a table's encoded buffers as they are. docs/format.md describes the result."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.devices import Backend
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.core.dtypes import NDArray, stored_as
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings.arrow import compact, stretches
from gpu_encodings.execution.loading.column_loader import loader_like
from gpu_encodings.execution.loading.table_loader import encode_again
from gpu_encodings.io.saved import container
from gpu_encodings.io.saved.container import ALIGNMENT
from gpu_encodings.io.saved.drafts import check_local, writing
from gpu_encodings.io.saved.suffixes import check_saved_name

# A segment ends with the partition that takes it past this. It is one allocation when read.
SEGMENT_BYTES = 1 << 28
# A large buffer starts at a multiple of this, so that a warp reads it over the bus in one request.
_LINE = 128


def save(
    path: str | os.PathLike[str],
    schema: pa.Schema,
    columns: Sequence[AnyColumn],
    rows: int,
    backend: Backend,
) -> None:
    check_local(path, "save")
    check_saved_name(path)
    with writing(path, "save") as file:
        write(file, schema, columns, rows, backend)


def write(
    file: BinaryIO, schema: pa.Schema, columns: Sequence[AnyColumn], rows: int, backend: Backend
) -> None:
    with container.writing(file) as segments:
        entries = []
        for field, column in zip(schema, columns, strict=True):
            if isinstance(column, CarriedColumn):
                entry = {"arrow": segments.add(_as_stream(compact.column(column.data)))}
            else:
                index = _ColumnWriter(segments, backend).write(_compact(column, backend))
                entry = {"index": segments.add(json.dumps(index).encode())}
            pairs = (field.metadata or {}).items()
            entries.append({**entry, "metadata": [[k.hex(), v.hex()] for k, v in pairs]})
        # Arrow would turn some fields' metadata into other types, depending on what is imported.
        bare = pa.schema([field.remove_metadata() for field in schema], schema.metadata)
        manifest = {"rows": rows, "schema": segments.add(bare.serialize()), "columns": entries}
        segments.add(json.dumps(manifest).encode())


def _compact(column: Column, backend: Backend) -> Column:
    """Encodes again the partitions whose buffers hold more than their own rows, as a slice's do.

    A query's result may also hold anything under its nulls.
    """
    kind = column.logical
    if column.length < column.starts[-1] or not any(part.loaded for part in column.partitions):
        return _encoded_again(column, backend)
    partitions: list[Partition] = []
    for part in column.partitions:
        rows = Column(kind, [part], 0, part.values.length)
        partitions += [part] if part.loaded else _encoded_again(rows, backend).partitions
    return Column(kind, partitions, 0, column.length)


def _encoded_again(column: Column, backend: Backend) -> Column:
    loader = loader_like(column.partitions[0], column.logical, backend, "a column")
    return encode_again(loader, column, backend)


def _as_stream(data: pa.ChunkedArray) -> pa.Buffer:
    table, sink = pa.table([data], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        for batch in stretches.to_batches(table):
            stream.write_batch(batch)
    return sink.getvalue()


class _ColumnWriter:
    def __init__(self, segments: container.Writer, backend: Backend) -> None:
        self._container, self._backend = segments, backend
        self._segments: list[list[int]] = []
        self._pending: list[NDArray] = []
        self._size = 0
        self._numbers: dict[Node, int] = {}
        self._nodes: list[dict[str, Any]] = []

    def write(self, column: Column) -> dict[str, Any]:
        partitions = []
        for part in column.partitions:
            if self._size >= SEGMENT_BYTES:
                self._flush()
            nodes = {
                "values": self._node(part.values),
                "validity": part.validity and self._node(part.validity),
            }
            facts = {
                "bounds": part.bounds if part.values.length else None,
                "rising": part.rising,
                "text_bytes": part.text_bytes,
            }
            partitions.append({**nodes, **facts, "forced": part.forced})
        self._flush()
        index = {"segments": self._segments, "nodes": self._nodes, "partitions": partitions}
        if categories := column.logical.categories:
            listed = compact.column(pa.chunked_array([categories.array]))
            return {**index, "categories": self._container.add(_as_stream(listed))}
        return index

    def _node(self, node: Node) -> int:
        if node not in self._numbers:
            entry = {
                "encoding": node.encoding.__name__,
                "dtype": node.dtype.name,
                "length": node.length,
                "parameters": dict(node.parameters),
                "children": {name: self._node(child) for name, child in node.children.items()},
                "buffers": {name: self._buffer(buffer) for name, buffer in node.buffers.items()},
            }
            self._numbers[node] = len(self._nodes)
            self._nodes.append(entry)
        return self._numbers[node]

    def _buffer(self, buffer: Any) -> list[object]:
        if buffer.nbytes >= _LINE**2:
            lead = np.zeros(-self._size % _LINE, np.uint8)
            self._pending.append(lead)
            self._size += len(lead)
        place = [len(self._segments), self._size, stored_as(buffer.dtype).name, buffer.size]
        padding = np.zeros(-buffer.nbytes % ALIGNMENT, np.uint8)
        self._pending += self._backend.download(buffer).view(np.uint8), padding
        self._size += buffer.nbytes + len(padding)
        return place

    def _flush(self) -> None:
        content = np.concatenate([np.zeros(0, np.uint8), *self._pending])
        self._pending, self._size = [], 0
        self._segments.append(self._container.add(content))
