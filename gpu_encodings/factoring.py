"""A column as codes into one sorted list of its distinct values, whatever its partitions store.

No row is decoded: each partition keeps its own codes or runs, over a small table that translates
them. The result is worked out once for a column, and kept as long as the column is.
"""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpu_encodings import registry, vectors
from gpu_encodings.columns import AnyColumn, Column, Partition
from gpu_encodings.devices import Backend
from gpu_encodings.dtypes import Vector, narrowest_type
from gpu_encodings.encodings import plain
from gpu_encodings.logical import INT64

MAX_VALUES = 1 << 16
# Over all partitions, before duplicates are removed.
MAX_STORED = 1 << 21


class Factored(NamedTuple):
    codes: Column  # With the rows of the original, but not its validity.
    values: Vector


_known: WeakKeyDictionary[AnyColumn, Factored | None] = WeakKeyDictionary()


def factored(column: AnyColumn, backend: Backend) -> Factored | None:
    if column not in _known:
        _known[column] = _factor(column, backend) if isinstance(column, Column) else None
    return _known[column]


def _factor(column: Column, backend: Backend) -> Factored | None:
    factors = [found for part in column.partitions if (found := registry.factor(part.values))]
    stored = list(dict.fromkeys(node for node, _ in factors))
    lengths = [node.length for node in stored]
    if len(factors) < len(column.partitions) or not 0 < sum(lengths) <= MAX_STORED:
        return None
    dtype = column.logical.dtype
    pieces = [
        registry.decode(node.map_buffers(backend.download), 0, node.length) for node in stored
    ]
    joined = vectors.concatenate(pieces, dtype)
    if dtype.kind == "float":
        # Queries take -0.0 for 0.0, and every NaN for one.
        with np.errstate(invalid="ignore"):
            joined = np.where(joined != joined, np.nan, joined + 0.0).astype(dtype.host)
    values, codes = vectors.distinct(joined)
    if len(values) > MAX_VALUES:
        return None
    bounds, tables = (0, len(values) - 1), {}
    for node, own in zip(stored, np.split(codes, np.cumsum(lengths)[:-1]), strict=True):
        table = plain.from_vector(own, narrowest_type(bounds)).map_buffers(backend.upload)
        tables[node] = table, np.array_equal(own, np.arange(len(own)))
    partitions = [Partition(rebuild(*tables[node]), None, bounds) for node, rebuild in factors]
    return Factored(Column(INT64, partitions, column.offset, column.length), values)
