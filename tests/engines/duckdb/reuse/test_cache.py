"""When `ge.sql` reuses a plan, and when it must plan again."""

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.engines.duckdb.binding.session import Session
from tests.engines.duckdb.reference import Both


def test_a_query_repeated_with_another_where_is_planned_for_it(both):
    query = "select k as p, sum(i) from t where {} group by 1 having count(*) > 1"
    for test in ["i > 0", "i > 500 and b", "p > 0", "s ilike 'a'", "i > (select 3)", "i < 0"]:
        both.check(query.format(test))
    for test in ["sum(i) > 0", "missing", "s + 1 > 0", "unnest([true])"]:
        assert not both.check_or_fail(query.format(test))


@pytest.fixture
def calls(monkeypatch):
    """The functions that DuckDB is asked to parse or plan with."""
    asked, call = [], Session._call

    def counting(session, function, argument):
        asked.append(function.partition("(")[0])
        return call(session, function, argument)

    monkeypatch.setattr(Session, "_call", counting)
    return asked


def test_a_repeated_query_asks_duckdb_nothing_and_new_literals_soon_ask_nothing(both, calls):
    query = "select sum(n) as repeated from t join o using (k) where i > {} and s <> '{}'"
    both.check(query.format(0, "a"))
    calls.clear()
    both.check(query.format(0, "a"))
    assert not calls
    both.check(query.format(500, "ab"))
    calls.clear()
    both.check(query.format(-3, "it''s"))
    assert not calls


@pytest.mark.parametrize(
    "query",
    [
        "select i + {} from t",
        "select i as offset, i + {} from t",
        "select i is distinct from k, (select max(n) from o where n > {}) from t",
        "select mode() within group (order by id // 300), count(*) filter (where i > {}) from t",
        "from (select k + {} from o where n > 1)",
        "select '--', {} from o -- where",
    ],
)
def test_a_literal_in_a_results_name_is_not_remembered(both, query):
    for literal in (1, 2):
        both.check(query.format(literal))


def test_a_string_that_names_a_table_is_not_remembered():
    both = Both({"a": pa.table({"k": [1]}), "b": pa.table({"k": [2]})})
    for name in "ab":
        both.check(f"select k from a where k in (select k from '{name}')", strict=True)


@pytest.mark.parametrize(
    "clock", ["current_date", "now()", "CURRENT_TIMESTAMP", "today()", "ago(interval 1 day)"]
)
def test_a_query_that_reads_the_clock_is_planned_each_time(both, calls, clock):
    for _ in range(2):
        both.check(f"select count(*) from t where dt < {clock}::date", strict=True)
    assert calls.count("json_serialize_plan") == 2


def test_the_same_text_over_other_tables_reads_those():
    for n in range(3):
        tables = {"t": ge.table({"a": [n]}, device="cpu")}
        assert ge.sql("select max(a) from t", tables)[0].to_pylist() == [n]


def test_a_wide_table_is_planned_with_whatever_columns_are_named():
    both = Both({"t": pa.table({f"c{i}": [i, 2 * i] for i in range(40)})})
    for query in [
        "select c7 from t",
        "select C39 from t where c1 > 1",
        "from t",
        "select c7 from t",
    ]:
        both.check(query, strict=True)
    both.check("select median(c30) from t where c2 > 2")
    with pytest.raises(ge.Error, match='"c38"'):
        ge.sql("select c38x from t", both.tables)
