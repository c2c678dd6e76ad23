"""Chooses which side of each join streams and which is built into a table, and in what order.

Adjacent inner joins are taken apart into a block: its relations, the sets of columns that must be
equal, and its other conditions. `join_trees.py` then puts the block together again.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpu_encodings.plan.expressions import Expr, col, renamed
from gpu_encodings.plan.logical.estimates import size
from gpu_encodings.plan.logical.nodes import (
    MEMBERSHIP,
    Aggregate,
    Filter,
    Join,
    Node,
    Project,
    Shared,
    unused_name,
)
from gpu_encodings.plan.logical.rewrites.join_trees import Equality, assemble
from gpu_encodings.plan.logical.rewrites.key_filters import pushed, spares_work
from gpu_encodings.plan.logical.rewrites.sharing import shared
from gpu_encodings.plan.logical.traversal import inputs_first, spine


@dataclass(frozen=True)
class _Block:
    """No two of its relations have a column name in common."""

    relations: tuple[Node, ...]
    equalities: tuple[Equality, ...]
    conditions: tuple[Expr, ...]  # In the order in which they guard each other.
    visible: dict[str, str]  # The relations' name for each column of the result.


def order_joins(root: Node) -> Node:
    taken: set[str] = set()
    done: dict[Node, Node | _Block] = {}
    for node in inputs_first(root):
        inputs = [done[each] for each in node.inputs]
        first = inputs[0] if inputs else None
        if isinstance(node, Join) and node.kind == "inner":
            left, right = (_as_block(each, taken) for each in inputs)
            done[node] = _joined(node, left, right)
        elif isinstance(first, _Block) and isinstance(node, Filter):
            condition = renamed(node.predicate, first.visible)
            done[node] = replace(first, conditions=(*first.conditions, condition))
        elif isinstance(first, _Block) and isinstance(node, Project) and _only_renames(node):
            visible = {name: first.visible[old] for name, old in node.repeated.items()}
            done[node] = replace(first, visible=visible)
        else:
            new = node.over(list(map(_as_node, inputs)))
            done[node] = _with_reduced_build(new) if isinstance(new, Join) else new
    return _as_node(done[root])


def _only_renames(node: Project) -> bool:
    return len(node.repeated) == len(node.names)


def _as_block(given: Node | _Block, taken: set[str]) -> _Block:
    if isinstance(given, _Block):
        return given
    visible = {}
    for name in given.names:
        visible[name] = unused_name(name, taken) if name in taken else name
        taken.add(visible[name])
    if tuple(visible.values()) != given.names:
        given = Project(given, {new: col(old) for old, new in visible.items()})
    return _Block((given,), (), (), visible)


def _joined(join: Join, left: _Block, right: _Block) -> _Block:
    keys = zip(join.left_keys, join.right_keys, join.null_safe, strict=True)
    equalities = [Equality(left.visible[a], right.visible[b], safe) for a, b, safe in keys]
    return _Block(
        left.relations + right.relations,
        (*left.equalities, *right.equalities, *equalities),
        left.conditions + right.conditions,
        left.visible | {name: right.visible[name] for name in join.right_names},
    )


def _as_node(given: Node | _Block) -> Node:
    if isinstance(given, Node):
        return given
    return assemble(given.relations, given.equalities, given.conditions, given.visible)


def _with_reduced_build(join: Join) -> Node:
    """Other joins cannot exchange their sides, but a small left side can filter a large right one.

    A bitmap of a table's keys costs no more than that filter would, so it is built as it is.
    """
    left, right = size(join.left), size(join.right)
    is_sparing = spares_work(join.right, join.right_keys)
    is_cheap = join.kind in MEMBERSHIP and not (is_sparing or Aggregate in join.right.kinds)
    reached = right.scanned if is_sparing else right.streamed
    if is_cheap or not join.left_keys or left.rows * 2 > reached:
        return join
    if not left.is_filtered and left.rows * 64 > reached:
        return join  # It probably has every key.
    if isinstance(join.right, Aggregate) and join.right.input in spine(join.left):
        return join  # The groups are those of the left side's own rows.
    if isinstance(join.left, Shared) and join.left_keys == (join.left.number,):
        return join  # So are the pairs that passed a condition.
    keys = shared(join.left)
    reducer = Join(join.right, keys, "semi", join.right_keys, join.left_keys, join.null_safe)
    return replace(join, left=keys, right=pushed(reducer))
