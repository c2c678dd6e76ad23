"""Writing strings, on each side of every size at which the kernel changes its method."""

import random

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.compress.cascade import Recipe
from gpu_encodings.primitives import decode
from tests import samples

SIZES = {
    "tiny": range(4),
    "short": range(20),
    "two slots fill the stage": range(36, 52),
    "one slot fills the stage": range(80, 95),
    "outliers": [0, 1, 2, 3, 4, 5] * 25 + [2047, 2048, 2600, 5000],
}
TREES = {"plain": ge.Plain, "fsst": Recipe(ge.FSST, {"lengths": samples.packed(16)})}


def assert_copies(sizes, tree, device, count):
    rng = random.Random(0)
    # The bytes past the first few are rare enough for FSST to escape them.
    weights = [3000] * 4 + [1] * 252
    rows = [bytes(rng.choices(range(256), weights, k=rng.choice(sizes))) for _ in range(count)]
    rows = [None if rng.random() < 0.05 else row for row in rows]
    array = ge.array(pa.array(rows, pa.binary()), tree, device)
    # A filter copies even plain strings.
    mask = [index != 3 for index in range(count)]
    assert array.filter(mask).to_arrow().to_pylist() == rows[:3] + rows[4:]


@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize("sizes", SIZES)
def test_strings_of_any_size_are_copied(kernel_device, sizes, tree):
    assert_copies(SIZES[sizes], TREES[tree], kernel_device, 1200)


@pytest.mark.parametrize("tree", TREES)
def test_strings_are_copied_with_wide_offsets(kernel_device, monkeypatch, tree):
    monkeypatch.setattr(decode, "I32", decode.I64)
    assert_copies(SIZES["outliers"], TREES[tree], kernel_device, 400)
