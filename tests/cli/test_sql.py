import csv
import io
import json
import os
import signal
import stat
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.api.scan import Files
from tests.execution.scans.loads import noted_loads

duckdb = pytest.importorskip("duckdb")

TOTALS = "SELECT city, sum(price) AS total FROM s GROUP BY city ORDER BY city"
SALES = "s=sales.parquet"


@pytest.fixture
def sql(cli, sales):
    return lambda *arguments, **options: cli("sql", "--device", "cpu", *arguments, **options)


def rows(text):
    return list(csv.reader(io.StringIO(text)))


def parsed(text):
    return json.loads(text, parse_float=Decimal, parse_constant=pytest.fail)


def test_a_pipe_gets_csv(cli, sales):
    text = cli("sql", TOTALS, SALES, "--strict").text
    assert rows(text) == [["city", "total"], ["Lima", "12000"], ["Oslo", "30000"], ["東京", ""]]


def test_a_terminal_gets_a_table(sql):
    heading, _, *lines = sql(TOTALS, SALES, width=80).text.splitlines()
    assert heading == "city  total"
    assert lines == ["Lima  12000", "Oslo  30000", "東京   NULL", "(3 rows)"]


def test_a_long_result_is_cut_only_on_a_terminal_which_is_told(sql):
    query = "SELECT id FROM s WHERE id < 100"
    lines = sql(query, SALES, width=80).text.splitlines()
    assert len(lines) == 43
    assert lines[-1].startswith("(100 rows; showing the first 40 rows")
    assert sql(query, SALES, "--max-rows", 100, width=80).text.endswith("99\n(100 rows)\n")
    assert sql(query, SALES, "--format", "table").text.endswith("99\n(100 rows)\n")
    assert "use LIMIT" in sql(query, SALES, "--max-rows", 5).error


def test_a_wide_result_is_cut_to_the_terminal(sql):
    *lines, note = sql(
        "SELECT 1 a, repeat('x', 99) b, repeat('y', 99) c", width=80
    ).text.splitlines()
    assert max(map(len, lines)) <= 80
    assert "2 of 3 columns, long values cut" in note


def test_json_is_valid_and_exact(sql):
    values = {
        "12345678901234567890.123456789::DECIMAL(38, 9)": Decimal("12345678901234567890.123456789"),
        "0.05::DECIMAL(2, 2)": Decimal("0.05"),
        "DATE '12020-02-29'": "12020-02-29",
        "TIMESTAMP_NS '2020-01-02 03:04:05.123456789'": "2020-01-02 03:04:05.123456789",
        "INTERVAL 3 DAY": "3 days",
        "['nan'::DOUBLE, '-inf', 0.5, NULL]": ["NaN", "-Infinity", Decimal("0.5"), None],
        r"'\xff\x00'::BLOB": "/wA=",
        "{'a': [1, 2], 'b': NULL::DATE}": {"a": [1, 2], "b": None},
        "MAP {1: 'x'}": [{"key": 1, "value": "x"}],
        "[1, 2]::INT[2]": [1, 2],
        "'x'::ENUM('x')": "x",
        "true": True,
        "NULL": None,
    }
    select = ", ".join(f"{text} AS c{index}" for index, text in enumerate(values))
    query = f"SELECT v.* FROM range(3) r(i) LEFT JOIN (SELECT {select}) v ON i = 1 ORDER BY i"
    found = [list(row.values()) for row in parsed(sql(query, "-f", "json").text)]
    assert found == [[None] * len(values), list(values.values()), [None] * len(values)]
    assert rows(sql(query).text)[2][:3] == ["12345678901234567890.123456789", "0.05", "12020-02-29"]
    assert r"\xFF\x00" in sql(query, "-f", "table").text


@pytest.mark.parametrize("length", [0, 70_000])
def test_results_of_no_batch_or_several_are_whole(sql, length):
    query = f"SELECT i, [i] AS l FROM range({length}) r(i)"
    assert rows(sql(query).text) == [["i", "l"], *([str(i), f"[{i}]"] for i in range(length))]
    assert parsed(sql(query, "-f", "json").text) == [{"i": i, "l": [i]} for i in range(length)]


def test_repeated_names_lose_no_column(sql):
    query = "SELECT 1 a, 2 a, 3 a_1"
    assert list(parsed(sql(query, "-f", "json").text)[0].values()) == [1, 2, 3]
    assert pq.read_table(pa.py_buffer(sql(query, "-f", "parquet").data)).num_columns == 3


def test_odd_names_and_values_survive_every_format(sql, odd):
    given = 'FROM "my table"', "my table=odd.parquet"
    assert rows(sql(*given).text) == [odd.column_names, odd.column_names, ["two\nlines"] * 7]
    assert parsed(sql(*given, "-f", "json").text) == odd.to_pylist()
    assert parsed(sql(*given, "-f", "json", width=80).text) == odd.to_pylist()
    assert pq.read_table(pa.py_buffer(sql(*given, "-f", "parquet").data)) == odd
    named = sql('SELECT "say ""hi""", цена FROM t', "t=odd.parquet").text
    assert rows(named)[1] == ['say "hi"', "цена"]


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_a_terminal_gets_no_escapes_and_markup_is_not_read(sql, odd, form):
    text = sql("FROM t", "t=odd.parquet", "-f", form, width=200).text
    assert not {"\x1b", "\x9b"} & set(text)
    assert text.count("[bold]x[/red]") >= 2
    assert ":smile:" in text


def test_parquet_never_goes_to_a_terminal(sql):
    done = sql(TOTALS, SALES, "-f", "parquet", width=80)
    assert "--output" in done.error
    assert not done.data


def test_the_suffix_of_the_output_gives_its_format(sql):
    for name in ("a.csv", "a.JSON", "a.parquet"):
        assert sql("SELECT 1 AS x", "-o", name, width=80).text == ""
    assert rows(Path("a.csv").read_text()) == [["x"], ["1"]]
    assert (
        parsed(Path("a.JSON").read_text()) == pq.read_table("a.parquet").to_pylist() == [{"x": 1}]
    )
    assert "pass --format" in sql("SELECT 1", "-o", "a.txt").error
    # No format would be accepted for this name.
    assert "end a.csv.gz in .csv, .json or .parquet" in sql("SELECT 1", "-o", "a.csv.gz").error


def test_a_failure_leaves_files_as_they_were(sql, sales):
    assert "is an input" in sql(TOTALS, SALES, "-o", "sales.parquet").error
    assert "union" in sql("SELECT union_value(a := 1)", "-o", "sales.parquet").error
    assert pq.read_table("sales.parquet") == sales
    assert os.listdir() == ["sales.parquet"]


def test_a_named_pipe_is_written_to_and_not_replaced(sql):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert sql("SELECT 1 AS x", "-f", "csv", "-o", "pipe").text == ""
        assert rows(reader.read()) == [["x"], ["1"]]
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_paths_may_hold_an_equals_sign_and_names_may_repeat(sql, sales):
    pq.write_to_dataset(sales, "parts", partition_cols=["city"])
    assert sql(TOTALS, "s=parts").text == sql(TOTALS, SALES).text
    count = "SELECT count(*) FROM s"
    assert rows(sql(count, "s=parts/city=Oslo").text)[1] == ["1000"]
    assert rows(sql(count, "s=parts/city=Oslo", "s=parts/city=Lima").text)[1] == ["2000"]
    for binding in ("parts/city=Oslo", "sales.parquet", "=sales.parquet", "s="):
        assert "NAME=FILE" in sql(count, binding).error


def test_invalid_sql_gives_duckdbs_message_before_anything_is_loaded(sql, monkeypatch):
    monkeypatch.setattr(Files, "load", None)
    assert 'syntax error at or near "SELEC"' in sql("SELEC 1", SALES).error
    assert 'Candidate bindings: "price"' in sql("SELECT pryce FROM s", SALES).error


def test_strict_refuses_what_is_not_pushed_down(sql):
    query = "SELECT length(string_agg(city)) FROM s"
    assert sql(query, SALES).text
    assert sql(query, SALES, "--strict").error


def test_explain_gives_the_librarys_text(sql):
    table = ge.scan("sales.parquet", device="cpu")
    assert sql(TOTALS, SALES, "--explain").text == ge.explain(TOTALS, {"s": table}) + "\n"


@pytest.mark.parametrize(
    ("query", "loaded"),
    [
        ("SELECT count(*) FROM s", ""),
        ("SELECT max(s.PRICE) FROM s WHERE city > 'M'", "city price"),
        ("SELECT count(a.price) FROM s a JOIN s b USING (id)", "id price"),
        ("WITH c AS (SELECT city FROM s) SELECT min(city) FROM c UNION SELECT 'x'", "city"),
        ("SELECT 1 AS price FROM s WHERE price > 20", "price"),
        ("FROM s", "city id price"),
        ("SELECT max(COLUMNS('ice')) FROM s", "price"),
        ("SELECT #3 FROM s", "price"),
        ("SELECT X FROM s AS x", "city id price"),
        ("SELECT c FROM s AS t(a, b, c)", "price"),
        ("SELECT count(*) FROM s a NATURAL JOIN s b", "city id price"),
        ("SELECT count(*) FROM s PIVOT (sum(price) FOR city IN ('Oslo'))", "id"),
    ],
)
def test_only_columns_that_a_query_needs_are_loaded(sql, sales, monkeypatch, query, loaded):
    loads = noted_loads(monkeypatch)
    found = pq.read_table(pa.py_buffer(sql(query, SALES, "-f", "parquet").data))
    expected = duckdb.connect().register("s", sales).sql(query).to_arrow_table()
    assert sorted(map(str, found.to_pylist())) == sorted(map(str, expected.to_pylist()))
    assert [" ".join(sorted(each.columns)) for each in loads] == [loaded]


@pytest.mark.parametrize(("ending", "status"), [("close", 141), ("interrupt", 130)])
def test_a_closed_pipe_or_an_interrupt_ends_quietly(ending, status):
    command = [sys.executable, "-m", "gpu_encodings", "sql", "FROM range(200000)", "--device=cpu"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A job in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline()
        if ending == "close":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        assert (process.stderr.read(), process.wait()) == (b"", status)


def test_an_interrupt_does_not_wait_for_the_query(sql, monkeypatch):
    handlers, run = [], ge.sql

    def noting(*given, **options):
        handlers.append(signal.getsignal(signal.SIGINT))
        return run(*given, **options)

    monkeypatch.setattr(ge, "sql", noting)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    assert sql("SELECT 1").text
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    assert handlers == [signal.SIG_DFL]


def test_csv_gives_a_decimal_no_exponent(sql):
    assert rows(sql("SELECT 0::DECIMAL(18, 8)").text)[1] == ["0.00000000"]
