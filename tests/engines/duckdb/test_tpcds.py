"""TPC-DS's queries run here, and give DuckDB's answers."""

import pyarrow.parquet as pq
import pytest

from tests import tpcds
from tests.engines.duckdb.reference import Both
from tests.targets import HOST


@pytest.fixture(scope="module")
def both(device):
    if device == HOST:
        pytest.skip("the differential tests run SQL on these kernels")
    return Both({name: pq.read_table(path) for name, path in tpcds.paths(0.1).items()}, device)


@pytest.mark.parametrize("number", tpcds.QUERIES)
def test_the_answer_is_duckdbs(both, number):
    both.check(tpcds.QUERIES[number], strict=True, tolerance=1e-12)
