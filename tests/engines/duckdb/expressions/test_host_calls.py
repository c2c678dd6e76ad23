"""Functions that DuckDB computes once for each distinct value."""

import math
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.core import errors
from gpu_encodings.engines.duckdb.expressions import host_calls
from gpu_encodings.execution.loading import reloading
from tests.engines.duckdb.reference import Both

ASKED = "DuckDB runs only functions of distinct values"
COLUMNS = {
    "TINYINT": "k",
    "SMALLINT": "h",
    "INTEGER": "k::int",
    "BIGINT": "k::bigint",
    "UBIGINT": "u",
    "HUGEINT": "k::hugeint",
    "DECIMAL": "d",
    "FLOAT": "f",
    "DOUBLE": "x",
    "BOOLEAN": "b",
    "VARCHAR": "s",
    "BLOB": "encode(v)",
    "DATE": "dt",
    "TIMESTAMP": "ts",
    "TIME": "ts::time",
    "TIMESTAMP WITH TIME ZONE": "ts::timestamptz",
    "INTERVAL": "to_days(k)",
    "VARCHAR[]": "[s, v]",
}


@pytest.mark.parametrize(
    "query",
    [
        "select s, count(*) from t group by s having md5(max(v)) > '5' and count(*) > 20",
        "select distinct reverse(s), n from t join o using (k)",
        "select regexp_replace(v, '(.)(.)', '\\2\\1') p, min(v), sum(i) from t group by p",
        "select id from t where s similar to '[ab].*' and i > 0",
        "select id from t where s like 'a!%b' escape '!' or levenshtein(s, v) = 2",
        "select id from t where try_cast(i::varchar || s as tinyint) is null",
        "select strftime(ts, '%Y-%m %a') p, count(*) from t group by p",
        "select count(*) from (select md5(s) p from t) where p < '8'",
        "select a.id, b.id from t a join t b on reverse(a.s) = b.v and a.i > 950 and b.h < 0",
        "select id, p from o left join (select k, id, concat(s, '!') p from t) using (k)",
        "select id from t left join o using (k) where concat(n, s) in ('a', '10a', '')",
        "select id from t where exists (from o where concat(o.k, t.s) = concat(t.k, 'a'))",
        "select string_split(s, '%')[1] p, sum(len(string_split(v, ''))) from t group by p",
        "select sum(epoch(ts - dt::timestamp)::bigint), max(bit_count(l)) from t",
        "select k from t group by k having sum(l)::varchar like '-%'",
        "select count(*) filter (jaccard(s, v) > 0.4) from t where s <> '' and v <> ''",
        "pivot o on k in (0, 1) using sum(n)",
    ],
)
def test_the_work_above_a_function_stays_here(both, query):
    both.check(query, strict=True)
    assert both.explain(query).endswith(ASKED)


@pytest.mark.parametrize(
    "value",
    [
        r"regexp_replace(s, '^a(.)b$', '\1')",
        r"regexp_replace(s, '^(A).*$', '\1', 'i')",
        "regexp_replace(s, '.', 'x', 'g')",
        "regexp_extract(s, '(a)(.)', 2)",
        "regexp_extract(s, '(a)(.)', ['p', 'q']).q",
        "regexp_matches(s, '^A', 'i')",
        "regexp_matches(s, 'a.b', 'l')",
        "regexp_full_match(s, 'a.*')",
        "strftime('%d', ts)",
        "try_strptime(k::varchar, ['%Y', '%d'])",
        "printf('%5.1f %s', x, s)",
        "format('{:>4}', i)",
        "s glob 'a*'",
        "list_sort([s, v], 'desc')[1]",
        "list_aggregate([k, h], 'sum')",
        "date_part(['year', 'doy'], dt).doy",
        "{'p': s, 'q': k}",
        "map([1], [s])[k]",
        "ceil(d)::varchar || round(d, -1) || trunc(w, 1)",
        "md5(s collate nocase) || (s collate nocase = 'a')",
        "contains(s collate nocase, 'A')",
        "list_transform([k], lambda p: p + h)",
        "time_bucket(interval 5 day, ts::timestamptz, 'Asia/Tokyo')",
        "s::json ->> '$.a'",
    ],
)
def test_constant_arguments_keep_their_meaning(both, value):
    """DuckDB prepares such calls as it binds them, and turns some into others."""
    both.check_or_fail(f"select id, max(({value})::varchar) from t where id < 60 group by id")


def test_rows_keep_their_order(both):
    for query in [
        "select id, s from t where md5(s) > '5'",
        "select id from (from t order by l, id limit 200) where md5(v) > '5' and i > 0",
        "select id from t join o using (k) order by md5(v) desc nulls first, id, n limit 5",
    ]:
        both.check(query, strict=True, ordered=True)


def test_a_function_of_the_final_rows_waits_for_them(both):
    assert "distinct value" not in both.explain("select md5(s) from t order by id limit 3")


def test_duckdb_sees_each_value_of_the_remaining_rows_once(both, monkeypatch):
    seen, call = [], host_calls._Select.__call__
    monkeypatch.setattr(
        host_calls._Select, "__call__", lambda f, args: call(f, seen.append(args) or args)
    )
    both.check("select count(*) from t where md5(s) > '5' and s < 'b'", strict=True)
    ((values,),) = seen
    assert sorted(values.to_pylist()) == ["", "A", "a", "a%b", "a_b", "ab"]


def test_zeros_and_nans_keep_their_signs(device):
    values = [0.0, -0.0, math.nan, -math.nan, None, 1.5] * 2
    both = Both({"t": pa.table({"x": values})}, device)
    found = both.check("select x::varchar p, count(*) from t group by p", strict=True)
    assert set(found["p"].to_pylist()) == {"0.0", "-0.0", "nan", "-nan", None, "1.5"}


@pytest.mark.parametrize(
    "query",
    [
        "select sum(s::int) from t where s <> 'x'",
        "select sum(s::int) from t join (values (1), (3)) v(k) using (k)",
        "select sum(case when s = 'x' then 0 else s::int end) from t",
        "select sum(case when k <> 2 then case when k > 1 then s::int end end) from t",
        "select sum(coalesce(nullif(k, 1), s::int)) from t",
        "select count(*) from t where s = 'x' or s::int > 1",
        "select count(*) from t where s not similar to '[a-z]' and s::int > 1",
        "select max(case when k > 2 then hex(6 // (k - 2)) end) from t",
        "select max(hex(case when k > 2 then 6 // (k - 2) else s::int // 1 end)) from t "
        "where s <> 'x'",
        "select sum(try(s::int)) from t",
    ],
)
def test_a_function_that_fails_meets_only_the_rows_that_need_it(query):
    Both({"t": pa.table({"k": [1, 2, 3, 4], "s": ["1", "x", "3", None]})}).check(query, strict=True)


@pytest.mark.parametrize("strict", [False, True])
def test_an_error_is_duckdbs(both, strict):
    with pytest.raises(ValueError, match="Could not convert string"):
        ge.sql("select sum(s::int) from t", both.tables, strict)


@pytest.mark.parametrize(
    "value", ["random() + k", "concat(uuid(), s)", "age(ts) > interval 1 day", "vector_type(s)"]
)
def test_a_function_that_is_not_pure_is_left_to_duckdb(both, value):
    with pytest.raises(NotImplementedError, match="strict"):
        ge.sql(f"select count(distinct {value}) from t", both.tables, strict=True)


@pytest.mark.parametrize(
    ("value", "texts"),
    [("year(s::date)", ["infinity", "2001-02-03"]), ("(s::hugeint > 7)", ["1" + "0" * 38, "5"])],
)
def test_a_result_that_kernels_would_misread_is_left_to_duckdb(value, texts):
    both = Both({"t": pa.table({"s": texts})})
    query = f"select max({value}) from t"
    with pytest.raises(NotImplementedError, match="a function gives"):
        ge.sql(query, both.tables, strict=True)
    with pytest.warns(RuntimeWarning, match="a function gives"):
        both.check(query)


def test_values_that_do_not_fit_on_the_device_are_left_to_duckdb(both, monkeypatch):
    def full(*_):
        raise errors.OutOfMemoryError("the device is full")

    monkeypatch.setattr(reloading, "from_arrow", full)
    with pytest.warns(RuntimeWarning, match="the device is full"):
        both.check("select count(*) from t where sha1(v) > '5'")


def test_files_are_scanned(both, tmp_path):
    pq.write_table(both.tables["t"].select("id", "v").to_arrow(), tmp_path / "t.parquet")
    query = "select md5(v) p, sum(id) from t where id > 9 group by p order by p"
    scan = ge.scan(tmp_path / "t.parquet", device="cpu")
    assert ge.sql(query, {"t": scan}, strict=True) == ge.sql(query, both.tables)


def calls():
    """Of every pure function of DuckDB's whose arguments the table has, in a fixed order."""
    listed = duckdb.sql(
        "select distinct function_name, parameter_types from duckdb_functions() where "
        "function_type = 'scalar' and stability = 'CONSISTENT' and len(parameter_types) > 0 "
        "and function_name not similar to '(__|icu_collate|vector_type).*' order by all"
    ).fetchall()
    return [
        f'"{name}"({", ".join(map(COLUMNS.get, types))})'
        for name, types in listed
        if COLUMNS.keys() >= set(types)
    ]


def test_a_sample_of_all_functions_agrees_with_duckdb(both):
    asked = 0
    for call in random.Random(0).sample(calls(), 80):
        query = f"select id, max({call}::varchar) from t where id < 40 group by id"
        asked += both.check_or_fail(query) and both.explain(query).endswith(ASKED)
    assert asked > 50
