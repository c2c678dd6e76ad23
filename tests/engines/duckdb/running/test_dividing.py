"""What DuckDB is sent, what it may do, and what is said when it or a kernel fails."""

import json
import tempfile
from pathlib import Path

import duckdb
import pytest

import gpu_encodings as ge
from gpu_encodings.engines.duckdb.binding import databases
from gpu_encodings.engines.duckdb.binding.session import borrowed
from gpu_encodings.engines.duckdb.reading.rendering import Renderer
from gpu_encodings.engines.duckdb.running import results
from gpu_encodings.engines.duckdb.running.dividing import Preparer
from gpu_encodings.io.exchange import host


@pytest.fixture
def streaming(monkeypatch):
    monkeypatch.setattr(results, "STREAM_VALUES", 10)
    monkeypatch.setattr(host, "STREAM_ROWS", 64)


def test_large_results_are_streamed(both, streaming):
    both.check("select a.s, b.d from t a join t b on a.id = sign(b.id) * b.id where a.i > 0")
    both.check("select count(id), bit_or(i) from t")
    both.check("select unnest([id]) from t", ordered=True)
    both.check("select id, round(avg(d), 1) from t group by id", strict=True)


def test_duckdb_knows_the_size_of_a_stream(streaming):
    tables = {"t": ge.table({"a": range(5000)}, device="cpu")._plan}
    with borrowed(tables) as session:
        statement = Preparer(session, "select bit_or(a) from t", tables).statement()
    sent = statement.tables["t"]
    rows, connection = sent.result.rows(), duckdb.connect()
    assert isinstance(rows, results.Stream)
    connection.register("source", rows)
    query = f"explain (format json) select a + 1 from ({sent.view('source', rows)}) where a % 2 = 0"
    (root,) = json.loads(connection.sql(query).fetchall()[0][1])
    assert 1000 <= int(root["extra_info"]["Estimated Cardinality"]) <= 6000


def test_duckdb_spills_to_a_folder_that_is_removed(tmp_path, monkeypatch):
    work, temporary = tmp_path / "work", tmp_path / "temporary"
    work.mkdir()
    temporary.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setitem(databases._SETTINGS, "memory_limit", "40MB")
    monkeypatch.setitem(databases._SETTINGS, "threads", 1)
    small = databases.Databases()
    monkeypatch.setattr(databases, "shared", lambda: small)
    # Sorting 80 MB in half of that cannot but spill.
    query = (
        "select max(n), current_setting('temp_directory') from (select row_number() over "
        "(order by hash(range)) n, range from range(5_000_000)) where range >= 0"
    )
    for _ in range(2):
        count, folder = (column[0].as_py() for column in ge.sql(query, {}).columns)
        assert (count, Path(folder).parent) == (5_000_000, temporary)
        assert not [*work.iterdir(), *temporary.iterdir()]


@pytest.mark.parametrize(
    "query",
    [
        "selec 1",
        "select nothing from t",
        "select i, sum(k) from t",
        "from missing",
        "select s + 1 from t",
        "select cast(s as integer) from t where s = 'ab'",
        "select i // (k - k) from t",
        "select h * h * h from t where h = (select max(h) from t)",
        "select h * 1000::smallint from t where h = 149 or h = 148 or h = 147",
    ],
)
def test_errors_carry_duckdbs_message(both, query):
    with pytest.raises(duckdb.Error) as expected:
        both.connection.sql(query).to_arrow_table()
    with pytest.raises(ge.Error) as raised:
        ge.sql(query, both.tables)
    assert str(raised.value).splitlines()[0] == str(expected.value).splitlines()[0]
    both.check("select count(*) from t")


def test_a_sum_that_only_duckdb_holds_warns():
    tables = {"t": ge.table({"a": [2**63 - 1]}, device="cpu")}
    query = "select (a::hugeint * a * 2)::varchar from t where a::hugeint * a * 2 > a"
    with pytest.warns(RuntimeWarning, match="DuckDB ran the whole query"):
        assert ge.sql(query, tables)[0].to_pylist() == [str(2 * (2**63 - 1) ** 2)]
    with pytest.raises(OverflowError):
        ge.sql(query, tables, strict=True)


def test_a_remainder_that_duckdb_misreads_warns(both, monkeypatch):
    monkeypatch.setattr(Renderer, "_call", lambda *_: "42")
    with pytest.warns(RuntimeWarning, match="DuckDB ran the whole query"):
        both.check("select k, md5(min(v)) as misread from t group by k")


@pytest.mark.parametrize("query", ["", "drop view t", "select 1; select 2", "copy t to 'out.csv'"])
def test_only_one_select_is_run(both, query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ge.Error, match="SELECT"):
        ge.sql(query, both.tables)
    assert not list(tmp_path.iterdir())


def test_extensions_are_not_fetched():
    query = "from duckdb_settings() select value where name like 'auto%known_extensions'"
    assert ge.sql(query, {})[0].to_pylist() == ["false", "false"]
