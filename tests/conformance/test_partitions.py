"""Columns that span many partitions and tiles."""

import math
import random

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.primitives.spans import MAX_VARIANTS
from gpu_encodings.encodings.compress import cascade
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.testing import laws, oracle
from gpu_encodings.testing.oracle import assert_rows
from tests import samples


@pytest.fixture
def unshared_trees(monkeypatch):
    """Each tile is a partition, and takes the tree that suits it best."""
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 1024)
    monkeypatch.setattr(cascade, "_SHARED_TREE_BYTES", 0)


def varied_rows(shapes):
    rng = random.Random(3)
    makers = [
        lambda row: rng.randrange(8),
        lambda row: 10**12 + rng.randrange(1000),
        lambda row: None if row % 5 == 0 else rng.choice((-(2**40), 3, 2**41)),
        lambda row: row // 100 * 1_000_003,
        lambda row: rng.randrange(-(2**31), 2**31),
        lambda row: None,
        lambda row: 2**35 if row % 200 == 0 else rng.randrange(32),
    ][:shapes]
    return [make(row) for make in [*makers, makers[0]] for row in range(1024)][:-100]


@pytest.mark.usefixtures("unshared_trees")
@pytest.mark.parametrize("law", laws.ARRAY_LAWS, ids=lambda law: law.__name__)
@pytest.mark.parametrize("shapes", [2, 7], ids=["few_trees", "many_trees"])
@pytest.mark.host_subset("shapes", "law", one_in=6)
def test_partitions_with_different_trees_keep_the_laws(device, shapes, law):
    rows = varied_rows(shapes)
    array = ge.array(rows, device=device)
    trees = array.tree().count("partitions:")
    assert trees > MAX_VARIANTS if shapes > MAX_VARIANTS else trees == shapes
    law(laws.Sample(array, rows, pa.int64(), [0, 3, 7, 10**12 + 500, 2**41]))


@pytest.mark.usefixtures("unshared_trees")
def test_text_partitions_with_different_trees_are_one_column(device):
    makers = [
        lambda row: b"%04d" % row,
        lambda row: b"%d" % row,
        lambda row: (b"air", b"rail", None)[row % 3],
        lambda row: b"run %d" % (row // 300),
        lambda row: b"same",
    ]
    rows = [make(row) for make in makers for row in range(1024)]
    array = ge.array(pa.array(rows, pa.string()), device=device)
    # The first two are both Plain, but only the second needs offsets.
    assert array.tree().count("partitions:") + 1 > MAX_VARIANTS, array.tree()
    sample = laws.Sample(array, rows, pa.string(), [b"", b"0500", b"air", b"run 2"])
    laws.slices_hold_their_own_rows(sample)
    laws.take_gives_the_rows_asked_for(sample)
    laws.filter_keeps_rows_in_order(sample)
    laws.aggregates_see_only_the_rows_that_pass(sample)


def test_columns_that_are_cut_differently_work_together(device, monkeypatch):
    rows, columns = [row % 61 for row in range(7000)], {}
    for name, partition_rows in (("a", 2048), ("b", 3072), ("c", 8192)):
        monkeypatch.setattr(partitioning, "PARTITION_ROWS", partition_rows)
        columns[name] = ge.array(rows, samples.packed(6), device)
    query = ge.table(columns).slice(1500).filter(col("a") > 9)
    result = query.select((col("b") * col("c")).alias("square")).to_arrow()["square"]
    assert_rows(result, [row * row for row in rows[1500:] if row > 9])


# A run that stays open is carried over a warp's worth of tiles at a time.
RUN_LENGTHS = {
    "one_run": [70_000],
    "long_runs": [5, 34 * 1024, 1, 1018, 1024, 33 * 1024 + 1, 2, 700],
    "runs_of_a_tile": [1024] * 35,
    "runs_of_one": [1] * 3000,
}


@pytest.mark.parametrize("op", oracle.AGGREGATES)
@pytest.mark.parametrize("lengths", RUN_LENGTHS.values(), ids=RUN_LENGTHS)
@pytest.mark.parametrize("partition_rows", [1 << 22, 5 * 1024], ids=["whole", "partitioned"])
@pytest.mark.host_subset("partition_rows", "lengths", "op", one_in=4)
def test_runs_of_keys_carry_across_tiles(device, monkeypatch, partition_rows, lengths, op):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", partition_rows)
    rng = random.Random(4)
    keys = [(7, None, 9)[run % 3] for run, length in enumerate(lengths) for _ in range(length)]
    values = [None if row % 11 == 0 else rng.randint(-(10**6), 10**6) for row in range(len(keys))]
    key_array = ge.array(keys, samples.run_end(samples.PLAIN), device)
    run_keys, totals = ge.reduce_by_key(key_array, ge.array(values, ge.Plain, device), op)
    expected_keys, groups = oracle.runs(keys, values)
    assert_rows(run_keys, expected_keys)
    oracle.assert_aggregates(op, lambda: totals, groups, pa.int64())


@pytest.mark.usefixtures("small_partitions")
def test_float_sums_accumulate_in_float64_and_repeat(device):
    rng = random.Random(5)
    source = pa.array([rng.uniform(0, 1e6) for _ in range(9000)], pa.float32())
    array = ge.array(source, device=device)
    (total,) = {array.sum().as_py() for _ in range(5)}
    assert total == pytest.approx(math.fsum(source.to_pylist()), rel=1e-13)
