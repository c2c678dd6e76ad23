"""Cuts rows into shares that fit, so that rows with equal keys are in the same one.

Each share reads the rows again and keeps its own. They cross the bus compressed, so a few dozen
reads take less time than writing them out once. A share keeps the order of its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import isqrt
from typing import NamedTuple, TypeVar

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.columns import Column
from gpu_encodings.execution import canonical
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.passes.rows import rows_within, written
from gpu_encodings.execution.slicing import PassSize
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col, column_name, lit, row_count
from gpu_encodings.plan.hashing import HASHES, key_hash
from gpu_encodings.plan.physical.operators import Group, Keep

T = TypeVar("T")
# Rows are read at most so many times. For more shares, they are first written out in parts.
MOST_SHARES = 64


class Keyed(NamedTuple):
    work: Work
    keys: Sequence[Expr]


def note(passes: int, split: str, keys: Sequence[Expr]) -> None:
    if keys and passes > 1:
        budgets.note(f"{passes:,} passes, by a {split} of {', '.join(map(str, keys))}")


def parts_for(shares: int) -> int:
    """How many to cut rows into at once. If that is fewer than the shares, each is cut again."""
    return shares if shares <= MOST_SHARES else min(isqrt(2 * shares), MOST_SHARES)


def rising(rows: Batch, key: Expr) -> Column | None:
    """The key's column, if it is one that is known never to fall."""
    name = column_name(key)
    column = None if name is None else rows.columns[rows.inputs.names.index(name)]
    return column if isinstance(column, Column) and column.signature.rising else None


def by_key(
    rows: Batch, keys: Sequence[Expr], compute: Callable[[Work], T], least: int
) -> Iterator[T]:
    """What `compute` makes of each share, of which there is at least one.

    Shares are as large as turns out to fit, and have about `least` rows or more.
    """
    half = max(-(-rows.length // 2), least)  # All of them did not fit.
    if sorted_keys := [key for key in keys if rising(rows, key)]:
        split, keys = "range", sorted_keys[:1]
        results = _by_runs(rows, keys[0], compute, PassSize(half, least))
    else:
        # A share by hash is a copy of its rows.
        size = PassSize(max(min(half, rows_within(rows, 0)), least), least)
        split, results = "hash", by_hash([Keyed(Work(rows), keys)], compute, size)
    passes = 0
    for result in results:
        passes += 1
        yield result
        del result
    note(passes, split, keys)


def by_hash(sides: Sequence[Keyed], compute: Callable[..., T], size: PassSize) -> Iterator[T]:
    """What `compute` makes of the same share of every side. `size` counts the first one's rows."""
    if not sides[0].keys:
        return iter([budgets.overflowing(compute, *(each.work for each in sides))])
    return _between(0, HASHES, sides[0].work.batch.length, sides, compute, size)


def _between(
    low: int,
    high: int,
    rows: int,
    sides: Sequence[Keyed],
    compute: Callable[..., T],
    size: PassSize,
) -> Iterator[T]:
    """For sides whose hashes lie in this range.

    `rows` is what so wide a range has on average. A part has far more only if one key has them,
    and then no further cut would help.
    """
    start = low
    while start < high:
        shares = max(-(-rows // size.rows), 1)
        count = parts_for(shares)
        end, each_rows = min(start + -(-(high - low) // count), high), -(-rows // count)
        own = [
            work.then(Keep(key_hash(keys).between(start, end - 1))) if count > 1 else work
            for work, keys in sides
        ]
        if count < shares:
            parts = [Keyed(Work(written(w)), each.keys) for w, each in zip(own, sides, strict=True)]
            yield from _between(start, end, each_rows, parts, compute, size)
            del parts
        elif held := size.attempt(compute, each_rows, *own):
            yield held.pop()
        else:
            continue
        start = end


def _by_runs(rows: Batch, key: Expr, compute: Callable[[Work], T], size: PassSize) -> Iterator[T]:
    """The key is sorted, so its ranges are slices. Each goes on to the end of its last key."""
    start = 0
    while True:
        wanted = min(size.rows, rows.length - start)
        end = _end_of_run(rows, key, start + wanted)
        if held := size.attempt(compute, wanted, Work(rows.slice(start, end - start))):
            yield held.pop()
            start = end
            if start == rows.length:
                return


def _end_of_run(rows: Batch, key: Expr, cut: int) -> int:
    """The first row from `cut` on whose key differs from that of the row before."""
    if cut == rows.length:
        return cut
    column = rising(rows, key)
    assert column
    last = canonical.to_arrow(column.slice(cut - 1, 1), rows.backend)[0]
    later = Batch(rows.backend, ("key",), [column], rows.length).slice(cut, rows.length - cut)
    counted = Work(
        later, (Keep(col("key") == lit(last)), Group(("rows",), (), (row_count(),)))
    ).run()
    return cut + int(canonical.to_arrow(counted.columns[0], counted.backend)[0].as_py())
