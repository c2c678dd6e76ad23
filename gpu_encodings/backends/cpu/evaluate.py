"""Evaluates operations over a range of rows, a NumPy or pyarrow call for each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.backends.cpu import groups, hashing, pairs, quotients, strings
from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import I128, TEXT, NDArray, Vector
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import Op
from gpu_encodings.plan.physical.programs import PROBES, REPEATS, Fault, Program
from gpu_encodings.plan.udfs import builds


class Rows:
    """Some rows, and the operations evaluated on them so far. Constants have a single row."""

    def __init__(
        self,
        length: int,
        read: Callable[[Rows, Op], Vector | None],
        arguments: Mapping[Op, Any],
    ) -> None:
        """`read` gives the operations that depend on where the rows are, and None for others."""
        self.length, self._read, self._arguments = length, read, arguments
        self._known: dict[Op, Vector] = {}

    def __getitem__(self, op: Op) -> Vector:
        if op not in self._known:
            for each in ops.ordered([op], self._is_known):
                if each not in self._known:
                    args = [self._known[arg] for arg in each.args]
                    self._known[each] = self._apply(each, args)
        return stretch(self._known[op], self.length)

    def _apply(self, op: Op, args: list[Vector]) -> Vector:
        # Even on constants, a call must not run where there are no rows.
        if op.kind in ("call", *PROBES, *REPEATS):
            args = [stretch(arg, self.length) for arg in args]
        if op.kind != "first":
            return apply(op, self._arguments.get(op), args)
        valid, *key = (stretch(arg, self.length) for arg in args)
        rows, is_first = np.flatnonzero(valid), np.zeros(self.length, bool)
        order, starts = groups.arrange([word.take(rows) for word in key])
        is_first[rows[order[starts]]] = True
        return is_first

    def _is_known(self, op: Op) -> bool:
        if op not in self._known and (vector := self._read(self, op)) is not None:
            self._known[op] = vector
        return op in self._known

    def where(self, keep: NDArray) -> Rows:
        """The rows that a mask keeps. Only these are computed from here on."""
        kept = np.flatnonzero(keep)
        if len(kept) == self.length:
            return self

        def read(_: Rows, op: Op) -> Vector | None:
            return vectors.take(self[op], kept) if op.kind in ("read", "position") else None

        return Rows(len(kept), read, self._arguments)

    def check(self, faults: Sequence[Fault], literals: Sequence[Literal]) -> None:
        for fault in faults:
            if self[fault.condition].any():
                raise fault.error(literals)


def arguments(program: Program, literals: Sequence[Literal]) -> dict[Op, Any]:
    return {op: op.detail(literals) for op in program.parameters if op.detail}


def stretch(vector: Vector, length: int) -> Vector:
    if len(vector) == length:
        return vector
    if isinstance(vector, np.ndarray):
        return np.broadcast_to(vector, length)
    return pa.repeat(vector[0], length)


def _operand(vector: Vector) -> Any:
    """A text vector as pyarrow broadcasts it."""
    return vector[0] if len(vector) == 1 else vector


def _compare_text(function: Any, a: Vector, b: Vector) -> NDArray:
    return vectors.to_mask(function(a if len(b) == 1 else _operand(a), _operand(b)))


def within(vector: Vector, limits: tuple[Any, Any]) -> NDArray:
    low, high = limits
    result: NDArray
    if not isinstance(vector, np.ndarray):
        result = _compare_text(pc.greater_equal, vector, vectors.filled(low, TEXT))
        if high is not None:
            result = result & _compare_text(pc.less, vector, vectors.filled(high, TEXT))
        return result
    if vector.dtype.kind == "f":
        vector = vectors.to_ordered(vector + 0.0)
    elif vector.dtype.kind == "b":
        vector = vector.view(np.uint8)
    result = (vector >= low) & (vector <= high)
    return result


def _quotient(a: NDArray, b: NDArray) -> Any:
    if a.dtype.kind == "f":
        return a / b
    b = np.where(b == 0, 1, b)
    floor = a // b
    return floor + ((floor < 0) & (floor * b != a)).astype(floor.dtype)


def _modulo(a: NDArray, b: NDArray) -> Any:
    return a - _quotient(a, b) * b if a.dtype == object else np.fmod(a, b)


def _scaled_remainder(value: NDArray, places: NDArray, modulus: NDArray) -> Any:
    return value.astype(object) * 10 ** int(places[0]) % np.maximum(modulus.astype(object), 1)


def _overflows(function: Any) -> Any:
    def check(a: NDArray, b: NDArray) -> Any:
        exact = function(a, b)
        return (exact < I128.low) | (exact > I128.high)

    return check


def _round_half_away(values: NDArray) -> NDArray:
    whole = np.trunc(values)
    return np.where(np.fabs(values - whole) >= 0.5, whole + np.sign(values), whole)


def _by_libm(function: Any) -> Any:
    """pyarrow calls the C library, as DuckDB and Polars do. NumPy's last digits are its own."""

    def compute(*args: NDArray) -> NDArray:
        return vectors.as_numpy(function(*map(vectors.as_arrow, np.broadcast_arrays(*args))))

    return compute


def _alike(args: Sequence[Vector]) -> list[Vector]:
    """With constants stretched to the others' length."""
    length = max(map(len, args)) if all(map(len, args)) else 0
    return [stretch(arg, length) for arg in args]


def _call(op: Op, args: Sequence[NDArray]) -> NDArray:
    exact = (vectors.convert(vector, arg.dtype) for vector, arg in zip(args, op.args, strict=True))
    rows = max(map(len, args)) if all(map(len, args)) else 0
    live, *columns = (np.ascontiguousarray(stretch(vector, rows)) for vector in exact)
    results = np.zeros(rows, op.dtype.host)
    addresses = (array.ctypes.data for array in (live, results, *columns))
    if status := builds.loop(op.detail)(rows, *addresses):
        raise op.detail.error(status)
    return results


_FUNCTIONS: dict[str, Any] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "quotient": _quotient,
    "modulo": _modulo,
    "scaled_remainder": _scaled_remainder,
    "nearest_quotient": quotients.nearest,
    "odd_quotient": quotients.odd,
    "extended_quotient": quotients.extended,
    "add_overflows": _overflows(np.add),
    "subtract_overflows": _overflows(np.subtract),
    "multiply_overflows": _overflows(np.multiply),
    "less": np.less,
    "equal": np.equal,
    "fabs": np.fabs,
    "flip_sign": np.negative,
    "sqrt": np.sqrt,
    "rint": np.rint,
    "round": _round_half_away,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "exponential": _by_libm(pc.exp),
    "logarithm": _by_libm(pc.ln),
    "logarithm2": _by_libm(pc.log2),
    "logarithm10": _by_libm(pc.log10),
    "power": _by_libm(pc.power),
    "sine": _by_libm(pc.sin),
    "cosine": _by_libm(pc.cos),
    "tangent": _by_libm(pc.tan),
    "arc_sine": _by_libm(pc.asin),
    "arc_cosine": _by_libm(pc.acos),
    "arc_tangent": _by_libm(pc.atan),
    "byte_count": vectors.text_sizes,
    "character_count": strings.character_count,
    "leading": np.real,
    "trailing": np.imag,
    "join_pair": pairs.joined,
    "exact_product": pairs.exact_product,
    "deviations": pairs.deviations,
    "not": np.logical_not,
    "and": lambda *args: reduce(np.logical_and, args),
    "or": lambda *args: reduce(np.logical_or, args),
    "choose": np.where,
    "hash": hashing.hashed,
    "float_bits": lambda floats: np.asarray(floats, np.float64).view(np.int64),
    "to_ordered": vectors.to_ordered,
    "from_ordered": vectors.from_ordered,
}


@lru_cache(maxsize=1024)
def _constant(op: Op) -> Vector:
    return vectors.filled(op.detail, op.dtype)


def apply(op: Op, argument: Any, args: Sequence[Vector]) -> Vector:
    """Callers silence NumPy's warnings: dead rows may overflow or divide by zero."""
    on_text = bool(op.args) and op.args[-1].dtype is TEXT
    if op.kind in PROBES or op.kind in REPEATS:
        return argument.answer(op.kind, *args)
    match op.kind:
        case "constant":
            return _constant(op)
        case "quotient" if (
            op.dtype is not I128 and op.dtype.kind == "int" and ops.hull(*op.args)[0] >= 0
        ):
            return args[0] // args[1]
        case "parameter":
            return vectors.filled(argument, op.dtype)
        case "gather":
            return argument(args[0])
        case "call":
            return _call(op, args)
        case "cast":
            return vectors.convert(args[0], op.dtype)
        case "within":
            return within(args[0], argument)
        case "member":
            return (
                vectors.to_mask(pc.is_in(*args, argument))
                if on_text
                else np.isin(args[0], argument)
            )
        case "search":
            return np.searchsorted(argument, args[0], side="right").astype(op.dtype.host)
        case "lookup":
            return vectors.take(argument, np.minimum(args[0].astype(np.uint32), len(argument) - 1))
        case "match":
            return strings.match(args[0], argument)
        case "slice" if len(args[1]) == len(args[2]) == 1:
            return strings.constant_slice(args[0], int(args[1][0]), int(args[2][0]), op.detail)
        case "slice":
            texts, offsets, lengths = _alike(args)
            return strings.varying_slice(texts, offsets, lengths, op.detail)
        case "strip":
            return strings.strip(*args, *op.detail)
        case "shift_right":
            return args[0] >> op.detail
        case "low_bits":
            return args[0] & (2**op.detail - 1)
        case "less" | "equal" if on_text:
            return _compare_text(getattr(pc, op.kind), *args)
        case "choose" if on_text:
            return pc.if_else(*_alike(args))
    return _FUNCTIONS[op.kind](*args)
