"""Strings are the same key however they are stored, and only if all their bytes are the same."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge


def texts(seed):
    """Each seed favours other words, so FSST learns another table. All share the short strings."""
    random = np.random.default_rng(seed)
    words = [f"{'abcdefgh'[seed:]}{number}/" for number in range(30)]
    own = ["".join(random.choice(words, 3)) for _ in range(1500)]
    shared = [stem * size for stem in ("a", "\0", "ÿab") for size in range(20)]
    return own + shared * 2 + [text + "\0" for text in shared]


@pytest.mark.parametrize("second", [(ge.FSST, 0), (ge.FSST, 3), (ge.Plain, 0)])
def test_partitions_with_other_codes_give_the_same_groups(kernel_device, second):
    parts = [(ge.FSST, texts(0)), (second[0], texts(second[1]))]
    tables = [ge.table({"s": pa.array(rows)}, {"s": kind}, kernel_device) for kind, rows in parts]
    found = ge.concat(tables).group_by("s").agg(ge.len()).to_arrow().to_pydict()
    expected = Counter(text for _, rows in parts for text in rows)
    assert sorted(zip(*found.values(), strict=True)) == sorted(expected.items())
