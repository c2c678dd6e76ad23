"""Does work a slice of rows at a time, where all of it at once would not fit on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar, TypeVarTuple

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import TEXT, TILE_ROWS
from gpu_encodings.core.errors import OutOfMemoryError

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
# A string is selected as a view, and then gets an offset and a note of its size.
_TEXT_OVERHEAD = 25
# Work on fewer rows takes hardly less memory, and far more time. What it needs overflows instead.
LEAST_ROWS = 1 << 15


def row_bytes(column: Column) -> float:
    """About the most that a decoded row takes on the device."""
    if column.logical.dtype is not TEXT:
        return column.logical.dtype.size + 1
    sizes = (
        (part.text_bytes or part.values.nbytes) / max(part.values.length, 1)
        for part in column.partitions
    )
    return _TEXT_OVERHEAD + max(sizes)


def rows_within(room: int, row_bytes: float) -> int:
    """The rows in a slice. It takes half of the room, since the last one may still be held."""
    return max(int(room / 2 / row_bytes) // TILE_ROWS, 1) * TILE_ROWS


class PassSize:
    """How many rows a pass takes. It is halved whenever one runs out of memory.

    A pass of the `least` rows is not halved again: what it has no room for overflows. Any other may
    keep only a share of the room, since whatever reads its result needs the rest.
    """

    def __init__(self, rows: int, least: int, kept_share: float = 0.5) -> None:
        self.rows, self._least, self._kept_share = rows, least, kept_share
        self._overflows = False

    def attempt(self, work: Callable[[*Ts], T], rows: int, *arguments: *Ts) -> list[T]:
        """The result of a pass of so many rows, or nothing if it must be tried again.

        It is in a list, from which it can be taken so that nothing else keeps it alive.
        """
        if self._overflows:
            return [budgets.overflowing(work, *arguments)]
        try:
            return [budgets.sparingly(self._kept_share, work, *arguments)]
        except OutOfMemoryError:
            self._overflows = rows <= self._least
            self.rows = min(max(rows // 2 // TILE_ROWS * TILE_ROWS, self._least), self.rows)
            return []


def by_slices(work: Callable[[int, int], T], length: int, rows: int) -> Iterator[T]:
    """Calls `work(offset, rows)` at least once, and with fewer rows after it runs out of memory."""
    start, size = 0, PassSize(rows, LEAST_ROWS)
    while True:
        count = min(size.rows, length - start)
        if held := size.attempt(work, count, start, count):
            yield held.pop()
            start += count
            if start == length:
                return
