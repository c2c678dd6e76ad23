"""Python values in expressions.

Lowering sees only a literal's `shape`. Its value reaches kernels as an argument, so plans and
kernels are shared by all literals of one shape.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_encodings.core.dtypes import Bounds
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.core.logical_types import (
    BINARY,
    BOOLEAN,
    FLOAT64,
    INT64,
    Kind,
    Logical,
    has_kernels,
    is_ordered,
    logical,
    wide_decimal,
)

MAX_EXPONENT = 1000
BEYOND = 2**130  # Outside every stored integer.

_STRING = logical(pa.string())
_DATE, _TIME, _DURATION = map(logical, (pa.date32(), pa.time64("us"), pa.duration("us")))
_NAIVE, _ZONED = logical(pa.timestamp("us")), logical(pa.timestamp("us", "UTC"))
_EPOCH = datetime(1970, 1, 1)
_EPOCH_DAY = _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)


@dataclass(slots=True, eq=False)
class Literal:
    logical: Logical | None  # None for a null, and for a set.
    value: Any  # A count of the type's unit, of any size; a float; bytes; a set's members.
    original: object
    shape: Hashable
    identity: Hashable  # Equal for literals that mean the same.

    @property
    def bounds(self) -> Bounds:
        """What an integer value is known to lie within, from the shape alone."""
        bits = self.value.bit_length()
        low, high = 2**bits // 2, 2**bits - 1
        return (low, high) if self.value >= 0 else (-high, -low)

    def as_decimal(self) -> Literal:
        """A finite float as the decimal that it prints as; anything else as it is."""
        if self.logical is FLOAT64 and math.isfinite(self.value):
            return literal(Decimal(repr(self.value)))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Logical types are compared by identity, which a copy would not keep."""
        if isinstance(self.value, list):
            return literal_set, ([member.original for member in self.value],)
        return literal, (self.original,)

    def __str__(self) -> str:
        if isinstance(self.value, list):
            shown = ", ".join(map(str, self.value[:8]))
            return f"[{shown}, ...]" if len(self.value) > 8 else f"[{shown}]"
        if isinstance(self.original, str | bytes):
            return repr(self.original)
        try:
            return str(self.original)
        except (OverflowError, ValueError):
            # Arrow's scalars print as Python's values, which hold fewer times and zones.
            return f"{self.logical}({self.value})"


def _exact(kind: Logical, value: int, original: object) -> Literal:
    return Literal(kind, value, original, (kind, value < 0, value.bit_length()), (kind, value))


def _opaque(kind: Logical | None, value: object, original: object) -> Literal:
    return Literal(kind, value, original, kind, (kind, value))


def literal(value: object) -> Literal:
    # The commonest come ahead of a dozen tests.
    if type(value) is int and value.bit_length() <= 64:
        return _exact(INT64, value, value)
    if type(value) is Decimal:
        return _from_decimal(value)
    if type(value) is date:
        return _exact(_DATE, value.toordinal() - _EPOCH_DAY, value)
    # pandas' subclasses carry nanoseconds, and have a null of their own.
    if isinstance(value, (datetime, timedelta)) and hasattr(value, "to_numpy"):
        zone = getattr(value, "tzinfo", None)
        scalar = pa.array([value.to_numpy()], from_pandas=True)[0]
        return _from_scalar(scalar.cast(pa.timestamp(scalar.type.unit, "UTC")) if zone else scalar)
    match value:
        case Literal():
            return value
        case None:
            return _opaque(None, None, None)
        case bool():
            return _opaque(BOOLEAN, value, value)
        case np.datetime64() | np.timedelta64():
            coarse = np.datetime_data(value.dtype)[0] in "YMWDhm"
            return literal(value.item()) if coarse else _from_scalar(pa.array([value])[0])
        case np.generic():
            return literal(value.item())
        case int():
            if value.bit_length() > 4 * MAX_EXPONENT:
                raise InvalidValueError(f"an integer may have {4 * MAX_EXPONENT} bits at most")
            return _exact(INT64, int(value), value)
        case float():
            decimal = literal(Decimal(repr(value))).shape if math.isfinite(value) else None
            return Literal(FLOAT64, value, value, (FLOAT64, decimal), value.hex())
        case Decimal():
            return _from_decimal(value)
        case str():
            return _opaque(_STRING, value.encode(errors="surrogatepass"), value)
        case bytes() | bytearray():
            return _opaque(BINARY, bytes(value), value)
        case datetime() if value.utcoffset() is None:
            return _exact(_NAIVE, (value - _EPOCH) // _MICROSECOND, value)
        case datetime():
            return _exact(_ZONED, (value - _EPOCH.replace(tzinfo=UTC)) // _MICROSECOND, value)
        case date():
            return _exact(_DATE, value.toordinal() - _EPOCH_DAY, value)
        case time() if value.tzinfo is None:
            return _exact(_TIME, (datetime.combine(_EPOCH, value) - _EPOCH) // _MICROSECOND, value)
        case timedelta():
            return _exact(_DURATION, value // _MICROSECOND, value)
        case pa.Scalar():
            return _from_scalar(value)
    library = type(value).__module__.partition(".")[0]
    is_expression = any(each.__name__ in ("Expr", "Expression") for each in type(value).__mro__)
    if is_expression and library != "gpu_encodings":
        other = ", or query gpu_encodings.engines.polars.scan(table)" if library == "polars" else ""
        raise InvalidTypeError(
            f"this is an expression of {library}: write ge.col('x') and the other functions of "
            f"gpu_encodings in its place{other}"
        )
    raise InvalidTypeError(
        f"a {type(value).__name__} cannot be used in an expression: use a number, a string, bytes, "
        "a date, a time, a timedelta or None"
    )


def table(vector: object) -> Literal:
    """Values that a run works out and passes along with the literals."""
    return Literal(None, vector, vector, None, None)


def literal_set(values: Iterable[object]) -> Literal:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidTypeError(f"is_in takes a collection of values, not a {type(values).__name__}")
    is_array = isinstance(values, np.ndarray) and values.dtype.kind in "biufU"
    members = [literal(value) for value in (values.tolist() if is_array else values)]  # type: ignore[attr-defined]
    kinds = frozenset(member.logical for member in members)
    return Literal(None, members, members, kinds, object())


def _from_decimal(value: Decimal) -> Literal:
    sign, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        return literal(math.nan if value.is_nan() else float(value))
    if max(abs(exponent), len(digits)) > MAX_EXPONENT:
        raise InvalidValueError(f"a Decimal may have {MAX_EXPONENT} digits or places at most")
    unscaled = int(Decimal((sign, digits, max(exponent, 0))))
    return _exact(wide_decimal(max(-exponent, 0)), unscaled, value)


def _from_scalar(scalar: pa.Scalar) -> Literal:
    if scalar.is_valid and is_ordered(scalar.type):
        return _from_scalar(scalar.value)
    if scalar.is_valid and has_kernels(scalar.type):
        kind = logical(scalar.type)
        if kind.kind in (Kind.INSTANT, Kind.ZONED, Kind.TIME, Kind.DURATION):
            return _exact(kind, scalar.value, scalar)
    return literal(scalar.as_py())


def to_double(literal: Literal) -> float:
    if literal.logical is None or literal.logical is FLOAT64:
        return float(literal.value)
    try:
        return float(literal.value * literal.logical.unit)
    except OverflowError:
        return math.inf if literal.value > 0 else -math.inf


def bracket(literal: Literal, column: Logical) -> Bounds:
    """The keys of a column's values that are nearest to a literal, from below and from above."""
    if literal.logical is column and column.dtype.kind == "int":
        return literal.value, literal.value
    if column.kind is Kind.FLOAT:
        nearest = to_double(literal)
        # A Decimal means its nearest double, as in DuckDB. An integer may lie between two.
        exact = literal.value if literal.logical is INT64 else nearest
        key = _ordered(nearest)
        return key - (nearest > exact), key + (nearest < exact)
    if column.kind is Kind.DECIMAL:
        literal = literal.as_decimal()
    if literal.logical is FLOAT64 and not math.isfinite(literal.value):
        return (-BEYOND, -BEYOND) if literal.value < 0 else (BEYOND, BEYOND)
    top, bottom = literal.value.as_integer_ratio()
    times, over = _conversion(literal.logical or column, column)
    top, bottom = top * times, bottom * over
    return top // bottom, -(-top // bottom)


@lru_cache(maxsize=1024)
def _conversion(source: Logical, target: Logical) -> tuple[int, int]:
    """How many of the target's units one of the source's is, as a fraction."""
    return (source.unit / target.unit).as_integer_ratio()


def _ordered(value: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", math.nan if value != value else value + 0.0))[0]
    return bits ^ (bits >> 63 & 2**63 - 1)
