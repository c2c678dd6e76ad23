import contextlib
import gc
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import pytest

from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.core.process import forks
from gpu_encodings.execution.loading import partitioning
from tests.robustness import simulated


@pytest.fixture
def machine(monkeypatch):
    """Two simulated GPUs. The cycle collector is off, so memory that needs it shows as a leak."""
    monkeypatch.setattr(forks, "_has_started", forks._has_started)
    machine = simulated.Machine()
    for name, runtime in zip(simulated.NAMES, simulated.runtimes(machine), strict=True):
        monkeypatch.setitem(devices.BACKENDS, name, CudaBackend(name, runtime))
    gc.disable()
    yield machine
    gc.enable()
    assert not machine.misuses
    assert not machine.queued()


class Target(NamedTuple):
    name: str
    stream: Callable  # Gives a context in which the thread has a stream of its own.
    live_bytes: Callable
    pooled_bytes: Callable = int  # With those that are free, but kept from other processes.


@pytest.fixture(params=["simulated", "gpu"])
def cuda(request):
    """A device with streams. A test may ask for "cpu" as well."""
    if request.param == "cpu":
        return Target("cpu", contextlib.nullcontext, pa.total_allocated_bytes)
    if request.param == "simulated":
        machine = request.getfixturevalue("machine")
        return Target(simulated.NAMES[1], lambda: machine.stream(1), machine.live_bytes)
    name = request.getfixturevalue("gpu")
    import cupy

    pool = cupy.get_default_memory_pool()
    return Target(
        name, lambda: cupy.cuda.Stream(non_blocking=True), pool.used_bytes, pool.total_bytes
    )


@pytest.fixture
def tiny_partitions(monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 1024)
