"""All that the GPU back end asks of a device: allocate, copy, compile and launch."""

from __future__ import annotations

import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.backends.gpu.cuda.budgets import Budget
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.core.nodes import DeviceBuffer, Pinned
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.core.process.forks import Owner

# Enough for the totals, or the fault flags, of the largest query that is accepted.
MAILBOX_BYTES = 1 << 18


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    function: Any
    shared_bytes: int
    argument_bytes: int


@dataclass(eq=False)
class Mailbox:
    """One thread's host memory that kernels write small results to, which saves a copy."""

    results: NDArray
    faults: NDArray
    crowded: NDArray  # A flag for each hash table.
    results_address: int
    faults_address: int
    crowded_address: int
    ticket: DeviceBuffer  # A counter that is zero between launches.
    is_awaiting: bool = False  # Whether kernels that write to it may still be running.


class Runtime(ABC):
    """Work goes to the calling thread's current stream, inside `activate()`."""

    capability: tuple[int, int]
    multiprocessors: int
    l2_bytes: int
    shared_limit: int  # Bytes for one block.
    model = "unnamed device"  # Tuned tables are saved under it.

    def __init__(self) -> None:
        self._local = threading.local()
        self._kernels: dict[str, Kernel] = {}
        self._loading: dict[str, threading.Lock] = {}

    @abstractmethod
    def activate(self) -> AbstractContextManager[object]:
        """A block that fails leaves the stream idle, so that what it used can be freed."""

    @abstractmethod
    def fill(self, buffer: DeviceBuffer, byte: int) -> None: ...

    @abstractmethod
    def write(self, buffer: DeviceBuffer, *arrays: NDArray) -> None:
        """Fills a buffer with arrays of its type, one after another, and waits."""

    @abstractmethod
    def download(self, buffer: DeviceBuffer) -> NDArray: ...

    @abstractmethod
    def copy(self, source: DeviceBuffer, target: DeviceBuffer) -> None:
        """Copies all of `source`, at any alignment, to the start of `target`."""

    @abstractmethod
    def wait(self, event: int) -> None:
        """Returns once another library's `cudaEvent_t` has completed."""

    @abstractmethod
    def launch(self, kernel: Kernel, blocks: int, threads: int, words: Sequence[int]) -> None: ...

    @abstractmethod
    def resident_blocks(self, kernel: Kernel, threads: int) -> int:
        """How many blocks the whole device runs at once."""

    @abstractmethod
    def decompress_zstd(self, frames: NDArray) -> None:
        """Decompresses any number of frames, waits for them, and raises if one is damaged.

        The four `int64` rows hold the frames' addresses and sizes, then those of their results.
        """

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int:
        """About how much more `empty` could give."""

    @abstractmethod
    def pinned(self, size: int) -> NDArray:
        """Host bytes that kernels can read at the same address, for as long as a table lives."""

    @abstractmethod
    def timed(self, submit: Callable[[], object]) -> Callable[[], float]:
        """Submits one launch or fill. Once the stream is idle, the result gives its time in ms."""

    @abstractmethod
    def _allocate(self, size: int, dtype: np.dtype[Any]) -> DeviceBuffer: ...

    @abstractmethod
    def _argsort(self, buffer: DeviceBuffer) -> DeviceBuffer:
        """It finds its own memory, for two copies of both the keys and their order."""

    @abstractmethod
    def _compile(self, source: str, name: str) -> Kernel: ...

    @abstractmethod
    def _shared_with_host(self, size: int) -> NDArray:
        """Bytes that have the same address on the host and on the device."""

    def empty(self, size: int, dtype: np.dtype[Any]) -> DeviceBuffer:
        """Its address is never zero. It counts against the current budget, if there is one."""
        if (budget := budgets.current()) is None:
            return self._allocate(size, dtype)
        try:
            return self._charged(budget, size * dtype.itemsize, self._allocate, size, dtype)
        except OutOfMemoryError:
            if budget.is_strict or size * dtype.itemsize <= budgets.GRAIN:
                raise
        # Kernels read a string's last bytes as part of a whole, aligned word.
        nbytes = -(-size * dtype.itemsize // 8) * 8
        budgets.require_host_room(budget.overflowed.total + nbytes)
        budgets.note("buffers that still do not fit are in host memory")
        budget.overflowed.add(memory := self.pinned(nbytes), nbytes)
        return DeviceBuffer(memory.ctypes.data, size, dtype, Pinned(memory))

    def argsort(self, buffer: DeviceBuffer) -> DeviceBuffer:
        """The stable order of some integers, as `int64`."""
        if (budget := budgets.current()) is None:
            return self._argsort(buffer)
        spare = Owner(None)
        try:
            budget.charge(spare, 2 * buffer.nbytes + 8 * buffer.size, self.free_bytes)
            return self._charged(budget, 8 * buffer.size, self._argsort, buffer)
        except OutOfMemoryError:
            if budget.is_strict:
                raise
        del spare
        budgets.note("keys that still do not fit are sorted by the host")
        if budget.room is None:
            # Without a limit `explain` runs nothing, so it cannot say this. A worker thread has no
            # frame of the caller's.
            warnings.warn(
                f"the GPU has too little free memory to sort {buffer.size:,} keys, so the CPU does "
                "it, which is slower: free other arrays on it",
                stacklevel=1,
            )
        return self.upload(np.argsort(self.download(buffer), kind="stable"))

    def _charged(
        self, budget: Budget, nbytes: int, make: Callable[..., DeviceBuffer], *arguments: object
    ) -> DeviceBuffer:
        budget.charge(owner := Owner(None), nbytes, self.free_bytes)
        buffer = make(*arguments)
        owner.owned, buffer.owner = buffer.owner, owner
        return buffer

    def upload(self, *arrays: NDArray) -> DeviceBuffer:
        buffer = self.empty(sum(array.size for array in arrays), arrays[0].dtype)
        self.write(buffer, *arrays)
        return buffer

    @contextmanager
    def staged(self, buffer: DeviceBuffer) -> Iterator[NDArray]:
        """Host bytes to fill, which are in the buffer once the block ends."""
        stage = self._shared_with_host(buffer.nbytes)
        yield stage
        self.copy(DeviceBuffer(stage.ctypes.data, stage.size, stage.dtype, stage), buffer)
        self.synchronize()

    def drain(self) -> None:
        """Waits for every stream of the device."""
        self.synchronize()

    def lend_stream(self) -> Callable[[], object]:
        """Another thread calls the result, to work on this thread's current stream."""
        return lambda: None

    def lend_side_stream(self, purpose: str) -> Callable[[], object]:
        """The same, for work that neither waits for other streams nor holds them up."""
        return lambda: None

    def zeros(self, size: int, dtype: np.dtype[Any]) -> DeviceBuffer:
        buffer = self.empty(size, dtype)
        self.fill(buffer, 0)
        return buffer

    def expect(self, source: str) -> None:  # noqa: B027
        """May start to compile a kernel that will probably be asked for."""

    def has_kernel(self, source: str) -> bool:
        return source in self._kernels

    def kernel(self, source: str, name: str) -> Kernel:
        """Threads that want the same source wait for one compilation."""
        with self._loading.setdefault(source, threading.Lock()):
            if source not in self._kernels:
                self._kernels[source] = self._compile(source, name)
        return self._kernels[source]

    @property
    def mailbox(self) -> Mailbox:
        mailbox: Mailbox | None = getattr(self._local, "mailbox", None)
        if mailbox is None:
            mailbox = self._local.mailbox = self._new_mailbox()
        return mailbox

    def _new_mailbox(self) -> Mailbox:
        areas = self._shared_with_host(3 * MAILBOX_BYTES).reshape(3, -1)
        results, faults, crowded = areas
        at_results, at_faults, at_crowded = (area.ctypes.data for area in areas)
        # An upload waits, and the thread's next pass may be on another stream.
        ticket = self.upload(np.zeros(1, np.uint32))
        return Mailbox(results, faults, crowded, at_results, at_faults, at_crowded, ticket)
