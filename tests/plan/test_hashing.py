"""The hash by which rows are dealt into shares."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.plan.hashing import HASHES, key_hash, share_of

TEXTS = [None, *("é" * (size % 3) + "abcdefgh"[size % 8] * size for size in range(40))]


def hashes(device, *columns, encoding=None):
    data = {f"c{index}": each for index, each in enumerate(columns)}
    table = ge.table(data, encoding and dict.fromkeys(data, encoding), device)
    return table.select(key_hash(map(col, data)).alias("h")).to_arrow()["h"].to_pylist()


def test_a_number_has_one_hash_whatever_its_width_and_its_neighbours(device):
    small = [-5, 0, 7, None]
    expected = hashes("cpu", pa.array(small, pa.int8()))
    assert hashes(device, pa.array([*small, 2**62]))[:4] == expected
    wide = pa.array([*small, 2**64, 2**100, -(2**65)], pa.decimal128(38, 0))
    found = hashes(device, wide)
    assert found[:4] == expected
    assert found == hashes("cpu", wide)
    assert len(set(found)) == 6  # A null has the hash of zero.
    assert (
        hashes("cpu", pa.array([2**63], pa.uint64()))
        == hashes("cpu", pa.array([Decimal(2**63), Decimal(-1)], pa.decimal128(38, 0)))[:1]
    )


@pytest.mark.parametrize("encoding", [ge.Plain, ge.Dictionary, ge.FSST])
def test_a_string_has_one_hash_in_every_encoding(device, encoding):
    found = hashes(device, pa.array(TEXTS), encoding=encoding)
    assert found == hashes("cpu", pa.array(TEXTS, pa.large_string()), encoding=ge.Plain)
    assert len(set(found)) == len(TEXTS) - 1  # A null has the hash of the empty string.


def test_categories_have_the_hashes_of_their_values():
    ordered = pa.DictionaryArray.from_arrays([1, 0, 1], ["b", "a"], ordered=True)
    assert hashes("cpu", ordered) == hashes("cpu", pa.array(["a", "b", "a"]))


def test_floats_that_group_together_have_one_hash(device):
    floats = pa.array([0.0, -0.0, np.nan, -np.nan, 1.5])
    zero, negative, nan, other_nan, rest = found = hashes(device, floats, pa.array([True] * 5))
    assert zero == negative != nan == other_nan != rest
    assert found == hashes("cpu", floats.cast(pa.float32()), pa.array([True] * 5))
    assert all(0 <= each < HASHES for each in found)


def test_keys_with_a_stride_are_dealt_evenly():
    table = ge.table({"k": np.arange(20_000) << 32}, device="cpu")
    shares = table.group_by(share_of([col("k")], 8).alias("s")).agg(ge.len()).to_arrow()
    assert len(shares) == 8
    assert all(2300 < rows < 2700 for rows in shares.column(1).to_pylist())
