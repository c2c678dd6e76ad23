"""Every way of finding groups gives every aggregate the same answer."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.primitives import group_by, group_partitioned, hash_tables
from gpu_encodings.backends.gpu.primitives.group_by import Strategy
from gpu_encodings.execution import stage_runner
from gpu_encodings.testing import oracle, pools
from tests.errors import refused
from tests.execution.queries.groups import assert_groups, grouped, table_of
from tests.spy import watching

ROWS = 5000
RUNS = "reduce-by-key"
# What explain() says, how many keys there are to draw from, and the step between them.
STRATEGIES = {
    "private": (Strategy.PRIVATE.value, 2, 1),
    "shared": (Strategy.SHARED.value, 500, 1),
    "ranges": (Strategy.SHARED.value, 500, 120),
    "global": (Strategy.GLOBAL.value, 1500, 3),
    "hashed": (Strategy.HASHED.value, 1500, 10**12 + 1),
    "tuples": (Strategy.HASHED.value, 1500, 10**12 + 1),
    "growing": (Strategy.HASHED.value, 1500, 10**12 + 1),
    "buckets": (Strategy.GLOBAL.value, 1500, 3),
    "hashed buckets": (Strategy.HASHED.value, 1500, 1001),
    "runs": (RUNS, 300, 1000),
}
VALUES = {
    "signed": (pa.int32(), pools.TYPES["int32"][1]),
    "small": (pa.int64(), pools.TYPES["small_int64"][1]),
    "wide": pools.TYPES["wide_decimal"],
    "float": (pa.float64(), [0.5, -2.25, 1024.0, 7.0, 0.0, -0.0] * 30 + [pools.NAN]),
    "flag": (pa.bool_(), [False, True]),
    "text": pools.TYPES["string"],
}
AGGREGATES = {
    "sums": [("sum", "signed"), ("sum", "small"), ("count", "small"), ("sum", "flag")],
    "wide_sums": [("sum", "wide"), ("mean", "wide"), ("mean", "signed")],
    "extremes": [("min", "signed"), ("max", "small"), ("any", "flag"), ("all", "flag")],
    "floats": [("min", "float"), ("max", "float"), ("sum", "float"), ("mean", "float")],
    "wide_extremes": [("min", "wide"), ("max", "wide")],
    "strings": [("min", "text"), ("max", "text")],
    "spread": [("std", "float"), ("var", "float")],
    "distinct": [("n_unique", "signed"), ("n_unique", "text")],
}


@pytest.fixture(params=STRATEGIES)
def strategy(request, monkeypatch):
    if "buckets" in request.param:
        monkeypatch.setattr(group_partitioned, "LEAST_ROWS", 0)
        monkeypatch.setattr(group_partitioned, "LEAST_GROUPS", 0)
    if request.param in ("ranges", "global", "buckets"):
        monkeypatch.setattr(group_by, "_MOST_RANGES", 100 * (request.param == "ranges"))
    if request.param == "growing":
        monkeypatch.setattr(hash_tables, "FIRST_SLOTS", 64)
    return request.param


def draw_keys(strategy, rows, skewed):
    _, count, step = STRATEGIES[strategy]
    rng = np.random.default_rng(1)
    ranks = rng.integers(0, count, rows)
    if skewed:
        ranks[rng.random(rows) < 0.9] = count - 1
    return ((np.sort(ranks) if strategy == "runs" else ranks) - count // 3) * step


@cache
def value_columns():
    columns = {}
    for seed, (name, (kind, pool)) in enumerate(VALUES.items()):
        share = 0.2 * (name not in ("signed", "wide"))
        columns[name] = pools.draw_rows(pool, ROWS, seed, share, (1, 1, 2)), kind
    return columns


def load(strategy, device, skewed=False):
    keys = draw_keys(strategy, ROWS, skewed).tolist()
    columns = {"key": (keys, pa.int64())}
    if strategy == "tuples":
        columns["name"] = [None if k % 7 == 0 else b"n%d" % (k % 5) for k in keys], pa.string()
    names = list(columns)
    columns |= value_columns()
    encodings = dict.fromkeys(columns, ge.Plain) | {"small": ge.BitPacked}
    return table_of(columns, device, encodings), columns, names


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize("family", AGGREGATES)
@pytest.mark.host_subset("strategy", "family", one_in=4)
def test_a_strategy_computes_each_aggregate_on_even_and_skewed_keys(device, strategy, family):
    for skewed in (False, True):
        table, columns, keys = load(strategy, device, skewed)
        assert_groups(table, columns, keys, AGGREGATES[family])
    if device != "cpu" and family != "distinct":
        assert STRATEGIES[strategy][0] in grouped(table, keys, AGGREGATES[family]).explain()


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.host_subset("strategy", one_in=2)
def test_groups_that_a_filter_empties_are_left_out(device, strategy, monkeypatch):
    table, columns, keys = load(strategy, device)
    # A group whose values are all zero or null leaves no mark on these totals.
    aggregates = [("sum", "small"), ("max", "signed")]
    for few_groups, limit in [(stage_runner.FEW_GROUPS, 1), (0, 1), (0, 0)]:
        monkeypatch.setattr(stage_runner, "FEW_GROUPS", few_groups)
        keep = [(row or 0) < limit for row in columns["small"][0]]
        query = table.filter(col("small").fill_null(0) < limit)
        assert_groups(query, columns, keys, aggregates, keep)


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize(("start", "length"), [(1037, 3000), (4999, 1), (2048, 0)])
def test_a_slice_groups_only_its_own_rows(device, strategy, start, length):
    table, columns, keys = load(strategy, device)
    keep = [start <= row < start + length for row in range(ROWS)]
    assert_groups(table.slice(start, length), columns, keys, AGGREGATES["sums"], keep)


@pytest.mark.host_subset("strategy", one_in=3)
def test_a_group_whose_sum_overflows_raises(device, strategy):
    keys = draw_keys(strategy, ROWS, skewed=True).tolist()
    columns = {"key": (keys, pa.int64()), "x": ([2**62 - k % 2 for k in keys], pa.int64())}
    table = table_of(columns, device, dict.fromkeys(columns, ge.Plain))
    with refused(OverflowError, r"sum\(x\) overflows int64"):
        grouped(table, ["key"], [("sum", "x")]).to_arrow()
    assert_groups(table, columns, ["key"], [("mean", "x")])


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize("strategy", ["buckets", "hashed buckets"], indirect=True)
def test_rows_that_find_no_room_in_a_bucket_are_added(kernel_device, strategy, monkeypatch):
    table, columns, keys = load(strategy, kernel_device)
    aggregates = [("min", "signed"), ("sum", "flag")]
    for stage, queue in [(1.5, 1.2), (0.1, 1.2), (0.1, 0)]:
        monkeypatch.setattr(group_partitioned, "STAGE_SLACK", stage)
        monkeypatch.setattr(group_partitioned, "QUEUE_SLACK", queue)
        with watching(kernel_device) as calls:
            assert_groups(table, columns, keys, aggregates)
        assert "ge_sum_buckets" in calls.names


@pytest.mark.parametrize("strategy", ["hashed buckets"], indirect=True)
def test_a_group_of_zeros_is_found_when_key_and_value_fill_a_word(kernel_device, strategy):
    rows = np.arange(ROWS)
    keys, values = rows % 1024 * (2**30 + 1), rows % 1024 % 256 * (2**16 + 1)
    columns = {"key": (keys.tolist(), pa.int64()), "x": (values.tolist(), pa.int64())}
    table = table_of(columns, kernel_device, dict.fromkeys(columns, ge.Plain))
    with watching(kernel_device) as calls:
        assert_groups(table, columns, ["key"], [("sum", "x")])
    assert any("WordTable, BitField<u64, 0, 40>" in source for source in calls.sources)


def test_truncated_times_are_dense_keys(device):
    days = np.arange(ROWS) * 7 % 45 - 20
    times = days.astype("M8[D]") + np.arange(ROWS).astype("m8[us]")
    query = ge.table({"t": times}, device=device).group_by(day=col("t").dt.truncate("1d")).len()
    assert "dense keys" in query.explain()
    found, (distinct, counts) = query.sort("day").to_arrow(), np.unique(days, return_counts=True)
    assert np.array_equal(found["day"], distinct.astype("M8[D]"))
    assert np.array_equal(found[1], counts)


def test_too_many_groups_is_a_memory_error_that_leaves_the_table_usable(kernel_device, monkeypatch):
    table, columns, keys = load("hashed", kernel_device)
    hash_tables._remembered.cache_clear()  # An earlier test may have found a size that suffices.
    with monkeypatch.context() as patch:
        patch.setattr(hash_tables, "FIRST_SLOTS", 64)
        patch.setattr(hash_tables, "MAX_SLOTS", 512)
        with refused(MemoryError, "too many groups"):
            grouped(table, keys, AGGREGATES["sums"]).to_arrow()
    assert_groups(table, columns, keys, AGGREGATES["sums"])


@pytest.mark.parametrize("skewed", [False, True], ids=["even", "skewed"])
def test_contended_totals_lose_no_update(gpu, strategy, skewed):
    """Fibers never race, so only a GPU can show a lost carry, insert or lock."""
    rows, rng = 2_000_000, np.random.default_rng(2)
    keys = draw_keys(strategy, rows, skewed)
    x, few = rng.integers(-(2**62), 2**62, rows), rng.integers(0, 5000, rows)
    factor = 2**30 + 1
    words = pa.array([f"word {number:05}" for number in range(5000)]).take(few)
    distinct, group = np.unique(keys, return_inverse=True)
    data = {"key": keys, "x": x, "word": words, "few": few}
    if strategy == "tuples":
        data["key"] = pa.array([f"key {n:07}" for n in range(len(distinct))]).take(group)
    table = ge.table(data, dict.fromkeys(data, ge.Plain), gpu)
    wide = col("x").cast(pa.decimal128(38, 0)) * factor

    order = np.argsort(group, kind="stable")
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))

    def totals(function, values):
        return function.reduceat(values[order], starts).tolist()

    halves = zip(totals(np.add, x >> 32), totals(np.add, x & 0xFFFFFFFF), strict=True)
    counts = np.bincount(np.unique(group * 5000 + few) // 5000).tolist()
    checks = [
        [(wide.sum(), [((high << 32) + low) * factor for high, low in halves])],
        [
            (wide.min(), [each * factor for each in totals(np.minimum, x)]),
            (col("x").max(), totals(np.maximum, x)),
            (ge.len(), np.bincount(group).tolist()),
        ],
        [
            (col("word").min(), [b"word %05d" % each for each in totals(np.minimum, few)]),
            (col("word").max(), [b"word %05d" % each for each in totals(np.maximum, few)]),
        ],
        [(col("word").n_unique(), counts), (col("few").n_unique(), counts)],
    ]
    for check in checks * 2:
        result = table.group_by("key").agg(*(expr for expr, _ in check)).to_arrow().sort_by("key")
        for column, (_, expected) in zip(result.columns[1:], check, strict=True):
            oracle.assert_rows(column, expected)
