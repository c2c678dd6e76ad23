"""Host parallelism. NumPy and pyarrow release the interpreter lock, so threads are enough.

The standard library's pools are not used. Their locks, and that of `Thread.start`, are taken in
Python code, where Ctrl-C can leave one held and the process unable to exit. From Python 3.14 a
`with` statement can too, so here the thread that owns a pool never holds a lock.
"""

from __future__ import annotations

import _thread
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar, cast
from weakref import ref

import pyarrow as pa

from gpu_encodings.core.process.contexts import contextmanager

Item = TypeVar("Item")
Result = TypeVar("Result")
# Called on the thread that makes a pool. What it returns is called on the pool's threads.
Lender = Callable[[], Callable[[], object]]

# Not the whole context: the caller's NumPy error state and decimal precision are not for our work.
_inherited: list[ContextVar[Any]] = []
# The pool that this thread belongs to, after those whose work made it.
_pools: ContextVar[tuple[Pool, ...]] = ContextVar("pools", default=())
# Whether a long wait would hold up later items of `map_in_turn`.
_has_other_work = ContextVar("has_other_work", default=False)


def inherited(variable: ContextVar[Item]) -> ContextVar[Item]:
    """Makes the threads of a pool see the value that the variable had when the pool was made."""
    _inherited.append(variable)
    return variable


def check_not_stopped() -> None:
    """Long work calls this between its steps, to end soon after its pool has."""
    for pool in _pools.get():
        if pool.is_stopped:
            raise CancelledError


def drained(items: deque[Item]) -> Iterator[Item]:
    """Takes the items that no other thread has, until none is left or the pool has stopped."""
    while True:
        check_not_stopped()
        try:
            item = items.popleft()
        except IndexError:
            return
        yield item


class _Latch:
    """A `threading.Event` that takes no lock in Python code."""

    def __init__(self) -> None:
        self._is_open = False
        self._waiting: list[SimpleQueue[None]] = []

    def __bool__(self) -> bool:
        return self._is_open

    def open(self) -> None:
        self._is_open = True
        for waiter in self._waiting:
            waiter.put(None)

    def wait(self) -> None:
        self._waiting.append(waiter := SimpleQueue[None]())
        if not self._is_open:
            waiter.get()


class Task(Future[Result]):
    def __init__(self) -> None:
        super().__init__()
        self.ended = _Latch()

    def result(self, timeout: float | None = None) -> Result:
        assert timeout is None
        self.ended.wait()
        if self._exception is not None:
            raise self._exception
        return cast(Result, self._result)

    def forget(self) -> None:
        self._result = self._exception = None


class Pool:
    """Runs tasks on up to `threads` workers, which start as needed. `worker_pool` makes one."""

    def __init__(self, threads: int, lenders: Iterable[Lender]) -> None:
        self.is_stopped = False
        self._threads = threads
        self._values = [(variable, variable.get()) for variable in (*_inherited, _pools)]
        self._borrowers = [lend() for lend in lenders] if threads else []
        self._tasks: list[ref[Task[Any]]] = []
        self._jobs = SimpleQueue[Callable[[], None] | None]()
        self._wanted = SimpleQueue[bool]()  # True for each worker, then False.
        self._workers: list[threading.Thread] = []
        self._has_starter = False
        self._started = _Latch()

    def submit(
        self,
        function: Callable[..., Result],
        *args: object,
        finished: SimpleQueue[Task[Result]] | None = None,
    ) -> Task[Result]:
        """Tasks begin in order. Each is put in `finished` when it ends."""
        task = Task[Result]()
        self._tasks.append(ref(task))
        job = partial(self._run, task, partial(function, *args), finished)
        if not self._threads:
            context = Context()
            context.run(self._inherit)
            context.run(job)
            return task
        self._jobs.put(job)
        if len(self._tasks) <= self._threads:
            self._wanted.put(True)
        return task

    def _run(
        self, task: Task[Any], call: Callable[[], object], finished: SimpleQueue[Any] | None
    ) -> None:
        try:
            check_not_stopped()
            for borrow in self._borrowers:
                borrow()
            result = call()
        except BaseException as error:
            # Nobody waits for a stopped pool's task, and the traceback would hold it in a cycle.
            task.set_exception(error.with_traceback(None) if self.is_stopped else error)
        else:
            task.set_result(result)
        task.ended.open()
        if finished:
            finished.put(task)

    def _inherit(self) -> None:
        for variable, value in self._values:
            variable.set(value)
        _pools.set((*_pools.get(), self))

    def _work(self) -> None:
        self._inherit()
        while job := self._jobs.get():
            job()
            del job  # Its arguments and result may be large.
        self._jobs.put(None)

    def start_workers(self) -> None:
        """Runs on a thread of its own, which no signal interrupts."""
        self._has_starter = True  # If `stop` misses this, `is_stopped` is already set.
        try:
            with suppress(RuntimeError):  # The process may have no more threads.
                while self._wanted.get() and not self.is_stopped:
                    worker = threading.Thread(target=self._work, name="gpu_encodings", daemon=True)
                    worker.start()
                    self._workers.append(worker)
            if not (self._workers or self.is_stopped):
                self._work()
        finally:
            self._started.open()

    def close(self) -> None:
        """After the last `submit`, lets each worker end as soon as it finds no task."""
        self._jobs.put(None)

    def stop(self) -> None:
        self.is_stopped = True
        self._jobs.put(None)
        self._wanted.put(False)
        if sys.is_finalizing():
            return  # The workers will never run again.
        if self in _pools.get():
            # The cycle collector has closed the owner's generator on a thread that works for this
            # pool, which would wait for itself.
            return
        if self._has_starter:
            self._started.wait()
        for worker in self._workers:
            worker.join()
        self._jobs = SimpleQueue()  # If no worker had started, it still held the jobs.

    def forget(self) -> None:
        for weak in self._tasks:
            if task := weak():
                task.forget()


def thread_count() -> int:
    """Follows `pyarrow.set_cpu_count`."""
    return int(pa.cpu_count())


@contextmanager
def worker_pool(threads: int, lenders: Iterable[Lender] = ()) -> Iterator[Pool]:
    """Its threads end with the block. Work that has not begun is dropped, in nested pools too.

    With no threads, each task runs as it is submitted.
    """
    pool = Pool(threads, lenders)
    try:
        if threads:
            _thread.start_new_thread(pool.start_workers, ())
        yield pool
        pool.stop()
    except BaseException:
        pool.stop()
        # The error's traceback reaches the tasks, and one may hold the error. That cycle would
        # keep the device memory of every result until the collector ran.
        pool.forget()
        raise


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], lenders: Iterable[Lender] = ()
) -> list[Result]:
    if len(items) <= 1:
        check_not_stopped()
        return [function(item) for item in items]
    # A pool for each call: nested calls cannot starve each other, and a fork inherits no threads.
    with worker_pool(min(thread_count(), len(items)), lenders) as pool:
        tasks = [pool.submit(function, item) for item in items]
        return [task.result() for task in tasks]


class _LongWait(BaseException):
    """No handler of errors may stop it on its way to `map_in_turn`."""


def note_long_wait() -> None:
    """Comes before a wait that other threads could share, such as that for a compiler."""
    if _has_other_work.get():
        raise _LongWait


def map_in_turn(
    function: Callable[[Item], Result], items: Sequence[Item], lenders: Iterable[Lender] = ()
) -> list[Result]:
    """Works on this thread, which is quickest, until an item would have a long wait.

    That item is then begun again, on threads, together with all that follow it.
    """
    if len(items) == 1:
        return [function(items[0])]
    results: list[Result] = []

    def in_turn() -> None:
        _has_other_work.set(True)
        for item in items[:-1]:
            results.append(function(item))

    with suppress(_LongWait):
        # The flag ends with the copy. Ctrl-C could skip a `finally` that cleared it.
        copy_context().run(in_turn)
    return results + parallel_map(function, items[len(results) :], lenders)
