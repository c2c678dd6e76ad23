"""Reads a saved table: checks the wanted columns while they are copied."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from gpu_encodings.backends.devices import Backend, streams
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column
from gpu_encodings.core.errors import Error, InvalidValueError
from gpu_encodings.core.logical_types import has_kernels, is_ordered, logical
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.core.process.threads import drained, thread_count, worker_pool
from gpu_encodings.encodings import plugins
from gpu_encodings.encodings.arrow import stretches
from gpu_encodings.encodings.arrow.validate import validate
from gpu_encodings.encodings.inspection import Claim
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from gpu_encodings.execution.loading.table_loader import load
from gpu_encodings.io.saved import container, index
from gpu_encodings.io.saved.container import ALIGNMENT, BLOCK_BYTES, Segment
from gpu_encodings.io.storage.locations import Location

is_saved = container.is_saved
# What reading JSON of the wrong shape can raise.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


@contextmanager
def _naming(path: Location) -> Iterator[None]:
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


class _Block(NamedTuple):
    segment: Segment
    number: int
    target: Any  # For the whole segment.
    size: int


_Checked: TypeAlias = tuple[AnyColumn, Sequence[Claim]]


class _Placed(NamedTuple):
    """A column that has its memory. Its check does not need its blocks to be there."""

    blocks: list[_Block]
    check: Callable[[], _Checked]


class _File:
    def __init__(self, file: pa.NativeFile) -> None:
        self._container = container.Reader(file)
        manifest = json.loads(self._container.last().verified())
        self.rows = index.count(manifest["rows"])
        self._entries = manifest["columns"]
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

    def place(self, position: int, backend: Backend) -> _Placed:
        entry = self._entries[position]
        kind = self.schema.field(position).type
        if "arrow" in entry:
            segment = self._segment(entry["arrow"])
            return _Placed([], lambda: (_carried(segment, kind, self.rows, backend), []))
        if not has_kernels(kind):
            raise InvalidValueError(f"it is malformed: a column of {kind} cannot be encoded")
        listing = json.loads(self._segment(entry["index"]).verified())
        typed = logical(kind)
        if is_ordered(kind):
            typed = index.with_categories(kind, self._segment(listing["categories"]).verified())
        segments = list(map(self._segment, listing["segments"]))
        has_repeats = len({segment.number for segment in segments}) < len(segments)
        if has_repeats or any(len(segment.data) % ALIGNMENT for segment in segments):
            raise InvalidValueError("it is malformed: a segment is repeated or not aligned")
        placed = [backend.allocate(len(segment.data)) for segment in segments]
        blocks = [
            _Block(segment, number, target, min(BLOCK_BYTES, len(segment.data) - start))
            for segment, target in zip(segments, placed, strict=True)
            for number, start in enumerate(range(0, len(segment.data), BLOCK_BYTES))
        ]

        def check() -> _Checked:
            stored: list[Any] = [segment.data for segment in segments]
            partitions, claims = index.partitions(listing, typed, self.rows, stored, placed)
            return Column(typed, partitions, 0, self.rows), claims

        return _Placed(blocks, check)


def _carried(segment: Segment, kind: pa.DataType, rows: int, backend: Backend) -> AnyColumn:
    data = pa.ipc.open_stream(segment.verified()).read_all()[0]
    if data.type != kind:
        raise InvalidValueError(f"it is malformed: a column of {kind} holds {data.type}")
    if len(data) != rows:
        raise index.miscounted(rows, len(data))
    if has_kernels(kind):
        # It was of an extension type, which this process does not know.
        loader = ColumnLoader("a column", kind, None, backend)
        (column,), _ = load([loader], stretches.of_chunks(data), len(data))
        return column
    validate(data, "a column")
    return CarriedColumn(data)


def schema(path: Location) -> pa.Schema:
    with _naming(path), path.open_buffered() as file:
        return _File(file).schema


def read(path: Location, wanted: Sequence[int], backend: Backend) -> tuple[list[AnyColumn], int]:
    """The columns at those positions of the schema, and their length."""
    plugins.discover()
    with _naming(path), path.open() as opened:
        file = _File(opened)
        return _fill([file.place(position, backend) for position in wanted], backend), file.rows


def from_memory(data: pa.Buffer, backend: Backend) -> list[AnyColumn]:
    """All the columns of what `writer.write` wrote."""
    plugins.discover()
    file = _File(pa.BufferReader(data))
    return _fill([file.place(position, backend) for position in range(len(file.schema))], backend)


def _fill(columns: Sequence[_Placed], backend: Backend) -> list[AnyColumn]:
    """Copies the blocks and checks the columns.

    A copy needs the interpreter several times, and a check holds it. So one thread checks, which
    starts after those that copy. They help it only when no block is left.
    """
    # With the short ones last, the threads end together.
    blocks = sorted((b for column in columns for b in column.blocks), key=lambda b: -b.size)
    uncopied, unchecked = deque(blocks), deque(enumerate(columns))
    checked: dict[int, _Checked] = {}

    def copy() -> None:
        try:
            for segment, number, target, size in drained(uncopied):
                with backend.staged(target, number * BLOCK_BYTES, size) as stage:
                    segment.read_block(number, stage)
        finally:
            uncopied.clear()  # After an error, the other threads stop too.

    def check() -> None:
        for position, column in drained(unchecked):
            checked[position] = column.check()
            if uncopied:
                time.sleep(0)  # Or a copy would wait out the interpreter's switch interval.

    def wait_for_copies() -> None:
        for task in copies:
            task.result()

    threads = thread_count()
    with worker_pool(threads + 1, streams(backend)) as pool:
        copies = [pool.submit(copy) for _ in blocks[:threads]]
        checks = [pool.submit(check) for _ in columns[:threads]]
        pool.close()
        try:
            # The helpers are behind the copies, and the claims can be prepared before those end.
            for task in checks:
                if len(checked) < len(columns):
                    task.result()
        except Exception:
            wait_for_copies()  # A wrong checksum explains whatever else is wrong.
            raise
        results = [checked[position] for position in range(len(columns))]
        backend.verify([claim for _, claims in results for claim in claims], wait_for_copies)
    return [column for column, _ in results]
