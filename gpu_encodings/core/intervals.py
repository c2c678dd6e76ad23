"""Lengths of time as Polars spells them, such as "15m" or "1y6mo"."""

from __future__ import annotations

import re
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError

_MONTHS = {"y": 12, "q": 3, "mo": 1}
NANOSECONDS = {
    "h": 3600 * 10**9,
    "m": 60 * 10**9,
    "s": 10**9,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
DAY_NANOSECONDS = 24 * NANOSECONDS["h"]
_TERM = re.compile(r"([0-9]{1,19})(y|q|mo|w|d|h|ms|us|ns|m|s)")
_MOST_YEARS = 1_000_000


class Interval(NamedTuple):
    """The parts are kept apart, since a month is no set number of days, nor a day of hours."""

    text: str
    months: int
    weeks: int
    days: int
    nanoseconds: int

    @property
    def whole_days(self) -> int:
        return 7 * self.weeks + self.days

    @property
    def length(self) -> int:
        """Of all but the months, in nanoseconds, where no clock changes."""
        return self.whole_days * DAY_NANOSECONDS + self.nanoseconds

    def __str__(self) -> str:
        return repr(self.text)


def interval(given: str | timedelta) -> Interval:
    """The days of a `timedelta` are those of the calendar, as in Polars."""
    if isinstance(given, timedelta):
        days, rest = divmod(abs(given), timedelta(days=1))
        # pandas' subclass has nanoseconds too.
        nanoseconds = rest // timedelta(microseconds=1) * 1000 + getattr(rest, "nanoseconds", 0)
        counts = f"{days}d" * bool(days) + f"{nanoseconds}ns" * bool(nanoseconds)
        return _parsed("-" * (given < timedelta(0)) + (counts or "0d"))
    if not isinstance(given, str):
        raise InvalidTypeError(
            f"an interval is a string such as '3mo' or '15m', or a timedelta, not {given!r}"
        )
    return _parsed(given)


def period(given: str | timedelta) -> Interval:
    """An interval into whose multiples time can be cut."""
    found = interval(given)
    text = found.text
    kinds = found.months, found.weeks, found.days or found.nanoseconds
    if min(kinds) < 0 or not any(kinds):
        raise InvalidValueError(f"a period must be longer than zero, and {text!r} is not")
    if sum(map(bool, kinds)) > 1:
        raise InvalidValueError(f"the period {text!r} mixes months or weeks with shorter units")
    return found


@lru_cache(maxsize=256)
def _parsed(text: str) -> Interval:
    if not re.fullmatch(f"[+-]?({_TERM.pattern}){{1,10}}", text):
        raise InvalidValueError(
            f"{text[:40]!r} is not an interval: write counts of y, q, mo, w, d, h, m, s, ms, us "
            "and ns, such as '3mo' or '-1h30m'"
        )
    sign, terms = -1 if text[0] == "-" else 1, _TERM.findall(text)

    def total(sizes: dict[str, int]) -> int:
        return sign * sum(int(count) * sizes.get(unit, 0) for count, unit in terms)

    found = Interval(text, *map(total, (_MONTHS, {"w": 1}, {"d": 1}, NANOSECONDS)))
    if abs(found.months / 12 + found.length / DAY_NANOSECONDS / 365) > _MOST_YEARS:
        raise InvalidValueError(f"an interval may be {_MOST_YEARS:,} years at most, not {text!r}")
    return found
