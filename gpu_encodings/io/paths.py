"""Finds the files that a path, a list, a glob or a folder means."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import TypeAlias

from gpu_encodings.errors import InvalidTypeError, MissingFileError
from gpu_encodings.io.pieces import naming

Path: TypeAlias = str | os.PathLike[str]

# `pathlib` turns the two slashes into one.
_URL = re.compile(r"[a-z][a-z0-9+]+:/", re.IGNORECASE)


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
    if not os.path.lexists(pattern) and _URL.match(pattern):
        raise MissingFileError(
            f"no file matches {pattern}: only local paths are read, so download it, or pass a "
            "pyarrow dataset's scanner().to_reader() to ge.table"
        )
    matches = [pattern] if _exists(pattern) else glob.glob(pattern, recursive=True)
    spelled = set(PurePath(pattern).parts)
    files = {
        os.path.abspath(file)
        for match in matches
        if not any(_is_marker(part) and part not in spelled for part in PurePath(match).parts)
        for file in _below(match)
    }
    if not files:
        raise MissingFileError(f"no file matches {pattern}")
    return sorted(files)


def _exists(path: str) -> bool:
    """`os.path.exists` would take a file in a locked folder to be missing."""
    with naming(path):
        try:
            os.lstat(path)
        except PermissionError:
            raise
        except (OSError, ValueError):
            return False
    return True


def _below(path: str) -> Iterator[str]:
    """Unlike `glob`, it never passes over a locked folder or a broken link, and so loses rows."""
    with naming(path):
        try:
            mode = os.stat(path).st_mode
        except FileNotFoundError:
            raise MissingFileError(f"no file is where the link {path} points") from None
        names = os.listdir(path) if stat.S_ISDIR(mode) else []
    if stat.S_ISREG(mode):
        yield path
    for name in names:
        if not name.startswith(".") and not _is_marker(name):
            yield from _below(os.path.join(path, name))


def _is_marker(name: str) -> bool:
    """How writers mark what is not data, such as _SUCCESS. A Hive key may start so too."""
    return (name.startswith("_") and "=" not in name) or name.endswith("_$folder$")
