"""Generated inputs are kept under `.cache/`, and made once however many processes ask for them."""

import contextlib
import fcntl
from pathlib import Path

from gpu_encodings.core.process.disk_cache import draft_of

FOLDER = Path(__file__).parent.parent / ".cache"


@contextlib.contextmanager
def alone_with(path):
    """Waits until no other thread or process is making this path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def once(name, write):
    """The path of a file or folder, which `write(path)` makes if it is not yet there."""
    path = FOLDER / name
    with alone_with(path):
        if not path.exists():
            with draft_of(path) as draft:
                write(draft)
                draft.rename(path)
    return path
