"""Counts a join's matches before the join, where an aggregate above it only counts them.

`a left join b, count(b.x) by a.k` would list b's rows by key and then write out every pair.
Grouping b by its keys first leaves one row for each, and the aggregate adds up their counts.
"""

from __future__ import annotations

from dataclasses import replace

from gpu_encodings.plan.expressions import AGGREGATES, Expr, col, renamed, rewritten, row_count
from gpu_encodings.plan.logical import estimates
from gpu_encodings.plan.logical.nodes import Aggregate, Join, Node, Project, unused_name
from gpu_encodings.plan.logical.traversal import transform

# With fewer matches for each key than this, grouping them saves too little.
_LEAST_MATCHES = 2


def count_before_joins(root: Node) -> Node:
    return transform(root, lambda node: _counted(node) if isinstance(node, Aggregate) else node)


def _counted(aggregate: Aggregate) -> Node:
    join, sources = aggregate.input, {name: name for name in aggregate.input.names}
    while isinstance(join, Project) and len(repeated := join.repeated) == len(join.names):
        join, sources = join.input, {name: repeated[old] for name, old in sources.items()}
    if not (isinstance(join, Join) and join.kind == "left" and join.right_keys):
        return aggregate
    if estimates.matches_per_key(join.right, join.right_keys) < _LEAST_MATCHES:
        return aggregate
    keys = {name: renamed(expr, sources) for name, expr in aggregate.keys.items()}
    if not all(expr._columns <= set(join.left.names) for expr in keys.values()):
        return aggregate

    counts: dict[str, Expr] = {}
    others: list[Expr] = []

    def add_up(node: Expr) -> Expr:
        if node._op not in AGGREGATES:
            return node
        is_count = node._op == "count" and node._args[0]._op == "column"
        if not (node._op == "len" or (is_count and node._columns <= set(join.right.names))):
            others.append(node)
        name = unused_name("matches", [*join.names, *counts])
        counts[name] = node if is_count else row_count()
        # A left row without a match is one row of nulls.
        return col(name).fill_null(0 if is_count else 1).sum().fill_null(0)

    totals = {n: rewritten(renamed(e, sources), add_up) for n, e in aggregate.aggregates.items()}
    if others:
        return aggregate
    grouped = Aggregate(join.right, {name: col(name) for name in join.right_keys}, counts)
    return Aggregate(replace(join, right=grouped), keys, totals)
