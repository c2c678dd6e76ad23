import io
import sys
import time

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.encodings.arrow import stretches
from gpu_encodings.execution.loading import column_loader, partitioning, table_loader

pytestmark = pytest.mark.usefixtures("small_partitions")
BATCH = pa.record_batch({"x": np.arange(2048)})
POOLS = []  # A pool must outlive whatever it allocated.


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "quiet_seconds", "is_shown"),
    [(Terminal, 0, True), (Terminal, 60, False), (io.StringIO, 0, False)],
    ids=["long", "short", "redirected"],
)
def test_only_a_long_load_on_a_terminal_shows_progress(
    monkeypatch, stream, quiet_seconds, is_shown
):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(table_loader, "QUIET_SECONDS", quiet_seconds)
    ge.table(pa.Table.from_batches([BATCH] * 5), device="cpu")
    shown = sys.stderr.getvalue()
    assert ("Loading" in shown and "10.2k" in shown) if is_shown else shown == ""


def test_reading_waits_for_compression(monkeypatch):
    monkeypatch.setattr(table_loader, "PENDING_BYTES", 3 * BATCH.nbytes)
    monkeypatch.setattr(stretches, "_ROWS", 2048)
    encoded, lead, encode = [], [], column_loader.ColumnLoader.from_arrow

    def slowly(loader, data):
        time.sleep(0.005)
        partition = encode(loader, data)
        encoded.append(partition)
        return partition

    def batches():
        for count in range(30):
            lead.append(count - len(encoded))
            yield BATCH

    monkeypatch.setattr(column_loader.ColumnLoader, "from_arrow", slowly)
    table = ge.table(pa.RecordBatchReader.from_batches(BATCH.schema, batches()), device="cpu")
    assert len(table) == 30 * 2048
    assert 2 <= max(lead) <= 4


def test_describe_gives_each_column_its_tree_and_saving(device):
    rows = np.arange(4096)
    source = pa.table(
        {
            "small": pa.array(rows * 7919 % 16, mask=rows % 2 == 0),
            "mode": np.array(["AIR", "TRUCK"])[rows * 7919 % 13 % 2],
            "row": rows.astype(np.int32),
            "list": [[1]] * 4096,
        }
    )
    table = ge.table(source, device=device)
    summary = table.describe().to_pydict()
    assert summary["column"] == source.column_names
    assert summary["type"] == list(map(str, source.schema.types))
    assert summary["tree"][1:3] == ["Dictionary(codes=BitPacked(1), values=Plain)", "Sequence"]
    assert summary["bytes"] == [table[name].nbytes for name in table]
    assert summary["arrow_bytes"][:3] == [column.nbytes for column in source.columns[:3]]
    assert summary["ratio"][1] == summary["arrow_bytes"][1] / summary["bytes"][1]
    assert "(33.3 kB in Arrow)" in table["small"].tree()


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("form", ["codes", "runs"])
def test_long_strings_that_repeat_are_never_expanded(monkeypatch, form, count):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 20_480)
    texts, rows = pa.array(["a" * 100_000, "b" * 100_001][:count]), 50_000
    if form == "codes":
        source = pa.DictionaryArray.from_arrays(np.arange(rows) % count, texts)
    else:
        source = pa.RunEndEncodedArray.from_arrays([777, rows][-count:], texts)
    pool, usual = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    pa.set_memory_pool(pool)
    try:
        assert ge.array(source, device="cpu").nbytes < 10**6
    finally:
        pa.set_memory_pool(usual)
        POOLS.append(pool)
    assert pool.max_memory() < 10**7


def test_dictionaries_count_toward_the_size_of_a_partition(monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 1 << 20)
    monkeypatch.setattr(partitioning, "PARTITION_BYTES", 250_000)
    chunks = [
        pa.array([f"{c}{row:0199}" for row in range(1024)]).dictionary_encode() for c in "abcd"
    ]
    assert len(ge.array(pa.chunked_array(chunks), device="cpu")._column.partitions) == 2
