"""Sorts, limits and top-k, which do less work where the rows that are wanted allow."""

from __future__ import annotations

from typing import cast

from gpu_encodings.backends.devices import CPU
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import TILE_ROWS
from gpu_encodings.execution import canonical, copying, stage_runner
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col, column_name, lit, position, uses
from gpu_encodings.plan.logical.nodes import unused_name
from gpu_encodings.plan.physical.operators import (
    Collect,
    Compute,
    Group,
    Keep,
    Order,
    Probe,
    selecting,
)

# A limit after a filter looks at this many rows first, and eight times more each time after.
FIRST_ROWS = 1 << 20
# Up to this many rows of an intermediate result are sorted on the host, which is where they are
# going. That takes less time than the launches of a sort would.
HOST_ROWS = 1 << 12
# Top-k finds its threshold by dealing rows into shares: about this many, or more for a large k.
LEAST_SHARES = 1 << 9
# If a share would have no more rows than this, it sorts them all instead.
_LEAST_SHARE_ROWS = 8
# It deals a sample of at least `LEAST_SAMPLED` rows, and at least one tile in `_MOST_STEP`.
_MOST_STEP, LEAST_SAMPLED = 15, 1 << 18
# Top-k carries up to this many columns along with its keys. More are fetched afterwards.
_MOST_CARRIED = 4
# It finds thresholds for up to this many keys, at the cost of a pass for each.
_MOST_THRESHOLDS = 4


def sort(batch: Batch, order: Order, is_intermediate: bool) -> Batch:
    names = tuple(map(column_name, order.by))
    if not any(order.descending) and names == batch.sorted_by[: len(names)]:
        return batch
    if is_intermediate and batch.length <= HOST_ROWS:
        batch = copying.downloaded(batch)
    return Work(batch, (order,)).run()


def limit(work: Work, count: int, offset: int) -> Batch:
    needed = offset + count
    drops_rows = any(isinstance(each, Keep | Probe) for each in work.operators)
    rows = max(needed, FIRST_ROWS) if drops_rows and count else needed
    while True:
        result = work.on_slice(0, min(rows, work.batch.length)).run()
        if result.length >= needed or rows >= work.batch.length:
            return _rows(result, offset, count)
        rows *= 8


def _rows(batch: Batch, offset: int, count: int) -> Batch:
    offset = min(offset, batch.length)
    count = min(count, batch.length - offset)
    return batch if count == batch.length else batch.slice(offset, count)


def top(
    work: Work, names: tuple[str, ...], order: Order, count: int, is_intermediate: bool
) -> Batch:
    """Sorts only the rows whose leading keys are no worse than a threshold.

    `names` are the columns that `work` gives.
    """
    work = Work(work.run()) if work.sides else work
    keys = tuple(dict.fromkeys(name for key in order.by for name in sorted(key._columns)))
    if len(names) - len(keys) > _MOST_CARRIED and not _depends_on_places(work):
        # Only the keys are sorted, with their rows' numbers. The other columns are read for the
        # rows that win, each by a kernel that serves all columns of its encoding.
        place = unused_name("row", names)
        numbered = work.then(_numbering(keys, place))
        best = top(numbered, (*keys, place), order, count, is_intermediate)
        computing = tuple(each for each in work.operators if isinstance(each, Compute))
        return _at(Work(work.batch, computing).then(selecting(names)), best.select((place,)))
    # An odd number is unlikely to follow a period of the data.
    shares = max(LEAST_SHARES, 2 << count.bit_length()) - 3
    if not count or work.batch.length <= _LEAST_SHARE_ROWS * shares:
        return _rows(sort(work.run(), order, is_intermediate), 0, count)
    leading = Order(order.by[:_MOST_THRESHOLDS], order.descending[:_MOST_THRESHOLDS])
    test = _may_win(work, leading, count, shares)
    work = work if test is None else work.then(Keep(test))
    return _rows(_sorted_candidates(work, names, order), 0, count)


def _may_win(work: Work, order: Order, count: int, shares: int) -> Expr | None:
    """A test that the best `count` rows pass, and seldom many more. None stands for all rows.

    Some rows are dealt into shares, and each of the `count` best shares has a row that reaches the
    threshold. If every share does, then so many rows tie on it that the next key must thin them.
    """
    key, descending = order.by[0], order.descending[0]
    best = key.max() if descending else key.min()
    # A block's warps take tiles in turn, so an even step would leave most of them idle.
    step = ((min(max(work.batch.length // LEAST_SAMPLED, 1), _MOST_STEP) - 1) | 1) * TILE_ROWS
    sampled = Work(work.batch, (Keep(position() % step < TILE_ROWS), *work.operators))
    bests = sampled.then(Group(("share", "best"), (position() % shares,), (best,))).run()
    if bests.length < count:
        return None
    ranked = sort(bests.select(("best",)), Order((col("best"),), (descending,)), True)
    values = canonical.to_arrow(ranked.columns[0], ranked.backend)
    threshold = values[count - 1]
    # Nulls come last, so every row reaches a null.
    bound = lit(threshold) if threshold.is_valid else None
    reaches = None if bound is None else key >= bound if descending else key <= bound
    is_crowded = len(values) == shares and values[-1] == threshold
    later = Order(order.by[1:], order.descending[1:])
    if not (is_crowded and later.by):
        return reaches
    if bound is None:
        is_better, is_tied = ~key.is_null(), key.is_null()
    else:
        is_better, is_tied = key > bound if descending else key < bound, key == bound
    among_ties = _may_win(work.then(Keep(is_tied)), later, count, shares)
    return reaches if among_ties is None else is_better | (is_tied & among_ties)


def _sorted_candidates(work: Work, names: tuple[str, ...], order: Order) -> Batch:
    """One kernel writes all their columns in any order, so their positions break ties."""
    place = unused_name("position", names)
    stable = Order((*order.by, col(place)), (*order.descending, False))
    return sort(work.then(_numbering(names, place), Collect()).run(), stable, True).select(names)


def _depends_on_places(work: Work) -> bool:
    computed = (e for each in work.operators if isinstance(each, Compute) for e in each.exprs)
    return any(uses(expr, "position") for expr in computed)


def _numbering(names: tuple[str, ...], place: str) -> Compute:
    """Gives these columns, and each row's position as `place`."""
    return Compute((*names, place), (*map(col, names), position()))


def _at(work: Work, rows: Batch) -> Batch:
    """Runs on only these rows of its source, and takes only the columns that its result needs.

    Its operators are all `Compute`, and `rows` has one column of numbers.
    """
    *earlier, last = cast(tuple[Compute, ...], work.operators)
    needed, operators = {name for e in last.exprs for name in e._columns}, [last]
    for operator in reversed(earlier):
        kept = {n: e for n, e in zip(*operator, strict=True) if n in needed}
        operators.insert(0, Compute(tuple(kept), tuple(kept.values())))
        needed = {name for expr in kept.values() for name in expr._columns}
    batch = work.batch.select(tuple(name for name in work.batch.inputs.names if name in needed))
    is_few = batch.backend is not CPU and 0 < rows.length <= HOST_ROWS
    only_repeats = all(column_name(e) is not None for each in operators for e in each.exprs)
    if is_few and only_repeats and batch.is_readable:
        taken = copying.fetched(batch, canonical.to_arrow(rows.columns[0], rows.backend))
    else:
        taken = stage_runner.take(batch, cast(Column, rows.to(batch.backend).columns[0]))
    return Work(taken, tuple(operators)).run()
