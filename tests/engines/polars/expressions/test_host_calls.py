"""Functions that Polars computes once for each distinct value."""

import math
import random
from datetime import datetime, time, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.core import errors
from gpu_encodings.engines.polars import Engine, scan
from gpu_encodings.engines.polars.expressions import host_calls
from gpu_encodings.execution.loading import reloading

STRICT = Engine(strict=True)
s, t, x, i, u, row = map(pl.col, ["s", "t", "x", "i", "u", "row"])


def drawn(rows=60, seed=0):
    draw = random.Random(seed)
    choices = {
        "s": ["a,b", "2001-02-03", "", "éA ß", "12", " ff ", "ΟΣ", '{"a": 1}'],
        "t": [datetime(2020, 1, 31, 5) + timedelta(17.3 * n) for n in range(9)],
        "x": [0.5, 0.0, -0.0, 2.5, -7.25, math.nan, math.inf],
        "i": [1, 2, 3, 12],
        "u": [timedelta(3, 5), timedelta(-1, 7)],
    }
    columns = {name: draw.choices([*values, None], k=rows) for name, values in choices.items()}
    return pl.DataFrame(columns).with_row_index("row")


OWN = drawn()
FUNCTIONS = [
    *(s.str.contains("^a+|[0-9]$"), s.str.contains_any(["a", "F"], ascii_case_insensitive=True)),
    *(s.str.count_matches("[a-f]"), s.str.extract("(.),(.)", 2), s.str.find("b")),
    *(s.str.extract_all("[a-z]").list.len(), s.str.split(",").list.last(), s.str.tail(i)),
    *(s.str.split_exact(",", 1).struct[1], s.str.json_path_match("$.a"), s.str.normalize("NFD")),
    *(s.str.pad_start(5, "x"), s.str.zfill(4), s.str.reverse(), s.str.to_titlecase()),
    *(s.str.replace("f", "g", n=2, literal=True), s.str.replace_all("(.)", "$1$1")),
    *(s.str.replace_many(["a", "f"], ["1", "2"]), s.str.strip_prefix("a"), s.str.encode("hex")),
    *(s.str.to_date("%Y-%m-%d", strict=False).dt.year(), s.str.to_integer(base=16, strict=False)),
    *(s.cast(pl.Int32, strict=False), x.cast(pl.String), pl.format("é{}-{}", s, i), s + "!"),
    pl.concat_str(s, i, separator="-", ignore_nulls=True),
    *(s.replace({"12": "b"}), s.replace_strict({"": 1}, default=0), s.hash(3)),
    *(t.dt.strftime("%b %Y"), t.dt.round("1d"), t.dt.month_end(), t.dt.iso_year()),
    *(t.dt.replace_time_zone("Europe/Oslo").dt.convert_time_zone("Asia/Tokyo"), t.dt.epoch("s")),
    *(t.dt.date().dt.combine(time(1)), u.dt.total_hours(), pl.duration(days=i), pl.date(i, i, 1)),
    *(
        x.sin(),
        pl.arctan2(x, pl.lit(-1.0)),
        x.round_sig_figs(2),
        x.sign(),
        x.clip(upper_bound=2),
        x % 2,
    ),
    *(i.bitwise_count_ones(), i & 6, pl.mean_horizontal(i, x)),
]


@pytest.fixture(scope="module")
def frame():
    return scan(ge.table(OWN, device="cpu"))


def check(frame, query):
    found = query(frame).collect(engine=STRICT)
    assert_frame_equal(found, query(OWN.lazy()).collect(), check_exact=True)


@pytest.mark.parametrize("value", FUNCTIONS, ids=str)
def test_the_work_above_a_function_stays_here(frame, value):
    check(frame, lambda f: f.group_by(row).agg(value.min().alias("p")).sort(row))


@pytest.mark.parametrize(
    "query",
    [
        lambda f: f.filter(s.str.contains("^[a1]"), i > 1),
        lambda f: f.group_by(s.str.reverse(), maintain_order=True).agg(i.sum()),
        lambda f: f.group_by(s).agg(i.sum().cast(pl.String).str.reverse()).sort("i", s),
        lambda f: f.with_columns(s.str.reverse()).sort(s, row).head(7),
        lambda f: f.join(f.head(3), left_on=s.str.reverse(), right_on=s).select(pl.len()),
        lambda f: f.filter(s == "12").select(s.cast(pl.Int8).sum()),
        lambda f: f.filter(row == 0).select((x.sin() / i.sin()).sum()),
        lambda f: f.filter(row > 99).select(s.str.reverse().max()),
    ],
)
def test_steps_around_a_function(frame, query):
    check(frame, query)


def test_a_column_is_computed_once_for_all_its_readers(frame, monkeypatch):
    seen, call = [], host_calls._Select.__call__
    monkeypatch.setattr(
        host_calls._Select, "__call__", lambda f, args: call(f, seen.append(len(args[0])) or args)
    )
    check(frame, lambda f: f.with_columns(p=s.str.escape_regex()).sort("p", row))
    assert seen == [OWN["s"].n_unique()]


def test_polars_computes_functions_of_the_final_rows_itself(frame):
    lines = STRICT.explain(frame.sort(row).head(3).select(s.str.reverse()))
    assert "Polars runs expressions for 's'" in lines
    assert "distinct value" not in lines


def test_values_that_do_not_fit_on_the_device_are_left_to_polars(frame, monkeypatch):
    def full(*_):
        raise errors.OutOfMemoryError("the device is full")

    monkeypatch.setattr(reloading, "from_arrow", full)
    with pytest.warns(RuntimeWarning, match="the device is full"):
        found = frame.select(s.str.zfill(9).max()).collect(engine=Engine())
    assert_frame_equal(found, OWN.select(s.str.zfill(9).max()))


def test_an_error_is_polars_own(frame):
    with pytest.raises(pl.exceptions.InvalidOperationError, match="failed in column 's'"):
        frame.select(s.cast(pl.Int8).sum()).collect(engine=STRICT)


@pytest.mark.parametrize(
    "value",
    [s.str.to_date(strict=False), t.dt.replace(day=1), i.shuffle(1), i.map_elements(abs, pl.Int64)],
    ids=["a format from the first row", "not shown", "other rows", "Python"],
)
def test_what_may_not_be_a_function_of_one_row_is_left_to_polars(frame, value):
    with pytest.raises(NotImplementedError, match="cannot be pushed down"):
        frame.select(value.max()).collect(engine=STRICT)
