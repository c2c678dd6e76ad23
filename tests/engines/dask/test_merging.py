"""Shards' results merge into the answer of one table. The tasks run here, with no cluster."""

import math
import pickle
import random
import re
import weakref
from decimal import Decimal
from functools import cache, partial

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.engines.dask import ShardedQuery, fragments, shards
from gpu_encodings.execution import stage_runner
from gpu_encodings.plan.logical.nodes import Project
from gpu_encodings.plan.logical.rewrites.splitting import split
from gpu_encodings.plan.logical.traversal import spine, transform
from gpu_encodings.testing import oracle, pools
from tests.conformance import generated
from tests.engines.dask.inline import sharded_table
from tests.errors import refused
from tests.execution.queries.groups import is_same
from tests.spy import metered


def sharded(table, cuts, device="cpu"):
    """Runs queries of the table."""
    together = sharded_table(table.to_arrow(), cuts, device)._plan

    def run(query):
        plan = transform(query._plan, lambda node: node if node.inputs else together)
        return ShardedQuery(plan).to_arrow()

    return run


def table_of(query):
    relation = spine(query._plan)[0].table
    return ge.Table(relation.batch, relation.schema)


def assert_same(actual, expected, unordered_keys=0):
    assert actual.schema.equals(expected.schema, check_metadata=True)
    both = [list(zip(*map(oracle.rows_of, t.columns), strict=True)) for t in (actual, expected)]
    for rows in both:
        rows.sort(key=lambda row: [oracle.key(cell) or (2,) for cell in row[:unordered_keys]])
    for ours, theirs in zip(*both, strict=True):
        assert all(is_same(a, b, 1e-7) for a, b in zip(ours, theirs, strict=True)), (ours, theirs)


@pytest.mark.parametrize("seed", range(12))
def test_generated_queries_give_the_answer_of_one_table(seed):
    pytest.importorskip("duckdb")
    from tests.conformance.test_differential import connect

    rng = random.Random(seed)
    table, reference = generated.tables(rng, "cpu")
    cuts = sorted(rng.choice([0, rng.randint(0, len(table))]) for _ in range(3))
    over = cache(lambda scan: sharded(table_of(ge.Query(scan)), cuts))  # Some queries read a slice.
    with connect(reference) as connection:
        for _ in range(4):
            query, _, *keys = generated.Queries(rng, table, connection).query()
            assert_same(over(spine(query._plan)[0])(query), query.to_arrow(), *keys)


@pytest.mark.parametrize("type_name", pools.TYPES)
def test_every_aggregate_of_every_type_merges(type_name):
    kind, pool = pools.TYPES[type_name]
    values = oracle.arrow([*pools.draw_rows(pool, 90, null_share=0.2), None], kind)
    table = ge.table(
        {"x": values, "key": [*(row % 3 or None for row in range(90)), 9]}, device="cpu"
    )
    run = sharded(table, [1, 40, 40])
    for name in ("sum", "mean", "min", "max", "count", "n_unique", "std", "var", "any", "all"):
        for verbs in (table, table.group_by("key"), table.filter(col("key") < 0)):
            query = verbs.agg(getattr(col("x"), name)())
            try:
                expected = query.to_arrow()
            except ge.Error as error:
                with pytest.raises(type(error), match=f"^{re.escape(str(error))}$"):
                    run(query)
            else:
                assert_same(run(query), expected, expected.num_columns - 1)


@pytest.fixture
def on_device(device, monkeypatch):
    """Sends even a few states to the device, and has it finish them."""
    monkeypatch.setattr(fragments, "HOST_ROWS", 0)
    monkeypatch.setattr(stage_runner, "FEW_GROUPS", 0)
    return device


def test_only_the_final_total_has_to_fit(on_device):
    most = Decimal(10**38 - 1)
    wide = pa.array([most] * 3 + [most.copy_negate()] * 3 + [Decimal(7)], pa.decimal128(38, 0))
    table = ge.table({"w": wide, "n": [2**62] * 3 + [-(2**62)] * 3 + [7]}, device="cpu")
    query = table.agg(col("w").sum(), col("w").mean(), col("n").sum())
    assert list(sharded(table_of(query), [3, 3], on_device)(query).to_pylist()[0].values()) == [
        7,
        1.0,
        7,
    ]


def test_a_sum_that_overflows_only_when_merged_is_named():
    query = ge.table({"n": [2**62] * 2}, device="cpu").agg(col("n").sum())
    with refused(OverflowError, r"^sum\(n\) overflows int64; cast"):
        sharded(table_of(query), [1])(query)


def test_a_variance_survives_a_mean_far_larger_than_its_spread(on_device):
    offsets = [0, 1, 2, 5, 9, 14]
    columns = {"n": [2**62 + n for n in offsets], "x": [2.0**32 + n for n in offsets]}
    table = ge.table({**columns, "key": [1] * 6}, device="cpu")
    query = table.group_by("key").agg(col("n").var(), col("x").var())
    (row,) = sharded(table_of(query), [2, 4], on_device)(query).to_pylist()
    assert math.isclose(row["var(n)"], 881 / 30, rel_tol=1e-15)
    assert math.isclose(row["var(x)"], 881 / 30, rel_tol=1e-12)


def test_ties_in_a_top_k_fall_in_the_order_of_the_rows():
    table = ge.table({"score": [1, 5, 5, 2, 5, 5, 5], "row": range(7)}, device="cpu")
    query = table.sort("score", descending=True).head(4)
    assert sharded(table_of(query), [2, 5])(query)["row"].to_pylist() == [1, 2, 4, 5]


def test_rows_past_a_head_raise_nothing():
    table = ge.table({"n": [1, 2, 5, 0, 0, 0]}, device="cpu")
    run, query = sharded(table, [2, 4]), table.select(10 // col("n"))
    assert run(query.head(3))[0].to_pylist() == [10, 5, 2]
    with refused(ZeroDivisionError, "zero"):
        run(query.head(4))


def test_a_collected_shard_lets_its_source_go_and_can_still_be_made_again():
    source = shards.built(partial(ge.table, {"n": [1, 2, 3]}, device="cpu"))
    (fragment,) = sharded_table(pa.table({"n": [0]}), []).filter(col("n") > 1)._fragments()
    kept = weakref.ref(source.table())
    derived = shards.built(partial(fragments.collected, fragment), source)
    del source
    assert kept() is None
    assert pickle.loads(pickle.dumps(derived)).table().to_arrow()[0].to_pylist() == [2, 3]


def test_rows_that_a_query_keeps_survive_being_spilled_by_dask():
    rows = ge.table({"n": [1, 2, 3]}, device="cpu")
    assert (
        pickle.loads(pickle.dumps(shards.Shard(None, rows))).table().to_arrow() == rows.to_arrow()
    )


def test_a_stage_that_reads_only_kept_rows_keeps_to_its_workers_limit(kernel_device):
    kept = shards.Shard(None, ge.table({"n": range(24_000)}, {"n": ge.Plain}, kernel_device))
    plan = Project(fragments.Source((None,), ("n",)).scan("stage 1"), {"n": col("n") + 1})
    fragment, _ = fragments.cut(plan, fragments.Site("", kernel_device, room=50_000))
    with metered(kernel_device) as memory:
        assert fragments.decoded(fragment, kept)["n"].to_pylist() == list(range(1, 24_001))
    assert memory.peak <= 50_000


def test_equal_states_are_computed_once():
    table = ge.table({"n": [1, 2]}, device="cpu")
    query = table.agg(col("n").sum(), col("n").mean(), col("n").count())
    (share,) = split(query._plan).shares
    assert len(share.local.aggregates) == 4  # Two counts, and the halves of the sum.
