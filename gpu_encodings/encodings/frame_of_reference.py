"""Integers as offsets from the least of them, which is the `reference`."""

from __future__ import annotations

from gpu_encodings import registry, vectors
from gpu_encodings.dtypes import I128, DType, Vector, register_type
from gpu_encodings.encodings import bit_packed
from gpu_encodings.encodings.base import Cascade, Encoding
from gpu_encodings.encodings.values import Values
from gpu_encodings.nodes import Node
from gpu_encodings.registry import Reader, compose, kernel, stored_words


class FrameOfReference(Encoding):
    """Integers that lie close together, however large they are."""

    decode_cost = 1.01

    @classmethod
    def accepts(cls, dtype: DType) -> bool:
        return dtype.kind == "int"

    @classmethod
    def estimate(cls, values: Values) -> float:
        return float(bit_packed.costs(values, values.bounds[0]).min())

    @classmethod
    def encode(cls, values: Values, cascade: Cascade) -> Node:
        low, high = values.bounds
        dtype, offset_dtype = register_type((low, high)), register_type((0, high - low))
        # Offsets must fit 127 bits. Values that far apart gain nothing from a reference anyway.
        reference = low if high - low <= I128.high else 0
        offsets = vectors.convert(vectors.convert(values.dense, dtype) - reference, offset_dtype)
        child = cascade.child("offsets", Values(offsets, offset_dtype), bit_packed.BitPacked)
        return Node(cls, dtype, values.length, {}, {"offsets": child}, {"reference": reference})


@kernel(FrameOfReference, "decode", "cpu")
def _decode(node: Node, start: int, stop: int) -> Vector:
    offsets = registry.decode(node.children["offsets"], start, stop)
    return vectors.convert(offsets, node.dtype) + node.parameters["reference"]


@kernel(FrameOfReference, "read", "cuda")
def _reader(node: Node) -> Reader:
    offsets = registry.reader(node.children["offsets"])
    return compose(
        "encodings/frame_of_reference.cuh",
        f"FrameOfReference<{offsets.type}, {node.dtype}>",
        *stored_words(node.parameters["reference"], node.dtype),
        offsets,
    )


@kernel(FrameOfReference, "compare", "cuda")
def _compare(node: Node) -> str | None:
    if node.dtype is I128:
        return None  # Moving the range could overflow.
    return f"TestOffsets<{_reader(node).type}, {registry.range_test(node.children['offsets'])}>"
