"""Runs of equal `values`.

The buffer `first_runs` holds the run of each tile's first row, then the last run. That places every
run's end in a tile, so `ends` are kept modulo 1,024, in ten bits.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpu_encodings import registry, vectors
from gpu_encodings.dtypes import I32, TILE_ROWS, NDArray, Vector, count_tiles
from gpu_encodings.encodings.base import Cascade, Encoding
from gpu_encodings.encodings.values import Values
from gpu_encodings.nodes import Node
from gpu_encodings.registry import Reader, compose, kernel


class RunEnd(Encoding):
    """Values that repeat from row to row, of any type."""

    decode_cost = 1.3

    @classmethod
    def estimate(cls, values: Values) -> float:
        index_bytes = 4 * (count_tiles(values.length) + 1)
        return index_bytes + values.run_count * (10 / 8 + values.packed_bytes)

    @classmethod
    def encode(cls, values: Values, cascade: Cascade) -> Node:
        ends, run_values = values.runs
        first_rows = np.arange(count_tiles(values.length) + 1) * TILE_ROWS
        first_runs = np.searchsorted(ends[:-1], first_rows, side="right").astype(np.uint32)
        children = {
            "ends": cascade.child("ends", Values(ends % TILE_ROWS, I32)),
            "values": cascade.child("values", Values(run_values, values.dtype)),
        }
        dtype = children["values"].dtype
        return Node(cls, dtype, values.length, {"first_runs": first_runs}, children)


def _runs(node: Node, start: int, stop: int) -> tuple[int, int, NDArray]:
    """The runs that have rows between `start` and `stop`, and how many each has there."""
    if start == stop:
        return 0, 0, np.zeros(0, np.int64)
    first_tile = start // TILE_ROWS
    runs = node.buffers["first_runs"][first_tile : count_tiles(stop) + 1]
    first = int(runs[0])
    positions = registry.decode(node.children["ends"], first, int(runs[-1])).astype(np.int64)
    tiles = np.arange(first_tile, first_tile + len(runs) - 1).repeat(np.diff(runs))
    ends = tiles * TILE_ROWS + (positions - 1) % TILE_ROWS + 1
    skipped, last = np.searchsorted(ends, (start, stop - 1), side="right").tolist()
    counts = np.diff(ends[skipped:last], prepend=start, append=stop)
    return first + skipped, first + last + 1, counts


@kernel(RunEnd, "weigh", "cpu")
def _weigh(node: Node, start: int, stop: int) -> tuple[Vector, NDArray]:
    first, end, counts = _runs(node, start, stop)
    return registry.decode(node.children["values"], first, end), counts


@kernel(RunEnd, "decode", "cpu")
def _decode(node: Node, start: int, stop: int) -> Vector:
    return vectors.repeat(*_weigh(node, start, stop))


@kernel(RunEnd, "map", "cpu")
def _map(node: Node, function: Callable[[Vector], Vector], start: int, stop: int) -> Vector:
    first, end, counts = _runs(node, start, stop)
    results = registry.map_values(node.children["values"], function, first, end)
    return vectors.repeat(results, counts)


@kernel(RunEnd, "read", "cuda")
def _reader(node: Node) -> Reader:
    ends, values = map(registry.reader, node.children.values())
    first_runs = node.buffers["first_runs"].address
    type_name = f"RunEnd<{ends.type}, {values.type}>"
    return compose("encodings/run_end.cuh", type_name, first_runs, ends, values)


@kernel(RunEnd, "compare", "cuda")
def _compare(node: Node) -> str:
    ends, values = map(registry.reader, node.children.values())
    return f"TestRuns<{ends.type}, {values.type}, {registry.range_test(node.children['values'])}>"
