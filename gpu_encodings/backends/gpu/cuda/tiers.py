"""A new kernel runs first as a quick build, while a thread makes the full one.

The source is the same, so the two take the same arguments and give the same answers. Threads only
compile. They never call CUDA, and whoever next launches the kernel loads what they made.
"""

from __future__ import annotations

import _thread
import atexit
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from weakref import ref

from gpu_encodings.backends.gpu.cuda import compiler
from gpu_encodings.backends.gpu.cuda.workers import Workers
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.core.process.threads import Task, inherited, note_long_wait, thread_count

# So many quick builds are kept for a launch that may never come.
_MOST_EXPECTED = 256
# A build waits to enter this.
_Turn = AbstractContextManager[object]

_is_hurried: ContextVar[bool] = inherited(ContextVar("is_hurried", default=True))
# What this thread does while it waits for a quick build: it can `expect` the kernels that follow.
while_compiling: ContextVar[ref[Callable[[], None]] | None] = ContextVar("waiting", default=None)


class _Builders:
    def __init__(self) -> None:
        self.unfinished: set[Task[bytes]] = set()
        self.is_exiting = False
        self.workers = Workers()
        self.expected: dict[tuple[str, str], Task[bytes]] = {}  # By source and architecture.
        self.expected_turns = threading.Semaphore(thread_count())
        # The other cores are left to the quick builds that someone is waiting for.
        self.full_turns = threading.Semaphore(max(thread_count() // 2, 1))

    def start(self, build: Callable[[], bytes], turn: _Turn) -> Task[bytes]:
        task = Task[bytes]()
        try:
            # Unlike `Thread.start`, this takes no lock that Ctrl-C could leave held.
            _thread.start_new_thread(self._run, (task, build, turn))
        except RuntimeError:  # The process may have no more threads.
            self._run(task, build, nullcontext())
        else:
            # Only now, since nothing would end a task whose thread Ctrl-C had kept from starting.
            self.unfinished.add(task)
        self.unfinished.difference_update([each for each in self.unfinished.copy() if each.ended])
        return task

    def _run(self, task: Task[bytes], build: Callable[[], bytes], turn: _Turn) -> None:
        try:
            with turn:
                if not self.is_exiting:
                    task.set_result(build())
        except Exception as error:
            task.set_exception(error)
        finally:
            task.ended.open()


_builders = _Builders()


def code(source: str, architecture: str) -> tuple[bytes, Task[bytes] | None]:
    """A cubin to run now, and if that is only the quick build, the task that makes the full one."""
    if (full := compiler.cached_cubin(source, architecture)) is not None:
        return full, None
    build_fully = partial(compiler.cubin, source, architecture)
    if not _starts_quickly(source):
        note_long_wait()
        return build_fully(), None
    task = _quick_build(source, architecture, nullcontext())
    if (weak := while_compiling.get()) and (look_ahead := weak()):
        look_ahead()
    if not task.ended:
        note_long_wait()
    _builders.expected.pop((source, architecture), None)
    if quick := task.result():  # At exit a task ends without a result.
        return quick, _builders.start(build_fully, _builders.full_turns)
    return build_fully(), None


def expect(source: str, architecture: str) -> None:
    """Starts the quick build of a kernel that may soon be needed, once a core is free."""
    if _starts_quickly(source) and not compiler.cached_cubin(source, architecture):
        _quick_build(source, architecture, _builders.expected_turns)


def _starts_quickly(source: str) -> bool:
    return _is_hurried.get() and not _builders.is_exiting and compiler.has_quick_build(source)


def _quick_build(source: str, architecture: str, turn: _Turn) -> Task[bytes]:
    expected = _builders.expected
    if (task := expected.get((source, architecture))) is None:
        for oldest in list(expected)[:-_MOST_EXPECTED]:
            expected.pop(oldest, None)
        build = partial(compiler.quick_cubin, source, architecture, _builders.workers)
        task = expected[source, architecture] = _builders.start(build, turn)
    return task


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
            wait_for_kernels()
            return _builders.workers.end()
        except KeyboardInterrupt:
            continue


def _forget() -> None:
    """A forked child has none of its parent's threads, and must not use its workers."""
    global _builders
    _builders = _Builders()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
