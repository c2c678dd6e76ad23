"""A bit-packed column to the packed extension type and back, beside the same in plain Arrow."""

import timeit

import pytest

import gpu_encodings as ge
from benches.conftest import assert_equal


@pytest.mark.parametrize("bits", [3, 24])
def test_packed_arrow(benchmark, report_load, integers, rows, bits):
    values = integers(1 << bits, min(rows, 1 << 26))
    array = ge.array(values, ge.BitPacked)
    packed = benchmark.pedantic(lambda: array.to_arrow(encoded=True), rounds=3, warmup_rounds=1)
    plain = array.to_arrow()
    assert packed.nbytes <= array.nbytes
    assert_equal(ge.array(packed), values)
    if not benchmark.disabled:
        calls = {
            "plain export ms": array.to_arrow,
            "import ms": lambda: ge.array(packed, ge.BitPacked),
            "plain import ms": lambda: ge.array(plain, ge.BitPacked),
        }
        times = {
            name: sorted(timeit.repeat(call, number=1, repeat=3))[1] * 1e3
            for name, call in calls.items()
        }
        report_load({"export ms": benchmark.stats.stats.median * 1e3, **times})
