"""Windows, quantiles and covariances over shards give what one table would."""

import pytest

import gpu_encodings as ge
from gpu_encodings import col
from tests.engines.dask.test_merging import sharded
from tests.execution.windows.rows import HARD, generated


def test_windows_and_picks_see_all_rows():
    table = ge.table(generated(700), device="cpu")
    on_shards = sharded(table, [100, 450])
    for query in (
        table.filter(col("o") > 0).select(col("i").cum_sum().over("k")),
        table.group_by("k").agg(col("f").median(), col("name").last()).sort("k"),
    ):
        assert on_shards(query) == query.to_arrow()


@pytest.mark.parametrize(("x", "y"), HARD.values(), ids=HARD)
def test_covariances_keep_their_digits(x, y):
    table = ge.table({"x": x, "y": y}, device="cpu")
    query = table.agg(ge.cov("x", "y"), ge.corr("x", "y"))
    (actual,), (expected,) = sharded(table, [1, 2])(query).to_pylist(), query.to_arrow().to_pylist()
    assert actual == pytest.approx(expected, rel=1e-9, abs=0)
