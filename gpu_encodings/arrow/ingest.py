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
from gpu_encodings.encodings.values import CodedValues, RunValues, Values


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
    if pa.types.is_run_end_encoded(arrays[0].type):
        return _ingest_runs(arrays, dtype)
    if pa.types.is_dictionary(arrays[0].type):
        return _ingest_codes(arrays, dtype)
    vector, valid = _join([_rows(array, dtype) for array in arrays], dtype)
    return Ingested(Values(_fill(vector, valid, dtype), dtype), _validity(valid))


def _ingest_runs(arrays: Sequence[pa.Array], dtype: DType) -> Ingested:
    runs = [_runs(array) for array in arrays]
    vector, valid = _join([_rows(values, dtype) for values, _ in runs], dtype)
    ends = np.concatenate([counts for _, counts in runs]).cumsum()
    validity = None if valid.all() else RunValues(valid, ends, BOOL)
    return Ingested(RunValues(_fill(vector, valid, dtype), ends, dtype), validity)


def _ingest_codes(arrays: Sequence[pa.Array], dtype: DType) -> Ingested:
    used_values, all_codes, all_valid, count = [], [], [], 0
    for array in arrays:
        values, codes, valid = _codes(array, dtype)
        live = codes[valid]
        # Only the values in use are kept, at a cost that follows the smaller of the two.
        if len(values) <= len(live):
            in_use = np.bincount(live, minlength=len(values)) > 0
            used, live = np.flatnonzero(in_use), (in_use.cumsum() - 1).take(live)
        else:
            used, live = np.unique(live, return_inverse=True)
        used_values.append(values.take(used))
        all_codes.append(live + count)
        all_valid.append(valid)
        count += len(used)
    codes, valid = np.concatenate(all_codes), np.concatenate(all_valid)
    if count == 0:
        return Ingested(Values(vectors.zeros(dtype, len(valid)), dtype), _validity(valid))
    if len(codes) < len(valid):
        codes = codes.take(np.maximum(valid.cumsum() - 1, 0))
    values = CodedValues(vectors.concatenate(used_values, dtype), codes, dtype)
    return Ingested(values, _validity(valid))


def _runs(array: pa.RunEndEncodedArray) -> tuple[pa.Array, NDArray]:
    """The values of the runs that the slice touches, and its rows in each."""
    first, count = array.find_physical_offset(), array.find_physical_length()
    ends = array.run_ends.slice(first, count).to_numpy().astype(np.int64) - array.offset
    return array.values.slice(first, count), np.diff(ends.clip(max=len(array)), prepend=0)


def _codes(array: pa.DictionaryArray, dtype: DType) -> tuple[Vector, NDArray, NDArray]:
    values, value_valid = _rows(array.dictionary, dtype)
    if len(values) == 0:
        values, value_valid = vectors.zeros(dtype, 1), np.zeros(1, bool)
    # Codes under nulls may be anything.
    codes = array.indices.fill_null(0).to_numpy().astype(np.intp)
    return values, codes, _valid(array.indices) & value_valid.take(codes)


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
        vector = vector.fill_null(b"") if array.null_count else vector
    elif dtype is BOOL:
        vector = vectors.to_mask(array.fill_null(False))
    else:
        stored = np.frombuffer(array.buffers()[1], dtype.storage, array.offset + len(array))
        vector = vectors.from_storage(stored[array.offset :])
    return _Rows(vector, _valid(array))


def _valid(array: pa.Array) -> NDArray:
    return vectors.to_mask(array.is_valid()) if array.null_count else np.ones(len(array), bool)


def _join(pieces: Sequence[_Rows], dtype: DType) -> _Rows:
    vector = vectors.concatenate([piece.vector for piece in pieces], dtype)
    return _Rows(vector, np.concatenate([piece.valid for piece in pieces]))


def _fill(vector: Vector, valid: NDArray, dtype: DType) -> Vector:
    # Null strings stay empty: a copy of a neighbour could be large.
    if dtype is TEXT or valid.all():
        return vector
    if not valid.any():
        return vectors.zeros(dtype, len(vector))
    return vector.compress(valid).take(np.maximum(valid.cumsum() - 1, 0))


def _validity(valid: NDArray) -> Values | None:
    return None if valid.all() else Values(valid, BOOL)
