"""All of TPC-H runs here, and gives DuckDB's answers."""

from copy import copy

import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from tests import lineitem
from tests.engines.duckdb.reference import Both
from tests.targets import HOST


@pytest.fixture(scope="module")
def both(device):
    if device == HOST:
        pytest.skip("the differential tests run SQL on these kernels")
    return Both({name: pq.read_table(lineitem.path(0.01, name)) for name in TABLES}, device)


@pytest.mark.parametrize("number", QUERIES)
def test_the_answer_is_duckdbs(both, number):
    assert both.check(QUERIES[number], strict=True, ordered=True).num_rows
    assert both.explain(QUERIES[number]).endswith("DuckDB runs nothing")


@pytest.mark.parametrize("number", QUERIES)
def test_the_answer_straight_from_parquet_is_duckdbs(both, device, number):
    over_files = copy(both)
    over_files.tables = {name: lineitem.path(0.01, name) for name in TABLES}
    over_files.tables["nation"] = ge.scan(lineitem.path(0.01, "nation"), device=device)
    assert over_files.check(QUERIES[number], strict=True, ordered=True).num_rows
