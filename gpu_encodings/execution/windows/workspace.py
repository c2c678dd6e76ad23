"""Some rows' columns, and temporary ones that later passes can name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Self, TypeAlias

import pyarrow as pa

from gpu_encodings.backends.devices import Backend
from gpu_encodings.core.columns import AnyColumn, Column, Signature
from gpu_encodings.execution.batches import Batch, Relation
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col, column_name
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Node, Project, Scan, unused_name
from gpu_encodings.plan.physical.operators import Compute

Runner: TypeAlias = Callable[[Node], Batch]  # Gives a plan's result.
_NO_FIELDS = pa.schema([])


def take(column: Expr, rows: Expr) -> Expr:
    """A column at other rows. It is null where `rows` is, and arbitrary past the column's end."""
    return Expr("take", (column, Expr("values", (rows,)) if rows._op == "literal" else rows))


class Workspace:
    """Passes run over `length` rows. A column of another length may only be read with `take`."""

    def __init__(
        self, backend: Backend, length: int, columns: Mapping[str, AnyColumn], run: Runner
    ) -> None:
        self.backend, self.length, self.run = backend, length, run
        self._columns = dict(columns)
        self._numbers = count(1)

    @classmethod
    def of(cls, batch: Batch, run: Runner) -> Self:
        columns = dict(zip(batch.inputs.names, batch.columns, strict=True))
        return cls(batch.backend, batch.length, columns, run)

    def add(self, column: AnyColumn) -> Expr:
        name = unused_name(f"#{next(self._numbers)}", self._columns)
        self._columns[name] = column
        return col(name)

    def release(self, kept: Iterable[str]) -> None:
        """Lets go of all columns but these."""
        self._columns = {name: self._columns[name] for name in kept}

    def batch(self, exprs: Iterable[Expr]) -> Batch:
        """The columns that these read. Without the others, more passes share a lowered plan."""
        names = tuple(sorted({name for expr in exprs for name in expr._columns}))
        return Batch(self.backend, names, [self._columns[name] for name in names], self.length)

    def scan(self, exprs: Iterable[Expr]) -> Scan:
        batch = self.batch(exprs)
        return Scan(Relation(batch, _NO_FIELDS), batch.names)

    def signature(self, expr: Expr) -> Signature:
        """That of an expression's values, which are not computed for it."""
        return schemas.signature(Project(self.scan([expr]), {"": expr}), "")

    def column(self, expr: Expr) -> Column:
        """A column as it is stored, or else the values of an expression as a plain one."""
        name = column_name(expr)
        found = self._columns[name] if name is not None else None
        if not isinstance(found, Column):
            # A carried column is refused here, as one that cannot be computed on.
            computed = expr if found is None else Expr("values", (expr,))
            (found,) = Work(self.batch([expr]), (Compute(("",), (computed,)),)).run().columns
        assert isinstance(found, Column)
        return found

    def stored(self, expr: Expr) -> Expr:
        """A column that holds the expression's values."""
        return expr if expr._op == "column" else self.add(self.column(expr))
