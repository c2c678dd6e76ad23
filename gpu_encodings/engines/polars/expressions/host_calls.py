"""Has Polars compute a function that has no kernel, for the distinct values that it reads."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from gpu_encodings.core.logical_types import logical
from gpu_encodings.engines.polars.expressions.values import (
    Declined,
    Value,
    arrow_type,
    check_computable,
    derived,
    limits,
)
from gpu_encodings.engines.polars.reading import rebuilding, terms
from gpu_encodings.engines.polars.reading.terms import Term
from gpu_encodings.plan.expressions import Expr, identity
from gpu_encodings.plan.host_functions import HostFunction, Values

# What Polars raises for an expression that it cannot build or plan.
_REFUSALS = (pl.exceptions.PolarsError, terms.Panic, TypeError, ValueError, OverflowError)


class Visitor:
    """Translates terms with `by_kernels`, and leaves to Polars those that it declines."""

    def __init__(self, by_kernels: Callable[[Term], Value]) -> None:
        self._by_kernels = by_kernels
        # A term that is declined is visited again. Holding it keeps its `id` from being reused.
        self._known: dict[int, tuple[Term, Value | Declined]] = {}

    def __call__(self, term: Term) -> Value:
        if id(term) not in self._known:
            self._known[id(term)] = term, self._outcome(term)
        _, outcome = self._known[id(term)]
        if isinstance(outcome, Declined):
            raise outcome
        return outcome

    def _outcome(self, term: Term) -> Value | Declined:
        try:
            return self._by_kernels(term)
        except Declined as declined:
            try:
                return self._called(term)
            except (Declined, *_REFUSALS):
                return declined

    def _called(self, term: Term) -> Value:
        arguments: dict[Hashable, tuple[Term, Value]] = {}
        expr, expected = self._rebuilt(term, arguments)
        check_computable(term.dtype)
        schema = {column.options[0]: column.dtype for column, _ in arguments.values()}
        if not schema or terms.planned(expr, schema) != expected:
            raise Declined("Polars would not compute the same")
        kind, values = arrow_type(term.dtype), [value for _, value in arguments.values()]
        compute = _Select(expr, expr.meta.serialize(), tuple(schema.items()))
        function = HostFunction(term.name.rpartition(".")[2], "Polars", compute, kind)
        call = Expr("host_call", tuple([value.typed() for value in values]), function)
        bounds = limits(term.dtype) if logical(kind).dtype.kind == "int" else (0, 0)
        return derived(call, term.dtype, *values, bounds=bounds)

    def _rebuilt(
        self, term: Term, arguments: dict[Hashable, tuple[Term, Value]]
    ) -> tuple[pl.Expr, Term]:
        """Over the columns in `arguments`: an expression, and the term that it should plan as."""
        # A Categorical would be given new categories, and an Enum's come back as a dictionary.
        if term.is_aggregate or not term.args or isinstance(term.dtype, pl.Categorical | pl.Enum):
            raise Declined(f"{term.name} is not supported")
        exprs, args = zip(*[self._operand(arg, arguments) for arg in term.args], strict=True)
        return rebuilding.function(term, exprs), term._replace(args=args)

    def _operand(
        self, term: Term, arguments: dict[Hashable, tuple[Term, Value]]
    ) -> tuple[pl.Expr, Term]:
        if term.name == "Literal":
            return rebuilding.literal(term), term
        try:
            value = self(term)
        except Declined:
            return self._rebuilt(term, arguments)  # It may be a list, which Polars can hold.
        if value.expr._op == "host_call" and term.name != "Column":
            return self._rebuilt(term, arguments)
        check_computable(term.dtype)
        # Polars' errors show the name. It would take some others for patterns.
        is_named = term.name == "Column" and term.options[0].isidentifier()
        new = terms.column(term.options[0] if is_named else f"#{len(arguments)}", term.dtype), value
        column, _ = arguments.setdefault((identity(value.expr), term.dtype), new)
        return pl.col(column.options[0]), column


@dataclass(frozen=True)
class _Select:
    expr: pl.Expr = field(compare=False)
    serialised: bytes  # Stands for `expr`, whose `==` builds another expression.
    schema: tuple[tuple[str, Any], ...]

    def __call__(self, arguments: Sequence[Values]) -> Values:
        columns = zip(self.schema, arguments, strict=True)
        frame = pl.DataFrame([pl.Series(name, rows).cast(dtype) for (name, dtype), rows in columns])
        # Polars takes a column of one row for a scalar, for which it may round differently.
        rows = frame.vstack(frame) if frame.height == 1 else frame
        values = rows.lazy().select(self.expr).collect(engine="in-memory").to_series()
        return values.head(frame.height).to_arrow()
