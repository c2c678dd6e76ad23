"""Row selection for the types that have no kernels."""

from __future__ import annotations

import pyarrow as pa

from gpu_encodings.columns import CarriedColumn


def decoded(array: pa.Array) -> pa.Array:
    """The array without Arrow's own dictionary or run-end encoding on top."""
    if pa.types.is_dictionary(array.type):
        return _take(decoded(array.dictionary), array.indices)
    if pa.types.is_run_end_encoded(array.type):
        runs = pa.array(range(len(array.values)), pa.int64())
        rows = pa.RunEndEncodedArray.from_arrays(array.run_ends, runs)
        indices = pa.compute.run_end_decode(rows.slice(array.offset, len(array)))
        return _take(decoded(array.values), indices)
    return array


def take(column: CarriedColumn, rows: pa.ChunkedArray) -> CarriedColumn:
    """Takes rows that are known to exist."""
    return CarriedColumn(_take(column.data, rows))


def _take(data: pa.Array | pa.ChunkedArray, rows: pa.Array | pa.ChunkedArray) -> pa.Array:
    try:
        return data.take(rows)
    except pa.ArrowNotImplementedError:
        # pyarrow cannot take from views or runs inside nested types, but it can slice them.
        whole = data.combine_chunks() if isinstance(data, pa.ChunkedArray) else data
        null = pa.nulls(1, data.type)
        pieces = [null if row is None else whole.slice(row, 1) for row in rows.to_pylist()]
        taken = pa.concat_arrays([whole.slice(0, 0), *pieces])
        return pa.chunked_array([taken]) if isinstance(data, pa.ChunkedArray) else taken
