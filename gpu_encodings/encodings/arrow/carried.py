"""Row selection for the types that have no kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import pyarrow as pa

from gpu_encodings.core.columns import CarriedColumn
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.extension_categories import wrapped
from gpu_encodings.core.logical_types import has_categories, has_kernels, is_same_type, value_type
from gpu_encodings.encodings.arrow import sharing


def joined(pieces: Sequence[pa.ChunkedArray], kind: pa.DataType) -> pa.ChunkedArray:
    """Goes through tables, since pyarrow 25 has no class for a chunk of some intervals."""
    pieces = [_with_metadata_of(kind, each) for each in pieces]
    if len(pieces) == 1:
        data = pieces[0]
    else:
        tables = (pa.table([each], [""]) for each in (pa.chunked_array([], kind), *pieces))
        data = pa.concat_tables(tables)[0]
    if has_kernels(kind) or not has_categories(kind):
        return data
    if pa.types.is_dictionary(kind):
        return _in_one_order(data)
    return pa.chunked_array(map(kind.wrap_array, _in_one_order(storage(data)).chunks), kind)


def _with_metadata_of(kind: pa.DataType, data: pa.ChunkedArray) -> pa.ChunkedArray:
    if data.type != kind or is_same_type(data.type, kind):
        return data
    return pa.chunked_array([chunk.view(kind) for chunk in data.chunks], kind)


def storage(data: pa.ChunkedArray) -> pa.ChunkedArray:
    """The rows of an extension type, without it."""
    return pa.chunked_array([chunk.storage for chunk in data.chunks], data.type.storage_type)


def leaves(data: pa.Array | pa.ChunkedArray) -> Iterator[pa.Array]:
    """The arrays of values, at any depth of lists, maps, structs, dictionaries and extensions."""
    if isinstance(data, pa.ChunkedArray):
        children = data.chunks
    elif isinstance(data, pa.ExtensionArray):
        children = [data.storage]
    elif isinstance(data, pa.StructArray):
        children = data.flatten()
    elif isinstance(data, pa.DictionaryArray):
        children = [data.dictionary]
    elif data.type.num_fields and hasattr(data, "values"):
        children = [data.values]
    else:
        yield data
        return
    for child in children:
        yield from leaves(child)


def _in_one_order(data: pa.ChunkedArray) -> pa.ChunkedArray:
    """Gives every chunk the longest dictionary. pyarrow would merge them in any order, or fail."""
    dictionaries = sharing.distinct(chunk.dictionary for chunk in data.chunks)
    if all(each == dictionaries[0] for each in dictionaries[1:]):
        return data
    longest = max(dictionaries, key=len)
    ranks = {key: rank for rank, key in enumerate(_keys(longest))}
    places = {}
    for dictionary in dictionaries:
        own = [ranks.get(key, -1) for key in _keys(dictionary)]
        if dictionary == longest:
            own = list(range(len(longest)))
        elif any(rank >= following for rank, following in pairwise([-1, *own])):
            raise InvalidValueError(
                f"a column of {data.type} has other ordered categories in one part than in "
                "another: give every part the same categories, or cast them to their values"
            )
        places[sharing.identity(dictionary)] = pa.array(own, data.type.index_type)
    codes = (places[sharing.identity(each.dictionary)].take(each.indices) for each in data.chunks)
    return pa.chunked_array(
        pa.DictionaryArray.from_arrays(each, longest, ordered=True) for each in codes
    )


def _keys(values: pa.Array) -> list[pa.Scalar]:
    return list(getattr(values, "storage", values))


def nulls(length: int, kind: pa.DataType) -> pa.Array:
    """pyarrow's own are invalid if runs are nested in the type, so each child is built apart."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(nulls(length, kind.storage_type))
    if pa.types.is_dictionary(kind):
        codes, values = pa.nulls(length, kind.index_type), nulls(0, kind.value_type)
        return pa.DictionaryArray.from_arrays(codes, values, ordered=kind.ordered)
    rows = pa.nulls(length, kind)
    if not kind.num_fields:
        return rows
    if pa.types.is_run_end_encoded(kind):
        children = [rows.run_ends, nulls(len(rows.values), kind.value_type)]
        return pa.Array.from_buffers(kind, length, [None], children=children)
    own = [rows.values] if hasattr(rows, "values") else map(rows.field, range(kind.num_fields))
    children = [nulls(len(child), child.type) for child in own]
    return pa.Array.from_buffers(
        kind, length, rows.buffers()[: kind.num_buffers], children=children
    )


def whole(data: pa.ChunkedArray) -> pa.Array:
    """One array. pyarrow's own way copies a lone chunk, and cannot build every empty type."""
    if data.num_chunks == 0:
        return nulls(0, data.type)
    return data.chunk(0) if data.num_chunks == 1 else data.combine_chunks()


def decoded(data: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without Arrow's own dictionary or run-end encoding on top."""
    kind = value_type(data.type)
    return data if kind == data.type else pa.chunked_array(map(_decoded, data.chunks), kind)


def _decoded(array: pa.Array) -> pa.Array:
    if has_categories(array.type):
        return array if value_type(array.type) == array.type else wrapped(array)
    if pa.types.is_dictionary(array.type):
        return take_rows(_decoded(array.dictionary), array.indices)
    if pa.types.is_run_end_encoded(array.type):
        runs = pa.array(range(len(array.values)), pa.int64())
        rows = pa.RunEndEncodedArray.from_arrays(array.run_ends, runs)
        indices = pa.compute.run_end_decode(rows.slice(array.offset, len(array)))
        return take_rows(_decoded(array.values), indices)
    return array


def take(column: CarriedColumn, rows: pa.ChunkedArray) -> CarriedColumn:
    """Takes rows that are known to exist."""
    return CarriedColumn(take_rows(column.data, rows))


def take_rows(data: pa.Array | pa.ChunkedArray, rows: pa.Array | pa.ChunkedArray) -> pa.Array:
    try:
        return data.take(rows)
    except pa.ArrowNotImplementedError:
        # pyarrow cannot take from views or runs inside nested types, but it can slice them.
        source = whole(data) if isinstance(data, pa.ChunkedArray) else data
        null = nulls(1, data.type)
        pieces = [null if row is None else source.slice(row, 1) for row in rows.to_pylist()]
        taken = pa.concat_arrays([source.slice(0, 0), *pieces])
        return pa.chunked_array([taken]) if isinstance(data, pa.ChunkedArray) else taken
