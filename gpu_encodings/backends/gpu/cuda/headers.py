"""The headers that generated source includes: the library's, or an encoding package's."""

from __future__ import annotations

import hashlib
import re
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path

from gpu_encodings.core.errors import InvalidValueError, MissingFileError

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<](.+?)[">]', re.MULTILINE)


@cache
def header_folder() -> Path:
    return Path(str(files("gpu_encodings") / "kernels"))


@cache
def include(header: str) -> str:
    """An absolute path is another package's."""
    path = Path(header)
    if not path.is_absolute():
        return f'#include "{header}"'
    if '"' in header or not header.isprintable():
        raise InvalidValueError(f"C++ cannot include {header!r}: move it to a plainer path")
    if not path.is_file():
        raise MissingFileError(f"the header {path} is missing: ship it as package data")
    return f'#include "{path.as_posix()}"'


def included(source: str, folder: Path | None = None) -> dict[Path, str]:
    """The text of each header that `source` includes, at any depth, whatever `#if` surrounds it.

    As in C++, a name is looked for beside the file that includes it, then among the library's.
    """
    found: dict[Path, str] = {}

    def visit(text: str, beside: Path) -> None:
        for name in _names_included(text):
            path = _find(name, beside)
            if path and path not in found:
                found[path] = _text(path)
                visit(found[path], path.parent)

    visit(source, folder or header_folder())
    return found


def digest(source: str, folder: Path | None = None) -> bytes:
    """For a cache's key: only an edit to a header that `source` includes changes it."""
    return hashlib.sha256("\0".join(included(source, folder).values()).encode()).digest()


@lru_cache(maxsize=256)
def _names_included(text: str) -> list[str]:
    return _INCLUDE.findall(text)


@cache
def _find(name: str, beside: Path) -> Path | None:
    candidates = beside / name, header_folder() / name
    return next((each.resolve() for each in candidates if each.is_file()), None)


def _text(header: Path) -> str:
    """Read anew, as the compiler reads it, or edited code would be cached under the old key."""
    return header.read_text("latin-1")  # Any bytes are valid in it.
