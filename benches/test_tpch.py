"""TPC-H queries over real lineitem rows, loaded several times over as separate copies."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import tpch


@pytest.fixture(scope="module")
def copies(request):
    return request.config.getoption("copies")


@pytest.fixture(scope="module")
def source(request, tmp_path_factory):
    path = tpch.generate(request.config.getoption("scale_factor"), tmp_path_factory.mktemp("tpch"))
    return pq.read_table(path, columns=tpch.Q1_COLUMNS)


@pytest.fixture(scope="module")
def lineitem(source, copies):
    return ge.table(pa.concat_tables([source] * copies))


def stored(column):
    """Dates as days and decimals as hundredths."""
    whole = column.combine_chunks()
    if pa.types.is_decimal(whole.type):
        return np.frombuffer(whole.buffers()[1], np.int64)[: 2 * len(whole) : 2].copy()
    return whole.cast(pa.int32()).to_numpy()


def test_q6(measure, source, lineitem, copies, gpu, xp):
    plain = [xp.tile(xp.asarray(stored(source[name])), copies) for name in tpch.Q6_COLUMNS]
    day, discount, quantity, price = plain
    revenue = xp.zeros(1, "int64")

    def unfused():
        kept = (day >= 8766) & (day < 9131) & (discount >= 5) & (discount <= 7) & (quantity < 2400)
        return (price[kept] * discount[kept]).sum()

    inputs = [lineitem[name] for name in tpch.Q6_COLUMNS]
    result = measure(
        lambda: tpch.q6(lineitem).to_arrow(),
        inputs=inputs,
        moved=lambda _: sum(each.nbytes for each in inputs),
        ceiling="read",
        policy=ge.ReducePolicy,
        peers=lambda: {
            "plain kernel": gpu.compiled("plain_q6", *plain, len(day), revenue),
            "CuPy": unfused,
        },
    )
    assert result["revenue"][0].as_py() * 10**4 == int(unfused())
    assert int(revenue[0]) in (0, int(unfused())), "the plain kernel's answer is wrong"
