"""Converts between instants and a time zone's clocks, by a search among the zone's changes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpu_encodings.core.dtypes import I32, I64, NDArray
from gpu_encodings.core.logical_types import Kind, Logical
from gpu_encodings.core.time_zones import CYCLE, RULES_SETTLED, Zone
from gpu_encodings.plan.lowering.values import Value
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import Op, minus, plus, times


def own_zone(kind: Logical) -> Zone:
    return Zone(kind.arrow.tz)


def local(value: Value, zone: Zone | None = None) -> Op:
    """What clocks show at an instant, in its unit. Values of other types are local already."""
    if value.kind is not Kind.ZONED or (zone := zone or own_zone(value.logical)).is_utc:
        return value.op
    per_second = int(1 / value.logical.unit)
    second = _folded(ops.floor_divide(value.op, per_second))
    changes, offsets = zone.changes(second.bounds)
    return plus(value.op, times(_looked_up(offsets, _period(changes, second)), per_second))


class Readings(NamedTuple):
    """The instants that a local time may mean. They differ only where clocks repeat or skip it."""

    by_old_offset: Op
    by_new_offset: Op
    change: Op  # Where they differ, the instant at which the clocks changed.

    @property
    def is_skipped(self) -> Op:
        return ops.less(self.by_new_offset, self.by_old_offset)

    @property
    def later(self) -> Op:
        """SQL's choice. A time that is skipped moves forward, by as much as the clocks did."""
        return ops.greatest(self.by_old_offset, self.by_new_offset)


def readings(clock: Op, kind: Logical, zone: Zone) -> Readings:
    """`clock` is a local time, in the unit of `kind`."""
    if zone.is_utc:
        return Readings(clock, clock, clock)
    per_second = int(1 / kind.unit)
    whole = ops.floor_divide(clock, per_second)
    second = _folded(whole)
    changes, offsets = zone.changes(second.bounds)
    # Local time falls into periods that are plain and that are in doubt, in turn.
    edges = np.sort(np.column_stack([changes + offsets[:-1], changes + offsets[1:]])).ravel()
    period, twice = _period(edges, second), offsets.repeat(2)
    old, new = (times(_looked_up(each, period), per_second) for each in (twice[:-1], twice[1:]))
    change = plus(_looked_up(np.append(changes.repeat(2), 0), period), minus(whole, second))
    return Readings(minus(clock, old), minus(clock, new), times(change, per_second))


def _folded(second: Op) -> Op:
    """A second within the tables at which the zone's rules give the same."""
    if second.bounds[1] < RULES_SETTLED + CYCLE:
        return second
    folded = plus(ops.floor_modulo(plus(second, -RULES_SETTLED), CYCLE), RULES_SETTLED)
    return ops.choose(ops.less(second, ops.constant(RULES_SETTLED)), second, folded)


def _period(edges: NDArray, second: Op) -> Op | None:
    return (
        ops.make("search", I32, ops.cast(second, I64), detail=_Table(edges)) if len(edges) else None
    )


def _looked_up(table: NDArray, period: Op | None) -> Op:
    if period is None:
        return ops.fixed(int(table[0]))
    bounds, dtype = (int(table.min()), int(table.max())), I32 if table.itemsize == 4 else I64
    return ops.make("lookup", dtype, period, detail=_Table(table), bounds=bounds)


class _Table:
    """An argument that equals any with the same numbers, so that equal searches are made once."""

    def __init__(self, numbers: NDArray) -> None:
        self._numbers, self._key = numbers, (numbers.itemsize, numbers.tobytes())

    def __call__(self, _: object) -> NDArray:
        return self._numbers

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Table) and self._key == other._key
