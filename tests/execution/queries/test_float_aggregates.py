"""Sums and means that overflow on the way, and the least and greatest of zeros with both signs."""

import math
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from tests.engines.dask.test_merging import sharded

MOST = sys.float_info.max
# Each group's values, and their mean.
MEANS = [
    ([1e308, 1e308], 1e308),
    ([-MOST] * 4, -MOST),
    ([2.0**1023] * 20 + [-(2.0**1023)] * 12, 2.0**1021),
    ([5e-324, 5e-324], 5e-324),
    ([1e308, 1e308, -math.inf], -math.inf),
    ([1.0, math.nan], math.nan),
    ([], None),
]
KEYS = [key for key, (rows, _) in enumerate(MEANS) for _ in [*rows, None]]
VALUES = [row for rows, _ in MEANS for row in [*rows, None]]
EXPECTED = repr([mean for _, mean in MEANS])


def test_a_mean_does_not_need_its_sum_to_fit(device):
    table = ge.table({"key": KEYS, "x": VALUES}, device=device)
    found = table.group_by("key").agg(col("x").mean(), col("key").mean()).sort("key").to_arrow()
    assert repr(found[1].to_pylist()) == EXPECTED
    assert found[2].to_pylist() == list(range(len(MEANS)))
    runs = ge.reduce_by_key(table["key"], table["x"], "mean")[1]
    assert repr(runs.to_arrow().to_pylist()) == EXPECTED
    assert table["x"][:2].mean().as_py() == 1e308


def test_such_a_mean_may_follow_a_join_or_stand_beside_a_variance():
    table = ge.table({"key": KEYS, "x": VALUES}, device="cpu")
    rows = table.join(ge.table({"key": [0]}, device="cpu"), "key")
    assert rows.agg(col("x").mean() / 2).to_arrow()[0].to_pylist() == [5e307]
    found = rows.agg(col("x").mean(), col("x").std(), col("x").n_unique()).to_arrow()
    assert [each[0].as_py() for each in found.columns] == [1e308, 0, 1]


@pytest.mark.parametrize("others", [[], [col("key").cast(pa.float64()).var()]])
def test_such_a_mean_may_span_shards(others):
    table = ge.table({"key": KEYS, "x": VALUES}, device="cpu")
    query = table.group_by("key").agg(col("x").mean(), *others).sort("key")
    assert repr(sharded(table, [1, 5, 20])(query)[1].to_pylist()) == EXPECTED


# Each group's values, and their sum.
SUMS = [
    ([2.0**1023, -(2.0**1023)] * 3000, 0.0),
    ([MOST, MOST, -MOST], MOST),
    ([-MOST] * 2, -math.inf),
    ([5e-324, 5e-324], 1e-323),
    ([MOST, MOST, -math.inf], -math.inf),
    ([1.0, math.nan], math.nan),
    ([], None),
]
SUMMED = {
    "key": [key for key, (rows, _) in enumerate(SUMS) for _ in [*rows, None]],
    "x": [row for rows, _ in SUMS for row in [*rows, None]],
}
TOTALS = repr([total for _, total in SUMS])


def test_a_sum_is_infinite_only_if_its_answer_is(device):
    table = ge.table(SUMMED, device=device)
    found = table.group_by("key").agg(col("x").sum()).sort("key").to_arrow()
    assert repr(found[1].to_pylist()) == TOTALS
    assert repr(ge.reduce_by_key(table["key"], table["x"])[1].to_arrow().to_pylist()) == TOTALS
    assert table["x"][:6000].sum().as_py() == 0


@pytest.mark.parametrize("limit", [None, 2000])
def test_such_a_sum_may_be_a_window_or_come_from_a_file(tmp_path, limit):
    pq.write_table(pa.table(SUMMED), path := tmp_path / "rows.parquet", row_group_size=1000)
    rows = ge.scan(path, device="cpu", memory_limit=limit)
    found = rows.group_by("key").agg(col("x").sum()).sort("key").to_arrow()
    assert repr(found[1].to_pylist()) == TOTALS
    windows = rows.filter(col("key") == 1).select(
        whole=col("x").sum().over("key"), running=col("x").cum_sum()
    )
    expected = {"whole": [MOST] * 3, "running": [MOST, math.inf, MOST]}
    assert windows.to_arrow()[:3].to_pydict() == expected


def test_such_a_sum_may_span_shards():
    table = ge.table(SUMMED, device="cpu")
    query = table.group_by("key").agg(col("x").sum()).sort("key")
    assert repr(sharded(table, [1, 3001, 6003])(query)[1].to_pylist()) == TOTALS


def test_such_a_sum_is_duckdbs_in_sql():
    duckdb = pytest.importorskip("duckdb")
    rows = pa.table({"x": SUMS[0][0]})
    text = "select sum(x), avg(x) from t"
    found = ge.sql(text, {"t": ge.table(rows, device="cpu")}, strict=True)
    assert found == duckdb.from_arrow(rows).query("t", text).to_arrow_table()


def test_such_a_mean_is_infinite_in_sql():
    duckdb = pytest.importorskip("duckdb")
    rows = pa.table({"x": [1e308, 1e308]})
    found = ge.sql("select avg(x) from t", {"t": ge.table(rows, device="cpu")}, strict=True)
    assert [(found[0][0].as_py(),)] == duckdb.from_arrow(rows).mean("x").fetchall() == [(math.inf,)]


def test_such_a_mean_is_infinite_in_polars():
    pl, engine = map(pytest.importorskip, ["polars", "gpu_encodings.engines.polars"])
    rows = pl.DataFrame({"x": [1e308, 1e308]})
    query = engine.scan(ge.table(rows, device="cpu")).select(pl.mean("x"))
    assert query.collect(engine=engine.Engine(strict=True)).item() == rows["x"].mean() == math.inf


@pytest.mark.host_subset("encoding", "kind", one_in=6)
@pytest.mark.parametrize("kind", [pa.float64(), pa.float32(), pa.float16()], ids=str)
@pytest.mark.parametrize("encoding", [ge.Plain, ge.Dictionary, ge.RunEnd, ge.Sparse, None])
def test_the_least_zero_is_negative_in_any_order(device, encoding, kind):
    zeros = pa.array([0.0, -0.0, -0.0, 0.0, 0.0, 0.0, -0.0, -0.0]).cast(kind)
    table = ge.table({"key": [0, 0, 1, 1, 2, 2, 3, 3], "x": zeros}, {"x": encoding}, device)
    query = table.group_by("key").agg(col("x").min(), col("x").max()).sort("key")
    for found in (query.to_arrow(), sharded(table, [1, 3])(query)):
        assert repr(found[1].to_pylist()) == "[-0.0, -0.0, 0.0, -0.0]"
        assert repr(found[2].to_pylist()) == "[0.0, 0.0, 0.0, -0.0]"
    for part in (table["x"][:2], table["x"][2:4]):
        assert repr((part.min().as_py(), part.max().as_py())) == "(-0.0, 0.0)"
    runs = ge.reduce_by_key(table["key"], table["x"], "max")[1]
    assert repr(runs.to_arrow().to_pylist()) == "[0.0, 0.0, 0.0, -0.0]"
