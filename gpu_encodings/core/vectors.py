"""Operations on decoded host values that NumPy and pyarrow lack, or spell differently."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.core.dtypes import I128, TEXT, DType, NDArray, Vector

_LOW_WORD = 2**64 - 1
_MAGNITUDE = np.int64(2**63 - 1)


def convert(vector: Vector, dtype: DType) -> Vector:
    """Converts to the host type of `dtype`. Integers wrap, as they do in a kernel."""
    if dtype is TEXT or vector.dtype == dtype.host:
        return vector
    if vector.dtype == object and dtype.kind == "int":
        vector = (vector & _LOW_WORD).astype(np.uint64)
    elif dtype is I128 and vector.dtype.kind in "bf":
        return np.frompyfunc(int, 1, 1)(vector)
    return vector.astype(dtype.host)


def wrap(vector: Vector, dtype: DType) -> Vector:
    """`convert`, for integers that may have left even 128 bits."""
    if dtype is I128 and vector.dtype == object:
        return (vector - I128.low) % 2**128 + I128.low
    return convert(vector, dtype)


def to_storage(vector: NDArray, dtype: DType) -> NDArray:
    if dtype is not I128:
        return np.ascontiguousarray(convert(vector, dtype))
    words = np.empty(len(vector), I128.storage)
    if vector.dtype == object:
        words["low"] = (vector & _LOW_WORD).astype(np.uint64)
        words["high"] = (vector >> 64 & _LOW_WORD).astype(np.uint64)
    else:
        words["low"] = vector
        words["high"] = np.where(vector < 0, -1, 0)
    return words


def from_storage(stored: NDArray) -> NDArray:
    if stored.dtype != I128.storage:
        return stored
    low: NDArray = stored["low"].astype(np.int64)
    if np.array_equal(low >> 63, stored["high"]):
        return low
    wide: NDArray = stored["high"].astype(object) << 64 | stored["low"].astype(object)
    return wide


def as_arrow(numbers: NDArray) -> pa.Array:
    """Wraps numbers for Arrow. `pa.array` is slower, and its first call imports pandas."""
    assert numbers.dtype.kind in "iuf"
    data = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, data])


def as_numpy(numbers: pa.Array) -> NDArray:
    """A view of numbers without nulls. `to_numpy` would import pandas too."""
    return np.from_dlpack(numbers)


def take(vector: Vector, rows: NDArray) -> Vector:
    if isinstance(vector, np.ndarray):
        return vector.take(rows)
    return pc.call_function("array_take", [vector, as_arrow(rows)])


def filled(value: object, dtype: DType, length: int = 1) -> Vector:
    if dtype is TEXT:
        assert isinstance(value, bytes)
        data = np.frombuffer(value * length, np.uint8)
        return text_vector(np.arange(length + 1) * len(value), data)
    return np.full(length, value, dtype.host)


def zeros(dtype: DType, length: int) -> Vector:
    return filled(b"" if dtype is TEXT else 0, dtype, length)


def concatenate(vectors: Sequence[Vector], dtype: DType) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    if dtype is TEXT:
        return pa.concat_arrays(vectors)
    # Left alone, NumPy would join int64 and uint64 as floats.
    if len({vector.dtype for vector in vectors}) > 1:
        vectors = [convert(vector, dtype) for vector in vectors]
    return np.concatenate(vectors)


def compress(vector: Vector, mask: NDArray) -> Vector:
    is_text = not isinstance(vector, np.ndarray)
    return take(vector, np.flatnonzero(mask)) if is_text else vector.compress(mask)


def repeat(vector: Vector, counts: NDArray) -> Vector:
    if isinstance(vector, np.ndarray):
        return vector.repeat(counts)
    return take(vector, np.arange(len(counts)).repeat(counts))


def look_up(table: NDArray, codes: NDArray) -> NDArray:
    """`table[codes]`, without the copy that NumPy makes of narrow codes."""
    return as_numpy(take(as_arrow(table), codes))


def packed(flags: NDArray) -> NDArray:
    """Booleans as a bitmap in 32-bit words, whose spare bits are clear."""
    bitmap = np.zeros(-(-len(flags) // 32), np.uint32)
    bitmap.view(np.uint8)[: -(-len(flags) // 8)] = np.packbits(flags, bitorder="little")
    return bitmap


def bits_as_arrow(bitmap: NDArray, length: int) -> pa.BooleanArray:
    """Arrow slices, counts and joins bits without unpacking them."""
    return pa.Array.from_buffers(pa.bool_(), length, [None, pa.py_buffer(bitmap)])


def unpacked(bitmap: NDArray, start: int, stop: int) -> NDArray:
    """Bits `start` to `stop` of one of Arrow's bitmaps, as booleans."""
    covered = bitmap.view(np.uint8)[start // 8 : -(-stop // 8)]
    return np.unpackbits(covered, bitorder="little")[start % 8 :][: stop - start].view(bool)


def to_mask(booleans: pa.Array | pa.ChunkedArray) -> NDArray:
    """Unpacks booleans without nulls to a byte each."""
    booleans = booleans.combine_chunks() if isinstance(booleans, pa.ChunkedArray) else booleans
    bitmap = np.frombuffer(booleans.buffers()[1] or b"", np.uint8)
    return unpacked(bitmap, booleans.offset, booleans.offset + len(booleans))


def bits(vector: NDArray) -> NDArray:
    """Floats as integers, so that they are equal only if every bit is."""
    return vector.view(f"u{vector.itemsize}") if vector.dtype.kind == "f" else vector


def differ(left: Vector, right: Vector) -> NDArray:
    if isinstance(left, np.ndarray):
        result: NDArray = bits(left) != bits(right)
        return result
    return to_mask(pc.not_equal(left, right))


def to_ordered(floats: NDArray) -> NDArray:
    """Integers that sort as the floats do, with every NaN equal and last, and -0.0 below 0.0."""
    with np.errstate(invalid="ignore"):
        keys = np.where(floats != floats, np.nan, floats.astype(np.float64)).view(np.int64)
    return keys ^ (keys >> 63 & _MAGNITUDE)


def from_ordered(keys: NDArray) -> NDArray:
    floats: NDArray = (keys ^ (keys >> 63 & _MAGNITUDE)).view(np.float64)
    return floats


def distinct(vector: Vector) -> tuple[Vector, NDArray]:
    """The values that differ in any bit, in the order that queries sort by, and each row's code."""
    if isinstance(vector, np.ndarray) and vector.dtype.kind in "bO":
        return np.unique(vector, return_inverse=True)
    is_text = not isinstance(vector, np.ndarray)
    encoded = pc.dictionary_encode(vector if is_text else as_arrow(bits(vector)))
    if is_text:
        values = encoded.dictionary
        order = as_numpy(pc.sort_indices(values))
    else:
        values = as_numpy(encoded.dictionary).view(vector.dtype)
        order = _float_order(values) if values.dtype.kind == "f" else np.argsort(values)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return take(values, order), ranks.take(as_numpy(encoded.indices))


def sort(numbers: NDArray) -> NDArray:
    """In the order that `distinct` gives."""
    return take(numbers, _float_order(numbers)) if numbers.dtype.kind == "f" else np.sort(numbers)


def _float_order(floats: NDArray) -> NDArray:
    return np.lexsort((bits(floats), to_ordered(floats)))


def text_buffers(vector: pa.LargeBinaryArray) -> tuple[NDArray, NDArray]:
    """Offsets from zero, and the bytes that they cover."""
    if len(vector) == 0:
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offsets, data = vector.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(vector) + 1, 8 * vector.offset)
    covered = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0] if offsets[0] else offsets, covered


def text_sizes(vector: pa.LargeBinaryArray) -> NDArray:
    return as_numpy(pc.binary_length(vector))


def from_strings(strings: Sequence[bytes]) -> pa.LargeBinaryArray:
    """The first call of `pa.array` would import pandas."""
    return text_vector(np.cumsum([0, *map(len, strings)]), b"".join(strings))


def text_vector(offsets: NDArray, data: NDArray | bytes) -> pa.LargeBinaryArray:
    buffers = [None, pa.py_buffer(offsets.astype(np.int64, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
