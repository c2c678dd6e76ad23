"""The packed extension type

Up to 2^26 bit-packed values to Arrow and back, beside the same in Arrow's plain layout.
"""

import pytest

import gpu_encodings as ge
from benches.conftest import assert_equal


@pytest.mark.parametrize("bits", [3, 24])
def test_packed_arrow(timed, wall_ms, record, integers, rows, bits):
    values = integers(1 << bits, min(rows, 1 << 26))
    array = ge.array(values, ge.BitPacked)
    (packed, ms), plain = timed(lambda: array.to_arrow(encoded=True), 3), array.to_arrow()
    assert packed.nbytes <= array.nbytes
    assert_equal(ge.array(packed), values)
    figures = {
        "export ms": ms,
        "plain export ms": wall_ms(array.to_arrow),
        "import ms": wall_ms(lambda: ge.array(packed, ge.BitPacked)),
        "plain import ms": wall_ms(lambda: ge.array(plain, ge.BitPacked)),
    }
    record(f"{bits} bits", figures)
