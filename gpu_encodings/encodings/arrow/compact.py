"""Rebuilds Arrow arrays so that their buffers hold their own rows and nothing else.

A slice keeps its parent's buffers, a view or a code points into values that other rows used, and a
null may cover anything. Pickle and Arrow IPC write such bytes out with the rest. Buffers that hide
nothing are cut to size without being copied.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import I32, NDArray
from gpu_encodings.encodings.arrow import carried

# For each view type, one with offsets that holds the same values.
WITH_OFFSETS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_TEXT_OFFSETS = {
    pa.string(): np.int32,
    pa.binary(): np.int32,
    pa.large_string(): np.int64,
    pa.large_binary(): np.int64,
}


def column(data: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        result = pa.chunked_array(list(map(array, data.chunks)), data.type)
    except KeyError:
        # pyarrow has no Python class for arrays of some intervals, but it can copy their rows.
        return data.take(vectors.as_arrow(np.arange(len(data))))
    # An IPC file needs chunks to share their dictionaries. pyarrow can unify most kinds.
    with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return result.unify_dictionaries()
    return result


def array(data: pa.Array, shown: NDArray | None = None, nullable: bool = True) -> pa.Array:
    """Rows that are not `shown` lie under a parent's null. They become null, or else zero."""
    kind, types = data.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, array(data.storage, shown, nullable))
    if len(data) == 0 and _is_ordered(kind):
        no_codes = pa.nulls(0, kind.index_type)
        return pa.DictionaryArray.from_arrays(no_codes, array(data.dictionary), ordered=True)
    if len(data) == 0 or types.is_null(kind):
        return carried.nulls(len(data), kind)
    if kind in WITH_OFFSETS:
        return as_views(array(data.cast(WITH_OFFSETS[kind]), shown, nullable), kind)
    if types.is_union(kind):
        return _union(data, shown)
    if types.is_run_end_encoded(kind):
        return _runs(data, shown, nullable)

    # The rows whose values matter, or None if all do.
    live = shown
    valid = _bits(data, 0) if data.null_count else None
    if valid is not None:
        live = valid if shown is None else valid & shown
    if shown is not None:
        if nullable:
            valid = live
        elif valid is not None:
            valid = valid | ~shown
    validity = None if valid is None else bitmap(valid)
    if types.is_dictionary(kind):
        return _dictionary(data, live, validity)
    buffers, children = _contents(data, live)
    return pa.Array.from_buffers(kind, len(data), [validity, *buffers], children=children)


def as_views(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Casts compact text to a view type, in which one buffer holds at most 2 GiB."""
    if len(text) < 2 or text.buffers()[2].size <= I32.high:
        return text.cast(kind)
    halves = text[: len(text) // 2], text[len(text) // 2 :]
    return pa.concat_arrays([as_views(array(half), kind) for half in halves])


def _contents(
    data: pa.Array, live: NDArray | None
) -> tuple[list[pa.Buffer], Sequence[pa.Array] | None]:
    """The buffers that follow the validity, and the children."""
    kind, types = data.type, pa.types
    if types.is_boolean(kind):
        return [bitmap(_bits(data, 1) if live is None else _bits(data, 1) & live)], None
    if kind in _TEXT_OFFSETS:
        return _text(data, live), None
    if types.is_struct(kind):
        return [], [array(data.field(i), live, field.nullable) for i, field in enumerate(kind)]
    if types.is_fixed_size_list(kind):
        size = kind.list_size
        items = data.values.slice(data.offset * size, len(data) * size)
        shown = None if live is None else live.repeat(size)
        return [], [array(items, shown, kind.value_field.nullable)]
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        return _list_views(data, live)
    if types.is_nested(kind):
        return _lists(data, live)
    return [_fixed_width(data, live)], None


def _fixed_width(data: pa.Array, live: NDArray | None) -> pa.Buffer:
    width = data.type.bit_width // 8
    own = (data.buffers()[1] or pa.py_buffer(b"")).slice(data.offset * width, len(data) * width)
    if live is None or width == 0:
        return own
    word = next(size for size in (8, 4, 2, 1) if width % size == 0)
    words = np.frombuffer(own, f"u{word}").reshape(len(data), -1)
    return pa.py_buffer(words * live[:, None])


def _text(data: pa.Array, live: NDArray | None) -> list[pa.Buffer]:
    offsets, span, kept = _spans(data, _TEXT_OFFSETS[data.type], live)
    text = (data.buffers()[2] or pa.py_buffer(b""))[span]
    return [offsets, text if kept is None else pa.py_buffer(np.frombuffer(text, np.uint8)[kept])]


def _lists(data: pa.Array, live: NDArray | None) -> tuple[list[pa.Buffer], list[pa.Array]]:
    offset_type = np.int64 if pa.types.is_large_list(data.type) else np.int32
    offsets, span, kept = _spans(data, offset_type, live)
    items = data.values[span]
    if kept is not None:
        items = _take(items, np.flatnonzero(kept))
    return [offsets], [array(items)]


def _spans(
    data: pa.Array, offset_type: type, live: NDArray | None
) -> tuple[pa.Buffer, slice, NDArray | None]:
    """New offsets, the items that the old ones span, and which of those to keep, if not all."""
    offsets = _numbers(data, 1, offset_type, len(data) + 1)
    span = slice(int(offsets[0]), int(offsets[-1]))
    if live is not None and ((sizes := np.diff(offsets)) * ~live).any():
        packed: NDArray = np.append(0, (sizes * live).cumsum()).astype(offset_type)
        return pa.py_buffer(packed), span, live.repeat(sizes)
    return pa.py_buffer(offsets - offsets[0] if span.start else offsets), span, None


def _list_views(data: pa.Array, live: NDArray | None) -> tuple[list[pa.Buffer], list[pa.Array]]:
    """Views may overlap, so the items that any of them covers are kept once each."""
    offset_type = np.int64 if pa.types.is_large_list_view(data.type) else np.int32
    sizes = _numbers(data, 2, offset_type, len(data)) * (True if live is None else live)
    starts = np.where(sizes > 0, _numbers(data, 1, offset_type, len(data)), 0)
    order = np.argsort(starts)
    ends = np.maximum.accumulate((starts + sizes)[order])
    # In order of their starts, each view adds the items that no earlier one reached.
    firsts = np.maximum(starts[order], np.append(0, ends[:-1]))
    added = ends - firsts
    kept = np.arange(added.sum()) + (ends - added.cumsum()).repeat(added)
    buffers = [kept.searchsorted(starts).astype(offset_type), sizes]
    return list(map(pa.py_buffer, buffers)), [array(_take(data.values, kept))]


def _is_ordered(kind: pa.DataType) -> bool:
    """An ordered dictionary lists the categories of its type, whichever of them the rows use."""
    return bool(pa.types.is_dictionary(kind) and kind.ordered)


def _dictionary(data: pa.Array, live: NDArray | None, validity: pa.Buffer | None) -> pa.Array:
    code_type = np.dtype(str(data.type.index_type))
    rows = slice(None) if live is None else live
    codes = _numbers(data, 1, code_type, len(data))[rows]
    values = data.dictionary
    if not _is_ordered(data.type):
        used, codes = np.unique(codes, return_inverse=True)
        # Rows that may not be null need a value to point at, even if all of them are hidden.
        is_bare = len(used) == 0 and validity is None
        values = array(values[:1], np.zeros(1, bool), False) if is_bare else _take(values, used)
    renumbered = np.zeros(len(data), code_type)
    renumbered[rows] = codes
    buffers = [validity, pa.py_buffer(renumbered)]
    return pa.DictionaryArray.from_buffers(data.type, len(data), buffers, array(values))


def _runs(data: pa.Array, shown: NDArray | None, nullable: bool) -> pa.Array:
    first = data.find_physical_offset()
    count = data.find_physical_length()
    ends = vectors.as_numpy(data.run_ends.slice(first, count))
    ends = np.minimum(ends - data.offset, len(data))
    if shown is not None:
        shown = np.logical_or.reduceat(shown, np.append(0, ends[:-1]))
    children = [vectors.as_arrow(ends), array(data.values.slice(first, count), shown, nullable)]
    return pa.Array.from_buffers(data.type, len(data), [None], children=children)


def _union(data: pa.Array, shown: NDArray | None) -> pa.Array:
    kind, codes = data.type, _numbers(data, 1, np.int8, len(data))
    shown = np.ones(len(data), bool) if shown is None else shown
    is_dense = kind.mode == "dense"
    offsets, children = np.zeros(len(data), np.int32), []
    for index, code in enumerate(kind.type_codes):
        child, rows = data.field(index), codes == code
        if is_dense:
            child = _take(child, _numbers(data, 2, np.int32, len(data))[rows])
            offsets[rows] = np.arange(len(child))
        children.append(
            array(child, shown[rows] if is_dense else shown & rows, kind[index].nullable)
        )
    buffers = [None, pa.py_buffer(codes), *([pa.py_buffer(offsets)] if is_dense else [])]
    return pa.Array.from_buffers(kind, len(data), buffers, children=children)


def _take(data: pa.Array, rows: NDArray) -> pa.Array:
    return carried.take_rows(data, vectors.as_arrow(rows))


def _numbers(data: pa.Array, buffer: int, dtype: type | np.dtype, count: int) -> NDArray:
    start = data.offset * np.dtype(dtype).itemsize
    return np.frombuffer(data.buffers()[buffer], dtype, count, start)


def _bits(data: pa.Array, buffer: int) -> NDArray:
    stored = np.frombuffer(data.buffers()[buffer], np.uint8)
    return vectors.unpacked(stored, data.offset, data.offset + len(data))


def bitmap(bits: NDArray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))
