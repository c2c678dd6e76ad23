"""Sorts, slices and concatenation, in the orders that Polars promises."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from gpu_encodings.engines.common import nulls
from gpu_encodings.engines.polars.expressions.values import (
    Declined,
    Level,
    Value,
    arrow_type,
    check_computable,
    hull,
)
from gpu_encodings.engines.polars.reading.terms import Term
from gpu_encodings.engines.polars.steps import windows
from gpu_encodings.engines.polars.steps.rows import Rows, bounded, check_one_device
from gpu_encodings.plan.expressions import Expr, col
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Limit, Node, Project, Scan, Sort, Union
from gpu_encodings.plan.windows import SortKey


def sort(
    rows: Rows,
    by: Sequence[Term],
    descending: Sequence[bool],
    nulls_last: Sequence[bool],
    is_stable: bool,
) -> Rows:
    if not all(windows.is_per_row(term, rows) for term in by if term.has_aggregate):
        raise Declined("a key is an aggregate")
    columns, (rows, by) = rows.columns, windows.beside_rows(rows, by)
    keys = []
    for index, term in enumerate(by):
        # One flag stands for every key.
        is_down, is_null_last = (flags[index % len(flags)] for flags in (descending, nulls_last))
        keys.append(SortKey(rows.key(term).typed(), is_down, nulls_first=not is_null_last))
    if is_stable:
        keys += [SortKey(col(name)) for name in rows.order]
    node = nulls.sort(rows.node, keys)
    return replace(rows, node=node, columns=columns, is_ordered=True, order=())


def sliced(rows: Rows, offset: int, length: int) -> Rows:
    """A negative offset counts from the end. Positions before the first row count as rows."""
    if offset < 0 and isinstance(rows.node, Scan):
        start = rows.most + offset
        offset, length = max(start, 0), max(length + min(start, 0), 0)
    most = min(length, rows.most)
    if offset >= 0:
        rows = rows.in_order()
        return replace(rows, node=Limit(rows.node, most, offset), most=most)
    rows = rows.numbered()
    backwards = Sort(rows.node, tuple(map(col, rows.order)), (True,))
    node = Limit(backwards, min(length, -offset), max(-offset - length, 0))
    return replace(rows, node=node, most=most)


def concatenated(inputs: Sequence[Rows], schema: Mapping[str, Any], keeps_order: bool) -> Rows:
    check_one_device(*inputs)
    parts = [_computed(each.in_order() if keeps_order else each, schema) for each in inputs]
    types = [schemas.types(part) for part in parts]
    if unlike := [name for name in schema if len({each[name] for each in types}) > 1]:
        casts = {name: _as_polars_holds(name, schema[name]) for name in unlike}
        parts = [Project(part, {n: casts.get(n, col(n)) for n in schema}) for part in parts]
    # Pairs of pairs copy each row fewer times than a chain would.
    while len(parts) > 1:
        pairs = [Union(*parts[start : start + 2]) for start in range(0, len(parts) - 1, 2)]
        parts = [*pairs, *parts[2 * len(pairs) :]]
    schemas.signatures(parts[0])  # This refuses categories that differ.
    columns = {
        name: Value(col(name), dtype, Level.ROW, hull(*(each.columns[name] for each in inputs)))
        for name, dtype in schema.items()
    }
    most = bounded(sum(each.most for each in inputs), *inputs)
    return Rows(parts[0], columns, most, inputs[0].device, keeps_order)


def _computed(rows: Rows, names: Mapping[str, Any]) -> Node:
    return Project(rows.node, {name: rows.columns[name].typed() for name in names})


def _as_polars_holds(name: str, dtype: Any) -> Expr:
    if isinstance(dtype, pl.Enum | pl.Categorical):
        raise Declined(f"column {name!r} holds its categories in different ways")
    check_computable(dtype)
    return col(name).cast(arrow_type(dtype))
