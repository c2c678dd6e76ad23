"""A runtime that compiles the kernels with the host's C++ compiler and runs them as fibers.

It shows logic and bounds errors without a GPU, but not races or speed. Every buffer ends at a page
that cannot be touched, and starts as junk.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda.runtime import Kernel, Runtime
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.testing.host import build

_NAME = "cuda:999"
_ERRORS = {1: "the lanes of a warp went different ways", 2: "wrote past its shared memory"}
_one_launch = threading.Lock()


def host_device() -> str:
    """The name of a device whose kernels run on the host. It exists from the first call on."""
    if _NAME not in devices.BACKENDS:
        devices.BACKENDS.setdefault(_NAME, CudaBackend(_NAME, HostRuntime()))
    return _NAME


@cache
def _libc() -> ctypes.CDLL:
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)  # For the kernels, which link to nothing.
    return ctypes.CDLL(None)


@cache
def _fibers() -> ctypes.CDLL:
    return ctypes.CDLL(str(build.fibers()), ctypes.RTLD_GLOBAL)


def _view(buffer: DeviceBuffer) -> NDArray:
    memory: Any = (ctypes.c_char * buffer.nbytes).from_address(buffer.address)
    return np.frombuffer(memory, buffer.dtype)


class HostRuntime(Runtime):
    capability = (9, 0)
    multiprocessors = 1
    l2_bytes = 1 << 20  # Small, so that tests reach tables that outgrow it.
    shared_limit = 227 * 1024

    def __init__(self) -> None:
        super().__init__()
        build.folder()  # It is fixed now, whatever a test then does to the environment.

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def _allocate(self, size: int, dtype: np.dtype[Any]) -> DeviceBuffer:
        nbytes = size * dtype.itemsize
        pages = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
        memory[:pages] = 0xA5
        end = memory.ctypes.data + pages
        status = _libc().mprotect(ctypes.c_void_p(end), ctypes.c_size_t(mmap.PAGESIZE), 0)
        assert status == 0
        return DeviceBuffer(end - nbytes, size, dtype, memory.base)

    def fill(self, buffer: DeviceBuffer, byte: int) -> None:
        ctypes.memset(buffer.address, byte, buffer.nbytes)

    def write(self, buffer: DeviceBuffer, *arrays: NDArray) -> None:
        _view(buffer)[:] = np.concatenate([each.reshape(-1) for each in arrays])

    def download(self, buffer: DeviceBuffer) -> NDArray:
        return _view(buffer).copy() if buffer.size else np.empty(0, buffer.dtype)

    def copy(self, source: DeviceBuffer, target: DeviceBuffer) -> None:
        ctypes.memmove(target.address, source.address, source.nbytes)

    def wait(self, event: int) -> None:
        """An event here is a C function, which does the work that it stands for."""
        ctypes.CFUNCTYPE(None)(event)()

    def launch(self, kernel: Kernel, blocks: int, threads: int, words: Sequence[int]) -> None:
        arguments = np.frombuffer(struct.pack(f"{len(words)}Q", *words), np.uint64)
        assert arguments.nbytes == kernel.argument_bytes, kernel.name
        assert kernel.shared_bytes <= self.shared_limit, kernel.name
        address = ctypes.c_void_p(arguments.ctypes.data)
        with _one_launch:
            status = _fibers().launch(
                kernel.function, address, blocks, threads, kernel.shared_bytes
            )
        assert status == 0, f"{kernel.name}: {_ERRORS[status]}"

    def resident_blocks(self, kernel: Kernel, threads: int) -> int:
        return 2

    def _argsort(self, buffer: DeviceBuffer) -> DeviceBuffer:
        order = self._allocate(buffer.size, np.dtype(np.int64))
        self.write(order, np.argsort(self.download(buffer), kind="stable"))
        return order

    def decompress_zstd(self, frames: NDArray) -> None:
        for source, size, target, expected in frames.T.tolist():
            data = pa.decompress(ctypes.string_at(source, size), expected, "zstd", asbytes=True)
            ctypes.memmove(target, data, expected)

    def synchronize(self) -> None:
        pass

    def free_bytes(self) -> int:
        return 1 << 36

    def pinned(self, size: int) -> NDArray:
        return self._shared_with_host(size)

    def timed(self, submit: Callable[[], object]) -> Callable[[], float]:
        start = time.perf_counter()
        submit()
        elapsed = time.perf_counter() - start
        return lambda: elapsed * 1e3

    def _compile(self, source: str, name: str) -> Kernel:
        _libc()
        _fibers()
        library = ctypes.CDLL(str(build.kernel(source, name)))
        return Kernel(name, library.entry, *(ctypes.c_uint32 * 2).in_dll(library, "ge_layout"))

    def _shared_with_host(self, size: int) -> NDArray:
        return np.full(size, 0xA5, np.uint8)
