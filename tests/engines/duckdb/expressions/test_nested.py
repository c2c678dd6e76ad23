"""Lists and tuples that a query writes out run on the device, with DuckDB's meaning."""

from datetime import date
from decimal import Decimal

import pytest


@pytest.mark.parametrize(
    ("column", "members"),
    [
        *(("k", each) for each in ([1, 2, 2], [1, None], [300], [0.5, 1.0])),
        ("s", ["a", "it's", ""]),
        ("d", [Decimal("1.5"), Decimal("-20.25")]),
        ("dt", [date(1970, 1, day) for day in range(1, 30)]),
    ],
)
def test_a_list_is_a_subquery(both, column, members):
    both.check(f"select id from t where {column} = any(?)", strict=True, params=[members])
    query = f"select count(*), {column} not in (select unnest(?)) from t group by 2"
    both.check(query, strict=True, params=[members])


@pytest.mark.parametrize("members", ["[3, 1]", "[3, 2]", "[2, 0]", "[]::int[]", "null::int[]"])
def test_a_list_has_its_rows_in_order(both, members):
    both.check(f"select unnest({members})", strict=True, ordered=True)
    both.check(f"select id from t where k > all({members})", strict=True)


@pytest.mark.parametrize(
    "test",
    [
        *(f"(k, s) {op} ((1, 'a'), (2, null), (null, 'ab'))" for op in ("in", "not in")),
        *(f"(k, s) {op} (h % 3, v)" for op in ("=", "<>")),
        *(f"(k, b) in ((1, true), ({number}, false))" for number in (2, 3, 0, 300, 1.0)),
        "(x, dt > date '1970-06-01') in ((0.0, true), ('nan'::double, false))",
        "(k, upper(s)) in ((1, 'A'), (h, v))",
    ],
)
def test_nulls_are_equal_within_tuples(both, test):
    both.check(f"select id from t where {test}", strict=True)
    both.check(f"select {test}, count(*) from t group by 1", strict=True)


@pytest.mark.parametrize("test", ["(k, s) in ((1, 'a'), null)", "(k, i) > (1, 5)"])
def test_other_tests_of_tuples_are_duckdbs(both, test):
    both.check(f"select {test}, count(*) from t group by 1")


@pytest.mark.parametrize(
    "query",
    [
        "select count(distinct (k, s)), count(distinct (x, b)), sum(i) from t",
        "select k, count(distinct (s, b)) filter (where i > 0), max(s) from t group by k",
        "select count(distinct (k, s)) from t where id < 0",
        "select n, (select count(distinct (s, b)) from t where t.k = o.k) from o",
    ],
)
def test_distinct_tuples_are_counted(both, query):
    both.check(query, strict=True)
