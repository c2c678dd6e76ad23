"""All of TPC-H gives DuckDB's answers in a quarter of the memory that its tables take."""

from copy import copy

import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.backends import spilling
from gpu_encodings.backends.gpu.primitives import spans
from gpu_encodings.cli.tpch_queries import QUERIES, TABLES
from gpu_encodings.execution import slicing
from tests import lineitem
from tests.engines.duckdb.reference import Both
from tests.execution.passes.forcing import force_passes
from tests.spy import metered


@pytest.fixture(scope="module")
def both():
    return Both({name: pq.read_table(lineitem.path(0.01, name)) for name in TABLES}, "cpu")


@pytest.fixture(scope="module")
def saved(both, tmp_path_factory):
    """Each table's file, and a quarter of its size."""
    folder = tmp_path_factory.mktemp("tpch")
    for name, table in both.tables.items():
        table.save(folder / name)
    return {name: (folder / name, table.nbytes // 4) for name, table in both.tables.items()}


@pytest.mark.parametrize("number", QUERIES)
def test_passes_give_duckdbs_answer(both, monkeypatch, number):
    force_passes(monkeypatch, 8192)
    assert both.check(QUERIES[number], strict=True, ordered=True).num_rows


@pytest.mark.host_subset("number", one_in=17)
@pytest.mark.parametrize("number", QUERIES)
def test_a_query_keeps_to_the_limit(kernel_device, both, saved, monkeypatch, number):
    monkeypatch.setattr(slicing, "LEAST_ROWS", 4096)
    monkeypatch.setattr(spilling, "SMALL_BYTES", 256)
    monkeypatch.setattr(spans, "LEAST_SPILLED_ROWS", 4096)
    limited = copy(both)
    with metered(kernel_device) as memory:
        limited.tables = {
            name: ge.read(path, device=kernel_device, memory_limit=limit)
            for name, (path, limit) in saved.items()
        }
        assert limited.check(QUERIES[number], strict=True, ordered=True).num_rows
    assert memory.peak <= sum(limit for _, limit in saved.values())
