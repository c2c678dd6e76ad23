"""Where there is nothing to gain

Small inputs, whose time is Python's, and `--rows` values that do not compress.
"""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import gpu_encodings as ge
from benches.conftest import host


@pytest.mark.parametrize("count", [1000, 100_000, 10_000_000])
def test_small(measure, integers, rows, count):
    if count > rows:
        pytest.skip("more than --rows")
    values = pa.array(host(integers(256, count)))
    column = ge.array(values)
    total = measure(
        f"Sum {count:,} values",
        column.sum,
        inputs=[column],
        wall_peers={"pyarrow": lambda: pc.sum(values)},
    )
    assert total == pc.sum(values)


def test_incompressible(measure, integers, rows, gpu, xp):
    values = integers(1 << 16, 2 * rows).astype("uint16").view("int32")
    column = ge.array(values)
    total = measure(
        "Sum 32 random bits",
        column.sum,
        inputs=[column],
        policy=ge.ReducePolicy,
        peers=lambda: gpu.peers_ms(CUB=gpu.cub("sum", values, rows, xp.empty(1, "int64"))),
    )
    assert total.as_py() == int(values.sum(dtype="int64"))
