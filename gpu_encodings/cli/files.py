"""`info` and `compress`."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import gpu_encodings as ge
from gpu_encodings.api import describe
from gpu_encodings.api.describe import size
from gpu_encodings.cli.layout import count, grid, ratio, say, terminal_width
from gpu_encodings.core.errors import FileError, InvalidValueError
from gpu_encodings.io.files.datasets import Dataset
from gpu_encodings.io.files.encoded import EncodedFile
from gpu_encodings.io.files.formats import open_file
from gpu_encodings.io.files.parquet import chunk_plans as parquet_chunks
from gpu_encodings.io.files.paths import locate
from gpu_encodings.io.files.pieces import versions
from gpu_encodings.io.saved.suffixes import promised_format
from gpu_encodings.io.storage.addresses import resolve
from gpu_encodings.io.storage.credentials import parse, redacted
from gpu_encodings.io.storage.locations import Location


def source_of(paths: Sequence[str]) -> str | Sequence[str]:
    """One path is not a list to `read`, which refuses a list of the files of a Delta table."""
    return paths[0] if len(paths) == 1 else paths


def info(paths: Sequence[str], columns: Sequence[str] | None, tree: bool, device: str) -> None:
    source = source_of(paths)
    (files, origin), names = locate(source), _names(source, columns)
    table = ge.read(source, names, device)
    is_stored = len(files) == 1 and isinstance(open_file(files[0]), EncodedFile)
    say(
        f"{_shape(table)}; {_on_disk(files)}",
        f"Encodings {'as stored' if is_stored else 'that would be chosen'}:",
        "",
    )
    if tree:
        for name, column in zip(table, table._batch.columns, strict=True):
            heading, *nodes = describe.tree(column).split("\n")
            say(f"{name}: {heading}", *(f"  {node}" for node in nodes))
    else:
        say(*_sizes(table))
    dataset = Dataset(files, origin, names)
    if decoders := parquet_chunks.decoders(dataset, dataset.pieces()):
        width = terminal_width() or sys.maxsize
        lines = (textwrap.wrap(f"  {each}", width, subsequent_indent="    ") for each in decoders)
        say("", "On the CPU, pyarrow decodes Parquet. On a GPU:", *chain.from_iterable(lines))


def _sizes(table: ge.Table) -> list[str]:
    """A line for each column, and their total."""
    columns = table.describe().to_pylist()
    total = {key: sum(column[key] for column in columns) for key in ("arrow_bytes", "bytes")}
    columns.append({"column": "total", "type": "", "tree": "", **total})
    rows = [["column", "type", "Arrow", "compressed", "ratio", "encodings"]]
    for each in columns:
        plain, encoded = each["arrow_bytes"], each["bytes"]
        sizes = size(plain), size(encoded), ratio(plain, encoded)
        rows.append([each["column"], each["type"], *sizes, each["tree"]])
    return grid(rows, right=(2, 3, 4), width=terminal_width())


def compress(
    source: str, target: str, columns: Sequence[str] | None, force: bool, device: str | None
) -> None:
    files, _ = locate(source)
    path = checked_target(target, files)
    (folder,) = resolve([source], None)
    is_inside = Path(os.path.realpath(folder.path)) in Path(os.path.realpath(path)).parents
    if is_inside and not folder.store.is_remote:
        raise FileError(f"{target} would become part of the input {source}: save it elsewhere")
    if path.exists() and not path.is_file():
        raise FileError(f"cannot save to {target}: it is not a regular file")
    if promised_format(path):
        raise InvalidValueError(
            f"compress writes a saved table, not a {path.suffix} file: end OUT in .arrow. For "
            'Parquet, CSV or JSON, run gpu-encodings sql "from t" t=IN --output OUT'
        )
    # A glob that the shell expands to two inputs looks just like IN and OUT.
    if path.exists() and not force:
        raise FileError(f"{target} exists: pass --force to replace it")
    table = ge.read(source, _names(source, columns), device)
    table.save(path)
    plain = sum(table.describe()["arrow_bytes"].to_pylist())
    saved = path.stat().st_size
    say(
        f"Saved {_shape(table)} to {target}",
        f"{size(saved)}, from {size(plain)} in Arrow ({ratio(plain, saved)}) and {_on_disk(files)}",
    )


def checked_target(target: str, inputs: Sequence[Location]) -> Path:
    """Refuses a place that cannot or must not be written, before the work and not after it."""
    if parse(target):
        raise FileError(f"cannot write to the URL {redacted(target)}: name a local file")
    path = Path(os.path.expanduser(target))
    if path.is_dir() or target.endswith(os.sep):
        raise FileError(f"cannot write to the folder {target}: name a file")
    if not path.parent.is_dir():
        raise FileError(f"cannot write {target}: there is no folder {path.parent}")
    local_inputs = (file.path for file in inputs if not file.store.is_remote)
    if path.exists() and any(map(path.samefile, local_inputs)):
        raise FileError(f"{target} is an input: write to another file")
    return path


def _names(source: str | Sequence[str], given: Sequence[str] | None) -> list[str] | None:
    """Commas part names, except in an argument that is itself a column's name."""
    if not given:
        return None
    known = Dataset(*locate(source), []).names
    parts = (part for each in given for part in ([each] if each in known else each.split(",")))
    return list(dict.fromkeys(part if part in known else part.strip() for part in parts))


def _shape(table: ge.Table) -> str:
    return f"{count(len(table), 'row')} of {count(len(table.schema), 'column')}"


def _on_disk(files: Sequence[Location]) -> str:
    nbytes = sum(version.size for version in versions(files))
    return f"{size(nbytes)} in {count(len(files), 'file')}"
