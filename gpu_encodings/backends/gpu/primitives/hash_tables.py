"""Hash tables that grow: a pass that finds one crowded is run again with a larger one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.plan.physical.ops import Op, is_one_word
from gpu_encodings.plan.physical.programs import Frame

FIRST_SLOTS = 1 << 15
MAX_SLOTS = 1 << 31
_GROWTH = 4
T = TypeVar("T")


class HashTable(NamedTuple):
    slots: int
    room: int  # The numbers that it gives to keys are below this.
    words: tuple[int, ...]  # A C++ `WordTable` or `TupleTable`.
    keys: tuple[DeviceBuffer, ...]  # For each part of the key, an array indexed by number.
    tags: DeviceBuffer  # A word for each slot, and the two that `Slots` keeps after those.


class HashTables:
    """The tables of one attempt. Each reports crowding through a byte of the mailbox."""

    def __init__(
        self, runtime: Runtime, sizes: Callable[[], dict[Hashable, int]], rows: int
    ) -> None:
        self._runtime, self._sizes = runtime, sizes
        self._rows, self._enough = rows, 2 << rows.bit_length()
        self._tables: list[tuple[Hashable, HashTable]] = []

    def new(self, name: Hashable, key: Sequence[Op], first_slots: int = 0) -> HashTable:
        runtime, flag = self._runtime, len(self._tables)
        slots = self._sizes().setdefault(name, first_slots or min(FIRST_SLOTS, self._enough))
        tags = runtime.empty(slots + 2, np.dtype(np.uint64))
        room = slots if is_one_word(key) else max(min(slots // 2, self._rows), 1)
        parts = [] if is_one_word(key) else [runtime.empty(room, op.dtype.storage) for op in key]
        for buffer in (tags, *parts):
            runtime.fill(buffer, 0xFF)
        runtime.mailbox.crowded[flag] = 0
        address = runtime.mailbox.crowded_address + flag
        stored = (room, *(part.address for part in parts)) if parts else ()
        words = tags.address, slots - 1, address, *stored
        table = HashTable(slots, room, words, tuple(parts) or (tags.head(slots),), tags)
        self._tables.append((name, table))
        return table

    def are_crowded(self) -> bool:
        return bool(self._runtime.mailbox.crowded[: len(self._tables)].any())

    def grow(self) -> bool:
        """Whether any table was crowded. The next attempt gets larger ones."""
        if not self._tables:
            return False
        crowded = [
            each for flag, each in enumerate(self._tables) if self._runtime.mailbox.crowded[flag]
        ]
        for name, table in crowded:
            if table.slots >= MAX_SLOTS:
                raise OutOfMemoryError(
                    f"there are too many groups or keys for a hash table of {MAX_SLOTS:,}"
                )
            larger = min(table.slots * _GROWTH, max(self._enough, table.slots * 2), MAX_SLOTS)
            self._sizes()[name] = larger
        return bool(crowded)


@lru_cache(maxsize=256)
def _remembered(work: Hashable, length: int) -> dict[Hashable, int]:
    """The sizes that sufficed when this work last ran on so many rows."""
    return {}


def with_tables(
    runtime: Runtime, work: Hashable, frame: Frame, attempt: Callable[[HashTables], T]
) -> T:
    sizes = partial(_remembered, work, frame.length)
    while True:
        tables = HashTables(runtime, sizes, frame.length)
        try:
            result = attempt(tables)
        except MemoryError:
            sizes().clear()  # Other literals may need far less.
            raise
        if not tables.grow():
            return result
        del result
