"""A new kernel runs first as a quick build, while a thread makes the full one.

The source is the same, so the two take the same arguments and give the same answers. The thread
only compiles. It never calls CUDA, and whoever next launches the kernel loads what it made.
"""

from __future__ import annotations

import _thread
import atexit
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar

from gpu_encodings.backends.gpu.cuda import compiler
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.core.process.threads import Task, inherited, note_long_wait, thread_count

_is_hurried: ContextVar[bool] = inherited(ContextVar("is_hurried", default=True))


class _Builders:
    def __init__(self) -> None:
        self.unfinished: set[Task[bytes]] = set()
        self.is_exiting = False
        # The other cores are left to the quick builds that someone is waiting for.
        self._turns = threading.Semaphore(max(thread_count() // 2, 1))

    def start(self, source: str, architecture: str) -> Task[bytes]:
        task = Task[bytes]()
        try:
            # Unlike `Thread.start`, this takes no lock that Ctrl-C could leave held.
            _thread.start_new_thread(self._build, (task, source, architecture))
        except RuntimeError:  # The process may have no more threads.
            self._build(task, source, architecture)
        else:
            # Only now, since nothing would end a task whose thread Ctrl-C had kept from starting.
            self.unfinished.add(task)
        self.unfinished.difference_update([each for each in self.unfinished.copy() if each.ended])
        return task

    def _build(self, task: Task[bytes], source: str, architecture: str) -> None:
        try:
            with self._turns:
                if not self.is_exiting:
                    task.set_result(compiler.cubin(source, architecture))
        except Exception as error:
            task.set_exception(error)
        finally:
            task.ended.open()


_builders = _Builders()


def code(source: str, architecture: str) -> tuple[bytes, Task[bytes] | None]:
    """A cubin to run now, and if that is only the quick build, the task that makes the full one."""
    if (full := compiler.cached_cubin(source, architecture)) is not None:
        return full, None
    note_long_wait()
    if _is_hurried.get() and not _builders.is_exiting and compiler.has_quick_build(source):
        quick = compiler.compile_source(source, architecture, is_quick=True)
        return quick, _builders.start(source, architecture)
    return compiler.cubin(source, architecture), None


def wait_for_kernels() -> None:
    """Returns once every kernel that has been used is fully optimised. Call it before timing."""
    for task in _builders.unfinished.copy():
        task.ended.wait()


@contextmanager
def full_builds_only() -> Iterator[None]:
    token = _is_hurried.set(False)
    try:
        yield
    finally:
        _is_hurried.reset(token)


@atexit.register
def _finish() -> None:
    """Builds under way reach the cache, and NVRTC is not unloaded under them. No other begins."""
    _builders.is_exiting = True
    while True:
        try:
            return wait_for_kernels()
        except KeyboardInterrupt:
            continue


def _forget() -> None:
    """A forked child has none of its parent's threads."""
    global _builders
    _builders = _Builders()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
