"""Patches: rows that a node's own scheme gets wrong.

They are two buffers of that node, which place them, and its child `patches`, which holds them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import (
    TEXT,
    TILE_ROWS,
    U16,
    NDArray,
    Vector,
    count_tiles,
    narrowest_type,
)
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import plain, registry
from gpu_encodings.encodings.base import Cascade
from gpu_encodings.encodings.inspection import Inspection
from gpu_encodings.encodings.registry import Access, Reader, compose
from gpu_encodings.encodings.values import Marks, Values

# Patches slow every tile down, so they must save more than this share of the bytes.
COST = 1.1


def estimate(count: Vector, length: int, value_bytes: float) -> Vector:
    """The bytes of so many patches: a position and a value each, and a count for each tile."""
    return count * (2 + value_bytes) + 4 * (count_tiles(length) + 1)


def present(node: Node) -> bool:
    return "patches" in node.children


def attach(node: Node, marks: Marks, patches: Node) -> Node:
    positions = marks.positions().plain(U16)
    places = {"patch_starts": marks.tile_starts(), "patch_positions": positions}
    children = {**node.children, "patches": patches}
    return replace(node, buffers={**node.buffers, **places}, children=children)


def mend(node: Node, values: Values, wrong: Marks, cascade: Cascade) -> Node:
    """Patches a node of numbers."""
    # An empty list costs next to nothing, and keeps an earlier partition's kernels.
    like = cascade.like.children.get("patches") if cascade.like else None
    if not (wrong.count or like):
        return node
    dtype = node.dtype
    if dtype.kind == "int":
        dtype = narrowest_type(values.bounds)
        if like and like.dtype.size <= node.dtype.size and like.dtype.holds(values.bounds):
            dtype = like.dtype
    return attach(node, wrong, plain.from_values(wrong.select(values), dtype))


def apply(node: Node, vector: Vector, start: int) -> Vector:
    """Patches decoded rows from `start` on, in place if their type holds the patches."""
    if not present(node):
        return vector
    first_tile = start // TILE_ROWS
    starts = node.buffers["patch_starts"][first_tile : count_tiles(start + len(vector)) + 1]
    first, end = int(starts[0]), int(starts[-1])
    tiles: NDArray = np.arange(first_tile, first_tile + len(starts) - 1).repeat(np.diff(starts))
    rows = tiles * TILE_ROWS + node.buffers["patch_positions"][first:end] - start
    skipped, last = np.searchsorted(rows, (0, len(vector))).tolist()
    patches = registry.decode(node.children["patches"], first + skipped, first + last)
    if node.dtype is TEXT:
        order = np.arange(len(vector))
        order[rows[skipped:last]] = len(vector) + np.arange(len(patches))
        return vectors.concatenate([vector, patches], TEXT).take(order)
    vector = vectors.convert(vector, node.dtype)
    vector[rows[skipped:last]] = vectors.convert(patches, node.dtype)
    return vector


def reader(node: Node, unpatched: Reader) -> Reader:
    if not present(node):
        return unpatched
    patches = registry.reader(node.children["patches"])
    return compose(
        "encodings/patches.cuh",
        f"Patched<{unpatched.type}, {patches.type}>",
        unpatched,
        node.buffers["patch_starts"].address,
        node.buffers["patch_positions"].address,
        patches,
        access=Access.STAGING,
    )


def check(node: Node, it: Inspection) -> None:
    if present(node):
        starts = it.tile_starts("patch_starts")
        positions = it.buffer("patch_positions", [U16], int(starts[-1]))
        it.positions("patch_positions", starts, positions, node.length)
        it.values("patches", len(positions), converted=True)
