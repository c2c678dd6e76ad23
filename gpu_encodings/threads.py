"""Host parallelism. NumPy and pyarrow release the interpreter lock, so threads are enough."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakSet

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")
# Called on the thread that makes a pool. What it returns is called on each of the pool's threads.
Lender = Callable[[], Callable[[], object]]

# Not the whole context: the caller's NumPy error state and decimal precision are not for our work.
_inherited: list[ContextVar[Any]] = []
# Of the pool that this thread belongs to, and of those whose work made that pool.
_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


def inherited(variable: ContextVar[Item]) -> ContextVar[Item]:
    """Makes the threads of a pool see the value that the variable had when the pool was made."""
    _inherited.append(variable)
    return variable


def _unless_stopped(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    for stop in _stops.get():
        if stop.is_set():
            raise CancelledError
    return function(*args, **kwargs)


class _Pool(ThreadPoolExecutor):
    def __init__(self, threads: int, lenders: Iterable[Lender]) -> None:
        self._stop, self._futures = threading.Event(), WeakSet[Future[Any]]()
        values = [(variable, variable.get()) for variable in _inherited]
        values.append((_stops, (*_stops.get(), self._stop)))
        borrowers = [lend() for lend in lenders]
        self._workers = workers = list[threading.Thread]()

        def inherit() -> None:
            workers.append(threading.current_thread())
            for variable, value in values:
                variable.set(value)
            for borrow in borrowers:
                borrow()

        super().__init__(threads, "gpu_encodings", inherit)

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future = super().submit(_unless_stopped, fn, *args, **kwargs)
        self._futures.add(future)
        return future

    def abandon(self) -> None:
        self._stop.set()
        self.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.join()  # The executor misses one whose start Ctrl-C interrupted.
        # An error's traceback reaches the futures, and one of them holds the error. Unless they
        # are blanked, that cycle keeps every result's device memory until the collector runs.
        for future in self._futures:
            Future.__init__(future)
            future.cancel()


def thread_count() -> int:
    """Follows `pyarrow.set_cpu_count`."""
    return int(pa.cpu_count())


@contextmanager
def worker_pool(threads: int, lenders: Iterable[Lender] = ()) -> Iterator[ThreadPoolExecutor]:
    """Its threads end with the block.

    An error drops the results, and the work that has not started, in nested pools too.
    """
    pool = _Pool(threads, lenders)
    try:
        yield pool
        pool.shutdown(cancel_futures=True)
    except BaseException:
        pool.abandon()
        raise


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], lenders: Iterable[Lender] = ()
) -> list[Result]:
    if len(items) <= 1:
        return [_unless_stopped(function, item) for item in items]
    # A pool for each call: nested calls cannot starve each other, and a fork inherits no threads.
    with worker_pool(min(thread_count(), len(items)), lenders) as pool:
        futures = [pool.submit(function, item) for item in items]
        return [future.result() for future in futures]
