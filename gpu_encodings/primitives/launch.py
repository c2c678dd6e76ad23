"""Launches a primitive's kernels under its policy, and raises the faults that they report."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gpu_encodings import vectors
from gpu_encodings.cuda.runtime import Kernel, Runtime
from gpu_encodings.cuda.source import Primitive, ReaderType, assemble
from gpu_encodings.dtypes import F64, I128, TEXT, count_tiles
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.nodes import DeviceBuffer
from gpu_encodings.plan.ops import Op
from gpu_encodings.plan.programs import Frame, Program
from gpu_encodings.primitives import spans
from gpu_encodings.registry import stored_words
from gpu_encodings.tune.environment import policy_for
from gpu_encodings.tune.policies import Policy

# A small input is spread until each multiprocessor has this many warps' worth of it.
_WARPS_PER_SM = 64


@lru_cache(maxsize=4096)
def _kernel(
    runtime: Runtime,
    primitive: Primitive,
    policy: Policy,
    program: Program | None = None,
    readers: tuple[ReaderType, ...] = (),
) -> Kernel:
    kernel = runtime.kernel(assemble(primitive, policy, program, readers), f"ge_{primitive.name}")
    if kernel.shared_bytes > runtime.shared_limit:
        raise InvalidValueError(
            f"{policy} needs {kernel.shared_bytes:,} bytes of shared memory for these columns, and "
            f"this GPU has {runtime.shared_limit:,}: use fewer threads"
        )
    if policy.exactly and policy.blocks_per_sm:
        just_too_much = runtime.shared_limit // (policy.blocks_per_sm + 1)
        return replace(kernel, shared_bytes=max(kernel.shared_bytes, just_too_much))
    return kernel


class Pass:
    """One program over one frame."""

    def __init__(
        self, runtime: Runtime, kind: type[Policy], program: Program, frame: Frame
    ) -> None:
        self.runtime, self.program = runtime, program
        self.policy = policy = policy_for(kind, runtime.capability)
        self.mailbox = runtime.mailbox
        self.rows = frame.phase + frame.length  # With those before the first, in its tile.
        self.tiles = count_tiles(self.rows) if frame.length else 0
        self._held: list[DeviceBuffer] = []
        self._literals = [
            word for op in program.parameters for word in self._pack(op, op.detail(frame.literals))
        ] or [0]
        self._variants = spans.variants(runtime, program.sources, frame)
        spread = self.tiles // (runtime.multiprocessors * _WARPS_PER_SM)
        self._tiles_per_warp = max(min(policy.tiles_per_warp, spread), 1)
        share = self._tiles_per_warp * (policy.threads // 32)
        self._blocks_per_span = [max(-(-each.most_tiles // share), 1) for each in self._variants]
        self.blocks = 0
        for variant, blocks in zip(self._variants, self._blocks_per_span, strict=True):
            self.blocks += variant.count * blocks

    def empty(self, size: int, dtype: Any) -> DeviceBuffer:
        """Memory that lives at least until the pass has finished."""
        self._held.append(self.runtime.empty(size, np.dtype(dtype)))
        return self._held[-1]

    def launch(self, primitive: Primitive, *arguments: int) -> None:
        """Runs the program through a primitive, once for each variant."""
        first = 0
        for variant, per_span in zip(self._variants, self._blocks_per_span, strict=True):
            kernel = _kernel(self.runtime, primitive, self.policy, self.program, variant.readers)
            scan = variant.spans.address, per_span, self._tiles_per_warp, first, self.blocks
            words = (*scan, self.mailbox.faults_address, *self._literals, *arguments)
            self.runtime.launch(kernel, variant.count * per_span, self.policy.threads, words)
            first += variant.count * per_span

    def launch_threads(self, primitive: Primitive, threads: int, *arguments: int) -> None:
        """Runs a kernel that takes no program, on at least that many threads."""
        kernel, block = _kernel(self.runtime, primitive, self.policy), self.policy.threads
        self.runtime.launch(kernel, max(-(-threads // block), 1), block, arguments)

    def _upload(self, array: Any) -> int:
        self._held.append(self.runtime.upload(array))
        return self._held[-1].address

    def _text(self, text: bytes | None) -> tuple[int, int]:
        return (0, 0) if text is None else (self._upload(np.frombuffer(text, np.uint8)), len(text))

    def _pack(self, op: Op, argument: Any) -> Sequence[int]:
        dtype = op.args[0].dtype if op.args else op.dtype
        if op.kind == "member":
            if dtype is not TEXT:
                return self._upload(vectors.to_storage(argument, dtype)), len(argument)
            offsets, data = vectors.text_buffers(argument)
            views = np.column_stack([offsets[:-1] + self._upload(data), np.diff(offsets)])
            return self._upload(views), len(argument)
        if op.kind == "within":
            if dtype is TEXT:
                return *self._text(argument[0]), *self._text(argument[1])
            low, high = max(argument[0], I128.low), min(argument[1], I128.high)
            low, high = (low, high) if low <= high else (1, 0)
            return *stored_words(low, I128), *stored_words(high, I128)
        if dtype is F64:
            return struct.unpack("Q", struct.pack("d", argument))
        return self._text(argument) if dtype is TEXT else stored_words(argument, dtype)


@contextmanager
def running(runtime: Runtime, kind: type[Policy], program: Program, frame: Frame) -> Iterator[Pass]:
    """Ends with the stream idle, so results can be read anywhere and inputs can be freed."""
    with runtime.activate():
        current = Pass(runtime, kind, program, frame)
        faults = program.all_faults
        if faults:
            current.mailbox.faults[: len(faults)] = 0
        try:
            yield current
        finally:
            runtime.synchronize()
        if faults:
            for index in np.flatnonzero(current.mailbox.faults[: len(faults)]):
                raise faults[index].error(frame.literals)
