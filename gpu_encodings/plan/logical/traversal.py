"""Walks plans without recursion, since one may be thousands of nodes deep."""

from __future__ import annotations

from collections.abc import Callable

from gpu_encodings.plan.logical.nodes import Node, Scan


def spine(plan: Node) -> list[Node]:
    """The nodes from the scan that streams up to the root. A join is followed to its left."""
    nodes = [plan]
    while inputs := nodes[-1].inputs:
        nodes.append(inputs[0])
    return nodes[::-1]


def inputs_first(root: Node, is_done: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node once, each after its inputs. One that `is_done` is left out, with its inputs."""
    listed: dict[Node, None] = {}
    pending = [(root, False)]
    while pending:
        node, is_expanded = pending.pop()
        if is_expanded:
            listed[node] = None
        elif node not in listed and not (is_done and is_done(node)):
            pending.append((node, True))
            for each in node.inputs:
                pending.append((each, False))
    return list(listed)


def transform(root: Node, rewrite: Callable[[Node], Node]) -> Node:
    """Rewrites each node once its inputs have been. A node with several readers stays one node."""
    done: dict[Node, Node] = {}
    for node in inputs_first(root):
        done[node] = rewrite(node.over([done[each] for each in node.inputs]))
    return done[root]


def remembered(root: Node, key: str, work_out: Callable[[Node], object]) -> None:
    """Fills in `memo[key]` of every node that lacks it, so that each finds that of its inputs."""
    if key not in root.memo:
        for node in inputs_first(root, lambda each: key in each.memo):
            node.memo[key] = work_out(node)


def scans(root: Node) -> list[Scan]:
    return [node for node in inputs_first(root) if isinstance(node, Scan)]
