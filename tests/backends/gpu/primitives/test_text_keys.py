"""Strings are the same key however they are stored, and only if all their bytes are the same."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.backends.gpu.primitives.hash_tables import HashTables
from gpu_encodings.backends.gpu.stand_in import StandInRuntime
from tests.targets import GPU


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


def test_a_key_may_look_like_an_empty_slot(kernel_device):
    rows = np.arange(200_000 if kernel_device == GPU else 3000)
    wide = np.array([0, 2**64 - 1, 2**64 - 2], np.uint64)[rows % 3]
    source = pa.table({"wide": wide, "s": (rows % 1000).astype(str)})
    table = ge.table(source, dict.fromkeys(source.column_names, ge.Plain), kernel_device)
    found = table.group_by("wide", "s").len().sort("wide", "s").to_arrow()
    expected = source.group_by(["wide", "s"]).aggregate([([], "count_all")])
    assert found.columns == expected.sort_by([("wide", "ascending"), ("s", "ascending")]).columns


def test_a_table_that_is_full_before_any_key_has_a_number_grows(kernel_device, monkeypatch):
    """A GPU's threads can claim every slot at once. Fibers take turns, so here it starts full."""
    new, made = HashTables.new, []

    def full_at_first(tables, *arguments):
        if isinstance(tables._runtime, StandInRuntime):
            return new(tables, *arguments)
        made.append(new(tables, *arguments))
        if len(made) == 1:
            tables._runtime.fill(made[0].tags.head(made[0].slots), 1)
        return made[-1]

    monkeypatch.setattr(HashTables, "new", full_at_first)
    rows = texts(0)
    table = ge.table({"s": pa.array(rows)}, {"s": ge.FSST}, kernel_device)
    found = table.group_by("s").agg(ge.len()).to_arrow().to_pydict()
    assert sorted(zip(*found.values(), strict=True)) == sorted(Counter(rows).items())
    assert made[1].slots > made[0].slots


def test_far_more_threads_than_slots_each_bring_a_new_key(gpu):
    keys = pa.array(np.arange(1 << 23)).cast(pa.string())
    counts = ge.table({"s": keys}, {"s": ge.Plain}, gpu).group_by("s").len().to_arrow()[1]
    assert np.array_equal(counts, np.ones(len(keys)))
