"""Host parallelism. NumPy and pyarrow release the interpreter lock, so threads are enough."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")

# Not the whole context: the caller's NumPy error state and decimal precision are not for our work.
_inherited: list[ContextVar[Any]] = []


def inherited(variable: ContextVar[Item]) -> ContextVar[Item]:
    """Makes the threads of a pool see the value that the variable had when the pool was made."""
    _inherited.append(variable)
    return variable


def _pool(threads: int) -> ThreadPoolExecutor:
    values = [(variable, variable.get()) for variable in _inherited]

    def inherit() -> None:
        for variable, value in values:
            variable.set(value)

    return ThreadPoolExecutor(threads, initializer=inherit)


def thread_count() -> int:
    """Follows `pyarrow.set_cpu_count`."""
    return int(pa.cpu_count())


@contextmanager
def worker_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """After an error, the work that has not started is dropped."""
    pool = _pool(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    if len(items) <= 1:
        return [function(item) for item in items]
    # A pool for each call: nested calls cannot starve each other, and a fork inherits no threads.
    with _pool(min(thread_count(), len(items))) as pool:
        return list(pool.map(function, items))
