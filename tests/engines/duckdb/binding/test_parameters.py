"""`?` and `$name`, which stay values."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest

import gpu_encodings as ge
from gpu_encodings.engines.duckdb.binding import databases
from tests.errors import refused

AWKWARD = "it's'); drop view t; -- \\ ? $1 \0é"


@pytest.mark.parametrize(
    ("query", "params"),
    [
        ("select 'é', ?, k + ?, ? from t where dt > ? limit ?", ["a", 1, None, "1970-01-01", 3]),
        ("select k * $n, $N from t where i > $n and s <> $s", {"n": 100, "s": "a"}),
        ("select $2, id from t where id between $1 and $2 or id = $1 * 50", (3, 5)),
        ("select round(d, ?), d * ?, x + ? from t", [1, Decimal("1.50"), float("nan")]),
        ("select date_part(?, ts) p, count(*) from t group by p", ["month"]),
        ("select id from t where ts > ? + ?", [datetime(1970, 1, 1), timedelta(9)]),
        ("select id from t where ts > ? and dt < ?", [datetime(1970, 1, 9, tzinfo=UTC), date.max]),
        ("select id from t where k in ? and b = ?", [[1, 2], True]),
        ("select id from t where i is not distinct from ? or l > ?", [None, 2**70]),
        ("select '?', id from t /* ? */ where encode(s) = ? -- ?", [b"a"]),
    ],
)
def test_the_answer_is_duckdbs(both, query, params):
    both.check(query, strict=True, params=params)


@pytest.mark.parametrize(
    "query",
    [
        "select id, $s from t where s < $s",
        "select [s, $s] from t order by id limit 9",
        "select concat(s, $s) p, count(*) from t group by p",
        "select id, $s from t positional join o where s < $s",
    ],
    ids=["here", "finished", "for distinct values", "left to DuckDB"],
)
def test_a_string_never_becomes_sql(both, query, monkeypatch):
    given, set_variables = [], databases.set_variables

    def recording(connection, values):
        given.extend(values.values())
        set_variables(connection, values)

    monkeypatch.setattr(databases, "set_variables", recording)
    both.check(query, params={"s": AWKWARD})
    assert set(given) == {AWKWARD}


def test_values_that_python_takes_for_equal_are_not(both):
    for value in (1, True, 1.0, Decimal("1.0"), Decimal("1.00"), 0.0, -0.0):
        both.check("select ?::varchar, ? from o", params=[value, value])


def test_a_list_that_changes_is_read_again(both):
    members = [1]
    for _ in range(2):
        both.check("select id from t where k in ?", params=[members])
        members.append(2)


def test_numpys_numbers_are_taken(both):
    found = ge.sql("select count(*) from t where id < ?", both.tables, params=[np.int16(7)])
    assert found[0].to_pylist() == [7]


def test_no_value_outlives_its_call(both):
    ge.sql("select ? from o", both.tables, params=["secret"])
    assert ge.sql("select getvariable('parameter_0')", both.tables)[0].to_pylist() == [None]


def test_explain_takes_them(both):
    assert "filter i > 7" in ge.explain("select id from t where i > ?", both.tables, [7])


@pytest.mark.parametrize(
    ("query", "params", "error", "message"),
    [
        ("from t where i > ?", None, ValueError, "not provided"),
        ("from t where i > ?", [1, 2], ValueError, "excess"),
        ("from t where i > 0", [1], ValueError, "Expected 0"),
        ("from t where i > $a", {"b": 1}, ValueError, "parameters: b"),
        ("from t where i > $a", {"a": 1, "A": 2}, ValueError, "clash"),
        ("from t where i > ?", [object()], ValueError, "object"),
        ("from t where s = ?", "a", TypeError, "a list for"),
        ("from t where i > $1", {1: 2}, TypeError, "by a string"),
        ("drop view t; select ?", [1], ValueError, "SELECT"),
    ],
)
def test_bad_parameters_are_refused(both, query, params, error, message):
    with refused(error, message):
        ge.sql(query, both.tables, params=params)
