"""Rows that are packed into records and summed by bucket give the same groups as any others."""

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.primitives import group_partitioned, hash_tables
from tests.spy import watching

ROWS = np.arange(9000)


@pytest.fixture(autouse=True)
def few_rows_suffice(monkeypatch):
    monkeypatch.setattr(group_partitioned, "LEAST_ROWS", 0)
    monkeypatch.setattr(group_partitioned, "LEAST_GROUPS", 0)


def assert_in_buckets(table, source, device, kinds):
    with watching(device) as calls:
        totals = (getattr(col("x"), kind)().alias(f"x_{kind}") for kind in kinds)
        found = table.group_by("key").agg(*totals).to_arrow()
    assert "ge_sum_buckets" in calls.names
    expected = source.group_by("key").aggregate([("x", kind) for kind in kinds])
    assert found.sort_by("key").to_pydict() == expected.sort_by("key").to_pydict()


def test_a_crowded_table_grows_over_a_slice_of_mixed_encodings(kernel_device, monkeypatch):
    monkeypatch.setattr(hash_tables, "FIRST_SLOTS", 256)
    hash_tables._remembered.cache_clear()
    values = pa.array(np.array([-128, -1, 0, 127])[ROWS % 4], mask=ROWS % 7 == 0)
    source = pa.table({"key": ROWS * 7919 % 2999 * 1001, "x": values})
    parts = [
        ge.table(source.slice(start, 4096), {"key": kind, "x": ge.Plain}, kernel_device)
        for start, kind in [(0, ge.Plain), (4096, ge.BitPacked), (8192, ge.Plain)]
    ]
    table = ge.concat(parts).slice(1037, 7500)
    assert_in_buckets(table, source.slice(1037, 7500), kernel_device, ["sum", "min"])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_a_record_keeps_the_extremes_of_a_type(kernel_device, dtype):
    extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    keys = pa.array(ROWS * 7919 % 2999 * 1001 - 1, mask=ROWS % 50 == 0)
    source = pa.table({"key": keys, "x": extremes[ROWS % 2]})
    table = ge.table(source, dict.fromkeys(source.column_names, ge.Plain), kernel_device)
    assert_in_buckets(table, source, kernel_device, ["sum"])
