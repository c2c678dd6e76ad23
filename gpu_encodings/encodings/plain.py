"""Arrow's own layouts: one value after another, a bitmap, or offsets into bytes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import (
    BOOL,
    I32,
    I64,
    TEXT,
    U8,
    U32,
    DType,
    NDArray,
    Vector,
    narrowest_type,
    stored_as,
)
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings.base import Cascade, Encoding
from gpu_encodings.encodings.inspection import Inspection
from gpu_encodings.encodings.registry import Access, Reader, compose, kernel
from gpu_encodings.encodings.values import Values

HEADER = "encodings/plain.cuh"
# The validity of a partition without nulls, in a column that has some.
ALL_VALID = compose(HEADER, "Bitmap", 0, 0)
# An earlier partition's integer type is kept if that wastes no more than this.
_SHARED_TYPE_BYTES = 4096


class Plain(Encoding):
    """Uncompressed values."""

    @classmethod
    def estimate(cls, values: Values, cascade: Cascade) -> float:
        # A warp loads packed bytes and shorts in a fraction of the instructions.
        is_narrow = values.dtype.kind == "int" and values.plain_bytes < 4
        return values.length * values.plain_bytes * (1.02 if is_narrow else 1)

    @classmethod
    def encode(cls, values: Values, cascade: Cascade) -> Node:
        if values.dtype.kind != "int" or cascade.required.get("canonical"):
            return from_values(values, values.dtype)
        dtype, like = narrowest_type(values.bounds), cascade.like
        if like and like.dtype.holds(values.bounds):
            is_cheap = (like.dtype.size - dtype.size) * values.length <= _SHARED_TYPE_BYTES
            dtype = like.dtype if is_cheap else dtype
        return from_values(values, dtype)


def from_values(values: Values, dtype: DType) -> Node:
    """A copy: the caller may change its array later, and bounds must stay true."""
    if dtype is TEXT and (buffers := values.plain_text()):
        return from_buffers(dtype, values.length, buffers)
    if dtype is TEXT:
        return from_vector(values.dense, dtype).map_buffers(np.copy)
    if dtype is BOOL:
        return from_buffers(dtype, values.length, {"bitmap": values.bitmap})
    return from_buffers(dtype, values.length, {"values": values.plain(dtype)})


def from_buffers(dtype: DType, length: int, buffers: Mapping[str, Any]) -> Node:
    """Wraps `values`, or `bitmap` in 32-bit words, or `bytes` with or without `offsets`."""
    return Node(Plain, dtype, length, buffers)


def from_vector(vector: Vector, dtype: DType) -> Node:
    length = len(vector)
    if dtype is BOOL:
        return from_buffers(dtype, length, {"bitmap": vectors.packed(vector)})
    if dtype is not TEXT:
        return from_buffers(dtype, length, {"values": vectors.to_storage(vector, dtype)})
    offsets, data = vectors.text_buffers(vector)
    # The total rules out nearly all strings of several sizes, without a pass over them.
    if length and len(data) == length * int(offsets[1]) and np.all(np.diff(offsets) == offsets[1]):
        return from_buffers(dtype, length, {"bytes": data})
    narrow = offsets.astype(np.int32) if len(data) < 2**31 else offsets
    return from_buffers(dtype, length, {"offsets": narrow, "bytes": data})


def is_canonical(node: Node, dtype: DType) -> bool:
    """Whether the node's buffers are Arrow's for a type stored as `dtype`."""
    buffer = {BOOL: "bitmap", TEXT: "offsets"}.get(dtype, "values")
    return node.encoding is Plain and node.dtype is dtype and buffer in node.buffers


def holds_only_bytes(roots: Iterable[Node]) -> bool:
    """Whether every string that these trees give is a view of its bytes, and never of codes."""
    nodes = (node for root in roots for _, _, node in root.walk("") if node.dtype is TEXT)
    stored = (node for node in nodes if all(c.dtype is not TEXT for c in node.children.values()))
    return all(node.encoding is Plain and "bytes" in node.buffers for node in stored)


def holds_views(node: Node) -> bool:
    """Whether it holds strings as a kernel left them, pointing into other columns."""
    return node.encoding is Plain and node.dtype is TEXT and "values" in node.buffers


def text_offsets(node: Node, start: int, stop: int) -> NDArray:
    """The offsets of rows `start` to `stop` of a host node, with the end of the last."""
    if "offsets" not in node.buffers:
        return np.arange(start, stop + 1) * _fixed_width(node)
    offsets: NDArray = node.buffers["offsets"][start : stop + 1]
    return offsets


def _fixed_width(node: Node) -> int:
    return int(node.buffers["bytes"].size // node.length)


@kernel(Plain, "decode", "cpu")
def _decode(node: Node, start: int, stop: int) -> Vector:
    if "bitmap" in node.buffers:
        return vectors.unpacked(node.buffers["bitmap"], start, stop)
    if node.dtype is TEXT:
        return vectors.text_vector(text_offsets(node, start, stop), node.buffers["bytes"])
    return vectors.from_storage(node.buffers["values"][start:stop])


@kernel(Plain, "read", "cuda")
def _reader(node: Node) -> Reader:
    buffers = node.buffers
    if "values" in buffers:
        return compose(HEADER, f"Plain<{node.dtype}>", buffers["values"].address, node.length)
    if "bitmap" in buffers:
        return compose(HEADER, "Bitmap", buffers["bitmap"].address, buffers["bitmap"].size)
    data = buffers["bytes"].address
    if "offsets" not in buffers:
        return compose(
            HEADER, "FixedText", data, _fixed_width(node), node.length, access=Access.GATHERING
        )
    offsets = buffers["offsets"]
    type_name = f"PlainText<{stored_as(offsets.dtype)}>"
    return compose(HEADER, type_name, offsets.address, data, node.length, access=Access.GATHERING)


@kernel(Plain, "check", "cpu")
def _check(node: Node, it: Inspection) -> None:
    if node.dtype is BOOL:
        it.unread("bitmap", [U32], -(-node.length // 32))
    elif node.dtype is not TEXT:
        it.unread("values", [node.dtype], node.length)
    elif "offsets" in node.buffers:
        offsets = it.buffer("offsets", [I32, I64], node.length + 1)
        it.rising("offsets", offsets, 0, it.unread("bytes", [U8]).size)
    else:
        size = it.unread("bytes", [U8]).size
        it.require(node.length and size % node.length == 0, "has bytes that its rows cannot share")
