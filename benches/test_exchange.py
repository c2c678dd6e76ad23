"""A bit-packed column to the packed extension type and back, beside the same in plain Arrow."""

import pytest

import gpu_encodings as ge
from benches.conftest import assert_equal


@pytest.fixture(params=[3, 12, 24], ids="{}_bits".format)
def values(request, integers, rows):
    return integers(1 << request.param, rows)


def test_export(measure, values):
    array = ge.array(values, ge.BitPacked)
    result = measure(
        lambda: array.to_arrow(encoded=True),
        inputs=[array],
        moved=lambda result: array.nbytes + result.nbytes,
        ceiling="copy",
        policy=ge.DecodePolicy,
        on_cpu={"plain Arrow": array.to_arrow},
    )
    assert result.nbytes <= array.nbytes
    assert_equal(ge.array(result), values)


def test_import(measure, values):
    array = ge.array(values, ge.BitPacked)
    packed, plain = array.to_arrow(encoded=True), array.to_arrow()
    result = measure(
        lambda: ge.array(packed, ge.BitPacked),
        inputs=[array],
        # Bounds must be known before the first row is written.
        moved=lambda result: 2 * packed.nbytes + result.nbytes,
        ceiling="copy",
        policy=None,
        on_cpu={"plain Arrow": lambda: ge.array(plain, ge.BitPacked)},
    )
    assert_equal(result, values)
