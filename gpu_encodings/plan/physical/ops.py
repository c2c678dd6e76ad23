"""The operations that expressions lower to: typed, free of nulls, with known bounds.

No operation but `call` can fail; checks are separate boolean operations. Bounds hold for live rows
only, and choose each integer operation's width. Equal operations are one object.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from gpu_encodings.core.dtypes import BOOL, F64, I64, I128, TEXT, U64, Bounds, DType, register_type
from gpu_encodings.plan.literals import Literal

# Works out a kernel argument from a query's literals.
Argument = Callable[[Sequence[Literal]], Any]


class Source(NamedTuple):
    """One of a program's inputs."""

    column: int
    dtype: DType
    validity: bool = False  # The column's validity, rather than its values.
    gathered: bool = False  # Read at computed rows, rather than in step with the others.


@dataclass(frozen=True, eq=False)
class Op:
    kind: str
    dtype: DType
    args: tuple[Op, ...]
    detail: Any
    bounds: Bounds
    has_call: bool  # Whether it is, or needs, a user's function.


# Each divides two integers into a double, and rounds as `kernels/common/quotients.cuh` says.
EXACT_QUOTIENTS = ("nearest_quotient", "odd_quotient", "extended_quotient")
# Functions of doubles, whose last digits are as `kernels/common/elementary.cuh` says.
ELEMENTARY = (
    *("exponential", "logarithm", "logarithm2", "logarithm10", "power"),
    *("sine", "cosine", "tangent", "arc_sine", "arc_cosine", "arc_tangent"),
)
_ORDERED_FLOATS = (-0x7FF0000000000001, 0x7FF8000000000000)  # From -inf to NaN.
_interned: WeakValueDictionary[Hashable, Op] = WeakValueDictionary()


def make(
    kind: str, dtype: DType, *args: Op, detail: Hashable = None, bounds: Bounds | None = None
) -> Op:
    bounds = bounds if bounds and dtype.holds(bounds) else (dtype.low, dtype.high)
    key = (kind, dtype, args, detail, bounds)
    has_call = kind == "call" or any(arg.has_call for arg in args)
    return _interned.setdefault(key, Op(*key, has_call))


TRUE, FALSE = (make("constant", BOOL, detail=value) for value in (True, False))


def constant(value: int | float) -> Op:
    """A number that is part of the kernel's source, such as a power of ten. Never a user's."""
    if isinstance(value, float):
        return make("constant", F64, detail=value)
    return make("constant", register_type((value, value)), detail=value, bounds=(value, value))


@dataclass(frozen=True)
class _Fixed:
    value: int

    def __call__(self, _: Sequence[Literal]) -> int:
        return self.value


def fixed(value: int) -> Op:
    """A number from the data's bounds. As an argument, it lets tables share kernels."""
    bounds = value, value
    return make("parameter", register_type(bounds), detail=_Fixed(value), bounds=bounds)


def is_fixed(op: Op) -> bool:
    """Whether it is a parameter that has the same value in every run of its plan."""
    return op.kind == "parameter" and op.dtype.kind == "int" and op.bounds[0] == op.bounds[1]


def placeholder(dtype: DType) -> Op:
    """The value under a null."""
    if dtype.kind in ("bool", "int"):
        return FALSE if dtype is BOOL else constant(0)
    return make("constant", TEXT, detail=b"") if dtype is TEXT else cast(constant(0.0), dtype)


def read(source: Source, bounds: Bounds | None = None) -> Op:
    return make("read", source.dtype, detail=source, bounds=bounds)


def gather(op: Op, row: Op) -> Op:
    """What a read gives in another row of its column. Past the column's end it is arbitrary."""
    source = op.detail._replace(gathered=True)
    return make("gather", op.dtype, cast(row, U64), detail=source, bounds=op.bounds)


def position(rows: int) -> Op:
    """Each row's number among those that the pass runs on."""
    return make("position", register_type((0, rows)), bounds=(0, rows))


def cast(op: Op, dtype: DType) -> Op:
    """Integers wrap if they don't fit."""
    if op.dtype is dtype:
        return op
    return make("cast", dtype, op, bounds=op.bounds if op.dtype.kind in ("int", "bool") else None)


def narrow(op: Op, bounds: Bounds) -> Op:
    """An integer that is known, or has been checked, to lie within `bounds`."""
    low, high = (min(max(bound, bounds[0]), bounds[1]) for bound in op.bounds)
    if (low, high) == op.bounds:
        return op
    return make("cast", register_type((low, high)), op, bounds=(low, high))


def fits_double(op: Op) -> bool:
    """Whether a double holds every value of an integer."""
    return max(map(abs, op.bounds)) <= 2**53


def hull(*ops: Op) -> Bounds:
    return min(op.bounds[0] for op in ops), max(op.bounds[1] for op in ops)


def _common(a: Op, b: Op) -> tuple[Op, Op]:
    if a.dtype is b.dtype:
        return a, b
    dtype = F64 if a.dtype.kind == "float" else register_type(hull(a, b))
    return cast(a, dtype), cast(b, dtype)


def exact_bounds(kind: str, a: Op, b: Op) -> Bounds:
    (a_low, a_high), (b_low, b_high) = a.bounds, b.bounds
    if kind == "add":
        return a_low + b_low, a_high + b_high
    if kind == "subtract":
        return a_low - b_high, a_high - b_low
    corners = [x * y for x in a.bounds for y in b.bounds]
    return min(corners), max(corners)


def arithmetic(kind: str, a: Op, b: Op) -> Op:
    """`add`, `subtract` or `multiply`. Integers are exact unless `overflows` says otherwise."""
    if a.dtype is F64:
        return make(kind, F64, a, b)
    if b.bounds == ((1, 1) if kind == "multiply" else (0, 0)) and b.kind == "constant":
        return a
    bounds = exact_bounds(kind, a, b)
    # Wrapping arithmetic is exact whenever the result fits, even if the operands don't.
    dtype = register_type(bounds)
    return make(kind, dtype, cast(a, dtype), cast(b, dtype), bounds=bounds)


def plus(a: Op, b: Op | int) -> Op:
    return arithmetic("add", a, b if isinstance(b, Op) else constant(b))


def minus(a: Op, b: Op) -> Op:
    return arithmetic("subtract", a, b)


def times(a: Op, b: Op | int) -> Op:
    return arithmetic("multiply", a, b if isinstance(b, Op) else constant(b))


def overflows(kind: str, a: Op, b: Op) -> Op:
    if I128.holds(exact_bounds(kind, a, b)):
        return FALSE
    return make(f"{kind}_overflows", BOOL, cast(a, I128), cast(b, I128))


def divide(kind: str, a: Op, b: Op) -> Op:
    """`quotient` or `modulo`, truncating toward zero."""
    if a.dtype is F64:
        return make(kind, F64, a, b)
    (a_low, a_high), (b_low, b_high) = a.bounds, b.bounds
    if kind == "modulo":
        most = max(-b_low, b_high, 1) - 1
        bounds = max(min(a_low, 0), -most), min(max(a_high, 0), most)
    elif a_low >= 0 and b_low > 0:
        bounds = a_low // b_high, a_high // b_low
    elif b_low >= 0:
        bounds = -(max(-a_low, 0) // max(b_low, 1)), max(a_high, 0) // max(b_low, 1)
    else:
        bounds = -max(-a_low, a_high), max(-a_low, a_high)
    low, high = hull(a, b)
    dtype = register_type((min(low, bounds[0]), max(high, bounds[1])))
    return narrow(make(kind, dtype, cast(a, dtype), cast(b, dtype)), bounds)


def _raised(op: Op, divisor: int) -> tuple[Op, int]:
    """`op` plus enough times the divisor that it is not negative, and how many."""
    times = 1 << (-op.bounds[0] // divisor).bit_length() if op.bounds[0] < 0 else 0
    return arithmetic("add", op, constant(times * divisor)), times


def floor_divide(op: Op, divisor: int) -> Op:
    if divisor == 1:
        return op
    raised, times = _raised(op, divisor)
    result = arithmetic("subtract", divide("quotient", raised, constant(divisor)), constant(times))
    return narrow(result, (op.bounds[0] // divisor, op.bounds[1] // divisor))


def floor_modulo(op: Op, divisor: int) -> Op:
    return divide("modulo", _raised(op, divisor)[0], constant(divisor))


def shift_right(op: Op, bits: int) -> Op:
    low, high = op.bounds
    if bits >= 8 * op.dtype.size:
        op = cast(op, I128)
    return narrow(make("shift_right", op.dtype, op, detail=bits), (low >> bits, high >> bits))


def low_bits(op: Op, bits: int) -> Op:
    """The remainder modulo 2**bits, which is never negative."""
    dtype = register_type((0, 2**bits - 1))
    return make("low_bits", dtype, cast(op, dtype), detail=bits, bounds=(0, 2**bits - 1))


def less(a: Op, b: Op) -> Op:
    if a is b:
        return FALSE
    if a.dtype.kind == "int" and (a.bounds[1] < b.bounds[0] or a.bounds[0] >= b.bounds[1]):
        return TRUE if a.bounds[1] < b.bounds[0] else FALSE
    return make("less", BOOL, *_common(a, b))


def equal(a: Op, b: Op) -> Op:
    if a.dtype.kind == "int" and (a.bounds[1] < b.bounds[0] or a.bounds[0] > b.bounds[1]):
        return FALSE
    return make("equal", BOOL, *_common(a, b))


def is_finite(op: Op) -> Op:
    return equal(arithmetic("multiply", cast(op, F64), constant(0.0)), constant(0.0))


def outside(op: Op, bounds: Bounds) -> Op:
    return either(less(op, constant(bounds[0])), less(constant(bounds[1]), op))


def choose(condition: Op, a: Op, b: Op) -> Op:
    if condition is TRUE or condition is FALSE or a is b:
        return b if condition is FALSE else a
    if a.dtype is BOOL:
        if a is TRUE or b is TRUE:
            return either(condition, b) if a is TRUE else either(negate(condition), a)
        return either(both(condition, a), both(negate(condition), b))
    bounds = hull(a, b)
    a, b = _common(a, b)
    return make("choose", a.dtype, condition, a, b, bounds=bounds)


def least(a: Op, b: Op) -> Op:
    """Of two integers."""
    low, high = map(min, a.bounds, b.bounds)
    return narrow(choose(less(b, a), b, a), (low, high))


def greatest(a: Op, b: Op) -> Op:
    low, high = map(max, a.bounds, b.bounds)
    return narrow(choose(less(a, b), b, a), (low, high))


def to_ordered(op: Op) -> Op:
    """A float as an integer that sorts alike, with -0.0 just below 0.0."""
    return make("to_ordered", I64, cast(op, F64), bounds=_ORDERED_FLOATS)


def sort_key(op: Op) -> Op:
    """A value whose plain comparison is SQL's."""
    if op.dtype.kind == "float":
        return to_ordered(arithmetic("add", cast(op, F64), constant(0.0)))
    return cast(op, register_type(op.bounds)) if op.dtype is BOOL else op


def within(op: Op, limits: Argument) -> Op:
    """`limits` gives (low, high): both included for numbers, and `high` left out for text."""
    return make("within", BOOL, op, detail=limits)


def negate(op: Op) -> Op:
    if op is TRUE or op is FALSE:
        return FALSE if op is TRUE else TRUE
    return op.args[0] if op.kind == "not" else make("not", BOOL, op)


def both(*ops: Op) -> Op:
    tests: dict[Hashable, Op] = {}
    for term in terms("and", ops):
        # Two ranges over one number are one test.
        key = (term.args[0],) if term.kind == "within" and term.args[0].dtype is not TEXT else term
        earlier = tests.get(key, term)
        tests[key] = term if earlier is term else _intersect(earlier, term)
    return _connect("and", tests.values(), TRUE, FALSE)


def either(*ops: Op) -> Op:
    return _connect("or", dict.fromkeys(terms("or", ops)), FALSE, TRUE)


@dataclass(frozen=True)
class _Intersection:
    parts: frozenset[Argument]

    def __call__(self, literals: Sequence[Literal]) -> Bounds:
        parts = iter(self.parts)
        low, high = next(parts)(literals)
        for part in parts:
            own_low, own_high = part(literals)
            low, high = max(low, own_low), min(high, own_high)
        return low, high


def _intersect(a: Op, b: Op) -> Op:
    parts = (getattr(op.detail, "parts", (op.detail,)) for op in (a, b))
    return within(a.args[0], _Intersection(frozenset().union(*parts)))


def terms(kind: str, ops: Iterable[Op]) -> list[Op]:
    return [term for op in ops for term in (op.args if op.kind == kind else (op,))]


def _connect(kind: str, ops: Iterable[Op], identity: Op, decisive: Op) -> Op:
    args = [op for op in ops if op is not identity]
    if decisive in args:
        return decisive
    return make(kind, BOOL, *args) if len(args) > 1 else args[0] if args else identity


def registers(roots: Iterable[Op]) -> int:
    """About how many registers the tiles that these read take, whatever their encodings."""
    reads = (op for op in ordered(roots) if op.kind == "read")
    return sum(
        1 if op.dtype is BOOL else max((op.bounds[1] - op.bounds[0]).bit_length(), 12)
        for op in reads
    )


def is_one_word(key: Sequence[Op]) -> bool:
    """Whether a key fits a hash table's own words, with one value to spare."""
    return (
        len(key) == 1
        and key[0].dtype is not TEXT
        and 0 <= key[0].bounds[0] <= key[0].bounds[1] < U64.high
    )


def remembers(roots: Iterable[Op]) -> bool:
    """Whether these depend on other rows, and so must meet every row once, in one pass."""
    return any(op.kind == "first" for op in ordered(roots))


def substituted(roots: Sequence[Op], replacement: Callable[[Op], Op | None]) -> list[Op]:
    """The same operations, over another wherever `replacement` gives one."""
    new: dict[Op, Op] = {}

    def is_replaced(op: Op) -> bool:
        if other := replacement(op):
            new[op] = other
        return op in new

    for op in ordered(roots, is_replaced):
        if op not in new:
            args = [new[arg] for arg in op.args]
            new[op] = make(op.kind, op.dtype, *args, detail=op.detail, bounds=op.bounds)
    return [new[root] for root in roots]


def ordered(roots: Iterable[Op], is_leaf: Callable[[Op], bool] = lambda _: False) -> list[Op]:
    """Every operation that the roots need, once, each after its arguments."""
    done: dict[Op, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        op, expanded = pending.pop()
        if expanded:
            done[op] = None
        elif op not in done:
            pending.append((op, True))
            if not is_leaf(op):
                pending += [(arg, False) for arg in reversed(op.args)]
    return list(done)
