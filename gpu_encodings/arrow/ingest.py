"""Turns the Arrow arrays of one partition into values and validity for the compressor.

Nulls are lifted out of dictionary and run values, so that encodings never see one. A null row takes
a neighbour's value, which breaks no run and widens no range.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_encodings import vectors
from gpu_encodings.dtypes import BOOL, TEXT, DType, NDArray, Vector
from gpu_encodings.encodings.given import ChunkedValues, CodedValues, RunValues, fill_nulls
from gpu_encodings.encodings.values import Values


class Ingested(NamedTuple):
    values: Values
    validity: Values | None


class _Rows(NamedTuple):
    vector: Vector
    valid: NDArray


def ingest(arrays: Sequence[pa.Array], dtype: DType) -> Ingested:
    arrays = [array for array in arrays if len(array)]
    if not arrays:
        return Ingested(Values(vectors.zeros(dtype, 0), dtype), None)
    if all(pa.types.is_run_end_encoded(array.type) for array in arrays):
        return _ingest_runs(arrays, dtype)
    if all(pa.types.is_dictionary(array.type) for array in arrays):
        return _ingest_codes(arrays, dtype)
    if dtype in (BOOL, TEXT):
        vector, valid = _join([_rows(array, dtype) for array in arrays], dtype)
        return Ingested(Values(fill_nulls(vector, valid, dtype), dtype), _validity(valid))
    has_nulls = any(array.null_count for array in arrays)
    mask = np.concatenate(list(map(_valid, arrays))) if has_nulls else None
    return from_chunks([_stored(array, dtype) for array in arrays], mask, dtype)


def from_chunks(chunks: Sequence[Vector], valid: NDArray | None, dtype: DType) -> Ingested:
    """Numbers as Arrow stores them: NumPy arrays, or one buffer on a GPU."""
    if valid is None or valid.all():
        return Ingested(ChunkedValues(chunks, None, dtype), None)
    if not valid.any():
        return _all_null(len(valid), dtype)
    return Ingested(ChunkedValues(chunks, valid, dtype), Values(valid, BOOL))


def _all_null(length: int, dtype: DType) -> Ingested:
    ends = np.array([length])
    return Ingested(*(RunValues(vectors.zeros(each, 1), ends, each) for each in (dtype, BOOL)))


def _ingest_runs(arrays: Sequence[pa.Array], dtype: DType) -> Ingested:
    runs = [_runs(array) for array in arrays]
    vector, valid = _join([_rows(values, dtype) for values, _ in runs], dtype)
    ends = np.concatenate([counts for _, counts in runs]).cumsum()
    validity = None if valid.all() else RunValues(valid, ends, BOOL)
    return Ingested(RunValues(fill_nulls(vector, valid, dtype), ends, dtype), validity)


def _ingest_codes(arrays: Sequence[pa.Array], dtype: DType) -> Ingested:
    used_values, used_counts, live_codes, all_valid = [], [], [], []
    for array in arrays:
        values, codes, valid = _codes(array, dtype)
        live = codes if valid.all() else codes[valid]
        # Only the values in use are kept, at a cost that follows the smaller of the two.
        if len(values) > len(live):
            used, live = np.unique(live, return_inverse=True)
            values = values.take(used)
        counts = np.bincount(live, minlength=len(values))
        used_values.append(vectors.compress(values, counts > 0))
        used_counts.append(counts)
        live_codes.append(live)
        all_valid.append(valid)
    valid = np.concatenate(all_valid)
    if not valid.any():
        return _all_null(len(valid), dtype)
    distinct, ranks = vectors.distinct(vectors.concatenate(used_values, dtype))
    counts = np.concatenate(used_counts)
    rank_of = np.zeros(len(counts), np.int32)
    rank_of[counts > 0] = ranks
    tables = np.split(rank_of, np.cumsum(list(map(len, used_counts))))
    codes = np.concatenate(
        [table.take(live) for table, live in zip(tables, live_codes, strict=False)]
    )
    if len(codes) < len(valid):
        codes = codes.take(np.maximum(valid.cumsum() - 1, 0))
    totals = np.bincount(rank_of, counts, len(distinct)).astype(np.int64)
    return Ingested(CodedValues(distinct, totals, codes, dtype), _validity(valid))


def _runs(array: pa.RunEndEncodedArray) -> tuple[pa.Array, NDArray]:
    """The values of the runs that the slice touches, and its rows in each."""
    first, count = array.find_physical_offset(), array.find_physical_length()
    ends = array.run_ends.slice(first, count).to_numpy().astype(np.int64) - array.offset
    return array.values.slice(first, count), np.diff(ends.clip(max=len(array)), prepend=0)


def _codes(array: pa.DictionaryArray, dtype: DType) -> tuple[Vector, NDArray, NDArray]:
    values, value_valid = _rows(array.dictionary, dtype)
    if len(values) == 0:
        values, value_valid = vectors.zeros(dtype, 1), np.zeros(1, bool)
    indices = array.indices
    # Codes under nulls may be anything.
    codes = (indices.fill_null(0) if indices.null_count else indices).to_numpy().astype(np.intp)
    valid = _valid(indices)
    return values, codes, valid if value_valid.all() else valid & value_valid.take(codes)


def _rows(array: pa.Array, dtype: DType) -> _Rows:
    if len(array) == 0:
        return _Rows(vectors.zeros(dtype, 0), np.zeros(0, bool))
    if pa.types.is_dictionary(array.type):
        values, codes, valid = _codes(array, dtype)
        return _Rows(values.take(codes), valid)
    if pa.types.is_run_end_encoded(array.type):
        run_values, counts = _runs(array)
        return _Rows(*(vectors.repeat(each, counts) for each in _rows(run_values, dtype)))
    if dtype is TEXT:
        vector = array.cast(pa.large_binary())
        # Values of one size need no offsets, so their nulls keep that size.
        size = array.type.byte_width if pa.types.is_fixed_size_binary(array.type) else 0
        vector = vector.fill_null(bytes(size)) if array.null_count else vector
    elif dtype is BOOL:
        vector = vectors.to_mask(array.fill_null(False))
    else:
        vector = vectors.from_storage(_stored(array, dtype))
    return _Rows(vector, _valid(array))


def _stored(array: pa.Array, dtype: DType) -> NDArray:
    return np.frombuffer(array.buffers()[1], dtype.storage, len(array), array.offset * dtype.size)


def _valid(array: pa.Array) -> NDArray:
    return vectors.to_mask(array.is_valid()) if array.null_count else np.ones(len(array), bool)


def _join(pieces: Sequence[_Rows], dtype: DType) -> _Rows:
    vector = vectors.concatenate([piece.vector for piece in pieces], dtype)
    return _Rows(vector, np.concatenate([piece.valid for piece in pieces]))


def _validity(valid: NDArray) -> Values | None:
    return None if valid.all() else Values(valid, BOOL)
