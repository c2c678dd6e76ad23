"""Checks and unpacks a batch's pages, so that any of their values can be fetched at once."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.gpu.parquet import pages as page_finder
from gpu_encodings.backends.gpu.parquet import records
from gpu_encodings.backends.gpu.parquet.decompress import decompress
from gpu_encodings.backends.gpu.parquet.pages import Physical
from gpu_encodings.backends.gpu.parquet.records import (
    DICTIONARY_PAGE,
    PAGE,
    SOURCE,
    VERSION_2_PAGE,
    Arena,
)
from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.nodes import DeviceBuffer

_UNPACK = records.primitive("unpack_pages", "unpack")
_JOIN = records.primitive("join_prefixes", "unpack")
EXTENT_BYTES = 8  # Of the place and size of a string in its page.


class Encoding(IntEnum):
    """Parquet's own names and numbers."""

    PLAIN = 0
    PLAIN_DICTIONARY = 2
    RLE = 3
    BIT_PACKED = 4
    DELTA_BINARY_PACKED = 5
    DELTA_LENGTH_BYTE_ARRAY = 6
    DELTA_BYTE_ARRAY = 7
    RLE_DICTIONARY = 8
    BYTE_STREAM_SPLIT = 9


# These two are explained in kernels/parquet/unpack.cuh.
_NO_LEVELS, _SIZED_RUNS, _PACKED, _APART = range(4)
(
    _FIXED,
    _BITS,
    _BOOLEAN_RUNS,
    _CODES,
    _DELTAS,
    _SPLIT,
    _SIZED_TEXT,
    _DELTA_TEXT,
    _PREFIXED_TEXT,
) = range(9)


def _methods() -> NDArray:
    """By encoding and physical type, or -1 for a pair that the format does not have."""
    table = np.full((max(Encoding) + 2, len(Physical)), -1)
    of_one_width = [Physical.INTEGER, Physical.OTHER_NUMBER, Physical.FIXED_BYTES]
    table[Encoding.PLAIN, of_one_width] = _FIXED
    table[Encoding.PLAIN, Physical.BOOLEAN] = _BITS
    table[Encoding.PLAIN, Physical.BYTES] = _SIZED_TEXT
    table[[Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY]] = _CODES
    table[Encoding.RLE, Physical.BOOLEAN] = _BOOLEAN_RUNS
    table[Encoding.DELTA_BINARY_PACKED, Physical.INTEGER] = _DELTAS
    table[Encoding.DELTA_LENGTH_BYTE_ARRAY, Physical.BYTES] = _DELTA_TEXT
    table[Encoding.DELTA_BYTE_ARRAY, [Physical.BYTES, Physical.FIXED_BYTES]] = _PREFIXED_TEXT
    table[Encoding.BYTE_STREAM_SPLIT, of_one_width] = _SPLIT
    return table


_METHODS = _methods()


@dataclass(frozen=True, eq=False)
class Unpacked:
    """One column of a batch."""

    arena: Arena
    sources: NDArray  # One for each page that has values.
    valid: pa.BooleanArray | None  # For each row, unless none is null.
    value_bytes: float  # About what the values take once they are decoded, if they are strings.
    entries: int  # The values that are not given as codes, with those of its dictionaries.
    held_bytes: int  # What its pages take on the device.


def unpack(
    arena: Arena, stored: DeviceBuffer, chunks: NDArray, offsets: NDArray, rows: int, columns: int
) -> list[Unpacked]:
    """`stored` has each chunk's bytes at its offset. A column is null where it has no chunk."""
    runtime = arena.runtime
    if len(chunks) == 0:
        nulls = vectors.bits_as_arrow(np.zeros(-(-rows // 8), np.uint8), rows)
        return [Unpacked(arena, np.zeros(0, SOURCE), nulls, 0, 0, 0)] * columns
    headers = page_finder.find(runtime, chunks, stored.address + offsets)
    owners = chunks[headers["chunk"]]
    pages = np.zeros(len(headers), PAGE)
    pages["data"], pages["size"] = decompress(arena, stored, chunks, headers)
    item_bytes = _plan_values(pages, headers, owners)
    pages["items"] = arena.place(item_bytes)

    required_rows = np.bincount(chunks["column"], chunks["rows"] * ~_optional(chunks), columns)
    is_nullable, words = required_rows < rows, -(-rows // 32)
    bitmaps = runtime.zeros(int(is_nullable.sum()) * words, np.dtype(np.uint32))
    first_words = records.starts(is_nullable * words)
    addresses = (bitmaps.address + 4 * first_words) * is_nullable
    _plan_levels(pages, headers, owners, addresses[owners["column"]])

    pages = records.run(runtime, _UNPACK, pages)
    records.raise_faults(pages, headers["chunk"])
    _join_prefixes(arena, pages)

    has_values = (headers["kind"] != DICTIONARY_PAGE) & (pages["count"] > 0)
    sources, value_bytes = _sources(pages, headers, owners)
    held_bytes = pages["size"] + item_bytes + pages["text_bytes"] * (pages["joined"] != 0)
    entries = pages["count"] * (pages["method"] != _CODES)
    bounds = owners["column"].searchsorted(np.arange(columns + 1))
    found = []
    for column, own in enumerate(map(slice, bounds[:-1], bounds[1:])):
        kept, counts = sources[own][has_values[own]], pages["count"][own][has_values[own]]
        kept["end"] = counts.cumsum()
        kept["shift"] = counts - kept["end"]
        valid = None
        if counts.sum() < rows:
            bitmap = runtime.download(bitmaps.part(int(first_words[column]), words))
            valid = vectors.bits_as_arrow(bitmap, rows)
        nbytes = float(value_bytes[own][has_values[own]].sum())
        totals = int(entries[own].sum()), int(held_bytes[own].sum())
        found.append(Unpacked(arena, kept, valid, nbytes, *totals))
    return found


def _optional(chunks: NDArray) -> NDArray:
    is_optional: NDArray = chunks["is_optional"] != 0
    return is_optional


def _plan_values(pages: NDArray, headers: NDArray, owners: NDArray) -> NDArray:
    """Chooses each page's method, and returns the bytes that its items need."""
    chunks, encodings, rows = headers["chunk"], headers["encoding"], headers["rows"]
    is_dictionary = headers["kind"] == DICTIONARY_PAGE
    encodings = encodings * ~(is_dictionary & (encodings == Encoding.PLAIN_DICTIONARY))
    methods = _METHODS[encodings.clip(-1, len(_METHODS) - 1), owners["physical"]]
    is_unknown = (methods < 0) | (is_dictionary & (encodings != Encoding.PLAIN))
    records.refuse(is_unknown, chunks, "a page has an encoding that its type cannot have")
    is_coded = methods == _CODES
    records.refuse(is_coded & (headers["dictionary"] < 0), chunks, "its dictionary is missing")
    # The footer vouches for a data page's rows, but only its size does for a dictionary's.
    least_bits = np.select(
        [methods == _FIXED, methods == _SIZED_TEXT], [8 * owners["least"], 32], 1
    )
    is_short = is_dictionary & (rows > 8 * pages["size"] // least_bits)
    records.refuse(is_short, chunks, "a dictionary claims more values than it could hold")

    entries = rows[headers["dictionary"]]
    code_width = np.select([entries <= 1 << 8, entries <= 1 << 16], [1, 2], 4)
    is_boolean = (methods == _BITS) | (methods == _BOOLEAN_RUNS)
    pages["rows"], pages["method"], pages["least"] = rows, methods, owners["least"]
    pages["most"] = np.select([is_coded, is_boolean], [entries, 2], owners["most"])
    is_text = methods >= _SIZED_TEXT
    pages["width"] = np.select([is_coded, is_text], [code_width, EXTENT_BYTES], owners["least"])
    item_bytes: NDArray = rows * pages["width"] * (methods != _FIXED)
    return item_bytes


def _plan_levels(pages: NDArray, headers: NDArray, owners: NDArray, bitmaps: NDArray) -> None:
    has_rows, encodings = headers["kind"] != DICTIONARY_PAGE, headers["level_encoding"]
    cases = {
        _NO_LEVELS: ~(has_rows & _optional(owners)),
        _APART: headers["kind"] == VERSION_2_PAGE,
        _SIZED_RUNS: encodings == Encoding.RLE,
        _PACKED: encodings == Encoding.BIT_PACKED,
    }
    pages["level_form"] = forms = np.select(list(cases.values()), list(cases), -1)
    records.refuse(forms < 0, headers["chunk"], "a page's definition levels are malformed")
    pages["levels"] = headers["body"] + headers["repetition_bytes"]
    pages["level_bytes"] = headers["level_bytes"]
    pages["validity"] = bitmaps * has_rows
    pages["first_row"] = owners["first_row"] + headers["first_row"]


def _join_prefixes(arena: Arena, pages: NDArray) -> None:
    chosen = np.flatnonzero(pages["method"] == _PREFIXED_TEXT)
    if len(chosen):
        # The sum of their sizes could overflow, and the largest is quicker to refuse.
        arena.require_room(int(pages["text_bytes"][chosen].max()))
        pages["joined"][chosen] = arena.place(pages["text_bytes"][chosen])
        records.run(arena.runtime, _JOIN, pages[chosen])
        pages["data"][chosen] = pages["joined"][chosen]


def _sources(pages: NDArray, headers: NDArray, owners: NDArray) -> tuple[NDArray, NDArray]:
    """How to fetch each page's values, and about how many bytes they have."""
    is_coded = pages["method"] == _CODES
    # The page that has the items: its dictionary, or itself.
    holders = pages[np.where(is_coded, headers["dictionary"], np.arange(len(pages)))]
    has_extents = holders["method"] >= _SIZED_TEXT
    is_in_place = has_extents | (holders["method"] == _FIXED)
    sources = np.zeros(len(pages), SOURCE)
    sources["codes"], sources["code_width"] = pages["items"], pages["width"] * is_coded
    sources["items"] = np.where(is_in_place, holders["data"], holders["items"])
    sources["extents"] = holders["items"] * has_extents
    sources["width"], sources["form"] = owners["least"], owners["form"]
    sources["entries"] = holders["count"]
    mean_size = holders["text_bytes"] / np.maximum(holders["count"], 1)
    return sources, pages["count"] * np.where(has_extents, mean_size, owners["least"])
