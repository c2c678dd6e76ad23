"""Translates one step of Polars' plan, over the rows of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpu_encodings.engines.polars.expressions.values import Declined, Level
from gpu_encodings.engines.polars.reading.plans import PROJECTIONS, Step
from gpu_encodings.engines.polars.reading.terms import Term, last_word
from gpu_encodings.engines.polars.steps import grouping, joins, ordering, reshaping
from gpu_encodings.engines.polars.steps.rows import Rows
from gpu_encodings.engines.polars.steps.windows import beside_rows, is_per_row


def translate(step: Step, inputs: Sequence[Rows]) -> Rows:
    view = step.view
    if step.kind != "Slice" and any(each.struct is not None for each in inputs):
        if step.is_call_of("unnest") and step.schema == inputs[0].schema:
            return replace(inputs[0], struct=None)
        raise Declined("nothing is computed on a Struct: unnest it first")
    match step.kind:
        case "PythonScan":
            return _scan(step)
        case "SimpleProjection":
            return inputs[0].project(step.schema)
        case "Filter":
            ((_, predicate),) = step.read([view.predicate])
            rows, (predicate,) = beside_rows(inputs[0], [_whole(predicate, inputs[0])])
            return replace(rows.filter(predicate), columns=inputs[0].columns)
        case kind if kind in PROJECTIONS:
            return _projection(step, inputs[0])
        case "GroupBy":
            return _group_by(step, inputs[0])
        case "Distinct":
            keep, subset, keeps_order, part = view.options
            return _part(grouping.distinct(inputs[0], subset, keep, keeps_order), part)
        case "Sort":
            is_stable, nulls_last, descending = view.sort_options
            by = [term for _, term in step.read(view.by_column)]
            rows = ordering.sort(inputs[0], by, descending, nulls_last, is_stable)
            return _part(rows, view.slice)
        case "Slice":
            return ordering.sliced(inputs[0], view.offset, view.len)
        case "Union":
            rows = ordering.concatenated(inputs, step.schema, view.maintain_order)
            return _part(rows, view.slice)
        case "Join":
            return _join(step, *inputs)
        case "MapFunction" if step.exploded:
            return _exploded(step, step.exploded, inputs[0])
        case "MapFunction":
            return reshaping.mapped(inputs[0], view.function, step.schema)
    raise Declined("it is not supported")


def _part(rows: Rows, part: Sequence[int] | None) -> Rows:
    """Polars folds a slice into the step beneath it."""
    return rows if part is None else ordering.sliced(rows, part[0], part[1])


def _whole(term: Term, rows: Rows) -> Term:
    """With the aggregates that Polars took out of it put back."""
    if not rows.shared:
        return term
    return term.replaced(lambda t: rows.shared.get(t.options[0]) if t.name == "Column" else None)


def _scan(step: Step) -> Rows:
    if step.source is None:
        raise Declined("it is no table from scan")
    _, names, _, predicate, n_rows = step.view.options
    rows = _part(step.source.rows, None if n_rows is None else (0, n_rows))
    if predicate is not None:
        rows = rows.filter(step.reader.read(predicate[1], step.number))
    return rows if names is None else rows.project(step.schema)


def _projection(step: Step, rows: Rows) -> Rows:
    terms = {name: _whole(term, rows) for name, term in step.terms.items()}
    if step.kind == "HStack" and not step.view.should_broadcast:
        # These are common subexpressions of the next step, which knows what to aggregate by.
        shared = {name: term for name, term in terms.items() if term.has_aggregate}
        values = {name: rows.value(term) for name, term in terms.items() if name not in shared}
        return replace(rows, columns={**rows.columns, **values}, shared={**rows.shared, **shared})
    if step.kind != "HStack" and len(terms) == 1:
        ((name, term),) = terms.items()
        if term.name == "value_counts":
            return reshaping.value_counts(rows, name, term)
        if reshaping.is_selection(term):
            return reshaping.selected(rows, name, term)
    if step.kind != "HStack" and not any(is_per_row(t, rows) for t in terms.values()):
        if not any(term.has_aggregate for term in terms.values()):
            raise Declined("it selects only literals")
        return grouping.aggregate(rows, {}, terms)
    joined, per_row = beside_rows(rows, list(terms.values()))
    values = {
        name: replace(joined.value(term), level=Level.ROW)
        for name, term in zip(terms, per_row, strict=True)
    }
    if step.kind == "HStack":
        return replace(joined, columns={**rows.columns, **values})
    return replace(joined, columns=values, shared={})


def _keys(step: Step, rows: Rows) -> dict[str, Term]:
    """Those of a group-by."""
    view = step.view
    if view.options.dynamic or view.options.rolling or view.apply:
        raise Declined("windows of time and map_groups are not supported")
    keys = {name: _whole(term, rows) for name, term in step.read(view.keys)}
    if not any(is_per_row(key, rows) for key in keys.values()):
        raise Declined("no key is a value of each row")
    return keys


def _group_by(step: Step, rows: Rows) -> Rows:
    view, keys = step.view, _keys(step, rows)
    totals = {name: _whole(term, rows) for name, term in step.read(view.aggs)}
    return _part(grouping.aggregate(rows, keys, totals, view.maintain_order), view.options.slice)


def _exploded(step: Step, group_by: Step, rows: Rows) -> Rows:
    view, keys = group_by.view, _keys(group_by, rows)
    lists = dict(group_by.read(view.aggs))
    if view.options.slice or rows.shared or set(step.view.function[1]) != set(lists):
        raise Declined("explode is supported only in the head or tail of each group")
    return reshaping.ends_of_groups(rows, keys, lists).project(step.schema)


def _join(step: Step, left: Rows, right: Rows) -> Rows:
    view = step.view
    kind, nulls_equal, part, suffix, coalesces, maintain_order = view.options
    how, *details = (kind,) if isinstance(kind, str) else kind
    inequalities = [last_word(each) for each in details if type(each).__name__ == "Operator"]
    is_known = details in ([], ["cross_and_filter"]) or kind == ("Inner", "fused_predicate")
    if not (is_known or inequalities):
        raise Declined(f"{how} joins of this kind are not supported")
    predicate = view.predicate and step.reader.read(view.predicate.node, step.number)
    options = joins.Options(
        how=how,
        left_on=step.read(view.left_on, 0),
        right_on=step.read(view.right_on, 1),
        inequalities=inequalities,
        predicate=predicate,
        nulls_equal=nulls_equal,
        suffix=suffix,
        coalesces=coalesces,
        maintain_order=maintain_order,
    )
    rows = joins.join(left, right, options)
    if rows.schema != step.schema:
        raise Declined(f"Polars gives it the columns {step.schema}, and not {rows.schema}")
    return _part(rows.project(step.schema), part)
