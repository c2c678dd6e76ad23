"""Does work a slice of rows at a time, where all of it at once would not fit on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import TEXT, TILE_ROWS
from gpu_encodings.core.errors import OutOfMemoryError

T = TypeVar("T")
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


def by_slices(work: Callable[[int, int], T], length: int, rows: int) -> Iterator[T]:
    """Calls `work(offset, rows)` at least once, and with fewer rows after it runs out of memory."""
    start, overflows = 0, False
    while True:
        count = min(rows, length - start)
        try:
            if overflows:
                result = budgets.overflowing(work, start, count)
            else:
                # Half of the room is left to whatever reads the result.
                result = budgets.sparingly(0.5, work, start, count)
        except OutOfMemoryError:
            if overflows:
                raise
            overflows = count <= LEAST_ROWS
            rows = min(max(count // 4 // TILE_ROWS * TILE_ROWS, LEAST_ROWS), rows)
            continue
        yield result
        del result
        start += count
        if start == length:
            return
