"""Finds the files that a path, a list, a glob or a folder means."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import TypeAlias

from gpu_encodings.errors import InvalidTypeError, MissingFileError

Path: TypeAlias = str | os.PathLike[str]


def locate(path: Path | Sequence[Path]) -> tuple[list[str], str]:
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
