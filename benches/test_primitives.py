"""Sum, select and reduce-by-key

`--rows` values. Select and reduce-by-key have values of 12 bits.
"""

import pyarrow as pa
import pytest

import gpu_encodings as ge
from benches.conftest import assert_equal, host
from benches.data import last_rows, runs

EXTRAS = {"": "", "patched": ", 1% patches", "nullable": ", 10% nulls"}


@pytest.mark.parametrize("shape", ["8", "16", "8-patched", "8-nullable"])
def test_sum(measure, integers, rows, gpu, xp, shape):
    bits, _, extra = shape.partition("-")
    values, nulls = integers(1 << int(bits), rows), None
    if extra == "patched":
        values[integers(100, rows) == 0] = 1 << 24
    if extra == "nullable":
        nulls = integers(10, rows) == 0
        values[nulls] = 0
    column = ge.array(
        pa.array(host(values), mask=None if nulls is None else host(nulls)), ge.BitPacked
    )
    total = measure(
        f"Sum {bits} bits{EXTRAS[extra]}",
        column.sum,
        inputs=[column],
        policy=ge.ReducePolicy,
        peers=lambda: gpu.peers_ms(
            CUB=gpu.cub("sum", values, rows, xp.empty(1, "int64")), CuPy=values.sum
        ),
    )
    assert total.as_py() == int(values.sum(dtype="int64"))


@pytest.mark.parametrize("percent", [1, 10, 50, 90])
def test_select(measure, integers, rows, gpu, xp, percent):
    values, limit = integers(4096, rows), 4096 * percent // 100
    table = ge.table({"a": host(values)}, {"a": ge.BitPacked})
    result = measure(
        f"Select {percent}%",
        table.filter(ge.col("a") < limit).collect,
        inputs=[table["a"]],
        moved=lambda result: table.nbytes + result.nbytes,
        ceiling="copy",
        policy=ge.SelectPolicy,
        peers=lambda: gpu.peers_ms(
            CUB=gpu.cub("select", values, rows, limit, xp.empty_like(values), xp.empty(1, "int32")),
            CuPy=lambda: values[values < limit],
        ),
    )
    assert_equal(result["a"], values[values < limit])


@pytest.mark.parametrize("mean_run", [4, 100])
def test_reduce_by_key(measure, integers, rows, gpu, xp, mean_run):
    keys, values = runs(integers, rows, mean_run), integers(4096, rows)
    inputs = ge.array(host(keys), ge.RunEnd), ge.array(host(values), ge.BitPacked)
    outputs = xp.empty_like(keys), xp.empty_like(values), xp.empty(1, "int32")
    run_keys, totals = measure(
        f"Reduce-by-key, mean run {mean_run}",
        lambda: ge.reduce_by_key(*inputs),
        inputs=inputs,
        moved=lambda results: sum(each.nbytes for each in (*inputs, *results)),
        ceiling="copy",
        policy=ge.ReduceByKeyPolicy,
        peers=lambda: gpu.peers_ms(CUB=gpu.cub("reduce_by_key", keys, values, rows, *outputs)),
    )
    ends = last_rows(xp, keys)
    assert_equal(run_keys, keys[ends])
    assert_equal(totals, xp.diff(values.cumsum(dtype="int64")[ends], prepend=0))
