"""Compiled code on disk, in a folder that threads and processes share."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from gpu_encodings.contexts import contextmanager

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("GPU_ENCODINGS_CACHE_DIR") or Path(home) / "gpu_encodings")


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A path that can be renamed to `path`, in a folder that is removed when the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield Path(folder, path.name)


def cached(inputs: object, suffix: str, build: Callable[[], bytes]) -> bytes:
    """The `repr` of `inputs` must cover all that `build` depends on."""
    path = cache_folder() / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()}.{suffix}"
    # A cache that is missing, damaged or read-only costs a compilation and nothing else.
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[:-_DIGEST_BYTES]).digest() == stored[-_DIGEST_BYTES:]:
            return stored[:-_DIGEST_BYTES]
    code = build()
    with suppress(OSError), draft_of(path) as draft:
        draft.write_bytes(code + hashlib.sha256(code).digest())
        draft.replace(path)
    return code
