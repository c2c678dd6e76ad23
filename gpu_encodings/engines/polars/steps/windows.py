"""Polars' windows, and its aggregates beside single rows, as calls of our `Window` nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from gpu_encodings.core.intervals import NANOSECONDS
from gpu_encodings.engines.polars.expressions import aggregates, arithmetic, casts, times
from gpu_encodings.engines.polars.expressions.values import (
    Declined,
    Level,
    Value,
    hull,
    limits,
    within,
)
from gpu_encodings.engines.polars.reading.terms import ALONG_ROWS, Misfit, Term, column, last_word
from gpu_encodings.engines.polars.steps.rows import Rows
from gpu_encodings.plan.expressions import Expr, row_count, uses, when
from gpu_encodings.plan.logical.windows import Windows, rolling, rolling_by
from gpu_encodings.plan.windows import RANK_METHODS, WHOLE, Call, Extent, SortKey

_ENDS = ("first", "last", "first_non_null", "last_non_null")
# Polars' aggregate for each, with its option: whether a NaN is the result wherever there is one.
_CUMULATIVE = {f"cum_{name}": (name, False) for name in ("sum", "min", "max", "count")}
_ROLLING = {"Sum": False, "Mean": False, "Min": True, "Max": True, "Var": None, "Std": None}


class Over(NamedTuple):
    keys: tuple[Expr, ...] = ()
    order: tuple[SortKey, ...] = ()


def is_per_row(term: Term, rows: Rows) -> bool:
    """Whether it has a value for each row, and not one for all."""
    if term.name == "Column":
        return rows.columns[term.options[0]].level is Level.ROW
    if term.name == "Window" or _numbers_rows(term):
        return True
    is_reduced = term.is_aggregate and term.name not in ALONG_ROWS
    return not is_reduced and any(is_per_row(arg, rows) for arg in term.args)


def _numbers_rows(term: Term) -> bool:
    """Whether it is `int_range(len())`."""
    if term.name != "IntRange" or term.options[0] != 1:
        return False
    start, end = term.args
    end = end.args[0] if end.name == "Cast" and end.dtype == pl.Int64 else end
    return (start.name, start.options, end.name, end.args) == ("Literal", (0,), "Len", ())


def needs_order(terms: Sequence[Term]) -> bool:
    names = {each.name for term in terms for each in term.walk()}
    return not names.isdisjoint((*ALONG_ROWS, *_ENDS, "IntRange"))


def beside_rows(rows: Rows, terms: Sequence[Term]) -> tuple[Rows, list[Term]]:
    """Gives the rows a column for each aggregate and window in `terms`, which then read those."""
    if not any(term.has_aggregate for term in terms):
        return rows, list(terms)
    lifter = Lifter(rows.in_order() if needs_order(terms) else rows)
    terms = [lifter.lifted(term, Over()) for term in terms]
    return lifter.rows, terms


class Lifter:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._windows = Windows(rows.node, list(rows.columns))

    @property
    def rows(self) -> Rows:
        """With a column for each term that has been lifted."""
        return replace(self._rows, node=self._windows.node())

    def lifted(self, term: Term, over: Over) -> Term:
        """The same values, from the columns of `rows`."""
        return term.replaced(lambda each: self._replacement(each, over))

    def with_operands_lifted(self, term: Term, over: Over) -> Term:
        if term.args and not is_per_row(term.args[0], self._rows):
            raise Declined(f"{term.name} of a literal or of an aggregate is not supported")
        # A later operand that is one value, such as a quantile's, must stay one.
        if any(arg.has_aggregate and not is_per_row(arg, self._rows) for arg in term.args[1:]):
            raise Declined(f"{term.name} takes no aggregate as an argument")
        return term._replace(args=tuple(self.lifted(arg, over) for arg in term.args))

    def _replacement(self, term: Term, over: Over) -> Term | None:
        if term.name == "Window":
            if over.keys:
                raise Declined("a Window within a group or another Window is not supported")
            return self.lifted(term.args[0], self._over(term))
        if _numbers_rows(term):
            number = self._counted(term, self._add(term, Call("row_number"), over) - 1)
            return self._column(term, number)
        if not term.is_aggregate:
            return None
        term = self.with_operands_lifted(term, over)
        if term.name in ALONG_ROWS:
            return self._column(term, self._along(term, self._rows.key(term.args[0]), over))
        return self._column(term, self._aggregated(term, self._rows.value(term), over, WHOLE))

    def _over(self, window: Term) -> Over:
        kind, count, descending, nulls_last = window.options
        if kind != "groups_to_rows":
            raise Declined(f"a Window that is mapped by {kind} is not supported")
        if not all(key.name == "Literal" or is_per_row(key, self._rows) for key in window.args[1:]):
            raise Declined("a key of a Window is an aggregate")
        lifted = [self.lifted(key, Over()) for key in window.args[1:]]
        keys = [self._rows.key(key).typed() for key in lifted]
        order = zip(keys[count:], descending, nulls_last, strict=True)
        return Over(
            (*keys[:count],), tuple(SortKey(key, down, not last) for key, down, last in order)
        )

    def _column(self, term: Term, value: Value) -> Term:
        name = f"{term.name} {len(self._rows.columns)}"
        while name in self._rows.columns:
            name += "'"
        columns = {**self._rows.columns, name: replace(value, level=Level.ROW)}
        self._rows = replace(self._rows, columns=columns)
        return column(name, term.dtype)

    def _add(self, term: Term, call: Call, over: Over) -> Expr:
        return self._windows.add(term.name, call, *over)

    def _aggregated(self, term: Term, total: Value, over: Over, extent: Extent) -> Value:
        if extent.is_whole and not uses(total.expr, "first", "last"):
            over = Over(over.keys)
        found = self._add(term, Call("aggregate", (total.typed(),), extent=extent), over)
        return total.stored_as(found._detail)

    def _counted(self, term: Term, expr: Expr) -> Value:
        bounds = 0, self._rows.most
        if not within(bounds, limits(term.dtype)):
            raise Declined(f"a count of {self._rows.most:,} rows does not fit {term.dtype}")
        return Value(expr, term.dtype, Level.ROW, bounds)

    def _framed(
        self, term: Term, name: str, option: object, over: Over, extent: Extent, least: int = 0
    ) -> Value:
        """Polars' aggregate `name` of the term's operand, if that has `least` values or more."""
        value, aggregate = self._rows.key(term.args[0]), Term(name, term.dtype, options=(option,))
        total = aggregates.aggregate(aggregate, value, None, self._rows.most)
        if least:
            total = replace(total, expr=when(value.typed().count() >= least).then(total.expr))
        return self._aggregated(term, total, over, extent)

    def _along(self, term: Term, value: Value, over: Over) -> Value:
        x, options = value.typed(), term.options
        match term.name:
            case "rank" if options[0] in RANK_METHODS:
                method, descending, _ = options
                order = SortKey(x, descending), *(over.order if method == "ordinal" else ())
                rank = self._add(term, Call(RANK_METHODS[method], (x,)), Over(over.keys, order))
                return Value(rank, term.dtype) if method == "average" else self._counted(term, rank)
            case "shift" | "shift_and_fill":
                return self._shifted(term, value, over)
            case "diff" | "pct_change" if options in ((), ("ignore",)) and value.dtype.is_numeric():
                # Unsigned integers become signed first, and for a share all become floats.
                value = casts.cast(value, term.dtype, Misfit.GIVES_NULL)
                earlier = self._shifted(term, value, over)
                step = arithmetic.arithmetic("Minus", value, earlier, term.dtype)
                if term.name == "diff":
                    return step
                return arithmetic.arithmetic("TrueDivide", step, earlier, term.dtype)
            case "diff" if options == ("ignore",) and value.dtype.is_temporal():
                earlier = self._shifted(term._replace(dtype=value.dtype), value, over)
                return times.arithmetic("Minus", value, earlier, term.dtype)
            case name if name in _CUMULATIVE and _is_cumulated(name, value):
                total = self._framed(term, *_CUMULATIVE[name], over, _reaching(None, options[0]))
                return total if name == "cum_count" else _null_with(x, total)
            case "fill_null_with_strategy" if options[0] in ("forward", "backward"):
                ahead = options[0] == "backward"
                end = "first_non_null" if ahead else "last_non_null"
                return self._framed(term, end, None, over, _reaching(options[1], ahead))
            case "Rolling" if value.dtype.is_integer() or value.dtype.is_float():
                if found := self._rolled(term, over):
                    return found
            case "IsUnique" | "IsDuplicated":
                count = self._add(term, Call("aggregate", (row_count(),)), Over((*over.keys, x)))
                return Value(count == 1 if term.name == "IsUnique" else count > 1, term.dtype)
            case "IsFirstDistinct" | "IsLastDistinct" if not over.order:
                row = self._add(term, Call("row_number"), Over())
                kept = row.min() if term.name == "IsFirstDistinct" else row.max()
                chosen = self._add(term, Call("aggregate", (kept,)), Over((*over.keys, x)))
                return Value(row == chosen, term.dtype)
        raise Declined(f"{term.name} of {value.dtype} is not supported with these options")

    def _rolled(self, term: Term, over: Over) -> Value | None:
        function, name = term.options[0], last_word(term.options[0]).removesuffix("By")
        if not function.startswith("RollingFunction") or name not in _ROLLING:
            return None
        _, size, least, *rest, more = term.options
        aggregate = name.lower(), more[0] if more else _ROLLING[name]
        if not function.endswith("By"):
            weights, is_centred = rest
            if weights is not None or least > size or not size:
                return None
            return self._framed(term, *aggregate, over, rolling(size, is_centred), least)
        by = self._rows.key(term.args[1])
        if not (is_per_row(term.args[1], self._rows) and (reach := _reach(by, *size))):
            return None
        over = Over(over.keys, (SortKey(by.expr),))
        total = self._framed(term, *aggregate, over, rolling_by(by.expr, reach, *rest), least)
        return _null_with(by.expr, total)

    def _shifted(self, term: Term, value: Value, over: Over) -> Value:
        rows, *filler = map(self._rows.value, term.args[1:])
        if type(rows.constant) is not int or not all(each.is_literal for each in filler):
            raise Declined(f"{term.name} needs literals as its arguments")
        if any(each.dtype != value.dtype for each in filler) or value.dtype != term.dtype:
            raise Declined(f"{term.name} cannot change the type {value.dtype}")
        call = Call("shift", (value.typed(), *(each.typed() for each in filler)), rows.constant)
        return Value(self._add(term, call, over), term.dtype, Level.ROW, hull(value, *filler))


def _null_with(operand: Expr, value: Value) -> Value:
    return replace(value, expr=when(~operand.is_null()).then(value.expr))


def _reach(
    by: Value, months: int, weeks: int, days: int, rest: int, is_count: bool, is_negative: bool
) -> int | str | None:
    """The size of a window, if ours is the same. `rest` is a count, or else nanoseconds."""
    if is_negative or not (months or weeks or days or rest):
        return None
    if is_count:
        is_known = by.dtype in (pl.Int32, pl.Int64, pl.UInt32) and not (months or weeks or days)
        return rest if is_known and by.magnitude + rest < 2**63 else None
    if by.dtype == pl.Date:
        return None if rest else f"{months}mo{weeks}w{days}d"
    # A month before a later moment may be an earlier one, and Polars' windows never step back.
    if by.dtype != pl.Datetime or by.dtype.time_zone not in (None, "UTC") or months:
        return None
    return None if rest % NANOSECONDS[by.dtype.time_unit] else f"{weeks}w{days}d{rest}ns"


def _is_cumulated(name: str, value: Value) -> bool:
    """Polars refuses the extremes of other types, so we leave those to it."""
    is_ordered = value.dtype.is_numeric() or value.dtype.is_temporal()
    return bool(is_ordered or value.dtype == pl.Boolean or name == "cum_count")


def _reaching(most: int | None, ahead: bool) -> Extent:
    """From a row itself to at most so many others."""
    return Extent("rows", 0, most) if ahead else Extent("rows", None if most is None else -most, 0)
