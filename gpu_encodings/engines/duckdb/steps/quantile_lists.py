"""`quantile_cont(x, [0.25, 0.75])`: kernels find each quantile, and DuckDB makes the list."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from gpu_encodings.engines.duckdb.expressions.terms import Column, Late
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.trees import Tree


def is_list(call: Tree) -> bool:
    has_quantiles = trees.function_name(call).startswith("quantile")
    if not (has_quantiles and call["return_type"]["id"] == "LIST"):
        return False
    # The one quantile of a column of lists is a list too.
    return bool(call["children"][-1].get("value", {}).get("type", {}).get("id") == "LIST")


def apart(call: Tree) -> list[Tree]:
    """A call for each quantile of a list, or else the call itself."""
    if not is_list(call):
        return [call]
    given, kind = call["function_data"], call["return_type"]["type_info"]["child_type"]
    if not given["quantiles"]:
        raise trees.Declined("an empty list of quantiles has no kernel")
    one = {**call, "return_type": kind, "children": call["children"][:1]}
    return [{**one, "function_data": {**given, "quantiles": [q]}} for q in given["quantiles"]]


def together(calls: Sequence[Tree], columns: Sequence[Column], keys: int) -> tuple[Column, ...]:
    """`columns` are so many keys, then the results of the calls taken apart, and perhaps more."""
    rest = iter(columns)
    found = list(islice(rest, keys))
    for call in calls:
        parts = tuple(islice(rest, len(apart(call))))
        found.append(_listed(call["return_type"], parts) if is_list(call) else parts[0])
    return *found, *rest


def _listed(kind: Tree, parts: tuple[Column, ...]) -> Late:
    """Of no values, the list itself is null."""
    members = [trees.reference(at, kind["type_info"]["child_type"]) for at in range(len(parts))]
    has_values = {
        "expression_class": "BOUND_OPERATOR",
        "type": "OPERATOR_IS_NOT_NULL",
        "children": members[:1],
    }
    listed = {
        "expression_class": "BOUND_FUNCTION",
        "type": "BOUND_FUNCTION",
        "qname": {"path": ["list_value"]},
        "return_type": kind,
        "children": members,
    }
    null = {
        "expression_class": "BOUND_CONSTANT",
        "type": "VALUE_CONSTANT",
        "value": {"type": kind, "is_null": True},
    }
    either = {
        "expression_class": "BOUND_CASE",
        "type": "CASE_EXPR",
        "return_type": kind,
        "case_checks": [{"when_expr": has_values, "then_expr": listed}],
        "else_expr": null,
    }
    return Late(either, parts, "kernels do not make lists")
