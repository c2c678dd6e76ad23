"""Packing and unpacking in the FastLanes layout, on the host.

With T-bit words and width W, a tile of 1,024 values is W words for each of 1024 / T lanes, word k
of a lane at `k * lanes + lane`. A lane packs T values, low bit first; its value r is the one at
position `ORDER[r // 8] * 16 + r % 8 * 128 + lane` of the tile.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gpu_encodings.core.dtypes import TILE_ROWS, NDArray, count_tiles

ORDER = (0, 4, 2, 6, 1, 5, 3, 7)
_BATCH_TILES = 256  # Few enough to stay in cache over the passes.


def _fields(word_bits: int, width: int) -> Iterator[tuple[int, int, int]]:
    """For each value of a lane: which group of `lanes` positions, which word, and which bit."""
    lanes = TILE_ROWS // word_bits
    for row in range(word_bits if width else 0):
        group = (ORDER[row // 8] * 16 + row % 8 * 128) // lanes
        yield group, *divmod(row * width, word_bits)


def pack(values: NDArray, width: int) -> NDArray:
    """Packs unsigned values below 2**width into words of their own type."""
    word_bits = 8 * values.itemsize
    tiles, lanes = count_tiles(len(values)), TILE_ROWS // word_bits
    if len(values) % TILE_ROWS:
        values = np.pad(values, (0, -len(values) % TILE_ROWS))
    groups = values.reshape(tiles, word_bits, lanes)
    words = np.empty((tiles, width, lanes), values.dtype)
    for first in range(0, tiles, _BATCH_TILES):
        # Transposed, each pass runs over contiguous memory.
        source = groups[first : first + _BATCH_TILES].transpose(1, 0, 2).copy()
        target = np.zeros((width, *source.shape[1:]), values.dtype)
        for group, word, shift in _fields(word_bits, width):
            target[word] |= source[group] << shift
            if shift + width > word_bits:
                target[word + 1] = source[group] >> (word_bits - shift)
        words[first : first + _BATCH_TILES] = target.transpose(1, 0, 2)
    return words.reshape(-1)


@dataclass(frozen=True)
class _Unpacking:
    """Where each group of a tile finds its bits. The shifts are repeated for every lane, so that
    NumPy's inner loop runs over a whole tile rather than over one group.
    """

    words: NDArray  # For each group, the word that holds its low bits.
    right_shifts: NDArray
    straddling: NDArray  # The groups whose high bits are in the next word.
    next_words: NDArray
    left_shifts: NDArray


@cache
def _unpacking(word: np.dtype[Any], width: int) -> _Unpacking:
    word_bits = 8 * word.itemsize
    lanes = TILE_ROWS // word_bits
    _, words, shifts = np.array(sorted(_fields(word_bits, width))).T
    straddling = np.flatnonzero(shifts + width > word_bits)

    def for_each_lane(by_group: NDArray) -> NDArray:
        return by_group.astype(word)[:, None].repeat(lanes, axis=1)

    return _Unpacking(
        words=words,
        right_shifts=for_each_lane(shifts),
        straddling=straddling,
        next_words=words[straddling] + 1,
        left_shifts=for_each_lane(word_bits - shifts[straddling]),
    )


def unpack(words: NDArray, width: int, first_tile: int, end_tile: int) -> NDArray:
    tiles, lanes = end_tile - first_tile, TILE_ROWS // (8 * words.itemsize)
    if width == 0:
        return np.zeros(tiles * TILE_ROWS, words.dtype)
    where = _unpacking(words.dtype, width)
    words = words.reshape(-1, width, lanes)[first_tile:end_tile]
    # A few large operations rather than one for each row of a lane: threads share the interpreter.
    groups = words.take(where.words, axis=1)
    groups >>= where.right_shifts
    if len(where.straddling):
        high_bits = words.take(where.next_words, axis=1)
        high_bits <<= where.left_shifts
        groups[:, where.straddling] |= high_bits
    groups &= words.dtype.type(2**width - 1)
    return groups.reshape(-1)
