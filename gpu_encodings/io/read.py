"""`read`: files to a compressed table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pyarrow as pa

from gpu_encodings import devices
from gpu_encodings.arrow.stretches import Stretch
from gpu_encodings.devices import Backend
from gpu_encodings.errors import InvalidTypeError
from gpu_encodings.execute import Batch
from gpu_encodings.io import hive
from gpu_encodings.io.datasets import Dataset
from gpu_encodings.io.encoded import EncodedFile
from gpu_encodings.io.paths import Path, locate
from gpu_encodings.io.pieces import read_ahead, unchanged
from gpu_encodings.load import load
from gpu_encodings.loaders import ColumnLoader
from gpu_encodings.logical import value_type
from gpu_encodings.tables import Table, from_stretches


def read(
    path: Path | Sequence[Path], columns: Sequence[str] | None = None, device: str | None = None
) -> Table:
    """Loads a file, a list or glob of files, or a folder, which may be Hive-partitioned.

    A file may be Parquet, Arrow IPC, Feather, Vortex or a saved table. Its name does not matter.
    """
    if columns is not None and (isinstance(columns, str) or not isinstance(columns, Iterable)):
        raise InvalidTypeError(f"columns takes a list of names: pass [{columns!r}]")
    files, root = locate(path)
    with unchanged(files):
        return _load(Dataset(files, root, columns), device)


def _load(dataset: Dataset, device: str | None) -> Table:
    first, *others = dataset.files
    if isinstance(first, EncodedFile) and not others:
        return _as_encoded(dataset, first, devices.resolve(device))
    pieces = list(dataset.pieces())
    counts = [piece.rows for piece in pieces if piece.rows is not None]
    rows = sum(counts) if len(counts) == len(pieces) else None
    return from_stretches(dataset.schema, read_ahead(pieces), rows, {}, device, validated=True)


def _as_encoded(dataset: Dataset, file: EncodedFile, backend: Backend) -> Table:
    """Keeps the file's own encodings."""
    stored = dataset.stored(0)
    columns, rows = file.columns(list(stored.values()), backend)
    found = dict(zip(stored, columns, strict=True))
    for label in dataset.keys.keys() & dataset.labels:
        value = dataset.keys[label]
        loader = ColumnLoader(f"column {label[0]!r}", hive.run_type(value), None, backend)
        stretches = [Stretch([hive.run(value, rows)], rows)] if rows else []
        (found[label],), _ = load([loader], stretches, rows)
    fields = [field.with_type(value_type(field.type)) for field in dataset.schema]
    schema = pa.schema(fields, dataset.schema.metadata)
    return Table(
        Batch(backend, tuple(schema.names), [*map(found.__getitem__, dataset.labels)], rows), schema
    )
