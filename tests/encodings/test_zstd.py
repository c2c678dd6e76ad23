"""What the conformance laws cannot see: frames, sizes, and how much is decompressed."""

import ctypes
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.cuda import compiler, nvcomp
from gpu_encodings.core.columns import Column
from gpu_encodings.encodings import zstd
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.testing import oracle, pools
from tests.errors import refused
from tests.spy import watching
from tests.targets import HOST, skip_without_nvcomp

ROWS = 40_000


@pytest.fixture(autouse=True)
def _needs_nvcomp(request):
    for name in {"device", "kernel_device", "gpu"}.intersection(request.fixturenames):
        skip_without_nvcomp(request.getfixturevalue(name))


@pytest.fixture
def three_partitions(monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 16384)


@pytest.fixture
def batches(kernel_device, monkeypatch):
    """The number of frames in each batch that is decompressed, unless it is empty."""
    runtime, counts = devices.resolve(kernel_device).runtime, []
    decompress = runtime.decompress_zstd

    def watch(frames):
        counts.extend([frames.shape[1]] if frames.size else [])
        decompress(frames)

    monkeypatch.setitem(vars(runtime), "decompress_zstd", watch)
    return counts


def texts(nullable=True):
    numbers = np.random.default_rng(0).integers(0, 1000, ROWS)
    rows = [f"note {number} é;" * (number % 7) for number in numbers]
    return pa.array(rows, mask=(numbers % 11 == 0) & nullable)


def same(array, expected):
    return array.to_arrow().equals(pa.chunked_array([expected]))


@pytest.mark.parametrize(
    "name", ["bool", "int8", "small_int64", "float64", "full_decimal", "string", "fixed_binary"]
)
def test_slices_cross_frames_and_partitions(device, name, monkeypatch):
    monkeypatch.setattr(zstd, "FRAME_BYTES", 256)
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 4096)
    kind, pool = pools.TYPES[name]
    rows = pools.draw_rows(pool, 9000, null_share=0.1 * (name in ("int8", "string")))
    array = ge.array(oracle.arrow(rows, kind), ge.Zstd, device)
    for start, stop in ((0, 9000), (2047, 2049), (3100, 8200), (4096, 4096), (9000, 9000)):
        oracle.assert_rows(array[start:stop], rows[start:stop], kind)


@pytest.mark.parametrize(
    "rows", [[], [None], [b""] * 2000, [b"x" * 200_000, b"", b"y"], [b"z" * 65536, b""]], ids=len
)
def test_strings_of_no_bytes_or_many_frames_round_trip(device, rows):
    values = pa.array(rows, pa.binary())
    array = ge.array(values, ge.Zstd, device)
    assert same(array, values)
    assert same(array[1:], values[1:])


def test_incompressible_bytes_barely_grow(device):
    random = np.random.default_rng(0)
    values = pa.array([random.bytes(size) for size in random.integers(0, 200, 5000)])
    array = ge.array(values, ge.Zstd, device)
    assert array.nbytes < 1.02 * pc.sum(pc.binary_length(values)).as_py()
    assert same(array, values)


def test_it_is_never_chosen_even_where_it_is_smallest():
    values = pa.array([f"{row} {'the same words ' * 9}" for row in range(5000)])
    chosen = ge.array(values, device="cpu")
    assert ge.array(values, ge.Zstd, "cpu").nbytes < chosen.nbytes
    assert "Zstd" not in chosen.tree()


@pytest.mark.usefixtures("three_partitions")
def test_only_the_frames_of_a_slice_are_decompressed(kernel_device, batches):
    values = texts()
    array = ge.array(values, ge.Zstd, kernel_device)
    assert same(array, values)
    assert array[20_000] == values[20_000]
    whole, row = batches
    assert row <= 2 < 20 < whole


@pytest.mark.usefixtures("three_partitions")
def test_a_stage_expands_what_it_reads_once_and_keeps_nothing(kernel_device, batches):
    values = texts()
    table = ge.table({"a": values, "b": values}, {"a": ge.Zstd, "b": ge.Zstd}, kernel_device)
    assert table["a"].null_count == values.null_count
    assert batches == []
    result = table.with_columns((col("a") < "note 5").alias("c")).collect()
    assert (len(batches), result["a"].tree()) == (1, table["a"].tree())
    assert same(result["c"], pc.less(values, "note 5"))
    kept = table.filter(col("a") < "note 5").select("a").collect()
    assert len(batches) == 2
    assert same(kept["a"], values.filter(pc.less(values, "note 5")))


@pytest.mark.usefixtures("three_partitions")
def test_groups_and_sorts_outlive_the_expansion(device):
    values = texts(nullable=False)[:17_000]
    table = ge.table({"a": values}, {"a": ge.Zstd}, device).slice(15_000)
    groups = table.group_by("a").agg(ge.len().alias("n")).collect().to_arrow()
    counts = pc.value_counts(values[15_000:]).flatten()
    assert groups.sort_by("a").equals(pa.table(counts, ["a", "n"]).sort_by("a"))
    assert same(table.sort("a").collect()["a"], values[15_000:].sort())


@pytest.mark.usefixtures("three_partitions")
def test_explain_names_the_expansion_and_does_not_run_it(kernel_device, batches):
    array = ge.array(texts(), ge.Zstd, kernel_device)
    table = ge.table({"a": array[2000:], "b": array[:-2000], "unread": array[2000:]})
    with watching(kernel_device) as calls:
        text = table.filter(col("a") < col("b")).agg(ge.len()).explain()
    assert (batches, calls.names) == ([], [])
    assert calls.allocated < 10_000
    assert "b is first decompressed from Zstd" in text
    assert "unread" not in text


def altered(array, **changes):
    column = array._column
    (part,) = column.partitions
    part = replace(part, values=replace(part.values, **changes))
    return ge.Array(Column(column.logical, [part], 0, column.length), array._backend)


def test_a_damaged_frame_is_an_error():
    array = ge.array(np.arange(1000), ge.Zstd, "cpu")
    buffers = array._column.partitions[0].values.buffers
    with refused(ValueError, "frame is damaged"):
        altered(array, buffers={**buffers, "frames": ~buffers["frames"]}).to_arrow()


def test_nvcomp_reports_a_frame_of_the_wrong_size(gpu):
    """Its bytes stay valid: what nvCOMP does with others is undefined."""
    array = ge.array(np.arange(1000), ge.Zstd, gpu)
    with refused(ValueError, "frame is damaged"):
        altered(array, parameters={"plain_bytes": 2048}).to_arrow()
    assert array.sum().as_py() == 499_500


def test_nvcomp_takes_several_batches(gpu, monkeypatch):
    monkeypatch.setattr(nvcomp, "BATCH_FRAMES", 7)
    assert same(ge.array(texts(), ge.Zstd, gpu), texts())


def test_nvcomp_needs_no_alignment_of_frames():
    pytest.importorskip("nvidia.libnvcomp")
    ask = nvcomp.library().nvcompBatchedZstdDecompressGetRequiredAlignments
    alignments = (ctypes.c_size_t * 3)()
    assert (ask(nvcomp._Options(), alignments), alignments[:2]) == (0, [1, 1])


def test_a_missing_nvcomp_is_reported_on_the_way_to_a_gpu(monkeypatch):
    runtime = devices.resolve(HOST).runtime
    monkeypatch.setitem(
        vars(runtime), "decompress_zstd", lambda frames: nvcomp.decompress(runtime, frames, 0)
    )
    monkeypatch.setitem(sys.modules, "nvidia.libnvcomp", None)
    nvcomp.library.cache_clear()
    on_cpu = ge.array(["a", "b"], ge.Zstd, "cpu")
    for put in (lambda: on_cpu.to_device(HOST), lambda: ge.array([1], ge.Zstd, HOST)):
        with refused(RuntimeError, r"\[zstd-cuda13\]"):
            put()


def test_the_offsets_kernel_compiles_for_a_gpu():
    pytest.importorskip("cuda.core")
    with watching(HOST) as calls:
        ge.array(texts(nullable=False), ge.Zstd, HOST).canonicalize()
    (source,) = calls.sources
    assert "SizesToOffsets<" in source
    assert compiler.compile_source(source, "sm_90").startswith(b"\x7fELF")
