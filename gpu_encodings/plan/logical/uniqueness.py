"""What is certain about which of a node's rows can be equal."""

from __future__ import annotations

from collections.abc import Set

from gpu_encodings.plan.logical.nodes import (
    MEMBERSHIP,
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    Sort,
)


def is_unique(node: Node, names: Set[str]) -> bool:
    """Whether no two rows can agree in all these columns, because a group-by made them."""
    while not isinstance(node, Aggregate):
        if isinstance(node, Project):
            names = {source for name, source in node.repeated.items() if name in names}
        elif not _only_drops_rows(node):
            return False
        node = node.inputs[0]
    return node.keys.keys() <= names


def _only_drops_rows(node: Node) -> bool:
    is_membership = isinstance(node, Join) and node.kind in MEMBERSHIP
    return is_membership or isinstance(node, Filter | Sort | Limit)
