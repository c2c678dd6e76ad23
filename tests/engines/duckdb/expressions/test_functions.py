"""Functions that have kernels give DuckDB's values, to the last bit."""

import random
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.engines.duckdb.binding import databases
from tests.engines.duckdb.reference import Both

ROWS = 400
_FLOATS = [0.0, -0.0, 0.5, -0.5, 2.5, -3.5, 1.005, 0.285, 1e15 + 0.5, 1e30, -1e-30, 2.675, 15.0]
_FLOATS += [0.49999999999999994, float("nan"), float("inf"), -float("inf")]
_LETTERS = "aAb %_\tékK\u212aİiß€😀\u3000"
_DAY = 86_400_000_000


@cache
def rows():
    draw = random.Random(0)

    def column(kind, make):
        return pa.array([None if draw.random() < 0.05 else make() for _ in range(ROWS)], kind)

    def between(low, high):
        return lambda: draw.randint(low, high)

    def day():
        return draw.choice([draw.randint(-800, 800), draw.randint(-800_000, 800_000), 11016, 18292])

    def micros():
        return day() * _DAY + draw.choice([0, -1, 500, -500, draw.randrange(_DAY)])

    def nanoseconds():
        return draw.randint(-800, 800) * _DAY * 1000 + draw.choice([-1, 500, -500, 10**13 + 1500])

    def text(letters):
        return lambda: "".join(draw.choices(letters, k=draw.randrange(7)))

    return pa.table(
        {
            "id": range(ROWS),
            "i": column(pa.int32(), between(-9, 9)),
            "j": column(pa.int32(), between(-9, 9)),
            "l": column(pa.int64(), lambda: draw.randint(-(2**50), 2**50) // 5 * 5),
            "d": column(pa.decimal128(9, 3), lambda: Decimal(draw.randint(-999, 999) * 25) / 1000),
            "z": column(pa.decimal128(30, 10), lambda: Decimal(draw.getrandbits(80)).scaleb(-10)),
            "x": column(pa.float64(), lambda: draw.choice([*_FLOATS, draw.uniform(-99, 99)])),
            "y": column(pa.float64(), lambda: draw.randint(-99999, 99999) / 2000),
            "f": column(pa.float32(), lambda: draw.choice([*_FLOATS, draw.uniform(-99, 99)])),
            "s": column(pa.string(), text(_LETTERS)),
            "a": column(pa.string(), text("abK ")),
            "dt": column(pa.date32(), day),
            "du": column(pa.date32(), day),
            "ts": column(pa.timestamp("us"), micros),
            "tu": column(pa.timestamp("us"), micros),
            "tn": column(pa.timestamp("ns"), nanoseconds),
            "zn": column(pa.timestamp("ns", "UTC"), nanoseconds),
            "tm": column(pa.timestamp("ms"), lambda: micros() // 1000),
            "tz": column(pa.timestamp("us", "Asia/Tokyo"), micros),
        }
    )


def each(form, *choices):
    return [form.format(choice) for choice in choices]


UNITS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "milliseconds"]
PARTS = ["year", "isoyear", "quarter", "month", "week", "day", "doy", "dow", "isodow", "hour"]
PARTS += ["minute", "second", "millisecond", "microsecond"]
INTERVALS = ["1 month", "(-13) month", "2 year", "3 day", "90 minute", "(i) day", "(i) month"]
INTERVALS += ["(i) hour", "(i) week", "(i) second", "(i) year"]
FAMILIES = {
    "rounding": [
        *(f"{f}({x})" for f in ("round", "floor", "ceil", "trunc") for x in "dzxfl"),
        *(f"{f}({x}, {n})" for f in ("round", "trunc") for x in "dzxyfl" for n in (2, 12, -1)),
        *(f"round_even({x}, {n})" for x in "dxyfl" for n in (0, 2, -1)),
        *each("y::decimal({})", "9, 2", "9, 3", "4, 0", "18, 12", "38, 20"),
        *each("y::float::decimal({})", "9, 2", "9, 3", "18, 12"),
    ],
    "numbers": [
        *each("{}(x)", "sqrt", "sign", "isnan", "isinf", "isfinite", "radians", "degrees"),
        *("sign(d)", "sign(i)", "x % y", "y % i", "f % f", "x // (i + 0.5)", "try_cast(l as int)"),
        *("least(i, j)", "greatest(i, d, 2)", "greatest(x, y)", "least(x, null)", "least(s, a)"),
        *("greatest(dt, ts)", "least(i > 0, j > 0)", "nullif(i, j)", "ifnull(i, d)"),
    ],
    "parts": [f"extract({part} from {x})" for part in PARTS for x in ("dt", "ts", "tz", "zn")],
    "periods": [
        *(f"date_trunc('{unit}', {x})" for unit in UNITS for x in ("dt", "ts", "tz", "tn", "zn")),
        *(f"date_diff('{unit}', {x})" for unit in UNITS for x in ("dt, du", "ts, tu")),
        *(f"date_sub('{unit}', ts, tu)" for unit in UNITS[3:]),
        *each("date_diff('{}', tz, ts::timestamptz)", "year", "month", "day", "hour"),
        *each("time_bucket(interval '{}', ts)", "15 minute", "7 hour", "7 day", "3 month"),
        *each("time_bucket(interval '{}', dt)", "7 hour", "2 day", "5 year"),
    ],
    "offsets": [
        *(
            f"{x} {op} interval {n}"
            for x in ("dt", "ts", "tz", "zn")
            for op in "+-"
            for n in INTERVALS
        ),
        *("ts - interval '2 month 1 day -2 hour'", "interval 1 month + dt", "dt + i", "dt - du"),
        *("dt + i * interval '1 month 2 day'", "last_day(dt)", "last_day(ts)", "last_day(tz)"),
    ],
    "conversions": [
        *("make_date(i * 400, abs(j) + 1, 28)", "make_timestamp(2000 + i, 2, 28, abs(j), 5, 0)"),
        *each("epoch({})", "dt", "ts", "ts - tu"),
        *each("epoch_ms({})", "dt", "ts", "l // 1000"),
        *each("{} at time zone 'Asia/Tokyo'", "zn", "tn"),
        *each("date_diff('{}', zn, zn + interval (i) second)", "day", "second", "millisecond"),
        *("epoch_us(ts)", "epoch_us(tz)", "make_timestamp(l)", "to_timestamp(y)"),
        *(
            "to_timestamp(l / 1e6)",
            "zn::date",
            "zn::timestamp",
            "zn::timestamptz",
            "tn::timestamp_ms",
        ),
        *(f"{x}::{kind}" for x in ("tn", "tm", "tz") for kind in ("date", "timestamp")),
        *("ts::timestamp_ms", "ts::time"),
    ],
    "text": [
        *each("{}(s)", "strlen", "length", "trim", "ltrim", "rtrim"),
        *each("{}(s, 'a€ ')", "trim", "ltrim", "rtrim"),
        *(f"substring({x}, {at})" for x in "sa" for at in ("i", "i, j", "2, j", "i, -2", "i, 3")),
        *(f"{f}({x}, {n})" for f in ("left", "right") for x in "sa" for n in ("i", 2, 0, -2)),
        *each("s ilike '{}'", "%k%", "i%", "_É%", "%ẞ_", "%a%b%", "%A________b%", ""),
        *(
            "s not ilike '%K'",
            "lower(s) like '%k%'",
            "lower(s) like 'a_%'",
            "suffix(lower(s), 'é')",
        ),
    ],
}


def assert_same(both, expressions):
    """Rows are compared as text, since Python has no such years, and to tell -0.0 from 0.0."""
    query = f"select id, {', '.join(expressions)} from t"
    expected, found = both.connection.sql(query).to_arrow_table(), ge.sql(query, both.tables)
    assert both.explain(query).splitlines()[-1] == "DuckDB runs nothing"
    assert found.schema == expected.schema
    ours, theirs = (each.sort_by("id").columns[1:] for each in (found, expected))
    for text, a, b in zip(expressions, ours, theirs, strict=True):
        assert _listed(a) == _listed(b), text


def _listed(column):
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return list(map(repr, column.to_pylist()))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_function_gives_duckdbs_values(family):
    assert_same(Both({"t": rows()}), FAMILIES[family])


@pytest.mark.parametrize("places", [1, 2, 7, 18, -1, -3])
def test_floats_at_and_beside_ties_round_as_in_duckdb(places):
    draw = np.random.default_rng(0)
    whole = np.concatenate([draw.integers(-(2**bits), 2**bits, 300) for bits in (2, 20, 52, 55)])
    ties = (whole + 0.5) / 10.0**places
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    both = Both({"t": pa.table({"id": range(len(x)), "x": x})})
    assert_same(both, each(f"{{}}(x, {places})", "round", "round_even", "trunc"))


def test_kernels_give_them_too(kernel_device):
    draw = random.Random(1)
    chosen = [draw.choice(each) for each in FAMILIES.values()]
    assert_same(Both({"t": rows()}, kernel_device), [*chosen, "substring(s, i, j)", "round(y, 2)"])


def test_a_total_by_month_has_dense_groups():
    year = pa.array(range(1356998400, 1388534400, 86400), pa.timestamp("s")).cast("timestamp[ns]")
    both = Both({"t": pa.table({"ts": year})})
    query = "select date_trunc('month', ts), count(*) from t group by 1"
    both.check(query, strict=True)
    assert int(re.search(r"up to ([\d,]+) dense keys", both.explain(query))[1]) < 500


def test_powers_and_logarithms_are_the_c_librarys_on_the_cpu():
    calls = [
        "exp(x)",
        "exp(y)",
        "ln(x)",
        "ln(y)",
        "log2(y)",
        "x ** y",
        "pow(y, i)",
        "y ^ 2",
        "2 ^ x",
    ]
    assert_same(Both({"t": rows()}), calls)


@pytest.fixture
def in_zone():
    """Sets the zone that DuckDB would take from the machine."""
    shared = databases.shared()

    def set_zone(name):
        for database in (shared.binder, shared._runner):
            database.execute("SET GLOBAL TimeZone = ?", [name]).fetchall()

    ((own,),) = duckdb.connect().sql("select current_setting('TimeZone')").fetchall()
    yield set_zone
    set_zone(own)


@pytest.mark.parametrize(
    ("zone", "changes"),
    [
        ("America/New_York", ["2020-03-08", "2020-11-01", "1883-11-18", "2620-03-12"]),
        ("America/Sao_Paulo", ["2018-02-18", "2018-11-04"]),  # At midnight.
        ("America/Havana", ["2020-03-08", "2020-11-01"]),
        ("Australia/Lord_Howe", ["2020-04-04", "2020-10-03"]),  # By half an hour.
        ("Pacific/Apia", ["2011-12-30"]),  # By a day.
    ],
)
def test_functions_in_a_zone_around_its_changes(in_zone, zone, changes):
    starts = [datetime.fromisoformat(each).replace(tzinfo=UTC) for each in changes]
    days = [start + timedelta(shift) for start in starts for shift in (-31, -29, -1, 0, 1, 30)]
    instants = [day + timedelta(minutes=25 * n, seconds=7) for day in days for n in range(58)]
    tz = pa.array(instants, pa.timestamp("us", "UTC"))
    in_range = [each if each.year < 2262 else None for each in instants]
    zn = pa.array(in_range, pa.timestamp("ns", "UTC"))
    both = Both(
        {
            "t": pa.table(
                {"id": range(len(tz)), "tz": tz, "zn": zn, "ts": tz.cast(pa.timestamp("us"))}
            )
        }
    )
    both.connection.execute("SET TimeZone = ?", [zone]).fetchall()
    in_zone(zone)
    assert_same(
        both,
        [
            *each("extract({} from tz)", *PARTS),
            *each("date_trunc('{}', tz)", *UNITS),
            *("hour(zn)", "zn::date", "date_trunc('hour', zn)", "date_trunc('day', zn)"),
            *each("zn + interval 1 {}", "month", "day"),
            *(f"tz {op} interval 1 {unit}" for op in "+-" for unit in ("month", "day", "hour")),
            *("tz::date", "tz::timestamp", "ts::timestamptz", "ts::date::timestamptz"),
            *each(f"{{}} at time zone '{zone}'", "tz", "ts"),
        ],
    )


def test_zoned_timestamps_come_in_duckdbs_zone(in_zone):
    kinds = {"s": "UTC", "ms": "Asia/Tokyo", "us": "+02:00", "ns": "America/Havana"}
    columns = {unit: pa.array([0, None], pa.timestamp(unit, zone)) for unit, zone in kinds.items()}
    both = Both({"t": pa.table({"id": [0, 1], **columns})})
    both.connection.execute("SET TimeZone = 'America/Lima'").fetchall()
    in_zone("America/Lima")
    assert_same(both, [*kinds, "null::timestamptz", "timestamptz '2020-01-01 00:00'"])
    found = both.check("select max(ms), min(ns) from t", strict=True)
    assert found.schema.types == [pa.timestamp(unit, "America/Lima") for unit in ("us", "ns")]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        *[("substring(p, 9, 3)", ""), ("substring(p, -6, 3)", "p"), ("substring(p, 0, 2)", "p")],
        *[("substring(p, 3, -2)", "pi"), ("substring(p, n, -2)", "pi"), ("length(s)", 131)],
        *[("substring(s, 128, 3)", "é€😀"), ("strlen(s)", 137), ("upper(g)", "ẞΟΣ")],
        ("lower(g)", "ßοσ"),
    ],
)
def test_slices_lengths_and_cases_of_text(call, expected):
    table = ge.table(
        {"p": ["pine"], "s": ["a" * 127 + "é€😀z"], "g": ["ßΟΣ"], "n": [3]}, device="cpu"
    )
    query = f"select max({call}) from t"
    assert ge.sql(query, {"t": table}, strict=True)[0].to_pylist() == [expected]


@pytest.mark.parametrize(
    "test", ["s ilike '%ɤ%'", "lower(s) like '%K%'", "contains(lower(s), '_')"]
)
def test_a_pattern_that_ilike_would_change_keeps_its_meaning(test):
    both = Both({"t": pa.table({"s": ["\ua7cb", "ɤ", "k", "K", "_"]})})
    both.check(f"select s from t where {test}", strict=True)


@pytest.mark.parametrize(
    "call",
    [
        *("make_date(2021, 2, n + 28)", "round((n * 127)::tinyint, -1)"),
        *("substring('a', n * 5000000000, 1)", "make_date(n, 1, 1) + interval 300000 year"),
        "make_date(n, 1, 1)::timestamp at time zone 'Mars/Olympus'",
    ],
)
def test_what_duckdb_refuses_is_an_error(call):
    both = Both({"t": pa.table({"n": [1]})})
    assert not both.check_or_fail(f"select max({call}) from t")
