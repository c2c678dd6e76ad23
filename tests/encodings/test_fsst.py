import random
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.primitives import symbols
from gpu_encodings.core.columns import Column, Partition
from gpu_encodings.core.dtypes import I32, TEXT
from gpu_encodings.core.logical_types import logical
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import fsst, fsst_codes, plain, registry
from gpu_encodings.encodings.compress.cascade import Recipe
from gpu_encodings.encodings.fsst_table import ESCAPE, TABLE_BYTES, SymbolTable
from gpu_encodings.encodings.fsst_training import train
from gpu_encodings.execution.loading import partitioning
from tests import samples
from tests.spy import watching

WORDS = (
    b"the final ironic deposits sleep furiously above pending, express packages. \xc3\xa9".split()
)
# One tree for every test, so that they share kernels.
TREE = Recipe(ge.FSST, {"lengths": samples.packed(16)})


def prose(rng, words):
    return b" ".join(rng.choices(WORDS, k=words))


@cache
def sentences(count=1500):
    rng = random.Random(0)
    return [prose(rng, rng.randint(0, 7)) for _ in range(count)]


@cache
def awkward():
    """Escapes, bytes that look like escapes, and sizes around a piece and past the stage."""
    rng = random.Random(1)
    odd = [b"\xff" * size for size in range(70)] + [b"\0" * size for size in range(12)]
    odd += [rng.randbytes(size) for size in range(0, 400, 7)]
    odd += [prose(rng, 200)[:size] for size in (255, 256, 257, 511, 512, 513)]
    return [*sentences()[:1100], *odd, prose(rng, 900) + b"\xff" * 99, b"", b""]


def binary(rows):
    return pa.array(rows, pa.large_binary())


def table_of(*texts):
    return SymbolTable.of([int.from_bytes(t, "little") for t in texts], [len(t) for t in texts])


def by_the_format(coded):
    """Decodes a byte at a time."""
    data, place, rows = coded.codes.tobytes(), TABLE_BYTES, []
    for row, length in enumerate(coded.lengths.tolist()):
        assert row % 32 or coded.starts[row // 32] == place
        codes = iter(data[place : place + length])
        parts = (
            bytes([next(codes)]) if code == ESCAPE else data[8 * code :][: data[2048 + code]]
            for code in codes
        )
        rows.append(b"".join(parts))
        place += length
    assert set(coded.starts[-(-len(rows) // 32) :]) <= {place}
    assert (len(data) % 16, len(data) - place >= 8) == (0, True)
    return rows


def as_array(coded, device):
    lengths = ge.array(coded.lengths, TREE.children["lengths"], "cpu")._column.partitions[0].values
    buffers = {"codes": coded.codes, "starts": coded.starts}
    node = Node(ge.FSST, TEXT, lengths.length, buffers, {"lengths": lengths}, {"sum_bits": 32})
    column = Column(logical(pa.large_binary()), [Partition(node, None, None)], 0, node.length)
    return ge.Array(column, devices.CPU).to_device(device)


@pytest.mark.parametrize("block_bytes", [300, 1 << 19])
def test_codes_follow_the_format_whatever_the_block_size(monkeypatch, block_bytes):
    rows, table = awkward()[900:], train(binary(sentences())).table
    whole = fsst_codes.encode(table, binary(rows))
    monkeypatch.setattr(fsst_codes, "_BLOCK_BYTES", block_bytes)
    coded = fsst_codes.encode(table, binary(rows))
    assert all(map(np.array_equal, coded, whole))
    assert by_the_format(coded) == rows
    ends = coded.lengths.cumsum()
    assert fsst_codes.decode(table, coded.codes[TABLE_BYTES:][: ends[-1]], ends).to_pylist() == rows


def test_any_range_of_rows_decodes_on_the_host():
    node = ge.array(binary(awkward()), ge.FSST, "cpu")._column.partitions[0].values
    for start, stop in ((0, 0), (0, 1), (31, 33), (32, 64), (1101, 1200), (1247, 1248)):
        assert registry.decode(node, start, stop).to_pylist() == awkward()[start:stop]


def test_one_huge_string_takes_few_steps(monkeypatch):
    rows, steps = [b"a", b" ".join(sentences()) * 100, b""], []
    match = SymbolTable.match
    monkeypatch.setattr(SymbolTable, "match", lambda *each: steps.append(1) or match(*each))
    array = ge.array(binary(rows), ge.FSST, "cpu")
    assert array.to_arrow().to_pylist() == rows
    assert len(steps) < 3000 < array.nbytes < len(rows[1]) / 4


def test_prose_is_chosen_for_fsst_after_one_training_and_shrinks(monkeypatch):
    rng, calls = random.Random(2), []
    rows = [prose(rng, 9) for _ in range(20_000)]
    monkeypatch.setattr(fsst, "train", lambda strings: calls.append(1) or train(strings))
    array = ge.array(binary(rows), device="cpu")
    assert "FSST" in array.tree()
    assert array.nbytes < sum(map(len, rows)) / 4
    ge.array(binary(rows[:7] * 3000), device="cpu")
    assert calls == [1]
    assert "FSST" not in ge.array([rng.randbytes(20) for _ in rows], device="cpu").tree()


@pytest.mark.parametrize(("later", "trainings"), [(bytes, 1), (bytes.upper, 2)])
def test_a_later_partition_is_trained_only_if_its_text_differs(monkeypatch, later, trainings):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 8192)
    rng, trained = random.Random(2), []
    monkeypatch.setattr(fsst, "train", lambda sample: trained.append(1) or train(sample))
    rows = binary([change(prose(rng, 12)) for change in (bytes, later) for _ in range(8192)])
    array = ge.array(rows, device="cpu")
    assert len(trained) == trainings
    assert array.nbytes < rows.nbytes / 3
    assert array.to_arrow() == pa.chunked_array([rows])


def test_training_repeats():
    first, second = (train(binary(sentences(9000))).table.to_bytes() for _ in range(2))
    assert np.array_equal(first, second)


def test_codes_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(fsst_codes, "MAX_BUFFER_BYTES", 4096)
    with pytest.raises(ge.Error, match="FSST holds at most 4,096 bytes"):
        ge.array(binary(sentences()), ge.FSST, "cpu")


@pytest.mark.parametrize("rows", [[], [b""], [b""] * 1024, [None, b""]], ids=len)
def test_columns_without_bytes_round_trip(device, rows):
    assert ge.array(binary(rows), TREE, device).to_arrow().to_pylist() == rows


@pytest.mark.parametrize(
    "table",
    [table_of(), table_of(b"\xff\xff", b"\0", b"\0" * 8), train(binary(sentences())).table],
    ids=["empty", "odd", "trained"],
)
def test_escapes_and_long_strings_decode(device, table):
    rows = awkward()[1000:]
    array = as_array(fsst_codes.encode(table, binary(rows)), device)
    assert array.to_arrow().to_pylist() == rows


def test_equal_strings_may_have_different_codes(device):
    table = table_of(b"a", b"b", b"ab", b"abababab")
    spellings = [[3], [2, 2, 2, 2], [0, 1, 2, ESCAPE, ord("a"), 1, 2], [2, 2, 2, 0], [3, ESCAPE, 0]]
    codes = np.concatenate([table.to_bytes(), *spellings]).astype(np.uint8)
    starts = np.array([TABLE_BYTES] + [len(codes)] * 31, np.uint32)
    padded = np.pad(codes, (0, fsst_codes.buffer_size(len(codes) - TABLE_BYTES) - len(codes)))
    array = as_array(fsst_codes.Coded(padded, starts, np.array(list(map(len, spellings)))), device)
    assert (array == b"abababab").to_arrow().to_pylist() == [True, True, True, False, False]
    groups = ge.table({"a": array}).group_by("a").agg(ge.len()).to_arrow().to_pydict()
    assert dict(zip(*groups.values(), strict=True)) == {
        b"abababab": 3,
        b"abababa": 1,
        b"abababab\0": 1,
    }


def test_filters_read_the_codes_in_place(kernel_device):
    rows = awkward()[700:]
    table = ge.table(
        {"a": as_array(fsst_codes.encode(train(binary(rows)).table, binary(rows)), kernel_device)}
    )
    literals = [
        b"",
        b"the",
        b"the final",
        b"ironic ",
        b"s\0",
        b"\0" * 9,
        b"\xff" * 9,
        rows[-3],
        rows[9],
    ]
    for literal in literals:
        for condition, holds in (
            (col("a") == literal, bytes.__eq__),
            (col("a") < literal, bytes.__lt__),
            (col("a").str.starts_with(literal), bytes.startswith),
            (col("a").str.ends_with(literal), bytes.endswith),
            (col("a").str.contains(literal), bytes.__contains__),
        ):
            with watching(kernel_device) as calls:
                result = table.select(condition).collect()
            assert calls.names == ["ge_decode"]
            assert result.to_arrow()[0].to_pylist() == [holds(row, literal) for row in rows]


def test_coded_and_plain_partitions_mix(device, monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 1024)
    rows = [*sentences()[:1024], *(row.upper() for row in sentences()[:1024]), *sentences()[:300]]
    parts = ge.array(binary(rows), TREE, device)._column.partitions[:2]
    last = ge.array(binary(rows[2048:]), ge.Plain, device)._column.partitions
    column = Column(logical(pa.large_binary()), [*parts, *last], 0, len(rows))
    array = ge.Array(column, devices.resolve(device))
    indices = random.Random(3).sample(range(len(rows)), 500)
    assert array.take(indices).to_arrow().to_pylist() == [rows[index] for index in indices]
    groups = ge.table({"a": array}).group_by("a").agg(ge.len()).to_arrow().to_pydict()
    assert sorted(zip(*groups.values(), strict=True)) == [
        (row, rows.count(row)) for row in sorted(set(rows))
    ]


@pytest.mark.parametrize(
    "rows",
    [awkward(), sentences()[:1024], [b"the final"] * 40, []],
    ids=["awkward", "one tile", "one width", "none"],
)
def test_the_device_encoder_gives_the_bytes_that_the_host_does(kernel_device, rows):
    backend, table = devices.resolve(kernel_device), train(binary(awkward()[:1130])).table
    strings = plain.from_vector(binary(rows), TEXT).map_buffers(backend.upload)
    codes, starts, lengths = symbols.encode(backend.runtime, strings, table)
    assert (lengths.dtype, lengths.length) == (I32, len(rows))
    parts = map(backend.download, (codes, starts, lengths.buffers["values"]))
    for part, expected in zip(parts, fsst_codes.encode(table, binary(rows)), strict=True):
        np.testing.assert_array_equal(part, expected, strict=True)
