import re
import subprocess
import sys

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.cli import demo, tpch
from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from tests import lineitem
from tests.targets import HOST

pytest.importorskip("duckdb")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """The folder of the demo's tables, in an empty cache."""
    monkeypatch.setenv("GPU_ENCODINGS_CACHE_DIR", str(tmp_path))
    (tmp_path / "tpch").mkdir()
    return tmp_path / "tpch"


@pytest.fixture
def two_queries(monkeypatch):
    """Only those that read one table, which is already there."""
    paths = {"lineitem": lineitem.path(0.01)}
    monkeypatch.setattr(tpch, "generate", lambda *_: paths)
    monkeypatch.setattr(demo, "QUERIES", {number: QUERIES[number] for number in (1, 6)})


@lineitem.needs_generator
def test_it_generates_the_tables_and_times_every_query_beside_duckdb(data):
    options = ["--scale-factor", "0.001", "--device", "cpu"]
    command = [sys.executable, "-m", "gpu_encodings.demo", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Device: cpu (")
    assert re.search(r"(?m)^lineitem +6,005 +[\d.]+ .B +[\d.]+ .B +[\d.]+x$", done.stdout)
    timed = re.findall(r"(?m)^(.*?) +[\d,.]+ +[\d,.]+ +[\d,.]+x as (?:fast|slow)$", done.stdout)
    totals = ["Loading the tables", "All 22, first calls", "All 22, warm"]
    assert timed == [*(f"Q{number}, warm" for number in QUERIES), *totals]
    assert "All 22 answers match DuckDB's.\nThis was the CPU back end" in done.stdout
    assert {path.name for path in data.iterdir()} == {f"{name}-0.001.parquet" for name in TABLES}


def test_a_gpu_makes_its_first_calls_at_once(cli, two_queries, device):
    if device == HOST:
        pytest.skip("only the compiler would differ, and it is slow")
    shown, on_gpu = cli("demo", "--device", device).text, device != "cpu"
    assert f"scale factor {1 if on_gpu else 0.1}," in shown
    assert ("first calls all at once" in shown) is on_gpu
    assert ("CPU back end" in shown) is not on_gpu


def test_a_wrong_answer_is_an_error(cli, two_queries, monkeypatch):
    sql = ge.sql
    monkeypatch.setattr(
        ge, "sql", lambda query, *rest, **options: sql(query.replace("24", "25"), *rest, **options)
    )
    assert cli("demo", "--device", "cpu").error.endswith("differ from DuckDB's in Q6\n")


@pytest.mark.parametrize(
    ("theirs", "is_same"),
    [
        ({"k": [2, 1], "v": [None, 0.3]}, True),
        ({"k": [1, 2], "v": [0.300001, None]}, False),
        ({"k": [1, 2], "v": [None, 0.3]}, False),
        ({"k": [1.0, 2.0], "v": [0.3, None]}, False),
        ({"k": [1], "v": [0.3]}, False),
    ],
)
def test_answers_may_differ_only_in_order_and_rounding(theirs, is_same):
    ours = pa.table({"k": [1, 2], "v": [0.1 + 0.2, None]})
    assert demo.same_rows(ours, pa.table(theirs)) is is_same


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "big"])
def test_a_bad_scale_factor_is_refused(cli, text):
    assert "must be a positive number" in cli("demo", "--scale-factor", text).error


def test_a_missing_generator_is_named(cli, monkeypatch):
    monkeypatch.setattr(tpch.shutil, "which", lambda *_, **__: None)
    assert "tpchgen-cli is not installed" in cli("demo", "--device", "cpu").error


def test_a_damaged_file_is_named(cli, data):
    for name in TABLES:
        (data / f"{name}-0.1.parquet").write_text("not Parquet")
    assert re.search(r"cannot read .*lineitem-0\.1\.parquet", cli("demo", "--device", "cpu").error)
