"""Appending

1,000 appends of up to 900 rows of lineitem by `ge.concat`, to a table of the rest. Each query is
beside the same on a table that was loaded whole.
"""

import time

import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from benches.answers import assert_same_rows
from benches.report.rows import WALL
from tests import tpch_verbs

APPENDS = 1000
WHOLE = "loaded whole"


@pytest.fixture(scope="module")
def tables(lineitem_file, rows):
    """The table after its appends, the same loaded whole, and the ms that an append took."""
    source = pq.read_table(lineitem_file, columns=tpch_verbs.Q1_COLUMNS)
    # A run that only tries the benchmarks has few rows, and makes fewer appends.
    appends, step = min(APPENDS, rows // 4096), min(900, len(source) // (2 * APPENDS))
    first = len(source) - appends * step
    table = ge.table(source[:first])
    small = [ge.table(source.slice(at, step)) for at in range(first, len(source), step)]
    start = time.perf_counter()
    for part in small:
        table = ge.concat([table, part])
    return table, ge.table(source), (time.perf_counter() - start) / appends * 1e3


@pytest.mark.parametrize("name", ["q1", "q6"])
def test_appended(timed, wall_ms, record, tables, name, tmp_path):
    (table, whole, append_ms), query = tables, getattr(tpch_verbs, name)
    result, ms = timed(lambda: query(table).to_arrow(), warmups=2)
    peers = {WHOLE: wall_ms(lambda: query(whole).to_arrow())}
    figures = {WALL: ms, "append ms": append_ms, "size ratio": table.nbytes / whole.nbytes}
    record(f"{name.upper()} after appends", figures, wall_peers=peers)
    assert_same_rows(result, query(whole).to_arrow())
    table.save(tmp_path / "appended.arrow")
    assert query(ge.read(tmp_path / "appended.arrow")).to_arrow() == result


@pytest.mark.parametrize("cut", ["on a tile", "within a tile"])
def test_several_saved(timed, wall_ms, record, tables, cut, tmp_path):
    _, whole, _ = tables
    step = -(-len(whole) // 4096) * 1024 + (cut == "within a tile")
    parts = [tmp_path / f"{index}.arrow" for index in range(4)]
    for index, path in enumerate(parts):
        whole.slice(index * step, step).save(path)
    whole.save(tmp_path / "whole.arrow")
    table, ms = timed(lambda: ge.read(parts), 3)
    peers = {"one file": wall_ms(lambda: ge.read(tmp_path / "whole.arrow"))}
    record(f"Read 4 saved tables that end {cut}", {WALL: ms}, wall_peers=peers)
    assert_same_rows(tpch_verbs.q1(table).to_arrow(), tpch_verbs.q1(whole).to_arrow())
