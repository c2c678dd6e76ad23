"""The queries of H2O's db-benchmark run here, and give DuckDB's answers."""

import pytest

from tests import h2o
from tests.engines.duckdb.reference import Both
from tests.targets import HOST


@pytest.mark.parametrize(
    ("tables", "queries"),
    [(h2o.group_by_tables, h2o.GROUP_BYS), (h2o.join_tables, h2o.JOINS)],
    ids=["group-bys", "joins"],
)
def test_the_answers_are_duckdbs(device, tables, queries):
    if device == HOST:
        pytest.skip("the differential tests run SQL on these kernels")
    both = Both(tables(4000), device)
    for query in queries.values():
        assert both.check(query, strict=True, tolerance=1e-9).num_rows
