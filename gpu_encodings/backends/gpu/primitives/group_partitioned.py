"""Group-by in two kernels: rows are sorted into buckets, whose groups each fit shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive, is_one_word
from gpu_encodings.backends.gpu.primitives import group_layouts
from gpu_encodings.backends.gpu.primitives.hash_tables import HashTable
from gpu_encodings.backends.gpu.primitives.launch import Pass
from gpu_encodings.backends.policies.kinds import GroupByPolicy
from gpu_encodings.backends.policies.tables import Choice
from gpu_encodings.core.dtypes import TILE_ROWS, DType
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op
from gpu_encodings.plan.physical.programs import Frame, Reduction

# With fewer rows or groups, atomics in L2 are as quick.
LEAST_ROWS, LEAST_GROUPS = 1 << 25, 1 << 19
THREADS = 256
TABLE_BYTES = 64 << 10  # For a bucket's groups.
# With more buckets, a block would stage too few records of each to store them together.
LEAST_BUCKETS, MOST_BUCKETS = 128, 1024
# The stage and the queues have this many times the places that even keys would fill.
STAGE_SLACK, QUEUE_SLACK = 1.5, 1.2
_MOST_WORDS = 2
_CACHE_ENTRIES = 256
_SUMMING_BLOCKS_PER_SM = 6
_FREE_SHARE = 4  # The queues may take one part in so many of the device's free memory.
_HEADER = "primitives/group_partitioned.cuh"


class _Record(NamedTuple):
    words: int
    types: tuple[str, ...]  # Template arguments: the key's field, then each accumulator's.


class Partitioning(NamedTuple):
    record: _Record
    bucket_bits: int  # A bucket has two to this power of groups.
    buckets: int
    places: int  # In a block's stage, for each bucket.
    shared_bytes: int  # Of the cache, the buckets' counts and the stage.
    table_bytes: int  # Of one bucket's groups.

    @property
    def choice(self) -> Choice:
        """A block stages one tile for each of its warps."""
        return Choice(GroupByPolicy(THREADS, 1), "fixed by the size of the stage")


class _Packer:
    """Gives each field the first word that has room for it."""

    def __init__(self) -> None:
        self.taken: list[int] = []

    def field(self, dtype: DType | str, bits: int) -> str:
        if not any(taken + bits <= 64 for taken in self.taken):
            self.taken.append(0)
        word = next(word for word, taken in enumerate(self.taken) if taken + bits <= 64)
        self.taken[word] += bits
        return f"BitField<{dtype}, {64 * word + self.taken[word] - bits}, {bits}>"

    def value(self, op: Op) -> str:
        if op.dtype.kind != "int":
            return self.field(op.dtype, 8 * op.dtype.size)
        low, high = op.bounds
        if low == high == 1:
            return self.field(op.dtype, 0)
        unsigned = f"u{8 * op.dtype.size}"
        bits = max(max(~low, high).bit_length() + (low < 0), 1)
        return self.field(op.dtype if low < 0 else unsigned, bits)


@lru_cache(maxsize=1024)
def _record(reduction: Reduction) -> _Record | None:
    """Only a pass that keeps every row, and whose rows pack into few words, has one."""
    program = reduction.program
    key = program.values[len(reduction.accumulators) :]
    is_plain = program.keep is TRUE and not (program.has_probes or ops.remembers(program.masks))
    if not (is_plain and is_one_word(key) and all(op.dtype.size <= 8 for op in program.values)):
        return None
    # An `any` mostly notes the rare rows that leave no other mark, and is not worth another word.
    record = min((_packed(reduction, omits) for omits in (False, True)), key=lambda r: r.words)
    return record if record.words <= _MOST_WORDS else None


def _packed(reduction: Reduction, omits_any: bool) -> _Record:
    packer, entries = _Packer(), group_layouts.shared(reduction).types
    types = [packer.value(reduction.program.values[-1])]
    for entry, each in zip(entries, reduction.accumulators, strict=True):
        is_omitted = omits_any and each.kind == "any" and each.mask is not TRUE
        value = packer.value(each.value)
        holds = packer.field("u32", int(each.mask is not TRUE and not is_omitted))
        types.append(f"Recorded<{entry}, {value}, {holds}, {int(is_omitted)}>")
    return _Record(len(packer.taken), tuple(types))


def plan(runtime: Runtime, reduction: Reduction, frame: Frame, groups: int) -> Partitioning | None:
    """None where global atomics are as quick, or there is no memory to spare."""
    if frame.length < LEAST_ROWS or groups < LEAST_GROUPS or not (record := _record(reduction)):
        return None
    entry_bytes = max(group_layouts.shared(reduction).nbytes, 4)
    entries = max(min(TABLE_BYTES // entry_bytes, groups // LEAST_BUCKETS), 4)
    bucket_bits = entries.bit_length() - 1
    buckets = -(-groups >> bucket_bits)
    places = max(int(STAGE_SLACK * THREADS / 32 * TILE_ROWS / buckets), 2)
    shared_bytes = _CACHE_ENTRIES * (entry_bytes + 4) + buckets * 8 * (1 + places * record.words)
    # An eighth of shared memory is left to the readers.
    if buckets > MOST_BUCKETS or shared_bytes > runtime.shared_limit * 7 // 8:
        return None
    limits = (column.room for column in frame.columns if column.room is not None)
    room = min((runtime.free_bytes() // _FREE_SHARE, *limits))
    if QUEUE_SLACK * frame.length * 8 * record.words > room:
        return None
    table_bytes = entry_bytes << bucket_bits
    return Partitioning(record, bucket_bits, buckets, places, shared_bytes, table_bytes)


def launch(
    current: Pass, found: Partitioning, totals: Sequence[int], groups: int, table: HashTable | None
) -> None:
    record, bucket_bits, buckets, places, shared_bytes, table_bytes = found
    runtime, lists = current.runtime, int(table is not None)
    kind, keys = ("WordTable", table.words) if table else ("DenseKeys", (0,))
    types = record.words, *record.types
    scatter = Primitive("scatter_groups", _HEADER, "ScatterGroups", (kind, lists, *types))
    blocks = current.resident_blocks(scatter, shared_bytes)
    capacity = int(QUEUE_SLACK * current.rows / (blocks * buckets)) + 2 * places
    records = current.empty(buckets * blocks * capacity * record.words, np.uint64)
    lengths = current.empty(buckets * blocks, np.uint32)
    runtime.fill(lengths, 0)
    queues = records.address, lengths.address, buckets, blocks, capacity, bucket_bits
    cache = *totals, 0, groups, _CACHE_ENTRIES, 0
    current.launch(scatter, *keys, *cache, *queues, places, more_shared=shared_bytes, resident=True)

    summing = Primitive("sum_buckets", _HEADER, "SumBuckets", (kind, *types))
    sharing = -(-_SUMMING_BLOCKS_PER_SM * runtime.multiprocessors // buckets)
    arguments = *keys, *totals, *queues, groups, sharing
    current.launch_blocks(summing, buckets * sharing, *arguments, more_shared=table_bytes)
