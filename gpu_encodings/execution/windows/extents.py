"""Aggregates over a range of places around each row."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import TEXT
from gpu_encodings.core.logical_types import Kind
from gpu_encodings.execution import stage_runner
from gpu_encodings.execution.batches import Batch, places
from gpu_encodings.execution.windows.arrangement import Arrangement
from gpu_encodings.execution.windows.workspace import take
from gpu_encodings.plan.expressions import AGGREGATES, Expr, col, lit, position, rewritten, when
from gpu_encodings.plan.logical.rewrites.float_sums import rescaled_total
from gpu_encodings.plan.lowering.variances import ImpreciseError
from gpu_encodings.plan.physical.operators import Group, stage
from gpu_encodings.plan.windows import FRAMED, Edge, Extent, SortKey

# Keys within this leave room in 64 bits for a null on either side of them.
_NARROW_KEYS = 1 << 62


class Span(NamedTuple):
    """For each place, the first place of its extent, and the one after the last."""

    start: Expr
    end: Expr


def span(rows: Arrangement, extent: Extent) -> Span:
    """The end of an empty extent is its start."""
    # A range that leaves out the rows at one of its ends is cut on their other side.
    start = _edge(rows, extent.unit, extent.start, False, extent.closed in ("right", "none"))
    end = _edge(rows, extent.unit, extent.end, True, extent.closed in ("right", "both"))
    first, last = extent.start, extent.end
    are_in_order = isinstance(first, int) and isinstance(last, int) and first <= last
    if first is None or last is None or are_in_order:
        return Span(start, end)
    start = rows.space.stored(start)
    return Span(start, when(end < start).then(start).otherwise(end))


def _edge(rows: Arrangement, unit: str, edge: Edge, is_end: bool, is_after: bool) -> Expr:
    """The place before the rows that an edge names, or the place after them."""
    partitions = rows.partitions
    if edge is None:
        return partitions.end if is_end else partitions.start
    if isinstance(edge, Expr):
        return _searched(rows, edge, is_after)
    # No partition is longer than the table, and so sums with this cannot overflow.
    step = min(max(edge, -rows.space.length - 1), rows.space.length) + is_after
    if unit == "rows":
        return _moved(position(), step, partitions.start, partitions.end)
    peers = rows.peers
    if edge == 0:
        return peers.end if is_after else peers.start
    first, after = peers.number_at(partitions.start), peers.number_at(partitions.end - 1) + 1
    return peers.start_of(_moved(peers.number, step, first, after))


def _moved(number: Expr, step: int, least: Expr, most: Expr) -> Expr:
    """`number` is at least `least` and below `most`, and the result is from one to the other."""
    moved = number + step
    if step < 0:
        return when(moved < least).then(least).otherwise(moved)
    return moved if step <= 1 else when(moved > most).then(most).otherwise(moved)


def _searched(rows: Arrangement, limit: Expr, is_after: bool) -> Expr:
    """Null keys have null limits, so they reach each other and no other key."""
    space, (key,) = rows.space, rows.order_by
    operands = rows.sorted(key.expr), rows.sorted(limit)
    own, other = (space.column(each).signature for each in operands)
    if (own.logical.kind, own.logical.unit) != (other.logical.kind, other.logical.unit):
        operands = space.stored(operands[0].cast(other.logical.arrow)), operands[1]
        own = space.column(operands[0]).signature
    largest = max(map(abs, (*own.bounds, *other.bounds)))
    is_wide = own.logical.kind is not Kind.FLOAT and largest > _NARROW_KEYS
    detail = key.descending, key.nulls_first, is_wide
    keys, limits = (space.column(Expr("rising", (each,), detail)) for each in operands)
    starts, ends = map(space.column, (rows.partitions.start, rows.partitions.end))
    return space.add(
        places(space.backend.search(keys, limits, starts, ends, is_after), space.length)
    )


def value_at(rows: Arrangement, value: Expr, place: Expr) -> Expr:
    """For each row, the value at another place, which an expression gives for the row's own."""
    return take(rows.space.stored(value), rows.unsorted(rows.row_at(place)))


def aggregated(rows: Arrangement, expr: Expr, extent: Extent) -> Expr:
    """An expression of aggregates, for each row."""
    space = rows.space
    start, end = map(space.stored, span(rows, extent))
    bounds = space.column(start), space.column(end)

    def folded(aggregate: Callable[[Expr], Expr], values: Expr, name: str = "places") -> Expr:
        """`name` is what errors call the values."""
        group = stage([Group(("",), (), (aggregate(col(name)),))])
        batch = Batch(space.backend, (name,), [space.column(values)], space.length)
        (total,) = stage_runner.over_extents(group, batch, *bounds)
        assert isinstance(total, Column)
        return space.add(total)

    def computed(node: Expr) -> Expr:
        name = node._op
        if name not in AGGREGATES:
            return node
        assert name in FRAMED, "front ends leave the others to whole partitions"
        if name == "len":
            return rows.unsorted(end - start)
        value = space.stored(node._args[0])
        signature = space.column(value).signature
        if name == "count" and not signature.nullable:
            return rows.unsorted(end - start)
        if name in ("first", "last"):
            place: Expr = when(start < end).then(start if name == "first" else end - 1)
            if node._args[1:]:
                marked = when(rows.sorted(node._args[1])).then(position())
                place = folded(Expr.min if name == "first" else Expr.max, marked)
            return value_at(rows, value, place)
        if name in ("min", "max") and signature.logical.dtype is TEXT:
            # Strings compare as their places in another sort do.
            by_value = Arrangement(space, (), [SortKey(value)])
            ranks = rows.sorted(when(~value.is_null()).then(by_value.place_of_row))
            return take(value, by_value.row_at(rows.unsorted(folded(getattr(Expr, name), ranks))))
        value = rows.sorted(when(~value.is_null()).then(lit(True)) if name == "count" else value)
        op, text = f"framed_{name}" if name in ("var", "std") else name, str(node._args[0])
        try:
            total = folded(lambda values: Expr(op, (values,)), value, text)
        except ImpreciseError:
            total = folded(partial(rescaled_total, name), Expr("values", (value,)), text)
        return rows.unsorted(total)

    return rewritten(expr, computed)
