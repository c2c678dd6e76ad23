"""Patches: outliers that replace some of a node's values, in three buffers of that node."""

from __future__ import annotations

import numpy as np

from gpu_encodings import vectors
from gpu_encodings.dtypes import TILE_ROWS, DType, NDArray, count_tiles
from gpu_encodings.nodes import Node
from gpu_encodings.registry import Access, Reader, compose

_BUFFERS = ("patch_starts", "patch_positions", "patch_values")


def estimate(count: float, length: int, dtype: DType) -> float:
    return count * (2 + dtype.size) + 4 * (count_tiles(length) + 1) if count else 0


def encode(values: NDArray, outliers: NDArray, dtype: DType) -> dict[str, NDArray]:
    rows = np.flatnonzero(outliers)
    if len(rows) == 0:
        return {}
    starts = np.searchsorted(rows, np.arange(count_tiles(len(values)) + 1) * TILE_ROWS)
    positions = (rows % TILE_ROWS).astype(np.uint16)
    buffers = starts.astype(np.uint32), positions, vectors.to_storage(values[rows], dtype)
    return dict(zip(_BUFFERS, buffers, strict=True))


def present(node: Node) -> bool:
    return _BUFFERS[0] in node.buffers


def apply(node: Node, tiles: NDArray, first_tile: int) -> NDArray:
    """Patches whole decoded tiles, in place if their type holds the patches."""
    if not present(node):
        return tiles
    starts, positions, values = (node.buffers[name] for name in _BUFFERS)
    starts = starts[first_tile : first_tile + len(tiles) // TILE_ROWS + 1]
    patches = slice(starts[0], starts[-1])
    rows = np.arange(0, len(tiles), TILE_ROWS).repeat(np.diff(starts)) + positions[patches]
    tiles = vectors.convert(tiles, node.dtype)
    tiles[rows] = vectors.from_storage(values[patches])
    return tiles


def reader(node: Node, unpatched: Reader) -> Reader:
    if not present(node):
        return unpatched
    addresses = (node.buffers[name].address for name in _BUFFERS)
    return compose(
        "encodings/patches.cuh",
        f"Patched<{unpatched.type}>",
        unpatched,
        *addresses,
        access=Access.STAGING,
    )
