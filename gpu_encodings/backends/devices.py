"""Device names, and the back end behind each."""

from __future__ import annotations

import ctypes
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from gpu_encodings.backends.cpu.backend import CpuBackend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.backends.spilling import Limited
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.core.dtypes import DType, NDArray, Vector
from gpu_encodings.core.errors import DeviceError, InvalidValueError
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.core.process import forks
from gpu_encodings.core.process.threads import Lender, parallel_map
from gpu_encodings.encodings import registry
from gpu_encodings.encodings.inspection import Claim
from gpu_encodings.encodings.values import Values
from gpu_encodings.plan.physical.plans import Aggregation, Collection, Indexing, JoinTable
from gpu_encodings.plan.physical.programs import Frame, Output, Program, Reduction


class Backend(Protocol):
    """The primitives. A selection is the back end's own record of some rows, with a `count`."""

    name: str
    tiled: bool  # Whether a pass needs its inputs at the same position within their tiles.

    @property
    def decode(self) -> Callable[[Output, Frame, DType], Column]: ...
    @property
    def reduce(self) -> Callable[[Reduction, Frame], list[Vector]]: ...
    @property
    def mark(self) -> Callable[[Program, Frame, Sequence[Output]], Any]: ...
    @property
    def select(self) -> Callable[[Output, Frame, Any], Column]: ...
    @property
    def collect(self) -> Callable[[Collection, Frame], tuple[list[Column], int]]: ...
    @property
    def index(self) -> Callable[[Indexing, Frame], JoinTable]: ...
    @property
    def repeats(self) -> Callable[[Column], Any]:
        """From a column that `collect` wrote, of how often to repeat each row. It has a `total`."""

    @property
    def mark_heads(self) -> Callable[[Program, Frame], Any]: ...
    @property
    def reduce_runs(self) -> Callable[[Reduction, Frame, Any], Node]: ...
    @property
    def group_by(self) -> Callable[[Aggregation, Frame], list[Node]]: ...
    @property
    def number_runs(self) -> Callable[[Any, int], tuple[Node, Node]]:
        """From the heads of runs among so many rows: each row's run, and where each run starts.

        One more start follows the last, and is the number of rows.
        """

    @property
    def invert(self) -> Callable[[Column], Node]:
        """Where each number is in a plain column that has each of its rows' numbers once."""

    @property
    def fold(self) -> Callable[[str, Column, Column, Column], Node]:
        """For each row, the valid values from a start up to an end, combined in this way.

        The way is an accumulator's kind, and the columns are plain. A sum of nothing is zero.
        """

    @property
    def search(self) -> Callable[[Column, Column, Column, Column, bool], Node]:
        """For each limit, the first of the rising keys from a start up to an end that reaches it.

        With the flag, it is the first that passes it. All four columns are plain.
        """

    @property
    def place(self) -> Callable[..., Values]: ...
    @property
    def verify(self) -> Callable[[Sequence[Claim], Callable[[], object]], None]:
        """Always calls its second argument, and reads no buffer until that has returned."""

    def allocate(self, size: int) -> Any: ...
    def staged(self, target: Any, start: int, size: int) -> AbstractContextManager[NDArray]:
        """Host memory to fill, whose bytes are in that part of `target` once the block ends."""

    def upload(self, buffer: Any) -> Any: ...
    def download(self, buffer: Any) -> Any: ...
    def explain(
        self,
        kind: type[Policy],
        program: Program,
        frame: Frame,
        groups: tuple[Aggregation, Reduction] | None = None,
    ) -> Sequence[str]: ...


C = TypeVar("C", Column, AnyColumn)
CPU: Backend = CpuBackend()
BACKENDS: dict[str, Backend] = {"cpu": CPU}
_opening = threading.Lock()
# Statuses of cuInit. The first is that of a fork after it was called, and of some broken drivers.
_NOT_INITIALIZED = 3
WORKING_DRIVER = (0, 34, 100)  # Success, CUDA_ERROR_STUB_LIBRARY and CUDA_ERROR_NO_DEVICE.


@cache
def driver() -> tuple[int, int]:
    """How many GPUs the driver sees, and the major CUDA version that it supports."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0, 0
    count, version = ctypes.c_int(), ctypes.c_int()
    status = library.cuInit(0)
    if status == _NOT_INITIALIZED and forks.may_be_child():
        raise forks.error()
    if status not in WORKING_DRIVER:
        message = f"no GPU can be used, since the driver does not start (error {status})"
        warnings.warn(f"{message}: run gpu-encodings doctor", RuntimeWarning, stacklevel=2)
        return 0, 0
    library.cuDeviceGetCount(ctypes.byref(count))
    library.cuDriverGetVersion(ctypes.byref(version))
    if count.value:
        forks.note_cuda_started()
    return count.value, version.value // 1000


def resolve(device: str | None) -> Backend:
    """The back end of a device, which is opened on first use. None means a GPU if one works."""
    if device is None:
        return usable(_default())
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", device) if isinstance(device, str) else None
    if not match:
        raise InvalidValueError(f'device must be "cpu", "cuda", "cuda:N" or None, not {device!r}')
    index = int(match[1] or 0)
    name = "cpu" if device == "cpu" else f"cuda:{index}"
    if name == "cpu":
        return BACKENDS[name]
    forks.check()
    with _opening:
        if name not in BACKENDS:
            BACKENDS[name] = _open(name, index)
    return BACKENDS[name]


def usable(backend: Backend) -> Backend:
    """Refuses a GPU in a forked child. Its runtime does that too, but not every use calls it."""
    if backend is not CPU:
        forks.check()
    return backend


def streams(*backends: Backend) -> Iterator[Lender]:
    """With these, a pool's threads work on the streams of the thread that makes the pool."""
    runtimes = {each.runtime for each in backends if isinstance(each, CudaBackend)}
    yield from (runtime.lend_stream for runtime in runtimes)


@cache
def _default() -> Backend:
    if driver()[0] == 0:
        return CPU
    forks.check()  # Or it would pass for an unusable GPU.
    try:
        return resolve("cuda")
    except DeviceError as error:
        warnings.warn(f"{error}. Using the CPU.", RuntimeWarning, stacklevel=4)
        return CPU


def _open(name: str, index: int) -> Backend:
    count, version = driver()
    if index >= count:
        found = f"this machine has {count}" if count else "no NVIDIA GPU or driver was found"
        raise DeviceError(f'there is no GPU {name}: {found}. Pass device="cpu" to use the CPU')
    try:
        from gpu_encodings.backends.gpu.cuda.cupy_runtime import CupyRuntime

        return CudaBackend(name, CupyRuntime(index))
    except DeviceError:
        raise
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"the GPU {name} cannot be used ({error}): install gpu-encodings with the extra "
            f"[cuda{min(max(version, 12), 13)}], and a driver for CUDA 12 or later"
        ) from error


def for_loading(backend: Backend, limit: int | None = None, is_temporary: bool = False) -> Backend:
    """A back end that spills what does not fit. Columns that it holds belong to `backend`."""
    return Limited(backend, limit, is_temporary) if isinstance(backend, CudaBackend) else backend


def whole(backend: Backend) -> Backend:
    """Undoes `for_loading`."""
    return backend.whole if isinstance(backend, Limited) else backend


def loaded(backend: Backend, columns: list[AnyColumn]) -> tuple[Backend, list[AnyColumn]]:
    """Ends a load that may have had a limit, or have read a saved file."""
    if isinstance(backend, Limited):
        return backend.whole, backend.settle(columns)
    return backend, columns


def mover(source: Backend, target: Backend) -> Callable[[Partition], Partition]:
    """Moves one column's partitions, from any thread. Nodes that they share stay shared.

    Some buffers may still be on the host, as an encoder left them.
    """
    done: WeakKeyDictionary[Node, Node] = WeakKeyDictionary()

    def fetch(buffer: Any) -> Any:
        is_foreign = source is not target and isinstance(buffer, DeviceBuffer)
        return source.download(buffer) if is_foreign else buffer

    def move_buffer(buffer: Any) -> Any:
        buffer = fetch(buffer)
        return buffer if isinstance(buffer, DeviceBuffer) else target.upload(buffer)

    def move_partition(partition: Partition) -> Partition:
        if partition.room is not None:
            partition = replace(partition, room=None)
        if isinstance(target, Limited):
            moved = target.keep(partition, done, fetch)
        else:
            moved = partition.map_nodes(lambda node: node.map_buffers(move_buffer, done))
        if isinstance(target, CudaBackend) and registry.expands([moved.values.encoding]):
            # A missing library is reported now, not at the first query.
            target.expand([(moved.values, 0, 0)], False)
        return moved

    return move_partition


def move(column: C, source: Backend, target: Backend) -> C:
    if source is whole(target) or isinstance(column, CarriedColumn):
        return column
    moved = parallel_map(mover(source, target), column.partitions, streams(source, target))
    return Column(column.logical, moved, column.offset, column.length)
