"""The runtime of a real GPU. CuPy owns memory, streams and launches."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import cupy
import numpy as np
import pyarrow as pa
from cupy.cuda import driver, runtime

from gpu_encodings.backends.gpu.cuda import compiler, contexts, nvcomp, tiers
from gpu_encodings.backends.gpu.cuda.budgets import Budget
from gpu_encodings.backends.gpu.cuda.runtime import Kernel, Runtime
from gpu_encodings.backends.policies.limits import architecture
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import DeviceError, Error, OutOfMemoryError
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.core.process import forks
from gpu_encodings.core.process.threads import Task, thread_count, worker_pool

_STAGE_BYTES = 8 << 20
_LEAST_STAGES = 3  # For which a download starts threads.
_UNSTAGED_BYTES = 1 << 16  # The driver sends this much along with its commands.
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # A CUfunction_attribute.
_NO_MEMORY = 2  # The same status in CUDA's runtime and in its driver.
_CUDA_ERRORS = runtime.CUDARuntimeError, driver.CUDADriverError


class _Builds:
    """Of one kernel."""

    def __init__(self, function: Any, full: Task[bytes] | None) -> None:
        self.loaded = [function]  # The last is the best. The others may still be running.
        self.full = full  # Until it is loaded, or has failed.


class _Activation:
    """Makes a device current, and with it the thread's stream for that device."""

    def __init__(self, index: int) -> None:
        self._index = self._previous = index

    def __enter__(self) -> None:
        forks.check()
        self._previous = runtime.getDevice()
        try:
            runtime.setDevice(self._index)
        except _CUDA_ERRORS as failure:
            raise _failed(self._index, failure) from failure

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._restore()
            return
        try:
            runtime.streamSynchronize(_stream())
        except _CUDA_ERRORS as failure:
            raise _failed(self._index, failure) from failure
        finally:
            self._restore()
        if isinstance(error, (*_CUDA_ERRORS, cupy.cuda.memory.OutOfMemoryError)):
            raise _failed(self._index, error) from error

    def _restore(self) -> None:
        # A new thread claims to be on GPU 0. Going back there, as CuPy's `Device` block does,
        # would take hundreds of megabytes for a context on a GPU that may be another job's.
        if self._previous != self._index and contexts.has_context(self._previous):
            runtime.setDevice(self._previous)


def _is_for_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or getattr(error, "status", None) == _NO_MEMORY


def _full(index: int, wanted: str) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"cuda:{index} has no room for {wanted}: free other arrays, or work on fewer rows, columns "
        "or groups"
    )


def _failed(index: int, error: Exception) -> Error:
    if _is_for_memory(error):
        return _full(index, f"this work ({error})")
    return DeviceError(
        f"cuda:{index} failed ({error}): if later calls fail too, CUDA needs a new process"
    )


class CupyRuntime(Runtime):
    def __init__(self, index: int) -> None:
        super().__init__()
        forks.note_cuda_started()
        forks.guard(self)  # For its modules and its streams.
        self._index = index
        self._side_streams: dict[str, Any] = {}
        attributes = cupy.cuda.Device(index).attributes
        # A `Device` would give its capability by making itself current, and then GPU 0.
        properties = runtime.getDeviceProperties(index)
        self.capability = properties["major"], properties["minor"]
        if self.capability < (7, 5):
            raise DeviceError(f"cuda:{index} is too old: compute capability 7.5 or later is needed")
        self.multiprocessors = attributes["MultiProcessorCount"]
        self.l2_bytes = attributes["L2CacheSize"]
        self.shared_limit = attributes["MaxSharedMemoryPerBlockOptin"]
        self.model = properties["name"].decode()
        compiler.compiler_version()  # A missing NVRTC is reported now, not at the first query.

    def activate(self) -> AbstractContextManager[object]:
        return _Activation(self._index)

    def _allocate(self, size: int, dtype: np.dtype[Any]) -> DeviceBuffer:
        try:
            # Kernels read a string's last bytes as part of a whole, aligned word.
            memory = cupy.cuda.alloc(max(-(-size * dtype.itemsize // 8), 1) * 8)
        except (MemoryError, *_CUDA_ERRORS) as error:  # Each allocator has its own.
            if not _is_for_memory(error):
                raise
            raise _full(self._index, f"{size * dtype.itemsize:,} more bytes") from error
        return DeviceBuffer(memory.ptr, size, dtype, forks.guard(forks.Owner(memory)))

    def _charged(
        self, budget: Budget, nbytes: int, make: Callable[..., DeviceBuffer], *arguments: object
    ) -> DeviceBuffer:
        """The pool keeps what is freed, and to other processes that counts as taken too."""
        pool = cupy.get_default_memory_pool()
        before = pool.total_bytes()
        buffer = super()._charged(budget, nbytes, make, *arguments)
        left = budget.left if pool.total_bytes() > before else None
        if left is not None and pool.free_bytes() > left:
            pool.free_all_blocks()
        return buffer

    def fill(self, buffer: DeviceBuffer, byte: int) -> None:
        runtime.memsetAsync(buffer.address, byte, buffer.nbytes, _stream())

    def write(self, buffer: DeviceBuffer, *arrays: NDArray) -> None:
        if len(arrays) == 1 and 0 < buffer.nbytes <= _UNSTAGED_BYTES:
            source, stream = np.ascontiguousarray(arrays[0]), _stream()
            kind = runtime.memcpyDefault  # The buffer may have overflowed to the host.
            runtime.memcpyAsync(buffer.address, source.ctypes.data, buffer.nbytes, kind, stream)
            runtime.streamSynchronize(stream)
            return
        # One half of the staging area is filled while the other crosses the bus.
        stages, stream, target = self._stages(buffer.nbytes), _stream(), buffer.address
        for index, pieces in enumerate(_stagefuls(arrays)):
            stage = stages[index % 2, : sum(map(len, pieces))]
            np.concatenate(pieces, out=stage)
            if index:
                runtime.streamSynchronize(stream)
            kind = runtime.memcpyDefault
            runtime.memcpyAsync(target, stage.ctypes.data, len(stage), kind, stream)
            target += len(stage)
        runtime.streamSynchronize(stream)

    def download(self, buffer: DeviceBuffer) -> NDArray:
        if buffer.nbytes >= _LEAST_STAGES * _STAGE_BYTES:
            return self._download_in_stages(buffer).view(buffer.dtype)
        array, stream = np.empty(buffer.size, buffer.dtype), _stream()
        if buffer.size:
            kind = runtime.memcpyDefault  # It may be spilled.
            runtime.memcpyAsync(array.ctypes.data, buffer.address, buffer.nbytes, kind, stream)
            runtime.streamSynchronize(stream)
        return array

    def _download_in_stages(self, buffer: DeviceBuffer) -> NDArray:
        """The driver would stage it too, but on one thread, which also has to touch each page."""
        # Arrow's pool reuses its pages, where NumPy would fault in new ones for every result.
        target = np.frombuffer(pa.allocate_buffer(buffer.nbytes), np.uint8)

        def fetch(start: int) -> None:
            part = target[start : start + _STAGE_BYTES]
            with self.activate():
                stage, stream = self._shared_with_host(len(part)), _stream()
                source, kind = buffer.address + start, runtime.memcpyDefault
                runtime.memcpyAsync(stage.ctypes.data, source, len(part), kind, stream)
                runtime.streamSynchronize(stream)
            part[:] = stage

        with worker_pool(-(-thread_count() // 2), [self.lend_stream]) as pool:
            for task in [pool.submit(fetch, at) for at in range(0, len(target), _STAGE_BYTES)]:
                task.result()
        return target

    def copy(self, source: DeviceBuffer, target: DeviceBuffer) -> None:
        kind = runtime.memcpyDefault
        runtime.memcpyAsync(target.address, source.address, source.nbytes, kind, _stream())

    def wait(self, event: int) -> None:
        runtime.eventSynchronize(event)

    def launch(self, kernel: Kernel, blocks: int, threads: int, words: Sequence[int]) -> None:
        # CuPy passes a NumPy array of one element by value.
        pack, one_element = _argument_layout(kernel.argument_bytes)
        arguments = np.frombuffer(pack(*words), one_element)
        self._best(kernel)((blocks,), (threads,), (arguments,), kernel.shared_bytes)

    def resident_blocks(self, kernel: Kernel, threads: int) -> int:
        arguments = self._best(kernel).ptr, threads, kernel.shared_bytes
        return self.multiprocessors * driver.occupancyMaxActiveBlocksPerMultiprocessor(*arguments)

    def _argsort(self, buffer: DeviceBuffer) -> DeviceBuffer:
        memory = cupy.cuda.UnownedMemory(buffer.address, buffer.nbytes, buffer, self._index)
        array = cupy.ndarray(buffer.size, buffer.dtype, cupy.cuda.MemoryPointer(memory, 0))
        try:
            order = array.argsort()
        except MemoryError as error:
            raise _full(self._index, f"a sort of {buffer.size:,} rows") from error
        except RuntimeError as error:  # Thrust's own.
            raise _failed(self._index, error) from error
        owner = forks.guard(forks.Owner(order))
        return DeviceBuffer(order.data.ptr, order.size, order.dtype, owner)

    def decompress_zstd(self, frames: NDArray) -> None:
        nvcomp.decompress(self, frames, _stream())

    def synchronize(self) -> None:
        runtime.streamSynchronize(_stream())

    def drain(self) -> None:
        runtime.deviceSynchronize()

    def lend_stream(self) -> Callable[[], object]:
        with self.activate():
            stream = cupy.cuda.get_current_stream()
            if stream.ptr == runtime.streamPerThread:
                # To a borrower this names a stream of its own, which would not wait for ours.
                self.synchronize()
        return partial(self._use, stream)

    def lend_side_stream(self, purpose: str) -> Callable[[], object]:
        # Each is used again and again, since CuPy's pool keeps free memory for each stream.
        if purpose not in self._side_streams:
            with self.activate():
                self._side_streams.setdefault(purpose, cupy.cuda.Stream(non_blocking=True))
        return partial(self._use, self._side_streams[purpose])

    def _use(self, stream: Any) -> None:
        with self.activate():
            stream.use()

    def free_bytes(self) -> int:
        with self.activate():
            pool = cupy.get_default_memory_pool()
            free, limit = runtime.memGetInfo()[0] + pool.free_bytes(), pool.get_limit()
            return int(max(min(free, limit - pool.used_bytes()), 0) if limit else free)

    def pinned(self, size: int) -> NDArray:
        # CuPy's pool of pinned memory would round up to a power of two, and never give it back.
        return self._pin(_unpooled, size, "what does not fit")

    def timed(self, submit: Callable[[], object]) -> Callable[[], float]:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        # The GPU stays busy while Python submits the work, so the events time the work alone.
        _spin()((1,), (1,), ())
        start.record()
        submit()
        end.record()
        return lambda: float(cupy.cuda.get_elapsed_time(start, end))

    def expect(self, source: str) -> None:
        if not self.has_kernel(source):
            tiers.expect(source, architecture(self.capability))

    def _compile(self, source: str, name: str) -> Kernel:
        cubin, full = tiers.code(source, architecture(self.capability))
        module, function = self._load(cubin, name)
        layout = DeviceBuffer(module.get_global_var("ge_layout"), 2, np.dtype(np.uint32), module)
        shared_bytes, argument_bytes = self.download(layout).tolist()
        return Kernel(name, _Builds(function, full), shared_bytes, argument_bytes)

    def _load(self, cubin: bytes, name: str) -> tuple[Any, Any]:
        module = cupy.cuda.Module()
        module.load(cubin)
        function = module.get_function(name)
        # Raised once, to the most there is, so that it never changes under another thread's launch.
        driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_SIZE_BYTES, self.shared_limit)
        return module, function

    def _best(self, kernel: Kernel) -> Any:
        builds: _Builds = kernel.function
        if (full := builds.full) and full.ended:
            try:
                cubin = full.result()
            except Exception:
                builds.full = None  # It is reported once, and the quick build goes on serving.
                raise
            if cubin:  # At exit a task ends without a result.
                builds.loaded.append(self._load(cubin, kernel.name)[1])
                builds.full = None
        return builds.loaded[-1]

    def _shared_with_host(self, size: int) -> NDArray:
        return self._pin(cupy.cuda.alloc_pinned_memory, size, "work")

    def _pin(self, allocate: Callable[[int], Any], size: int, purpose: str) -> NDArray:
        try:
            memory = allocate(size)
        except runtime.CUDARuntimeError as error:
            if not _is_for_memory(error):
                raise
            raise OutOfMemoryError(
                f"the host cannot pin {size:,} more bytes for {purpose} on cuda:{self._index} "
                f"({error}): free host memory, or tables that have spilled to it"
            ) from error
        return forks.guard(np.frombuffer(memory, np.uint8, size))

    def _stages(self, size: int) -> NDArray:
        half, count = max(min(size, _STAGE_BYTES), 1), 1 + (size > _STAGE_BYTES)
        return self._shared_with_host(count * half).reshape(count, half)


@cache
def _argument_layout(size: int) -> tuple[Callable[..., bytes], np.dtype[Any]]:
    return struct.Struct(f"{size // 8}Q").pack, np.dtype(f"V{size}")


def _unpooled(size: int) -> Any:
    memory = cupy.cuda.PinnedMemory(size, runtime.hostAllocPortable)
    return cupy.cuda.PinnedMemoryPointer(memory, 0)


def _stagefuls(arrays: Sequence[NDArray]) -> Iterator[list[NDArray]]:
    pieces: list[NDArray] = []
    room = _STAGE_BYTES
    for array in arrays:
        left = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        while len(left) >= room:
            yield [*pieces, left[:room]]
            pieces, left, room = [], left[room:], _STAGE_BYTES
        pieces.append(left)
        room -= len(left)
    if room < _STAGE_BYTES:
        yield pieces


@cache
def _spin() -> Any:
    body = "for (auto t = clock64(); clock64() - t < 200000;);"
    return cupy.RawKernel(f'extern "C" __global__ void spin() {{ {body} }}', "spin")


def _stream() -> int:
    return int(cupy.cuda.get_current_stream().ptr)
