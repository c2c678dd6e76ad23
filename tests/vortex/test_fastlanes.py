"""Vortex's own packing, as an outside test of our FastLanes layout."""

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.encodings import fastlanes
from tests.vortex.cases import nodes, vortex_buffers, vx

TILES = 8
ROWS = TILES * 1024 - 3  # With more padding, Vortex would not pack the widest.


def packed(word_bits, width):
    """Values of that width, and Vortex's array of them."""
    rng = np.random.default_rng(width)
    values = rng.integers(0, 2**width, ROWS, np.uint64).astype(f"u{word_bits // 8}")
    values[:2] = 0, 2**width - 1
    return values, vx.compress(vx.array(pa.array(values)))


@pytest.mark.parametrize("word_bits", [8, 16, 32, 64])
def test_both_directions_on_the_host(word_bits):
    for width in range(1, word_bits):
        values, array = packed(word_bits, width)
        assert getattr(array, "bit_width", None) == width, array.display_tree()
        (theirs,) = vortex_buffers(array)
        words = np.frombuffer(theirs, values.dtype)
        assert np.array_equal(fastlanes.unpack(words, width, 0, TILES)[:ROWS], values)
        assert fastlanes.pack(values, width).tobytes() == theirs


@pytest.mark.parametrize(("word_bits", "width"), [(8, 3), (16, 11), (32, 21), (64, 7), (64, 45)])
def test_kernels_read_vortexs_words(word_bits, width, kernel_device):
    values, given = packed(word_bits, width)
    array = ge.array(given, device=kernel_device)
    assert nodes(array)[0].parameters == {"width": width, "word_bits": word_bits}
    assert np.array_equal(array.to_arrow().to_numpy(), values)
