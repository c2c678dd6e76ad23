"""Records what the library asks of a runtime."""

import threading
import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.primitives import launch
from gpu_encodings.core.errors import OutOfMemoryError


class Launch(NamedTuple):
    name: str
    threads: int


@dataclass
class Calls:
    launches: list = field(default_factory=list)
    allocated: int = 0  # Bytes.
    compiled: list = field(default_factory=list)
    # Of the kernels launched, whether they were compiled now or by an earlier test.
    sources: set = field(default_factory=set)

    @property
    def names(self):
        return [each.name for each in self.launches]


@contextmanager
def watching(device):
    runtime, calls = devices.resolve(device).runtime, Calls()
    launch_, empty, compile_ = runtime.launch, runtime.empty, runtime._compile

    def watch_launch(kernel, blocks, threads, words):
        calls.launches.append(Launch(kernel.name, threads))
        known = runtime._kernels.copy().items()
        calls.sources.update(text for text, each in known if each.function is kernel.function)
        launch_(kernel, blocks, threads, words)

    def watch_empty(size, dtype):
        calls.allocated += size * dtype.itemsize
        return empty(size, dtype)

    def watch_compile(source, name):
        # Counted afterwards, since an attempt may be handed to another thread before it compiles.
        kernel = compile_(source, name)
        calls.compiled.append(source)
        return kernel

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(runtime), "launch", watch_launch)
        patch.setitem(vars(runtime), "empty", watch_empty)
        patch.setitem(vars(runtime), "_compile", watch_compile)
        yield calls


def forget_fitted_kernels():
    """Launches then go back to their runtime for every kernel."""
    for cached in launch._kernel, launch._sized, launch._fit_threads:
        cached.cache_clear()


@contextmanager
def without_kernels(device):
    """The block starts with no kernel loaded, and leaves none that `watching` could not name."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices.resolve(device).runtime, "_kernels", {})
        forget_fitted_kernels()
        try:
            yield
        finally:
            forget_fitted_kernels()


@dataclass
class Memory:
    """Bytes of device memory."""

    capacity: int
    live: int = 0
    peak: int = 0


class _Allocation:
    def __init__(self, owner):
        self.owner = owner


@contextmanager
def metered(device, capacity=1 << 36):
    """Counts what is allocated within the block, and refuses what goes past the capacity."""
    runtime, memory, lock = devices.resolve(device).runtime, Memory(capacity), threading.RLock()
    empty, argsort = runtime._allocate, runtime._argsort

    def count(size):
        with lock:
            if size > 0 and memory.live + size > memory.capacity:
                raise OutOfMemoryError(f"{device} has no room for {size} more bytes")
            memory.live += size
            memory.peak = max(memory.peak, memory.live)

    def metered_empty(size, dtype):
        buffer = empty(size, dtype)
        count(buffer.nbytes)
        buffer.owner = _Allocation(buffer.owner)
        weakref.finalize(buffer.owner, count, -buffer.nbytes)
        return buffer

    def metered_argsort(buffer):
        # CuPy allocates the order itself, so the room for it is asked for here.
        metered_empty(buffer.size, np.dtype(np.int64))
        return argsort(buffer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(runtime), "_argsort", metered_argsort)
        patch.setitem(vars(runtime), "_allocate", metered_empty)
        patch.setitem(vars(runtime), "free_bytes", lambda: memory.capacity - memory.live)
        yield memory
