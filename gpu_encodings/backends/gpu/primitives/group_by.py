"""Group-by: chooses where accumulators live, from how many groups there can be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import MAILBOX_BYTES, Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive, table_type
from gpu_encodings.backends.gpu.primitives import group_layouts, group_partitioned
from gpu_encodings.backends.gpu.primitives.group_layouts import PRIVATE_TILES
from gpu_encodings.backends.gpu.primitives.hash_tables import HashTable, HashTables, with_tables
from gpu_encodings.backends.gpu.primitives.launch import Pass, halved, running
from gpu_encodings.backends.gpu.primitives.reduce import accumulator_type
from gpu_encodings.backends.policies import environment
from gpu_encodings.backends.policies.kinds import GroupByPolicy
from gpu_encodings.backends.policies.tables import Choice
from gpu_encodings.core.dtypes import TEXT, U8, NDArray, stored_as
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.encodings import plain
from gpu_encodings.encodings.positions import positions
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.plans import Aggregation
from gpu_encodings.plan.physical.programs import Accumulator, Frame, Reduction

_PRIVATE_THREADS = 128
_PRIVATE_BYTES = 64 << 10
# Each range of groups reads the input again. Past this many, global atomics are faster.
_MOST_RANGES = 5
_COPIES_BYTES = 64 << 10
_CACHE_BYTES = 24 << 10
_L2_SHARE = 0.65
_MOST_L2_RANGES = 16
_LOCKS = 4096


class Strategy(Enum):
    PRIVATE = "accumulators private to each thread"
    SHARED = "a table in shared memory"
    GLOBAL = "global memory, behind a cache of hot keys"
    HASHED = "a hash table in global memory, behind a cache of hot keys"


def choose(runtime: Runtime, plan: Aggregation, reduction: Reduction) -> tuple[Strategy, Choice]:
    groups = plan.words[0].radix if plan.grouping == "dense" else None
    if groups:
        thread_bytes = (groups + 1) * group_layouts.private(reduction).nbytes
        if private := _private(runtime, thread_bytes, reduction.program.has_probes):
            return Strategy.PRIVATE, private
        ranges = groups * group_layouts.shared(reduction).nbytes / runtime.shared_limit
        if ranges <= (1 if reduction.program.has_probes else _MOST_RANGES) and not ops.remembers(
            reduction.program.masks
        ):
            # A table that leaves no room for a second block wants all the warps in one.
            workload = "large" if ranges > 0.5 else "shared"
            if reduction.program.has_probes:
                return Strategy.SHARED, _choice(runtime, "shared-probing")
            return Strategy.SHARED, _choice(runtime, workload if reduction.program.is_light else "")
        return Strategy.GLOBAL, _choice(runtime, "cached")
    return Strategy.HASHED, _choice(runtime, "hashed")


def _choice(runtime: Runtime, workload: str) -> Choice:
    return environment.choose(GroupByPolicy, runtime.capability, workload, runtime.model)


def _private_bytes(runtime: Runtime) -> int:
    """A GPU with 64 kB in all must keep some for its readers."""
    return min(_PRIVATE_BYTES, runtime.shared_limit * 3 // 4)


def _private(runtime: Runtime, thread_bytes: int, has_probes: bool) -> Choice | None:
    """A table never moves a query to another strategy: its policy gives up threads instead."""
    choice = _choice(runtime, "private-probing" if has_probes else "private")
    policy, room = choice.policy, _private_bytes(runtime)
    if thread_bytes * (policy.threads if choice.is_given else _PRIVATE_THREADS) > room:
        return None
    while thread_bytes * policy.threads > room:
        policy = halved(policy)
    if policy.tiles_per_warp > PRIVATE_TILES:
        policy = replace(policy, tiles_per_warp=PRIVATE_TILES)
    return choice if policy is choice.policy else choice._replace(policy=policy)


def group_by(runtime: Runtime, plan: Aggregation, frame: Frame) -> list[Node]:
    """The totals, then the key's words, for every possible group or every key of a hash table."""
    with runtime.activate():
        return with_tables(runtime, plan, frame, partial(_attempt, runtime, plan, frame))


def fetch_groups(runtime: Runtime, plan: Aggregation, frame: Frame) -> list[NDArray]:
    """`group_by` for dense keys and totals without strings, as stored arrays on the host."""
    groups = plan.words[0].radix or 0
    with runtime.activate():
        data = with_tables(runtime, plan, frame, partial(_fetch, runtime, plan, frame, groups))
    starts = _block(plan, groups).starts
    totals = [
        np.frombuffer(data, each.dtype.storage, groups, start)
        for each, start in zip(plan.accumulators, starts, strict=False)
    ]
    return [*totals, np.arange(groups)]


def _fetch(
    runtime: Runtime, plan: Aggregation, frame: Frame, groups: int, tables: HashTables
) -> NDArray:
    size = _block(plan, groups).starts[-1]
    if size > MAILBOX_BYTES:
        return runtime.download(_accumulate(runtime, plan, frame, tables, groups).head(size))
    _accumulate(runtime, plan, frame, tables, groups, posted=size)
    return runtime.mailbox.results[:size].copy()


def _attempt(runtime: Runtime, plan: Aggregation, frame: Frame, tables: HashTables) -> list[Node]:
    key = [word.op for word in plan.words]
    table = tables.new("groups", key) if plan.grouping == "hash" else None
    groups = table.room if table else plan.words[0].radix or 0
    block, nodes = _accumulate(runtime, plan, frame, tables, groups, table), []
    for each, start in zip(plan.accumulators, _block(plan, groups).starts, strict=False):
        totals = DeviceBuffer(block.address + start, groups, each.dtype.storage, block)
        nodes.append(plain.from_buffers(each.dtype, groups, {"values": totals}))
    if table is None:
        return [*nodes, positions(groups)]
    return nodes + [
        plain.from_buffers(stored_as(part.dtype), groups, {"values": part}) for part in table.keys
    ]


class _Block(NamedTuple):
    """The totals, then the locks. They are one block, to clear and download at once."""

    starts: tuple[int, ...]  # In bytes.
    nbytes: int


@lru_cache(maxsize=1024)
def _block(plan: Aggregation, groups: int) -> _Block:
    accumulators = plan.accumulators
    sizes = [-(-groups * each.dtype.size // 16) * 16 for each in accumulators]
    has_locks = any(each.kind in ("min", "max") and each.dtype.size > 8 for each in accumulators)
    return _Block((0, *accumulate(sizes)), sum(sizes) + 4 * _LOCKS * has_locks)


def _accumulate(
    runtime: Runtime,
    plan: Aggregation,
    frame: Frame,
    tables: HashTables,
    groups: int,
    table: HashTable | None = None,
    posted: int = 0,
) -> DeviceBuffer:
    """The block. Its first `posted` bytes follow the kernels to the mailbox, which saves a wait."""
    starts, nbytes = _block(plan, groups)
    block = runtime.zeros(nbytes, U8.storage)
    *remaining, locks = [block.address + start for start in starts]
    for reduction in plan.passes:
        strategy, choice = choose(runtime, plan, reduction)
        buckets = None
        if strategy in (Strategy.GLOBAL, Strategy.HASHED) and not choice.is_given:
            buckets = group_partitioned.plan(runtime, reduction, frame, groups, bool(table))
            choice = group_partitioned.CHOICE if buckets else choice
        count = len(reduction.accumulators)
        addresses, remaining = remaining[:count], remaining[count:]
        words = locks, *addresses
        with running(runtime, choice, reduction.program, frame, tables) as current:
            _fill_identities(current, reduction.accumulators, addresses, groups)
            current.outlive_with(block)
            if buckets:
                group_partitioned.launch(current, buckets, words, groups, table)
            elif strategy is Strategy.PRIVATE:
                _launch_private(current, reduction, words, groups)
            elif strategy is Strategy.SHARED:
                _launch_shared(current, reduction, words, groups)
            else:
                _launch_cached(current, reduction, words, groups, table)
            if posted and not remaining:
                target = DeviceBuffer(current.mailbox.results_address, posted, U8.storage, None)
                runtime.copy(block.head(posted), target)
    return block


def _fill_identities(
    current: Pass, accumulators: Sequence[Accumulator], addresses: Sequence[int], groups: int
) -> None:
    for each, address in zip(accumulators, addresses, strict=True):
        if each.kind in ("min", "max") and each.dtype is not TEXT:
            types = (accumulator_type(0, each, 1),)
            fill = Primitive("fill_identity", "primitives/totals.cuh", "FillIdentity", types)
            current.launch_threads(fill, groups, address, groups)


def _launch_private(current: Pass, reduction: Reduction, words: Sequence[int], groups: int) -> None:
    types, nbytes = group_layouts.private(reduction)
    primitive = Primitive("group_private", "primitives/group_private.cuh", "GroupPrivate", types)
    current.fit(primitive, _private_bytes(current.runtime))
    more = (groups + 1) * nbytes * current.policy.threads
    current.launch(primitive, *words, groups, more_shared=more)


def _shared_primitive(reduction: Reduction, keys: str, cached: bool) -> Primitive:
    name = "group_cached" if cached else "group_shared"
    types = keys, int(cached), *group_layouts.shared(reduction).types
    return Primitive(name, "primitives/group_shared.cuh", "GroupShared", types)


def _launch_shared(current: Pass, reduction: Reduction, words: Sequence[int], groups: int) -> None:
    primitive, nbytes = (
        _shared_primitive(reduction, "DenseKeys", False),
        max(group_layouts.shared(reduction).nbytes, 1),
    )
    room = current.fit(primitive, _CACHE_BYTES)
    ranges = -(-groups // max(room // nbytes // 4 * 4, 4))
    size = -(-groups // ranges)
    copy_bits = min(max(min(room, _COPIES_BYTES) // ((size + 3) * nbytes), 1).bit_length() - 1, 5)
    entries = -(-(size << copy_bits) // 4) * 4
    for first in range(0, groups, size):
        arguments = first, *words, first, min(size, groups - first), entries, copy_bits
        current.launch(primitive, *arguments, more_shared=entries * nbytes, resident=True)


def _launch_cached(
    current: Pass, reduction: Reduction, words: Sequence[int], groups: int, table: HashTable | None
) -> None:
    nbytes = group_layouts.shared(reduction).nbytes + 4
    entries = min(max(_CACHE_BYTES // nbytes, 512), current.runtime.shared_limit // 2 // nbytes)
    entries -= entries % 4
    key = reduction.program.values[len(reduction.accumulators) :]
    primitive = _shared_primitive(reduction, table_type(key) if table else "DenseKeys", True)
    current.fit(primitive, entries * nbytes)
    # Atomics are five times faster in L2 than in memory, which pays for reading the input again.
    hot_bytes = groups * sum(
        each.dtype.size for each in reduction.accumulators if each.kind != "any"
    )
    ranges = math.ceil(hot_bytes / (_L2_SHARE * current.runtime.l2_bytes))
    reads_once = reduction.program.has_probes or ops.remembers(reduction.program.masks)
    if table or reads_once or not 0 < ranges <= _MOST_L2_RANGES:
        ranges = 1
    size = -(-groups // ranges)
    for first in range(0, groups, size):
        keys = table.words if table else (first,)
        arguments = *keys, *words, first, min(size, groups - first), entries, 0
        current.launch(primitive, *arguments, more_shared=entries * nbytes, resident=True)
