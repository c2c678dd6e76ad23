"""Has DuckDB compute an expression that has no kernel, for the distinct values that it reads.

The expression is written as SQL again. Its largest parts that kernels can compute become its
arguments, since those have the fewest distinct values.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.core import errors
from gpu_encodings.core.logical_types import logical
from gpu_encodings.engines.duckdb.binding import databases
from gpu_encodings.engines.duckdb.expressions.terms import Column, Late, Term
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.constants import type_of, type_tree
from gpu_encodings.engines.duckdb.reading.rendering import Renderer, type_name
from gpu_encodings.engines.duckdb.reading.special_values import is_ordinary
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree
from gpu_encodings.io.exchange import host
from gpu_encodings.plan.expressions import Expr, can_fail, identity
from gpu_encodings.plan.host_functions import HostFunction, Values

# Translates an expression over some columns with kernels alone, or declines it.
ByKernels: TypeAlias = Callable[[Sequence[Column], Tree], Term]

# DuckDB gives each batch to one thread.
_BATCH_ROWS = 1 << 15
# These are not volatile to DuckDB, but look at more than their arguments' values.
_IMPURE = frozenset({"vector_type"})


def called(bound: Tree, inputs: Sequence[Column], by_kernels: ByKernels) -> Term:
    """Declines an expression that may give two rows of the same values different results."""
    arguments: dict[Hashable, tuple[str, Term]] = {}
    writer = _Writer(inputs, by_kernels, arguments, {})
    text = writer.whole(bound)
    if not arguments:
        raise Declined("DuckDB computes an expression that reads no column")
    terms = [term for _, term in arguments.values()]
    result = type_of(bound)
    variables = tuple([(name, value) for value, name in writer.variables.items()])
    compute = _Select(text, variables, tuple([term.type.arrow for term in terms]), result.arrow)
    compute.require_type(type_name(type_tree(bound)))
    is_named = bound["type"] == "BOUND_FUNCTION"
    name = trees.function_name(bound) if is_named else bound["type"].split("_")[-1].lower()
    function = HostFunction(name, "DuckDB", compute, result.arrow)
    return Term(Expr("host_call", tuple([term.expr for term in terms]), function), result)


class _Writer(Renderer):
    """Adds to `arguments`, whose columns are named by their order."""

    def __init__(
        self,
        inputs: Sequence[Column],
        by_kernels: ByKernels,
        arguments: dict[Hashable, tuple[str, Term]],
        variables: dict[str, str],
        is_guarded: bool = False,
    ) -> None:
        super().__init__(self._input, variables)
        self._inputs, self._by_kernels, self._arguments = inputs, by_kernels, arguments
        self._is_guarded = is_guarded  # Whether CASE or the like may keep rows from this part.

    def whole(self, bound: Tree) -> str:
        name, functions = trees.function_name(bound), databases.functions()
        if name in functions.volatile or name in _IMPURE:
            raise Declined(f"{name} is volatile, so it is called once for each row")
        if name in functions.clocks and len(bound["children"]) < 2:
            raise Declined(f"{name} reads the clock")
        was_guarded = self._is_guarded
        self._is_guarded |= bound["type"] not in ("BOUND_FUNCTION", "OPERATOR_CAST")
        text = super().sql(bound)
        self._is_guarded = was_guarded
        return text

    def sql(self, bound: Tree) -> str:
        if trees.is_reference(bound) or trees.is_constant(bound):
            return super().sql(bound)
        try:
            term = self._by_kernels(self._inputs, bound)
        except (Declined, errors.Error):
            return self.whole(bound)
        is_unsafe = self._is_guarded and can_fail(term.expr)
        return self.whole(bound) if is_unsafe else self._argument(term)

    def _input(self, index: int) -> str:
        column = self._inputs[index]
        if not isinstance(column, Late):
            return self._argument(column)
        inputs = cast("Sequence[Column]", column.inputs)
        inner = _Writer(inputs, self._by_kernels, self._arguments, self.variables, self._is_guarded)
        return inner.sql(column.bound)

    def _argument(self, term: Term) -> str:
        if term.type.arrow is None:
            raise Declined(f"kernels do not compute on {term.type.name} as DuckDB does")
        name = f"r.a{len(self._arguments)}" + "::HUGEINT" * (term.type.name == "HUGEINT")
        return self._arguments.setdefault((identity(term.expr), term.type), (name, term))[0]


@dataclass(frozen=True)
class _Select:
    """Gives the value of `text` for each row of its arguments, in their order."""

    text: str
    variables: tuple[tuple[str, str], ...]
    arguments: tuple[pa.DataType, ...]
    result: pa.DataType

    def require_type(self, expected: str) -> None:
        """Binding the text again must find the same overloads."""
        nothing = self._rows([pa.chunked_array([], kind) for kind in self.arguments])
        with databases.shared().binder.cursor() as connection:
            databases.set_variables(connection, dict(self.variables))
            try:
                (found,) = connection.from_arrow(nothing).set_alias("r").project(self.text).types
            except databases.library().Error as error:
                raise Declined(f"DuckDB cannot compute {self.text} apart ({error})") from error
            if found != connection.dtype(expected):
                raise Declined(f"DuckDB would compute {self.text} as {found}, not {expected}")

    def __call__(self, arguments: Sequence[Values]) -> Values:
        rows = self._rows(arguments)
        rows = pa.Table.from_batches(rows.to_batches(_BATCH_ROWS), rows.schema)
        try:
            with databases.as_our_errors(), databases.shared().running() as connection:
                databases.set_variables(connection, dict(self.variables))
                relation = connection.from_arrow(rows).set_alias("r").project(self.text)
                (values,) = relation.to_arrow_table().columns
        except (errors.InvalidValueError, errors.ArithmeticOverflowError) as error:
            # In its own order of filters and joins, DuckDB might not have met the row at fault.
            raise type(error)(str(error)) from None
        _require_ordinary(values)
        return host.cast(values, self.result)

    def _rows(self, arguments: Sequence[Values]) -> pa.Table:
        columns = map(host.cast, arguments, self.arguments)
        return pa.table({f"a{at}": column for at, column in enumerate(columns)})


def _require_ordinary(values: pa.ChunkedArray) -> None:
    kind = values.type
    if pa.types.is_decimal(kind):
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            raise Declined("a function gives a HUGEINT of more than 38 digits") from None
    elif pa.types.is_temporal(kind) and values.null_count < len(values):
        counts = pc.min_max(values.cast(pa.int32() if kind.bit_width == 32 else pa.int64()))
        if not is_ordinary(logical(kind), (counts["min"].as_py(), counts["max"].as_py())):
            raise Declined("a function gives an infinite or extreme date or time")
