"""Tables and results that are larger than the device memory they may use."""

import gc
import importlib.util
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices, spilling
from gpu_encodings.backends.gpu.primitives import encode
from gpu_encodings.core.nodes import is_spilled
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.io.exchange import host
from tests import lineitem, tpch_verbs
from tests.errors import refused
from tests.spy import metered, watching

ROWS = np.arange(60_000)
SOURCE = pa.table(
    {
        "number": pa.array(ROWS * 7919 % 2**20, mask=ROWS % 17 == 0),
        "other": ROWS * 104_729 % 2**20,
        "word": [f"word {row * 7919 % 300:03}" for row in ROWS],
    }
)


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 8192)
    monkeypatch.setattr(spilling, "SMALL_BYTES", 256)


def write_vortex(table, path):
    if not importlib.util.find_spec("vortex"):
        pytest.skip("needs Vortex")
    import vortex

    vortex.io.write(vortex.array(table), str(path))


WRITERS = {
    "parquet": pq.write_table,
    "saved": lambda table, path: ge.table(table, device="cpu").save(path),
    "vortex": write_vortex,
}


@pytest.fixture
def path(tmp_path):
    WRITERS["saved"](SOURCE, tmp_path / "source")
    return tmp_path / "source"


def host_bytes(table):
    return dict(zip(table, table.describe()["host_bytes"].to_pylist(), strict=True))


@pytest.mark.parametrize("kind", ["parquet", "saved"])
def test_q1_and_q6_stay_within_a_quarter_of_the_table(kernel_device, tmp_path, kind):
    WRITERS[kind](lineitem.small(), tmp_path / "lineitem")
    whole = ge.read(tmp_path / "lineitem", device="cpu")
    limit = whole.nbytes // 4
    with metered(kernel_device) as memory:
        table = ge.read(tmp_path / "lineitem", device=kernel_device, memory_limit=limit)
        for query in (tpch_verbs.q1, tpch_verbs.q6):
            assert query(table).to_arrow() == query(whole).to_arrow()
    assert limit / 3 < memory.peak <= limit
    # A table so much larger than its limit leaves half of that to queries.
    assert limit / 3 < table.nbytes - sum(host_bytes(table).values()) < 0.6 * limit
    assert table.device == kernel_device


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("limit", [0, 1e5])
def test_every_format_spills(kernel_device, tmp_path, kind, limit):
    WRITERS[kind](SOURCE, tmp_path / "source")
    with metered(kernel_device) as memory:
        table = ge.read(tmp_path / "source", device=kernel_device, memory_limit=limit)
    assert table.nbytes - sum(host_bytes(table).values()) <= limit
    assert memory.peak <= limit + 5000  # Checking a saved file launches kernels.
    assert table.to_device("cpu").to_arrow().cast(SOURCE.schema) == SOURCE


def test_by_default_a_table_takes_what_is_free(kernel_device, path):
    assert not any(host_bytes(ge.read(path, device=kernel_device)).values())
    on_cpu = ge.read(path, device="cpu")
    for make in (
        lambda: ge.read(path, device=kernel_device),
        lambda: ge.table(SOURCE, {}, kernel_device),
        lambda: ge.table({name: SOURCE[name] for name in SOURCE.column_names}, {}, kernel_device),
        lambda: ge.table(on_cpu, {}, kernel_device),
        lambda: on_cpu.to_device(kernel_device),
    ):
        with metered(kernel_device, 200_000) as memory:
            table = make()
            assert 100_000 < memory.live < 200_000 < table.nbytes
            assert table["other"].sum().as_py() == pc.sum(SOURCE["other"]).as_py()
            assert table._batch.backend is devices.resolve(kernel_device)


def test_memory_that_others_take_during_a_load_is_done_without(kernel_device):
    def batches():
        yield from SOURCE.slice(0, 10_000).to_batches()
        memory.capacity = 100_000
        yield from SOURCE.slice(10_000).to_batches()

    with metered(kernel_device) as memory:
        table = ge.table(
            pa.RecordBatchReader.from_batches(SOURCE.schema, batches()), {}, kernel_device
        )
    assert table.to_device("cpu").to_arrow() == SOURCE


def test_a_table_within_its_limit_is_resident(kernel_device, path):
    limit = 1.3 * ge.read(path, device="cpu").nbytes
    table = ge.read(path, device=kernel_device, memory_limit=limit)
    assert not any(host_bytes(table).values())
    assert "host memory" not in repr(table) + table.agg(col("other").sum()).explain()


def test_partitions_encoded_on_the_device_are_spilled_too(kernel_device, tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "_MOST_LENGTHENING", 1)
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 20 * 1024)
    monkeypatch.setattr(encode, "UPLOAD_ROWS", 1)
    monkeypatch.setattr(spilling, "WORK_BYTES", 1000)
    pq.write_table(SOURCE.select(["other"]), tmp_path / "source", use_dictionary=False)
    with watching(kernel_device) as calls:
        table = ge.read(tmp_path / "source", device=kernel_device, memory_limit=80_000)
    assert calls.names.count("ge_pack") == 3
    assert table.nbytes - 80_000 <= host_bytes(table)["other"] < table.nbytes
    assert table["other"].to_device("cpu").to_arrow() == SOURCE["other"]


def test_a_partition_that_the_device_has_no_room_to_encode_is_encoded_on_the_host(
    kernel_device, monkeypatch
):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 20 * 1024)
    monkeypatch.setattr(encode, "UPLOAD_ROWS", 1)
    monkeypatch.setattr(spilling, "WORK_BYTES", 1000)
    # This is less than a partition's raw values.
    with metered(kernel_device, 100_000), pytest.warns(UserWarning, match="so the CPU does it"):
        table = ge.table(SOURCE.select(["other"]), {}, kernel_device)
    assert table["other"].to_device("cpu").to_arrow() == SOURCE["other"]


def test_a_device_too_full_to_encode_on_says_so_unless_a_limit_was_given(
    kernel_device, path, monkeypatch, recwarn
):
    monkeypatch.setattr(encode, "UPLOAD_ROWS", 1)
    with metered(kernel_device, 10**8):
        ge.read(path, ["other"], kernel_device, memory_limit=10**7)
        assert not recwarn
        with pytest.warns(UserWarning, match="so the CPU does it"):
            ge.table(SOURCE.select(["other"]), {}, kernel_device)


def test_a_dictionary_stays_on_the_device_after_rows_have_stopped_fitting(kernel_device, path):
    table = ge.read(path, device=kernel_device, memory_limit=100_000)
    last = table["word"]._column.partitions[-1].values
    spilled = {
        name: [is_spilled(b) for _, _, node in child.walk("") for b in node.buffers.values()]
        for name, child in last.children.items()
    }
    assert all(spilled["codes"])
    assert not any(spilled["values"])


def test_what_is_on_the_host_is_shown(kernel_device, path):
    table = ge.read(path, device=kernel_device, memory_limit=0)
    assert host_bytes(table) == {name: table[name].nbytes for name in table}
    assert "of it in host memory" in repr(table)
    assert "of it in host memory" in table["word"].tree()
    # Only the column that is read crosses the bus.
    explained = table.agg(col("other").sum()).explain()
    assert re.findall(r"(?:at most|from host memory:) (.*)", explained) == ["151 kB"] * 2


def test_a_spilled_table_does_what_a_resident_one_does(kernel_device, path, tmp_path):
    spilled, whole = ge.read(path, None, kernel_device, 150_000), ge.read(path, device="cpu")
    for work in (
        lambda t: t.take([59_999, 0, None, 31_000]),
        lambda t: t.slice(50_001, 3000),
        lambda t: t.group_by("word").agg(col("number").sum()).sort("word"),
    ):
        assert work(spilled).to_arrow() == work(whole).to_arrow()
    spilled.save(tmp_path / "again")
    assert ge.read(tmp_path / "again", device="cpu").to_arrow() == SOURCE


def test_another_library_is_never_given_host_memory_as_the_devices(kernel_device, tmp_path):
    ge.table({"x": ROWS[:3000] / 7}, {"x": ge.Plain}, "cpu").save(tmp_path / "plain")
    array = ge.read(tmp_path / "plain", device=kernel_device, memory_limit=0)["x"]
    assert not hasattr(array, "__cuda_array_interface__")
    assert "host memory" not in array.canonicalize().tree()
    computed = ge.read(tmp_path / "plain", device="cpu").select((-col("x")).alias("x")).collect()
    with metered(kernel_device, 0):
        moved = computed.to_device(kernel_device)["x"]
    assert "host memory" in moved.tree()
    assert not hasattr(moved, "__cuda_array_interface__")


def wide(table):
    return table.filter(col("other") > 1000).select("word", (col("other") * 2**30).alias("big"))


@pytest.fixture
def expected(path):
    return wide(ge.read(path, device="cpu")).to_arrow()


@pytest.mark.parametrize("finish", ["to_arrow", "to_reader", "collect"])
def test_a_large_result_stays_within_the_limit(kernel_device, path, expected, finish):
    with metered(kernel_device) as memory:
        table = ge.read(path, device=kernel_device, memory_limit=10**6)
        assert pa.table(getattr(wide(table), finish)()) == expected
    assert memory.peak <= 10**6 < expected.nbytes


@pytest.mark.parametrize("finish", ["to_arrow", "to_reader", "collect"])
def test_a_result_that_outgrows_the_device_comes_in_pieces(kernel_device, path, expected, finish):
    with metered(kernel_device, 10**6):
        assert pa.table(getattr(wide(ge.read(path, device=kernel_device)), finish)()) == expected


def test_a_limit_of_zero_does_not_cut_results_into_tiles(kernel_device, path, expected):
    table = ge.read(path, device=kernel_device, memory_limit=0)
    with watching(kernel_device) as calls:
        assert wide(table).to_arrow() == expected
    assert calls.names.count("ge_mark") == 1


def test_a_column_that_outgrows_the_device_once_decoded_is_exported(kernel_device, path):
    table = ge.read(path, ["other"], kernel_device)
    with metered(kernel_device, 100_000):
        assert table.to_arrow() == SOURCE.select(["other"])


def test_a_device_without_room_for_a_counter_is_an_error(kernel_device, path, expected):
    table = ge.read(path, device=kernel_device)
    with metered(kernel_device, 0), refused(MemoryError, r"has no room for \d+ more bytes"):
        wide(table).to_arrow()
    assert wide(table).to_arrow() == expected


def test_a_spilled_table_is_freed(kernel_device, path):
    with metered(kernel_device) as memory:
        gc.disable()
        try:
            assert ge.read(path, device=kernel_device, memory_limit=200_000).nbytes > 200_000
            assert memory.live < 5000 < 100_000 < memory.peak
        finally:
            gc.enable()


def test_a_reader_computes_only_the_batches_that_are_asked_for(path, monkeypatch):
    monkeypatch.setattr(host, "STREAM_ROWS", 2048)
    numbers = ge.table({"n": ROWS}, device="cpu")
    reader = numbers.select((5 // (col("n") - 5000)).alias("q")).to_reader()
    assert [len(reader.read_next_batch()) for _ in range(2)] == [2048, 2048]
    with refused(ZeroDivisionError, "zero"):
        reader.read_next_batch()


def test_a_query_is_an_arrow_stream(path):
    query = ge.read(path, device="cpu").group_by("word").agg(ge.len()).sort("word")
    assert pa.table(query) == query.to_arrow() == ge.table(query).to_arrow()
    nothing = query.filter(col("word") == "none")
    assert pa.table(nothing) == query.to_arrow().slice(0, 0)


def test_the_cpu_ignores_the_limit(path):
    table = ge.read(path, device="cpu", memory_limit=0)
    assert (table.to_arrow(), sum(host_bytes(table).values())) == (SOURCE, table.nbytes)


@pytest.mark.parametrize(
    ("limit", "error"),
    [("4GB", TypeError), (True, TypeError), (-1, ValueError), (float("nan"), ValueError)],
)
def test_a_limit_is_a_number_of_bytes(path, limit, error):
    with refused(error, "memory_limit"):
        ge.read(path, memory_limit=limit)


@pytest.mark.parametrize("use", ["pattern", "probe", "groups"])
def test_a_query_leaves_no_copy_of_a_dictionary_on_the_device(kernel_device, tmp_path, use):
    words = [f"{row * 7919 % 5000:040}" for row in range(12_000)]
    whole = ge.table({"word": words}, {"word": ge.Dictionary}, "cpu")
    whole.save(tmp_path / "words")

    def answer(table):
        wanted = ge.table({"word": words[:9]}, device=table.device)
        query = {
            "pattern": table.filter(col("word").str.contains("77")),
            "probe": table.join(wanted, "word", "semi"),
            "groups": table.group_by("word").agg(rows=col("word").count()),
        }[use]
        return sorted(query.to_arrow()["word"].to_pylist())

    with metered(kernel_device) as memory:
        table = ge.read(tmp_path / "words", device=kernel_device, memory_limit=10**7)
        loaded = memory.live
        assert answer(table) == answer(whole)
        gc.collect()
        assert memory.live < loaded + 20_000
