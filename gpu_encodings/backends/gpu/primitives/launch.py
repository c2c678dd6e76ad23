"""Launches a primitive's kernels under its policy, and raises the faults that they report."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Kernel, Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive, ReaderType, assemble
from gpu_encodings.backends.gpu.primitives import spans
from gpu_encodings.backends.gpu.primitives.arguments import Arguments
from gpu_encodings.backends.gpu.primitives.hash_tables import HashTables
from gpu_encodings.backends.policies.environment import choose
from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.backends.policies.tables import Choice
from gpu_encodings.core.dtypes import TEXT, TILE_ROWS, NDArray, count_tiles
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.core.process.threads import map_in_turn
from gpu_encodings.encodings.registry import Access
from gpu_encodings.plan.physical.programs import Frame, Program

# A small input is spread until each multiprocessor has this many warps' worth of it.
_WARPS_PER_SM = 64
# Kernels number tiles and blocks in 32 bits, and a grid has at most 2^31 - 1 blocks.
MAX_ROWS = 1 << 40
MAX_BLOCKS = (1 << 31) - 1
# A resident block counts a group's rows in one 32-bit word.
MAX_BLOCK_ROWS = 1 << 31
# Rows that pass a sieve are read 32 at a time, and a warp needs several tiles to find so many.
_SIFTED_TILES = 8
_SHARED_BYTES = attrgetter("shared_bytes")
_NO_PROGRAM = Program()


@lru_cache(maxsize=4096)
def _kernel(
    runtime: Runtime,
    primitive: Primitive,
    policy: Policy,
    program: Program | None = None,
    readers: tuple[ReaderType, ...] = (),
) -> Kernel:
    with runtime.activate():
        return runtime.kernel(assemble(primitive, policy, program, readers), f"ge_{primitive.name}")


@lru_cache(maxsize=64)
def _longer(policy: Policy, factor: int) -> Policy:
    return replace(policy, tiles_per_warp=min(policy.tiles_per_warp * factor, 1024))


def halved(policy: Policy) -> Policy:
    """With half the warps, rounded up."""
    return replace(policy, threads=-(-policy.threads // 64) * 32, blocks_per_sm=0)


@lru_cache(maxsize=4096)
def _sized(runtime: Runtime, kernel: Kernel, policy: Policy, more_shared: int) -> Kernel:
    needed = kernel.shared_bytes + more_shared
    if needed > runtime.shared_limit:
        raise InvalidValueError(
            f"{policy} needs {needed:,} bytes of shared memory for these columns, and this GPU "
            f"has {runtime.shared_limit:,}: use fewer threads"
        )
    if policy.max_blocks_per_sm:
        needed = max(needed, runtime.shared_limit // (policy.max_blocks_per_sm + 1))
    return replace(kernel, shared_bytes=needed)


@lru_cache(maxsize=1024)
def _fit_threads(
    runtime: Runtime, primitive: Primitive, policy: Policy, is_given: bool
) -> tuple[Kernel, int]:
    while (kernel := _kernel(runtime, primitive, policy)).shared_bytes > runtime.shared_limit:
        if is_given or policy.threads == 32:
            break
        policy = halved(policy)
    return _sized(runtime, kernel, policy, 0), policy.threads


def launch_threads(
    runtime: Runtime, choice: Choice, primitive: Primitive, threads: int, *arguments: int
) -> None:
    """Runs a kernel that takes no program, on at least that many threads."""
    kernel, per_block = _fit_threads(runtime, primitive, choice.policy, choice.is_given)
    runtime.launch(kernel, max(-(-threads // per_block), 1), per_block, arguments)


def address_of(buffer: DeviceBuffer | None) -> int:
    """A kernel takes a null pointer for a buffer that is not wanted."""
    return buffer.address if buffer else 0


def workload(program: Program, variants: Sequence[spans.Variant]) -> str:
    """The class by which a tuned policy is chosen."""
    if program.has_probes:
        return "probing"
    return _workload(program, *[each.readers for each in variants]) if program.is_light else ""


@lru_cache(maxsize=4096)
def _workload(program: Program, *variants: tuple[ReaderType, ...]) -> str:
    if any(source.gathered for source in program.sources):
        return "take"
    if any(op.dtype is TEXT for op in program.values):
        return "text"
    accesses = (reader.access for readers in variants for reader in readers)
    return max(accesses, default=Access.STAGING).name.lower()


class Pass:
    """One program over one frame."""

    def __init__(
        self,
        runtime: Runtime,
        policy: Choice | type[Policy],
        program: Program,
        frame: Frame,
        tables: HashTables | None,
    ) -> None:
        if frame.length > MAX_ROWS:
            raise InvalidValueError(
                f"a query on a GPU reads at most {MAX_ROWS:,} rows, not {frame.length:,}: run it "
                "on slices"
            )
        self.runtime, self.program, self.mailbox = runtime, program, runtime.mailbox
        self.rows = frame.phase + frame.length  # With those before the first, in its tile.
        self.tiles = count_tiles(self.rows) if frame.length else 0
        self._scratch: list[DeviceBuffer] = []
        self._arguments = Arguments(runtime, program, frame, tables)
        self._variants = spans.variants(runtime, program, frame)
        self.workload = workload(program, self._variants)
        if not isinstance(policy, Choice):
            policy = choose(policy, runtime.capability, self.workload, runtime.model)
        self.choice = policy  # As it was chosen. `self.policy` is what launches.
        self._is_given = policy.is_given
        self._adopt(policy.policy)
        if program.by_row and program.sieve and self.policy.tiles_per_warp < _SIFTED_TILES:
            self.lengthen(_SIFTED_TILES // self.policy.tiles_per_warp)

    def _adopt(self, policy: Policy) -> None:
        self.policy, self.blocks = policy, 0
        self._fitted: Primitive | None = None  # The primitive of `_kernels`.
        spread = self.tiles // (self.runtime.multiprocessors * _WARPS_PER_SM)
        self._tiles_per_warp = max(min(policy.tiles_per_warp, spread), 1)
        share = self._tiles_per_warp * (policy.threads // 32)
        self._blocks_per_span = [max(-(-each.most_tiles // share), 1) for each in self._variants]
        for variant, blocks in zip(self._variants, self._blocks_per_span, strict=True):
            self.blocks += variant.count * blocks
        if self.blocks > MAX_BLOCKS:
            raise InvalidValueError(
                f"these rows need {self.blocks:,} blocks under {policy}, and a GPU runs at most "
                f"{MAX_BLOCKS:,}: raise tiles_per_warp, or run the query on slices"
            )

    def lengthen(self, factor: int) -> None:
        """Gives each warp more tiles than a tuned policy does. A user's is never changed."""
        if not self._is_given:
            self._adopt(_longer(self.policy, factor))

    def empty(self, size: int, dtype: Any) -> DeviceBuffer:
        """Memory that lives at least until the pass has finished."""
        self._scratch.append(self.runtime.empty(size, np.dtype(dtype)))
        return self._scratch[-1]

    def outlive_with(self, buffer: DeviceBuffer, *others: object) -> None:
        """Keeps the literals for as long as a result, whose string views may point to them."""
        buffer.owner = buffer.owner, self._arguments, others

    def post(self, counts: DeviceBuffer) -> NDArray:
        """Where these 64-bit numbers will be on the host once the stream is idle.

        They last until the mailbox is next used.
        """
        address = self.mailbox.results_address
        self.runtime.copy(counts, DeviceBuffer(address, counts.size, counts.dtype, None))
        return self.mailbox.results[: counts.nbytes].view(np.uint64)

    def fit(self, primitive: Primitive, spare: int = 0) -> int:
        """The shared memory that a primitive leaves free in a block.

        A tuned policy gives up threads until `spare` bytes are left. A user's is never changed.
        """
        while True:
            kernel = partial(_kernel, self.runtime, primitive, self.policy, self.program)
            readers = [each.readers for each in self._variants]
            self._kernels = map_in_turn(kernel, readers, [self.runtime.lend_stream])
            self._fitted = primitive
            room = self.runtime.shared_limit - max(map(_SHARED_BYTES, self._kernels))
            if room >= spare or self._is_given or self.policy.threads == 32:
                return room
            self._adopt(halved(self.policy))

    def launch(
        self, primitive: Primitive, *arguments: int, more_shared: int = 0, resident: bool = False
    ) -> None:
        """Runs the program through a primitive, once for each variant.

        A `resident` kernel gets only as many blocks as run at once, and loops over the rest.
        """
        if primitive is not self._fitted:
            self.fit(primitive)
        first, threads = 0, self.policy.threads
        for index, variant in enumerate(self._variants):
            kernel = _sized(self.runtime, self._kernels[index], self.policy, more_shared)
            per_span = self._blocks_per_span[index]
            blocks = variant.count * per_span
            scan = variant.spans.address, per_span, self._tiles_per_warp, first, self.blocks, blocks
            words = (*scan, self.mailbox.faults_address, *self._arguments.words, *arguments)
            first += blocks
            if resident:
                blocks = self._resident(kernel, blocks)
            self.runtime.launch(kernel, blocks, threads, words)

    def _resident(self, kernel: Kernel, blocks: int) -> int:
        threads = self.policy.threads
        turns = max(MAX_BLOCK_ROWS // (self._tiles_per_warp * threads // 32 * TILE_ROWS), 1)
        return min(blocks, max(self.runtime.resident_blocks(kernel, threads), -(-blocks // turns)))

    def resident_blocks(self, primitive: Primitive, more_shared: Callable[[int], int]) -> int:
        """The most blocks that a `resident` launch has, once a primitive has been fitted.

        `more_shared` gives the bytes that it needs beyond its own, for so many threads.
        """
        while self.fit(primitive) < more_shared(self.policy.threads) and self.policy.threads > 32:
            self._adopt(halved(self.policy))
        more = more_shared(self.policy.threads)
        kernels = (_sized(self.runtime, each, self.policy, more) for each in self._kernels)
        return max(self._resident(kernel, self.blocks) for kernel in kernels)

    def fit_threads(self, primitive: Primitive) -> tuple[Kernel, int]:
        """A kernel that takes no program, and the threads in each of its blocks."""
        return _fit_threads(self.runtime, primitive, self.policy, self._is_given)

    def launch_threads(self, primitive: Primitive, threads: int, *arguments: int) -> None:
        """Runs such a kernel on at least that many threads."""
        kernel, per_block = self.fit_threads(primitive)
        self.runtime.launch(kernel, max(-(-threads // per_block), 1), per_block, arguments)

    def launch_blocks(
        self, primitive: Primitive, policy: Policy, blocks: int, shared: int, words: Sequence[int]
    ) -> None:
        """Runs such a kernel under a policy of its own, with so many bytes of shared memory."""
        kernel = _sized(self.runtime, _kernel(self.runtime, primitive, policy), policy, shared)
        self.runtime.launch(kernel, blocks, policy.threads, words)


@contextmanager
def running(
    runtime: Runtime,
    policy: Choice | type[Policy],
    program: Program,
    frame: Frame,
    tables: HashTables | None = None,
) -> Iterator[Pass]:
    """Ends with the stream idle, so results can be read anywhere and inputs can be freed."""
    with runtime.activate():
        current = Pass(runtime, policy, program, frame, tables)
        mailbox, faults = current.mailbox, program.all_faults
        if mailbox.is_awaiting:
            # Ctrl-C may have cut short the last pass's wait, on whichever stream that was.
            runtime.drain()
        mailbox.is_awaiting = True
        if faults:
            mailbox.faults[: len(faults)] = 0
        yield current
        runtime.synchronize()
        mailbox.is_awaiting = False
        if faults:
            for fault in compress(faults, mailbox.faults[: len(faults)].tobytes()):
                raise fault.error(frame.literals)


def running_bare(
    runtime: Runtime, policy: type[Policy], rows: int = 0
) -> AbstractContextManager[Pass]:
    """`running`, for kernels that take no program."""
    return running(runtime, policy, _NO_PROGRAM, Frame([], rows, ()))
