"""Files to a compressed table: Parquet beside pyarrow, and saved tables."""

import statistics
import timeit

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col, tpch


@pytest.fixture(params=[tpch.Q1_COLUMNS, None], ids=["q1_columns", "all_columns"])
def columns(request):
    return request.param


def test_parquet(benchmark, report_load, gpu, lineitem_file, columns):
    rounds = 5 if gpu else 1
    if gpu:
        pool = gpu.cupy.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
    table = ge.read(lineitem_file, columns)
    figures = {"compressed GB": table.nbytes / 1e9}
    if gpu:
        # The pool gives nothing back, so its size is the most that was ever needed.
        figures["peak GPU memory GB"] = (pool.total_bytes() - before) / 1e9
    benchmark.pedantic(lambda: ge.read(lineitem_file, columns), rounds=rounds)
    if not benchmark.disabled:
        times = timeit.repeat(
            lambda: pq.read_table(lineitem_file, columns=columns), number=1, repeat=rounds + 1
        )
        ours, theirs = benchmark.stats.stats.median, statistics.median(times[1:])
        report_load({"s": ours, "pyarrow s": theirs, "ratio": ours / theirs, **figures})

    last = table.schema.names[-1]
    expected = pq.read_table(lineitem_file, columns=["l_extendedprice", last])
    total = table.agg(col("l_extendedprice").sum()).to_arrow()[0][0]
    assert total.as_py() == pc.sum(expected[0]).as_py()
    assert table[last][-100_000:].to_arrow().equals(expected[1][-100_000:])


def test_saved(benchmark, report_load, gpu, lineitem_file, columns, tmp_path):
    """The file is in the page cache."""
    table, path = ge.read(lineitem_file, columns), tmp_path / "lineitem.arrow"
    saving = timeit.timeit(lambda: table.save(path), number=1)
    loaded = benchmark.pedantic(lambda: ge.read(path), rounds=9 if gpu else 1, warmup_rounds=1)
    if not benchmark.disabled:
        seconds, size = benchmark.stats.stats.median, path.stat().st_size / 1e9
        report_load(
            {"ms": seconds * 1e3, "file GB": size, "GB/s": size / seconds, "save s": saving}
        )
    assert loaded.describe() == table.describe()
    assert tpch.q1(loaded).to_arrow() == tpch.q1(table).to_arrow()
