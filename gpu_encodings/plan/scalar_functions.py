"""The functions of an expression that look at one row at a time."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError

if TYPE_CHECKING:
    from gpu_encodings.plan.expressions import Expr

# These raise for no value of their operands.
INFALLIBLE = frozenset(
    {"column", "literal", "alias", "==", "!=", "<", "<=", ">", ">=", "&", "|", "~", "/", "between"}
    | {"is_in", "is_null", "starts_with", "ends_with", "contains", "like", "slice", "comparable"}
    | {"year", "quarter", "month", "week", "day", "weekday", "ordinal_day"}
    | {"hour", "minute", "second"}
)


class ScalarFunctions:
    """Methods of `Expr`. Each checks what it can without types, and `plan/lowering/` the rest."""

    __slots__ = ()

    def _call(self, name: builtins.str, *operands: object, detail: Any = None) -> Expr:
        """The operation `name` of this expression and then the operands."""
        raise NotImplementedError

    def abs(self) -> Expr:
        return self._call("abs")

    __abs__ = abs

    def cast(self, type: pa.DataType) -> Expr:
        """Raises OverflowError for a value that does not fit."""
        if not isinstance(type, pa.DataType):
            raise InvalidTypeError(f"cast takes a pyarrow type, such as pa.int64(), not {type!r}")
        return self._call("cast", detail=type)

    def fill_null(self, value: object) -> Expr:
        return self._call("fill_null", value)

    @property
    def dt(self) -> DateParts:
        return DateParts(self)

    @property
    def str(self) -> Strings:
        return Strings(self)


def _date_part(name: str) -> Callable[[DateParts], Expr]:
    return lambda self: self._expr._call(name)


def _match(name: str) -> Callable[[Strings, str | bytes], Expr]:
    return lambda self, pattern: self._expr._call(name, pattern)


class DateParts:
    """Parts of a date, time or timestamp, in its own time zone. Weeks and weekdays are ISO's."""

    def __init__(self, expr: ScalarFunctions) -> None:
        self._expr = expr

    year, quarter, month, week = map(_date_part, ("year", "quarter", "month", "week"))
    day, weekday, ordinal_day = map(_date_part, ("day", "weekday", "ordinal_day"))
    hour, minute, second = map(_date_part, ("hour", "minute", "second"))


class Strings:
    """Case-sensitive matching. Only `like` has wildcards: `%` for any text, `_` for a character."""

    def __init__(self, expr: ScalarFunctions) -> None:
        self._expr = expr

    starts_with, ends_with = map(_match, ("starts_with", "ends_with"))
    contains, like = map(_match, ("contains", "like"))

    def slice(self, offset: int, length: int | None = None) -> Expr:
        """`length` characters from `offset`, which counts from the end if it is negative.

        Positions outside the string are left out. Binary values are sliced by bytes.
        """
        for name, number in (("offset", offset), ("length", 0 if length is None else length)):
            if type(number) is not int:
                raise InvalidTypeError(f"slice takes an integer {name}, not {number!r}")
        if length is not None and length < 0:
            raise InvalidValueError(f"slice takes a length of 0 or more, not {length}")
        return self._expr._call("slice", offset, length)
