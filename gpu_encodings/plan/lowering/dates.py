"""Lowers the parts of dates and times, and the functions that make one from its parts."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

import pyarrow as pa

from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import BOOLEAN, DAY, INT64, SECONDS, Kind, logical
from gpu_encodings.plan.lowering import calendars, zones
from gpu_encodings.plan.lowering.values import Operand, Site, Value, derived, resolve
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import Op, floor_divide, floor_modulo, plus, times

MOMENTS = (Kind.INSTANT, Kind.ZONED)
# For each, its length in seconds, and how many of it there are before it starts again.
CLOCK_PARTS = {
    "hour": (Fraction(3600), 24),
    "minute": (Fraction(60), 60),
    "second": (SECONDS["s"], 60),
    "millisecond": (SECONDS["ms"], 10**3),
    "microsecond": (SECONDS["us"], 10**6),
    "nanosecond": (SECONDS["ns"], 10**9),
}
CALENDAR_PARTS: dict[str, Callable[[Op], Op]] = {
    "year": calendars.year,
    "iso_year": calendars.iso_year,
    "quarter": calendars.quarter,
    "month": calendars.month,
    "week": calendars.week,
    "day": calendars.day_of_month,
    "weekday": calendars.weekday,
    "ordinal_day": calendars.ordinal_day,
    "days_in_month": calendars.days_in_month,
    "is_leap_year": lambda day: calendars.is_leap(calendars.year(day)),
}
_UNITS = {"d": DAY, "h": Fraction(3600), "m": Fraction(60), **SECONDS}
_DATE = logical(pa.date32())
_YEARS = -(2**23), 2**23  # More than a date holds.


def part(site: Site, name: str, operand: Operand) -> Value:
    value = resolve(site, operand)
    if value.kind not in MOMENTS and not (value.kind is Kind.TIME and name in CLOCK_PARTS):
        site.refuse(f"{value.logical} has no {name}")
    if name not in CLOCK_PARTS:
        kind = BOOLEAN if name == "is_leap_year" else INT64
        return derived(kind, CALENDAR_PARTS[name](days(value)), value)
    seconds, count = CLOCK_PARTS[name]
    counted = _counted(time_of_day(value), value.logical.unit / seconds)
    return derived(INT64, floor_modulo(counted, count), value)


def days(value: Value) -> Op:
    """The local date, in days from 1970."""
    return floor_divide(zones.local(value), int(DAY / value.logical.unit))


def time_of_day(value: Value) -> Op:
    return floor_modulo(zones.local(value), int(DAY / value.logical.unit))


def _counted(ticks: Op, ratio: Fraction) -> Op:
    return floor_divide(times(ticks, ratio.numerator), ratio.denominator)


def epoch(site: Site, operand: Operand) -> Value:
    value = resolve(site, operand)
    if value.kind not in MOMENTS:
        site.refuse(f"epoch needs a date or a timestamp, not {value.logical}")
    counted = _counted(value.op, value.logical.unit / _UNITS[site.detail])
    return site.fit(derived(INT64, counted, value))


def total(site: Site, operand: Operand) -> Value:
    value = resolve(site, operand)
    if value.kind is not Kind.DURATION:
        site.refuse(f"a total needs a duration, not {value.logical}")
    ratio = value.logical.unit / _UNITS[site.detail]
    counted = ops.divide(
        "quotient", times(value.op, ratio.numerator), ops.constant(ratio.denominator)
    )
    return site.fit(derived(INT64, counted, value))


def date(site: Site, *operands: Operand) -> Value:
    parts = _integers(site, operands)
    day, is_wrong = _day(*(each.op for each in parts))
    made = derived(_DATE, day, *parts)
    return site.fit(
        site.check(made, is_wrong, InvalidValueError, "meets a date that does not exist")
    )


def datetime(site: Site, *operands: Operand) -> Value:
    """Year, month, day, hour, minute, second and microsecond."""
    parts = _integers(site, operands)
    ticks, is_wrong = _day(*(each.op for each in parts[:3]))
    for each, count in zip(parts[3:], (24, 60, 60, 10**6), strict=True):
        is_wrong = ops.either(is_wrong, ops.outside(each.op, (0, count - 1)))
        ticks = plus(times(ticks, count), ops.narrow(each.op, (0, count - 1)))
    made = derived(logical(pa.timestamp("us")), ticks, *parts)
    return site.fit(
        site.check(made, is_wrong, InvalidValueError, "meets a time that does not exist")
    )


def _integers(site: Site, operands: tuple[Operand, ...]) -> list[Value]:
    parts = [resolve(site, each) for each in operands]
    for each in parts:
        if each.kind is not Kind.INTEGER:
            site.refuse(f"the parts of a date are integers, not {each.logical}")
    return parts


def _day(*parts: Op) -> tuple[Op, Op]:
    """From a year, a month and a day of it. Then whether there is no such day."""
    limits = list(zip(parts, (_YEARS, (1, 12), (1, 31)), strict=True))
    year, month, day = (ops.narrow(*each) for each in limits)
    months = plus(times(plus(year, -1970), 12), plus(month, -1))
    is_past_end = ops.less(calendars.length(months), day)
    is_wrong = ops.either(*(ops.outside(*each) for each in limits), is_past_end)
    return plus(calendars.first_day(months), plus(day, -1)), is_wrong
