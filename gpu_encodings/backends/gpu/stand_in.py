"""A GPU back end that runs nothing, and only notes the kernels that it is asked for.

It never allocates, writes or launches on the device. It may read the real buffers that it is
given. Its own buffers have no contents, and what its kernels count is a guess.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, NoReturn, TypeVar

import numpy as np

from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda.runtime import Kernel, Mailbox, Runtime
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op
from gpu_encodings.plan.physical.plans import Collection, Indexing, JoinTable
from gpu_encodings.plan.physical.programs import Frame, Output, Program

# No real memory has an address this high.
_NOWHERE = 1 << 62
_MOST_DOWNLOADED_BYTES = 1 << 20
# A key that repeats is taken to have so many rows.
_REPEATS = 4
T = TypeVar("T")


class CannotGuessError(Exception):
    """The work needs more than a stand-in can make up."""


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise CannotGuessError


def _nothing(*_: Any, **__: Any) -> None:
    pass


class StandInRuntime(Runtime):
    fill = write = copy = wait = launch = decompress_zstd = _nothing
    pinned = timed = _refuse
    # Only a step that has gone into passes has a budget. Those would do real work on the host, and
    # could warn the user, over sizes that are made up.
    _charged = _refuse

    def __init__(self, real: Runtime) -> None:
        super().__init__()
        self._real = real
        self.capability, self.model = real.capability, real.model
        self.multiprocessors, self.l2_bytes = real.multiprocessors, real.l2_bytes
        self.shared_limit = real.shared_limit

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def answering(
        self, primitive: Callable[..., T], guess: Callable[..., Sequence[int]], *arguments: object
    ) -> T:
        """Runs a primitive whose kernels leave the counts that `guess` gives for its arguments."""
        counts = guess(*arguments)
        self.mailbox.results.view(np.uint64)[: len(counts)] = counts
        return primitive(*arguments)

    def _new_mailbox(self) -> Mailbox:
        """Its totals say that every group has rows, and that no two groups tie."""
        mailbox = super()._new_mailbox()
        totals = mailbox.results.view(np.uint64)
        totals[:] = np.arange(1, len(totals) + 1)
        return mailbox

    def download(self, buffer: DeviceBuffer) -> NDArray:
        # An address that came from a made-up string has no owner.
        if buffer.owner is not None and buffer.address < _NOWHERE:
            with self._real.activate():
                return self._real.download(buffer)
        if buffer.nbytes > _MOST_DOWNLOADED_BYTES:
            raise CannotGuessError
        return np.zeros(buffer.size, buffer.dtype)

    def resident_blocks(self, kernel: Kernel, threads: int) -> int:
        return self.multiprocessors

    def synchronize(self) -> None:
        pass

    def free_bytes(self) -> int:
        return self._real.free_bytes()

    def _allocate(self, size: int, dtype: np.dtype[Any]) -> DeviceBuffer:
        return DeviceBuffer(_NOWHERE, size, dtype, None)

    def _argsort(self, buffer: DeviceBuffer) -> DeviceBuffer:
        return self._allocate(buffer.size, np.dtype(np.int64))

    def _compile(self, source: str, name: str) -> Kernel:
        self._real.expect(source)
        return Kernel(name, None, 0, 0)

    def _shared_with_host(self, size: int) -> NDArray:
        return np.zeros(size, np.uint8)


_runtime_for = cache(StandInRuntime)


class StandInBackend(CudaBackend):
    """`share` of the rows are taken to pass a test of which nothing is known."""

    runtime: StandInRuntime

    def __init__(self, real: CudaBackend, share: float) -> None:
        super().__init__(real.name, _runtime_for(real.runtime))
        self._share = share
        self.collect = self._answering(self.collect, self._collected)
        self.index = self._answering(self.index, self._indexed)
        self.mark = self._answering(self.mark, self._marked)
        self.mark_heads = self._answering(self.mark_heads, self._heads)
        self.repeats = self._answering(self.repeats, self._pairs)

    def _answering(
        self, primitive: Callable[..., T], guess: Callable[..., Sequence[int]]
    ) -> partial[T]:
        return partial(self.runtime.answering, primitive, guess)

    def _collected(self, plan: Collection, frame: Frame) -> Sequence[int]:
        return [self._passing(plan.program, frame)]

    def _marked(self, program: Program, frame: Frame, _: Sequence[Output]) -> Sequence[int]:
        return [self._passing(program, frame)]

    def _indexed(self, plan: Indexing, frame: Frame) -> Sequence[int]:
        """The rows, and their distinct keys."""
        rows = self._passing(plan.program, frame) if plan.is_filtered else frame.length
        if not plan.key_range or frame.length <= plan.key_range:
            return rows, rows
        return rows, max(min(rows - 1, plan.key_range - plan.is_filtered), 1)

    def _heads(self, _: Program, frame: Frame) -> Sequence[int]:
        return [-(-frame.length // _REPEATS)]

    def _pairs(self, counts: Column) -> Sequence[int]:
        return [counts.length * _REPEATS]

    def _passing(self, program: Program, frame: Frame) -> int:
        if program.keep is TRUE:
            return frame.length
        shares = [_known_share(term, frame) for term in ops.terms("and", [program.keep])]
        share = math.prod(filter(None, shares)) * (self._share if None in shares else 1)
        return math.ceil(frame.length * share)


def _known_share(test: Op, frame: Frame) -> float | None:
    """Of the rows that pass, if integers are spread evenly within their bounds."""
    if test.kind == "within" and test.args[0].dtype.kind == "int":
        (low, high), (least, most) = test.detail(frame.literals), test.args[0].bounds
        return max(min(high, most) - max(low, least) + 1, 1) / (most - least + 1)
    if test.kind == "contains" and test.args[-1].dtype.kind == "int":
        table: JoinTable = test.detail(frame.literals)
        return min(max(table.keys, 1) / (test.args[-1].bounds[1] + 1), 1)
    return None
