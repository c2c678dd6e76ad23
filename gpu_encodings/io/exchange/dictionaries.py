"""Turns an Arrow dictionary array on a GPU into ours, without moving or decoding its rows.

Arrow's values may repeat, be null and come in any order, and its codes under nulls may be anything.
The values are ranked on the host, and the codes become ranks on the GPU.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import Column, Partition
from gpu_encodings.core.dtypes import TEXT, NDArray
from gpu_encodings.core.errors import InvalidValueError, OutOfRangeError
from gpu_encodings.core.logical_types import INT64, logical
from gpu_encodings.encodings import plain
from gpu_encodings.encodings.arrow import carried, categories
from gpu_encodings.encodings.arrow.decoded import DecodedColumn
from gpu_encodings.encodings.arrow.ingest import ingest
from gpu_encodings.encodings.compress.coded import over_codes
from gpu_encodings.execution import canonical
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from gpu_encodings.execution.loading.table_loader import encode_again
from gpu_encodings.io.exchange import queries
from gpu_encodings.plan.expressions import col

_INT32 = logical(pa.int32())


def coded(codes: Column, values: Column, backend: Backend, label: str) -> Column:
    dtype = values.logical.dtype
    given, validity = ingest(canonical.to_arrow(values, backend), dtype)
    distinct, ranks = vectors.distinct(given.dense if values.length else vectors.zeros(dtype, 1))
    table = _table(ranks[: values.length], validity.dense if validity else None, backend)
    ranked = _ranked(table, codes, backend, label)
    # The loader gives each null row a neighbour's code.
    packed = encode_again(ColumnLoader(label, ranked.type, None, backend), ranked, backend)
    shared = plain.from_vector(distinct, dtype).map_buffers(backend.upload)
    bounds = (int(distinct[0]), int(distinct[-1])) if dtype.kind == "int" else None
    sizes = _table(vectors.text_sizes(distinct), None, backend) if dtype is TEXT else None
    partitions = []
    for part, start in zip(packed.partitions, packed.starts, strict=False):
        text_bytes = None
        if sizes:
            each = queries.take(backend, sizes, ranked.slice(start, part.values.length))
            text_bytes = queries.aggregate(backend, col("a").sum(), a=each) or 0
        node = over_codes(part.values, shared)
        partitions.append(
            Partition(node, part.validity, bounds, text_bytes=text_bytes, forced=True)
        )
    return Column(values.logical, partitions, 0, codes.length)


def ordered(codes: Column, values: Column, backend: Backend, label: str) -> Column:
    """An ordered dictionary's values keep their places, less those of nulls and repeats."""
    dictionary = carried.whole(canonical.to_arrow(values, backend))
    arrow = pa.dictionary(codes.type, dictionary.type, ordered=True)
    kind = categories.of_dictionary(arrow, dictionary, label)
    ranks = categories.ranks_of(dictionary, kind)
    valid = vectors.to_mask(ranks.is_valid()) if ranks.null_count else None
    table = _table(vectors.as_numpy(ranks.fill_null(0)), valid, backend)
    ranked = queries.compute(
        backend, col("a").cast(codes.type), a=_ranked(table, codes, backend, label)
    )
    column = Column(kind, ranked.partitions, ranked.offset, ranked.length)
    return encode_again(ColumnLoader(label, arrow, None, backend), column, backend)


def _ranked(table: Column, codes: Column, backend: Backend, label: str) -> Column:
    try:
        return queries.take(backend, table, codes)
    except OutOfRangeError:
        raise InvalidValueError(
            f"{label} has a code that is outside its dictionary of {table.length:,} values"
        ) from None


def _table(numbers: NDArray, valid: NDArray | None, backend: Backend) -> Column:
    bounds = 0, int(np.max(numbers, initial=0))
    kind = _INT32 if _INT32.dtype.holds(bounds) else INT64
    column: Column = DecodedColumn(kind, numbers, valid, bounds)
    return devices.move(column, CPU, backend)
