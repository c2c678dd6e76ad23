"""The few calls of CuPy that `CupyRuntime` makes, for two GPUs that are the host.

Nothing runs until its own stream is synchronised, so a missing wait gives a wrong answer. Any call
can be made to fail as CuPy's would.
"""

import contextlib
import ctypes
import importlib.util
import itertools
import os
import re
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

from gpu_encodings.backends import devices
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.core.process.threads import note_long_wait
from gpu_encodings.testing.host.runtime import HostRuntime
from tests.targets import HOST

NAMES = "cuda:996", "cuda:997"
CALLED_IN_CHILD = 99  # An exit status.
NO_MEMORY, LAUNCH_FAILED = 2, 719
PER_THREAD = 2  # The number by which each thread names a default stream of its own.
INFERRED = 4  # A kind of copy.


class CudaError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA status {status}")
        self.status = status


class PoolError(MemoryError):
    pass


class Work(NamedTuple):
    thread: int
    run: Callable
    addresses: tuple  # A kernel has none: it may use any memory.


class Stream:
    def __init__(self, machine, device, ptr):
        self.machine, self.device, self.ptr = machine, device, ptr
        self.queue, self.running = deque(), threading.RLock()
        machine.streams[device, ptr] = self

    def use(self):
        assert self.machine.thread.device == self.device
        self.machine.thread.streams[self.device] = self

    def __enter__(self):
        self.before = self.machine.thread.streams.get(self.device)
        self.machine.thread.streams[self.device] = self
        return self

    def __exit__(self, *_):
        self.machine.thread.streams[self.device] = self.before

    def run(self):
        with self.running:
            while self.queue:
                self.queue[0].run()
                self.queue.popleft()


class _Thread(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {}


def _uncached_code(source):
    """As `tiers.code` with an empty cache, and with sources for cubins."""
    note_long_wait()
    return source, None


class Machine:
    def __init__(self):
        self.host, self.pid = devices.BACKENDS[HOST].runtime, os.getpid()
        self.thread, self.streams, self.handles = _Thread(), {}, itertools.count(3)
        self.memory = {}  # By address: whether it is pinned, and the host runtime's buffer.
        self.used = set()  # The device and stream of each call.
        self.contexts = set(range(len(NAMES)))  # The devices that the process has begun to use.
        self.misuses = []
        self.pool = SimpleNamespace(
            free_bytes=lambda: 0,
            get_limit=lambda: 0,
            used_bytes=self.live_bytes,
            total_bytes=self.live_bytes,
        )
        self.before_call = lambda kind: None
        self.code = _uncached_code
        for device in range(len(NAMES)):
            Stream(self, device, 0)

    def stream(self, device):
        return Stream(self, device, next(self.handles))

    def current(self):
        return self.thread.streams.get(self.thread.device) or self.streams[self.thread.device, 0]

    def set_device(self, device):
        self.thread.device = device
        self.contexts.add(device)

    def live_bytes(self):
        return sum(buffer.nbytes for _, buffer in self.memory.copy().values())

    def queued(self):
        return [work for stream in self.streams.copy().values() for work in stream.queue.copy()]

    def call(self, kind):
        if os.getpid() != self.pid:
            os._exit(CALLED_IN_CHILD)
        self.used.add((self.thread.device, self.current().ptr))
        self.before_call(kind)

    def submit(self, kind, ptr, run, *addresses):
        self.call(kind)
        work = Work(threading.get_ident(), run, addresses)
        self.streams[self.thread.device, ptr].queue.append(work)

    def synchronize(self, ptr):
        self.call("wait")
        self.streams[self.thread.device, ptr].run()

    def drain(self):
        for stream in self.streams.copy().values():
            stream.run()

    def allocate(self, size, is_pinned=False):
        self.call("pin" if is_pinned else "allocate")
        # Aligned as CUDA's are, and so not quite at the guard page.
        buffer = self.host._allocate(-(-size // 16) * 16, np.dtype(np.uint8))
        memory = (ctypes.c_char * size).from_address(buffer.address)
        memory.ptr, self.memory[buffer.address] = buffer.address, (is_pinned, buffer)
        weakref.finalize(memory, self._free, buffer.address).atexit = False
        return memory

    def _free(self, address):
        if os.getpid() != self.pid:
            os._exit(CALLED_IN_CHILD)
        size = self.memory[address][1].nbytes
        for thread, _, addresses in self.queued():
            is_own_kernel = not addresses and thread == threading.get_ident()
            if is_own_kernel or any(0 <= each - address < size for each in addresses):
                self.misuses.append("memory was freed under work that had not run")
                self.drain()
        del self.memory[address]

    def is_pageable(self, address):
        return not any(0 <= address - a < b.nbytes for a, (_, b) in self.memory.copy().items())

    def copy(self, target, source, size, kind, ptr):
        assert kind == INFERRED  # Any buffer may be in host memory.
        # CUDA is done with pageable memory when the call returns.
        data = ctypes.string_at(source, size) if self.is_pageable(source) else source
        self.submit("copy", ptr, lambda: ctypes.memmove(target, data, size), target, source)
        if self.is_pageable(target):
            self.streams[self.thread.device, ptr].run()

    def fill(self, address, byte, size, ptr):
        self.submit("fill", ptr, lambda: ctypes.memset(address, byte, size), address)


def _device(_index):
    attributes = {
        "MultiProcessorCount": HostRuntime.multiprocessors,
        "L2CacheSize": HostRuntime.l2_bytes,
        "MaxSharedMemoryPerBlockOptin": HostRuntime.shared_limit,
    }
    return SimpleNamespace(attributes=attributes)


class _Module:
    """It is its own one function."""

    ptr = 0

    def __init__(self, machine):
        self.machine = machine

    def load(self, source):
        self.machine.call("load")
        name = re.search(r"GE_ENTRY\(.*?(ge_\w+)", source)[1]
        self.device, self.kernel = (
            self.machine.thread.device,
            self.machine.host.kernel(source, name),
        )
        self.layout = np.array([self.kernel.shared_bytes, self.kernel.argument_bytes], np.uint32)

    def get_global_var(self, _name):
        return self.layout.ctypes.data

    def get_function(self, _name):
        return self

    def __call__(self, grid, block, arguments, shared_bytes):
        machine, words = self.machine, arguments[0].view(np.uint64).tolist()
        assert machine.thread.device == self.device
        launch = replace(self.kernel, shared_bytes=shared_bytes), *grid, *block, words
        machine.submit("launch", machine.current().ptr, lambda: machine.host.launch(*launch))


def _array(machine, size, dtype, address):
    def argsort():
        memory = machine.allocate(8 * size)
        order = DeviceBuffer(memory.ptr, size, np.dtype(np.int64), None)
        keys, host = DeviceBuffer(address, size, dtype, None), machine.host
        machine.submit(
            "launch",
            machine.current().ptr,
            lambda: host.write(order, np.argsort(host.download(keys), kind="stable")),
        )
        return SimpleNamespace(data=memory, size=size, dtype=order.dtype)

    return SimpleNamespace(argsort=argsort)


def cupy_for(machine):
    runtime = SimpleNamespace(
        CUDARuntimeError=CudaError,
        memcpyDefault=INFERRED,
        hostAllocPortable=1,
        getDeviceProperties=lambda _: {"name": HostRuntime.model.encode(), "major": 9, "minor": 0},
        getDevice=lambda: machine.thread.device,
        setDevice=machine.set_device,
        streamPerThread=PER_THREAD,
        memGetInfo=lambda: machine.call("ask") or (1 << 36, 1 << 36),
        memcpyAsync=machine.copy,
        memsetAsync=machine.fill,
        streamSynchronize=machine.synchronize,
        deviceSynchronize=lambda: machine.call("wait") or machine.drain(),
    )
    driver = SimpleNamespace(
        CUDADriverError=CudaError,
        funcSetAttribute=lambda _function, _attribute, _value: machine.call("ask"),
        occupancyMaxActiveBlocksPerMultiprocessor=lambda _f, _n, _b: machine.call("ask") or 2,
    )
    cuda = SimpleNamespace(
        runtime=runtime,
        driver=driver,
        memory=SimpleNamespace(OutOfMemoryError=PoolError),
        Device=_device,
        Module=lambda: _Module(machine),
        get_current_stream=machine.current,
        Stream=lambda non_blocking: machine.stream(machine.thread.device),
        alloc=lambda size: machine.allocate(size),
        alloc_pinned_memory=lambda size: machine.allocate(size, True),
        PinnedMemory=lambda size, _flags: machine.allocate(size, True),
        PinnedMemoryPointer=lambda memory, _offset: memory,
        UnownedMemory=lambda address, _size, _owner, _device: address,
        MemoryPointer=lambda address, _offset: address,
    )
    return SimpleNamespace(
        cuda=cuda,
        ndarray=lambda size, dtype, address: _array(machine, size, dtype, address),
        get_default_memory_pool=lambda: machine.pool,
    )


def runtimes(machine):
    """The real `CupyRuntime`, from a private copy of its module, for each device."""
    cupy, spec = (
        cupy_for(machine),
        importlib.util.find_spec("gpu_encodings.backends.gpu.cuda.cupy_runtime"),
    )
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, {"cupy": cupy, "cupy.cuda": cupy.cuda}):
        spec.loader.exec_module(module)
    module.compiler = SimpleNamespace(compiler_version=tuple)
    module.tiers = SimpleNamespace(code=lambda source, _: machine.code(source))
    machine.module = module
    module.contexts = SimpleNamespace(has_context=lambda index: index in machine.contexts)
    module.nvcomp = SimpleNamespace(
        decompress=lambda _, frames, ptr: machine.submit(
            "launch", ptr, lambda: machine.host.decompress_zstd(frames)
        )
    )
    return [module.CupyRuntime(index) for index in range(len(NAMES))]


@contextlib.contextmanager
def calling(machine, hook):
    """Calls `hook(kind)` before each CUDA call, from any thread."""
    machine.before_call = hook
    try:
        yield
    finally:
        machine.before_call = lambda kind: None
