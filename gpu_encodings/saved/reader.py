"""Reads a saved table: maps the file, and checks the wanted columns while they are copied."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from gpu_encodings.arrow import stretches
from gpu_encodings.arrow.validate import validate
from gpu_encodings.columns import AnyColumn, CarriedColumn, Column
from gpu_encodings.devices import Backend, streams
from gpu_encodings.encodings import plugins
from gpu_encodings.errors import Error, InvalidValueError
from gpu_encodings.load import load
from gpu_encodings.loaders import ColumnLoader
from gpu_encodings.logical import has_kernels, logical
from gpu_encodings.saved import container, index
from gpu_encodings.saved.container import ALIGNMENT, BLOCK_BYTES, Segment
from gpu_encodings.threads import Pool, thread_count, worker_pool

is_saved = container.is_saved
# What reading JSON of the wrong shape can raise.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except InvalidValueError as error:
        raise InvalidValueError(f"cannot read the saved table {path}: {error}") from error
    except Error:
        raise
    except (pa.ArrowException, OSError, *_MALFORMED) as error:
        raise InvalidValueError(
            f"cannot read the saved table {path}: it is truncated or malformed "
            f"({type(error).__name__}: {error})"
        ) from error


class _File:
    def __init__(self, file: BinaryIO) -> None:
        self._container = container.Reader(file)
        manifest = json.loads(self._container.last().verified())
        self.rows, self._entries = index.count(manifest["rows"]), manifest["columns"]
        bare = pa.ipc.read_schema(pa.py_buffer(self._segment(manifest["schema"]).verified()))
        fields = []
        for field, entry in zip(bare, self._entries, strict=True):
            metadata = {
                bytes.fromhex(key): bytes.fromhex(value) for key, value in entry["metadata"]
            }
            fields.append(field.with_metadata(metadata) if metadata else field)
        self.schema = pa.schema(fields, bare.metadata)

    def _segment(self, entry: Any) -> Segment:
        return self._container.segment(*map(index.count, entry))

    def start(self, position: int, backend: Backend, pool: Pool) -> Callable[[], AnyColumn]:
        """Sets a column's copies going. The result checks it, and waits for those."""
        entry, kind = self._entries[position], self.schema.field(position).type
        if "arrow" in entry:
            return partial(_carried, self._segment(entry["arrow"]), kind, self.rows, backend)
        if not has_kernels(kind):
            raise InvalidValueError(f"it is malformed: a column of {kind} cannot be encoded")
        listing = json.loads(self._segment(entry["index"]).verified())
        segments = list(map(self._segment, listing["segments"]))
        if len({s.number for s in segments}) < len(segments) or any(
            len(s.data) % ALIGNMENT for s in segments
        ):
            raise InvalidValueError("it is malformed: a segment is repeated or not aligned")
        placed = [backend.allocate(len(segment.data)) for segment in segments]
        copies = [
            pool.submit(_copy, segment, block, target, backend)
            for segment, target in zip(segments, placed, strict=True)
            for block in range(len(segment.checksums))
        ]

        def finish() -> Column:
            try:
                mapped = [segment.data for segment in segments]
                partitions, claims = index.partitions(
                    listing, logical(kind), self.rows, mapped, placed
                )
            finally:
                # A wrong checksum explains whatever else is wrong.
                for copy in copies:
                    copy.result()
            backend.verify(claims)
            return Column(logical(kind), partitions, 0, self.rows)

        return finish


def _copy(segment: Segment, block: int, target: Any, backend: Backend) -> None:
    start = block * BLOCK_BYTES
    with backend.staged(target, start, min(BLOCK_BYTES, len(segment.data) - start)) as stage:
        segment.read_block(block, stage)


def _carried(segment: Segment, kind: pa.DataType, rows: int, backend: Backend) -> AnyColumn:
    data = pa.ipc.open_stream(segment.verified()).read_all()[0]
    if data.type != kind:
        raise InvalidValueError(f"it is malformed: a column of {kind} holds {data.type}")
    if len(data) != rows:
        raise index.miscounted(rows, len(data))
    if has_kernels(kind):
        # It was of an extension type, which this process does not know.
        loader = ColumnLoader("a column", kind, None, backend)
        return load([loader], stretches.of_chunks(data), len(data))[0][0]
    validate(data, "a column")
    return CarriedColumn(data)


def schema(path: str) -> pa.Schema:
    with _naming(path), open(path, "rb") as file:
        return _File(file).schema


def read(path: str, wanted: Sequence[int], backend: Backend) -> tuple[list[AnyColumn], int]:
    """The columns at those positions of the schema, and their length."""
    plugins.discover()
    workers = worker_pool(thread_count(), streams(backend))
    with _naming(path), open(path, "rb") as opened, workers as pool:
        file = _File(opened)
        # Each check is behind its copies in the queue, so none waits for one that cannot start.
        checks = [pool.submit(file.start(position, backend, pool)) for position in wanted]
        return [check.result() for check in checks], file.rows
