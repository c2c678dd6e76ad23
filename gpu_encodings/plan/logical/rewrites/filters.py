"""Moves filters down past other steps, and makes keys of equalities across a join.

Only a condition that cannot raise is moved, since lower down it meets rows that it would not have.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce

from gpu_encodings.plan.expressions import (
    Expr,
    all_of,
    col,
    column_name,
    conjuncts,
    identity,
    renamed,
    uses,
)
from gpu_encodings.plan.logical import joins
from gpu_encodings.plan.logical.joins import Key
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    Node,
    Project,
    Shared,
    Sort,
    Union,
    Window,
    filtered,
)
from gpu_encodings.plan.logical.rewrites.sharing import is_one_pass
from gpu_encodings.plan.logical.schemas import may_raise
from gpu_encodings.plan.logical.traversal import inputs_first


@dataclass
class _Placement:
    """Where the conditions that have reached a node go."""

    below: list[list[Expr]]  # For each of its inputs, in that one's names.
    above: list[Expr] = field(default_factory=list)
    # For a join:
    keys: list[Key] = field(default_factory=list)
    condition: list[Expr] = field(default_factory=list)


def push_filters(root: Node) -> Node:
    nodes = inputs_first(root)
    if all(is_one_pass(node) for node in nodes if isinstance(node, Filter | Join)):
        return root
    arriving: defaultdict[Node, list[Expr]] = defaultdict(list)
    placements: dict[Node, _Placement] = {}
    for node in reversed(nodes):
        placement = placements[node] = _place(node, arriving[node])
        for side, each in enumerate(node.inputs):
            # These may have other readers. A single pass fuses with a filter above it anyway.
            if not (isinstance(each, Shared) or is_one_pass(each)):
                arriving[each], placement.below[side] = placement.below[side], []
    done: dict[Node, Node] = {}
    for node in nodes:
        placement = placements[node]
        inputs = list(map(filtered, [done[each] for each in node.inputs], placement.below))
        done[node] = filtered(_rebuilt(node, inputs, placement), placement.above)
    return done[root]


def _place(node: Node, arriving: list[Expr]) -> _Placement:
    match node:
        case Filter() if not is_one_pass(node):
            placement = _Placement([[]])
            for term in conjuncts(node.predicate):
                (placement.above if may_raise(term, node) else placement.below[0]).append(term)
            placement.below[0] += arriving
            return placement
        case Project() | Aggregate() | Window():
            return _through(node, arriving)
        case Join():
            assert node.payload is None, "a plan whose joins are pruned cannot be rewritten again"
            return _around(node, arriving)
        case Union():
            return _Placement([arriving, list(arriving)])
    if type(node) is Sort:
        return _Placement([arriving])
    return _Placement([[] for _ in node.inputs], arriving)


def _through(node: Project | Aggregate | Window, arriving: list[Expr]) -> _Placement:
    placement, sources = _Placement([[]]), node.repeated
    is_grouped = not isinstance(node, Project)
    unchanged = {name for name, source in sources.items() if name == source}
    for term in arriving:
        # One group holds both 0.0 and -0.0, which a division tells apart.
        if not term._columns or (is_grouped and uses(term, "/")):
            placement.above.append(term)
        elif term._columns <= unchanged:
            placement.below[0].append(term)
        elif term._columns <= sources.keys():
            placement.below[0].append(renamed(term, sources))
        else:
            placement.above.append(term)
    return placement


def _around(join: Join, arriving: list[Expr]) -> _Placement:
    placement = _Placement([[], []])
    left, right = frozenset(join.left.names), frozenset(join.right.names)
    own = [] if join.condition is None else list(conjuncts(join.condition))
    if join.kind == "inner":
        for term in own + arriving:
            if may_raise(term, join):
                placement.above.append(term)
            elif term._columns <= left or term._columns <= right:
                placement.below[not term._columns <= left].append(term)
            elif key := _as_key(term, left):
                placement.keys.append(key)
            else:
                placement.above.append(term)
                placement.below[0] += _implied(term, left)
                placement.below[1] += _implied(term, right)
                of_both = _implied(term, left | right)
                placement.keys += filter(None, (_as_key(each, left) for each in of_both))
        return placement
    for term in arriving:
        is_of_left = join.kind != "full" and term._columns <= left
        (placement.below[0] if is_of_left else placement.above).append(term)
    for term in own:
        if join.kind != "full" and term._columns <= right and not may_raise(term, join.right):
            placement.below[1].append(term)
        elif key := _as_key(term, left):
            placement.keys.append(key)
        else:
            placement.condition.append(term)
    return placement


def _as_key(term: Expr, left: frozenset[str]) -> Key | None:
    """The key that a term is, if it equates a column of each side."""
    if term._op != "==":
        return None
    a, b = map(column_name, term._args)
    if a is None or b is None or (a in left) == (b in left):
        return None
    return Key(col(a), col(b)) if a in left else Key(col(b), col(a))


def _implied(term: Expr, side: frozenset[str]) -> Iterator[Expr]:
    """What `(a & x) | (b & y)` says of the side that has `a` and `b`, which is `a | b`.

    A condition that every alternative has comes on its own, where an encoding can answer it.
    """
    alternatives = [
        {identity(each): each for each in conjuncts(alternative) if each._columns <= side}
        for alternative in conjuncts(term, "|")
    ]
    common = set(alternatives[0]).intersection(*alternatives[1:])
    yield from (each for key, each in alternatives[0].items() if key in common)
    rests = [[each for key, each in own.items() if key not in common] for own in alternatives]
    if all(rests):
        yield reduce(operator.or_, map(all_of, rests))


def _rebuilt(node: Node, inputs: list[Node], placement: _Placement) -> Node:
    if isinstance(node, Filter) and not is_one_pass(node):
        return inputs[0]
    if not isinstance(node, Join):
        return node.over(inputs)
    left, right = inputs
    condition = all_of(placement.condition) if placement.condition else None
    if placement.keys:
        old = map(Key, map(col, node.left_keys), map(col, node.right_keys), node.null_safe)
        return joins.join(left, right, node.kind, [*old, *placement.keys], condition, node.mark)
    return replace(node, left=left, right=right, condition=condition)
