"""Strings, on each side of every size at which a kernel changes its method."""

import random
import re

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import gpu_encodings as ge
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.primitives import decode
from gpu_encodings.backends.gpu.primitives.symbol_tables import symbol_tables
from gpu_encodings.encodings.compress.cascade import Recipe
from gpu_encodings.execution import frames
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


@pytest.mark.host_subset("tree", "kind", one_in=2)
@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize("kind", [pa.string(), pa.binary()], ids=str)
def test_patterns_match_on_each_side_of_the_largest_automaton(kernel_device, kind, tree):
    rng = random.Random(1)
    rows = ["".join(rng.choices("aaab東", k=rng.randint(0, 36))) for _ in range(150)]
    rows += ["a" * size for size in range(123, 130)]
    patterns = ["", "%", "_", "%%a", "%東_b%", "%" + "_" * 32, "%a________b%", "%a__b"]
    patterns += [each * size for each in "a_" for size in (125, 126, 127, 128)]
    for row in rows[:25]:
        patterns.append("".join(rng.choices([each, "_", "%"], [6, 2, 1])[0] for each in row))
    table = ge.table({"a": ge.array(pa.array(rows, kind), TREES[tree], kernel_device)})
    convert = str if kind == pa.string() else str.encode
    for pattern in patterns:
        regex = re.compile(convert(pattern.replace("_", ".").replace("%", ".*")))
        result = table.select(ge.col("a").str.like(convert(pattern))).to_arrow()[0]
        assert result.to_pylist() == [bool(regex.fullmatch(convert(row))) for row in rows]


@pytest.mark.usefixtures("small_partitions")
def test_a_pattern_runs_on_the_codes_of_each_symbol_table(kernel_device):
    rng = random.Random(2)
    # Each alphabet needs a table of its own, and the rarest bytes are escaped.
    alphabets = [b"abc" * 900 + bytes(range(256)), b"xyzb" * 900 + bytes(range(256))]
    rows = [bytes(rng.choices(alphabets[row // 4096], k=row % 40)) for row in range(6000)]
    table = ge.table({"a": rows}, {"a": TREES["fsst"]}, kernel_device)
    with devices.resolve(kernel_device).runtime.activate():
        found = symbol_tables(devices.resolve(kernel_device).runtime, table["a"]._column)
    assert found.numbers.tolist().count(found.numbers[0]) < len(found.numbers) == 3
    # The strings of a conditional could be of any column, so they are decoded.
    either = ge.when(ge.col("a") > b"b").then(ge.col("a")).otherwise(b"")
    for part in (b"b", b"bb", b"cab", b"zyx", b"\xff", b"\x07", b"b" * 5):
        result = table.select(ge.col("a").str.contains(part), either.str.contains(part)).to_arrow()
        assert result[0].to_pylist() == [part in row for row in rows]
        assert result[1].to_pylist() == [row > b"b" and part in row for row in rows]


@pytest.mark.parametrize("pattern", ["%7 of%", "word _1%", "%none%"])
def test_a_kernel_matches_a_dictionary_of_much_text(kernel_device, monkeypatch, pattern):
    strings = pa.array([f"word {row % 300} of many" if row % 9 else None for row in range(2500)])
    table = ge.table({"s": strings}, {"s": ge.Dictionary}, kernel_device)
    monkeypatch.setattr(frames, "MOST_HOST_MATCHED_BYTES", 1000)
    monkeypatch.setattr(frames, "per_value", None)
    found = table.select(ge.col("s").str.like(pattern)).to_arrow()[0]
    assert found.to_pylist() == pc.match_like(strings, pattern).to_pylist()
