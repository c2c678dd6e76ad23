"""What the commands that take files share: checking their arguments, and describing them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import gpu_encodings as ge
from gpu_encodings.api.describe import size
from gpu_encodings.cli.layout import count
from gpu_encodings.core.errors import FileError
from gpu_encodings.io.files.datasets import Dataset
from gpu_encodings.io.files.paths import locate
from gpu_encodings.io.files.pieces import versions
from gpu_encodings.io.storage.credentials import parse, redacted
from gpu_encodings.io.storage.locations import Location


def source_of(paths: Sequence[str]) -> str | Sequence[str]:
    """One path is not a list to `read`, which refuses a list of the files of a Delta table."""
    return paths[0] if len(paths) == 1 else paths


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


def column_names(source: str | Sequence[str], given: Sequence[str] | None) -> list[str] | None:
    """Commas part names, except in an argument that is itself a column's name."""
    if not given:
        return None
    known = Dataset(*locate(source), []).names
    names = []
    for argument in given:
        parts = [argument] if argument in known else argument.split(",")
        names += [part if part in known else part.strip() for part in parts]
    return list(dict.fromkeys(names))


def shape(table: ge.Table) -> str:
    return f"{count(len(table), 'row')} of {count(len(table.schema), 'column')}"


def on_disk(files: Sequence[Location]) -> str:
    nbytes = sum(version.size for version in versions(files))
    return f"{size(nbytes)} in {count(len(files), 'file')}"
