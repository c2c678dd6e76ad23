"""Cuts rows into shares that fit, so that rows with equal keys are in the same one.

Each share reads the rows again and keeps its own, since that takes far less time than writing them
out. A share keeps the order of its rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.columns import Column
from gpu_encodings.execution import canonical
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.passes.rows import written
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col, column_name, lit, row_count
from gpu_encodings.plan.hashing import HASHES, key_hash
from gpu_encodings.plan.physical.operators import Group, Keep

# Rows are read at most so many times. Shares that are still too large are written out and cut anew.
MOST_SHARES = 256


class Keyed(NamedTuple):
    work: Work
    keys: Sequence[Expr]


def note(rows: int, most: int, split: str, keys: Sequence[Expr]) -> None:
    if keys and rows > most:
        budgets.note(f"{-(-rows // most):,} passes, by a {split} of {', '.join(map(str, keys))}")


def rising(rows: Batch, key: Expr) -> Column | None:
    """The key's column, if it is one that is known never to fall."""
    name = column_name(key)
    column = None if name is None else rows.columns[rows.inputs.names.index(name)]
    return column if isinstance(column, Column) and column.signature.rising else None


def by_key(rows: Batch, keys: Sequence[Expr], most: int) -> Iterator[Batch]:
    """Shares of about `most` rows. There is at least one."""
    for key in keys:
        if column := rising(rows, key):
            note(rows.length, most, "range", [key])
            return _by_runs(rows, column, most)
    note(rows.length, most, "hash", keys)
    return (written(share) for (share,) in by_hash([Keyed(Work(rows), keys)], most))


def by_hash(
    sides: Sequence[Keyed], most: int, low: int = 0, high: int = HASHES
) -> Iterator[list[Work]]:
    """The same share of every side, with about `most` rows of the first."""
    wanted = -(-sides[0].work.batch.length // most)
    count = min(wanted, MOST_SHARES, high - low)
    if count <= 1 or not sides[0].keys:
        yield [each.work for each in sides]
        return
    for start, end in pairwise(low + (high - low) * each // count for each in range(count + 1)):
        own = [work.then(Keep(key_hash(keys).between(start, end - 1))) for work, keys in sides]
        if wanted == count:
            yield own
        else:
            parts = [Keyed(Work(written(w)), each.keys) for w, each in zip(own, sides, strict=True)]
            yield from by_hash(parts, most, start, end)


def _by_runs(rows: Batch, key: Column, most: int) -> Iterator[Batch]:
    """The key is sorted, so its ranges are slices. Each goes on to the end of its last key."""
    keys, start = Batch(rows.backend, ("key",), [key], rows.length), 0
    while (cut := start + most) < rows.length:
        last = canonical.to_arrow(key.slice(cut - 1, 1), rows.backend)[0]
        counting = Keep(col("key") == lit(last)), Group(("rows",), (), (row_count(),))
        (more,) = reloading.to_arrow(Work(keys.slice(cut, rows.length - cut), counting).run())
        end = cut + more[0].as_py()
        yield rows.slice(start, end - start)
        start = end
    if start < rows.length or not start:
        yield rows.slice(start, rows.length - start)
