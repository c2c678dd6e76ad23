"""Host parallelism. NumPy and pyarrow release the interpreter lock, so threads are enough."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """Follows `pyarrow.set_cpu_count`."""
    return int(pa.cpu_count())


@contextmanager
def worker_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """After an error, the work that has not started is dropped."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    if len(items) <= 1:
        return [function(item) for item in items]
    # A pool for each call: nested calls cannot starve each other, and a fork inherits no threads.
    with ThreadPoolExecutor(min(thread_count(), len(items))) as pool:
        return list(pool.map(function, items))
