"""Steps that are other steps in disguise, such as unpivots, and selects that drop rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from gpu_encodings.engines.polars.expressions.values import Declined, Level, Value, limits, within
from gpu_encodings.engines.polars.reading.terms import Misfit, Term, column
from gpu_encodings.engines.polars.steps import grouping, ordering
from gpu_encodings.engines.polars.steps.rows import Rows
from gpu_encodings.engines.polars.steps.windows import beside_rows, is_per_row
from gpu_encodings.plan.logical.windows import Windows
from gpu_encodings.plan.windows import Call, SortKey

# Each gives other rows than those of its first operand.
_SELECTIONS = ("unique", "drop_nulls", "Filter", "Sort")


def mapped(rows: Rows, function: Sequence[Any], schema: Mapping[str, Any]) -> Rows:
    """What Polars' plan calls a `MapFunction`."""
    match function:
        case "hint_sorted", _:
            return rows
        case "row_index", name, offset:
            return _indexed(rows.in_order(), name, offset or 0, schema[name])
        case "unpivot", index, [_, *_] as sources, variable, value:
            parts = [_melted(rows, index, each, variable, value, schema) for each in sources]
            return ordering.concatenated(parts, schema, keeps_order=True)
    raise Declined(f"{function[0]} is not supported")


def _indexed(rows: Rows, name: str, offset: int, dtype: Any) -> Rows:
    bounds = offset, offset + rows.most
    if not within(bounds, limits(dtype)):
        raise Declined(f"an index of {rows.most:,} rows from {offset:,} may not fit {dtype}")
    windows = Windows(rows.node)
    number = windows.add(name, Call("row_number"), (), ())
    index = Value(number + (offset - 1), dtype, Level.ROW, bounds)
    return replace(rows, node=windows.node(), columns={name: index, **rows.columns})


def _melted(
    rows: Rows,
    index: Sequence[str],
    source: str,
    variable: str,
    value: str,
    schema: Mapping[str, Any],
) -> Rows:
    """The rows that an unpivot makes of one column."""
    given = column(source, rows.columns[source].dtype)
    if given.dtype != schema[value]:
        given = Term("Cast", schema[value], (given,), (Misfit.RAISES,))
    terms = {variable: Term("Literal", pl.String(), (), (source,)), value: given}
    columns = {name: rows.columns[name] for name in index}
    return replace(rows, columns=columns | {name: rows.value(t) for name, t in terms.items()})


def value_counts(rows: Rows, struct: str, term: Term) -> Rows:
    """A select of only this column."""
    schema = term.dtype.to_schema()
    name, total = schema
    is_sorted, _, _, is_share = term.options
    rows, (value,) = _per_row(rows, term.args)
    length = Term("Len", pl.get_index_type(), is_aggregate=True)
    # Polars' sort leaves equal counts in the order of their first rows.
    rows = grouping.aggregate(rows, {name: value}, {total: length}, keeps_order=is_sorted)
    if is_sorted:
        rows = ordering.sort(rows, [column(total, length.dtype)], [True], [True], is_stable=True)
    rows = replace(rows, struct=struct)
    if not is_share:
        return rows
    windows, count = Windows(rows.node), rows.columns[total].typed()
    whole = windows.add(total, Call("aggregate", (count.sum(),)), (), ())
    share = Value(count / whole, schema[total])
    return replace(rows, node=windows.node(), columns={**rows.columns, total: share})


def ends_of_groups(rows: Rows, keys: Mapping[str, Term], lists: Mapping[str, Term]) -> Rows:
    """`group_by().head()` and `tail()`, for which Polars slices each column of each group."""
    parts = {_end_taken(term) for term in lists.values()}
    if len(parts) != 1 or (part := parts.pop()) is None:
        raise Declined("explode is supported only in the head or tail of each group")
    count, is_tail = part
    rows, per_row = beside_rows(rows, list(keys.values()))
    by = dict(zip(keys, map(rows.key, per_row), strict=True))
    if any(key.dtype.is_float() for key in by.values()):
        raise Declined("Polars gives all rows of a group its first key, even if that is -0.0")
    rows = rows.in_order()
    windows, partition = Windows(rows.node), [key.typed() for key in by.values()]
    # The rows of a group stay together and in order, with or without `maintain_order`.
    row = windows.add("row", Call("row_number"), (), ())
    first = windows.add("first row", Call("aggregate", (row.min(),)), partition, ())
    place = windows.add("place", Call("row_number"), partition, [SortKey(row, is_tail)])
    columns = by | {name: rows.value(term.args[0].args[0]) for name, term in lists.items()}
    rows = replace(rows, node=windows.node(), columns=columns, order=(first._detail, row._detail))
    return rows.where([place <= count])


def _end_taken(term: Term) -> tuple[int, bool] | None:
    """How many rows a list has of a column, and whether they are the last."""
    if term.name != "implode" or term.args[0].name != "Slice":
        return None
    source, *numbers = term.args[0].args
    if source.name != "Column" or any(each.name != "Literal" for each in numbers):
        return None
    offset, length = (each.options[0] for each in numbers)
    # A list of no rows would explode into a null.
    return (length, offset != 0) if length and offset in (0, -length) else None


def is_selection(term: Term) -> bool:
    return term.name in _SELECTIONS and bool(term.args)


def selected(rows: Rows, name: str, term: Term) -> Rows:
    """A select of only this column."""
    if not is_selection(term):
        rows, (term,) = _per_row(rows, [term])
        return replace(rows, columns={name: rows.value(term)}, shared={})
    source = term.args[0]
    if term.name == "Filter":
        rows, (source, test) = _per_row(rows, term.args)
        return replace(rows.filter(test), columns={name: rows.value(source)}, shared={})
    rows, own = selected(rows, name, source), column(name, term.dtype)
    if term.name == "unique":
        (keeps_order,) = term.options
        return grouping.distinct(rows, None, "first" if keeps_order else "any", keeps_order)
    if term.name == "drop_nulls":
        return rows.where([~rows.key(own).expr.is_null()])
    is_stable, nulls_last, descending = term.options
    return ordering.sort(rows, [own], [descending], [nulls_last], is_stable)


def _per_row(rows: Rows, terms: Sequence[Term]) -> tuple[Rows, list[Term]]:
    if not all(is_per_row(term, rows) for term in terms):
        raise Declined("rows are selected from an aggregate or a literal")
    return beside_rows(rows, terms)
