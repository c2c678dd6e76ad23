"""Builds a join's table on a GPU, of the kind that suits its keys.

| Keys | Found by | Their rows |
|---|---|---|
| A bounded range, and no row is asked for | A bitmap | None |
| Unique, and not much sparser than the rows | A bitmap | An array, by key |
| Unique and sorted | A bitmap with ranks | The rank is the row |
| Unique, in a wider range | A bitmap with ranks | An array, by rank |
| Any others | A hash table, behind a Bloom filter | Beside the key, or in an array by slot |
| Repeated | Ranks, or a hash table | A range in a list |
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive, table_type
from gpu_encodings.backends.gpu.primitives.hash_tables import (
    MAX_SLOTS,
    HashTable,
    HashTables,
    with_tables,
)
from gpu_encodings.backends.gpu.primitives.launch import Pass, address_of, running, running_bare
from gpu_encodings.backends.gpu.primitives.offsets import Offsets
from gpu_encodings.backends.policies.environment import choose
from gpu_encodings.backends.policies.kinds import JoinPolicy
from gpu_encodings.backends.policies.tables import Choice
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import TEXT
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.plan.physical.operators import Need
from gpu_encodings.plan.physical.ops import is_one_word
from gpu_encodings.plan.physical.plans import Indexing, JoinTable
from gpu_encodings.plan.physical.programs import Frame

# A bitmap may have this many bits whatever the rows, or else this many for each.
_ALWAYS_BITMAP, _BITS_A_ROW = 1 << 23, 512
# Likewise the entries of an array by key. Only those of keys that are present are ever touched.
_ALWAYS_DIRECT, _ENTRIES_A_ROW = 1 << 20, 8
# A larger bitmap outgrows L1, and is probed several times more slowly. Up to so many keys, a copy
# that is folded to `BitKeys::folded_words` rules out most other keys first.
_MOST_CACHED_BITS, _MOST_FOLDED_KEYS, _FOLDED_WORDS = 1 << 20, 1 << 18, 1 << 14
# The copy is made while the keys are counted, so only the number of rows can say if it may pay.
_MOST_FOLDED_ROWS = 1 << 20
# A Bloom filter has a 32-bit word for every two rows, but stays within 16 MB, and so in L2. With
# more keys than this to a word, over one in six of the others would pass it.
_MOST_SCREEN_WORDS, _MOST_KEYS_A_WORD = 1 << 22, 8
# It is tested on whole tiles, and those of more words than this would not fit in registers.
_MOST_SCREENED_WORDS = 2
_BLOCK_WORDS = 1024
_HEADER = "primitives/join_build.cuh"
_COUNT_KEYS = Primitive("count_keys", _HEADER, "CountKeys")


class _Part(NamedTuple):
    """The C++ `Keys` or `Rows` of a table."""

    type: str
    words: tuple[int, ...]
    method: str
    memory: object = None  # What the words point to.


_SLOT_ROWS = _Part("SlotRows", (0,), "")


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceTable(JoinTable):
    words: tuple[int, ...]
    memory: object
    choice: Choice  # What it was built under.


def fits_bitmap(plan: Indexing, rows: int) -> bool:
    most = min(max(_ALWAYS_BITMAP, _BITS_A_ROW * rows), 2**32 - 1)
    return plan.key_range is not None and plan.key_range <= most


def _is_direct(plan: Indexing, rows: int) -> bool:
    is_dense = (plan.key_range or 0) <= max(_ALWAYS_DIRECT, _ENTRIES_A_ROW * rows)
    return plan.need is Need.ROWS and is_dense and not plan.is_in_order


def takes_one_pass(plan: Indexing, rows: int) -> bool:
    """Unless a key turns out to repeat."""
    return fits_bitmap(plan, rows) and (plan.need is not Need.ROWS or _is_direct(plan, rows))


def index(runtime: Runtime, plan: Indexing, frame: Frame) -> DeviceTable:
    if fits_bitmap(plan, frame.length):
        with running(runtime, JoinPolicy, plan.program, frame) as current:
            return _by_bitmap(current, plan, frame)
    table = with_tables(runtime, plan, frame, partial(_by_hash, runtime, plan, frame))
    assert table is not None
    return table


def _for_each_key(current: Pass, name: str, action: str, counts: int, *words: int) -> None:
    current.launch(Primitive(name, _HEADER, "ForEachKey", (action,)), counts, *words)


class _Bitmap:
    """A bit for each possible key, and what the kernel that counts those bits leaves beside it."""

    def __init__(self, current: Pass, size: int) -> None:
        self._current, self._size = current, size
        self._blocks = -(-size // (32 * _BLOCK_WORDS))
        self.most_folded = _MOST_FOLDED_ROWS if size > _MOST_CACHED_BITS else 0
        # The folded copy and the counts follow the bits, so that one fill clears them all.
        words = self._blocks * _BLOCK_WORDS
        all_words = words + (_FOLDED_WORDS if self.most_folded else 0)
        self.bits = current.runtime.zeros(all_words // 2 + 2, np.dtype(np.uint64))
        self._folded = self.bits.address + 4 * words
        self.counts = self.bits.part(all_words // 2, 2)  # Of the rows, then of the keys.
        self._ranks: tuple[DeviceBuffer, Offsets] | None = None

    def count(self, with_ranks: bool) -> list[int]:
        """Waits for both counts."""
        current, ranking = self._current, (0, 0)
        if with_ranks:
            ranks = current.empty(self._blocks * _BLOCK_WORDS, np.uint16)
            self._ranks = ranks, Offsets(current, self._blocks)
            ranking = ranks.address, self._ranks[1].words[0]
        words = self.bits.address, self._blocks, self.counts.address, *ranking
        current.launch_threads(
            _COUNT_KEYS, 32 * self._blocks, *words, self._folded, self.most_folded
        )
        posted = current.post(self.counts)
        current.runtime.synchronize()
        return posted.tolist()

    def keys(self, count: int, ranked: bool = False) -> _Part:
        if count == self._size:
            return _Part("AllKeys", (self._size,), "the whole range")
        words = self._size, self.bits.address, self._folded
        if not ranked:
            return _Part("BitKeys", words, "a bitmap", self.bits)
        assert self._ranks
        ranks, offsets = self._ranks
        offsets.scan(self._current)
        words_with_ranks = *words, ranks.address, *offsets.words
        return _Part("RankedKeys", words_with_ranks, "a ranked bitmap", (self.bits, self._ranks))


def _by_bitmap(current: Pass, plan: Indexing, frame: Frame) -> DeviceTable:
    size = plan.key_range or 0
    bitmap = _Bitmap(current, size)
    direct = current.empty(size, np.uint32) if _is_direct(plan, frame.length) else None
    action, words = f"MarkKey<{int(direct is not None)}>", (size, bitmap.bits.address)
    _for_each_key(current, "mark_keys", action, bitmap.counts.address, *words, address_of(direct))
    row_count, key_count = bitmap.count(with_ranks=plan.need is not Need.KEYS)

    has_lists = plan.need is not Need.KEYS and key_count < row_count
    keys = bitmap.keys(key_count, ranked=has_lists or (plan.need is Need.ROWS and not direct))
    if has_lists:
        rows = _listed(current, plan, keys, key_count, row_count)
    elif plan.need is not Need.ROWS:
        rows = _SLOT_ROWS
    elif direct:
        rows = _Part("UniqueRows", (direct.address,), "direct addressing", direct)
    elif plan.is_in_order:
        rows = _SLOT_ROWS._replace(method="rows in the keys' order")
    else:
        placed = current.empty(key_count, np.uint32)
        action = f"PlaceRow<{keys.type}>"
        _for_each_key(current, "place_rows", action, 0, *keys.words, placed.address)
        rows = _Part("UniqueRows", (placed.address,), "rows by rank", placed)
    has_screen = 0 < row_count <= bitmap.most_folded and key_count <= _MOST_FOLDED_KEYS
    return _table(current, keys, rows, key_count, row_count, has_screen=has_screen)


def _hashing_policy(runtime: Runtime, plan: Indexing) -> Choice | type[JoinPolicy]:
    """One narrow key is classed by its encoding, as it is for a bitmap."""
    if plan.program.is_light and plan.key_range is not None:
        return JoinPolicy
    return choose(JoinPolicy, runtime.capability, "hashed", runtime.model)


class _Hashed(NamedTuple):
    """An empty hash table, and where each key's row goes."""

    table: HashTable
    type: str  # In C++.
    room: int  # The numbers that it gives to keys are below this.
    rows: _Part  # Its address is zero if no row is wanted.


def _new_hash_table(current: Pass, plan: Indexing, tables: HashTables, most: int) -> _Hashed:
    """For up to `most` keys, which is a power of two."""
    # A small table is kept sparser, since it gives up on shorter probes.
    slots = min(most * (4 if most < 1 << 24 else 2), MAX_SLOTS)
    if plan.need is Need.ROWS and is_one_word(plan.words) and 2 * slots <= MAX_SLOTS:
        table = tables.new("keys", plan.words, first_slots=2 * slots)
        rows = _Part("RowsBesideKeys", (table.tags.address + 8,), "rows beside the keys")
        return _Hashed(table, "SpacedWordTable<2>", table.room // 2, rows)
    table = tables.new("keys", plan.words, first_slots=slots)
    placed = current.empty(table.room, np.uint32) if plan.need is Need.ROWS else None
    rows = _Part("UniqueRows", (address_of(placed),), "rows by slot", placed)
    return _Hashed(table, table_type(plan.words), table.room, rows)


def _by_hash(
    runtime: Runtime, plan: Indexing, frame: Frame, tables: HashTables
) -> DeviceTable | None:
    """Gives nothing if the hash table got crowded."""
    with running(runtime, _hashing_policy(runtime, plan), plan.program, frame) as current:
        most = 1 << max(frame.length - 1, 1).bit_length()
        hashed = _new_hash_table(current, plan, tables, most)
        is_screened = len(plan.words) <= _MOST_SCREENED_WORDS and all(
            word.dtype is not TEXT for word in plan.words
        )
        screen_words = min(most // 2, _MOST_SCREEN_WORDS) if is_screened else 1
        # The counts follow the filter, so that one fill clears them all.
        screen = runtime.zeros(screen_words // 2 + 3, np.dtype(np.uint64))
        counts = screen.part(screen.size - 2, 2)
        words = *hashed.table.words, screen.address, screen_words - 1
        action = f"InsertKey<{hashed.type}, {hashed.rows.type}, {int(is_screened)}>"
        _for_each_key(current, "insert_keys", action, counts.address, *words, *hashed.rows.words)
        posted = current.post(counts)
        runtime.synchronize()
        if tables.are_crowded():
            return None
        row_count, key_count = posted.tolist()

        # Strings among the keys are views of the frame's columns, or of the pass's literals.
        current.outlive_with(screen, frame.columns, hashed.table)
        has_screen = is_screened and key_count <= _MOST_KEYS_A_WORD * screen_words
        method = "a hash table behind a Bloom filter" if has_screen else "a hash table"
        keys, rows = _Part(f"HashedKeys<{hashed.type}>", words, method, screen), _SLOT_ROWS
        if plan.need and key_count < row_count:
            rows = _listed(current, plan, keys, hashed.room, row_count)
        elif plan.need is Need.ROWS:
            rows = hashed.rows
        return _table(current, keys, rows, key_count, row_count, True, has_screen)


def _listed(current: Pass, plan: Indexing, keys: _Part, slots: int, rows: int) -> _Part:
    starts = Offsets(current, slots + 1)
    current.runtime.fill(starts.counts, 0)
    _for_each_key(current, "count_rows", f"CountRow<{keys.type}>", 0, *keys.words, starts.words[0])
    starts.scan(current)
    if plan.need is not Need.ROWS:
        return _Part("ListedRows", (*starts.words, 0), "counts of rows", starts)
    listed, so_far = current.empty(rows, np.uint32), current.empty(slots, np.uint32)
    current.runtime.fill(so_far, 0)
    words = *keys.words, *starts.words, so_far.address, listed.address
    _for_each_key(current, "list_rows", f"ListRow<{keys.type}>", 0, *words)
    return _Part("ListedRows", (*starts.words, listed.address), "lists of rows", (starts, listed))


def _table(
    current: Pass,
    keys: _Part,
    rows: _Part,
    key_count: int,
    row_count: int,
    is_hashed: bool = False,
    has_screen: bool = False,
) -> DeviceTable:
    return DeviceTable(
        rows=row_count,
        keys=key_count,
        method=" with ".join(filter(None, (keys.method, rows.method))),
        type=f"JoinTable<{keys.type}, {rows.type}>",
        is_hashed=is_hashed,
        has_screen=has_screen,
        words=(*keys.words, *rows.words),
        memory=(keys.memory, rows.memory),
        choice=current.choice,
    )


class Repeats(NamedTuple):
    """A C++ `Repeats`."""

    words: tuple[int, ...]
    total: int
    starts: Offsets


def repeats(runtime: Runtime, counts: Column) -> Repeats:
    """The column's own memory becomes each row's first pair."""
    with running_bare(runtime, JoinPolicy) as current:
        buffer = counts.partitions[0].values.buffers["values"].part(counts.offset, counts.length)
        starts = Offsets(current, counts.length, buffer)
        return Repeats((*starts.words, counts.length), starts.scan(current), starts)
