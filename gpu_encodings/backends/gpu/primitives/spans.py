"""The descriptors through which one launch covers many partitions.

A span is a stretch of rows in which no input changes partition. Spans whose inputs have the same
reader types form a variant, which has one kernel and one launch. Descriptors are built once for a
set of columns, and stay on the device while those live.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import ReaderType
from gpu_encodings.core.columns import Column, Partition
from gpu_encodings.core.dtypes import I64, TILE_ROWS, NDArray, count_tiles
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.encodings import plain, registry
from gpu_encodings.encodings.registry import Access
from gpu_encodings.plan.physical.ops import Source
from gpu_encodings.plan.physical.programs import Frame, Program

# With more variants than this, inputs choose among their readers at run time.
MAX_VARIANTS = 4
_UNBOUNDED = (1, 0)
_MOST_KEPT = 128  # Sets of descriptors, for one column.
# Fewer rows are read as if they were on the device, which spares small results the question.
LEAST_SPILLED_ROWS = 1 << 16


class Variant(NamedTuple):
    readers: tuple[ReaderType, ...]
    spans: DeviceBuffer
    count: int  # type: ignore[assignment]
    most_tiles: int  # In one span.


class _Readers(NamedTuple):
    """The readers of one column's partitions."""

    types: tuple[ReaderType, ...]
    type_of: NDArray
    words: tuple[NDArray, ...]  # For each type a row for each partition, zero where it has another.
    starts: NDArray
    bounds: NDArray


_described: WeakKeyDictionary[Column, dict[bool, _Readers]] = WeakKeyDictionary()


def _reader(partition: Partition, validity: bool) -> tuple[ReaderType, tuple[int, ...]]:
    node = partition.validity if validity else partition.values
    reader = registry.reader(node) if node else plain.ALL_VALID
    test = registry.range_test(node) if node else f"TestValues<{reader.type}>"
    return ReaderType(reader.type, test, reader.headers, reader.access), reader.words


def _bounds(partition: Partition) -> tuple[int, int]:
    low, high = partition.bounds if partition.bounds and I64.holds(partition.bounds) else _UNBOUNDED
    return low % 2**64, high % 2**64


def _readers(column: Column, validity: bool) -> _Readers:
    known = _described.setdefault(column, {})
    if validity not in known:
        words: dict[ReaderType, NDArray] = {}
        type_of = np.empty(len(column.partitions), np.intp)
        for index, partition in enumerate(column.partitions):
            kind, members = _reader(partition, validity)
            if kind not in words:
                words[kind] = np.zeros((len(type_of), len(members)), np.uint64)
            words[kind][index] = members
            type_of[index] = list(words).index(kind)
        starts = np.array(column.starts)
        bounds = np.array(list(map(_bounds, column.partitions)), np.uint64)
        known[validity] = _Readers(tuple(words), type_of, tuple(words.values()), starts, bounds)
    return known[validity]


def _wrapped(type_name: str, *parts: ReaderType) -> ReaderType:
    headers = frozenset[str]().union(*(part.headers for part in parts))
    return ReaderType(type_name, f"TestValues<{type_name}>", headers, Access.STAGING)


def _unified(readers: _Readers, source: Source) -> _Readers:
    """The same readers behind one type."""
    kind, words = readers.types[0], readers.words[0]
    for index in range(1, len(readers.types)):
        other = readers.types[index]
        kind = _wrapped(f"Either<{source.dtype}, {other.reader}, {kind.reader}>", other, kind)
        words = np.hstack([_words(readers.type_of == index), readers.words[index], words])
    return readers._replace(types=(kind,), type_of=np.zeros_like(readers.type_of), words=(words,))


def _words(*columns: NDArray) -> NDArray:
    return np.array(columns, np.int64).view(np.uint64).T


class _Rows(NamedTuple):
    length: int
    phase: int


# Kept with the newest of their columns, which is the first to go if any is a temporary. However
# small, a descriptor that outlived it would hold on to the allocator's block that it was cut from.
_built: WeakKeyDictionary[Column, dict[Hashable, tuple[Variant, ...]]] = WeakKeyDictionary()


def variants(runtime: Runtime, program: Program, frame: Frame) -> Sequence[Variant]:
    """Each has a reader type for every source, though only those that are scanned are in spans."""
    found = _scanning(runtime, program.scanned, frame)
    if not program.gathered:
        return found
    types = {each: gathered(runtime, each, frame.column(each)).type for each in program.gathered}
    completed = []
    for readers, descriptors, count, most_tiles in found:
        scanned = iter(readers)
        all_readers = tuple([types.get(source) or next(scanned) for source in program.sources])
        completed.append(Variant(all_readers, descriptors, count, most_tiles))
    return completed


class Gathered(NamedTuple):
    """A reader of a whole column. It is a kernel argument, so spans do not depend on it."""

    type: ReaderType
    words: tuple[int, ...]
    tables: tuple[DeviceBuffer, ...] = ()  # What the words point to.


_gathered: WeakKeyDictionary[Column, dict[Hashable, Gathered]] = WeakKeyDictionary()


def gathered(runtime: Runtime, source: Source, column: Column) -> Gathered:
    known, key = _gathered.setdefault(column, {}), (runtime, source.validity, source.dtype)
    return known.get(key) or known.setdefault(key, _gather_from(runtime, source, column))


def _gather_from(runtime: Runtime, source: Source, column: Column) -> Gathered:
    rows = column.offset, column.length
    if len(column.partitions) == 1:
        kind, members = _reader(column.partitions[0], source.validity)
        return Gathered(_wrapped(f"Whole<{kind.reader}>", kind), (*rows, *members))
    readers = _unified(_readers(column, source.validity), source)
    tables = runtime.upload(readers.starts), runtime.upload(readers.words[0])
    size, *other_sizes = {part.values.length for part in column.partitions[:-1]}
    size_bits = size.bit_length() - 1 if size.bit_count() == 1 and not other_sizes else 0
    words = *(table.address for table in tables), len(column.partitions), *rows, size_bits
    (kind,) = readers.types
    return Gathered(_wrapped(f"Partitions<{kind.reader}>", kind), words, tables)


def _scanning(runtime: Runtime, sources: tuple[Source, ...], frame: Frame) -> tuple[Variant, ...]:
    if not sources:
        return _without_inputs(runtime, frame.length, frame.phase)
    columns = [frame.column(source) for source in sources]
    serials = tuple([column.serial for column in columns])
    # It names the columns without keeping them alive. Serial numbers are never reused.
    key = runtime, sources, serials, frame.length, frame.phase
    newest = columns[serials.index(max(serials))]
    known = _built.get(newest) or _built.setdefault(newest, {})
    if (found := known.get(key)) is None:
        if len(known) >= _MOST_KEPT:
            known.clear()
        inputs = list(zip(sources, columns, strict=True))
        found = _variants(runtime, inputs, _Rows(frame.length, frame.phase))
        if frame.length >= LEAST_SPILLED_ROWS:
            found = tuple([_marked(variant, columns) for variant in found])
        known[key] = found
    return found


def _marked(variant: Variant, columns: Sequence[Column]) -> Variant:
    """With an eighth of a column in host memory, the bus takes most of the time to read it."""
    readers = (
        reader._replace(is_spilled=8 * column.spilled_bytes > column.nbytes)
        if column.spilled_bytes
        else reader
        for reader, column in zip(variant.readers, columns, strict=True)
    )
    return variant._replace(readers=tuple(readers))


@lru_cache(maxsize=_MOST_KEPT)
def _without_inputs(runtime: Runtime, length: int, phase: int) -> tuple[Variant, ...]:
    return (_lone_span(runtime, (), _Rows(length, phase)),)


def _variants(
    runtime: Runtime, columns: Sequence[tuple[Source, Column]], rows: _Rows
) -> tuple[Variant, ...]:
    if all(len(c.partitions) == 1 and c.offset == rows.phase for _, c in columns):
        return (_lone_span(runtime, columns, rows),)
    inputs = [(column, _readers(column, source.validity)) for source, column in columns]
    # Rows are counted from the start of the frame's first tile.
    cuts = [
        readers.starts[1:-1] + (rows.phase - column.offset)
        for column, readers in inputs
        if len(column.partitions) > 1
    ]
    # `np.unique` would import `numpy.ma`, which takes longer than the rest of a first query.
    firsts = np.array(sorted({0}.union(*(each.tolist() for each in cuts))), np.int64)
    ends = np.append(firsts[1:], rows.phase + rows.length if rows.length else 0) - firsts
    begins = np.where(firsts == 0, rows.phase, 0)
    header = _words(firsts // TILE_ROWS, begins, ends)

    placed = [_place(*each, firsts, rows.phase) for each in inputs]
    groups = _group([each.readers.type_of[each.partitions] for each in placed], len(firsts))
    if len(groups) > MAX_VARIANTS:
        placed = [
            each._replace(readers=_unified(each.readers, source))
            for each, (source, _) in zip(placed, columns, strict=True)
        ]
        groups = [np.arange(len(firsts))]
    result = []
    for spans in groups:
        types, words = [], [header[spans]]
        for readers, partitions, prefix in placed:
            kind = readers.type_of[partitions[spans[0]]]
            types.append(readers.types[kind])
            words += prefix[spans], readers.words[kind][partitions[spans]]
        descriptors = runtime.upload(np.hstack(words))
        most_tiles = count_tiles(int(ends[spans].max()))
        result.append(Variant(tuple(types), descriptors, len(spans), most_tiles))
    return tuple(result)


def _lone_span(runtime: Runtime, inputs: Sequence[tuple[Source, Column]], rows: _Rows) -> Variant:
    """Results are one partition and are new on every call, so they skip the arrays' set-up cost."""
    end = rows.phase + rows.length if rows.length else 0
    types, words = [], [0, rows.phase, end]
    for source, column in inputs:
        kind, members = _reader(column.partitions[0], source.validity)
        types.append(kind)
        words += 0, *_bounds(column.partitions[0]), *members
    descriptor = runtime.upload(np.array(words if inputs else [*words, 0], np.uint64))
    return Variant(tuple(types), descriptor, 1, count_tiles(end))


class _Placed(NamedTuple):
    """One input's part of every span."""

    readers: _Readers
    partitions: NDArray
    prefix: NDArray  # The words before the reader's.


def _place(column: Column, readers: _Readers, firsts: NDArray, phase: int) -> _Placed:
    zeros = np.zeros_like(firsts)
    shift = column.offset - phase
    if shift % TILE_ROWS:
        # The back end has made sure that such a column is one partition.
        (kind,), (words,) = readers.types, readers.words
        words = np.hstack([_words(np.array([shift]), readers.starts[1:]), words])
        readers = readers._replace(
            types=(_wrapped(f"Shifted<{kind.reader}>", kind),), words=(words,)
        )
        return _Placed(
            readers, zeros, np.hstack([_words(firsts // TILE_ROWS), readers.bounds[zeros]])
        )
    partitions = np.searchsorted(readers.starts[1:-1], firsts + shift, side="right")
    first_tiles = (firsts + shift - readers.starts[partitions]) // TILE_ROWS
    return _Placed(
        readers, partitions, np.hstack([_words(first_tiles), readers.bounds[partitions]])
    )


def _group(type_of: Sequence[NDArray], count: int) -> list[NDArray]:
    """The spans of each combination of reader types."""
    mixed = [types for types in type_of if types.any()]
    if not mixed:
        return [np.arange(count)]
    _, combination = np.unique(np.array(mixed), axis=1, return_inverse=True)
    return [np.flatnonzero(combination == each) for each in range(combination.max() + 1)]
