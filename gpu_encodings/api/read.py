"""`read`: files to a compressed table."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from numbers import Real
from typing import Any

import pyarrow as pa

from gpu_encodings.api.table_inputs import load_onto
from gpu_encodings.api.tables import Table
from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.core.columns import AnyColumn, CarriedColumn
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.core.logical_types import value_type
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading.column_loader import AS_GIVEN, ColumnLoader
from gpu_encodings.execution.loading.table_loader import load
from gpu_encodings.io.files import hive
from gpu_encodings.io.files.datasets import Dataset, Label
from gpu_encodings.io.files.encoded import EncodedFile
from gpu_encodings.io.files.parquet import device_reader as parquet_batches
from gpu_encodings.io.files.paths import Path, locate
from gpu_encodings.io.files.pieces import Piece, unchanged
from gpu_encodings.io.unlike_columns import concatenated


def read(
    path: Path | Sequence[Path],
    columns: Sequence[str] | None = None,
    device: str | None = None,
    memory_limit: int | None = None,
    *,
    filesystem: Any = None,
) -> Table:
    """Loads a file, a list or glob of files, or a folder, which may be Hive-partitioned
    or a Delta Lake table.

    A file may be Parquet, Arrow IPC, Feather, Vortex or a saved table. Its name does not matter.
    A path may be a URL, such as `s3://bucket/key`, or lie in a `filesystem` of pyarrow or fsspec.
    What does not fit in `memory_limit` bytes of GPU memory, by default those that are free, stays
    in host memory, where kernels read it.
    """
    columns = checked_columns(columns)
    limit = checked_limit(memory_limit)
    files, origin = locate(path, filesystem)
    with unchanged(files):
        dataset = Dataset(files, origin, columns)
        return load_pieces(dataset, list(dataset.pieces()), device, limit)


def checked_columns(columns: Sequence[str] | None) -> list[str] | None:
    if columns is not None and (isinstance(columns, str) or not isinstance(columns, Iterable)):
        raise InvalidTypeError(f"columns takes a list of names: pass [{columns!r}]")
    return None if columns is None else list(columns)


def checked_limit(limit: object) -> int | None:
    """`memory_limit` as whole bytes. It may be a float, since people write 20e9."""
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, Real):
        raise InvalidTypeError(f"memory_limit takes a number of bytes, such as 20e9, not {limit!r}")
    if not 0 <= float(limit) < math.inf:
        raise InvalidValueError(f"memory_limit must be 0 or more, and finite, not {limit!r}")
    return int(float(limit))


def load_pieces(
    dataset: Dataset,
    pieces: Sequence[Piece],
    device: str | None,
    limit: int | None,
    is_temporary: bool = False,
) -> Table:
    """Rows that are temporary serve one query, so they are loaded quickly and not small."""
    backend = devices.for_loading(devices.resolve(device), limit, is_temporary)
    if dataset.is_one_encoded_file:
        return _as_encoded(dataset, [0], backend, limit)
    if pieces and dataset.is_encoded and not is_temporary:
        return _as_encoded(dataset, [piece.file for piece in pieces], backend, limit)
    counts = [piece.rows for piece in pieces if piece.rows is not None]
    rows = sum(counts) if len(counts) == len(pieces) else None
    names = Counter(dataset.schema.names)
    encodings = {name: AS_GIVEN for name in names if is_temporary and names[name] == 1}
    # Left unfinished, its threads would last as long as the error's traceback.
    with closing(parquet_batches.stretches(dataset, pieces, backend)) as stretches:
        return Table(*load_onto(backend, dataset.schema, stretches, rows, encodings, True))


def _as_encoded(
    dataset: Dataset, files: Sequence[int], backend: Backend, limit: int | None
) -> Table:
    """Keeps the own encodings of the files at these places."""
    # A limit is charged for all that is loaded, so rows that may be encoded again wait on the host.
    worker = devices.CPU if len(files) > 1 and limit is not None else backend
    held, counts = zip(*(_file_columns(dataset, index, worker) for index in files), strict=True)
    fields = [field.with_type(value_type(field.type)) for field in dataset.schema]
    found: dict[Label, AnyColumn] = {}
    for label, field in dict(zip(dataset.labels, fields, strict=True)).items():
        # What is not shared is freed a column at a time.
        parts = (columns.pop(label) for columns in held)
        column = concatenated(list(parts), field.type, worker, f"column {field.name!r}")
        found[label] = devices.move(column, devices.whole(worker), backend)
    schema = pa.schema(fields, dataset.schema.metadata)
    backend, columns = devices.loaded(backend, [found[label] for label in dataset.labels])
    return Table(Batch(backend, tuple(schema.names), columns, sum(counts)), schema)


def _file_columns(
    dataset: Dataset, index: int, backend: Backend
) -> tuple[dict[Label, AnyColumn], int]:
    """Every column of the dataset in one file's rows, and their number."""
    file, stored = dataset.files[index], dataset.stored(index)
    assert isinstance(file, EncodedFile)
    columns, rows = file.columns(list(stored.values()), backend)
    found = dict(zip(stored, columns, strict=True))
    for label in dataset.keys.keys() & dataset.labels:
        value = dataset.keys[label].slice(index, 1)
        loader = ColumnLoader(f"column {label[0]!r}", hive.run_type(value), None, backend)
        stretches = [Stretch([hive.run(value, rows)], rows)] if rows else []
        (found[label],), _ = load([loader], stretches, rows)
    missing = CarriedColumn(pa.chunked_array([pa.nulls(rows)]))
    return {label: found.get(label, missing) for label in dataset.labels}, rows
