"""TPC-DS's queries run here, and give DuckDB's answers."""

import pyarrow.parquet as pq
import pytest

from tests import tpcds
from tests.engines.duckdb.reference import Both
from tests.targets import HOST

# Each has ten or more kernels of its own, so the host runs only a window and a full join.
ON_HOST = [number for number in (89, 97) if number in tpcds.QUERIES]


@pytest.fixture(scope="module")
def both(device):
    paths = tpcds.paths(0.1, ON_HOST if device == HOST else tpcds.QUERIES)
    both = Both({name: pq.read_table(path) for name, path in paths.items()})
    both.tables = {name: table.to_device(device) for name, table in both.tables.items()}
    return both


@pytest.mark.parametrize("number", tpcds.QUERIES)
def test_the_answer_is_duckdbs(both, device, number):
    if device == HOST and number not in ON_HOST:
        pytest.skip("the differential tests run SQL on these kernels")
    both.check(tpcds.QUERIES[number], strict=True, tolerance=1e-12)
