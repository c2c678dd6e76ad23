"""The functions of an expression that look at one row at a time.

Each checks what it can without types, and `plan/lowering/` the rest.
"""

from __future__ import annotations

import builtins
import math
import numbers
import typing
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from gpu_encodings.core import intervals, time_zones
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.plan.arguments import integer, is_integer, one_of
from gpu_encodings.plan.host_functions import arrow_function

if TYPE_CHECKING:
    from gpu_encodings.plan.expressions import Expr

# These raise for no value of their operands.
INFALLIBLE = frozenset(
    {"column", "literal", "alias", "==", "!=", "<", "<=", ">", ">=", "&", "|", "~", "/", "between"}
    | {"is_in", "is_null", "starts_with", "ends_with", "contains", "like", "slice", "comparable"}
    | {"ilike", "len_bytes", "len_chars", "strip_chars", "strip_chars_start", "strip_chars_end"}
    | {"year", "iso_year", "quarter", "month", "week", "day", "weekday", "ordinal_day"}
    | {"days_in_month", "is_leap_year", "convert_time_zone", "key_hash"}
    | {"hour", "minute", "second", "millisecond", "microsecond", "nanosecond"}
    | {"sign", "sqrt", "exp", "log", "log2", "log10", "**"}
    | {"sin", "cos", "tan", "arcsin", "arccos", "arctan"}
)
_MODES = ("half_away_from_zero", "half_to_even", "to_zero")
_MOST_PLACES = 308  # The last power of ten that a float64 holds.
_EPOCH_UNITS = ("d", "s", "ms", "us", "ns")
_PYTHON_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


class Rounding(NamedTuple):
    places: int
    mode: str

    def __str__(self) -> str:
        return str(self.places) if self.mode == _MODES[0] else f"{self.places}, {self.mode!r}"


def _plain(name: str, detail: object = None) -> Callable[[Any], Expr]:
    """A method that takes no argument."""
    return lambda self: self._expr._call(name, detail=detail)


class ScalarFunctions:
    """Methods of `Expr`."""

    __slots__ = ()

    def _call(self, name: builtins.str, *operands: object, detail: Any = None) -> Expr:
        """The operation `name` of this expression and then the operands."""
        raise NotImplementedError

    @property
    def _expr(self) -> Expr:
        return typing.cast("Expr", self)

    def abs(self) -> Expr:
        return self._call("abs")

    __abs__ = abs
    floor, ceil, sign, sqrt, exp = map(_plain, ("floor", "ceil", "sign", "sqrt", "exp"))
    sin, cos, tan = map(_plain, ("sin", "cos", "tan"))
    arcsin, arccos, arctan = map(_plain, ("arcsin", "arccos", "arctan"))
    log10 = _plain("log10")

    def round(self, decimals: int = 0, mode: builtins.str = "half_away_from_zero") -> Expr:
        """To so many places, or to tens, hundreds and so on if `decimals` is negative."""
        if not is_integer(decimals):
            raise InvalidTypeError(f"round takes an integer number of decimals, not {decimals!r}")
        if not -_MOST_PLACES <= decimals <= _MOST_PLACES:
            raise InvalidValueError(f"round takes at most {_MOST_PLACES} decimals either way")
        one_of("round's mode", mode, _MODES)
        return self._call("round", detail=Rounding(int(decimals), mode))

    def log(self, base: float = math.e) -> Expr:
        if not isinstance(base, numbers.Real) or isinstance(base, bool):
            raise InvalidTypeError(f"log takes a number as its base, not {base!r}")
        if not 0 < base < math.inf or base == 1:
            raise InvalidValueError(
                f"the base of a logarithm is above 0 and is not 1, unlike {base}"
            )
        name = {math.e: "log", 2: "log2", 10: "log10"}.get(base)
        return self._call(name) if name else self._call("log") / math.log(base)

    def pow(self, exponent: Any) -> Expr:
        """Exact for an integer and a Python `int` that is not negative. Otherwise a float64."""
        if is_integer(exponent) and 0 <= exponent < 2**53:
            return self._call("pow", detail=int(exponent))
        return self._call("**", exponent)

    __pow__ = pow

    def __rpow__(self, base: object) -> Expr:
        return self._expr._apply("**", base, self)

    def radians(self) -> Expr:
        return self.cast(pa.float64()) * (math.pi / 180)

    def degrees(self) -> Expr:
        return self.cast(pa.float64()) * (180 / math.pi)

    def clip(self, lower_bound: object = None, upper_bound: object = None) -> Expr:
        """A bound that is null is no bound."""
        bounded = self._call("max_horizontal", lower_bound)._call("min_horizontal", upper_bound)
        return self.is_not_null()._call("when", bounded, None)

    def cast(self, type: pa.DataType | builtins.type) -> Expr:
        """Raises OverflowError for a value that does not fit."""
        type = _PYTHON_TYPES.get(type, type) if isinstance(type, builtins.type) else type
        if not isinstance(type, pa.DataType):
            raise InvalidTypeError(f"cast takes a pyarrow type, such as pa.int64(), not {type!r}")
        return self._call("cast", detail=type)

    def is_between(
        self, lower_bound: object, upper_bound: object, closed: builtins.str = "both"
    ) -> Expr:
        one_of("closed", closed, ("both", "left", "right", "none"))
        above = self._call(">=" if closed in ("both", "left") else ">", lower_bound)
        return above & self._call("<=" if closed in ("both", "right") else "<", upper_bound)

    def is_not_null(self) -> Expr:
        return ~self._call("is_null")

    def fill_null(self, value: object) -> Expr:
        return self._call("fill_null", value)

    # In comparisons NaN equals itself, and is above infinity.
    def is_nan(self) -> Expr:
        return self._call("==", math.nan)

    def is_not_nan(self) -> Expr:
        return self._call("!=", math.nan)

    def is_finite(self) -> Expr:
        return self._call(">", -math.inf) & self._call("<", math.inf)

    def is_infinite(self) -> Expr:
        return self._expr.is_in([-math.inf, math.inf])

    def fill_nan(self, value: object) -> Expr:
        return self.is_nan()._call("when", value, self)

    @property
    def dt(self) -> Times:
        return Times(self._expr)

    @property
    def str(self) -> Strings:
        return Strings(self._expr)


class Times:
    """Functions of dates, times and durations. A timestamp is taken in its own time zone."""

    def __init__(self, expr: Expr) -> None:
        self._expr = expr

    # Weeks and weekdays are ISO's.
    year, quarter, month, week = map(_plain, ("year", "quarter", "month", "week"))
    day, weekday, ordinal_day = map(_plain, ("day", "weekday", "ordinal_day"))
    iso_year, is_leap_year = map(_plain, ("iso_year", "is_leap_year"))
    hour, minute, second = map(_plain, ("hour", "minute", "second"))
    millisecond, microsecond, nanosecond = map(_plain, ("millisecond", "microsecond", "nanosecond"))
    days_in_month, month_start, month_end = map(
        _plain, ("days_in_month", "month_start", "month_end")
    )

    total_days, total_hours = _plain("total", "d"), _plain("total", "h")
    total_minutes, total_seconds = _plain("total", "m"), _plain("total", "s")
    total_milliseconds, total_microseconds = _plain("total", "ms"), _plain("total", "us")
    total_nanoseconds = _plain("total", "ns")

    date, time = _plain("cast", pa.date32()), _plain("cast", pa.time64("ns"))

    def epoch(self, time_unit: str = "us") -> Expr:
        """Whole units since 1970 began in UTC, rounded down."""
        one_of("epoch's unit", time_unit, _EPOCH_UNITS)
        return self._expr._call("epoch", detail=time_unit)

    def truncate(self, every: str | timedelta) -> Expr:
        """The start of its period, such as "1mo" or "15m". Weeks start on Monday."""
        return self._expr._call("truncate", detail=intervals.period(every))

    def offset_by(self, by: str | timedelta) -> Expr:
        """Moved by an interval, such as "3mo" or "-1d12h". A month too short gives its last day."""
        return self._expr._call("offset_by", detail=intervals.interval(by))

    def convert_time_zone(self, time_zone: str) -> Expr:
        """The same instant, in another zone."""
        return self._expr._call("convert_time_zone", detail=_zone(time_zone))

    def replace_time_zone(self, time_zone: str | None) -> Expr:
        """The same local time, in another zone or in none."""
        if time_zone is None:
            return self._expr._call("local_time")
        return self._expr._call("replace_time_zone", detail=_zone(time_zone))


def _zone(name: str) -> time_zones.Zone:
    time_zones.rules(name)
    return time_zones.Zone(name)


def _match(name: str) -> Callable[[Strings, str | bytes], Expr]:
    return lambda self, pattern: self._expr._call(name, pattern)


def _check_text(name: str, *given: object) -> None:
    for each in given:
        if not isinstance(each, str):
            raise InvalidTypeError(f"{name} takes a string, not {each!r}")
        if each.encode(errors="ignore").decode() != each:
            raise InvalidValueError(f"{name} takes valid Unicode, not {each!r}")


class Strings:
    """Functions of text. The host runs regular expressions, and makes new strings."""

    def __init__(self, expr: Expr) -> None:
        self._expr = expr

    # Only `like` and `ilike` have wildcards: `%` for any text, and `_` for a character.
    starts_with, ends_with = map(_match, ("starts_with", "ends_with"))
    contains, like, ilike = map(_match, ("contains", "like", "ilike"))
    len_chars, len_bytes = map(_plain, ("len_chars", "len_bytes"))

    def slice(self, offset: int | Expr, length: int | Expr | None = None) -> Expr:
        """`length` characters from `offset`, which counts from the end if it is negative.

        Positions outside the string are left out. Binary values are sliced by bytes.
        """
        for name, number in (("offset", offset), ("length", 0 if length is None else length)):
            if not (is_integer(number) or isinstance(number, ScalarFunctions)):
                raise InvalidTypeError(f"slice takes an integer {name}, not {number!r}")
        if isinstance(length, numbers.Integral) and length < 0:
            raise InvalidValueError(f"slice takes a length of 0 or more, not {length}")
        return self._expr._call("slice", offset, length)

    def head(self, n: int) -> Expr:
        """The first `n` characters, or if it is negative, all but the last `-n`."""
        n = integer("head's n", n)
        return self.slice(0, self.len_chars() + n if n < 0 else n)

    def tail(self, n: int) -> Expr:
        """The last `n` characters, or if it is negative, all but the first `-n`."""
        n = integer("tail's n", n)
        return self.slice(-n, None if n else 0)

    def strip_chars(self, characters: str | None = None) -> Expr:
        """Without any of these characters at either end. By default they are white space."""
        return self._stripped("strip_chars", characters)

    def strip_chars_start(self, characters: str | None = None) -> Expr:
        return self._stripped("strip_chars_start", characters)

    def strip_chars_end(self, characters: str | None = None) -> Expr:
        return self._stripped("strip_chars_end", characters)

    def _stripped(self, name: str, characters: str | None) -> Expr:
        _check_text(name, "" if characters is None else characters)
        return self._expr._call(name, characters)

    def strip_prefix(self, prefix: str) -> Expr:
        _check_text("strip_prefix", prefix)
        return self.slice(self.starts_with(prefix)._call("when", len(prefix), 0))

    def strip_suffix(self, suffix: str) -> Expr:
        _check_text("strip_suffix", suffix)
        return self.slice(
            0, self.len_chars() - self.ends_with(suffix)._call("when", len(suffix), 0)
        )

    def to_lowercase(self) -> Expr:
        """One character for each, as in SQL."""
        return self._on_host("to_lowercase", "utf8_lower")

    def to_uppercase(self) -> Expr:
        return self._on_host("to_uppercase", "utf8_upper")

    def matches(self, regex: str) -> Expr:
        """Whether a regular expression, in RE2's syntax, matches anywhere in it."""
        return self._on_host("matches", "match_substring_regex", pattern=regex)

    def replace_all(self, pattern: str, value: str, *, literal: bool = False) -> Expr:
        r"""Unless `literal`, `pattern` is a regular expression, and `\1` in `value` a group."""
        if pattern == "":
            raise InvalidValueError("replace_all takes a pattern that is not empty")
        function = "replace_substring" if literal else "replace_substring_regex"
        return self._on_host("replace_all", function, pattern=pattern, replacement=value)

    def _on_host(self, name: str, function: str, **texts: str) -> Expr:
        _check_text(name, *texts.values())
        shown = f"{name}[{', '.join(map(repr, texts.values()))}]" if texts else name
        host = arrow_function(shown, function, **texts)
        host.compute([pa.array([""])])  # It refuses a bad regular expression now.
        return self._expr._call("host_call", detail=host)
