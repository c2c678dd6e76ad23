"""A table as a source of Polars' rows, with projection, predicate and limit pushdown."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from gpu_encodings.api.tables import Table
from gpu_encodings.api.verbs import MAX_EXPRESSIONS
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.engines.polars.expressions.values import Declined, declining
from gpu_encodings.engines.polars.reading import terms
from gpu_encodings.engines.polars.running.results import to_frame
from gpu_encodings.engines.polars.steps.rows import Rows
from gpu_encodings.engines.polars.steps.scans import of_table
from gpu_encodings.io.exchange import host
from gpu_encodings.plan.expressions import Expr
from gpu_encodings.plan.logical import nodes

# While this is set, a source is pickled as its table's number, and not with its rows.
BY_NUMBER = ContextVar("BY_NUMBER", default=False)
# No two tables ever have the same number.
_NUMBERS = itertools.count()
_KNOWN: WeakKeyDictionary[Table, tuple[int, Rows]] = WeakKeyDictionary()


def scan(table: Table) -> pl.LazyFrame:
    """The table's rows. Only the columns and rows that a query needs are decoded, in batches."""
    if not isinstance(table, Table):
        raise InvalidTypeError(
            f"scan takes a gpu_encodings Table, not a {type(table).__name__}: make one with "
            "table(), read() or a query's collect()"
        )
    if not table.schema:
        raise InvalidValueError("scan needs a table with at least one column")
    source = Source(table)
    schema = source.rows.schema
    if reason := terms.unknown_version():
        warnings.warn(reason, RuntimeWarning, stacklevel=2)
        return register_io_source(source, schema=schema, is_pure=True)
    return pl.LazyFrame._scan_python_function(schema, Plugin(source), is_pure=True)


class Source:
    def __init__(self, table: Table) -> None:
        self.table = table
        if table not in _KNOWN:
            _KNOWN[table] = next(_NUMBERS), of_table(table)
        self.number, self.rows = _KNOWN[table]

    def __reduce__(self) -> tuple[Any, ...]:
        return (int, (self.number,)) if BY_NUMBER.get() else (Source, (self.table,))

    def __call__(
        self,
        names: list[str] | None,
        predicate: pl.Expr | None,
        n_rows: int | None,
        batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        """`n_rows` counts rows before the predicate. `batch_size` is too small for a GPU."""
        table = self.table if n_rows is None else self.table.slice(0, n_rows)
        wanted = needed = list(self.rows.columns) if names is None else names
        pushed: list[Expr] = []
        if predicate is not None:
            pushed, predicate = _push(self.rows, predicate)
        if predicate is not None:
            needed = list(dict.fromkeys([*wanted, *predicate.meta.root_names()]))
        # A query needs a column, even if only its rows are counted.
        rows = self.rows.project(needed or list(self.rows.columns)[:1])
        for offset in range(0, max(len(table), 1), host.STREAM_ROWS):
            batch = nodes.filtered(table.slice(offset, host.STREAM_ROWS)._plan, pushed)
            frame = to_frame(_decoded(replace(rows, node=batch)), rows.schema)
            if predicate is not None:
                frame = frame.filter(predicate)
            columns = {name: frame[name] for name in wanted}
            yield pl.DataFrame(columns) if columns else pl.DataFrame(height=frame.height)


@dataclass(frozen=True, eq=False)
class Plugin:
    """A source as Polars calls it. `register_io_source` makes a closure, which pickle refuses."""

    source: Source

    def __call__(
        self, names: list[str] | None, predicate: bytes | None, *limits: int | None
    ) -> tuple[Iterator[pl.DataFrame], bool]:
        """The rows, and whether the predicate was applied."""
        try:
            parsed = pl.Expr.deserialize(predicate) if predicate else None
        except pl.exceptions.PolarsError:
            return self.source(names, None, *limits), False
        return self.source(names, parsed, *limits), True


def _decoded(rows: Rows) -> pa.Table:
    """A select takes only so many columns, so a very wide table needs several."""
    names, columns = list(rows.columns), []
    for start in range(0, len(names), MAX_EXPRESSIONS):
        columns += rows.project(names[start : start + MAX_EXPRESSIONS]).query().to_arrow().columns
    return pa.table(columns, names)


def _push(rows: Rows, predicate: pl.Expr) -> tuple[list[Expr], pl.Expr | None]:
    """If a conjunct is left, Polars applies the whole predicate to the rows that pass the rest."""
    if terms.unknown_version():
        return [], predicate
    try:
        pushed, reasons = rows.conditions(terms.planned(predicate, rows.schema))
        # Polars is about to see the rows anyway, and computes what has no kernel as it does.
        reasons += ["it has no kernel" for each in pushed if each._on_host]
        pushed = [each for each in pushed if not each._on_host]
        with declining():
            rows.where(pushed).project(list(rows.columns)[:1]).query().explain()
    except (Declined, terms.Panic):
        return [], predicate
    return pushed, predicate if reasons else None
