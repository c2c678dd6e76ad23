"""DuckDB's functions of dates and times, from ours.

A function of a TIMESTAMPTZ is that of its local time, placed in the zone again if it is a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from gpu_encodings.core.logical_types import logical
from gpu_encodings.engines.duckdb.expressions import zones
from gpu_encodings.engines.duckdb.expressions.calls import Call
from gpu_encodings.engines.duckdb.reading.trees import Declined
from gpu_encodings.engines.duckdb.reading.types import INTEGERS, TIMESTAMPS, ZONED, SqlType
from gpu_encodings.plan.expressions import Expr, lit, when

_TZ = "TIMESTAMP WITH TIME ZONE"
_MOMENTS = ("DATE", "TIMESTAMP", *ZONED)
_TIMESTAMP = TIMESTAMPS["TIMESTAMP"]
_SECOND = 10**6
_DAY = 86_400 * _SECOND
_CALENDAR_PARTS: dict[str, Callable[[Expr], Expr]] = {
    "year": lambda x: x.dt.year(),
    "isoyear": lambda x: x.dt.iso_year(),
    "quarter": lambda x: x.dt.quarter(),
    "month": lambda x: x.dt.month(),
    **dict.fromkeys(("week", "weekofyear"), lambda x: x.dt.week()),
    **dict.fromkeys(("day", "dayofmonth"), lambda x: x.dt.day()),
    "dayofyear": lambda x: x.dt.ordinal_day(),
    "isodow": lambda x: x.dt.weekday(),
    **dict.fromkeys(("dayofweek", "weekday"), lambda x: x.dt.weekday() % 7),
    "last_day": lambda x: x.dt.date().dt.month_end(),
}
_CLOCK_PARTS: dict[str, Callable[[Expr], Expr]] = {
    "hour": lambda x: x.dt.hour(),
    "minute": lambda x: x.dt.minute(),
    "second": lambda x: x.dt.second(),
    "millisecond": lambda x: x.dt.second() * 1000 + x.dt.millisecond(),
    "microsecond": lambda x: x.dt.second() * _SECOND + x.dt.microsecond(),
}


class _Unit(NamedTuple):
    period: str  # As `truncate` takes it.
    months: int = 0
    micros: int = 0


_UNITS = {
    "year": _Unit("1y", months=12),
    "quarter": _Unit("1q", months=3),
    "month": _Unit("1mo", months=1),
    "week": _Unit("1w", micros=7 * _DAY),
    "day": _Unit("1d", micros=_DAY),
    "hour": _Unit("1h", micros=3600 * _SECOND),
    "minute": _Unit("1m", micros=60 * _SECOND),
    "second": _Unit("1s", micros=_SECOND),
    "millisecond": _Unit("1ms", micros=1000),
    "microsecond": _Unit("1us", micros=1),
}
# DuckDB's buckets start on the first day of 2000, or on its first Monday.
_BUCKET_MONTHS, _BUCKET_MICROS = 360, 10959 * _DAY


def has_times(call: Call) -> bool:
    return not {*_MOMENTS, "TIME", "INTERVAL"}.isdisjoint([*call.kinds, call.type.name])


def function(call: Call) -> Expr:
    name, args, kinds = call.name, call.args, call.kinds
    match name, kinds:
        case "year", [kind] if kind == _TZ:
            # In a zone, the years before 1 count upward, as those BC do.
            year = _local(args[0]).dt.year()
            return Expr("max_horizontal", (year, 1 - year))
        case _, [kind] if name in _CALENDAR_PARTS and kind in _MOMENTS:
            return _CALENDAR_PARTS[name](_local(args[0]))
        case _, [kind] if name in _CLOCK_PARTS and kind in (*_MOMENTS, "TIME"):
            return _CLOCK_PARTS[name](_local(args[0]))
        case "+" | "-", ["DATE" | "INTEGER", "DATE" | "INTEGER"]:
            a, b = (each.value for each in args)
            moved = a + b if name == "+" else a - b
            return _finite(moved, call.type) if call.type.name == "DATE" else moved
        case "+" | "-", [kind, "INTERVAL"] if kind in _MOMENTS:
            return _finite(_moved(args[0], args[1], 1 if name == "+" else -1), call.type)
        case "+", ["INTERVAL", kind] if kind in _MOMENTS:
            return _finite(_moved(args[1], args[0], 1), call.type)
        case "date_trunc" | "datetrunc", ["VARCHAR", kind] if kind in _MOMENTS:
            return _truncated(args[1], _unit(args[0].constant))
        case "time_bucket", ["INTERVAL", "DATE" | "TIMESTAMP"]:
            return _bucket(args[1].value, **args[0].constant)
        case "date_diff" | "datediff", ["VARCHAR", a, b] if a == b and a in _MOMENTS:
            return _boundaries(_unit(args[0].constant), *args[1:])
        case "date_sub" | "datesub", ["VARCHAR", "DATE" | "TIMESTAMP", "DATE" | "TIMESTAMP"]:
            if length := _unit(args[0].constant).micros:
                return (args[2].value.dt.epoch() - args[1].value.dt.epoch()) // length
        case "make_date", [_, _, _]:
            return _finite(Expr("date", tuple([each.value for each in args])), call.type)
        case "make_timestamp", [_, _, _, _, _, _]:
            parts = [each.value for each in args[:5]]
            return _finite(Expr("datetime", (*parts, _whole(args[5]), lit(0))), call.type)
        case "timezone", ["VARCHAR", kind] if kind in TIMESTAMPS or kind in ZONED:
            convert = zones.local if kind in ZONED else zones.placed
            return _finite(convert(args[1].value, zones.zone(args[0].constant)), call.type)
    return _from_1970(call)


def _from_1970(call: Call) -> Expr:
    """The functions that count from 1970, or that make a timestamp of such a count."""
    args = call.args
    match call.name, call.kinds:
        case "epoch", [kind] if kind in ("DATE", "TIMESTAMP"):
            return args[0].value.dt.epoch() / _SECOND
        case "epoch", ["INTERVAL"] if (args[0].name, args[0].kinds) == ("-", ["TIMESTAMP"] * 2):
            # The interval keeps its days apart, and only the rest is rounded.
            later, earlier = (each.value.dt.epoch() for each in args[0].args)
            return (later - earlier) // _DAY * 86_400 + (later - earlier) % _DAY / _SECOND
        case "epoch_us", [kind] if kind in _MOMENTS:
            return args[0].value.dt.epoch()
        case "epoch_ms", ["DATE" | "TIMESTAMP"]:
            return args[0].value.cast(pa.timestamp("ms")).dt.epoch("ms")
        case "epoch_ms" | "make_timestamp_ms" | "make_timestamp", ["BIGINT"]:
            micros = args[0].value * (1 if call.name == "make_timestamp" else 1000)
        case "to_timestamp", ["DOUBLE"]:
            micros = (args[0].value * float(_SECOND)).cast(pa.int64())
        case _:
            call.decline()
    return _finite(lit(logical(call.type.arrow).scalar(0)) + micros * _duration(1), call.type)


def cast(value: Expr, source: SqlType, target: SqlType) -> Expr | None:
    """The casts between types of time that may change a value."""
    if source.name in ("DATE", "TIMESTAMP") and target.name == _TZ:
        placed = zones.placed(value.cast(_TIMESTAMP), zones.zone())
        return _finite(placed, target).cast(target.arrow)
    if source.name in ZONED and target.name in ("DATE", "TIMESTAMP"):
        return zones.local(value, zones.zone()).cast(target.arrow)
    if source.name in TIMESTAMPS and target.name == "DATE":
        return value.cast(_TIMESTAMP).cast(target.arrow)  # Nanoseconds are rounded on the way.
    if source.name in TIMESTAMPS and target.name in ("TIMESTAMP", "TIMESTAMP_MS"):
        return value.cast(target.arrow)
    is_zoned = source.name in ZONED and target.name == _TZ
    is_clock = (source.name, target.name) == ("TIMESTAMP", "TIME")
    return value.cast(target.arrow) if is_zoned or is_clock else None


def _duration(micros: int) -> pa.Scalar:
    if micros.bit_length() > 63:
        raise Declined("the interval is too long")
    return logical(pa.duration("us")).scalar(micros)


def _finite(instant: Expr, kind: SqlType) -> Expr:
    """The same instant, but an overflow near its type's ends, where DuckDB keeps its infinities."""
    margin = 2 if kind.name == "DATE" else _duration(_DAY)
    return instant + margin - margin - margin + margin


def _local(moment: Call) -> Expr:
    return zones.local(moment.value, zones.zone()) if moment.type.name in ZONED else moment.value


def _unit(name: str) -> _Unit:
    if unit := _UNITS.get(name.lower().removesuffix("s")):
        return unit
    raise Declined(f"no kernel counts in the unit {name!r}")


def _whole(seconds: Call) -> Expr:
    """A DOUBLE that is known to be a whole number."""
    if seconds.is_constant and seconds.constant.is_integer():
        return lit(int(seconds.constant))
    if seconds.uncast.type.name in INTEGERS:
        return seconds.uncast.value.cast(pa.int64())
    raise Declined("a kernel takes only whole seconds")


def _truncated(moment: Call, unit: _Unit) -> Expr:
    if moment.type.name not in ZONED:
        return moment.value.dt.truncate(unit.period)
    value, zone = moment.value, zones.zone()
    if moment.type.name != _TZ:
        # Nanoseconds go first, since a cast of the result would keep groups from being dense.
        value = value.dt.convert_time_zone("UTC").dt.truncate("1us").cast(ZONED[_TZ])
    clock = zones.local(value, zone)
    start = clock.dt.truncate(unit.period)
    # Minutes and less keep their offset, even in an hour that the clocks repeat.
    keeps_offset = 0 < unit.micros <= 60 * _SECOND and not zone.is_utc
    return value - (clock - start) if keeps_offset else zones.placed(start, zone)


def _bucket(moment: Expr, months: int, days: int, micros: int) -> Expr:
    length = days * _DAY + micros
    if months > 0 and not (days or micros or _BUCKET_MONTHS % months):
        return moment.dt.truncate(f"{months}mo")
    if months or length <= 0:
        raise Declined("no kernel has buckets of this width")
    origin, moment = _duration(_BUCKET_MICROS % length), moment.cast(_TIMESTAMP)
    if not origin.value:
        return moment.dt.truncate(f"{length}us")
    return (moment - origin).dt.truncate(f"{length}us") + origin


def _boundaries(unit: _Unit, start: Call, end: Call) -> Expr:
    """How many periods begin between two moments. Weeks are only seven days each."""
    is_weeks = unit.micros > _DAY
    if start.type.name in ZONED and (is_weeks or not zones.zone().is_utc):
        raise Declined("DuckDB has its own way to count periods in a time zone")

    def count(moment: Expr) -> Expr:
        if unit.months == 12:
            return moment.dt.year()
        if unit.months:
            return (moment.dt.year() * 12 + moment.dt.month() - 1) // unit.months
        if unit.micros >= _DAY:
            return moment.dt.epoch("d")
        return moment.dt.truncate(unit.period).dt.epoch() // unit.micros

    crossed = count(_local(end)) - count(_local(start))
    return crossed // 7 if is_weeks else crossed


def _interval(given: Call) -> tuple[Expr | None, int, int, int]:
    """Months, days and microseconds, each times the expression if there is one."""
    if given.is_constant:
        parts = given.constant
        return None, parts["months"], parts["days"], parts["micros"]
    if given.name == "*" and sorted(given.kinds) == ["BIGINT", "INTERVAL"]:
        count, each = sorted(given.args, key=lambda arg: arg.type.name)
        parts = each.constant
        return count.value.cast(pa.int32()), parts["months"], parts["days"], parts["micros"]
    if not (given.name.startswith("to_") and len(given.args) == 1):
        raise Declined("an interval that differs from row to row has no kernel")
    (count,), unit = given.args, _unit(given.name.removeprefix("to_"))
    days, micros = divmod(unit.micros, _DAY)
    return _whole(count) if count.type.name == "DOUBLE" else count.value, unit.months, days, micros


def _moved(moment: Call, interval: Call, sign: int) -> Expr:
    count, *parts = _interval(interval)
    months, days, micros = (sign * part for part in parts)
    value, zone = moment.value, zones.zone() if moment.type.name in ZONED else None
    if zone and sum(map(bool, parts)) > 1:
        raise Declined("in a time zone, DuckDB has its own order for the parts of an interval")

    def scaled(step: object) -> Expr:
        return lit(step) if count is None else count * step

    if months and zone:
        clock = Expr("add_months", (zones.local(value, zone), scaled(months)))
        return when(scaled(months) == 0).then(value).otherwise(zones.placed(clock, zone))
    if months:
        value = Expr("add_months", (value, scaled(months)))
    step = scaled(_duration(days * _DAY + micros))
    if not (days and zone) or zone.is_utc:
        return value + step
    # Whole days pass, and then the clock is put right, unless that would go back into a gap.
    wanted, rough = zones.local(value, zone) + step, value + step
    drift = (wanted - zones.local(rough, zone)).dt.total_microseconds() % _DAY
    corrected = rough + drift * _duration(1)
    is_missed = zones.local(corrected, zone).dt.time() != wanted.dt.time()
    return when(is_missed & (drift < 0)).then(rough).otherwise(corrected)
