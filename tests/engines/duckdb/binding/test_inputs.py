"""The arguments, names, types and tables that `ge.sql` takes, and the DuckDB that it needs."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import gpu_encodings as ge
from tests.engines.duckdb import data
from tests.engines.duckdb.reference import Both


def test_bad_arguments_are_named(both):
    table = both.tables["o"]
    for query, tables, cause in [
        (None, {}, "string"),
        ("from t", [table], "map names"),
        ("from t", {"t": 5}, "cannot make a table of 't'"),
        ("from t", {"t": table, "T": table}, "clash"),
        ("select '\ud800'", {}, "Unicode"),
    ]:
        with pytest.raises(ge.Error, match=cause):
            ge.sql(query, tables)


def test_a_table_may_be_anything_that_can_be_loaded(both):
    rows = data.other()
    query = "select sum(n), count(*) from t join o using (k)"
    expected = ge.sql(query, both.tables)
    for other in [
        rows,
        rows.to_reader(),
        dict(zip(rows.column_names, rows.columns, strict=True)),
        duckdb.connect().from_arrow(rows),
        both.tables["o"].filter(ge.col("k") < 9),
    ]:
        assert ge.sql(query, {"t": both.tables["t"], "o": other}, strict=True) == expected


@pytest.mark.parametrize("name", ['a "b" c', "it's; --", "量", "É", "select", "c1", "#0", "x.y"])
def test_any_name_works_everywhere(name):
    rows = pa.table({name: [1, 2, 2], "é": ["x'y", '"', "\\"]})
    both, n = Both({name: rows}), '"' + name.replace('"', '""') + '"'
    for query in [
        f"select {n}, count(*) from {n} where é <> 'x''y' group by {n}.{n}",
        f"select upper(min(é)), {n} from {n} group by {n} order by {n}",
        f"select * from {n} a join {n} using ({n}) where a.{n} > 1",
        f"select q from (select sum({n}) from {n}) q",
    ]:
        both.check(query, strict=True)


def test_names_that_repeat_or_differ_in_case_are_duckdbs():
    both = Both({"t": pa.table([[1, 2], [3, 4], [5, 6], [7, 8]], ["a", "A", "a", ""])})
    for query in ["from t", 'select "A", a_1, a_2 from t where a_1 > 3', "from t, t u"]:
        both.check(query, strict=True)


def test_every_type_reaches_duckdb():
    moment = datetime(2020, 1, 1, 23, 30, tzinfo=UTC)
    rows = pa.table(
        {
            "id": [1, 2],
            "list": [[1], None],
            "struct": [{"p": 1}, {"p": 2}],
            "none": pa.nulls(2),
            "span": [timedelta(1), None],
            "zoned": pa.array([moment, None], pa.timestamp("ms", "Asia/Tokyo")),
            "secs": pa.array([0, 86_400], pa.timestamp("s")),
            "nanos": pa.array([1, 1001], pa.timestamp("ns")),
            "day": pa.array([0, 86_400_000], pa.date64()),
            "clock": pa.array([time(1), time(2)], pa.time32("s")),
            "bytes": pa.array([b"\xff\\", b"ab"], pa.binary(2)),
            "uuid": pa.array([b"0" * 16, None], pa.uuid()),
            "small": pa.array([Decimal("1.5"), None], pa.decimal32(3, 1)),
            "large": pa.array(["a", None], pa.large_string()),
        }
    )
    both = Both({"t": rows})
    both.check("from t where id > 0", strict=True)
    both.check("from t order by id desc limit 1", strict=True)
    for name in rows.column_names:
        both.check(f"select {name}, count({name}), max({name}) from t group by 1")
    for test in [
        "zoned > '2020-01-01 23:00:00+00'",
        "secs = date '1970-01-02'",
        "nanos > timestamp '1970-01-01 00:00:00.000001'",
        "clock < '01:30:00'",
        r"bytes = '\xFF\x5C'::blob",
    ]:
        both.check(f"select id from t where {test}", strict=True)
    for test in ["struct.p = 1", "hour(zoned) = 23", "span > interval 1 hour", "list = [1]"]:
        both.check(f"select id from t where {test}")


def test_a_column_that_duckdb_lacks_is_an_error_only_when_read():
    wide = pa.array([Decimal(1)], pa.decimal256(60, 0))
    half = pa.array([1.5], pa.float32()).cast(pa.float16())
    tables = {"t": ge.table({"wide": wide, "half": half}, device="cpu")}
    assert ge.sql("select half from t where half > 1", tables, strict=True)[0].to_pylist() == [1.5]
    for query in ["from t", "select count(*) from t where wide + 1 > 0"]:
        with pytest.raises(ge.Error, match="decimal256"):
            ge.sql(query, tables)


def test_threads_and_calls_do_not_mix_their_tables():
    def total(n):
        tables = {"t": ge.table({"a": [n, n]}, device="cpu")}
        return ge.sql(f"select sum(a + {n})::varchar from t", tables)[0][0].as_py()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(24))) == [str(4 * n) for n in range(24)]


def test_no_table_is_kept_alive():
    table = ge.table({"a": [1]}, device="cpu")
    ge.sql("from t, query_table('t')", {"t": table})
    ge.sql("select median(a) from t where a > 0", {"t": table})
    ge.sql("select sum(a) from t", {"t": table})
    ge.sql("select upper(min(a)::varchar) from t join t u using (a)", {"t": table})
    alive = weakref.ref(table), weakref.ref(table._batch)
    del table
    gc.collect()
    assert [each() for each in alive] == [None, None]


def test_another_minor_version_of_duckdb_is_refused(monkeypatch):
    monkeypatch.setattr(duckdb, "__version__", "2.1.0")
    with pytest.raises(ImportError, match=r"needs duckdb 2\.0, not 2\.1\.0"):
        ge.sql("select 'another version'", {})


def test_duckdb_is_imported_only_when_needed(monkeypatch):
    code = "import sys, gpu_encodings; assert 'duckdb' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ImportError, match=r"\[duckdb\]"):
        ge.sql("select 'missing'", {})
