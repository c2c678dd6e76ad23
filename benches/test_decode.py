"""Decoding and taking

`--rows` values of 32 bits, or half as many of 64, to Arrow's layout.
"""

import pyarrow as pa
import pytest

import gpu_encodings as ge
from benches.conftest import assert_equal, host
from benches.data import last_rows, runs


def decode(measure, title, column, peers=dict):
    return measure(
        title,
        column.canonicalize,
        inputs=[column],
        moved=lambda result: column.nbytes + result.nbytes,
        ceiling="copy",
        policy=ge.DecodePolicy,
        peers=peers,
    )


@pytest.mark.parametrize("bits", [3, 8, 16, 24])
def test_unpack(measure, integers, rows, gpu, bits):
    values = integers(1 << bits, rows)
    column = ge.array(host(values), ge.BitPacked)
    result = decode(measure, f"Unpack {bits} bits", column, lambda: gpu.nvcomp_ms(values, "decode"))
    assert_equal(result, values)


def test_unpack_patched(measure, integers, rows):
    values = integers(256, rows) + (integers(100, rows) == 0).astype("int32") * (1 << 30)
    column = ge.array(host(values), ge.BitPacked)
    assert_equal(decode(measure, "Unpack 8 bits, 1% patches", column), values)


def test_unpack_nullable(measure, integers, rows):
    values = pa.array(host(integers(256, rows)), mask=host(integers(10, rows) == 0))
    result = decode(measure, "Unpack 8 bits, 10% nulls", ge.array(values, ge.BitPacked))
    assert result.to_arrow().combine_chunks().equals(values)


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_dictionary(measure, integers, rows, gpu, bits):
    distinct, codes = integers(1 << 30, 1 << bits), integers(1 << bits, rows)
    column = ge.array(host(distinct[codes]), ge.Dictionary)
    title = f"Decode a dictionary of 2^{bits} values"
    result = decode(measure, title, column, lambda: gpu.peers_ms(CuPy=lambda: distinct.take(codes)))
    assert_equal(result, distinct[codes])


@pytest.mark.parametrize("mean_run", [2, 10, 100, 100_000])
def test_run_end(measure, integers, rows, gpu, xp, mean_run):
    values = runs(integers, rows, mean_run)

    def repeated(each, lengths):
        return each.repeat_interleave(lengths, output_size=rows)

    def peers():
        ends = last_rows(xp, values)
        torch = gpu.torch_call(repeated, values[ends], xp.diff(ends, prepend=-1))
        return gpu.peers_ms(PyTorch=torch) | gpu.nvcomp_ms(values, "decode")

    column = ge.array(host(values), ge.RunEnd)
    assert_equal(decode(measure, f"Decode runs of mean length {mean_run:,}", column, peers), values)


def _rarely(xp, integers, rare, usual):
    return xp.where(integers(100, len(usual)) == 0, rare, usual)


# A title, the encoding, and values from the array module, a source of integers and a length.
NUMERIC = {
    "constant": ("one value", ge.Constant, lambda xp, ints, n: xp.full(n, 7, "int32")),
    "sequence": (
        "multiples of 3",
        ge.Sequence,
        lambda xp, ints, n: xp.arange(n, dtype="int32") * 3,
    ),
    "zigzag": ("-128 to 127", ge.ZigZag, lambda xp, ints, n: ints(256, n) - 128),
    "sparse": (
        "1% not zero",
        ge.Sparse,
        lambda xp, ints, n: _rarely(xp, ints, ints(1 << 20, n), ints(1, n)),
    ),
    "tile_frame": (
        "sorted values, by tile",
        ge.TileFrame,
        lambda xp, ints, n: ints(8, n).cumsum(dtype="int32"),
    ),
    "delta": (
        "sorted values, by delta",
        ge.Delta,
        lambda xp, ints, n: ints(8, n).cumsum(dtype="int32"),
    ),
    "delta_64": (
        "sorted int64",
        ge.Delta,
        lambda xp, ints, n: ints(256, n // 2).cumsum(dtype="int64"),
    ),
    "steps_64": (
        "whole seconds in nanoseconds",
        ge.FrameOfReference,
        lambda xp, ints, n: ints(1 << 24, n // 2) * xp.int64(10**9),
    ),
    "alp": (
        "float32 of one place",
        ge.ALP,
        lambda xp, ints, n: (ints(1 << 12, n) / 10).astype("float32"),
    ),
    "alp_64": ("float64 of two places", ge.ALP, lambda xp, ints, n: ints(1 << 20, n // 2) / 100),
    "alp_64_patched": (
        "float64, 1% patches",
        ge.ALP,
        lambda xp, ints, n: _rarely(xp, ints, 1 / 3, ints(1 << 20, n // 2) / 100),
    ),
}


@pytest.mark.parametrize("name", NUMERIC)
def test_numeric(measure, integers, rows, xp, name):
    title, encoding, make = NUMERIC[name]
    values = make(xp, integers, rows)
    assert_equal(decode(measure, f"Decode {title}", ge.array(host(values), encoding)), values)


def test_take(measure, integers, rows, gpu):
    values, indices = integers(1 << 24, rows), integers(rows, rows // 16)
    column, wanted = ge.array(host(values), ge.BitPacked), ge.array(host(indices), ge.Plain)
    result = measure(
        "Take 1 row in 16, at random",
        lambda: column.take(wanted),
        inputs=[column, wanted],
        moved=lambda result: wanted.nbytes + result.nbytes + 32 * len(wanted),  # A sector a row.
        ceiling="copy",
        policy=ge.DecodePolicy,
        peers=lambda: gpu.peers_ms(CuPy=lambda: values.take(indices)),
    )
    assert_equal(result, values[indices])
