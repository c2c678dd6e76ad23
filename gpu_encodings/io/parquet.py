"""Reads Parquet files into a compressed table, a few partitions at a time."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.dataset as ds

from gpu_encodings.errors import InvalidTypeError, InvalidValueError, MissingFileError
from gpu_encodings.plan.scopes import find_column
from gpu_encodings.tables import Table, from_batches

Path: TypeAlias = str | os.PathLike[str]
_BATCH_ROWS = 1 << 20


def read(
    path: Path | Sequence[Path], columns: Sequence[str] | None = None, device: str | None = None
) -> Table:
    """Loads a Parquet file, a list or glob of them, or a folder, which may be Hive-partitioned."""
    if isinstance(columns, str):
        raise InvalidTypeError(f"columns takes a list of names: pass [{columns!r}]")
    source = _locate(path)
    try:
        dataset = ds.dataset(source, format="parquet", partitioning="hive")
        _check_schemas(dataset, path)
        for name in columns or ():
            find_column(dataset.schema.names, name)
        names = dataset.schema.names if columns is None else list(columns)
        schema = pa.schema([dataset.schema.field(name) for name in names], dataset.schema.metadata)
    except (pa.ArrowException, OSError) as error:
        raise InvalidValueError(f"cannot read {path} as Parquet: {error}") from error
    return from_batches(schema, _batches(dataset, names), {}, device)


def _locate(path: Path | Sequence[Path]) -> str | list[str]:
    """A folder, or a list of files."""
    patterns = [path] if isinstance(path, str | os.PathLike) else path
    if not isinstance(patterns, Sequence) or not all(
        isinstance(p, str | os.PathLike) for p in patterns
    ):
        raise InvalidTypeError(f"read takes a path or a list of paths, not {path!r}")
    found: list[str] = []
    for pattern in map(os.path.expanduser, patterns):
        matches = (
            [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        )
        if not matches:
            raise MissingFileError(f"no file matches {pattern}")
        found += map(os.path.abspath, matches)
    return found[0] if len(found) == 1 and os.path.isdir(found[0]) else found


def _check_schemas(dataset: ds.Dataset, path: object) -> None:
    """Left alone, pyarrow would fit every file to the first one's schema without a word."""
    fragments = list(dataset.get_fragments())
    if not fragments:
        raise MissingFileError(f"there are no files in {path}")
    first, *others = [{f.name: f.type for f in each.physical_schema} for each in fragments]
    for fragment, types in zip(fragments[1:], others, strict=True):
        for name in first | types:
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
