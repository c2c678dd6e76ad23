"""Loading Parquet

lineitem at `--scale-factor`, from the page cache, with kernels already compiled.
"""

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from benches.report.rows import WALL
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.core.process.disk_cache import draft_of
from gpu_encodings.io.files.datasets import Dataset
from gpu_encodings.io.files.parquet import chunk_plans as parquet_chunks
from gpu_encodings.io.files.parquet.upload import upload
from gpu_encodings.io.storage.local import local
from tests import lineitem, tpch_verbs

COLUMNS = {
    "q1_columns": ("Q1's columns", tpch_verbs.Q1_COLUMNS),
    "all_columns": ("all columns", None),
}
# The generator writes Snappy, in row groups of about 110,000 rows.
LAYOUTS = {
    "large_snappy": ("large row groups, Snappy", 1 << 20, "snappy"),
    "small_zstd": ("small row groups, Zstandard", 110_000, "zstd"),
    "large_zstd": ("large row groups, Zstandard", 1 << 20, "zstd"),
}


def move_to_gpu(path, columns):
    """A call that only brings the columns' chunks to the GPU, as a read begins by doing."""
    dataset = Dataset([local(path)], "", columns)
    chunks = parquet_chunks.plan(dataset, dataset.pieces()).chunks.ravel()
    runtime, files = devices.resolve("cuda").runtime, np.zeros(len(chunks), int)
    return lambda: upload(runtime, [local(path)], files, chunks)


@pytest.fixture
def measure_read(timed, wall_ms, record, gpu):
    def measure(title, path, columns):
        peak = gpu and gpu.peak_meter()
        table = ge.read(path, columns)
        figures = {"encoded GB": table.nbytes / 1e9}
        if gpu:
            figures["peak GPU GB"] = peak() / 1e9
            figures["moving the bytes, ms"] = wall_ms(move_to_gpu(path, columns))
        figures[WALL] = timed(lambda: ge.read(path, columns), 5, warmups=0)[1]
        theirs = wall_ms(lambda: pq.read_table(path, columns=columns))
        record(f"Read Parquet, {title}", figures, wall_peers={"pyarrow": theirs})

        last = table.schema.names[-1]
        expected = pq.read_table(path, columns=["l_extendedprice", last])
        total = table.agg(col("l_extendedprice").sum()).to_arrow()[0][0]
        assert total.as_py() == pc.sum(expected[0]).as_py()
        assert table[last][-100_000:].to_arrow().equals(expected[1][-100_000:])

    return measure


@pytest.mark.parametrize("name", COLUMNS)
def test_parquet(measure_read, lineitem_file, name):
    title, columns = COLUMNS[name]
    measure_read(f"{title}, small row groups, Snappy", lineitem_file, columns)


def rewritten(source, name):
    """Q1's columns in one of the layouts. The file is kept beside the generator's."""
    (_, group_rows, codec), path = LAYOUTS[name], source.with_suffix(f".{name}")
    if not path.exists():
        rows = pq.read_table(source, columns=tpch_verbs.Q1_COLUMNS)
        with draft_of(path) as draft:
            options = {"compression": codec, "store_decimal_as_integer": True}
            pq.write_table(rows, draft, group_rows, **options)
            draft.replace(path)
    return path


@pytest.mark.parametrize("name", LAYOUTS)
def test_parquet_layout(measure_read, lineitem_file, name):
    measure_read(f"Q1's columns, {LAYOUTS[name][0]}", rewritten(lineitem_file, name), None)


def test_parquet_tpch(timed, wall_ms, record, scale_factor):
    paths = lineitem.paths(scale_factor).values()
    tables, ms = timed(lambda: [ge.read(path) for path in paths], 3)
    figures = {"encoded GB": sum(table.nbytes for table in tables) / 1e9, WALL: ms}
    theirs = wall_ms(lambda: [len(pq.read_table(path)) for path in paths])
    record("Read Parquet, all eight tables of TPC-H", figures, wall_peers={"pyarrow": theirs})
    assert list(map(len, tables)) == [pq.read_metadata(path).num_rows for path in paths]
