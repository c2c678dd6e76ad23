"""Puts columns end to end whose writers held one type in different ways."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column
from gpu_encodings.core.errors import foreign
from gpu_encodings.core.logical_types import Logical, has_kernels, is_ordered, logical
from gpu_encodings.encodings.arrow import carried, categories
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.execution import canonical
from gpu_encodings.execution.loading.appending import appended
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from gpu_encodings.execution.loading.partitioning import PARTITION_ROWS
from gpu_encodings.execution.loading.table_loader import load


def concatenated(
    columns: Sequence[AnyColumn], kind: pa.DataType, backend: Backend, label: str
) -> AnyColumn:
    """`kind` is their `common_type`, and `backend` is that of a load, as for `appended`."""
    if not has_kernels(kind):
        source = devices.whole(backend)
        return CarriedColumn(carried.joined([_cast(c, kind, source, label) for c in columns], kind))
    typed = [c if c.type == kind else _converted(c, kind, backend, label) for c in columns]
    alike = [column for column in typed if isinstance(column, Column)]
    assert len(alike) == len(columns)
    if is_ordered(kind):
        common = reduce(partial(categories.common, label=label), (c.logical for c in alike))
        alike = [_with_categories(column, common, backend, label) for column in alike]
    return appended(alike, backend, label)


def _converted(column: AnyColumn, kind: pa.DataType, backend: Backend, label: str) -> AnyColumn:
    if isinstance(column, Column) and not is_ordered(kind):
        old, new = column.logical, logical(kind)
        # Encodings know nothing of an integer's width, a string's layout or a zone's name.
        if (old.kind, old.unit) == (new.kind, new.unit):
            return _relabelled(column, new)
    return _loaded_again(column, ColumnLoader(label, kind, None, backend, trusts=True))


def _with_categories(column: Column, kind: Logical, backend: Backend, label: str) -> Column:
    own, common = column.logical.categories, kind.categories
    assert own is not None
    assert common is not None
    if own is common or own.ranks.items() <= common.ranks.items():
        return column if column.logical is kind else _relabelled(column, kind)
    loader = ColumnLoader(label, kind.arrow, None, backend, trusts=True)
    loader.note_type(kind)
    ranked = _loaded_again(column, loader)
    assert isinstance(ranked, Column)
    return ranked


def _relabelled(column: Column, kind: Logical) -> Column:
    return Column(kind, column.partitions, column.offset, column.length)


def _loaded_again(column: AnyColumn, loader: ColumnLoader) -> AnyColumn:
    def stretch(start: int) -> Stretch:
        rows = column.slice(start, min(PARTITION_ROWS, column.length - start))
        data = _cast(rows, loader.type, devices.whole(loader.backend), loader.label)
        return Stretch([data], rows.length)

    starts = range(0, max(column.length, 1), PARTITION_ROWS)
    (loaded,), _ = load([loader], map(stretch, starts), column.length)
    return loaded


def _cast(column: AnyColumn, kind: pa.DataType, backend: Backend, label: str) -> pa.ChunkedArray:
    data = column.data if isinstance(column, CarriedColumn) else canonical.to_arrow(column, backend)
    if data.type == kind:
        return data
    if data.type == pa.null():
        return pa.chunked_array([carried.nulls(len(data), kind)])
    with foreign(f"{label} cannot be cast from {data.type} to {kind}"):
        return data.cast(kind)
