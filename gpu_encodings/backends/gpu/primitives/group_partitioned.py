"""Group-by in two kernels: rows are sorted into buckets, whose groups each fit shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives import group_layouts
from gpu_encodings.backends.gpu.primitives.hash_tables import HashTable
from gpu_encodings.backends.gpu.primitives.launch import Pass
from gpu_encodings.backends.policies.kinds import GroupByPolicy
from gpu_encodings.backends.policies.tables import Choice
from gpu_encodings.core.dtypes import TILE_ROWS, DType
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op, is_one_word
from gpu_encodings.plan.physical.programs import Frame, Reduction

# A block stages one tile for each of its warps, which takes nearly all of its shared memory.
CHOICE = Choice(GroupByPolicy(512, 1), "fixed by the size of the stage")
SUMMING = GroupByPolicy(1024, 1)
# With fewer rows or groups, or less shared memory, atomics in L2 are as quick.
LEAST_ROWS, LEAST_GROUPS, LEAST_SHARED_BYTES = 1 << 25, 1 << 19, 160 << 10
# The more buckets, the fewer records of each are stored together.
LEAST_BUCKETS, MOST_BUCKETS = 64, 1024
# The stage and the queues have this many times the places that even keys would fill.
STAGE_SLACK, QUEUE_SLACK = 1.5, 1.2
_RECORD_BYTES = 8
_CACHE_ENTRIES = 256
_SUMMING_BLOCKS_PER_SM = 2
_FREE_SHARE = 4  # The queues may take one part in so many of the device's free memory.
_HEADER = "primitives/group_partitioned.cuh"


class Partitioning(NamedTuple):
    fields: tuple[str, ...]  # Of a record, as template arguments: the key, then each accumulator.
    buckets: int
    bucket_bits: int  # A bucket has two to this power of groups.
    entry_bytes: int  # For each of those in shared memory.


class _Packer:
    """Lays fields side by side."""

    def __init__(self) -> None:
        self.bits = 0

    def field(self, dtype: DType | str, bits: int) -> str:
        self.bits += bits
        return f"BitField<{dtype}, {self.bits - bits}, {bits}>"

    def value(self, op: Op) -> str:
        if op.dtype.kind != "int":
            return self.field(op.dtype, 8 * op.dtype.size)
        low, high = op.bounds
        if low == high == 1:
            return self.field(op.dtype, 0)
        bits = max(max(~low, high).bit_length() + (low < 0), 1)
        return self.field(op.dtype if low < 0 else f"u{8 * op.dtype.size}", bits)


@lru_cache(maxsize=1024)
def _fields(reduction: Reduction) -> tuple[str, ...] | None:
    """A record's fields. None unless the pass keeps every row, and a row packs into one word."""
    program = reduction.program
    key = program.values[len(reduction.accumulators) :]
    is_plain = program.keep is TRUE and not (program.has_probes or ops.remembers(program.masks))
    if not (is_plain and is_one_word(key) and all(op.dtype.size <= 8 for op in program.values)):
        return None
    # An `any` mostly notes the rare rows that leave no other mark, so it can do without its bit.
    return _packed(reduction, omits_any=False) or _packed(reduction, omits_any=True)


def _packed(reduction: Reduction, omits_any: bool) -> tuple[str, ...] | None:
    packer, entries = _Packer(), group_layouts.shared(reduction).types
    fields = [packer.value(reduction.program.values[-1])]
    for entry, each in zip(entries, reduction.accumulators, strict=True):
        is_omitted = omits_any and each.kind == "any" and each.mask is not TRUE
        value = packer.value(each.value)
        holds = packer.field("u32", int(each.mask is not TRUE and not is_omitted))
        fields.append(f"Recorded<{entry}, {value}, {holds}, {int(is_omitted)}>")
    return tuple(fields) if packer.bits <= 8 * _RECORD_BYTES else None


def plan(
    runtime: Runtime, reduction: Reduction, frame: Frame, groups: int, is_hashed: bool
) -> Partitioning | None:
    """None where global atomics are as quick, or there is no memory to spare."""
    is_large = frame.length >= LEAST_ROWS and groups >= LEAST_GROUPS
    fields = _fields(reduction) if is_large and runtime.shared_limit >= LEAST_SHARED_BYTES else None
    if fields is None:
        return None
    entry_bytes = max(group_layouts.shared(reduction).nbytes, 4) + 8 * is_hashed
    entries = max(min(runtime.shared_limit // entry_bytes, groups // LEAST_BUCKETS), 4)
    bucket_bits = entries.bit_length() - 1
    buckets = -(-groups >> bucket_bits)
    limits = (column.room for column in frame.columns if column.room is not None)
    room = min((runtime.free_bytes() // _FREE_SHARE, *limits))
    if buckets > MOST_BUCKETS or QUEUE_SLACK * frame.length * _RECORD_BYTES > room:
        return None
    return Partitioning(fields, buckets, bucket_bits, entry_bytes)


def launch(
    current: Pass, found: Partitioning, totals: Sequence[int], groups: int, table: HashTable | None
) -> None:
    fields, buckets, bucket_bits, entry_bytes = found
    kind, keys = ("WordTable", table.words) if table else ("DenseKeys", (0,))
    runtime = current.runtime
    scatter = Primitive("scatter_groups", _HEADER, "ScatterGroups", (kind, *fields))

    def places(threads: int) -> int:
        """In a block's stage, for each bucket."""
        return max(int(STAGE_SLACK * threads / 32 * TILE_ROWS / buckets), 2)

    def shared_bytes(threads: int) -> int:
        """For the cache, and for each bucket two counts and its places."""
        return _CACHE_ENTRIES * (entry_bytes + 4) + buckets * (8 + places(threads) * _RECORD_BYTES)

    blocks = current.resident_blocks(scatter, shared_bytes)
    threads = current.policy.threads
    capacity = int(QUEUE_SLACK * current.rows / (blocks * buckets)) + 2 * places(threads)
    records = current.empty(buckets * blocks * capacity, np.uint64)
    lengths = current.empty(buckets * blocks, np.uint32)
    runtime.fill(lengths, 0)
    queues = records.address, lengths.address, buckets, blocks, capacity, bucket_bits
    arguments = *keys, *totals, 0, groups, _CACHE_ENTRIES, 0, *queues, places(threads)
    current.launch(scatter, *arguments, more_shared=shared_bytes(threads), resident=True)

    summing = Primitive("sum_buckets", _HEADER, "SumBuckets", (kind, *fields))
    sharing = max(_SUMMING_BLOCKS_PER_SM * runtime.multiprocessors // buckets, 1)
    arguments = *keys, *totals, *queues, groups, sharing
    current.launch_blocks(
        summing, SUMMING, buckets * sharing, entry_bytes << bucket_bits, arguments
    )
