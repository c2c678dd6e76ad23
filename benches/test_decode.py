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
