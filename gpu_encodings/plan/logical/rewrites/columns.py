"""Removes the columns that nothing reads, down to the scans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

from gpu_encodings.plan.expressions import Expr, row_count
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    Sort,
    Window,
    select,
)
from gpu_encodings.plan.logical.traversal import inputs_first


def prune_columns(root: Node) -> Node:
    nodes = inputs_first(root)
    wanted: defaultdict[Node, set[str]] = defaultdict(set, {root: set(root.names)})
    asked: dict[Node, list[set[str]]] = {}
    for node in reversed(nodes):
        asked[node] = _asked_of_inputs(node, wanted[node])
        for each, names in zip(node.inputs, asked[node], strict=True):
            wanted[each] |= names
    done: dict[Node, Node] = {}
    for node in nodes:
        inputs = [done[each] for each in node.inputs]
        done[node] = _pruned(node, wanted[node], inputs, asked[node])
    return select(done[root], root.names)


def _read_by(exprs: Iterable[Expr]) -> set[str]:
    return set[str]().union(*[expr._columns for expr in exprs])


def _among(columns: Mapping[str, Expr], wanted: Set[str]) -> dict[str, Expr]:
    return {name: expr for name, expr in columns.items() if name in wanted}


def _with_calls(node: Window, wanted: Set[str]) -> Window:
    calls = {name: call for name, call in node.calls.items() if name in wanted}
    return node if len(calls) == len(node.calls) else replace(node, calls=calls)


def _asked_of_inputs(node: Node, wanted: set[str]) -> list[set[str]]:
    match node:
        case Filter():
            return [wanted | node.predicate._columns]
        case Project():
            return [_read_by(_among(node.columns, wanted).values())]
        case Aggregate():
            return [_read_by([*node.keys.values(), *_among(node.aggregates, wanted).values()])]
        case Sort():
            return [wanted | _read_by(node.by)]
        case Window():
            own = _read_by(_with_calls(node, wanted).expressions) if wanted & {*node.calls} else ()
            return [wanted.intersection(node.input.names).union(own)]
        case Join():
            return [
                wanted.intersection(node.left.names).union(node.left_keys),
                wanted.intersection(node.right_names).union(node.right_keys),
            ]
    return [wanted.intersection(each.names) for each in node.inputs]


def _pruned(node: Node, wanted: Set[str], inputs: Sequence[Node], asked: list[set[str]]) -> Node:
    match node:
        case Scan():
            columns = tuple([name for name in node.columns if name in wanted])
            return node if columns == node.columns else replace(node, columns=columns)
        case Project() if len(wanted) < len(node.names):
            return Project(inputs[0], _among(node.columns, wanted))
        case Aggregate() if not wanted >= node.aggregates.keys():
            aggregates = _among(node.aggregates, wanted)
            if not aggregates and not node.keys:
                aggregates = {node.names[0]: row_count()}
            return Aggregate(inputs[0], node.keys, aggregates)
        case Filter() | Project() | Aggregate():
            return node.over(inputs)
        case Join():
            payload = tuple(name for name in node.right_names if name in wanted)
            return replace(node, left=inputs[0], right=inputs[1], payload=payload)
    # The rest write out all that reaches them, which may include a column that a filter read.
    narrowed = [
        select(new, [name for name in old.names if name in names])
        for old, new, names in zip(node.inputs, inputs, asked, strict=True)
    ]
    if isinstance(node, Window):
        node = _with_calls(node, wanted)
        return node.over(narrowed) if node.calls else narrowed[0]
    return node.over(narrowed)
