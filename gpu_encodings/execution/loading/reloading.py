"""Loads rows that a query has computed, by way of the host."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain

import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.encodings import Plain
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.execution import canonical
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from gpu_encodings.execution.loading.table_loader import load


def from_arrow(
    backend: Backend, names: Sequence[str], columns: Sequence[pa.ChunkedArray], rows: int
) -> Batch:
    """Plain columns, for rows that are read once."""
    return _loaded(backend, names, [Stretch(columns, rows)], Plain, rows)


def gathered(batches: Iterable[Batch], backend: Backend, limit: int | None) -> Batch:
    """The rows of one or more batches, compressed, and spilled if they do not fit."""
    names: list[str] = []

    def stretch(batch: Batch) -> Stretch:
        names[:] = batch.names
        return Stretch(to_arrow(batch), batch.length)

    return _loaded(backend, names, map(stretch, batches), None, None, limit)


def joined(
    backend: Backend, names: Sequence[str], stretches: Iterable[Stretch], limit: int | None
) -> Batch:
    """Plain columns of one or more stretches, spilled if they do not fit."""
    return _loaded(backend, names, stretches, Plain, None, limit)


def to_arrow(batch: Batch) -> list[pa.ChunkedArray]:
    return [canonical.to_arrow(each, batch.backend) for each in batch.columns]


def _loaded(
    backend: Backend,
    names: Sequence[str],
    stretches: Iterable[Stretch],
    encoding: type[Plain] | None,
    rows: int | None,
    limit: int | None = None,
) -> Batch:
    stretches = iter(stretches)
    first, backend = next(stretches), devices.for_loading(backend, limit)
    loaders = [
        ColumnLoader(f"column {name!r}", data.type, encoding, backend, trusts=True)
        for name, data in zip(names, first.columns, strict=True)
    ]
    columns, length = load(loaders, chain([first], stretches), rows)
    backend, columns = devices.loaded(backend, columns)
    return Batch(backend, tuple(names), columns, length)
