"""Truncation, offsets and time zones, against Python's calendar."""

import calendar
import pickle
import random
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from tests.errors import refused

t = col("t")
EPOCH = datetime(1970, 1, 1)
_draw = random.Random(0)
MOMENTS = [EPOCH + timedelta(_draw.uniform(-700_000, 2_900_000)) for _ in range(300)]
MOMENTS += [datetime(year, month, 1) - timedelta(0, 1) for year in (1900, 2000) for month in (2, 3)]


def computed(expr, values, kind=None, device="cpu"):
    table = ge.table({"t": pa.array(values, kind)}, {"t": ge.Plain}, device)
    return table.select(expr).to_arrow().column(0).combine_chunks()


def months_later(moment, count):
    year, month = divmod(moment.year * 12 + moment.month - 1 + count, 12)
    return moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))


CASES = [
    (t.dt.truncate("1q"), lambda m: datetime(m.year, (m.month - 1) // 3 * 3 + 1, 1)),
    (t.dt.offset_by("-1y1mo2d3h"), lambda m: months_later(m, -13) - timedelta(2, 3 * 3600)),
    (t.dt.truncate("1y"), lambda m: datetime(m.year, 1, 1)),
    (t.dt.truncate("1w"), lambda m: datetime.combine(m - timedelta(m.weekday()), time())),
    (t.dt.truncate("7h"), lambda m: m - (m - EPOCH) % timedelta(hours=7)),
    (t.dt.month_end(), lambda m: m.replace(day=calendar.monthrange(m.year, m.month)[1])),
    (t.dt.month_start(), lambda m: m.replace(day=1)),
    (t.dt.iso_year(), lambda m: m.isocalendar().year),
    (t.dt.is_leap_year(), lambda m: calendar.isleap(m.year)),
    (t.dt.millisecond(), lambda m: m.microsecond // 1000),
    (t.dt.epoch("s"), lambda m: (m - EPOCH) // timedelta(seconds=1)),
    ((t - EPOCH).dt.total_hours(), lambda m: int((m - EPOCH) / timedelta(hours=1))),
    (ge.date(t.dt.year(), t.dt.month(), t.dt.day()), datetime.date),
    (ge.datetime(t.dt.year(), 2, 28, t.dt.hour()), lambda m: datetime(m.year, 2, 28, m.hour)),
]


@pytest.mark.parametrize(("expr", "expected"), CASES, ids=[str(expr) for expr, _ in CASES])
@pytest.mark.host_subset("expr", one_in=4)
def test_each_function_follows_the_calendar(device, expr, expected):
    found = computed(expr, [*MOMENTS, None], device=device)
    assert found.to_pylist() == [*map(expected, MOMENTS), None]


@pytest.mark.parametrize("kind", [pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ns")])
def test_a_result_keeps_its_type_where_that_holds_it(kind):
    def typed(*days):
        return pa.array(days, pa.date32()).cast(kind)

    given = typed(date(2020, 1, 31), date(1969, 12, 31))
    assert computed(t.dt.truncate("1mo"), given) == typed(date(2020, 1, 1), date(1969, 12, 1))
    assert computed(t.dt.offset_by("1mo1d"), given) == typed(date(2020, 3, 1), date(1970, 2, 1))
    assert computed(t.dt.truncate("15m"), given) == given
    later = computed(t.dt.offset_by("1ms"), given)
    assert later.to_pylist()[0] == datetime(2020, 1, 31, microsecond=1000)


def test_a_time_of_day_is_cut_into_periods():
    assert computed(t.dt.truncate("15m"), [time(9, 44, 59)]).to_pylist() == [time(9, 30)]


def in_zone(expr, zone, text, device="cpu"):
    """From and to a time with its offset."""
    moment = datetime.fromisoformat(text).astimezone(UTC)
    (found,) = computed(expr, [moment], pa.timestamp("us", zone), device).to_pylist()
    return found.isoformat(" ", "minutes")


@pytest.mark.parametrize(
    ("zone", "expr", "given", "expected"),
    [
        (
            "America/New_York",
            t.dt.truncate("1h"),
            "2020-11-01 01:30-05:00",
            "2020-11-01 01:00-05:00",
        ),
        (
            "America/New_York",
            t.dt.truncate("1h"),
            "2020-11-01 01:30-04:00",
            "2020-11-01 01:00-04:00",
        ),
        (
            "America/New_York",
            t.dt.truncate("1mo"),
            "2020-03-31 23:30-04:00",
            "2020-03-01 00:00-05:00",
        ),
        (
            "America/New_York",
            t.dt.truncate("160m"),
            "2020-03-08 03:10-04:00",
            "2020-03-08 03:00-04:00",
        ),
        (
            "America/New_York",
            t.dt.truncate("160m"),
            "2820-03-08 03:10-04:00",
            "2820-03-08 03:00-04:00",
        ),
        ("America/Havana", t.dt.truncate("1d"), "2020-11-01 09:00-05:00", "2020-11-01 00:00-04:00"),
        ("America/Havana", t.dt.truncate("1d"), "2020-03-08 09:00-04:00", "2020-03-08 01:00-04:00"),
        ("+05:30", t.dt.truncate("1h"), "2020-01-01 09:10+05:30", "2020-01-01 09:00+05:30"),
        ("Europe/Oslo", t.dt.offset_by("1d"), "2020-03-28 12:00+01:00", "2020-03-29 12:00+02:00"),
        ("Europe/Oslo", t.dt.offset_by("24h"), "2020-03-28 12:00+01:00", "2020-03-29 13:00+02:00"),
        ("Europe/Oslo", t.dt.offset_by("1d"), "2020-03-28 02:30+01:00", "2020-03-29 03:30+02:00"),
        ("Europe/Oslo", t.dt.offset_by("-1d"), "2020-03-30 02:30+02:00", "2020-03-29 03:30+02:00"),
        ("Europe/Oslo", t.dt.offset_by("1d"), "2020-10-24 02:30+02:00", "2020-10-25 02:30+02:00"),
        ("Europe/Oslo", t.dt.offset_by("-1d"), "2020-10-26 02:30+01:00", "2020-10-25 02:30+01:00"),
        (
            "UTC",
            t.dt.convert_time_zone("Asia/Tokyo"),
            "2020-01-01 20:00Z",
            "2020-01-02 05:00+09:00",
        ),
        (
            "UTC",
            t.dt.replace_time_zone("Europe/Oslo"),
            "2020-10-25 02:30Z",
            "2020-10-25 02:30+01:00",
        ),
        ("Europe/Oslo", t.dt.replace_time_zone(None), "2020-07-01 10:00Z", "2020-07-01 12:00"),
    ],
    ids=str,
)
@pytest.mark.host_subset("given", one_in=20)
def test_clocks_that_repeat_or_skip(device, zone, expr, given, expected):
    assert in_zone(expr, zone, given, device) == expected


def test_totals_by_month_in_a_zone(device):
    zone = ZoneInfo("America/New_York")
    hours = [datetime(2013, 1, 1, 5, tzinfo=UTC) + timedelta(hours=n) for n in range(24 * 120 - 1)]
    table = ge.table({"t": pa.array(hours, pa.timestamp("s", zone.key))}, device=device)
    query = table.group_by(month=t.dt.truncate("1mo")).agg(n=ge.len()).sort("month")
    starts = [datetime(2013, month, 1, tzinfo=zone) for month in (1, 2, 3, 4)]
    assert query.to_arrow().to_pydict() == {"month": starts, "n": [744, 672, 743, 720]}


def test_an_expression_with_a_zone_and_an_interval_is_pickled():
    expr = t.dt.replace_time_zone("Europe/Oslo").dt.truncate("1d")
    assert computed(pickle.loads(pickle.dumps(expr)), MOMENTS[-4:]) == computed(expr, MOMENTS[-4:])


@pytest.mark.parametrize(
    "parts", [(2021, 2, t), (t, 2, 29), (2021, t, 1), (t * 10**17, 1, 1)], ids=str
)
def test_a_date_that_does_not_exist_raises_unless_its_row_is_null(parts):
    with refused(ValueError, "does not exist"):
        computed(ge.date(*parts), [29])
    assert computed(ge.date(*parts), [None], pa.int64()).to_pylist() == [None]


@pytest.mark.parametrize(
    ("length", "text"), [(timedelta(days=1), "1d"), (timedelta(hours=36, seconds=1), "1d12h1s")]
)
def test_a_timedelta_is_an_interval(length, text):
    before_a_change = pa.array([datetime(2024, 3, 30, 12)], pa.timestamp("us", "Europe/Oslo"))
    for given, written in [
        (t.dt.truncate(length), t.dt.truncate(text)),
        (t.dt.offset_by(length), t.dt.offset_by(text)),
        (t.dt.offset_by(-length), t.dt.offset_by(f"-{text}")),
    ]:
        assert computed(given, before_a_change) == computed(written, before_a_change)


@pytest.mark.parametrize("kind", [pa.timestamp("s"), pa.timestamp("us", "UTC"), pa.duration("s")])
def test_a_literal_that_python_cannot_hold_is_printed(kind):
    rows = ge.table({"t": pa.array([0], kind)}, device="cpu")
    assert f"t < {kind}({2**60})" in rows.filter(t < pa.scalar(2**60, kind)).explain()


def test_a_result_beyond_its_type_raises():
    for expr, tick in ((t.dt.offset_by("1mo"), 2**63 - 2), (t.dt.truncate("1y"), 1 - 2**63)):
        with refused(OverflowError, "overflows timestamp"):
            computed(expr, [tick], pa.timestamp("ns"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: t.dt.truncate("1 fortnight"), ValueError, "not an interval"),
        (lambda: t.dt.offset_by(""), ValueError, "not an interval"),
        (lambda: t.dt.offset_by(3), TypeError, "an interval is a string"),
        (lambda: t.dt.offset_by("9999999y"), ValueError, "1,000,000 years"),
        (lambda: t.dt.truncate("0d"), ValueError, "longer than zero"),
        (lambda: t.dt.truncate("-1h"), ValueError, "longer than zero"),
        (lambda: t.dt.truncate("1mo1d"), ValueError, "mixes months"),
        (lambda: t.dt.epoch("y"), ValueError, "epoch's unit"),
        (lambda: t.dt.convert_time_zone("Mars/Olympus"), ValueError, "is unknown"),
        (lambda: ge.date(t, 13, 1), ValueError, "month is from 1 to 12"),
        (lambda: computed(ge.date(t, 1, 1), [1.5]), TypeError, "are integers"),
        (lambda: computed(t.dt.truncate("7h"), [date.max]), TypeError, "does not hold"),
        (lambda: computed(t.dt.truncate("1d"), [1]), TypeError, "cannot be cut"),
        (lambda: computed(t.dt.convert_time_zone("UTC"), [EPOCH]), TypeError, "has no time zone"),
    ],
)
def test_a_bad_argument_is_refused(call, error, message):
    with refused(error, message):
        call()


@pytest.mark.parametrize(
    ("expr", "kind"),
    [
        (t + None, pa.date32()),
        (None + t, pa.date64()),
        (t + None, pa.timestamp("ms", "Europe/Oslo")),
        (None + t, pa.timestamp("s")),
        (t + None, pa.duration("s")),
        (t * None, pa.duration("ms")),
        (None * t, pa.duration("ns")),
    ],
)
def test_a_bare_null_moves_or_scales_a_time_to_null(expr, kind):
    assert computed(expr, [0, None], kind) == pa.nulls(2, kind)
