"""Encoding

`ge.array` of `--rows` values of 32 bits, or half as many of 64, that are already on the device,
with the choice of an encoding. The floor reads them twice, since their bounds must be known first.
"""

import pytest

import gpu_encodings as ge
from benches.conftest import assert_equal
from benches.data import runs

# Values from the array module, a source of integers and a length.
COLUMNS = {
    "8_bits": lambda xp, ints, n: ints(256, n),
    "24_bits_far": lambda xp, ints, n: ints(1 << 24, n) + 10**9,
    "outliers": lambda xp, ints, n: ints(256, n) + (ints(100, n) == 0).astype("int32") * (1 << 30),
    "sorted": lambda xp, ints, n: (ints(8, n) + 1).cumsum(dtype="int32"),
    "runs_of_100": lambda xp, ints, n: runs(ints, n, 100),
    "dictionary": lambda xp, ints, n: ints(1 << 30, 256)[ints(256, n)],
    "prices_64": lambda xp, ints, n: ints(1 << 20, n // 2) / 100,
}


@pytest.mark.parametrize("name", COLUMNS)
def test_encode(measure, integers, rows, gpu, xp, name):
    values = COLUMNS[name](xp, integers, rows)
    result = measure(
        f"Encode {name.replace('_', ' ')}",
        lambda: ge.array(values),
        inputs=[ge.array(values)],
        moved=lambda result: 2 * values.nbytes + result.nbytes,
        ceiling="copy",
        peers=lambda: gpu.nvcomp_ms(values, "encode"),
    )
    assert_equal(result, values)
