"""Replaces a file all at once, by way of a hidden draft beside it.

A writer holds a lock on its draft, which the system releases however the process ends. So a draft
that nobody has locked was left by a killed writer, and the next write to that folder removes it.
"""

from __future__ import annotations

import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import pyarrow as pa

from gpu_encodings.core.errors import Error, FileError, InvalidTypeError
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.io.storage.credentials import parse, redacted

_NAME = ".gpu-encodings-{}.draft"
_TOKEN_BYTES = 8


def check_local(path: object, verb: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"{verb} takes a path, not {path!r}")
    if parse(os.fsdecode(path)):
        raise FileError(
            redacted(f"cannot {verb} to the URL {os.fsdecode(path)}") + ": name a local file"
        )


@contextmanager
def writing(path: str | os.PathLike[str], verb: str) -> Iterator[BinaryIO]:
    """`replacing`, for a path that a user gave, with errors that name it."""
    try:
        with replacing(os.path.realpath(os.path.expanduser(path))) as file:
            yield file
    except Error:
        raise
    except OSError as error:
        raise FileError(
            f"cannot {verb} to {path}: {error.strerror or error}. What was there is unchanged"
        ) from error
    except pa.ArrowException as error:
        raise InvalidTypeError(
            f"cannot {verb} to {path}: Arrow cannot write a column: {error}"
        ) from error


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError("it is a folder or a device, not a file")
    folder = os.path.dirname(path)
    _remove_abandoned(folder)
    with _locked_draft(folder) as file:
        with suppress(FileNotFoundError):
            shutil.copymode(path, file.name)
        yield file
        file.flush()
        os.fsync(file.fileno())
        os.replace(file.name, path)


@contextmanager
def _locked_draft(folder: str) -> Iterator[BinaryIO]:
    while True:
        draft = os.path.join(folder, _NAME.format(secrets.token_hex(_TOKEN_BYTES)))
        try:
            with open(draft, "xb") as file:
                # Where a file system has no locks, no other writer can claim the draft either.
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                # Another writer may have removed it in the moment before it was locked.
                if os.path.exists(draft):
                    yield file
                    return
        finally:
            with suppress(FileNotFoundError, NotADirectoryError):
                os.remove(draft)


def _remove_abandoned(folder: str) -> None:
    for name in glob.glob(_NAME.format("[0-9a-f]" * 2 * _TOKEN_BYTES), root_dir=folder):
        draft = os.path.join(folder, name)
        # A draft that is locked, gone or another user's is left alone.
        with suppress(OSError), open(draft, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.remove(draft)
