"""A column as codes into one sorted list of its distinct values, whatever its partitions store.

No row is decoded: each partition keeps its own codes or runs, over a small table that translates
them. The result is worked out once for a column, and kept as long as the column is.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpu_encodings.backends.devices import Backend
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import AnyColumn, Column, Partition
from gpu_encodings.core.dtypes import TEXT, NDArray, Vector, narrowest_type
from gpu_encodings.core.logical_types import INT64, Logical
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import plain, registry
from gpu_encodings.encodings.arrow.decoded import DecodedColumn
from gpu_encodings.encodings.compress.coded import over_codes

MAX_VALUES = 1 << 16
# Over all partitions, before duplicates are removed.
MAX_STORED = 1 << 21
_SHORT_ROWS = 1 << 12


class Factored(NamedTuple):
    codes: Column  # With the rows of the original, but not its validity.
    values: Vector
    logical: Logical
    uploaded: list[Column]  # What `column` gives, once it has been asked.
    is_limited: bool  # Whether the original has a `memory_limit`, which a kept copy would break.

    def column(self, backend: Backend) -> Column:
        """The values, on the device."""
        if self.uploaded:
            return self.uploaded[0]
        node = plain.from_vector(self.values, self.logical.dtype).map_buffers(backend.upload)
        column = Column(self.logical, [Partition(node, None, None)], 0, node.length)
        if not self.is_limited:
            self.uploaded.append(column)
        return column


_known: WeakKeyDictionary[Column, Factored | None] = WeakKeyDictionary()
_known_short: WeakKeyDictionary[Column, Factored | None] = WeakKeyDictionary()


def factored(column: AnyColumn, backend: Backend, is_joined: bool = False) -> Factored | None:
    """A join repeats the rows of its build side, so a short column there is a dictionary too."""
    if not isinstance(column, Column):
        return None
    if isinstance(column, DecodedColumn) and not column.logical.categories:
        return None
    if column not in _known:
        repeats = all(registry.factor(part.values) for part in column.partitions)
        is_factored = repeats or column.logical.categories
        # Of threads that work it out at once, all use the first one's.
        _known.setdefault(column, _factor(column, backend) if is_factored else None)
    if _known[column] or not (is_joined and _is_short_text(column)):
        return _known[column]
    if column not in _known_short:
        _known_short.setdefault(column, _factor(column, backend))
    return _known_short[column]


def _is_short_text(column: Column) -> bool:
    is_stored = all(part.loaded for part in column.partitions)
    is_short = column.logical.dtype is TEXT and column.starts[-1] <= _SHORT_ROWS
    return is_stored and is_short and not registry.expands(column.encodings)


def with_codes(found: Factored, codes: Column, logical: Logical, backend: Backend) -> Column:
    """A dictionary over a column's distinct values, from one partition of codes into them."""
    (part,), stored = codes.partitions, found.column(backend).partitions[0].values
    values = over_codes(part.values, stored)
    # The strings' total size is not known without a pass, and only estimates memory.
    size = values.length * stored.nbytes // len(found.values)
    partition = Partition(values, part.validity, None, text_bytes=size)
    result = Column(logical, [partition], codes.offset, codes.length)
    bare = Partition(part.values, None, (0, len(found.values) - 1))
    _known[result] = found._replace(codes=Column(INT64, [bare], codes.offset, codes.length))
    return result


def _factor(column: Column, backend: Backend) -> Factored | None:
    if categories := column.logical.categories:
        return _ranks(column, len(categories.ranks))
    if not 0 < sum(node.length for node in stored_nodes(column)) <= MAX_STORED:
        return None
    dtype, joined = column.logical.dtype, stored_values(column, backend)
    if dtype.kind == "float":
        # Queries take -0.0 for 0.0, and every NaN for one.
        with np.errstate(invalid="ignore"):
            joined = np.where(joined != joined, np.nan, joined + 0.0).astype(dtype.host)
    values, codes = vectors.distinct(joined)
    if len(values) > MAX_VALUES:
        return None
    partitions = recoded(column, backend, codes, len(values))
    coded = Column(INT64, partitions, column.offset, column.length)
    return Factored(coded, values, column.logical, [], column.room is not None)


def _ranks(column: Column, count: int) -> Factored | None:
    """The ranks of ordered categories are their own codes."""
    if not 0 < count <= MAX_VALUES or registry.expands(column.encodings):
        return None
    partitions = [replace(part, validity=None) for part in column.partitions]
    codes = Column(INT64, partitions, column.offset, column.length)
    ranks = np.arange(count, dtype=column.logical.dtype.host)
    return Factored(codes, ranks, column.logical, [], column.room is not None)


def _factors(part: Partition) -> registry.Factors:
    """A partition that repeats nothing stores each of its rows."""
    return registry.factor(part.values) or (part.values, lambda new, _: new)


def stored_nodes(column: Column) -> list[Node]:
    """Those whose values the rows repeat. One that partitions share is listed once."""
    return list(dict.fromkeys(_factors(part)[0] for part in column.partitions))


def stored_values(column: Column, backend: Backend) -> Vector:
    nodes = (node.map_buffers(backend.download) for node in stored_nodes(column))
    pieces = [registry.decode(node, 0, node.length) for node in nodes]
    return vectors.concatenate(pieces, column.logical.dtype)


def recoded(
    column: Column, backend: Backend, codes: NDArray, count: int, keep_nulls: bool = False
) -> list[Partition]:
    """The partitions with one of `codes`, which are below `count`, for each of `stored_values`."""
    stored, bounds, tables = stored_nodes(column), (0, max(count - 1, 0)), {}
    ends = np.cumsum([node.length for node in stored])
    for node, own in zip(stored, np.split(codes, ends[:-1]), strict=True):
        table = plain.from_vector(own, narrowest_type(bounds)).map_buffers(backend.upload)
        tables[node] = table, np.array_equal(own, np.arange(len(own)))
    return [
        Partition(rebuild(*tables[node]), part.validity if keep_nulls else None, bounds)
        for part in column.partitions
        for node, rebuild in [_factors(part)]
    ]
