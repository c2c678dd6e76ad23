"""Converts exported rows to the type that a consumer asks for, Arrow's encoded layouts included."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import BOOL, TEXT, NDArray, Vector
from gpu_encodings.core.logical_types import has_kernels, is_packed, logical, value_type
from gpu_encodings.encodings import row_bits
from gpu_encodings.encodings.arrow import carried, compact, extension


def converted(data: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Raises a `ValueError`, or one of pyarrow's errors, if the rows do not fit the type."""
    if kind == data.type:
        return data
    if pa.types.is_run_end_encoded(kind):
        plain = converted(data, value_type(kind))
        chunks = plain.chunks or [carried.nulls(0, plain.type)]
        return pa.chunked_array([_runs(chunk, kind) for chunk in chunks], kind)
    if is_packed(kind):
        chunks = converted(data, kind.value_type).chunks
        return pa.chunked_array([_packed(chunk, kind) for chunk in chunks if len(chunk)], kind)
    if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(data.type):
        return _dictionary(converted(data, kind.value_type), kind)
    if pa.types.is_dictionary(data.type) and not pa.types.is_dictionary(kind):
        data = without_codes(data)
    # pyarrow casts views to and from little but other text.
    if data.type in compact.WITH_OFFSETS:
        data = data.cast(compact.WITH_OFFSETS[data.type])
    if kind in compact.WITH_OFFSETS:
        chunks = data.cast(compact.WITH_OFFSETS[kind]).chunks
        return pa.chunked_array([compact.as_views(compact.array(c), kind) for c in chunks], kind)
    return data.cast(kind)


def without_codes(data: pa.ChunkedArray) -> pa.ChunkedArray:
    """The values of dictionary arrays, with offsets in place of views."""
    kind = compact.WITH_OFFSETS.get(data.type.value_type, data.type.value_type)
    chunks = (
        carried.take_rows(chunk.dictionary.cast(kind), chunk.indices) for chunk in data.chunks
    )
    return pa.chunked_array(chunks, kind)


def _comparable(rows: pa.Array) -> pa.Array:
    """The rows in a type that pyarrow can hash and compare, and that tells every bit apart."""
    if not has_kernels(rows.type) or logical(rows.type).dtype is BOOL:
        return rows
    if logical(rows.type).dtype is TEXT:
        return rows.cast(pa.large_binary())
    return rows.view(pa.binary(rows.type.byte_width))


def _restored(values: pa.Array, kind: pa.DataType) -> pa.Array:
    is_text = has_kernels(kind) and logical(kind).dtype is TEXT
    return values.cast(kind) if is_text else values.view(kind)


def _runs(rows: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_nested(rows.type) or isinstance(rows.type, pa.BaseExtensionType):
        # Such rows cannot be compared, and runs of one row each are valid.
        ends = pa.array(np.arange(1, len(rows) + 1), kind.run_end_type)
        values = rows
    else:
        runs = pa.compute.run_end_encode(_comparable(rows), run_end_type=kind.run_end_type)
        ends, values = runs.run_ends, _restored(runs.values, rows.type)
    values = carried.whole(converted(pa.chunked_array([values]), kind.value_type))
    return pa.Array.from_buffers(kind, len(rows), [None], children=[ends, values])


def _dictionary(data: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if len(data) == 0:
        return pa.chunked_array([carried.nulls(0, kind)])
    # Every chunk of the result has the same dictionary.
    coded = pa.chunked_array(map(_comparable, data.chunks)).dictionary_encode()
    values = _restored(coded.chunks[-1].dictionary, kind.value_type)
    chunks = [
        pa.DictionaryArray.from_arrays(
            chunk.indices.cast(kind.index_type), values, ordered=kind.ordered
        )
        for chunk in coded.chunks
    ]
    return pa.chunked_array(chunks, kind)


def _packed(rows: pa.Array, kind: extension.PackedType) -> pa.Array:
    rows, dtype = compact.array(rows), logical(rows.type).dtype
    values: Vector = vectors.from_storage(np.frombuffer(rows.buffers()[1], dtype.storage))
    valid: NDArray | None = vectors.to_mask(rows.is_valid()) if rows.null_count else None
    bitmap = None if valid is None else np.packbits(valid, bitorder="little")
    packed = extension.wrap(kind, row_bits.pack(values, valid, kind.layout), bitmap, len(rows))
    if extension.decoded(packed) != rows:
        raise ValueError(f"a value lies outside {kind}")
    return packed
