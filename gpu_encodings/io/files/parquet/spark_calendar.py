"""Refuses the dates and times that Spark wrote in its old calendar, where Arrow's differs.

Spark 2, and later releases in their legacy mode, count days in the Julian calendar until October
1582. Arrow is Gregorian throughout, so it would show 0001-01-01 as 0000-12-30. Until 1900, Spark's
old times also follow Java's old offsets for each time zone. They cannot all be converted: some
Julian days have no Gregorian namesake, and most files do not name their time zone.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.encodings.arrow import carried
from gpu_encodings.io.damage import DamageError

_FIRST_GREGORIAN_DAY = date(1582, 10, 15)
_FIRST_DAY_OF_COMMON_OFFSETS = date(1900, 1, 1)
_EPOCH = date(1970, 1, 1)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400
_NAMES_OF_UTC = (b"UTC", b"Etc/UTC", b"GMT", b"Z")


@dataclass(frozen=True)
class OldCalendar:
    """Which values of a file are in the old calendar."""

    has_dates: bool  # This also covers the timestamps with a time zone, which are INT64.
    has_int96: bool
    times_agree_from: date

    def check(self, column: pa.ChunkedArray, holds_int96: bool) -> None:
        for leaf in carried.leaves(column):
            if pa.types.is_date32(leaf.type) and self.has_dates:
                _refuse_before(_FIRST_GREGORIAN_DAY, leaf.view(pa.int32()), 1, "date")
            elif pa.types.is_timestamp(leaf.type):
                # An INT64 without a time zone is a TIMESTAMP_NTZ, which is always Gregorian.
                is_old = self.has_dates if leaf.type.tz else self.has_int96 and holds_int96
                if is_old:
                    per_day = _SECONDS_PER_DAY * _TICKS_PER_SECOND[leaf.type.unit]
                    _refuse_before(self.times_agree_from, leaf.view(pa.int64()), per_day, "time")


def old_calendar(metadata: Mapping[bytes, bytes]) -> OldCalendar | None:
    """What a Parquet file's key-value metadata tells, or None if all of the file is Gregorian."""
    version = metadata.get(b"org.apache.spark.version")
    if version is None:
        if b"org.apache.spark.sql.parquet.row.metadata" not in metadata:
            return None
        version = b"2"  # The first releases wrote their schema, but not their number.
    # Spark itself compares versions as text.
    has_dates = version < b"3.0" or b"org.apache.spark.legacyDateTime" in metadata
    has_int96 = version < b"3.1" or b"org.apache.spark.legacyINT96" in metadata
    if not (has_dates or has_int96):
        return None
    is_utc = metadata.get(b"org.apache.spark.timeZone") in _NAMES_OF_UTC
    times_agree_from = _FIRST_GREGORIAN_DAY if is_utc else _FIRST_DAY_OF_COMMON_OFFSETS
    return OldCalendar(has_dates, has_int96, times_agree_from)


def _refuse_before(day: date, ticks: pa.Array, ticks_per_day: int, noun: str) -> None:
    earliest = pc.min(ticks).as_py()
    if earliest is not None and earliest < (day - _EPOCH).days * ticks_per_day:
        raise DamageError(
            f"it has a {noun} before {day}, which Spark wrote in its old hybrid Julian calendar, "
            "and which would be misread. Rewrite the file with Spark 3.2 or later, with "
            "spark.sql.parquet.datetimeRebaseModeInWrite and int96RebaseModeInWrite set to "
            "CORRECTED, or leave the column out of columns"
        )
