"""Row i holds `reference + step * offsets[i]`, where the reference is the least value.

A step above 1 takes out a coarse unit, such as whole seconds in a timestamp of nanoseconds.
"""

from __future__ import annotations

import math

from gpu_encodings import registry, vectors
from gpu_encodings.dtypes import I128, DType, NDArray, Vector, register_type
from gpu_encodings.encodings import bit_packed, sampling
from gpu_encodings.encodings.base import Cascade, IntegerEncoding
from gpu_encodings.encodings.bit_packed import BitPacked
from gpu_encodings.encodings.values import Transform, Values
from gpu_encodings.nodes import Node
from gpu_encodings.registry import Reader, compose, kernel, stored_words

HEADER = "encodings/frame_of_reference.cuh"


class FrameOfReference(IntegerEncoding):
    """Integers that lie close together, however large they are, or on a coarse grid."""

    decode_cost = 1.01

    @classmethod
    def estimate(cls, values: Values, cascade: Cascade) -> float:
        step = values.remember(_proposed_step)
        if step > 1:
            return cascade.estimate(values.guess(_offsets(values, step)))
        is_moved = values.bounds[0] != 0
        return bit_packed.least_bytes(values.guess(_offsets(values, 1)) if is_moved else values)

    @classmethod
    def encode(cls, values: Values, cascade: Cascade) -> Node:
        step = cascade.required.get("step") or values.remember(_proposed_step)
        while step > 1 and (remainder := values.map(_remainders(values, step)).bounds[1]):
            step = math.gcd(step, remainder)
        # Without a step, any better child would do as well without the reference.
        among = () if step > 1 else (BitPacked,)
        child = cascade.child("offsets", values.map(_offsets(values, step)), among)
        parameters = {"reference": _frame(values)[0], **({"step": step} if step > 1 else {})}
        dtype = register_type(values.bounds)
        return Node(cls, dtype, values.length, {}, {"offsets": child}, parameters)


def _frame(values: Values) -> tuple[int, DType]:
    """The reference, and the type of the distances from it."""
    low, high = values.bounds
    # Offsets must fit 127 bits. Values that far apart gain nothing from a reference anyway.
    return low if high - low <= I128.high else 0, register_type((0, high - low))


def _proposed_step(values: Values) -> int:
    low, high = values.bounds
    if high - low > I128.high:
        return 1
    picked = sampling.few(values.sample, 64).tolist()
    return math.gcd(high - low, *(value - low for value in picked)) or 1


def _distances(vector: Vector, values: Values) -> Vector:
    reference, dtype = _frame(values)
    return vectors.convert(vectors.convert(vector, register_type(values.bounds)) - reference, dtype)


def _members(values: Values, step: int) -> tuple[int, ...]:
    reference, dtype = _frame(values)
    return *stored_words(reference, dtype), *stored_words(step, dtype)


def _offsets(values: Values, step: int) -> Transform:
    def host(vector: Vector, _: NDArray) -> Vector:
        return _distances(vector, values) // step if step > 1 else _distances(vector, values)

    (low, high), (reference, dtype) = values.bounds, _frame(values)
    functor = f"ToOffset<{dtype}, {int(step > 1)}>"
    bounds = (low - reference) // step, (high - reference) // step
    return Transform(dtype, host, HEADER, functor, _members(values, step), bounds)


def _remainders(values: Values, step: int) -> Transform:
    def host(vector: Vector, _: NDArray) -> Vector:
        distances = _distances(vector, values)
        return distances - distances // step * step  # NumPy divides far faster than it takes `%`.

    dtype = _frame(values)[1]
    return Transform(dtype, host, HEADER, f"ToRemainder<{dtype}>", _members(values, step))


@kernel(FrameOfReference, "decode", "cpu")
def _decode(node: Node, start: int, stop: int) -> Vector:
    offsets = vectors.convert(registry.decode(node.children["offsets"], start, stop), node.dtype)
    if "step" in node.parameters:
        offsets = offsets * node.dtype.wrap(node.parameters["step"])
    return offsets + node.parameters["reference"]


@kernel(FrameOfReference, "grid", "cpu")
def _grid(node: Node) -> tuple[int, int]:
    return node.parameters["reference"], node.parameters.get("step", 1)


@kernel(FrameOfReference, "read", "cuda")
def _reader(node: Node) -> Reader:
    offsets = registry.reader(node.children["offsets"])
    if "step" in node.parameters:
        step = stored_words(node.parameters["step"], node.dtype)
        offsets = compose(HEADER, f"Steps<{offsets.type}, {node.dtype}>", *step, offsets)
    reference = stored_words(node.parameters["reference"], node.dtype)
    return compose(HEADER, f"FrameOfReference<{offsets.type}, {node.dtype}>", *reference, offsets)


@kernel(FrameOfReference, "compare", "cuda")
def _compare(node: Node) -> str | None:
    if node.dtype is I128:
        return None  # Moving the range could overflow.
    test = registry.range_test(node.children["offsets"])
    if "step" in node.parameters:
        test = f"TestSteps<{test}>"
    return f"TestOffsets<{_reader(node).type}, {test}>"
