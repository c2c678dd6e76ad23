"""Lowers what moves a date or a timestamp: truncation, offsets, and changes of time zone."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from gpu_encodings.core.intervals import DAY_NANOSECONDS, Interval
from gpu_encodings.core.logical_types import DAY, SECONDS, Kind, Logical, logical
from gpu_encodings.plan.lowering import calendars, zones
from gpu_encodings.plan.lowering.dates import MOMENTS
from gpu_encodings.plan.lowering.values import Operand, Site, Value, derived, resolve
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import Op, floor_divide, floor_modulo, minus, plus, times

_FIRST_MONDAY = 4  # In days from 1970.
_MONTHS = -(2**44), 2**44  # More than lie between any two timestamps.


def truncate(site: Site, operand: Operand) -> Value:
    value, period = resolve(site, operand), site.detail
    is_short = not period.months and period.length < DAY_NANOSECONDS
    if value.kind not in MOMENTS and not (value.kind is Kind.TIME and is_short):
        site.refuse(f"{value.logical} cannot be cut into periods of {period}")
    op = _period_start(site, zones.local(value), value.logical, period)
    if value.kind is Kind.ZONED:
        found = zones.readings(op, value.logical, zones.own_zone(value.logical))
        # An hour that the clocks repeat is two periods, but its day is one.
        op = _nearest(found, op, value) if is_short else found.by_old_offset
        op = ops.choose(found.is_skipped, found.change, op)
    return site.fit(derived(value.logical, op, value))


def _period_start(site: Site, clock: Op, kind: Logical, period: Interval) -> Op:
    """It ends in a product where it can, so that groups may be numbered by the other factor."""
    per_day = int(DAY / kind.unit)
    if period.months:
        months = calendars.months(floor_divide(clock, per_day))
        return times(calendars.first_day(_multiple(months, period.months)), per_day)
    if period.weeks:
        from_monday = plus(floor_divide(clock, per_day), -_FIRST_MONDAY)
        return times(plus(_multiple(from_monday, period.whole_days), _FIRST_MONDAY), per_day)
    tick = DAY if pa.types.is_date(kind.arrow) else kind.unit
    ticks = period.length * SECONDS["ns"] / tick
    if ticks.numerator == 1:
        return clock
    if ticks.denominator > 1:
        site.refuse(f"periods of {period} start at times that {kind} does not hold: cast it")
    return _multiple(clock, int(ticks * tick / kind.unit))


def _multiple(op: Op, step: int) -> Op:
    return times(floor_divide(op, step), step)


def _nearest(found: zones.Readings, clock: Op, original: Value) -> Op:
    """Of a time that the clocks repeat, the reading with the offset that `original` has."""
    same_offset = minus(clock, minus(zones.local(original), original.op))
    is_later = ops.equal(found.by_new_offset, same_offset)
    return ops.choose(is_later, found.later, found.by_old_offset)


def offset_by(site: Site, operand: Operand) -> Value:
    """Months and then days move along the calendar, and what is shorter is time that passes."""
    value, interval = _moment(site, operand), site.detail
    if interval.months or interval.whole_days:
        clock = zones.local(value)
        if interval.months:
            clock = _months_later(clock, value.logical, ops.fixed(interval.months))
        clock = plus(clock, ops.fixed(interval.whole_days * int(DAY / value.logical.unit)))
        value = site.fit(derived(value.logical, _placed(clock, value), value))
    if not interval.nanoseconds:
        return replace(value, column=None)
    seconds, kind = interval.nanoseconds * SECONDS["ns"], value.logical
    is_date = pa.types.is_date(kind.arrow)
    coarsest = SECONDS["us"] if is_date else kind.unit
    name = next(name for name, unit in SECONDS.items() if unit <= coarsest and not seconds % unit)
    result = logical(pa.timestamp(name, None if is_date else kind.arrow.tz))
    op = plus(times(value.op, int(kind.unit / result.unit)), ops.fixed(int(seconds / result.unit)))
    return site.fit(derived(result, op, value))


def add_months(site: Site, operand: Operand, count: Operand) -> Value:
    """For SQL, whose intervals may differ from row to row."""
    value, months = _moment(site, operand), resolve(site, count)
    clock = _months_later(zones.local(value), value.logical, ops.narrow(months.op, _MONTHS))
    moved = derived(value.logical, _placed(clock, value), value, months)
    return site.fit(moved, ops.outside(months.op, _MONTHS))


def month_edge(site: Site, name: str, operand: Operand) -> Value:
    """`month_start` or `month_end`, at the same time of day."""
    value = _moment(site, operand)
    clock, per_day = zones.local(value), int(DAY / value.logical.unit)
    months, is_end = calendars.months(floor_divide(clock, per_day)), int(name == "month_end")
    day = plus(calendars.first_day(plus(months, is_end)), -is_end)
    clock = plus(times(day, per_day), floor_modulo(clock, per_day))
    return site.fit(derived(value.logical, _placed(clock, value), value))


def _moment(site: Site, operand: Operand) -> Value:
    value = resolve(site, operand)
    if value.kind not in MOMENTS:
        site.refuse(f"a date or a timestamp is needed, not {value.logical}")
    return value


def _months_later(clock: Op, kind: Logical, count: Op) -> Op:
    per_day = int(DAY / kind.unit)
    day = calendars.months_later(floor_divide(clock, per_day), count)
    return plus(times(day, per_day), floor_modulo(clock, per_day)) if per_day > 1 else day


def _placed(clock: Op, original: Value) -> Op:
    """A local time, as a value of the type of the one that it was made from."""
    if original.kind is not Kind.ZONED:
        return clock
    found = zones.readings(clock, original.logical, zones.own_zone(original.logical))
    return _nearest(found, clock, original)


def local_time(site: Site, operand: Operand) -> Value:
    """What the clocks of a zone show: the one that is given, or else the timestamp's own."""
    value = _timestamp(site, operand)
    naive = logical(pa.timestamp(value.logical.arrow.unit))
    return site.fit(derived(naive, zones.local(value, site.detail), value))


def replace_time_zone(site: Site, operand: Operand) -> Value:
    """The instant at which a zone's clocks show the timestamp's local time."""
    value, zone = _timestamp(site, operand), site.detail
    found = zones.readings(zones.local(value), value.logical, zone)
    zoned = logical(pa.timestamp(value.logical.arrow.unit, zone.name))
    return site.fit(derived(zoned, found.later, value))


def convert_time_zone(site: Site, operand: Operand) -> Value:
    value = _timestamp(site, operand)
    if value.kind is not Kind.ZONED:
        site.refuse(f"{value.logical} has no time zone: give it one with replace_time_zone")
    zoned = logical(pa.timestamp(value.logical.arrow.unit, site.detail.name))
    return derived(zoned, value.op, value)


def _timestamp(site: Site, operand: Operand) -> Value:
    value = resolve(site, operand)
    if not pa.types.is_timestamp(value.logical.arrow):
        site.refuse(f"a timestamp is needed, not {value.logical}")
    return value
