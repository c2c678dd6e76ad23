"""Integers in `width` bits each, in the FastLanes layout. Those that don't fit are patches."""

from __future__ import annotations

import numpy as np

from gpu_encodings import vectors
from gpu_encodings.dtypes import (
    TILE_ROWS,
    DType,
    NDArray,
    Vector,
    count_tiles,
    register_type,
    stored_as,
)
from gpu_encodings.encodings import fastlanes, patches
from gpu_encodings.encodings.base import Cascade, Encoding
from gpu_encodings.encodings.values import Values
from gpu_encodings.nodes import Node
from gpu_encodings.registry import Reader, compose, kernel

MAX_WIDTH = 64
# Patches slow every tile down, so they must save more than this share of the bytes.
_PATCH_COST = 1.1
# A width that an earlier partition has is kept at up to this much more than the best size.
_SHARED_WIDTH_COST = 1.15


class BitPacked(Encoding):
    """Small non-negative integers, in as many bits as they need."""

    @classmethod
    def accepts(cls, dtype: DType) -> bool:
        return dtype.kind == "int"

    @classmethod
    def estimate(cls, values: Values) -> float:
        return float(costs(values, 0).min()) if values.bounds[0] >= 0 else np.inf

    @classmethod
    def encode(cls, values: Values, cascade: Cascade) -> Node:
        low, high = values.bounds
        dtype = register_type((low, high))
        width = _choose_width(values, cascade)
        word_bits = cascade.required.get("word_bits", 32 if width <= 32 else 64)
        fitting, patch_buffers = values.dense, {}
        if low < 0 or high >> width:
            fitting = vectors.convert(fitting, dtype)
            outliers = (fitting < 0) | (fitting >= 2**width)
            patch_buffers = patches.encode(fitting, outliers, dtype)
            fitting = np.where(outliers, 0, fitting)
        words = vectors.convert(fitting, stored_as(np.dtype(f"u{word_bits // 8}")))
        buffers = {"words": fastlanes.pack(words, width), **patch_buffers}
        parameters = {"width": width, "word_bits": word_bits}
        return Node(cls, dtype, values.length, buffers, parameters=parameters)


def costs(values: Values, reference: int) -> NDArray:
    """The estimated cost in bytes of packing `values - reference`, for each width."""
    low, high = (bound - reference for bound in values.bounds)
    dtype = register_type((low, high))
    offsets = vectors.convert(values.sample, register_type(values.bounds)) - reference
    if offsets.dtype.kind == "i" and low >= 0:
        offsets = offsets.view(f"u{offsets.itemsize}")  # The subtraction may have wrapped.
    _, lengths = np.frexp(np.where(offsets < 0, 2.0**MAX_WIDTH, offsets.astype(np.float64)))
    fitting = np.bincount(lengths, minlength=MAX_WIDTH + 1).cumsum()
    result = np.arange(MAX_WIDTH + 1) * 128.0 * count_tiles(values.length)
    for width in range(MAX_WIDTH + 1 if low < 0 else min(high.bit_length(), MAX_WIDTH + 1)):
        # The bounds prove an outlier, even if the sample holds none.
        outliers = max(len(offsets) - fitting[width], 1) * values.length / len(offsets)
        result[width] += patches.estimate(outliers, values.length, dtype)
        result[width] *= _PATCH_COST
    return result


def _choose_width(values: Values, cascade: Cascade) -> int:
    if "width" in cascade.required:
        return cascade.required["width"]
    by_width = costs(values, 0)
    best = int(by_width.argmin())
    shared = cascade.preferred.get("width", best)
    return shared if by_width[shared] <= _SHARED_WIDTH_COST * by_width[best] else best


@kernel(BitPacked, "decode", "cpu")
def _decode(node: Node, start: int, stop: int) -> Vector:
    first, width = start // TILE_ROWS, node.parameters["width"]
    tiles = fastlanes.unpack(node.buffers["words"], width, first, count_tiles(stop))
    if tiles.itemsize == node.dtype.size:
        tiles = tiles.view(node.dtype.host)
    return patches.apply(node, tiles, first)[start % TILE_ROWS :][: stop - start]


@kernel(BitPacked, "read", "cuda")
def _reader(node: Node) -> Reader:
    words = node.buffers["words"]
    type_name = f"BitPacked<{stored_as(words.dtype)}, {node.parameters['width']}, {node.dtype}>"
    return patches.reader(node, compose("encodings/bit_packed.cuh", type_name, words.address))


@kernel(BitPacked, "compare", "cuda")
def _compare(node: Node) -> str | None:
    if patches.present(node) or not 0 < node.parameters["width"] <= 32:
        return None
    return f"TestPacked<{_reader(node).type}>"
