"""A plan as a list of steps without its table, to keep or to send, and to run on another table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from gpu_encodings.plan.logical.nodes import Node, Scan, Stored, select
from gpu_encodings.plan.logical.traversal import spine


def placeholder(names: Sequence[str]) -> Node:
    """Stands for rows that have these columns."""
    return Scan(cast(Stored, None), tuple(names))


def detached(plan: Node) -> tuple[Node, ...]:
    """Each node over a placeholder. The list is flat, so pickling it needs no deep recursion."""
    return tuple(
        node.over([placeholder(node.inputs[0].names), *node.inputs[1:]]) for node in spine(plan)[1:]
    )


def attached(steps: Sequence[Node], source: Node) -> Node:
    for step in steps:
        first, *others = step.inputs
        source = step.over([select(source, first.names), *others])
    return source
