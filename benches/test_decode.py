"""Decoding 32-bit values to Arrow's layout, and taking rows."""

import pyarrow as pa
import pytest

import gpu_encodings as ge
from benches.conftest import assert_equal, host
from benches.data import runs


def decode(measure, column, peers=dict):
    return measure(
        column.canonicalize,
        inputs=[column],
        moved=lambda result: column.nbytes + result.nbytes,
        ceiling="copy",
        policy=ge.DecodePolicy,
        peers=peers,
    )


@pytest.mark.parametrize("bits", [3, 8, 16, 24])
def test_unpack(measure, integers, rows, bits):
    values = integers(1 << bits, rows)
    assert_equal(decode(measure, ge.array(host(values), ge.BitPacked)), values)


def test_unpack_patched(measure, integers, rows):
    values = integers(256, rows) + (integers(100, rows) == 0).astype("int32") * (1 << 30)
    assert_equal(decode(measure, ge.array(host(values), ge.BitPacked)), values)


def test_unpack_nullable(measure, integers, rows):
    values = pa.array(host(integers(256, rows)), mask=host(integers(10, rows) == 0))
    result = decode(measure, ge.array(values, ge.BitPacked))
    assert result.to_arrow().combine_chunks().equals(values)


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_dictionary(measure, integers, rows, bits):
    distinct, codes = integers(1 << 30, 1 << bits), integers(1 << bits, rows)
    column = ge.array(host(distinct[codes]), ge.Dictionary)
    result = decode(measure, column, lambda: {"CuPy": lambda: distinct.take(codes)})
    assert_equal(result, distinct[codes])


@pytest.mark.parametrize("mean_run", [2, 10, 100, 100_000])
def test_run_end(measure, integers, rows, mean_run):
    values = runs(integers, rows, mean_run)
    assert_equal(decode(measure, ge.array(host(values), ge.RunEnd)), values)


def _rarely(xp, integers, rare, usual):
    return xp.where(integers(100, len(usual)) == 0, rare, usual)


# The encoding, and values for it from the array module, a source of integers and a length.
NUMERIC = {
    "constant": (ge.Constant, lambda xp, ints, n: xp.full(n, 7, "int32")),
    "sequence": (ge.Sequence, lambda xp, ints, n: xp.arange(n, dtype="int32") * 3),
    "zigzag": (ge.ZigZag, lambda xp, ints, n: ints(256, n) - 128),
    "sparse": (ge.Sparse, lambda xp, ints, n: _rarely(xp, ints, ints(1 << 20, n), ints(1, n))),
    "tile_frame": (ge.TileFrame, lambda xp, ints, n: ints(8, n).cumsum(dtype="int32")),
    "delta": (ge.Delta, lambda xp, ints, n: ints(8, n).cumsum(dtype="int32")),
    "delta_64": (ge.Delta, lambda xp, ints, n: ints(256, n // 2).cumsum(dtype="int64")),
    "steps_64": (ge.FrameOfReference, lambda xp, ints, n: ints(1 << 24, n // 2) * xp.int64(10**9)),
    "alp": (ge.ALP, lambda xp, ints, n: (ints(1 << 12, n) / 10).astype("float32")),
    "alp_64": (ge.ALP, lambda xp, ints, n: ints(1 << 20, n // 2) / 100),
    "alp_64_patched": (
        ge.ALP,
        lambda xp, ints, n: _rarely(xp, ints, 1 / 3, ints(1 << 20, n // 2) / 100),
    ),
}


@pytest.mark.parametrize("name", NUMERIC)
def test_numeric(measure, integers, rows, xp, name):
    encoding, make = NUMERIC[name]
    values = make(xp, integers, rows)
    assert_equal(decode(measure, ge.array(host(values), encoding)), values)


def test_take(measure, integers, rows):
    values, indices = integers(1 << 24, rows), integers(rows, rows // 16)
    column, wanted = ge.array(host(values), ge.BitPacked), ge.array(host(indices), ge.Plain)
    result = measure(
        lambda: column.take(wanted),
        inputs=[column, wanted],
        moved=lambda result: wanted.nbytes + result.nbytes + 32 * len(wanted),  # A sector a row.
        ceiling="copy",
        policy=ge.DecodePolicy,
        peers=lambda: {"CuPy": lambda: values.take(indices)},
    )
    assert_equal(result, values[indices])
