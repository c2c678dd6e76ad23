"""Python functions

Q6 over `--copies` of lineitem, with its product as a function, or its filter too. The peer is the
same query in expressions of the same types.
"""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from tests import tpch_verbs
from tests.plan.udfs import q6

pytest.importorskip("numba_cuda")


@pytest.fixture(scope="module")
def source(lineitem_file):
    return pq.read_table(lineitem_file, columns=tpch_verbs.Q6_COLUMNS)


@pytest.mark.parametrize("pair", q6.PAIRS)
def test_udf_q6(measure, gpu, source, copies, pair):
    numbers, with_functions, with_expressions = q6.PAIRS[pair]
    lineitem = ge.table(pa.concat_tables([q6.typed(source, numbers)] * copies))
    inputs = [lineitem[name] for name in tpch_verbs.Q6_COLUMNS]

    def expressions():
        return with_expressions(lineitem).to_arrow()

    expected = expressions()["revenue"][0].as_py()
    result = measure(
        f"Q6 with functions: {pair}",
        lambda: with_functions(lineitem).to_arrow(),
        inputs=inputs,
        policy=ge.ReducePolicy,
        # The library's calls wait for their kernels, so they are not timed as other peers are.
        peers=lambda: {"expressions": gpu.library_ms(expressions)[0]},
        wall_peers=None if gpu else {"expressions": expressions},
    )
    assert result["revenue"][0].as_py() == expected
