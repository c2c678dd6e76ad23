"""Our expressions, with what Polars takes them to be."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any

import polars as pl
import pyarrow as pa

from gpu_encodings.core.dtypes import Bounds
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.core.logical_types import logical
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.plan.expressions import Expr, col, lit
from gpu_encodings.plan.literals import literal

_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
_FLOATS = (pl.Float32, pl.Float64)
_OTHERS = (pl.Boolean, pl.Decimal, pl.String, pl.Binary, pl.Date, pl.Datetime, pl.Time, pl.Duration)
_COMPUTABLE = frozenset({*_INTEGERS, *_FLOATS, *_OTHERS, pl.Enum})


class Declined(Exception):
    """Polars has to compute this itself. The message says why."""


@contextmanager
def declining() -> Iterator[None]:
    """What our own planner refuses, such as a query past its limits, is left to Polars too."""
    try:
        yield
    except (InvalidTypeError, InvalidValueError) as error:
        raise Declined(str(error)) from error
    except RecursionError as error:
        raise Declined("an expression is too deep") from error


class Level(Enum):
    SCALAR = "one value"
    ROW = "a value a row"
    GROUP = "a value a group"


@dataclass(frozen=True, eq=False)
class Value:
    """`expr` has the values that Polars would give, though perhaps in a wider type."""

    expr: Expr
    dtype: Any
    level: Level = Level.ROW
    # Of integers, of decimals without their point, and of dates and timestamps in their unit.
    bounds: Bounds = (0, 0)
    # Of a float that was cast from a decimal of at most 15 digits, and so prints as that decimal.
    decimal: Expr | None = None
    # Of an integer or a decimal that a cast left equal: what was cast.
    uncast: Expr | None = None
    # Of a table's text: whether any row holds a newline. The first call looks.
    has_newline: Callable[[], bool] | None = None

    @property
    def compared(self) -> Expr:
        """What to compare or join on. Encodings answer for a bare column, but not for a cast."""
        return self.expr if self.uncast is None else self.uncast

    def stored_as(self, name: str, level: Level = Level.ROW) -> Value:
        """The same values, once a node has computed them as that column."""
        return Value(col(name), self.dtype, level, self.bounds, has_newline=self.has_newline)

    @property
    def is_literal(self) -> bool:
        return self.expr._op == "literal"

    @property
    def constant(self) -> Any:
        return self.expr._detail.original if self.is_literal else None

    @property
    def is_exact(self) -> bool:
        return bool(self.dtype.is_integer() or self.dtype.is_decimal())

    @property
    def scale(self) -> int:
        return scale_of(self.dtype)

    @property
    def magnitude(self) -> int:
        return max(-self.bounds[0], self.bounds[1])

    def typed(self) -> Expr:
        """Our literals take their types from what stands beside them. This one keeps its own."""
        return self.expr.cast(arrow_type(self.dtype)) if self.is_literal else self.expr


def derived(expr: Expr, dtype: Any, *operands: Value, bounds: Bounds = (0, 0)) -> Value:
    levels = {operand.level for operand in operands} - {Level.SCALAR}
    if len(levels) > 1:
        raise Declined("an aggregate is combined with single rows")
    return Value(expr, dtype, levels.pop() if levels else Level.SCALAR, bounds)


def constant(value: Any, dtype: Any) -> Value:
    check_computable(dtype)
    if value is None:
        return Value(lit(None).cast(arrow_type(dtype)), dtype, Level.SCALAR)
    stored = 0
    if isinstance(value, Decimal):
        top, bottom = value.as_integer_ratio()
        stored = top * 10 ** scale_of(dtype) // bottom
    elif dtype.is_integer():
        stored = value
    elif dtype in (pl.Date, pl.Datetime, pl.Duration):
        value = pa.scalar(value, arrow_type(dtype)) if isinstance(value, int) else value
        given = literal(value)
        assert given.logical
        stored = int(given.value * given.logical.unit / logical(arrow_type(dtype)).unit)
    return Value(lit(value), dtype, Level.SCALAR, (stored, stored))


def check_computable(dtype: Any) -> None:
    if dtype.base_type() not in _COMPUTABLE:
        raise Declined(f"nothing is computed on {dtype}")


def scale_of(dtype: Any) -> int:
    return int(dtype.scale) if dtype.is_decimal() else 0


@cache
def arrow_type(dtype: Any) -> pa.DataType:
    return pl.Series(dtype=dtype).to_arrow().type


@cache
def limits(dtype: Any) -> Bounds:
    return logical(arrow_type(dtype)).bounds


def within(bounds: Bounds, outer: Bounds) -> bool:
    return outer[0] <= bounds[0] and bounds[1] <= outer[1]


def hull(*values: Value) -> Bounds:
    return min(value.bounds[0] for value in values), max(value.bounds[1] for value in values)
