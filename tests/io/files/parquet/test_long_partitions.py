"""Partitions of narrow rows are longer than usual, wherever that loses nothing."""

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.api.scan import Files
from gpu_encodings.backends import spilling
from gpu_encodings.execution.loading import partitioning
from tests.io.files.parquet.reading import read, write
from tests.spy import metered

pytestmark = pytest.mark.usefixtures("small_partitions")
USUAL = 2048
ROWS = np.arange(7 * USUAL + 5)
NOISE = np.random.default_rng(0).integers(0, 200, len(ROWS))
SOURCE = {
    "steady": NOISE,
    "modes": np.array(["AIR", "RAIL", "SHIP", "FOB"])[NOISE % 4],
    "sorted": ROWS * 3,
    "drifting": NOISE + ROWS // USUAL * 10**6,
    "changing words": np.char.add((NOISE % 4).astype(str), (ROWS // USUAL).astype(str)),
    "narrowing": np.where(ROWS < USUAL, NOISE, NOISE % 2),
    "nullable": pa.array(NOISE, mask=NOISE == 3),
}


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a", SOURCE, row_group_size=USUAL // 2)


def lengths(column):
    return [partition.values.length for partition in column.partitions]


def test_only_columns_like_their_first_partition_have_long_ones(kernel_device, path):
    table, usual = ge.read(path, device=kernel_device), ge.read(path, device="cpu")
    for name in SOURCE:
        expected = [USUAL] * 7 + [5]
        if name in ("steady", "modes"):
            expected = [USUAL, 4 * USUAL, *lengths(table[name]._column)[2:]]
        assert lengths(table[name]._column) == expected
        assert table[name].nbytes <= usual[name].nbytes
    read(path, kernel_device)


def test_wide_rows_have_usual_partitions(kernel_device, path, monkeypatch):
    monkeypatch.setattr(partitioning, "_LONG_PAGE_BYTES", 20 * USUAL)
    assert max(lengths(ge.read(path, device=kernel_device)["steady"]._column)) == USUAL


@pytest.mark.parametrize(("free", "longest"), [(2, 4 * USUAL), (32, len(ROWS))])
def test_a_scan_takes_longer_steps_on_a_roomier_device(kernel_device, path, free, longest):
    with metered(kernel_device, free * spilling.WORK_BYTES):
        files = Files(path, None, kernel_device, None, None)
        batch = files.load(("drifting",), np.arange(len(files.part_rows)), None)
    assert lengths(batch.columns[0])[0] == longest
