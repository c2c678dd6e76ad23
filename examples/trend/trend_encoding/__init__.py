"""Row i holds `bases[i // 1024] + step * (i % 1024) + residuals[i]`, in arithmetic that wraps."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gpu_encodings as ge
from gpu_encodings import extension as ext
from gpu_encodings.extension import TILE_ROWS

HEADER = Path(__file__).with_name("trend.cuh")
Words = NDArray[np.uint64]


@ge.register
class Trend(ge.Encoding):
    """Integers that keep close to a line, such as the times of a clock with jitter."""

    decode_cost = 1.05

    @classmethod
    def accepts(cls, dtype: ext.DType) -> bool:
        return dtype.kind == "int" and dtype.size <= 8

    @classmethod
    def estimate(cls, values: ext.Values, cascade: ext.Cascade) -> float:
        step, _, residuals = _fit(values.sample)
        if step == 0:
            return math.inf
        return values.length * (int(residuals.max()).bit_length() / 8 + 8 / TILE_ROWS)

    @classmethod
    def encode(cls, values: ext.Values, cascade: ext.Cascade) -> ext.Node:
        step, bases, residuals = _fit(values.dense)
        packed = cascade.child(
            "residuals", ext.Values(residuals, ext.stored_as(residuals.dtype)), [ge.BitPacked]
        )
        return ext.Node(
            cls,
            values.dtype,
            values.length,
            {"bases": bases},
            {"residuals": packed},
            {"step": step},
        )


def _fit(values: NDArray[np.integer]) -> tuple[int, Words, Words]:
    """The step is the median of the tiles' own, so that a few gaps do not tilt it."""
    rows, starts = values.astype(np.int64), np.arange(0, len(values), TILE_ROWS)
    lasts = np.minimum(starts + TILE_ROWS, len(rows)) - 1
    steps = (rows[lasts] - rows[starts]) / np.maximum(lasts - starts, 1)
    step = round(np.median(steps)) % 2**64 if len(rows) else 0
    level = rows - _line(step, np.arange(len(rows))).view(np.int64)
    bases = np.minimum.reduceat(level, starts).view(np.uint64)
    return step, bases, level.view(np.uint64) - bases.repeat(TILE_ROWS)[: len(rows)]


def _line(step: int, rows: NDArray[np.integer]) -> Words:
    return (rows % TILE_ROWS).astype(np.uint64) * np.uint64(step)


@ext.kernel(Trend, "decode", "cpu")
def _decode(node: ext.Node, start: int, stop: int) -> NDArray[np.integer]:
    rows = np.arange(start, stop)
    line = node.buffers["bases"][rows // TILE_ROWS] + _line(node.parameters["step"], rows)
    residuals = ext.decode(node.children["residuals"], start, stop).astype(np.uint64)
    return (line + residuals).astype(node.dtype.storage)


@ext.kernel(Trend, "read", "cuda")
def _read(node: ext.Node) -> ext.Reader:
    residuals = ext.reader(node.children["residuals"])
    members = node.buffers["bases"], node.parameters["step"], residuals
    return ext.compose(HEADER, f"trend::Trend<{residuals.type}, {node.dtype.name}>", *members)


@ext.kernel(Trend, "check", "cpu")
def _check(node: ext.Node, it: ext.Inspection) -> None:
    it.parameter("step", 0, 2**64 - 1)
    it.buffer("bases", [ext.stored_as(np.uint64)], it.tiles)
    it.integers("residuals", node.length)
