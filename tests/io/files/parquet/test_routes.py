"""Kernels and pyarrow share a table's columns, and its rows if the device runs out of room."""

import datetime
import time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pytest

import gpu_encodings as ge
from gpu_encodings.backends.gpu.parquet.gather import PagedRows
from gpu_encodings.backends.spilling import Limited
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.execution.loading import partitioning, table_loader
from gpu_encodings.io.files import pieces
from gpu_encodings.io.files.parquet import chunk_plans, device_reader
from tests.errors import refused
from tests.io.files.parquet.reading import encoded, left_to_pyarrow, read, rows_of, write
from tests.io.files.writers import write_ipc
from tests.spy import metered

ROWS = np.arange(3000)
SOURCE = pa.table(
    {
        "number": pa.array(ROWS * 7 % 100, mask=ROWS % 9 == 0),
        "mode": np.array(["AIR", "RAIL"])[ROWS % 3 % 2],
        "price": pa.array([Decimal(row) for row in ROWS.tolist()], pa.decimal128(12, 2)),
    }
)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Each row group is a batch, and partitions, batches and pieces all end in different rows."""
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 1024)
    monkeypatch.setattr(pieces, "PIECE_ROWS", 1000)
    monkeypatch.setattr(device_reader, "BATCH_BYTES", 1)
    return write(tmp_path / "a", SOURCE, row_group_size=700, compression="none")


def test_pyarrow_reads_only_the_columns_that_kernels_cannot(kernel_device, path):
    others = {
        "list": pa.array([[row] for row in ROWS]),
        "grade": pa.DictionaryArray.from_arrays(ROWS % 2, ["low", "high"], ordered=True),
        "nothing": pa.nulls(len(ROWS)),
    }
    write(path, {**others, "mode": SOURCE["mode"], "x": ROWS}, row_group_size=700)
    read(path, kernel_device, ["x", "list", "mode", "grade", "x", "nothing"], by_pyarrow=others)


def test_columns_may_share_a_name(kernel_device, tmp_path):
    source = pa.table([[{"b": 1}], [2], [3], ["c"], [[4]]], ["a", "a", "a.b", "a", "d"])
    assert read(write(tmp_path / "a", source), kernel_device, by_pyarrow="ad") == source
    source = source.select([1, 2, 3])
    assert read(write(tmp_path / "a", source), kernel_device) == source


def test_files_may_gain_and_widen_columns_and_have_keys(kernel_device, tmp_path):
    def required(**columns):
        table = pa.table(columns)
        return table.cast(pa.schema(field.with_nullable(False) for field in table.schema))

    old = required(n=pa.array([2**32 - 1], pa.uint32()), t=pa.array([1], pa.timestamp("ms")))
    new = required(
        n=pa.array([-1], pa.int8()), t=pa.array([1], pa.timestamp("us")), s=["a"], f=[0.5]
    )
    write(tmp_path / "k=1" / "a", old)
    write(tmp_path / "k=2" / "a", new[:0])
    write(tmp_path / "k=3" / "a", new, compression="zstd")
    found = read(tmp_path, kernel_device, by_pyarrow="t").drop(["t"]).to_pydict()
    assert found == {"n": [2**32 - 1, -1], "s": [None, "a"], "f": [None, 0.5], "k": [1, 3]}


@pytest.mark.parametrize(
    ("held", "declared", "outcome"),
    [
        (pa.array([300], pa.int32()), pa.int64(), "kernels"),
        (pa.array(["a"], pa.large_string()), pa.string(), "kernels"),
        (pa.array([3], pa.int32()), pa.float64(), "pyarrow"),
        (pa.array([3], pa.decimal128(5, 1)), pa.decimal128(9, 3), "pyarrow"),
        (pa.array([300], pa.int32()), pa.int8(), "error"),
        (pa.array([300], pa.decimal128(5, 0)), pa.decimal128(2, 0), "error"),
        (pa.array([b"\xff"]), pa.string(), "error"),
    ],
)
def test_a_log_may_declare_another_type(kernel_device, tmp_path, held, declared, outcome):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, pa.table({"x": pa.nulls(1, declared)}))
    write(next(tmp_path.glob("*.parquet")), {"x": held})
    if outcome == "error":
        with refused(ValueError, "column 'x'"):
            ge.read(tmp_path, device=kernel_device)
    else:
        found = read(tmp_path, kernel_device, by_pyarrow="x" * (outcome == "pyarrow"))
        assert found["x"].chunk(0) == held.cast(declared)


def test_a_batch_may_have_no_chunk_of_its_columns(kernel_device, path):
    write(path.with_name("0"), SOURCE.select(["number"]))
    assert read(path.parent, kernel_device, ["mode"])["mode"].null_count == len(SOURCE)


def test_parquet_among_other_formats_is_read_by_pyarrow(kernel_device, path):
    write_ipc(SOURCE, path.with_name("b"))
    read(path.parent, kernel_device, by_pyarrow=SOURCE.column_names)


def test_sparks_old_calendar_is_still_refused(kernel_device, tmp_path):
    source = pa.table({"day": [datetime.date(1, 1, 1)], "x": [1]})
    path = write(
        tmp_path / "a", source.replace_schema_metadata({"org.apache.spark.version": "2.4"})
    )
    with refused(ValueError, "column 'day' .*Julian"):
        ge.read(path, device=kernel_device)
    read(path, kernel_device, ["x"])


def test_chunks_come_through_any_filesystem(kernel_device, path):
    filesystem = pa.fs.SubTreeFileSystem(str(path.parent), pa.fs.LocalFileSystem())
    read("a", kernel_device, ["number"], filesystem=filesystem)
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.pipe(str(path), path.read_bytes())
    read(str(path), kernel_device, filesystem=memory)
    memory.rm(str(path))


def test_the_largest_columns_of_a_huge_row_group_are_streamed(kernel_device, path, monkeypatch):
    monkeypatch.setattr(chunk_plans, "MOST_GROUP_BYTES", 16_000)
    read(path, kernel_device, by_pyarrow=["price"])


def test_pages_that_expand_too_far_are_left_to_pyarrow(kernel_device, tmp_path, monkeypatch):
    monkeypatch.setattr(device_reader, "MOST_BATCH_BYTES", 50_000)
    path = write(tmp_path / "a", {"s": ["a" * 1000] * 100}, **encoded("DELTA_BYTE_ARRAY"))
    with pytest.warns(UserWarning, match="expand too far"):
        read(path, kernel_device, by_pyarrow="s")


def test_a_limit_without_room_to_work_leaves_decoding_to_pyarrow(kernel_device, path):
    read(path, kernel_device, by_pyarrow=SOURCE.column_names, memory_limit=10**6)


def test_room_may_run_out_midway(kernel_device, path, monkeypatch):
    decode, decoded = device_reader._decode, []
    monkeypatch.setattr(device_reader, "_decode", lambda *a: decoded.append(a) or decode(*a))
    monkeypatch.setattr(Limited, "has_room_to_work", property(lambda _: len(decoded) < 2))
    assert read(path, kernel_device, by_pyarrow=SOURCE.column_names) == SOURCE
    assert len(decoded) < 5


@pytest.mark.parametrize("step", [(device_reader, "unpack"), (PagedRows, "ingest")])
def test_a_full_device_costs_only_time(kernel_device, path, monkeypatch, step):
    calls, work = [], getattr(*step)

    def failing_once(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise OutOfMemoryError("full")
        return work(*arguments)

    monkeypatch.setattr(*step, failing_once)
    with pytest.warns(UserWarning, match="too little free memory"), left_to_pyarrow() as names:
        assert rows_of(ge.read(path, device=kernel_device)) == SOURCE
    assert names


def test_memory_does_not_grow_with_the_file_even_if_a_column_is_slow(
    kernel_device, path, monkeypatch
):
    monkeypatch.setattr(table_loader, "PENDING_BYTES", 50_000)
    monkeypatch.setattr(partitioning, "_LONG_PAGE_BYTES", 20_000)
    monkeypatch.setattr(table_loader, "thread_count", lambda: 64)
    ingest, rows, peaks = PagedRows.ingest, np.arange(20 * 1024), [0]

    def once_reading_stalls(paged, scale):
        while paged.target.dtype.size == 1 and memory.peak > peaks[-1]:
            peaks.append(memory.peak)
            time.sleep(0.2)
        return ingest(paged, scale)

    source = {"slow": np.zeros(len(rows), np.int8), **dict.fromkeys("abc", rows)}
    write(path, source, row_group_size=1024, use_dictionary=False, compression="none")
    ge.read(path, device=kernel_device)  # A compilation would pass for a stall.
    monkeypatch.setattr(PagedRows, "ingest", once_reading_stalls)
    with metered(kernel_device) as memory:
        table = ge.read(path, device=kernel_device)
    assert memory.peak < path.stat().st_size / 2
    assert memory.live == table.nbytes
