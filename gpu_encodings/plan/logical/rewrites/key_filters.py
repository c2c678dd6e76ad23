"""Moves a semi or anti join down to where its keys come from, as the filter that it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_encodings.plan.expressions import uses
from gpu_encodings.plan.logical.estimates import matches_per_key, size
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    JoinKind,
    Node,
    Project,
    Sort,
    Union,
)
from gpu_encodings.plan.logical.rewrites.sharing import is_one_pass, shared
from gpu_encodings.plan.logical.traversal import inputs_first, transform

# Each part of a union gets a probe of its own, and so perhaps a kernel.
_MOST_PARTS = 16


def push_semi_joins(root: Node) -> Node:
    return transform(root, _pushed)


def _pushed(node: Node) -> Node:
    if not (isinstance(node, Join) and node.kind in ("semi", "anti")):
        return node
    way = _way_down(node.left, node.left_keys, node.kind)
    # The largest table streams through all these joins in one pass, wherever this one stands. Left
    # on top, it can filter its own right side by the rows that the others have kept.
    is_fused = all(isinstance(parent, Filter | Project | Join) for parent, _ in way.path)
    is_largest = size(way.target).scanned >= size(node.left).scanned
    return node if is_fused and is_largest and not way.enters_union else pushed(node)


class _Way(NamedTuple):
    path: list[tuple[Node, int]]  # The nodes that a join can pass, each with the input to take.
    target: Node
    keys: tuple[str, ...]  # By the target's names for them.

    @property
    def enters_union(self) -> bool:
        if not (self.keys and isinstance(self.target, Union)):
            return False
        return sum(isinstance(each, Union) for each in inputs_first(self.target)) < _MOST_PARTS


def _way_down(node: Node, keys: tuple[str, ...], kind: JoinKind) -> _Way:
    path: list[tuple[Node, int]] = []
    while keys and (step := _step_down(node, keys)):
        if kind == "anti" and isinstance(node, Aggregate):
            break  # It usually keeps most rows, and there are fewer groups to ask about.
        side, keys = step
        path.append((node, side))
        node = node.inputs[side]
    return _Way(path, node, keys)


def spares_work(node: Node, keys: tuple[str, ...]) -> bool:
    """Whether a semi join on these keys would drop rows before they are grouped or written out."""
    way = _way_down(node, keys, "semi")
    return way.enters_union or any(
        isinstance(each, Aggregate) or _repeats_rows(each) for each, _ in way.path
    )


def _repeats_rows(node: Node) -> bool:
    if not (isinstance(node, Join) and node.kind in ("inner", "left")):
        return False
    return matches_per_key(node.right, node.right_keys) >= 2


def pushed(join: Join) -> Node:
    way = _way_down(join.left, join.left_keys, join.kind)
    result: Node = replace(join, left=way.target, left_keys=way.keys)
    if way.enters_union:
        each_part = replace(join, left=way.target, left_keys=way.keys, right=shared(join.right))
        result = way.target.over([pushed(replace(each_part, left=n)) for n in way.target.inputs])
    for parent, side in reversed(way.path):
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
