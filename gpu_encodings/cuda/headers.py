"""How generated source names its headers, which may be the library's or an encoding package's."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path

from gpu_encodings.errors import InvalidValueError, MissingFileError


@cache
def include(header: str) -> str:
    """An absolute path is another package's. Its folder's digest makes caches see an edit."""
    path = Path(header)
    if not path.is_absolute():
        return f'#include "{header}"'
    if '"' in header or not header.isprintable():
        raise InvalidValueError(f"C++ cannot include {header!r}: move it to a plainer path")
    if not path.is_file():
        raise MissingFileError(f"the header {path} is missing: ship it as package data")
    contents = (each.read_bytes() for each in sorted({path, *path.parent.glob("*.cuh")}))
    return f'#include "{path.as_posix()}"  // {hashlib.sha256(b"".join(contents)).hexdigest()}'
