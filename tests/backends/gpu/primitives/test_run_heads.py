"""Keys that list their runs, of which a warp takes many tiles at once."""

from fractions import Fraction

import numpy as np
import pytest

import gpu_encodings as ge
from gpu_encodings.backends.gpu.primitives import launch
from gpu_encodings.encodings.compress.cascade import Recipe
from gpu_encodings.execution.loading import partitioning
from tests import samples

_random = np.random.default_rng(0)
# Runs end with tiles, span many, and fill some.
_LENGTHS = [1024, 2048, 1, 1023, *[1] * 2100, 40_000, *_random.integers(1, 200, 900), 9000]
KEYS = np.repeat(np.arange(len(_LENGTHS)) * 7 % 11, _LENGTHS)
VALUES = _random.integers(0, 4096, len(KEYS))


@pytest.mark.parametrize("tiles_per_warp", [1, 5, 16, 37])
@pytest.mark.parametrize("bitmap", [0, 1])
@pytest.mark.parametrize("partition_rows", [1 << 22, 21 * 1024], ids=["whole", "partitioned"])
def test_any_share_of_tiles_finds_the_same_runs(
    kernel_device, monkeypatch, partition_rows, bitmap, tiles_per_warp
):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", partition_rows)
    monkeypatch.setattr(launch, "_WARPS_PER_SM", Fraction(1, 1024))  # Few tiles are not spread out.
    tree = Recipe(ge.RunEnd, {"values": samples.packed(4)}, {"bitmap": bitmap})
    keys = ge.array(KEYS, tree, kernel_device)
    values = ge.array(VALUES, samples.packed(12), kernel_device)
    for rows in (slice(None), slice(3500, -9100), slice(1024, 4096), slice(50_000, 50_003)):
        with ge.tuning(ge.ReduceByKeyPolicy(128, tiles_per_warp)):
            found, totals = ge.reduce_by_key(keys[rows], values[rows])
        starts = np.flatnonzero(np.diff(KEYS[rows], prepend=-1))
        assert np.array_equal(found.to_arrow(), KEYS[rows][starts])
        assert np.array_equal(totals.to_arrow(), np.add.reduceat(VALUES[rows], starts))
