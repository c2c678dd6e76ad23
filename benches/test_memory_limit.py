"""Q1 and Q6 over a table of which only a quarter may be on the GPU."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import tpch


@pytest.fixture(scope="module")
def saved(lineitem_file, tmp_path_factory, request):
    """The file, its encoded size, and the answers without a limit."""
    source = pq.read_table(lineitem_file, columns=tpch.Q1_COLUMNS)
    table = ge.table(pa.concat_tables([source] * request.config.getoption("copies")))
    path = tmp_path_factory.mktemp("limited") / "lineitem.arrow"
    table.save(path)
    return path, table.nbytes, {query: query(table).to_arrow() for query in (tpch.q1, tpch.q6)}


@pytest.mark.parametrize("share", [0.25, 0], ids=["quarter", "none"])
@pytest.mark.parametrize("name", ["q1", "q6"])
def test_limited(benchmark, report_load, gpu, saved, name, share):
    path, size, answers = saved
    query, columns = getattr(tpch, name), getattr(tpch, f"{name.upper()}_COLUMNS")
    if gpu:
        pool = gpu.cupy.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
    table = ge.read(path, memory_limit=size * share)
    result = benchmark.pedantic(lambda: query(table).to_arrow(), rounds=5, warmup_rounds=1)
    assert result == answers[query]
    if gpu and not benchmark.disabled:
        described, seconds = table.describe().to_pylist(), benchmark.stats.stats.median
        moved = sum(row["host_bytes"] for row in described if row["column"] in columns) / 1e9
        peak = pool.total_bytes() - before  # The pool gives nothing back.
        figures = {"ms": seconds * 1e3, "GB from the host": moved, "GB/s": moved / seconds}
        report_load({**figures, "limit GB": size * share / 1e9, "peak GPU memory GB": peak / 1e9})
        assert not share or peak <= size * share
