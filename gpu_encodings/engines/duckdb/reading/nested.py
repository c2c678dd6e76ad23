"""Takes apart the lists and tuples that a query writes out, since kernels compute on neither."""

from __future__ import annotations

from gpu_encodings.engines.duckdb.reading.constants import type_tree
from gpu_encodings.engines.duckdb.reading.trees import Tree, function_name, is_constant


def items(constant: Tree) -> list[Tree]:
    """The constants in a list. A null list has none."""
    kind = item_type(constant)
    return [_constant(value, kind) for value in _values_in(constant)]


def item_type(bound: Tree) -> Tree:
    kind: Tree = type_tree(bound)["type_info"]["child_type"]
    return kind


def fields(bound: Tree) -> list[Tree] | None:
    """The expressions in `(a, b)`. None for anything else, which may be null as a whole."""
    if type_tree(bound)["id"] != "TUPLE":
        return None
    kinds = [each["second"] for each in type_tree(bound)["type_info"].get("child_types", ())]
    if is_constant(bound):
        return list(map(_constant, _values_in(bound), kinds)) or None
    if function_name(bound) == "row":
        return bound.get("children") or None
    is_plain_cast = bound["type"] == "OPERATOR_CAST" and not bound["function_data"]["try_cast"]
    if not (is_plain_cast and (uncast := fields(bound["children"][0]))):
        return None
    return [
        field if type_tree(field) == kind else {**bound, "children": [field], "return_type": kind}
        for field, kind in zip(uncast, kinds, strict=True)
    ]


def _values_in(constant: Tree) -> list[Tree]:
    return list(constant["value"].get("value", {}).get("children", ()))


def _constant(value: Tree, kind: Tree) -> Tree:
    """The plan gives the types of the values within a constant only once, for the whole."""
    own = {**value, "type": kind}
    return {"expression_class": "BOUND_CONSTANT", "type": "VALUE_CONSTANT", "value": own}
