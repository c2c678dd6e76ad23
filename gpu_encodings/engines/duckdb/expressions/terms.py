"""What stands for each column of one of DuckDB's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from gpu_encodings.engines.duckdb.reading.trees import Tree
from gpu_encodings.engines.duckdb.reading.types import SqlType
from gpu_encodings.plan.expressions import Expr


class Term(NamedTuple):
    """A value that kernels compute or carry."""

    expr: Expr
    type: SqlType


class Late(NamedTuple):
    """An expression that waits for the final rows, where DuckDB computes it."""

    bound: Tree
    inputs: tuple[Column | None, ...]  # What its references stand for. None where there is none.
    reason: str  # Why kernels do not compute it.


Column: TypeAlias = Term | Late


def leaves(columns: Iterable[Column | None]) -> Iterator[Term]:
    for column in columns:
        if isinstance(column, Late):
            yield from leaves(column.inputs)
        elif column is not None:
            yield column


def expressions(columns: Iterable[Column]) -> Iterator[Expr]:
    return (term.expr for term in leaves(columns))


def read_by(columns: Iterable[Column]) -> set[str]:
    return set[str]().union(*[expr._columns for expr in expressions(columns)])


def mapped(column: Column, change: Callable[[Expr], Expr]) -> Column:
    """The column with each of its expressions changed."""
    if isinstance(column, Late):
        inputs = (None if each is None else mapped(each, change) for each in column.inputs)
        return column._replace(inputs=tuple(inputs))
    return column._replace(expr=change(column.expr))
