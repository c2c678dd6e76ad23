"""Ordered dictionaries keep their order across shards."""

from decimal import Decimal

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from tests.engines.dask.inline import sharded_table
from tests.engines.dask.test_merging import sharded
from tests.errors import refused
from tests.execution.queries.test_categories import LEVELS, ROWS, assert_ordered, ordered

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


def test_a_shard_that_lists_fewer_categories_is_given_them_all():
    column = pa.chunked_array([ordered(["high", "mid"], ["mid", "high"]), ordered(ROWS)])
    rows = pa.table({"a": column})
    whole, table = ge.table(rows, device="cpu"), sharded_table(rows, [2])
    assert_ordered(table.head(1).to_arrow()["a"], ["high"])
    for query in (
        lambda t: t.filter(a > "low"),
        lambda t: t.select(a.fill_null("unused")),
        lambda t: t.select(ge.len().over("a")),
    ):
        assert query(table).to_arrow() == query(whole).to_arrow()


def test_so_is_one_whose_categories_are_carried():
    levels = [[2], [1], [3]]
    column = pa.chunked_array([ordered([[3]], levels[1:]), ordered([[2]], levels)])
    found = sharded_table(pa.table({"a": column}), [1]).to_arrow()["a"]
    assert found.to_pylist() == [[3], [2]]
    assert all(chunk.dictionary.to_pylist() == levels for chunk in found.chunks)
