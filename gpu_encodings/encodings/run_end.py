"""Runs of equal `values`.

The buffer `first_runs` holds the run of each tile's first row, then the last run. That places every
run's last row in a tile, so `ends` holds only its position there, in ten bits. Runs shorter than
about ten rows have a bitmap of `last_rows` instead. Neither lists the final run.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import TILE_ROWS, U32, NDArray, Vector, count_tiles
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import registry, tile_frame
from gpu_encodings.encodings.base import Cascade, Encoding
from gpu_encodings.encodings.bit_packed import BitPacked
from gpu_encodings.encodings.inspection import Inspection
from gpu_encodings.encodings.plain import Plain
from gpu_encodings.encodings.registry import Access, Factors, Reader, compose, kernel
from gpu_encodings.encodings.values import Guess, Values

HEADER = "encodings/run_end.cuh"


class RunEnd(Encoding):
    """Values that repeat from row to row, of any type."""

    decode_cost = 1.3
    arrow_form = "runs"

    @classmethod
    def estimate(cls, values: Values, cascade: Cascade) -> float:
        runs, length = values.run_count, values.length
        if runs > 0.9 * length:
            return math.inf
        stored = cascade.estimate(Guess(values.sampled_runs, values.dtype, runs), gathered=True)
        if values.dtype.kind == "int":
            # The sample holds no whole tile of runs. Such a tile spans more than a tile of rows.
            row_bytes = values.remember(tile_frame.least_bytes) / length
            stored = min(stored, runs * (row_bytes + math.log2(length / runs) / 8))
        return 4 * (count_tiles(length) + 1) + min(_end_bytes(runs, length)) + stored

    @classmethod
    def encode(cls, values: Values, cascade: Cascade) -> Node:
        last_rows, run_values = values.runs()
        buffers, children = {}, {}
        as_bitmap = _use_bitmap(run_values.length, values.length, cascade)
        if as_bitmap:
            buffers["last_rows"] = last_rows.bitmap()
        else:
            children["ends"] = cascade.child("ends", last_rows.positions(), [BitPacked, Plain])
        buffers = {"first_runs": last_rows.tile_starts(), **buffers}
        children["values"] = cascade.child("values", run_values, gathered=True)
        dtype = children["values"].dtype
        return Node(cls, dtype, values.length, buffers, children, {"bitmap": int(as_bitmap)})


def _end_bytes(runs: float, length: int) -> tuple[float, float]:
    """The size of the runs' ends as a list, and as a bitmap."""
    return runs * 10 / 8, count_tiles(length) * TILE_ROWS / 8


def _use_bitmap(runs: int, length: int, cascade: Cascade) -> bool:
    if "ends" in cascade.required or "bitmap" in cascade.required:
        return bool(cascade.required.get("bitmap"))
    listed, bitmap = _end_bytes(runs, length)
    # A near tie goes to an earlier partition's form, or else to the bitmap, which is faster.
    is_favoured = cascade.like is None or cascade.like.parameters["bitmap"]
    return bitmap <= listed * (1.15 if is_favoured else 1 / 1.15)


def _runs(node: Node, start: int, stop: int) -> tuple[int, int, NDArray]:
    """The runs that have rows between `start` and `stop`, and how many each has there."""
    if start == stop:
        return 0, 0, np.zeros(0, np.int64)
    first_tile, end_tile = start // TILE_ROWS, count_tiles(stop)
    runs = node.buffers["first_runs"][first_tile : end_tile + 1]
    first = int(runs[0])
    if node.parameters["bitmap"]:
        words = node.buffers["last_rows"][first_tile * 32 : end_tile * 32]
        is_last = np.unpackbits(words.view(np.uint8), bitorder="little").view(bool)
        ends = np.flatnonzero(is_last) + (first_tile * TILE_ROWS + 1)
    else:
        positions = registry.decode(node.children["ends"], first, int(runs[-1])).astype(np.int64)
        tiles = np.arange(first_tile, end_tile).repeat(np.diff(runs))
        ends = tiles * TILE_ROWS + positions % TILE_ROWS + 1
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


@kernel(RunEnd, "factor", "cpu")
def _factor(node: Node) -> Factors:
    inner = registry.factor(node.children["values"])
    stored, rebuild = inner or (node.children["values"], lambda new, _: new)
    return stored, lambda new, counting: node.with_values(rebuild(new, counting))


def _ends_reader(node: Node) -> Reader:
    if node.parameters["bitmap"]:
        return compose(HEADER, "EndBitmap", node.buffers["last_rows"].address)
    ends = registry.reader(node.children["ends"])
    return compose(HEADER, f"EndList<{ends.type}>", ends)


@kernel(RunEnd, "read", "cuda")
def _reader(node: Node) -> Reader:
    ends = _ends_reader(node)
    values = registry.reader(node.children["values"])
    first_runs = node.buffers["first_runs"].address
    return compose(
        HEADER,
        f"RunEnd<{ends.type}, {values.type}>",
        first_runs,
        ends,
        values,
        access=Access.STAGING,
    )


@kernel(RunEnd, "compare", "cuda")
def _compare(node: Node) -> str:
    values = node.children["values"]
    types = _ends_reader(node).type, registry.reader(values).type, registry.range_test(values)
    return f"TestRuns<{', '.join(types)}>"


@kernel(RunEnd, "check", "cpu")
def _check(node: Node, it: Inspection) -> None:
    first_runs = it.tile_starts("first_runs")
    ends = int(first_runs[-1])
    it.values("values", ends + 1 if node.length else 0)
    if it.parameter("bitmap", 0, 1):
        words = it.buffer("last_rows", [U32], it.tiles * 32)
        counts = (
            np.bitwise_count(words.view(np.uint64)).reshape(-1, 16).sum(axis=1, dtype=np.uint32)
        )
        it.require(np.array_equal(counts, np.diff(first_runs)), "has first_runs that miscount")
    else:
        it.integers("ends", ends)
        it.positions("ends", first_runs, it.decoded("ends"), node.length - 1)
