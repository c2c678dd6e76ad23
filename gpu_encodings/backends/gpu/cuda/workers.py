"""Child processes that run NVRTC.

NVRTC parses one source at a time in each process, and parsing is half of a quick build. So threads
alone make at most two of those at once, however many cores there are.
"""

from __future__ import annotations

import _thread
import marshal
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

_PROGRAM = Path(__file__).with_name("nvrtc_worker.py")


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", _PROGRAM, _library()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the query, and the next one can use this build.
        )
        # It ends by itself when idle, and would then stay a zombie until the next compilation.
        with suppress(RuntimeError):  # The process may have no more threads.
            _thread.start_new_thread(self._process.wait, ())

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def cubin(self, source: str, options: Sequence[bytes]) -> bytes | None:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests
        assert answers
        marshal.dump((source.encode(), list(options)), requests)
        requests.flush()
        built, cubin = marshal.load(answers)
        if built != source.encode():
            # A forked child has the same pipes, and may have flushed its copy of a request.
            raise ValueError("the answer is to another request")
        return bytes(cubin) if cubin else None

    def end(self) -> None:
        self._process.kill()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):  # A request may be left in its buffer.
                pipe.close()
        self._process.wait()


@cache
def _library() -> str:
    """The NVRTC that this process has loaded."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return str(load_nvidia_dynamic_lib("nvrtc").abs_path)


def _can_start() -> bool:
    """In a frozen or embedding application, `sys.executable` may be the application itself."""
    is_python = Path(sys.executable or "").name.startswith("python")
    return os.name == "posix" and is_python and _PROGRAM.is_file()


class Workers:
    """One starts whenever a source finds none idle, so callers limit how many there are."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._lock = threading.Lock()

    def cubin(self, source: str, options: Sequence[bytes]) -> bytes | None:
        """None if that fails for any reason. The caller's own NVRTC then builds it, or says why."""
        if not _can_start():
            return None
        worker = None
        try:
            worker = self._take_idle() or _Worker()
            cubin = worker.cubin(source, options)
        except Exception:
            if worker:
                worker.end()
            return None
        self._idle.append(worker)
        return cubin

    def _take_idle(self) -> _Worker | None:
        """The last to be used, so that those which are not needed run out of time."""
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).is_alive:
                    return worker
                worker.end()
        return None

    def end(self) -> None:
        while worker := self._take_idle():
            worker.end()
