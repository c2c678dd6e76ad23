"""Our tables' columns as Polars sees them."""

from __future__ import annotations

import weakref
from functools import cache, partial
from typing import Any

import polars as pl

from gpu_encodings.api.tables import Query, Table
from gpu_encodings.core.columns import AnyColumn, Column
from gpu_encodings.core.dtypes import Bounds
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import has_kernels, is_ordered, logical
from gpu_encodings.engines.polars.expressions.values import Value, arrow_type
from gpu_encodings.engines.polars.steps.rows import Rows
from gpu_encodings.io.exchange.polars_frames import polars_type
from gpu_encodings.plan.expressions import Expr, col
from gpu_encodings.plan.logical import nodes


def of_table(table: Table) -> Rows:
    """The caller keeps the table alive. Plans over it do not, so that they can be cached."""
    own = table._plan
    assert isinstance(own, nodes.Scan)
    scan = nodes.scan(weakref.proxy(own.table))
    columns: dict[str, Value] = {}
    for field, column in zip(table.schema, table._batch.columns, strict=True):
        name = field.name
        if name in columns:
            raise InvalidValueError(f"Polars needs unique names, and several columns are {name!r}")
        dtype, expr = polars_type(field), col(name)
        # Polars keeps the order of categories only for an Enum, and else sees their values.
        sees_values = is_ordered(field.type) and not isinstance(dtype, pl.Enum)
        if sees_values and has_kernels(field.type.value_type):
            expr = expr.cast(field.type.value_type)
        has_newline = cache(partial(_has_newline, scan, expr)) if dtype == pl.String else None
        columns[name] = Value(expr, dtype, bounds=_bounds(column, dtype), has_newline=has_newline)
    return Rows(scan, columns, len(table), table.device)


def _has_newline(scan: nodes.Scan, text: Expr) -> bool:
    search = nodes.Aggregate(scan, {}, {"found": text.str.contains("\n").any()})
    return bool(Query(search).to_arrow()[0][0].as_py())


def _bounds(column: AnyColumn, dtype: Any) -> Bounds:
    if not (isinstance(column, Column) and (dtype.is_numeric() or dtype.is_temporal())):
        return 0, 0
    kind, (low, high) = column.logical, column.signature.bounds
    if categories := kind.categories:
        # The column's own bounds are those of its ranks.
        if categories.logical is None or categories.logical.dtype.kind != "int":
            return 0, 0
        kind, keys = categories.logical, categories.ranks
        low, high = min(keys, default=0), max(keys, default=0)
    # Polars has no seconds, so its unit may be finer.
    ratio = kind.unit / logical(arrow_type(dtype)).unit
    return int(low * ratio), int(high * ratio)
