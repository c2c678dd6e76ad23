"""Functions that combine several expressions in each row. To them a string is a column's name."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError, foreign
from gpu_encodings.core.logical_types import Kind, is_string, logical
from gpu_encodings.plan.expressions import Expr, col, lit
from gpu_encodings.plan.host_functions import HostFunction, Values

# The least and the greatest of each part of a timestamp after its year.
_PARTS = {
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 23),
    "minute": (0, 59),
    "second": (0, 59),
    "microsecond": (0, 999_999),
}


def _expression(given: object) -> Expr:
    return col(given) if isinstance(given, str) else lit(given)


def _listed(name: str, given: Iterable[object]) -> tuple[Expr, ...]:
    """Each may also be a list of them."""
    flat = (item for each in given for item in (each if isinstance(each, list | tuple) else [each]))
    if exprs := tuple(map(_expression, flat)):
        return exprs
    raise InvalidValueError(f"{name} needs at least one expression")


def coalesce(*exprs: object) -> Expr:
    """The first that is not null."""
    return reduce(Expr.fill_null, _listed("coalesce", exprs))


def min_horizontal(*exprs: object) -> Expr:
    """The least of those that are not null."""
    return Expr("min_horizontal", _listed("min_horizontal", exprs))


def max_horizontal(*exprs: object) -> Expr:
    """The greatest of those that are not null."""
    return Expr("max_horizontal", _listed("max_horizontal", exprs))


def date(year: object, month: object, day: object) -> Expr:
    """A date that does not exist raises ValueError."""
    return Expr("date", _parts(year, month, day))


def datetime(
    year: object,
    month: object,
    day: object,
    hour: object = 0,
    minute: object = 0,
    second: object = 0,
    microsecond: object = 0,
) -> Expr:
    """A timestamp in microseconds, without a time zone."""
    return Expr("datetime", _parts(year, month, day, hour, minute, second, microsecond))


def _parts(year: object, *others: object) -> tuple[Expr, ...]:
    for (name, (low, high)), given in zip(_PARTS.items(), others, strict=False):
        if isinstance(given, int) and not low <= given <= high:
            raise InvalidValueError(f"the {name} is from {low} to {high}, not {given}")
    return tuple(map(_expression, (year, *others)))


@dataclass(frozen=True)
class _Joiner:
    texts: tuple[str | None, ...]  # For each part, its literal text, or None if it is a column.
    separator: str
    ignore_nulls: bool

    def __call__(self, columns: Sequence[Values]) -> Values:
        """pyarrow's own way of skipping nulls loses the rows that have nothing else."""
        printed = map(_printed, columns)
        joined, *others = [next(printed) if text is None else text for text in self.texts]
        for other in others:
            both = pc.binary_join_element_wise(joined, other, self.separator)
            joined = pc.coalesce(both, joined, other) if self.ignore_nulls else both
        return pc.fill_null(joined, "") if self.ignore_nulls else joined


def _printed(values: Values) -> Values:
    if logical(values.type).kind is Kind.TEXT and not is_string(values.type):
        raise InvalidTypeError(f"concat_str needs strings, numbers or times, not {values.type}")
    with foreign(f"{values.type} cannot be printed"):
        return values.cast(pa.string())


def concat_str(*exprs: object, separator: str = "", ignore_nulls: bool = False) -> Expr:
    """Null where any of them is, unless `ignore_nulls`. Numbers and times are printed."""
    if not isinstance(separator, str):
        raise InvalidTypeError(f"concat_str takes a string as its separator, not {separator!r}")
    parts = _listed("concat_str", exprs)
    has_column = any(part._op != "literal" for part in parts)
    texts = tuple([_literal_text(part) if has_column else None for part in parts])
    layout = separator.join("{}" if text is None else text for text in texts)
    joiner = _Joiner(texts, separator, bool(ignore_nulls))
    arguments = tuple([part for part, text in zip(parts, texts, strict=True) if text is None])
    return Expr("host_call", arguments, HostFunction(f"concat_str[{layout!r}]", "pyarrow", joiner))


def _literal_text(part: Expr) -> str | None:
    given = part._detail.original if part._op == "literal" else None
    return given if isinstance(given, str) else None
