"""Reads Parquet files into a compressed table, a few partitions at a time."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import TypeAlias

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from gpu_encodings.errors import InvalidTypeError, InvalidValueError, MissingFileError
from gpu_encodings.plan.scopes import find_column
from gpu_encodings.tables import Table, from_batches

Path: TypeAlias = str | os.PathLike[str]
_BATCH_ROWS = 1 << 20


def read(
    path: Path | Sequence[Path], columns: Sequence[str] | None = None, device: str | None = None
) -> Table:
    """Loads a Parquet file, a list or glob of them, or a folder, which may be Hive-partitioned."""
    if columns is not None and (isinstance(columns, str) or not isinstance(columns, Iterable)):
        raise InvalidTypeError(f"columns takes a list of names: pass [{columns!r}]")
    files, root = _locate(path)
    try:
        dataset = _open(files, root)
        names = dataset.schema.names if columns is None else list(columns)
        fields = [dataset.schema.field(find_column(dataset.schema.names, name)) for name in names]
        _check_schemas(dataset, names if columns is not None else None)
    except (pa.ArrowException, OSError) as error:
        raise InvalidValueError(f"cannot read {path} as Parquet: {error}") from error
    schema = pa.schema(fields, dataset.schema.metadata)
    return from_batches(schema, _batches(dataset, names), {}, device)


def _locate(path: Path | Sequence[Path]) -> tuple[list[str], str]:
    """The files, and the folder below which names such as `year=2020` are columns."""
    patterns = [path] if isinstance(path, str | os.PathLike) else path
    if not isinstance(patterns, Sequence) or not all(
        isinstance(p, str | os.PathLike) for p in patterns
    ):
        raise InvalidTypeError(f"read takes a path or a list of paths, not {path!r}")
    if not patterns:
        raise MissingFileError("there is no file to read: the list of paths is empty")
    expanded = [os.path.expanduser(pattern) for pattern in patterns]
    files = [file for pattern in expanded for file in _files(pattern)]
    if patterns is path or not os.path.exists(expanded[0]):
        return files, ""
    named = os.path.abspath(expanded[0])
    return files, named if os.path.isdir(named) else os.path.dirname(named)


def _files(pattern: str) -> list[str]:
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    # Writers mark what is not data, such as _SUCCESS, with an underscore. `glob` skips dots itself.
    spelled = set(PurePath(pattern).parts)
    files = set()
    for match in matches:
        inside = glob.glob(os.path.join(glob.escape(match), "**"), recursive=True)
        for file in filter(os.path.isfile, [match, *inside]):
            if not any(part[0] == "_" and part not in spelled for part in PurePath(file).parts):
                files.add(os.path.abspath(file))
    if not files:
        raise MissingFileError(f"no file matches {pattern}")
    return sorted(files)


def _open(files: list[str], root: str) -> ds.Dataset:
    options = ds.FileSystemFactoryOptions(root, ds.HivePartitioning.discover())
    factory = ds.FileSystemDatasetFactory(LocalFileSystem(), files, ds.ParquetFileFormat(), options)
    stored, *_, from_paths = factory.inspect_schemas()
    # A column that the files hold is read from them: its type was only guessed from the path.
    keys = [key for key in from_paths if key.name not in stored.names]
    schema = pa.schema([*stored, *keys], stored.metadata)
    partitioning = ds.HivePartitioning(pa.schema(keys))
    return ds.dataset(files, schema, "parquet", partitioning=partitioning, partition_base_dir=root)


def _check_schemas(dataset: ds.Dataset, names: Sequence[str] | None) -> None:
    """Left alone, pyarrow would fit every file to the first one's schema without a word."""
    fragments = list(dataset.get_fragments())
    first, *others = [{f.name: f.type for f in each.physical_schema} for each in fragments]
    for fragment, types in zip(fragments[1:], others, strict=True):
        for name in first | types if names is None else names:
            if first.get(name) != types.get(name):
                raise InvalidValueError(
                    f"column {name!r} is {first.get(name, 'missing')} in {fragments[0].path} but "
                    f"{types.get(name, 'missing')} in {fragment.path}: read them separately"
                )


def _batches(dataset: ds.Dataset, names: list[str]) -> Iterator[pa.RecordBatch]:
    for fragment in dataset.get_fragments():
        try:
            yield from fragment.to_batches(dataset.schema, columns=names, batch_size=_BATCH_ROWS)
        except (pa.ArrowException, OSError) as error:
            raise InvalidValueError(f"cannot read {fragment.path} as Parquet: {error}") from error
