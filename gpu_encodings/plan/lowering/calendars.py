"""The proleptic Gregorian calendar, as integer arithmetic on days and months from January 1970.

Years are counted from March, which puts the leap day last.
"""

from __future__ import annotations

from typing import NamedTuple

from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import Op, floor_divide, floor_modulo, minus, plus, times

_ERA_DAYS, _ERA_MONTHS = 146097, 4800  # In 400 years, after which the calendar repeats.
_MARCH_OF_YEAR_ZERO = -719468
_MONTHS_FROM_YEAR_ZERO = 1970 * 12 - 2


class _FromMarch(NamedTuple):
    year: Op
    day: Op  # Of that year, from 0.
    month: Op  # Likewise.

    @property
    def is_next_year(self) -> Op:
        return ops.less(ops.constant(305), self.day)


def _from_march(day: Op) -> _FromMarch:
    # Counting in quarter days makes centuries, and years within them, all the same length.
    quarters = plus(times(plus(day, -_MARCH_OF_YEAR_ZERO), 4), 3)
    century = floor_divide(quarters, _ERA_DAYS)
    quarters = plus(times(floor_divide(floor_modulo(quarters, _ERA_DAYS), 4), 4), 3)
    year = plus(times(century, 100), floor_divide(quarters, 1461))
    days = floor_divide(floor_modulo(quarters, 1461), 4)
    return _FromMarch(year, days, floor_divide(plus(times(days, 5), 2), 153))


def _days_before(month_from_march: Op) -> Op:
    return floor_divide(plus(times(month_from_march, 153), 2), 5)


def year(day: Op) -> Op:
    split = _from_march(day)
    low, high = (1970 + bound * 400 // _ERA_DAYS for bound in day.bounds)
    found = ops.choose(split.is_next_year, plus(split.year, 1), split.year)
    return ops.narrow(found, (low - 1, high + 1))


def quarter(day: Op) -> Op:
    return plus(floor_divide(_month_from_zero(day), 3), 1)


def month(day: Op) -> Op:
    return plus(_month_from_zero(day), 1)


def _month_from_zero(day: Op) -> Op:
    return floor_modulo(plus(_from_march(day).month, 2), 12)


def day_of_month(day: Op) -> Op:
    split = _from_march(day)
    return ops.narrow(plus(minus(split.day, _days_before(split.month)), 1), (1, 31))


def ordinal_day(day: Op) -> Op:
    split = _from_march(day)
    late = ops.choose(is_leap(split.year), plus(split.day, 61), plus(split.day, 60))
    return ops.narrow(ops.choose(split.is_next_year, plus(split.day, -305), late), (1, 366))


def is_leap(year: Op) -> Op:
    by_4, by_100, by_400 = (
        ops.equal(floor_modulo(year, cycle), ops.constant(0)) for cycle in (4, 100, 400)
    )
    return ops.either(ops.both(by_4, ops.negate(by_100)), by_400)


def weekday(day: Op) -> Op:
    return plus(floor_modulo(plus(day, 3), 7), 1)


def _thursday(day: Op) -> Op:
    """An ISO week belongs to the year of its Thursday."""
    return plus(minus(day, weekday(day)), 4)


def week(day: Op) -> Op:
    return floor_divide(plus(ordinal_day(_thursday(day)), 6), 7)


def iso_year(day: Op) -> Op:
    return year(_thursday(day))


def months(day: Op) -> Op:
    """The day's month, where January 1970 is 0."""
    split = _from_march(day)
    low, high = (bound * _ERA_MONTHS // _ERA_DAYS for bound in day.bounds)
    counted = plus(plus(times(split.year, 12), split.month), -_MONTHS_FROM_YEAR_ZERO)
    return ops.narrow(counted, (low - 1, high + 1))


def first_day(months: Op) -> Op:
    from_zero = plus(months, _MONTHS_FROM_YEAR_ZERO)
    era, within = floor_divide(from_zero, _ERA_MONTHS), floor_modulo(from_zero, _ERA_MONTHS)
    years = floor_divide(within, 12)
    days = minus(floor_divide(times(years, 1461), 4), floor_divide(years, 100))
    days = plus(plus(times(era, _ERA_DAYS), days), _days_before(floor_modulo(within, 12)))
    low, high = (bound * _ERA_DAYS // _ERA_MONTHS for bound in months.bounds)
    # No month starts more than four days from where months of equal length would.
    return ops.narrow(plus(days, _MARCH_OF_YEAR_ZERO), (low - 5, high + 5))


def length(months: Op) -> Op:
    return ops.narrow(minus(first_day(plus(months, 1)), first_day(months)), (28, 31))


def days_in_month(day: Op) -> Op:
    return length(months(day))


def months_later(day: Op, count: Op) -> Op:
    """The same day of another month, or that month's last if it has too few."""
    later = plus(months(day), count)
    return plus(first_day(later), plus(ops.least(day_of_month(day), length(later)), -1))
