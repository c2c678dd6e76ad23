"""This machine's files. pyarrow's own filesystem for them hides broken links and inodes."""

from __future__ import annotations

import errno
import os
import stat
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from gpu_encodings.io.storage.locations import Kind, Location, Version


@dataclass(frozen=True)
class LocalStore:
    is_remote: bool = False

    def name(self, path: str) -> str:
        return path

    def is_above_files(self, folder: str) -> bool:
        return False

    def kind(self, path: str) -> Kind:
        """Raises inside a locked folder, where `os.path.exists` would find a file missing."""
        try:
            mode = os.stat(path).st_mode
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return Kind.BROKEN_LINK if os.path.islink(path) else Kind.MISSING
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:  # As a glob may be.
                return Kind.MISSING
            raise
        if stat.S_ISDIR(mode):
            return Kind.FOLDER
        return Kind.FILE if stat.S_ISREG(mode) else Kind.OTHER

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def version(self, path: str) -> Version:
        status = os.stat(path)
        return Version(status.st_size, status.st_mtime_ns, status.st_ino)

    def open(self, path: str) -> pa.NativeFile:
        # A file that was mapped instead would end the process with SIGBUS if it shrank.
        return pa.OSFile(path)

    def open_buffered(self, path: str) -> pa.NativeFile:
        return self.open(path)


def local(path: str | os.PathLike[str]) -> Location:
    """The same file, by an absolute path without `.` or `..`."""
    found = ""
    for name in Path(path).absolute().parts:
        if name != os.pardir:
            found = os.path.join(found, name)
        else:
            # `link/..` is the folder that holds the link's target. `abspath` would drop both names.
            found = os.path.dirname(os.path.realpath(found) if os.path.islink(found) else found)
    return Location(LocalStore(), found)
