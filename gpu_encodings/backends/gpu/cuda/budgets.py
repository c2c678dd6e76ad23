"""Counts a query's device memory against the room that it has.

Past that room, or on a full device, a buffer overflows to pinned host memory. Kernels reach it
there as they would any other, only more slowly, so work always goes on. Work that could be split
instead runs `strictly`, and gets an `OutOfMemoryError`. To it a limit and a full device are alike.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar, TypeVarTuple
from weakref import ref

from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.core.process.threads import inherited

# The allocator rounds every size up to a multiple of this. Buffers of one grain are counters and
# descriptors, which every warp waits for, so they never leave the device.
GRAIN = 512
_MOST_RESERVED = 1 << 18  # Larger buffers leave so much for those.
_LEAST_JUDGED = 4 * GRAIN  # A result in passes would keep as much.
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


def host_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_host_room(needed: int) -> None:
    """Pinned memory cannot be swapped out, so taking all of it would bring the machine down."""
    if needed > (most := host_bytes() // 2):
        raise OutOfMemoryError(
            f"this query needs at least {needed:,} bytes beyond the GPU's memory, and may use "
            f"{most:,}, half of the host's: work on fewer rows, columns or groups"
        )


class Tally:
    """The bytes that some owners hold, for as long as each lives."""

    def __init__(self) -> None:
        self._sizes: dict[int, tuple[int, ref[Any]]] = {}

    def add(self, owner: object, size: int) -> None:
        # The callback runs no Python code, in which Ctrl-C would be lost.
        self._sizes[id(owner)] = size, ref(owner, partial(self._sizes.pop, id(owner)))

    @property
    def total(self) -> int:
        return sum(size for size, _ in self._sizes.copy().values())


@dataclass(frozen=True)
class Budget:
    room: int | None  # None stands for whatever the device has free.
    is_strict: bool = False
    on_device: Tally = field(default_factory=Tally)
    overflowed: Tally = field(default_factory=Tally)
    notes: list[str] = field(default_factory=list)  # How work was split, for `explain`.

    @property
    def left(self) -> int | None:
        """For buffers of more than one grain."""
        return None if self.room is None else max(self._spare(self.room), 0)

    def _spare(self, room: int) -> int:
        return _usable(room) - self.on_device.total

    def charge(self, owner: object, size: int, free_bytes: Callable[[], int]) -> None:
        """Counts device memory that is about to be allocated, or raises if it may not be."""
        size = max(-(-size // GRAIN), 1) * GRAIN
        # It is counted before it is judged, so that two threads cannot both take the last bytes.
        self.on_device.add(owner, size)
        if size == GRAIN:
            return
        # Asking takes less time than an allocation that fails, for which CuPy collects garbage.
        spare = _usable(free_bytes()) - size if self.room is None else self._spare(self.room)
        if spare < 0:
            raise OutOfMemoryError(f"this work needs {-spare:,} bytes more than it has room for")

    def run(self, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
        # The budget ends with the copy. Ctrl-C could skip a `finally` that cleared it.
        context = copy_context()
        context.run(_current.set, self)
        return context.run(work, *arguments)

    def each(self, items: Iterator[T]) -> Iterator[T]:
        """The budget holds while an item is worked out, and not while the caller has it."""
        while held := self.run(_next, items):
            yield held.pop()


_current: ContextVar[Budget | None] = inherited(ContextVar("budget", default=None))
current = _current.get


def _usable(room: int) -> int:
    return room - min(room // 4, _MOST_RESERVED)


def _next(items: Iterator[T]) -> list[T]:
    """In a list, from which it can be taken so that nothing else keeps it alive."""
    return list(islice(items, 1))


def strictly(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Nothing overflows: work that does not fit raises `OutOfMemoryError`."""
    budget = current()
    if budget is None or budget.is_strict:
        return work(*arguments)
    return replace(budget, is_strict=True).run(work, *arguments)


def overflowing(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """What does not fit goes to host memory."""
    return replace(current() or Budget(None), is_strict=False).run(work, *arguments)


def sparingly(share: float, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """As `strictly`, and the result may keep only this share of the room that a limit has left."""
    budget = current()
    if budget is None:
        return work(*arguments)
    before, result = budget.left, strictly(work, *arguments)
    if before and (kept := before - (budget.left or 0)) > max(share * before, _LEAST_JUDGED):
        raise OutOfMemoryError(f"this work keeps {kept:,} of the {before:,} bytes that are left")
    return result


def halved(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """As `overflowing`, but half of the room that a limit has left is kept for later work."""
    budget = current() or Budget(None)
    room = None if budget.room is None else budget.room - (budget.left or 0) // 2
    return replace(budget, room=room, is_strict=False).run(work, *arguments)


def note(text: str) -> None:
    if (budget := current()) and text not in budget.notes:
        budget.notes.append(text)
