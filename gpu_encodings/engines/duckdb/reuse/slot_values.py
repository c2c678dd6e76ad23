"""The values of constant expressions of slots, such as `$day::DATE + INTERVAL ($n) MONTH`.

Asking DuckDB takes as long as the rest of a small query. So the plainest cases, in which nothing
is rounded and no limit is near, are worked out here.
"""

from __future__ import annotations

import calendar
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Context, Decimal
from typing import Any, TypeAlias

import pyarrow as pa

from gpu_encodings.core.logical_types import MAX_PRECISION, logical
from gpu_encodings.engines.duckdb.binding import databases
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.constants import type_of
from gpu_encodings.engines.duckdb.reading.rendering import Renderer, type_name
from gpu_encodings.engines.duckdb.reading.special_values import is_ordinary
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree
from gpu_encodings.engines.duckdb.reading.types import FLOATS, SqlType
from gpu_encodings.engines.duckdb.reuse.slots import Slot

Slots: TypeAlias = Mapping[str, Slot]
# It raises a `ValueError` or an `OverflowError` for values that DuckDB must be asked about.
_Shortcut: TypeAlias = Callable[[Slots], Any]

_EXACT = Context(prec=2 * MAX_PRECISION + 2)
_ARITHMETIC = {"+": _EXACT.add, "-": _EXACT.subtract, "*": _EXACT.multiply}
# The months and the days in one of each.
_UNITS = {"to_years": (12, 0), "to_months": (1, 0), "to_weeks": (0, 7), "to_days": (0, 1)}
_ISO_DATE, _COUNT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}"), re.compile(r"[0-9]{1,6}")
_DAY_MICROS = 86_400_000_000


@dataclass(frozen=True)
class Operand:
    sql: str
    type: SqlType
    slots: frozenset[str]
    shortcut: _Shortcut | None = field(compare=False)


def is_slot(tree: Tree) -> bool:
    return tree.get("expression_class") == "BOUND_PARAMETER"


def slots_in(tree: Any) -> frozenset[str]:
    return frozenset(each["identifier"] for each in trees.walk(tree) if is_slot(each))


def operand(bound: Tree, slots: Slots) -> Operand:
    """It serves all slots that have the types of these."""
    sql = _SlotRenderer(slots).sql(bound)
    return Operand(
        _counted(sql, type_of(bound)), type_of(bound), slots_in(bound), _shortcut(bound, slots)
    )


def values(operands: Sequence[Operand], slots: Slots) -> list[object]:
    """Declines a null or an infinity. DuckDB computes those without a shortcut in one statement."""
    known = [_by_shortcut(each, slots) for each in operands]
    asked = [each for each, value in zip(operands, known, strict=True) if value is None]
    if not asked:
        return known
    text = "SELECT " + ", ".join(each.sql for each in asked)
    given = {name: slots[name].value for each in asked for name in each.slots}
    with databases.as_our_errors():
        found = map(_from_count, asked, databases.shared().row(text, given))
        return [next(found) if value is None else value for value in known]


class _SlotRenderer(Renderer):
    def __init__(self, slots: Slots) -> None:
        super().__init__(str, {})
        self._slots = slots

    def sql(self, bound: Tree) -> str:
        if is_slot(bound):
            written = self._slots[bound["identifier"]].type or "VARCHAR"
            return f"${bound['identifier']}::{written}::{type_name(bound['return_type'])}"
        text = super().sql(bound)
        if self.variables:
            raise Declined("a slot is computed with a string")
        return text


def _counted(sql: str, kind: SqlType) -> str:
    """Python's times would lose nanoseconds, and hide infinities."""
    if kind.is_exact or kind.name in (*FLOATS, "VARCHAR"):
        return sql
    is_instant = kind.arrow is not None and pa.types.is_timestamp(kind.arrow)
    unit = getattr(kind.arrow, "unit", "us")
    if (is_instant or kind.name == "DATE") and unit in ("us", "ns"):
        return f"epoch_{unit}({sql})"
    raise Declined(f"a slot cannot hold a {kind.name}")


def _from_count(operand: Operand, value: Any) -> object:
    arrow = operand.type.arrow
    if value is None:
        raise Declined("a slot is null or infinite")
    if not pa.types.is_temporal(arrow):
        return value
    value = value // _DAY_MICROS if operand.type.name == "DATE" else value
    if not is_ordinary(logical(arrow), (value, value)):
        raise Declined("a slot is an extreme date or time")
    return logical(arrow).scalar(value)


def _by_shortcut(operand: Operand, slots: Slots) -> object:
    try:
        return operand.shortcut and operand.shortcut(slots)
    except (ValueError, OverflowError):
        return None


def _shortcut(bound: Tree, slots: Slots) -> _Shortcut | None:
    kind, name = type_of(bound), trees.function_name(bound)
    if is_slot(bound):
        return _of_slot(bound, slots[bound["identifier"]].type)
    args = bound.get("children", [])
    first = _shortcut(args[0], slots) if args else None
    if first is None:
        return None
    given = [type_of(each) for each in args]
    if kind.is_exact and all(each.is_exact for each in given):
        scales = [logical(each.arrow).scale for each in given]
        if logical(kind.arrow).scale < (sum(scales) if name == "*" else max(scales)):
            return None
        if bound["type"] == "OPERATOR_CAST":
            return _fitting(first, kind)
        second = _shortcut(args[1], slots) if len(args) == 2 and name in _ARITHMETIC else None
        return second and _fitting(lambda s: _ARITHMETIC[name](first(s), second(s)), kind)
    if given[0].name == "DATE" and kind.name == "TIMESTAMP":
        if bound["type"] == "OPERATOR_CAST":
            return lambda s: _moved(first(s), 0, 0)
        if name in ("+", "-") and given[1].name == "INTERVAL":
            return _of_interval(first, 1 if name == "+" else -1, args[1], slots)
    return None


def _of_slot(bound: Tree, written: str) -> _Shortcut | None:
    name, kind = bound["identifier"], type_of(bound)
    if kind.name == "DATE" and written in ("", "DATE"):
        return lambda slots: _date(slots[name].value)
    is_as_written = type_name(bound["return_type"]) == (written or "VARCHAR")
    is_plain = kind.is_exact or kind.name in ("VARCHAR", "DOUBLE")
    return (lambda slots: slots[name].value) if is_as_written and is_plain else None


def _date(given: object) -> date:
    is_text = isinstance(given, str) and _ISO_DATE.fullmatch(given)
    day = date.fromisoformat(str(given)) if is_text else given
    # To DuckDB, Python's first and last dates may be infinities.
    if not isinstance(day, date) or day in (date.min, date.max):
        raise ValueError
    return day


def _fitting(number: _Shortcut, kind: SqlType) -> _Shortcut:
    stored = logical(kind.arrow)
    low, high = (Decimal(each).scaleb(-stored.scale, _EXACT) for each in stored.bounds)

    def checked(slots: Slots) -> object:
        value = number(slots)
        if not low <= value <= high:
            raise OverflowError
        return value if kind.name == "DECIMAL" else int(value)

    return checked


def _of_interval(day: _Shortcut, sign: int, interval: Tree, slots: Slots) -> _Shortcut | None:
    """Of `day` and `interval ($count::VARCHAR) unit`, which is how `slots.py` writes one."""
    unit, inner = _UNITS.get(trees.function_name(interval)), interval
    for name in ("__cast", "trunc", "__cast", ""):
        args = inner.get("children", ())
        if len(args) != 1 or trees.function_name(args[0]) != name:
            return None
        (inner,) = args
    if not (unit and is_slot(inner) and slots[inner["identifier"]].type == "VARCHAR"):
        return None

    def moved(slots: Slots) -> datetime:
        count = str(slots[inner["identifier"]].value)
        if not _COUNT.fullmatch(count):
            raise ValueError
        return _moved(day(slots), *(sign * int(count) * each for each in unit))

    return moved


def _moved(day: date, months: int, days: int) -> datetime:
    """A day that the new month lacks becomes its last."""
    year, month = divmod(12 * day.year + day.month - 1 + months, 12)
    last = calendar.monthrange(year, month + 1)[1]
    return datetime(year, month + 1, min(day.day, last)) + timedelta(days)
