"""Functions that have kernels give Polars' values, to the last bit."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan

ROWS = 400
_FLOATS = [0.0, -0.0, 0.5, -0.5, 2.5, -3.5, 1.005, 2.675, 1e15 + 0.5, 1e30, 127.9, -128.9]
_FLOATS += [math.nan, math.inf, -math.inf]
_DAY = 86_400_000_000
i, n, d, x, y, f, s = map(pl.col, "indxyfs")
day, ts, ns, sec, utc, span = map(pl.col, ["day", "ts", "ns", "sec", "utc", "span"])


@cache
def rows():
    draw = random.Random(0)

    def column(kind, make):
        return pa.array([None if draw.random() < 0.05 else make() for _ in range(ROWS)], kind)

    def days():
        return draw.choice([draw.randint(-800, 800), draw.randint(-90_000, 90_000), 11016, 18292])

    def micros():
        return days() * _DAY + draw.choice([0, -1, 500, draw.randrange(_DAY)])

    def text():
        return "".join(draw.choices("aab \t\x85é€😀\u3000", k=draw.randrange(7)))

    return pa.table(
        {
            "i": column(pa.int8(), lambda: draw.randint(-9, 9)),
            "n": column(pa.uint32(), lambda: draw.randint(1, 12)),
            "d": column(pa.decimal128(9, 3), lambda: Decimal(draw.randint(-999, 999) * 25) / 1000),
            "x": column(pa.float64(), lambda: draw.choice([*_FLOATS, draw.uniform(-99, 99)])),
            "y": column(pa.float64(), lambda: draw.randint(-99999, 99999) / 2000),
            "f": column(pa.float32(), lambda: draw.choice([*_FLOATS, draw.uniform(-99, 99)])),
            "s": column(pa.string(), text),
            "day": column(pa.date32(), days),
            "ts": column(pa.timestamp("us"), micros),
            "ns": column(pa.timestamp("ns"), lambda: micros() * 1000 + 7),
            "sec": column(pa.timestamp("s"), lambda: micros() // 10**6),
            "utc": column(pa.timestamp("ms", "UTC"), lambda: micros() // 1000),
            "span": column(pa.duration("us"), lambda: micros() // 50),
        }
    )


def calls(namespaces, names, *arguments):
    return [getattr(each, name)(*arguments) for each in namespaces for name in names.split()]


MODES = ("half_to_even", "half_away_from_zero")
CALENDAR = "year iso_year is_leap_year quarter month days_in_month week day weekday ordinal_day"
CLOCK = "hour minute second millisecond microsecond nanosecond"
MOMENTS, STAMPS = [day.dt, ts.dt, ns.dt, sec.dt, utc.dt], [ts.dt, ns.dt, sec.dt, utc.dt]
FAMILIES = {
    "rounding": [
        *(v.round(places, mode) for v in (i, d, x, y, f) for places in (0, 2, 9) for mode in MODES),
        *calls([i, d, x, f], "floor ceil"),
        *calls([d, x, y, f], "truncate", 1),
        *(v.cast(kind, strict=False) for v in (x, f) for kind in (pl.Int8, pl.UInt64, pl.Int64)),
        y.cast(pl.Int32),
    ],
    "numbers": [
        *calls([i, n, x, f], "sign sqrt"),
        *(v**power for v in (i, y, f) for power in (2, 3, 9)),
        *(i.clip(-2, 3), i.clip(0), x.clip(0, 1), x.clip(upper_bound=2.5), d.clip(0, 2), y**0.5),
        *(pl.min_horizontal(*each) for each in [(i, n, 3), (x, f), (s, pl.lit("b")), (d, i)]),
        *(
            pl.max_horizontal(*each)
            for each in [(i, n, 3), (x, f), (f, -f), (day, date(1971, 1, 1))]
        ),
    ],
    "parts": [
        *calls(MOMENTS, f"{CALENDAR} date"),
        *calls(STAMPS, f"{CLOCK} time"),
        *(each.epoch(unit) for each in MOMENTS[:4] for unit in ("d", "s", "ms", "us")),
        *calls([span.dt], "total_days total_hours total_minutes total_seconds total_milliseconds"),
    ],
    "periods": [
        *(each.truncate(p) for each in MOMENTS for p in ("1y", "1q", "5mo", "1w", "2w", "3d")),
        *(each.truncate(p) for each in STAMPS for p in ("7h", "15m", "1d12h", "300ms")),
        *calls(MOMENTS, "month_start month_end"),
    ],
    "offsets": [
        *(each.offset_by(by) for each in MOMENTS for by in ("1mo", "-1y2mo3d", "2w")),
        *(each.offset_by(by) for each in STAMPS for by in ("-90m", "1mo1d5ms")),
        *(ts + span, span + ts, ts - timedelta(1.5), day + span, day - timedelta(hours=1)),
        *(ts - datetime(2000, 1, 1), day - date(2000, 1, 1), span - timedelta(1), utc - utc),
        *(ts + pl.duration(days=i, minutes=n), day + pl.duration(weeks=i)),
        *(pl.date(2000 + n, n, 28), pl.datetime(2000 + n, 2, n, n, 5), span > timedelta(1)),
        *(ts.dt.replace_time_zone("UTC"), utc.dt.replace_time_zone(None)),
    ],
    "text": [
        *calls([s.str], "len_chars len_bytes strip_chars strip_chars_start strip_chars_end"),
        *calls([s.str], "strip_chars strip_chars_end strip_prefix strip_suffix", "a"),
        *(each for count in (-2, 0, 3) for each in calls([s.str], "head tail", count)),
        *(s.str.strip_chars("€ "), s.str.slice(i), s.str.slice(i, 2), s.str.slice(i, n % 4)),
    ],
}


def assert_same(data, exprs, device="cpu", by_kernels=True):
    named = [each.alias(f"{at}: {each}") for at, each in enumerate(exprs)]
    query = scan(ge.table(data, device=device)).select(named)
    assert ("Polars" not in Engine().explain(query)) == by_kernels
    found, expected = query.collect(engine=Engine(strict=True)), pl.from_arrow(data).select(named)
    assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_function_gives_polars_values(family):
    assert_same(rows(), FAMILIES[family])


def test_kernels_give_them_too(kernel_device):
    assert_same(rows(), [y.round(2), ts.dt.offset_by("-1y2mo3d"), s.str.head(-2)], kernel_device)


def test_powers_and_logarithms_are_the_c_librarys_on_the_cpu():
    exprs = [*calls([i, d, x, y], "exp log log10"), y.log(2), y.log(n), x**y, y**10, y**-1, 2.0**y]
    assert_same(rows(), exprs)


def around(zone, *days):
    starts = [datetime.fromisoformat(each).replace(tzinfo=UTC) for each in days]
    instants = [
        start + timedelta(minutes=25 * step) for start in starts for step in range(-70, 130)
    ]
    return pa.table({"ts": pa.array(instants, pa.timestamp("us", zone))})


def test_functions_in_a_zone_around_its_changes():
    # Polars' rules end in 2099, and Python's go on.
    data = around("America/New_York", "2020-03-08", "2020-11-01", "2120-07-01")
    exprs = [*calls([ts.dt], f"{CALENDAR} {CLOCK} date time"), ts.dt.offset_by("3h")]
    exprs += [ts.dt.truncate(period) for period in ("1mo", "1w", "1d", "6h", "1h", "15m")]
    exprs += [ts.dt.replace_time_zone(None), ts.dt.convert_time_zone("Asia/Kolkata").dt.hour()]
    assert_same(data, exprs)
    assert_same(
        around("Asia/Kolkata", "2020-01-31"), [ts.dt.truncate("1h"), ts.dt.offset_by("1mo")]
    )


@pytest.mark.parametrize(
    ("zone", "change", "expr"),
    [
        ("America/New_York", "2020-03-08", ts.dt.offset_by("1d")),
        ("America/New_York", "2020-03-08", ts.dt.truncate("2h")),
        ("America/Sao_Paulo", "2018-11-04", ts.dt.truncate("1d")),
    ],
)
def test_a_result_that_the_clocks_may_skip_is_left_to_polars(zone, change, expr):
    assert_same(around(zone, change), [expr], by_kernels=False)


def test_cases_are_polars_own():
    frame = scan(ge.table({"s": ["ß", "ΟΣ"]}, device="cpu"))
    query = frame.select(s.str.to_uppercase().min(), lower=s.str.to_lowercase().max())
    assert query.collect(engine=Engine(strict=True)).row(0) == ("SS", "ος")


def test_what_polars_refuses_raises_its_own_error():
    frame = scan(ge.table({"n": [29], "x": [math.nan]}, device="cpu"))
    with pytest.raises(pl.exceptions.ComputeError, match="Invalid date"):
        frame.select(pl.date(2021, 2, n)).collect(engine=Engine())
    with pytest.raises(pl.exceptions.InvalidOperationError), pytest.warns(RuntimeWarning):
        frame.select(x.cast(pl.Int64)).collect(engine=Engine())
