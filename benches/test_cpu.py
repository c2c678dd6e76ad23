"""The CPU back end

One copy of lineitem, beside DuckDB on a table of its own and the same cores.
"""

import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from benches.answers import assert_same_rows
from benches.data import duckdb_over, q_sql
from benches.report.rows import WALL
from tests import tpch_verbs


@pytest.fixture(scope="module")
def tables(lineitem_file):
    source = pq.read_table(lineitem_file, columns=tpch_verbs.Q1_COLUMNS)
    return ge.table(source, device="cpu"), duckdb_over(lineitem=source)


@pytest.mark.parametrize("name", ["q1", "q6"])
def test_cpu(timed, wall_ms, record, tables, name):
    (table, engine), query = tables, getattr(tpch_verbs, name)

    def theirs():
        return engine.sql(q_sql(name)).to_arrow_table()

    result, ms = timed(lambda: query(table).to_arrow(), 5)
    record(f"{name.upper()} on the CPU", {WALL: ms}, wall_peers={"DuckDB": wall_ms(theirs)})
    assert_same_rows(result, theirs())
