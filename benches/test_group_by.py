"""Group-by

The sum of `--rows` values of 24 bits, beside PyTorch's `index_add_` on dense keys. Skewed keys have
half the rows on one group.
"""

from functools import partial

import numpy as np
import pytest

import gpu_encodings as ge
from benches.conftest import host

GROUP_BITS = [0, 2, 4, 8, 12, 14, 16, 17, 18, 19, 20, 22, 24]


@pytest.fixture(scope="module")
def values(xp, rows):
    plain = xp.random.default_rng(2).integers(0, 1 << 24, rows, dtype=xp.int32)
    return plain.astype("int64"), ge.array(host(plain), ge.BitPacked)


@pytest.fixture
def group_sum(measure, gpu, xp, values):
    return partial(_group_sum, measure, gpu, xp, *values)


def _group_sum(measure, gpu, xp, plain, packed, title, keys, groups, stride=1):
    def index_add(keys, values):
        return values.new_zeros(groups).index_add_(0, keys, values)

    stored = keys if stride == 1 else keys.astype("int64") * stride
    table = ge.table({"key": ge.array(host(stored), ge.BitPacked), "value": packed})
    result = measure(
        f"Sum by {title}",
        table.group_by("key").agg(ge.col("value").sum().alias("total")).collect,
        inputs=[table["key"], packed],
        moved=lambda result: table.nbytes + result.nbytes,
        policy=ge.GroupByPolicy,
        peers=lambda: gpu.peers_ms(PyTorch=gpu.torch_call(index_add, keys, plain)),
    ).to_arrow()
    expected = xp.zeros(groups, "uint64")
    xp.add.at(expected, keys, plain.view("uint64"))
    found = np.zeros(groups, "uint64")
    found[result["key"].to_numpy() // stride] = result["total"].to_numpy()
    assert np.array_equal(found, host(expected))


@pytest.mark.parametrize("shape", ["uniform", "skewed"])
@pytest.mark.parametrize("bits", GROUP_BITS)
def test_group_by(group_sum, integers, rows, bits, shape):
    keys = integers(1 << bits, rows)
    if shape == "skewed":
        keys[integers(2, rows) == 0] = (1 << bits) * 2 // 3
    group_sum(f"2^{bits} {shape} keys", keys, 1 << bits)


def test_group_by_twenty_hot_keys(group_sum, integers, xp, rows):
    keys = xp.where(integers(2, rows) == 0, integers(20, rows) * 50_000, integers(1 << 20, rows))
    group_sum("2^20 keys, half the rows on 20", keys, 1 << 20)


@pytest.mark.parametrize("bits", [8, 20])
def test_group_by_sparse_keys(group_sum, integers, rows, bits):
    keys, stride = integers(1 << bits, rows), (1 << 40 - bits) + 1
    group_sum(f"2^{bits} sparse 40-bit keys", keys, 1 << bits, stride)
