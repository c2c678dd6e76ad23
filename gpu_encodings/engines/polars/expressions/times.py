"""Polars' functions of dates, times and durations, from ours.

A function of a timestamp in a zone is that of its local time, by Polars' own copy of the rules.
"""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from gpu_encodings.core import intervals, vectors
from gpu_encodings.core.dtypes import Bounds, NDArray
from gpu_encodings.core.errors import Error
from gpu_encodings.core.logical_types import DAY, SECONDS, logical
from gpu_encodings.core.time_zones import Changes, Zone
from gpu_encodings.engines.polars.expressions.values import (
    Declined,
    Value,
    arrow_type,
    derived,
    limits,
    within,
)
from gpu_encodings.engines.polars.reading.terms import Term
from gpu_encodings.plan.expressions import Expr, lit

# Our name for each, and the bounds of its values.
_CALENDAR_PARTS = {
    "Year": ("year", (0, 10000)),
    "IsoYear": ("iso_year", (0, 10000)),
    "IsLeapYear": ("is_leap_year", (0, 0)),
    "Quarter": ("quarter", (1, 4)),
    "Month": ("month", (1, 12)),
    "DaysInMonth": ("days_in_month", (28, 31)),
    "Week": ("week", (1, 53)),
    "Day": ("day", (1, 31)),
    "WeekDay": ("weekday", (1, 7)),
    "OrdinalDay": ("ordinal_day", (1, 366)),
}
_CLOCK_PARTS = {
    "Hour": ("hour", (0, 23)),
    "Minute": ("minute", (0, 59)),
    "Second": ("second", (0, 59)),
    "Millisecond": ("millisecond", (0, 10**3 - 1)),
    "Microsecond": ("microsecond", (0, 10**6 - 1)),
    "Nanosecond": ("nanosecond", (0, 10**9 - 1)),
}
# In seconds, and in the order of the arguments of `pl.duration` that follow its weeks.
_LENGTHS = {
    "days": DAY,
    "hours": Fraction(3600),
    "minutes": Fraction(60),
    **dict(
        zip(
            ("seconds", "milliseconds", "microseconds", "nanoseconds"),
            SECONDS.values(),
            strict=True,
        )
    ),
}
_TOTALS = {f"Total{name.title()}": name for name in _LENGTHS}
FUNCTIONS = frozenset(
    {*_CALENDAR_PARTS, *_CLOCK_PARTS, *_TOTALS, "Truncate", "OffsetBy", "MonthStart", "MonthEnd"}
    | {"Date", "Time", "TimeStamp", "ConvertTimeZone", "ReplaceTimeZone"}
    | {"DatetimeFunction", "Duration"}
)
_YEARS_1_TO_9999 = -719162 * DAY, 2932897 * DAY - SECONDS["ns"]
_LONGEST_MONTH = 31 * DAY

Span = tuple[Fraction, Fraction]  # Bounds in seconds.


def function(term: Term, *args: Value) -> Value:
    name, dtype, first = term.name, term.dtype, args[0]
    if name == "DatetimeFunction":
        return _datetime(dtype, *args)
    if name == "Duration":
        return _duration(dtype, *args)
    if name in _TOTALS and dtype.is_integer():
        counted = getattr(first.typed().dt, f"total_{_TOTALS[name]}")()
        return _fitted(counted, dtype, _span(first), first, unit=_LENGTHS[_TOTALS[name]])
    if name in _CLOCK_PARTS and first.dtype in (pl.Datetime, pl.Time):
        part, bounds = _CLOCK_PARTS[name]
        return derived(Expr(part, (_local(first),)), dtype, first, bounds=bounds)
    if first.dtype not in (pl.Date, pl.Datetime):
        raise Declined(f"{name} of {first.dtype} is not supported")
    if name in _CALENDAR_PARTS:
        part, bounds = _CALENDAR_PARTS[name]
        return derived(Expr(part, (_local(first),)), dtype, first, bounds=bounds)
    match name:
        case "Truncate":
            return _truncated(first, _interval(args[1], is_period=True))
        case "OffsetBy":
            return _offset(first, _interval(args[1], is_period=False))
        case "MonthStart" | "MonthEnd":
            edge = Expr("month_start" if name == "MonthStart" else "month_end", (_local(first),))
            return _moved(first, edge, -_LONGEST_MONTH, _LONGEST_MONTH)
        case "Date":
            return _fitted(_local(first).dt.date(), dtype, _span(first, -DAY, DAY), first)
        case "Time" if first.dtype == pl.Datetime:
            return _fitted(
                _local(first).dt.time(), dtype, (Fraction(0), DAY - SECONDS["ns"]), first
            )
        case "TimeStamp":
            (unit,) = term.options
            counted = first.typed().dt.epoch(unit)
            return _fitted(counted, dtype, _span(first), first, unit=SECONDS[unit])
        case "ConvertTimeZone" if _zone(first.dtype):
            return replace(first, expr=_exact(first).cast(arrow_type(dtype)), dtype=dtype)
        case "ReplaceTimeZone" if dtype.time_zone in (None, "UTC") and args[1].constant:
            return _fitted(_placed(_local(first), dtype), dtype, _span(first, -DAY, DAY), first)
    raise Declined(f"{name} of {first.dtype} is not supported")


def arithmetic(name: str, a: Value, b: Value, dtype: Any) -> Value:
    """Sums and differences. Polars has already brought timestamps and durations to one unit."""
    if name == "Plus" and a.dtype == pl.Duration:
        a, b = b, a
    units = {getattr(each, "time_unit", None) for each in (a.dtype, b.dtype, dtype)}
    is_known = b.dtype == pl.Duration or (name == "Minus" and a.dtype == b.dtype)
    if name not in ("Plus", "Minus") or not is_known or len(units - {None}) > 1:
        raise Declined(f"{name} of {a.dtype} and {b.dtype} is not supported")
    if a.dtype not in (pl.Date, pl.Datetime, pl.Duration):
        raise Declined(f"{name} of {a.dtype} is not supported")
    x, y, (low, high) = _exact(a), _exact(b), _span(b)
    if b.dtype == pl.Date:
        x = x.cast(pa.timestamp(dtype.time_unit))
    span = _span(a, low, high) if name == "Plus" else _span(a, -high, -low)
    if a.dtype == pl.Date:
        for each in (span, _span(a)):
            _bounds(each, b.dtype if dtype == pl.Date else dtype)  # Polars counts in it, and wraps.
    return _fitted(x + y if name == "Plus" else x - y, dtype, span, a, b)


def _unit(dtype: Any) -> Fraction:
    return logical(arrow_type(dtype)).unit


def _span(value: Value, earlier: Fraction | int = 0, later: Fraction | int = 0) -> Span:
    unit = _unit(value.dtype)
    return value.bounds[0] * unit + earlier, value.bounds[1] * unit + later


def _bounds(span: Span, dtype: Any, unit: Fraction | None = None) -> Bounds:
    unit = unit or _unit(dtype)
    bounds = math.floor(span[0] / unit), math.ceil(span[1] / unit)
    if not within(bounds, limits(dtype)):
        raise Declined(f"the columns' bounds allow a value that does not fit {dtype}")
    return bounds


def _fitted(
    expr: Expr, dtype: Any, span: Span, *operands: Value, unit: Fraction | None = None
) -> Value:
    """`span` bounds what it stands for. `unit` is for an integer that counts time."""
    return derived(
        expr.cast(arrow_type(dtype)), dtype, *operands, bounds=_bounds(span, dtype, unit)
    )


def _exact(value: Value) -> Expr:
    """In Polars' own unit, which is finer than that of a column of seconds."""
    return value.expr.cast(arrow_type(value.dtype))


def _require_common_years(span: Span) -> None:
    if span[0] < _YEARS_1_TO_9999[0] or span[1] > _YEARS_1_TO_9999[1]:
        raise Declined("the column's bounds allow a year outside 1 to 9999")


def _offsets(name: str, seconds: NDArray) -> NDArray:
    instants = pl.Series(seconds * 1000).cast(pl.Datetime("ms", "UTC"))
    clocks = instants.dt.convert_time_zone(name).dt.replace_time_zone(None)
    found: NDArray = vectors.as_numpy(clocks.to_physical().to_arrow()) // 1000 - seconds
    return found


def _zone(dtype: Any) -> Zone | None:
    name = getattr(dtype, "time_zone", None)
    return Zone(name, _offsets) if name else None


def _changes(zone: Zone, span: Span) -> Changes:
    return zone.changes((math.floor(span[0]), math.ceil(span[1])))


def _local(value: Value) -> Expr:
    _require_common_years(_span(value))
    zone = _zone(value.dtype)
    if zone and not zone.is_utc:
        _bounds(_span(value, -DAY, DAY), value.dtype)
    return Expr("local_time", (value.typed(),), zone) if zone else value.typed()


def _placed(clock: Expr, dtype: Any) -> Expr:
    zone = _zone(dtype)
    return Expr("replace_time_zone", (clock,), zone) if zone else clock


def _moved(value: Value, clock: Expr, earlier: Fraction, later: Fraction) -> Value:
    """Polars has its own ways with the times that clocks repeat or skip, so there must be none."""
    span, zone = _span(value, earlier, later), _zone(value.dtype)
    _require_common_years(span)
    if zone and len(_changes(zone, span).seconds):
        raise Declined(f"Polars has its own rules for the changes of the clocks in {zone.name}")
    return _fitted(_placed(clock, value.dtype), value.dtype, span, value)


def _interval(given: Value, is_period: bool) -> intervals.Interval:
    try:
        return (intervals.period if is_period else intervals.interval)(given.constant)
    except Error as error:
        raise Declined(str(error)) from error


def _length(interval: intervals.Interval, dtype: Any) -> Fraction:
    """At most, in seconds."""
    if interval.nanoseconds * SECONDS["ns"] % _unit(dtype):
        raise Declined(f"{interval} is no whole number of the units of {dtype}")
    return interval.months * _LONGEST_MONTH + interval.length * SECONDS["ns"]


def _truncated(value: Value, period: intervals.Interval) -> Value:
    dtype, length, zone = value.dtype, _length(period, value.dtype), _zone(value.dtype)
    span = _span(value, -length - (2 * DAY if zone else 0))
    _require_common_years(span)
    if zone:
        zone = _zone_of_periods(zone, span, length if period.nanoseconds else DAY)
    clock = Expr("local_time", (_exact(value),), zone) if zone else _exact(value)
    start = clock.dt.truncate(period.text)
    start = Expr("replace_time_zone", (start,), zone) if zone else start
    return _fitted(start, dtype, span, value)


def _zone_of_periods(zone: Zone, span: Span, step: Fraction) -> Zone:
    """The zone to cut time in, where each period starts at a multiple of `step` on its clocks."""
    seconds, offsets = _changes(zone, span)
    if step < DAY and not any(each % step for each in [*seconds.tolist(), *offsets.tolist()]):
        return Zone("UTC")
    # From the lesser of each pair up to the greater, the clocks repeat or skip.
    for a, b in np.column_stack([seconds + offsets[:-1], seconds + offsets[1:]]).tolist():
        if -min(a, b) % step < abs(a - b):
            raise Declined(f"a period may start at a time that {zone.name} repeats or skips")
    return zone


def _offset(value: Value, by: intervals.Interval) -> Value:
    dtype, length = value.dtype, _length(by, value.dtype)
    earlier, later = sorted((length, length - by.months * 3 * DAY))
    if not (by.months or by.whole_days):
        return _fitted(
            _exact(value).dt.offset_by(by.text), dtype, _span(value, earlier, later), value
        )
    clock = _local(replace(value, expr=_exact(value))).dt.offset_by(by.text)
    return _moved(value, clock, min(earlier, Fraction(0)), max(later, Fraction(0)))


def _datetime(dtype: Any, *args: Value) -> Value:
    """The last argument says what to do in a zone."""
    year, *_ = parts = args[:7]
    if dtype != pl.Datetime("us", None) or not all(each.dtype.is_integer() for each in parts):
        raise Declined(f"making a {dtype} is supported only in microseconds, from integers")
    if not within(year.bounds, (1, 9999)):
        raise Declined("the column's bounds allow a year outside 1 to 9999")
    first, last = ((each - 1970) * Fraction(146097, 400) * DAY for each in year.bounds)
    span = max(first - 3 * DAY, _YEARS_1_TO_9999[0]), min(last + 369 * DAY, _YEARS_1_TO_9999[1])
    return _fitted(Expr("datetime", tuple([each.expr for each in parts])), dtype, span, *parts)


def _duration(dtype: Any, *args: Value) -> Value:
    unit, total, low, high = _unit(dtype), lit(pa.scalar(0, arrow_type(dtype))), 0, 0
    for count, length in zip(args, [7 * DAY, *_LENGTHS.values()], strict=True):
        if count.constant == 0:
            continue
        if not count.dtype.is_integer() or length < unit:
            raise Declined(f"a {dtype} is supported only of whole numbers of its units")
        ticks = int(length / unit)
        total += count.expr * pa.scalar(ticks, arrow_type(dtype))
        low, high = low + min(count.bounds[0], 0) * ticks, high + max(count.bounds[1], 0) * ticks
    return _fitted(total, dtype, (low * unit, high * unit), *args)
