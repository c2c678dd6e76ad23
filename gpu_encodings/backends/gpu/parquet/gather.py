"""Gives the encoder some rows of a column whose pages are unpacked on the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.parquet import records
from gpu_encodings.backends.gpu.parquet.records import Form
from gpu_encodings.backends.gpu.parquet.unpack import Unpacked
from gpu_encodings.backends.gpu.primitives import encode
from gpu_encodings.backends.gpu.primitives.device_text import DeviceText, fetched
from gpu_encodings.backends.gpu.primitives.device_values import stored
from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import TEXT, U8, U32, U64, DType, NDArray, narrowest_type
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.encodings import sampling
from gpu_encodings.encodings.arrow.ingest import Ingested, all_null
from gpu_encodings.encodings.given import BitValues, CodedValues
from gpu_encodings.encodings.values import Values

_GATHER = records.primitive("gather_rows", "gather")
_WARP_ROWS = 256
# With more entries than this for each value, a dictionary is no head start.
_MOST_DISTINCT = 0.95
# The host merges and sorts dictionaries, but this many entries take it no time.
MOST_LIGHT_ENTRIES = 1 << 13
# Past this many, kernels are sooner done with the strings themselves, if those are not too long.
MOST_MERGED_ENTRIES, _MOST_EXPANDED_BYTES = 1 << 17, 1 << 31
# A scan sizes its batches by their pages, so strings may take only so many times as much as those.
_MOST_EXPANSION = 4
_NO_NULLS = 0, 0, 0, 0
_NO_SUMMARY = (0,) * (2 + sampling.SAMPLE_TILES)


class Target(NamedTuple):
    """What a column's rows become."""

    dtype: DType
    is_coded: bool  # Whether strings are given as a dictionary and codes.
    null_bytes: int  # Strings of one size need no offsets, so their nulls keep that size.


@dataclass(frozen=True)
class Part:
    """Some rows of one batch."""

    column: Unpacked
    reread: Callable[[], pa.ChunkedArray]  # Has pyarrow read the column for the whole batch.
    start: int
    length: int

    @property
    def valid(self) -> pa.BooleanArray:
        if (valid := self.column.valid) is None:
            return vectors.bits_as_arrow(np.full(-(-self.length // 8), 255, np.uint8), self.length)
        return valid.slice(self.start, self.length)

    def sources(self, before: int) -> NDArray:
        """Those of its values, if so many other values come first."""
        first, count = self.start, self.length
        if (valid := self.column.valid) is not None:
            first, count = valid.slice(0, first).true_count, self.valid.true_count
        sources = self.column.sources
        low, last = sources["end"].searchsorted([first, first + count - 1], "right")
        sources = sources[low : last + 1 if count else low].copy()
        sources["end"] = np.minimum(sources["end"] - first, count) + before
        sources["shift"] += first - before
        return sources


@dataclass(frozen=True)
class PagedRows:
    """Stands for an Arrow array while a load cuts its input into partitions."""

    target: Target
    parts: Sequence[Part]
    page_bytes: float  # What a row takes in its pages.
    row_bytes: float  # What it takes in Arrow, or in its pages if that is more.

    @classmethod
    def of(
        cls, target: Target, column: Unpacked, rows: int, reread: Callable[[], pa.ChunkedArray]
    ) -> PagedRows:
        if target.dtype is not TEXT:
            decoded: float = target.dtype.size
        else:
            decoded = 4 if target.is_coded else 4 + column.value_bytes / rows
        page_bytes = column.held_bytes / rows
        return cls(target, [Part(column, reread, 0, rows)], page_bytes, max(decoded, page_bytes))

    def __len__(self) -> int:
        return sum(part.length for part in self.parts)

    @property
    def is_light(self) -> bool:
        """Whether encoding it leaves the host next to nothing to do but drive the device."""
        return all(_is_light(self.target, part.column) for part in self.parts)

    def slice(self, start: int, length: int) -> PagedRows:
        parts, stop = [], start + length
        for part in self.parts:
            first, end = max(start, 0), min(stop, part.length)
            if first < end:
                parts.append(Part(part.column, part.reread, part.start + first, end - first))
            start, stop = start - part.length, stop - part.length
        return replace(self, parts=parts)

    def joined(self, others: Sequence[PagedRows]) -> PagedRows:
        return replace(self, parts=[part for each in (self, *others) for part in each.parts])

    def to_arrow(self) -> pa.ChunkedArray:
        """Reads the files again, for when the device has no room to go on."""
        pieces = [part.reread().slice(part.start, part.length) for part in self.parts]
        return pa.chunked_array([chunk for each in pieces for chunk in each.chunks], pieces[0].type)

    def ingest(self, scale: float) -> Ingested:
        """The values stay on the device if `scale` times as many would be encoded there."""
        runtime, dtype, length = self.parts[0].column.arena.runtime, self.target.dtype, len(self)
        tables, count = [], 0
        for part in self.parts:
            tables.append(part.sources(count))
            count = int(tables[-1]["end"].max(initial=count))
        if count == 0:
            return all_null(length, dtype)
        valid = None if count == length else BitValues([part.valid for part in self.parts])
        sources = tables[0] if len(tables) == 1 else _concatenated(tables)
        if dtype is TEXT:
            return Ingested(self._strings(runtime, sources, valid, scale), valid)
        return Ingested(encode.settled(_numbers(runtime, sources, dtype, valid), scale), valid)

    def _strings(
        self, runtime: Runtime, sources: NDArray, valid: Values | None, scale: float
    ) -> Values:
        expand = partial(_text, runtime, sources, valid, self.target.null_bytes)
        if not self.target.is_coded:
            return encode.settled(expand(), scale)
        if self._is_slow_to_merge:
            # Only the rows' views tell their size, since one long entry may be most of them.
            views = expand()
            most_bytes = min(_MOST_EXPANSION * self.page_bytes * len(self), _MOST_EXPANDED_BYTES)
            if views.text_bytes <= most_bytes:
                return encode.settled(views, scale)
            del views
        return _coded(runtime, sources, valid, scale) or encode.settled(expand(), scale)

    @property
    def _is_slow_to_merge(self) -> bool:
        """Never so for a few rows, whose strings would be fetched before their size was known."""
        columns = {part.column for part in self.parts}  # Several parts may be of one batch.
        entries = sum(each.entries for each in columns)
        return entries > MOST_MERGED_ENTRIES and len(self) > sampling.SAMPLE_ROWS


def _is_light(target: Target, column: Unpacked) -> bool:
    if column.valid is not None:
        return False
    return target.dtype.is_number or (target.is_coded and column.entries <= MOST_LIGHT_ENTRIES)


def _concatenated(tables: Sequence[NDArray]) -> NDArray:
    """NumPy would compare the tables' fields one by one, in Python."""
    return np.concatenate([table.view(np.int64) for table in tables]).view(records.SOURCE)


class Gathered(NamedTuple):
    rows: DeviceBuffer
    summary: NDArray | None  # Words, as `GatherRows` has them, if not all rows are in the sample.


def gather_rows(
    runtime: Runtime,
    sources: NDArray,
    dtype: DType,
    valid: Values | None = None,
    null_bytes: int = 0,
) -> Gathered:
    rows = int(sources["end"][-1]) if valid is None else valid.length
    with runtime.activate():
        output, table = runtime.empty(rows, dtype.storage), records.upload(runtime, sources)
        nulls = _NO_NULLS
        if valid is not None:
            bitmap = valid.bitmap
            before = records.starts(np.bitwise_count(bitmap)).astype(np.uint32)
            ranks = runtime.upload(bitmap, before)
            filler = runtime.zeros(records.padded(null_bytes), U8.storage)
            nulls = ranks.address, ranks.address + bitmap.nbytes, filler.address, null_bytes
            output.owner = (output.owner, filler) if dtype is TEXT else output.owner
        summary, wanted = None, _NO_SUMMARY
        if rows > sampling.SAMPLE_ROWS:
            summary = runtime.zeros(2 + sampling.SAMPLE_ROWS * dtype.size // 8, U64.storage)
            wanted = summary.address, _sign(dtype), *sampling.tiles(rows).tolist()
        arguments = table.address, len(sources), rows, *nulls, output.address, dtype.size, *wanted
        records.launch(runtime, _GATHER, -(-rows // _WARP_ROWS), *arguments)
        if summary:
            return Gathered(output, runtime.download(summary))
        runtime.synchronize()
        return Gathered(output, None)


def _sign(dtype: DType) -> int:
    return 1 << 63 if dtype.low < 0 else 0


def _numbers(runtime: Runtime, sources: NDArray, dtype: DType, valid: Values | None) -> Values:
    rows, summary = gather_rows(runtime, sources, dtype, valid)
    values = stored(runtime, rows, dtype, is_own=True)
    if summary is not None:
        values.sample = vectors.from_storage(summary[2:].view(dtype.storage))
    if summary is not None and dtype.kind == "int" and dtype.size <= 8:
        keys = int(~summary[1]), int(summary[0])
        low, high = (dtype.wrap((key ^ _sign(dtype)) >> 64 - 8 * dtype.size) for key in keys)
        values.bounds = low, high
    return values


def _text(runtime: Runtime, sources: NDArray, valid: Values | None, null_bytes: int) -> Values:
    views, summary = gather_rows(runtime, sources, TEXT, valid, null_bytes)
    if summary is None:
        return Values(fetched(runtime, views), TEXT)
    return DeviceText(runtime, views, summary[2:].view(TEXT.storage), int(summary[0]))


def _count_uses(runtime: Runtime, sources: NDArray, entries: int) -> NDArray:
    rows = int(sources["end"][-1])
    with runtime.activate():
        table = records.upload(runtime, sources)
        uses = runtime.zeros(entries, U32.storage)
        arguments = table.address, len(sources), rows, *_NO_NULLS, uses.address, 0, *_NO_SUMMARY
        records.launch(runtime, _GATHER, -(-rows // _WARP_ROWS), *arguments)
        return runtime.download(uses)


def _coded(runtime: Runtime, sources: NDArray, valid: Values | None, scale: float) -> Values | None:
    """The host merges the row groups' dictionaries, and the rows' codes are mapped on the device.

    A page that has no codes is a dictionary of its own, whose entries are each used once. Some
    writers make dictionaries even of strings that never repeat. Those are declined, so that they
    stay on the device.
    """
    is_new = np.ones(len(sources), bool)
    is_new[1:] = np.diff(sources["items"]) | np.diff(sources["extents"])
    dictionaries = sources[is_new]
    firsts = records.starts(dictionaries["entries"])
    dictionaries["end"], dictionaries["shift"] = firsts + dictionaries["entries"], -firsts
    dictionaries["code_width"] = 0
    sources["first_entry"] = firsts[is_new.cumsum() - 1]
    uses = _count_uses(runtime, sources, int(dictionaries["end"][-1]))
    is_used = uses > 0
    if np.count_nonzero(is_used) > max(_MOST_DISTINCT * sources["end"][-1], sampling.SAMPLE_ROWS):
        return None

    entries = fetched(runtime, gather_rows(runtime, dictionaries, TEXT).rows)
    distinct, found = vectors.distinct(vectors.compress(entries, is_used))
    ranks = np.zeros(len(entries) + len(entries) % 2, np.int32)  # Kernels load whole 8-byte words.
    ranks[: len(entries)][is_used] = found
    with runtime.activate():
        table = runtime.upload(ranks)
    sources["items"], sources["extents"] = table.address + 4 * sources["first_entry"], 0
    sources["width"], sources["form"] = 4, Form.UNSIGNED_LITTLE
    dtype = narrowest_type((0, len(distinct) - 1))
    codes = _numbers(runtime, sources, dtype, valid)
    text_bytes = int(vectors.text_sizes(entries) @ uses)
    return CodedValues(distinct, encode.settled(codes, scale), TEXT, lambda: text_bytes)
