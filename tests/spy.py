"""Records what the library asks of a runtime."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from gpu_encodings import devices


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
        return [launch.name for launch in self.launches]


@contextmanager
def watching(device):
    runtime, calls = devices.resolve(device).runtime, Calls()
    launch, empty, compile_ = runtime.launch, runtime.empty, runtime._compile

    def watch_launch(kernel, blocks, threads, words):
        calls.launches.append(Launch(kernel.name, threads))
        known = runtime._kernels.copy().items()
        calls.sources.update(text for text, each in known if each.function is kernel.function)
        launch(kernel, blocks, threads, words)

    def watch_empty(size, dtype):
        calls.allocated += size * dtype.itemsize
        return empty(size, dtype)

    def watch_compile(source, name):
        calls.compiled.append(source)
        return compile_(source, name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(runtime), "launch", watch_launch)
        patch.setitem(vars(runtime), "empty", watch_empty)
        patch.setitem(vars(runtime), "_compile", watch_compile)
        yield calls
