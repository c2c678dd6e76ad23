"""Every kind of join finds the right pairs, whatever its keys and whichever table they get."""

import random
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.primitives import join_tables, launch
from gpu_encodings.testing import pools
from tests.errors import refused
from tests.execution.joins.pairs import KINDS, assert_joins, expected_pairs, keyed, rows_of
from tests.spy import watching
from tests.targets import HOST, skip_without_nvcomp

I64 = [pa.int64()]


def drawn(pool, count, seed, null_share=0.1):
    rng = random.Random(seed)
    return [(None if rng.random() < null_share else rng.choice(pool),) for _ in range(count)]


@pytest.mark.host_subset("how", "nulls_equal", one_in=2)
@pytest.mark.parametrize("nulls_equal", [False, True])
@pytest.mark.parametrize("how", KINDS)
def test_each_kind_of_join(device, how, nulls_equal):
    left, right = drawn(range(60), 1500, 1), drawn(range(30, 90), 70, 2)
    assert_joins(left, right, I64, device, how, nulls_equal)


@pytest.mark.host_subset("type_name", "how", one_in=2)
@pytest.mark.parametrize(("how", "nulls_equal"), [("inner", False), ("left", True)])
@pytest.mark.parametrize("type_name", pools.TYPES)
def test_keys_of_every_type(device, type_name, how, nulls_equal):
    kind, pool = pools.TYPES[type_name]
    if device == HOST and type_name not in ("int64", "float32", "string", "full_decimal", "bool"):
        pytest.skip("other types reach the same kernels")
    left, right = drawn(pool, 90, 3), drawn(pool[::2], 20, 4)
    assert_joins(left, right, [kind], device, how, nulls_equal)


TABLES = {
    "the whole range with direct addressing": random.Random(1).sample(range(5, 305), 300),
    "a bitmap with direct addressing": random.Random(1).sample(range(900), 300),
    "the whole range with rows in the keys' order": list(range(7, 1307)),
    "a ranked bitmap with rows in the keys' order": list(range(0, 130_000, 100)),
    "a ranked bitmap with rows by rank": random.Random(1).sample(range(0, 4 * 10**6, 3), 300),
    "a ranked bitmap with lists of rows": [row * row % 70_001 % 50 * 999 for row in range(300)],
    "a hash table behind a Bloom filter with rows beside the keys": [
        row * 10**15 for row in range(300)
    ],
    "a hash table behind a Bloom filter with lists of rows": [r % 9 * 10**15 for r in range(300)],
}


@pytest.mark.host_subset("method", "how", one_in=2)
@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize("method", TABLES)
def test_the_table_suits_the_keys(device, method, how):
    keys = TABLES[method]
    left = drawn([*keys, -1, *(key + 1 for key in keys)], 2500, 5)
    query = assert_joins(left, [(key,) for key in keys], I64, device, how)
    assert device == "cpu" or f"table: {method}, of" in query.explain()


@pytest.mark.parametrize("kept", [0, 1, 31, 32, 33, 700, 140_000])
def test_rows_that_pass_wait_for_those_of_later_tiles(device, kept, monkeypatch):
    monkeypatch.setattr(launch, "_WARPS_PER_SM", Fraction(1, 1024))  # Else a warp has one tile.
    keys = np.random.default_rng(kept).permutation(140_000)
    probe = ge.table({"k": keys, "row": np.arange(len(keys))}, {"k": ge.Plain}, device).slice(5)
    build = ge.table({"k": np.arange(0, 140_000, 140), "v": np.arange(1000)}, device=device)
    found = probe.filter(col("k") < 140 * kept).join(build, "k").select("row", "v")
    rows = np.flatnonzero((keys < 140 * kept) & (keys % 140 == 0))
    assert rows_of(found) == {(row, keys[row] // 140): 1 for row in rows[rows >= 5]}


def test_keys_that_share_a_bit_of_a_folded_bitmap_do_not_match(kernel_device):
    keys = [row * 7919 for row in range(900)]
    probes = [(key + step * 2**19,) for key in keys for step in (-1, 0, 2)]
    with watching(kernel_device) as calls:
        assert_joins(probes, [(key,) for key in keys], I64, kernel_device, "inner")
    assert any("may_contain" in source for source in calls.sources)


def test_two_wide_keys_are_behind_a_bloom_filter(kernel_device):
    keys = [(row * 10**15, row % 7 * 10**18) for row in range(300)]
    probes = [(a + step, b) for a, b in keys for step in range(-4, 4)]
    with watching(kernel_device) as calls:
        assert_joins(probes, keys, I64 * 2, kernel_device, "inner")
    assert any("may_contain" in source for source in calls.sources)


@pytest.mark.parametrize(("count", "is_asked"), [(256, True), (257, False)])
def test_a_bloom_filter_that_is_too_full_is_not_asked(kernel_device, monkeypatch, count, is_asked):
    monkeypatch.setattr(join_tables, "_MOST_SCREEN_WORDS", 32)
    keys = [row * 10**15 for row in range(count)]
    left = drawn([*keys, *(key + 1 for key in keys)], 2500, 5)
    query = assert_joins(left, [(key,) for key in keys], I64, kernel_device, "inner")
    assert ("Bloom" in query.explain()) == is_asked


@pytest.mark.host_subset("how", "right", one_in=3)
@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize("right", [["oak", "yew", None, ""], ["oak", "ash", "oak"], [None]])
def test_a_dictionary_is_probed_once_for_each_value(device, how, right):
    left = drawn(["ash", "elm", "oak", ""], 1500, 7)
    keys = [(key,) for key in right]
    query = assert_joins(left, keys, [pa.string()], device, how, encoding=ge.Dictionary)
    if how in ("semi", "anti"):
        assert "probed once for each distinct value of k0" in query.explain()


def test_a_table_follows_the_keys_that_pass_and_not_their_column(kernel_device):
    right = ge.table({"k": [2**62, 5, 9, -(2**62)], "v": [0, 1, 2, 3]}, device=kernel_device)
    left = ge.table({"k": [5, 6, 9, 2**62, 9]}, device=kernel_device)
    query = left.join(right.filter(col("v").between(1, 2)), "k")
    assert rows_of(query) == {(5, 1): 1, (9, 2): 2}
    assert "bitmap" in query.explain()


@pytest.mark.host_subset("how", "kinds", one_in=2)
@pytest.mark.parametrize("how", ["inner", "full", "anti"])
@pytest.mark.parametrize(
    "kinds",
    [[pa.int8(), pa.int32()], [pa.string(), pa.int64(), pa.float64()]],
    ids=["one_word", "several_words"],
)
def test_several_keys(device, kinds, how):
    values = {pa.string(): ["", "a", "ab"], pa.float64(): [0.0, -0.0, float("nan")]}
    rng = random.Random(6)
    keys = [
        tuple(rng.choice([None, *values.get(kind, [-3, 0, 100])]) for kind in kinds)
        for _ in range(150)
    ]
    assert_joins(keys[:110], keys[110:], kinds, device, how, nulls_equal=how == "full")


@pytest.mark.parametrize(
    ("encoding", "kind"),
    [
        *((e, pa.int64()) for e in (ge.RunEnd, ge.Delta, ge.Sparse, ge.Dictionary, ge.Zstd)),
        *((e, pa.string()) for e in (ge.Dictionary, ge.FSST, ge.Zstd)),
    ],
)
@pytest.mark.host_subset("encoding", one_in=5)
def test_keys_and_payloads_in_any_encoding(device, encoding, kind, small_partitions):
    if encoding is ge.Zstd:
        skip_without_nvcomp(device)
    make = str if kind == pa.string() else int
    left = [(make(row // 3),) for row in range(5000)]
    right = [(make(row * 2),) for row in range(4500)]
    a = keyed("a", left, [kind], device, encoding).slice(700)
    b = keyed("b", right, [kind], device, encoding).slice(130)
    query = a.join(b.with_columns(col("k0").alias("again")), "k0").select("a", "b", "again")
    pairs = expected_pairs(left, right, "inner")
    assert rows_of(query) == {(x, y, right[y][0]): 1 for x, y in pairs if x >= 700 and y >= 130}


@pytest.mark.host_subset("how", "left", one_in=6)
@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize(("left", "right"), [(0, 5), (5, 0), (0, 0)])
def test_an_empty_side(device, how, left, right):
    assert_joins(drawn([1, 2], left, 1, 0), drawn([1, 2], right, 2, 0), I64, device, how)


def test_a_key_may_equal_a_marker_or_lie_outside_the_other_side(device):
    extremes = [(-1,), (0,), (-(2**63),), (2**63 - 1,)]
    assert_joins([*extremes, (7,)], extremes, I64, device, "left")
    assert_joins([*extremes, (2**32 + 1,), (1,)], [(1,), (2,)], I64, device, "left")


def test_codes_of_different_dictionaries_do_not_match(device):
    left, right = [("ash",), ("elm",), ("oak",)] * 9, [("oak",), ("yew",)]
    assert_joins(left, right, [pa.string()], device, "inner", encoding=ge.Dictionary)


@pytest.mark.parametrize(
    ("left", "right", "matched"),
    [
        (pa.array([2**60, -1, 5]), pa.array([2**60 + 1, 2**64 - 1, 5], pa.uint64()), [2]),
        (pa.array([1, 2, 3]), pa.array([Decimal("2.00"), Decimal("3.01")]), [1]),
        (pa.array([1, 2, 3], pa.int8()), pa.array([3.0, 1.5]), [2]),
        (pa.array([2**53 + 1, 2**53, -3, 0]), pa.array([2.0**53, -3.0, -0.0]), [1, 2, 3]),
        (pa.array([date(2024, 1, 2)] * 2), pa.array([datetime(2024, 1, 2)]), [0, 1]),
        (pa.array(["a", "b"]), pa.array([b"b"], pa.large_binary()), [1]),
        (pa.array(pd.Categorical(["b", "a"], ["b", "a"], True)), pa.array(["a"]), [1]),
    ],
    ids=["signs", "decimal", "float", "large_beside_float", "instants", "binary", "categories"],
)
def test_keys_of_different_types_match_as_they_compare(device, left, right, matched):
    a = ge.table({"k": left, "row": range(len(left))}, device=device)
    for how in ("inner", "semi"):
        result = a.join(ge.table({"k": right}, device=device), "k", how).sort("row").to_arrow()
        assert result["row"].to_pylist() == matched
        assert result["k"].to_pylist() == left.take(matched).to_pylist()


def test_keys_that_cannot_be_compared_are_named():
    left, right = (ge.table(data, device="cpu") for data in ({"n": [1]}, {"s": ["1"]}))
    with refused(TypeError, "cannot join n of type int64 with s of type string"):
        left.join(right, left_on="n", right_on="s")
    with refused(TypeError, "cannot join n of type int64 with n of type string"):
        left.join(right.select(col("s").alias("n")), "n")


def test_a_large_integer_is_compared_with_a_float_exactly(device):
    numbers = [2**53 + 1, 2**63 - 1, -(2**63), -(2**53) - 1, 5, 0]
    floats = [2.0**53, 2.0**63, -(2.0**63), -(2.0**53), float("inf"), -0.0]
    n, x = col("n"), col("x")
    result = ge.table({"n": numbers, "x": floats}, device=device).select(n == x, n < x).to_arrow()
    assert result[0].to_pylist() == [a == b for a, b in zip(numbers, floats, strict=True)]
    assert result[1].to_pylist() == [a < b for a, b in zip(numbers, floats, strict=True)]


def test_one_key_may_hold_every_row(device):
    rows = 3000 if device == HOST else 100_000
    table = ge.table({"k": [7] * rows, "v": range(rows)}, device=device)
    pairs = table.join(table, "k")
    assert pairs.agg(ge.len()).to_arrow()[0][0].as_py() == rows**2
    assert len(pairs.head(10).to_arrow()) == 10


def test_too_many_pairs_stream_or_are_refused():
    table = ge.table({"k": [7] * 10**6, "v": range(10**6)}, device="cpu")
    pairs = table.join(table, "k")
    for run in (pairs.to_arrow, pairs.collect, pairs.sort("v").to_arrow):
        with refused(MemoryError, "a join gives 1,000,000,000,000 rows"):
            run()
    assert pairs.to_reader().read_next_batch().num_rows > 0
