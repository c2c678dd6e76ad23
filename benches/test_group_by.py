"""Group-by sum of 24-bit values, from one group to 2^24, beside PyTorch on plain data."""

import importlib.util

import numpy as np
import pytest

import gpu_encodings as ge
from benches.conftest import host

GROUP_BITS = [0, 2, 4, 8, 12, 14, 16, 17, 18, 19, 20, 22, 24]


@pytest.fixture(scope="module")
def values(xp, rows):
    plain = xp.random.default_rng(2).integers(0, 1 << 24, rows, dtype=xp.int32)
    return plain.astype("int64"), ge.array(host(plain), ge.BitPacked)


def index_add(keys, values, groups):
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    keys, values = torch.from_dlpack(keys), torch.from_dlpack(values)
    return lambda: values.new_zeros(groups).index_add_(0, keys, values)


def group_sum(measure, xp, keys, stored_keys, values, groups, stride=1):
    plain, packed = values
    table = ge.table({"key": ge.array(host(stored_keys), ge.BitPacked), "value": packed})
    result = measure(
        table.group_by("key").agg(ge.col("value").sum().alias("total")).collect,
        inputs=[table["key"], packed],
        moved=lambda result: table.nbytes + result.nbytes,
        ceiling="read",
        policy=ge.GroupByPolicy,
        peers=lambda: {"PyTorch": index_add(keys, plain, groups)},
    ).to_arrow()
    expected = xp.zeros(groups, "uint64")
    xp.add.at(expected, keys, plain.view("uint64"))
    found = np.zeros(groups, "uint64")
    found[result["key"].to_numpy() // stride] = result["total"].to_numpy()
    assert np.array_equal(found, host(expected))


@pytest.mark.parametrize("shape", ["uniform", "skewed"])
@pytest.mark.parametrize("bits", GROUP_BITS)
def test_group_by(measure, integers, xp, rows, values, bits, shape):
    keys = integers(1 << bits, rows)
    if shape == "skewed":
        keys[integers(2, rows) == 0] = (1 << bits) * 2 // 3
    group_sum(measure, xp, keys, keys, values, 1 << bits)


def test_group_by_twenty_hot_keys(measure, integers, xp, rows, values):
    keys = xp.where(integers(2, rows) == 0, integers(20, rows) * 50_000, integers(1 << 20, rows))
    group_sum(measure, xp, keys, keys, values, 1 << 20)


@pytest.mark.parametrize("bits", [8, 20])
def test_group_by_sparse_keys(measure, integers, xp, rows, values, bits):
    keys, stride = integers(1 << bits, rows), (1 << 40 - bits) + 1
    group_sum(measure, xp, keys, keys.astype("int64") * stride, values, 1 << bits, stride)
