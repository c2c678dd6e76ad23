"""One plan for statements that differ only in the values that they compare with."""

import gc
import random
import weakref
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.engines.duckdb.binding.session import Session
from gpu_encodings.engines.duckdb.reuse import cache, slot_values, templates
from gpu_encodings.plan.literals import literal
from tests.engines.duckdb import data
from tests.engines.duckdb.reference import Both

INTEGERS = ["0", "1", "3", "-2", "127", "128", "-129", "500", "70000", "2147483648", "-2147483648"]
DECIMALS = ["0.5", "1.5", "0.1", "2.5", "-2.5", "12.25", "99.99", "00.10", "1.", "1e1"]
TEXTS = ["''", "'a'", "'A'", "'it''s'", "'日本'", "'1'", "'0.15'", "'a%'", "'%b'", "'_'", "'-- ?'"]
DATES = ["'1970-01-01'", "'1970-02-28'", "'1969-12-31 12:00'", "'1970-02-30'", "'infinity'"]


@pytest.fixture
def plans(monkeypatch):
    """The texts that DuckDB is asked to plan."""
    cache.forget()
    asked, plan = [], Session.plan
    monkeypatch.setattr(
        Session, "plan", lambda s, text, *a, **k: asked.append(text) or plan(s, text, *a, **k)
    )
    return asked


@pytest.mark.parametrize(
    ("query", "values"),
    [
        ("select id from t where i > {}", ["1", "-20", "500", "0"]),
        ("select id from t where k = {0} or h between -5 and {0}", ["1", "2", "300", "0"]),
        ("select id from t where d between {0} - 1.5 and {0} + 1.5", ["0.5", "1.7", "9.9", "3.0"]),
        ("select id from t where x <= {} and f <> 0.1", ["0.5", "1.5", "2.5", "0.0"]),
        ("select id from t where s not in ({}, 'ab')", ["'a'", "''", "'it''s'", "'é'"]),
        ("select id from t where v like {}", ["'%a%'", "'%b'", "'a_b'", "'%本%'"]),
        ("select id from t where dt < {}", ["'1970-01-01'", "'1971-02-03'", "'1970-7-1'"]),
        ("select id from t where ts < {}", ["'1970-01-01'", "'1970-01-05 03:00'", "'1969-12-9'"]),
        ("select id from t where dt < date '1970-01-31' + interval {} month", ["1", "'2'", "13"]),
        ("select sum(n) from t join o on t.k = o.k and i > n * 9 and i < {}", ["200", "9", "900"]),
        ("select n from o where k in (select k from t where i > {})", ["900", "990", "999"]),
        ("select k from t group by k having sum(i) > {}", ["0", "900", "-900"]),
        ("select i > {0} p, count(*) from t group by i > {0}", ["0", "900", "-900"]),
        ("select id from t qualify rank() over (order by i) <= {}", ["1", "2", "90"]),
        ("select md5(s) from t where i > {}", ["0", "900", "-900"]),
        ("select count(*) from t where md5(s) > {}", ["'1'", "'9'", "'c'"]),
    ],
)
def test_from_the_third_statement_duckdb_plans_nothing(both, plans, query, values):
    for number, value in enumerate(values):
        plans.clear()
        both.check(query.format(value))
        assert number < 2 or not plans


def test_a_shared_plan_is_explained_as_it_runs(both, plans):
    query = """select count(a.n), max(b.n) from t
        left join o a on t.k = a.k left join o b on t.h = b.k where i > {}"""
    first, _, third = (both.explain(query.format(value)) for value in (111, 222, 333))
    assert third == first.replace("111", "333")
    plans.clear()
    both.check(query.format(333), strict=True)
    assert not plans


@pytest.mark.parametrize(
    "values",
    [[1, 500, -3], [0.5, 1.5, float("nan")], [Decimal("1.5"), Decimal("7.2"), Decimal("-2.1")]],
)
def test_parameters_share_a_plan_too(both, plans, values):
    for value in values:
        both.check("select i + ? as p from t where y < ? and dt > ?", params=[7, value, date.min])
        both.check_or_fail("select id from t where ts > $a", params={"a": value})
        plans.clear()
        both.check("select id from t where y < $V or d = $v", params={"v": value})
    assert not plans


@pytest.mark.parametrize(
    ("query", "values"),
    [
        ("select i > {} from t", INTEGERS),
        ("select p::varchar from (select i > {} from t) p", INTEGERS),
        ("select id from t where 5 < {}", INTEGERS),
        ("select id from t where i > {} // 2 order by 1 limit 3", INTEGERS),
        ("select id from t where k + 1 > {} + k", ["1", "2", "3", "126"]),
        ("select id from t where k in (1, {})", ["'1'", "'2'", "'3'", "'300'"]),
        ("select id from t where lower(s) like {}", TEXTS),
        ("select id from t where s collate nocase = {}", TEXTS),
        ("select id from t where s like {} escape 'a'", ["'%b'", "'a%%'", "'%a%%'", "'%a'"]),
        ("select round(d, precision => {}) p from t", ["0", "1", "2"]),
        ("select id from t where i >> {0} = {0} -- > 5", ["0", "1", "2"]),
        ("select id from t where i < 900-{}", ["1", "2", "3", "-500"]),
        ("select id from t where i!={}", ["1", "2", "3", "-4", "٣"]),
        ("pivot o on k in ({}) using sum(n)", ["0", "1", "9"]),
        ("select id from t where dt < date {} + interval 1 day", DATES),
        ("select id from t where dt < current_date - interval {} year", ["1", "56", "57"]),
        ("select id from t where s = $${}$$ or s = e'\\' > 1'", ["a", "A", "ab"]),
    ],
)
def test_a_literal_that_may_change_the_plan_still_does(both, plans, query, values):
    for value in values:
        both.check_or_fail(query.format(value))


def test_a_plan_that_would_filter_fewer_scans_is_not_shared(both, plans):
    for value in range(3):
        lines = both.explain(f"select sum(n) from t join o on t.k = o.k where o.k > {value}")
        assert lines.count(f"> {value}") == 2


def test_a_condition_that_is_too_deep_to_share_is_planned_each_time(both, plans):
    for value in range(3):
        tests = " or ".join(f"i + {number} = {value}" for number in range(400))
        both.check(f"select count(*) from t where {tests}", strict=True)


def test_a_fault_that_the_literal_would_avoid_is_not_met(plans):
    both = Both({"t": pa.table({"k": pa.array([1, 2**31 - 1], pa.int32())})})
    for value in range(4):
        both.check(f"select k from t where k + 1 > {value}", strict=True)


@pytest.mark.parametrize("seed", range(3))
def test_random_comparisons_agree_with_duckdb(both, plans, seed):
    draw = random.Random(seed)
    forms = ["{c} > {0}", "{c}={0}", "{c} between {0} and {1}", "{c} in ({0}, {1})", "{c}<{0}-{1}"]
    for _ in range(12):
        column = draw.choice(both.tables["t"].columns)
        usual = DATES if column in ("dt", "ts") else TEXTS if column in "sv" else INTEGERS
        values = draw.choice([usual, usual, DECIMALS, TEXTS, [f"date {d}" for d in DATES]])
        form = draw.choice(forms)
        for _ in range(6):
            test = form.format(*draw.sample(values, 2), c=column)
            both.check_or_fail(f"select count(*), sum(id) from t where {test}")


def test_constants_that_are_worked_out_here_are_duckdbs(plans, monkeypatch):
    checked, values = [], slot_values.values

    def both_ways(given, slots):
        ours = values(given, slots)
        theirs = values([replace(each, shortcut=None) for each in given], slots)
        assert [_number(each) for each in ours] == [_number(each) for each in theirs], slots
        checked.extend(each for each in given if each.shortcut)
        return ours

    monkeypatch.setattr(templates, "values", both_ways)
    draw, tables = random.Random(0), {"t": ge.table(data.mixed(3), device="cpu")}
    for _ in range(150):
        year, month = draw.choice([1, 1582, 1900, 2000, 2023, 9998]), draw.randint(1, 12)
        day = date(year, month, 28) + timedelta(draw.randint(0, 3))
        sign, unit = draw.choice("+-"), draw.choice(["day", "week", "month", "year"])
        number = f"{draw.randint(10, 99)}.5 {draw.choice('+-*')} {draw.randint(1, 9)}.25"
        test = f"dt < date '{day}' {sign} interval {draw.randint(0, 30)} {unit}"
        ge.sql(f"select count(*) from t where {draw.choice([test, test, f'd < {number}'])}", tables)
    assert len(checked) > 120


def _number(value):
    found = literal(value)
    return found.value * found.logical.unit


def test_nanoseconds_and_zones_are_kept(plans):
    counts = pa.array([1, 999, 1000, 1001], pa.timestamp("ns"))
    zoned = pa.array([datetime(1970, 1, day) for day in range(1, 5)], pa.timestamp("us", "UTC"))
    both = Both({"t": pa.table({"n": counts, "z": zoned})})
    for day, fraction in [(1, "000000999"), (2, "000000001"), (3, "000001001")]:
        plans.clear()
        test = f"n >= '1970-01-01 00:00:00.{fraction}' or z < '1970-01-0{day} 01:00:00+01'"
        both.check(f"select count(*) from t where {test}", strict=True)
    assert not plans


def test_files_share_a_plan_and_no_table_is_kept_alive(plans, tmp_path):
    pq.write_table(pa.table({"a": range(9)}), tmp_path / "t.parquet", row_group_size=3)
    for make in (ge.scan, ge.read):
        table = make(tmp_path / "t.parquet", device="cpu")
        for low in (0, 7, 2):
            plans.clear()
            found = ge.sql(f"select count(*) from t where a > {low}", {"t": table})
            assert found[0].to_pylist() == [8 - low]
        assert not plans
        rows = weakref.ref(table._plan.table)
        del table
        gc.collect()
        assert rows() is None
