"""The methods of an expression that depend on other rows.

Each checks its arguments, and `logical/windows.py` turns it into the calls of a `Window` node.
"""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_encodings.core import intervals
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.plan.arguments import flag, integer, one_of
from gpu_encodings.plan.windows import INTERPOLATIONS, RANK_METHODS, Over, Quantile

if TYPE_CHECKING:
    from gpu_encodings.plan.expressions import Expr

_CLOSED = "right", "left", "both", "none"
MAX_KEYS = 64


class Ranking(NamedTuple):
    method: str
    descending: bool

    def __str__(self) -> str:
        return self.method + ", descending" * self.descending


class Rolling(NamedTuple):
    size: int
    min_samples: int
    center: bool

    def __str__(self) -> str:
        least = f", at least {self.min_samples}" * (self.min_samples != self.size)
        return f"{self.size}{least}{', centred' * self.center}"


class RollingBy(NamedTuple):
    size: int | str  # A difference of integers, or an interval of time.
    min_samples: int
    closed: str

    def __str__(self) -> str:
        least = f", at least {self.min_samples}" * (self.min_samples != 1)
        return f"{self.size!r}{least}" + f", closed {self.closed}" * (self.closed != "right")


def _cumulative(name: str) -> Callable[..., Expr]:
    def method(self: WindowFunctions, *, reverse: bool = False) -> Expr:
        """Over the rows up to this one, or from it on. Only a count is not null in a null row."""
        return self._call(name, detail="reverse" if flag("reverse", reverse) else None)

    method.__name__ = name
    return method


def _rolling(name: str) -> Callable[..., Expr]:
    def method(
        self: WindowFunctions,
        window_size: int,
        *,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Expr:
        """Over `window_size` rows that end with this one, or that have it in their middle.

        It is null unless `min_samples` of them have a value, which by default is all.
        """
        size = integer("window_size", window_size)
        least = size if min_samples is None else integer("min_samples", min_samples)
        if size < 1:
            raise InvalidValueError(f"window_size must be 1 or more, not {size}")
        if not 0 <= least <= size:
            raise InvalidValueError(f"min_samples must be from 0 to {size}, not {least}")
        return self._call(name, detail=Rolling(size, least, flag("center", center)))

    method.__name__ = name
    return method


def _rolling_by(name: str) -> Callable[..., Expr]:
    def method(
        self: WindowFunctions,
        by: Expr | str,
        window_size: int | str | timedelta,
        *,
        min_samples: int = 1,
        closed: str = "right",
    ) -> Expr:
        """Over the rows whose `by` is at most `window_size` below this row's, such as "7d".

        `closed` says which ends of that range are included. The rows need not be sorted.
        """
        least = integer("min_samples", min_samples)
        if least < 0:
            raise InvalidValueError(f"min_samples must be 0 or more, not {least}")
        detail = RollingBy(_reach(window_size), least, one_of("closed", closed, _CLOSED))
        return self._call(name, self._operand(name, by), detail=detail)

    method.__name__ = name
    return method


def _reach(size: object) -> int | str:
    if isinstance(size, str) and re.fullmatch("[0-9]{1,19}i", size):
        size = int(size[:-1])
    if isinstance(size, str | timedelta):
        interval = intervals.interval(size)
        if interval.months > 0 or interval.length > 0:
            return interval.text.removeprefix("+")
    elif (count := integer("window_size", size)) > 0:
        return count
    raise InvalidValueError(f"window_size must be more than zero, not {size!r}")


class WindowFunctions:
    """Methods of `Expr`. Without `over`, a function's partition is the whole table."""

    __slots__ = ()

    def _call(self, name: str, *operands: object, detail: Any = None) -> Expr:
        raise NotImplementedError

    @staticmethod
    def _operand(name: str, given: object) -> Expr:
        """The argument of the function `name`, in which a string stands for a column."""
        raise NotImplementedError

    def median(self) -> Expr:
        """Exact. Between two middle values it is their mean."""
        return self._call("quantile", detail=Quantile(0.5, "linear"))

    def quantile(self, q: float, interpolation: str = "linear") -> Expr:
        """The exact value that the share `q` of the others lies below. NaN is the largest."""
        if isinstance(q, bool) or not isinstance(q, numbers.Real | Decimal):
            raise InvalidTypeError(f"quantile takes a number from 0 to 1, not {q!r}")
        if q != q or not 0 <= q <= 1:
            raise InvalidValueError(f"quantile takes a number from 0 to 1, not {q!r}")
        method = one_of("interpolation", interpolation, INTERPOLATIONS)
        return self._call("quantile", detail=Quantile(float(q), method))

    def min_by(self, by: Expr | str) -> Expr:
        """The value in the first row that has the least `by`, of those where that is not null."""
        return self._call("min_by", self._operand("min_by", by))

    def max_by(self, by: Expr | str) -> Expr:
        """The value in the first row that has the greatest `by`, of those where it is not null."""
        return self._call("max_by", self._operand("max_by", by))

    def first(self) -> Expr:
        """The value in the first row, even if it is null."""
        return self._call("first")

    def last(self) -> Expr:
        """The value in the last row, even if it is null."""
        return self._call("last")

    def rank(self, method: str = "average", *, descending: bool = False) -> Expr:
        """Each value's place in order, from 1. `method` settles ties. A null has no rank."""
        method = one_of("method", method, RANK_METHODS)
        return self._call("rank", detail=Ranking(method, flag("descending", descending)))

    def shift(self, n: int = 1, *, fill_value: object = None) -> Expr:
        """The value `n` rows earlier, or later if `n` is negative, or else `fill_value`."""
        filler = () if fill_value is None else (fill_value,)
        return self._call("shift", *filler, detail=integer("n", n))

    def diff(self, n: int = 1) -> Expr:
        """The difference from the value `n` rows earlier."""
        return self._call("-", self.shift(n))

    def pct_change(self, n: int = 1) -> Expr:
        """That difference, as a share of the earlier value."""
        return self.diff(n)._call("/", self.shift(n))

    def forward_fill(self) -> Expr:
        """Replaces each null by the last value before it."""
        return self._call("forward_fill")

    def backward_fill(self) -> Expr:
        """Replaces each null by the first value after it."""
        return self._call("backward_fill")

    cum_sum, cum_count = _cumulative("cum_sum"), _cumulative("cum_count")
    cum_min, cum_max = _cumulative("cum_min"), _cumulative("cum_max")
    rolling_sum, rolling_mean = _rolling("rolling_sum"), _rolling("rolling_mean")
    rolling_min, rolling_max = _rolling("rolling_min"), _rolling("rolling_max")
    rolling_var, rolling_std = _rolling("rolling_var"), _rolling("rolling_std")
    rolling_sum_by, rolling_mean_by = _rolling_by("rolling_sum_by"), _rolling_by("rolling_mean_by")
    rolling_min_by, rolling_max_by = _rolling_by("rolling_min_by"), _rolling_by("rolling_max_by")
    rolling_var_by, rolling_std_by = _rolling_by("rolling_var_by"), _rolling_by("rolling_std_by")


def over(keys: int, order_keys: int, descending: object) -> Over:
    """The detail of a user's `over`."""
    if keys + order_keys > MAX_KEYS:
        raise InvalidValueError(f"over takes up to {MAX_KEYS} keys, not {keys + order_keys}")
    flags = descending if isinstance(descending, list | tuple) else [descending] * order_keys
    if len(flags) != order_keys or (descending is not False and not order_keys):
        raise InvalidValueError(
            f"descending must be a bool, or a list of one for each of the {order_keys} keys in "
            f"order_by, not {descending!r}"
        )
    return Over(keys, tuple(flag("descending", each) for each in flags))
