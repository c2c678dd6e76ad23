"""A filter that keeps few rows of its own column reads it once."""

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.primitives import stash
from gpu_encodings.execution.loading import partitioning
from tests import samples
from tests.spy import watching

ROWS = 70 * 1024 + 300
SPREAD = np.random.default_rng(0).integers(0, 1 << 16, ROWS)
PACKED = samples.packed(16)


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(stash, "LEAST_ROWS", 0)
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 9 * 1024)


def kernels_of(device, table, rows, limit):
    with watching(device) as calls:
        found = table.filter(col("x") < limit).collect()
    assert np.array_equal(found["x"].to_arrow(), rows[rows < limit])
    return [name for name in dict.fromkeys(calls.names) if name in ("ge_unstash", "ge_compact")]


@pytest.mark.parametrize("share", [0, 0.0003, 0.01, 0.13])
@pytest.mark.parametrize("least", [0, -40_000, 2**62 + 5])
def test_few_rows_come_from_the_stash(kernel_device, least, share):
    rows, tree = SPREAD + least, ge.FrameOfReference if least else PACKED
    table = ge.table({"x": rows}, {"x": tree}, kernel_device).slice(1500)
    limit = least + int(share * 2**16)
    assert kernels_of(kernel_device, table, rows[1500:], limit) == ["ge_unstash"]


@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_one_tile_past_its_slot_sends_the_column_to_compact(kernel_device, extra):
    rows = SPREAD | 1024
    rows[40 * 1024 :][: stash.SLOT_ROWS + extra] &= 1023
    table = ge.table({"x": rows}, {"x": PACKED}, kernel_device)
    expected = ["ge_unstash"] + ["ge_compact"] * (extra > 0)
    assert kernels_of(kernel_device, table, rows, 1024) == expected


# Each order has a type of its own, so that neither finds the other's kernels.
@pytest.mark.parametrize(("kind", "limits"), [("u2", (600, 1000)), ("u4", (1000, 600))])
def test_another_literal_compiles_nothing(kernel_device, kind, limits):
    rows = np.where(SPREAD % 50 == 0, 0, SPREAD % 420 + 600).astype(kind)
    table = ge.table({"x": rows}, {"x": ge.BitPacked}, kernel_device)
    first = kernels_of(kernel_device, table, rows, limits[0])
    with watching(kernel_device) as calls:
        assert kernels_of(kernel_device, table, rows, limits[1]) != first
    assert calls.compiled == []


def test_other_results_are_compacted_beside_it(kernel_device):
    data = pa.table({"x": SPREAD, "y": SPREAD[::-1]})
    query = ge.table(data, dict.fromkeys("xy", PACKED), kernel_device).filter(col("x") < 900)
    found = query.select("y", (col("x") + 1).alias("next"), "x").to_arrow()
    kept = SPREAD < 900
    assert found == pa.table({"y": SPREAD[::-1][kept], "next": SPREAD[kept] + 1, "x": SPREAD[kept]})


def test_values_wider_than_a_slot_are_not_stashed(kernel_device):
    rows = np.append(SPREAD, [0, 1 << 16])
    table = ge.table({"x": rows}, {"x": samples.packed(17)}, kernel_device)
    assert kernels_of(kernel_device, table, rows, 900) == ["ge_compact"]
