"""Reads expressions out of Polars' optimised plan, where they are typed and their casts explicit.

That plan is no stable interface, and what operations mean changes between releases too. So only
releases that the differential tests have been run against are read.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time
from enum import Enum
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from gpu_encodings.core.process.once import once
from gpu_encodings.plan.literals import literal

# The version of the plan, by release.
KNOWN = {"2.2": (16, 2)}
# What Polars raises for a step or an expression that it cannot give to Python.
UNSHOWN = (NotImplementedError, ValueError, OverflowError, pl.exceptions.PolarsError)
# After this one, as for a date past its calendar, the rest of the plan cannot be read either.
Panic = pl.exceptions.PanicException

_OPERANDS = {
    "BinaryExpr": ("left", "right"),
    "Filter": ("input", "by"),
    "Slice": ("input", "offset", "length"),
    "Sort": ("expr",),
    "Ternary": ("predicate", "truthy", "falsy"),
}
# The offset and the length of the one row that each of these takes.
_END_SLICES = {"first": (0, 1), "last": (-1, 1)}
_CLOCK = re.compile(r"(\d\d:\d\d:\d\d)(?:\.(\d+))?")


class Misfit(Enum):
    """What a cast does with a value that does not fit. The numbers are those of the plan."""

    RAISES = 0
    GIVES_NULL = 1
    WRAPS = 2


class Term(NamedTuple):
    name: str  # Polars' own, such as "Column", "Plus", "IsBetween" or "sum".
    dtype: Any = None
    args: tuple[Term, ...] = ()
    options: tuple[Any, ...] = ()
    is_aggregate: bool = False

    def walk(self) -> Iterator[Term]:
        pending = [self]
        while pending:
            term = pending.pop()
            yield term
            pending += term.args

    @property
    def has_aggregate(self) -> bool:
        return any(term.is_aggregate for term in self.walk())

    @property
    def reads_other_rows(self) -> bool:
        """Whether it aggregates, filters, sorts or windows."""
        return any(term.is_aggregate or term.name in _ACROSS_ROWS for term in self.walk())

    def replaced(self, replacement: Callable[[Term], Term | None]) -> Term:
        """With the outermost terms that have a replacement exchanged for it."""
        if (found := replacement(self)) is not None:
            return found
        return self._replace(args=tuple(arg.replaced(replacement) for arg in self.args))

    def conjuncts(self) -> Iterator[Term]:
        pending = [self]
        while pending:
            term = pending.pop()
            if term.name in ("And", "LogicalAnd") and all(a.dtype == pl.Boolean for a in term.args):
                pending += reversed(term.args)
            else:
                yield term


# Aggregates that the plan holds as functions.
_REDUCTIONS = frozenset(
    {"All", "Any", "HasNulls", "IsEmpty", "Len", "Window", "null_count", "product"}
    | {"quantile", "arg_min", "arg_max", "min_by", "max_by", "mode", "skew", "kurtosis", "entropy"}
    | {"approx_n_unique", "value_counts", "unique_counts", "corr", "cov"}
)
# These count as aggregates, but give a value for each row, which depends on the others.
ALONG_ROWS = frozenset(
    {"IsDuplicated", "IsUnique", "IsFirstDistinct", "IsLastDistinct", "Rolling", "rank"}
    | {"cum_sum", "cum_min", "cum_max", "cum_count", "diff", "shift", "shift_and_fill"}
    | {"fill_null_with_strategy", "pct_change"}
)
_ACROSS_ROWS = frozenset(
    {"Filter", "Sort", "SortBy", "cum_prod", "interpolate", "interpolate_by"}
    | {"unique", "top_k", "top_k_by", "arg_sort", "arg_unique", "drop_nulls", "drop_nans"}
    | {"arg_where", "rle", "rle_id", "qcut", "hist", "peak_min", "peak_max"}
)


def column(name: str, dtype: Any) -> Term:
    return Term("Column", dtype, (), (name,))


def unknown_version() -> str | None:
    """Why the installed Polars cannot be read, if it cannot."""
    plan = KNOWN.get(".".join(pl.__version__.split(".")[:2]))
    if plan and pl.LazyFrame()._ldf.visit().version() == plan:
        return None
    return (
        f"gpu_encodings knows the plans of Polars {', '.join(KNOWN)}, not of {pl.__version__}, so "
        "Polars computes everything itself, on decoded rows"
    )


class Reader:
    """`show` prints the plan that `traverser` walks."""

    def __init__(self, traverser: Any, show: Callable[[], str]) -> None:
        self.traverser, self._show = traverser, show

    def read(self, expression: int, over: int) -> Term:
        """An expression over the columns of the plan's node `over`."""
        self.traverser.set_node(over)
        try:
            return self._term(expression)
        except RecursionError:
            return Term("an expression this deep")

    def _term(self, index: int) -> Term:
        try:
            node = self.traverser.view_expression(index)
            if _is_encoded_keys(node):
                return Term("an order by several keys")
            dtype = self.traverser.get_dtype(index)
        except UNSHOWN as error:
            return Term(f"an expression that Polars does not show ({error})")
        name = type(node).__name__
        operands = [getattr(node, field) for field in _OPERANDS.get(name, ())]
        options: Any = ()
        match name:
            case "Column":
                options = (node.name,)
            case "Literal":
                return self._literal(node.value, dtype)
            case "Cast":
                operand = _in_64_bits(self._term(node.expr))
                return Term(name, dtype, (operand,), (Misfit(node.options),))
            case "Sort":
                options = node.options
            case "BinaryExpr":
                name = last_word(node.op)
            case "Agg":
                args = tuple(map(self._term, node.arguments))
                total = Term(node.name, dtype, args, (node.options,), is_aggregate=True)
                return _without_slices(total) if node.name in _END_SLICES else total
            case "Window":
                order, *flags = self._order_of(node)
                operands = [node.function, *node.partition_by, *order]
                options = (node.options.kind, len(node.partition_by), *map(tuple, flags))
            case "Function":
                if not isinstance(node.function_data, tuple):
                    return Term(last_word(node.function_data), dtype)
                function, *options = node.function_data
                name, operands = last_word(function), node.input
                # Lists, arrays and structs have functions named as those of plain values are.
                family = type(function).__name__
                if family in ("ListFunction", "ArrayFunction", "StructFunction"):
                    name = str(function)
                elif family in ("RollingFunction", "RollingFunctionBy", "EwmFunction"):
                    name, options = "Rolling", [str(function), *options]
                elif family == "StringFunction" and name == "Slice":
                    name = "StringSlice"
        args = tuple(map(self._term, operands))
        return Term(name, dtype, args, tuple(options), name in _REDUCTIONS or name in ALONG_ROWS)

    def _order_of(self, window: Any) -> tuple[list[int], list[bool], list[bool]]:
        """The keys of a window's order, whether each descends, and whether its nulls are last."""
        if window.order_by is None:
            return [], [], []
        with suppress(*UNSHOWN):
            if _is_encoded_keys(key := self.traverser.view_expression(window.order_by)):
                _, descending, nulls_last, *_ = key.function_data
                return key.input, descending, nulls_last
        return [window.order_by], [window.order_by_descending], [window.order_by_nulls_last]

    def _literal(self, value: Any, dtype: Any) -> Term:
        if type(value).__name__ == "PySeries":
            series = pl.Series._from_pyseries(value)
            if not (dtype == pl.List and series.dtype == pl.List and len(series) == 1):
                return Term("a Series", dtype)
            value = series[0]
        item = dtype.inner if dtype == pl.List else dtype
        if value is not None and (item == pl.Time or getattr(item, "time_unit", None) == "ns"):
            value = self._to_the_nanosecond(value) if isinstance(value, datetime | time) else None
            if value is None:
                return Term("this literal in nanoseconds", dtype)
        if isinstance(value, pl.Series):
            value = _members(value)
        return Term("Literal", dtype, (), (value,))

    def _to_the_nanosecond(self, value: datetime | time) -> pa.Scalar | None:
        """Literals arrive cut to microseconds. Only the printed plan has the last three digits."""
        found = self._nanoseconds.get(f"{value:%H:%M:%S%f}", set())
        if len(found) != 1:
            return None
        zone = "UTC" if value.tzinfo else None
        kind = pa.timestamp("ns", zone) if isinstance(value, date) else pa.time64("ns")
        return pa.scalar(literal(value).value * 1000 + min(found), kind)

    @once
    def _nanoseconds(self) -> dict[str, set[int]]:
        found: dict[str, set[int]] = {}
        for clock, fraction in _CLOCK.findall(self._show()):
            digits = fraction.ljust(9, "0")
            found.setdefault(clock + digits[:6], set()).add(int(digits[6:9]))
        return found


def planned(expr: pl.Expr, schema: Mapping[str, Any]) -> Term:
    """An expression that is in no plan. Planning it on its own gives it types."""
    frame, flags = pl.LazyFrame(schema=schema).select(expr), pl.QueryOptFlags.none()
    traverser = frame._ldf.with_optimizations(flags._pyoptflags).visit()
    (expression,), (source,) = traverser.get_exprs(), traverser.get_inputs()
    reader = Reader(traverser, lambda: frame.explain(optimizations=flags))
    return reader.read(expression.node, source)


def _in_64_bits(total: Term) -> Term:
    """Polars counts a concatenation's rows by adding its parts' counts as `UInt128`, which kernels
    lack. No frame has enough rows for a sum of `UInt32` to need more than 64 bits."""
    if total.name != "sum" or total.dtype != pl.UInt128:
        return total
    (widened,) = total.args
    if widened.name != "Cast" or widened.args[0].dtype != pl.UInt32:
        return total
    return total._replace(dtype=pl.UInt64(), args=(widened._replace(dtype=pl.UInt64()),))


def _without_slices(end: Term) -> Term:
    """Polars writes `(a + b).last()` as `(a.tail(1) + b.tail(1)).last()`. Kernels cannot slice a
    group, so this gives `a.last() + b.last()`, which computes the sum for just as few rows."""
    wanted = [(number,) for number in _END_SLICES[end.name]]

    def replacement(term: Term) -> Term | None:
        if term.name == "Slice" and [each.options for each in term.args[1:]] == wanted:
            has_every_row = not any(each.name in _ACROSS_ROWS for each in term.walk())
            return end._replace(dtype=term.dtype, args=term.args[:1]) if has_every_row else term
        return term if term.name == "Slice" or term.is_aggregate else None

    (operand,) = end.args
    value = operand.replaced(replacement)
    if _is_one_value(operand) or not _is_one_value(value):
        return end
    # Without rows there is no last one, even where the function makes a value of a null.
    length = Term("Len", pl.get_index_type(), is_aggregate=True)
    has_rows = Term("Cast", pl.Boolean(), (length,), (Misfit.RAISES,))
    null = Term("Literal", end.dtype, (), (None,))
    return Term("Ternary", end.dtype, (has_rows, value, null))


def _is_one_value(term: Term) -> bool:
    """Whether it is made only of literals and of aggregates that give one value."""
    if term.is_aggregate:
        return term.name not in ALONG_ROWS and term.name != "Window"
    if term.name in _ACROSS_ROWS or not term.args:
        return term.name == "Literal"
    return all(map(_is_one_value, term.args))


def _is_encoded_keys(node: Any) -> bool:
    """Several keys are encoded as one, and Polars panics if it is asked for the type of that."""
    function = getattr(node, "function_data", None)
    return isinstance(function, tuple) and function[0] == "row_encode_ordered"


def _members(series: pl.Series) -> list[Any]:
    # Arrow's scalars hold dates that Python's cannot.
    return [*series.drop_nulls().to_arrow(), *[None][: series.null_count()]]


def last_word(name: object) -> str:
    return str(name).rpartition(".")[2]
