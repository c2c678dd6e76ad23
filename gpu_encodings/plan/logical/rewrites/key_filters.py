"""Moves a semi or anti join down to where its keys come from, as the filter that it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpu_encodings.plan.expressions import uses
from gpu_encodings.plan.logical.estimates import size
from gpu_encodings.plan.logical.nodes import Aggregate, Filter, Join, Node, Project, Sort
from gpu_encodings.plan.logical.rewrites.sharing import is_one_pass
from gpu_encodings.plan.logical.traversal import transform


def push_semi_joins(root: Node) -> Node:
    return transform(root, _pushed)


def _pushed(node: Node) -> Node:
    if not (isinstance(node, Join) and node.kind in ("semi", "anti")):
        return node
    path, target, _ = _way_down(node)
    # The largest table streams through all these joins in one pass, wherever this one stands. Left
    # on top, it can filter its own right side by the rows that the others have kept.
    is_fused = all(isinstance(parent, Filter | Project | Join) for parent, _ in path)
    return node if is_fused and size(target).scanned >= size(node.left).scanned else pushed(node)


def _way_down(join: Join) -> tuple[list[tuple[Node, int]], Node, tuple[str, ...]]:
    """The nodes that it can pass, each with the input to take, then the last input and its keys."""
    path: list[tuple[Node, int]] = []
    node, keys = join.left, join.left_keys
    while keys and (step := _step_down(node, keys)):
        side, keys = step
        path.append((node, side))
        node = node.inputs[side]
    return path, node, keys


def pushed(join: Join) -> Node:
    path, node, keys = _way_down(join)
    result: Node = replace(join, left=node, left_keys=keys)
    for parent, side in reversed(path):
        inputs = list(parent.inputs)
        inputs[side] = result
        result = parent.over(inputs)
    return result


def _step_down(node: Node, keys: Sequence[str]) -> tuple[int, tuple[str, ...]] | None:
    """The input that has all the keys, and its names for them, if its rows may be filtered."""
    if is_one_pass(node) or _needs_order(node):
        return None
    if isinstance(node, Filter) or type(node) is Sort:
        return 0, tuple(keys)
    if isinstance(node, Project | Aggregate):
        sources = node.repeated
        return (0, tuple(sources[key] for key in keys)) if sources.keys() >= set(keys) else None
    if isinstance(node, Join):
        sides = node.inputs if node.kind == "inner" else node.inputs[:1]
        for side, each in enumerate(sides):
            if set(keys) <= set(each.names):
                return side, tuple(keys)
    return None


def _needs_order(node: Node) -> bool:
    """Whether it reads the rows' positions, which a join beneath it would shuffle."""
    if isinstance(node, Aggregate):
        return node.picks or any(uses(expr, "position") for expr in node.aggregates.values())
    return isinstance(node, Project) and any(uses(e, "position") for e in node.columns.values())
