import os
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.execution import plan_runner
from gpu_encodings.io.exchange import host
from tests.errors import refused

LEVELS = pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True)
FRAME = pd.DataFrame(
    {"n": pd.array([1, None, 3], "Int16"), "s": ["a", "b", None], "level": LEVELS},
    pd.RangeIndex(2020, 2023, name="year"),
)
QUERIES = {
    "filter": lambda t: t.filter(col("n") > 1),
    "computed": lambda t: t.with_columns(half=col("n") / 2, none=ge.lit(None), s=col("s") == "a"),
    "aggregate": lambda t: t.agg(col("n").sum(), col("level").max(), ge.len()),
    "groups": lambda t: t.group_by("level", "s").agg(col("n").mean()).sort("s").head(2),
    "join": lambda t: t.join(t, "n", "left"),
    "concat": lambda t: ge.concat([t, t.head(1)]),
}


@pytest.fixture
def table():
    return ge.table(FRAME, device="cpu")


@pytest.mark.parametrize("verbs", QUERIES.values(), ids=QUERIES)
def test_a_query_knows_its_schema_without_running(table, verbs, monkeypatch):
    result = verbs(table).to_arrow()
    monkeypatch.setattr(plan_runner, "Run", None)
    assert verbs(table).schema.equals(result.schema, check_metadata=True)
    assert verbs(table).columns == result.column_names


def test_a_table_has_a_shape_and_a_tail(table):
    assert (table.shape, table.columns) == ((3, 3), ["n", "s", "level"])
    assert table.tail(2).to_pandas().equals(FRAME.tail(2))
    assert (len(table.tail(0)), len(table.tail(9))) == (0, 3)


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        (lambda t: t["n"] > 1, r"t\.filter\(ge\.col"),
        (lambda t: col("n") > 1, r"t\.filter\(ge\.col"),
        (lambda t: np.array([True] * 3), r"t\.filter\(ge\.col"),
        (lambda t: ["n", "s"], r"t\.select"),
        (lambda t: slice(2), r"t\.slice"),
    ],
)
def test_an_index_that_is_not_a_name_says_what_to_write(table, key, advice):
    with refused(TypeError, advice):
        table[key(table)]


def test_pandas_gets_its_own_frame_back(table):
    pd.testing.assert_frame_equal(table.to_pandas(), FRAME)
    assert table.select("n").to_pandas(ignore_metadata=True)["n"].dtype == "float64"


def test_pandas_rounds_no_integer_that_is_beside_a_null():
    table = ge.table({"n": [2**53 + 1, None]}, device="cpu")
    assert table.to_pandas()["n"].tolist() == [2**53 + 1, pd.NA]


def test_pandas_rounds_no_integer_inside_a_list_or_a_struct():
    large = 2**53 + 1
    lists = pa.chunked_array([[[large]], [[None]]], pa.list_(pa.int64()))
    frame = ge.table({"list": lists, "struct": [{"n": large}, None]}, device="cpu").to_pandas()
    assert [row.tolist() for row in frame["list"]] == [[large], [None]]
    assert frame["struct"].tolist() == [{"n": large}, None]


@pytest.mark.parametrize(
    "kind", [pa.timestamp("s"), pa.duration("s"), pa.list_(pa.timestamp("s", "UTC"))], ids=str
)
def test_seconds_never_wrap_in_polars(kind):
    values = [[1], [2**62]] if kind.num_fields else [1, 2**62]
    table = ge.table({"t": pa.array(values, kind)}, device="cpu")
    assert table.head(1).to_polars().rows() == [(table["t"].slice(0, 1).to_arrow()[0].as_py(),)]
    with refused(ValueError, "Polars cannot hold a time in column 't'"):
        table.to_polars()


def test_polars_gets_its_own_frame_back():
    frame = pl.DataFrame(
        {
            "^a.*$": [1, None],
            "enum": pl.Series(["y", None], dtype=pl.Enum(["z", "y"])),
            "categorical": pl.Series(["p", "q"], dtype=pl.Categorical),
            "list": [["a"], []],
            "time": [datetime(2020, 1, 1), None],
        }
    )
    table = ge.table(frame, device="cpu")
    for rows in (2, 0):
        assert table.head(rows).to_polars().schema == frame.schema
        assert table.head(rows).to_polars().rows() == frame.head(rows).rows()


def test_polars_keeps_the_order_of_categories(table):
    assert table.to_polars()["level"].max() == "high"
    assert table.head(0).to_polars()["level"].dtype == pl.Enum(LEVELS.categories.tolist())


def test_what_polars_cannot_hold_is_named():
    with refused(TypeError, "cannot hold column 'wide'"):
        ge.table({"wide": pa.array([1], pa.decimal256(50, 0))}, device="cpu").to_polars()
    with refused(ValueError, "several columns are 'a'"):
        ge.table(pa.table([[1], [2]], ["a", "a"]), device="cpu").to_polars()


@pytest.mark.parametrize("rows", [3, 0])
def test_parquet_reads_back(table, rows, tmp_path):
    table.slice(0, rows).write_parquet(tmp_path / "a.parquet", compression="zstd")
    read = pd.read_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(read, FRAME.head(rows), check_categorical=rows > 0)


def test_parquet_keeps_the_categories_of_polars(tmp_path):
    levels = pl.Enum(["z", "unused", "y"])
    frame = pl.DataFrame(
        {"enum": ["y", "z"], "list": [["y"], None], "struct": [{"c": "p"}, {"c": "q"}]},
        {"enum": levels, "list": pl.List(levels), "struct": pl.Struct({"c": pl.Categorical})},
    )
    ge.table(frame, device="cpu").write_parquet(path := tmp_path / "a.parquet")
    assert_frame_equal(pl.read_parquet(path), frame)
    assert ge.read(path, device="cpu")["enum"].max().as_py() == "y"


def test_parquet_takes_other_categories_only_in_the_order_of_their_values(tmp_path):
    def write(order):
        stars = pd.Categorical([1, 2], order, ordered=True)
        ge.table(pd.DataFrame({"stars": stars}), device="cpu").write_parquet(tmp_path / "a.parquet")

    write([1, 2, 3])
    with refused(TypeError, "lose the order of the categories of column 'stars'"):
        write([3, 2, 1])
    assert pq.read_table(tmp_path / "a.parquet")["stars"].to_pylist() == [1, 2]


def test_parquet_takes_a_size_for_its_row_groups(table, tmp_path):
    table.write_parquet(tmp_path / "a.parquet", row_group_size=2)
    assert pq.read_metadata(tmp_path / "a.parquet").num_row_groups == 2


def test_parquet_is_written_in_batches_and_only_whole(device, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "STREAM_ROWS", 1024)
    monkeypatch.setattr(ge.Query, "to_arrow", None)
    table, path = ge.table({"n": np.arange(3000)}, device=device), tmp_path / "a.parquet"
    table.filter(col("n") >= 5).write_parquet(path)
    with refused(ZeroDivisionError, "zero"):
        table.select(1 // (col("n") - 2999)).write_parquet(path)
    assert os.listdir(tmp_path) == ["a.parquet"]
    assert pq.read_table(path)["n"].to_pylist() == list(range(5, 3000))
    assert pq.read_metadata(path).num_row_groups == 1


def test_a_scan_may_replace_its_own_file(tmp_path):
    frame = pl.DataFrame({"n": [1, 2, 3], "s": ["a", "b", None]})
    ge.table(frame, device="cpu").write_parquet(path := tmp_path / "a.parquet")
    ge.scan(path, device="cpu").filter(col("n") > 1).write_parquet(path)
    assert_frame_equal(pl.read_parquet(path), frame[1:])


@pytest.mark.parametrize(
    ("data", "name", "options", "builtin", "match"),
    [
        ({"n": [1]}, "a.csv", {}, ValueError, "end it in .parquet"),
        ({"n": [1]}, "s3://bucket/a.parquet", {}, OSError, "name a local file"),
        ({"n": [1]}, "missing/a.parquet", {}, OSError, "cannot write to missing"),
        ({"n": [1]}, None, {}, TypeError, "takes a path"),
        ({"n": [1]}, "a.parquet", {"compression": "rar"}, Exception, "rar"),
        ({"n": [1]}, "a.parquet", {"row_group_size": 0}, ValueError, "a number of rows"),
        ({}, "a.parquet", {}, ValueError, "select at least one"),
        (pa.table([[1], [2]], ["a", "a"]), "a.parquet", {}, ValueError, "unique names"),
        ({"v": pa.array([pa.MonthDayNano([1, 1, 1])])}, "a.parquet", {}, TypeError, "month_day"),
    ],
)
def test_parquet_that_cannot_be_written_leaves_no_file(
    data, name, options, builtin, match, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with refused(builtin, match):
        ge.table(data, device="cpu").write_parquet(name, **options)
    assert os.listdir(tmp_path) == []
