"""Ordered dictionaries keep their order across shards."""

from decimal import Decimal

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from tests.engines.dask.inline import sharded_table
from tests.engines.dask.test_merging import sharded
from tests.errors import refused
from tests.execution.queries.test_categories import LEVELS, ROWS, ordered

a = col("a")


def test_shards_merge_in_the_order_of_the_categories():
    table = ge.table({"a": ordered(ROWS), "k": [1, 1, 2, 2, 1, 2]}, device="cpu")
    run = sharded(table, [1, 1, 3])
    for query in (
        table.agg(a.max(), a.n_unique().alias("n")),
        table.filter(a > "high").agg(a.min()),
        table.filter(a == "unused").group_by("a").agg(col("k").sum()),
        table.group_by("a").agg(col("k").n_unique()).sort("a"),
        table.filter(a >= "mid").sort("a", descending=True).head(3),
    ):
        assert run(query) == query.to_arrow()


@pytest.mark.parametrize("levels", [[2.5, -1.0], [Decimal("2.50"), Decimal("-1.00")]])
def test_shards_add_up_values_and_not_ranks(levels):
    table = ge.table({"a": ordered(levels * 2, levels)}, device="cpu")
    query = table.agg(a.sum().alias("sum"), a.mean().alias("mean"))
    assert sharded(table, [1])(query).to_pylist() == [{"sum": 3, "mean": 0.75}]


def test_shards_whose_orders_conflict_are_refused():
    rows = pa.table({"a": pa.chunked_array(ordered(ROWS, each) for each in (LEVELS, LEVELS[::-1]))})
    with refused(ValueError, "column 'a' has the ordered categories"):
        sharded_table(rows, [len(ROWS)])
