"""When a time zone's clocks change, by Python's rules or by those of another engine."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from gpu_encodings.core.dtypes import Bounds, NDArray
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError

_DAY = 86400
# No zone changes before 1800, and from 2100 each follows a rule that repeats with the calendar.
_FIRST_CHANGE, RULES_SETTLED = -5364662400, 4102444800
CYCLE = 146097 * _DAY
_ALWAYS_UTC = ("UTC", "Etc/UTC")


def rules(name: str) -> tzinfo:
    if not isinstance(name, str):
        raise InvalidTypeError(f"a time zone is a string such as 'Europe/Paris', not {name!r}")
    if match := re.fullmatch(r"([+-])([01]\d|2[0-3]):?(\d\d)?", name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InvalidValueError(
            f"the time zone {name!r} is unknown: use a name such as 'Europe/Paris', or '+01:00'"
        ) from error


def _pythons_offsets(name: str, seconds: NDArray) -> NDArray:
    zone, epoch = rules(name), datetime(1970, 1, 1, tzinfo=timezone(timedelta()))
    local = ((epoch + timedelta(seconds=each)).astimezone(zone) for each in seconds.tolist())
    return np.array([(each.utcoffset() or timedelta()).total_seconds() for each in local], int)


@dataclass(frozen=True)
class Zone:
    """DuckDB and Polars each carry their own edition of the rules, so each is asked itself."""

    name: str
    # Given the name and seconds from 1970, how many seconds the clocks are then ahead of UTC.
    offsets: Callable[[str, NDArray], NDArray] = _pythons_offsets

    @property
    def is_utc(self) -> bool:
        return self.name in _ALWAYS_UTC

    def changes(self, seconds: Bounds) -> Changes:
        """At least those within two days of these seconds, up to a `CYCLE` past `RULES_SETTLED`."""
        if self.is_utc:
            return Changes(np.zeros(0, np.int64), np.zeros(1, np.int32))
        low, high = (min(max(each, _FIRST_CHANGE), RULES_SETTLED + CYCLE) for each in seconds)
        # Rounded outward to about eight years, so that similar columns share a table.
        return _changes(self, low - 2 * _DAY >> 28 << 28, (high + 2 * _DAY >> 28) + 1 << 28)

    def __str__(self) -> str:
        return repr(self.name)


class Changes(NamedTuple):
    seconds: NDArray  # From 1970, in UTC, rising.
    offsets: NDArray  # Before the first change, and after each.


@lru_cache(maxsize=64)
def _changes(zone: Zone, first: int, last: int) -> Changes:
    """No library lists them. None is undone within a day, so days are sampled and then halved."""
    days = np.arange(first, last + _DAY, _DAY)
    offsets = zone.offsets(zone.name, days)
    changing = np.flatnonzero(offsets[1:] != offsets[:-1])
    before, after = days[changing], days[changing + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_before = zone.offsets(zone.name, middle) == offsets[changing]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return Changes(after, np.append(offsets[0], offsets[changing + 1]).astype(np.int32))
