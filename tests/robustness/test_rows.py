"""Tables of more than 2^32 rows. Only a GPU reads them whole: others run those checks on few."""

import ctypes
import mmap

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.primitives import launch
from gpu_encodings.core.columns import Column
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.execution.batches import Batch
from gpu_encodings.testing.host import build
from gpu_encodings.testing.host.runtime import HostRuntime
from tests import samples
from tests.backends.policies.runtimes import IdleRuntime, install
from tests.errors import refused
from tests.targets import GPU

# These take up to half of a GPU's memory, so they run one at a time.
pytestmark = pytest.mark.xdist_group("2^32 rows")
LARGE = 1 << 32
WORDS = pa.array(["", "a", "bc"])
ENCODINGS = {
    "n": samples.packed(10),
    "small": samples.packed(2),
    "word": samples.dictionary(samples.packed(2)),
    "far": ge.Plain,
}


def _rows(n):
    small = pa.array(np.where(n < 1000, n % 4 == 0, 3).astype(np.int8))
    return pa.table({"n": n, "small": small, "word": WORDS.take(n % 3), "far": n % 50 * 10**12})


class Repeated:
    """One partition many times, and then a tail whose values are found nowhere else."""

    def __init__(self, device, period, rows):
        self.body, self.tail = _rows(np.arange(period) * 7 % 1000), _rows(np.arange(1000, 1020))
        self.copies, self.edge = rows // period, rows
        body, tail = (ge.table(each, ENCODINGS, device) for each in (self.body, self.tail))
        columns = [
            Column(a.logical, [*a.partitions] * self.copies + [*b.partitions], 0, rows + b.length)
            for a, b in zip(body._batch.columns, tail._batch.columns, strict=True)
        ]
        batch = Batch(devices.resolve(device), tuple(body), columns, columns[0].length)
        self.table = ge.Table(batch, body.schema)

    def at(self, rows):
        period = len(self.body)
        places = [row % period if row < self.edge else period + row - self.edge for row in rows]
        return pa.concat_tables([self.body, self.tail]).take(places)

    def groups(self, key):
        """Each key's count of rows, and sum of `n`."""
        found = {}
        for part, times in ((self.body, self.copies), (self.tail, 1)):
            for row in part.group_by(key).aggregate([("n", "count"), ("n", "sum")]).to_pylist():
                count, total = found.get(row[key], (0, 0))
                found[row[key]] = count + times * row["n_count"], total + times * row["n_sum"]
        return found


@pytest.fixture(scope="module")
def whole(device):
    """Large only where every row can be read."""
    yield Repeated(device, 1 << 22, LARGE) if device == GPU else Repeated(device, 1024, 2048)
    if device == GPU:
        import cupy

        cupy.get_default_memory_pool().free_all_blocks()  # For other processes' tests.


@pytest.fixture(scope="module")
def large(device):
    return Repeated(device, 1 << 20, LARGE)


def test_slices_and_takes_reach_every_row(large):
    rows = [LARGE + 19, 19, LARGE, LARGE - 1, 2**31, 2**31 + 5]
    table = large.table.select("n", "word").collect()
    assert table.take(rows).to_arrow() == large.at(rows).select(["n", "word"])
    across = large.table.slice(LARGE - 3, 10).select("n")
    assert across.to_arrow()["n"] == large.at(range(LARGE - 3, LARGE + 7))["n"]
    assert across.filter(col("n") >= 1005).to_arrow()["n"].to_pylist() == [1005, 1006]
    assert large.table["n"][-1].as_py() == 1019
    with refused(IndexError, "below 4294967316"):
        table.take([LARGE + 20])


def test_a_saved_table_keeps_its_rows(large, tmp_path):
    ge.table({"small": large.table["small"]}).save(tmp_path / "saved")
    table = ge.read(tmp_path / "saved", device=large.table.device)
    assert len(table) == LARGE + 20
    rows = range(LARGE - 2, LARGE + 20)
    assert table.slice(LARGE - 2).to_arrow() == large.at(rows).select(["small"])


def test_aggregates_count_every_row(whole):
    found = whole.table.agg(ge.len(), col("n").sum(), col("n").n_unique()).to_arrow()
    total = sum(total for _, total in whole.groups("small").values())
    assert [column[0].as_py() for column in found.columns] == [whole.edge + 20, total, 1020]


def test_a_filter_finds_the_last_rows(whole):
    found = whole.table.filter(col("n") >= 1000).select("n", "word").to_arrow()
    assert found == whole.tail.select(["n", "word"])
    top = whole.table.select("n").sort("n", descending=True).head(2).to_arrow()
    assert top["n"].to_pylist() == [1019, 1018]


@pytest.mark.parametrize("key", ["word", "n", "far"])
def test_groups_count_every_row(whole, key):
    found = whole.table.group_by(key).agg(ge.len(), col("n").sum()).to_arrow()
    assert {key: (count, total) for key, count, total in map(dict.values, found.to_pylist())} == (
        whole.groups(key)
    )


@pytest.mark.parametrize("step", [1, 10**12], ids=["dense", "hashed"])
def test_one_group_may_hold_nearly_every_row(whole, step):
    key = ge.when(col("n") < 1010).then(0).otherwise(col("n") * step).alias("key")
    found = whole.table.group_by(key).agg(ge.len()).to_arrow().sort_by("key")
    assert found[1].to_pylist() == [whole.edge + 10, *[1] * 10]


def test_one_run_may_hold_nearly_every_row(whole):
    keys, counts = ge.reduce_by_key(whole.table["n"] < 1010, whole.table["n"], "count")
    assert keys.to_arrow().to_pylist() == [True, False]
    assert counts.to_arrow().to_pylist() == [whole.edge + 10, 10]


def test_a_filter_may_keep_nearly_every_row(whole):
    """The result is one partition, of 4 GiB on a GPU."""
    kept = whole.table.filter(col("n") != 1005).select("small").collect()
    assert len(kept) == whole.edge + 19
    expected = whole.at([whole.edge - 1, *range(whole.edge, whole.edge + 19)]).select(["small"])
    assert kept.slice(whole.edge - 1).to_arrow() == expected
    assert kept.take([whole.edge + 3, 3, 4])["small"].to_arrow().to_pylist() == [3, 0, 1]
    found = kept.group_by("small").agg(ge.len()).to_arrow().sort_by("small")[1].to_pylist()
    counts = whole.groups("small")
    assert found == [counts[0][0], counts[1][0], 19]


def test_text_may_be_decoded_whole(whole):
    """On a GPU that is 32 GiB of offsets, and about as many bytes as rows."""
    decoded = whole.table["word"].canonicalize()
    rows = range(whole.edge - 5, whole.edge + 20)
    assert decoded[whole.edge - 5 :].to_arrow() == whole.at(rows)["word"]


class TailRuntime(HostRuntime):
    """Runs only the blocks that reach past row 2^32, over memory that is seldom touched."""

    SHIFT = """
    extern "C" unsigned skipped_blocks;
    static Dimension shifted_block() { return {blockIdx.x + skipped_blocks}; }
    #define blockIdx shifted_block()
    """

    def __init__(self):
        super().__init__()
        path = build._library('extern "C" { unsigned skipped_blocks; }', (), ())
        self.skipped = ctypes.c_uint.in_dll(ctypes.CDLL(path, ctypes.RTLD_GLOBAL), "skipped_blocks")

    def empty(self, size, dtype):
        if size * dtype.itemsize < 1 << 24:
            return super().empty(size, dtype)
        memory = np.frombuffer(mmap.mmap(-1, size * dtype.itemsize), np.uint8)
        if dtype == np.uint64:
            memory.view(dtype)[:] = 1024  # The counts of the tiles that a filter will skip.
        return DeviceBuffer(memory.ctypes.data, size, dtype, memory)

    def launch(self, kernel, blocks, threads, words):
        # A pass begins with its spans, then the blocks that each has.
        kept = blocks if kernel.name == "ge_scan_counts" else min(2 * words[1], blocks)
        self.skipped.value = blocks - kept
        super().launch(kernel, kept, threads, words)

    def _compile(self, source, name):
        return super()._compile(self.SHIFT + source, name)


@pytest.fixture(scope="module")
def tail():
    with pytest.MonkeyPatch.context() as patch:
        yield Repeated(install(patch, TailRuntime()).name, 1 << 18, LARGE)


def test_a_selection_numbers_its_rows_past_32_bits(tail):
    kept = tail.table.filter(col("n") != 1005).select("small").collect()
    assert len(kept) == LARGE + 19
    assert kept.slice(LARGE - 9).to_arrow() == tail.at(range(LARGE - 9, LARGE + 19)).select([1])


def test_kernels_write_and_read_one_partition_past_32_bits(tail):
    rows = [LARGE + 19, LARGE - 2, LARGE + 1]
    decoded, flags = tail.table["small"].canonicalize(), tail.table["n"] > 1010
    assert len(decoded._column.partitions) == len(flags._column.partitions) == 1
    assert decoded.take(rows).to_arrow() == tail.at(rows)["small"]
    assert flags.take(rows).to_arrow().to_pylist() == [True, False, False]
    assert decoded[LARGE - 9 :].to_arrow() == tail.at(range(LARGE - 9, LARGE + 20))["small"]
    assert flags[LARGE + 9 :].to_arrow().to_pylist() == [False] * 2 + [True] * 9


@pytest.fixture
def idle(monkeypatch):
    return install(monkeypatch, IdleRuntime())


def test_no_block_counts_more_rows_than_fit_its_word(idle):
    table = Repeated(idle.name, 1 << 22, 4 * LARGE).table
    table.group_by("n").agg(ge.len()).to_arrow()
    blocks = max(n for kernel, n, _ in idle.runtime.launches if kernel.name == "ge_group_shared")
    assert len(table) / blocks < LARGE


def test_what_is_past_a_limit_is_refused_before_any_work(idle, monkeypatch):
    table = Repeated(idle.name, 1 << 20, LARGE).table
    idle.runtime.launches.clear()
    with refused(ValueError, "sorts at most 4,294,967,296 rows, not 4,294,967,316"):
        table.sort("n").to_arrow()
    monkeypatch.setattr(launch, "MAX_BLOCKS", 1000)
    with refused(ValueError, "blocks .* at most 1,000"):
        table["n"].sum()
    no_columns = ge.Table(Batch(idle, (), [], 2**42 + 5), pa.schema([]))
    with refused(ValueError, "at most 1,099,511,627,776 rows"):
        no_columns.agg(ge.len()).to_arrow()
    assert not idle.runtime.launches
