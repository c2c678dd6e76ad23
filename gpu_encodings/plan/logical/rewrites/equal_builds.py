"""Builds one table for joins whose right sides are the same rows of the same table.

Each part of a union or each subquery often filters a dimension in just the same way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, cast

from gpu_encodings.plan.expressions import Expr, col, identity, renamed
from gpu_encodings.plan.logical.nodes import Filter, Join, Node, Project, Scan, Shared, filtered
from gpu_encodings.plan.logical.traversal import inputs_first, spine


class _Selection(NamedTuple):
    """Some rows and columns of a table."""

    scan: Scan
    tests: tuple[Expr, ...]  # Over the table's own names.
    sources: dict[str, str]  # The table's name for each column.


def share_builds(root: Node) -> Node:
    """Columns have been pruned, so each join lists those that it wants of its right side."""
    nodes = inputs_first(root)
    joins = [node for node in nodes if isinstance(node, Join)]
    tables = [id(cast(Scan, spine(join.right)[0]).table) for join in joins]
    if len(set(tables)) == len(tables):
        return root
    alike: defaultdict[Hashable, dict[Join, _Selection]] = defaultdict(dict)
    for join, table in zip(joins, tables, strict=True):
        if found := _selection(join.right):
            keys = tuple(found.sources[key] for key in join.right_keys)
            alike[table, keys, join.null_safe, tuple(map(identity, found.tests))][join] = found
    common = {join: each for group in alike.values() for join, each in _merged(group).items()}
    done: dict[Node, Node] = {}
    for node in nodes:
        if isinstance(node, Join) and node in common:
            right, keys = common[node]
            done[node] = replace(node, left=done[node.left], right=right, right_keys=keys)
        else:
            done[node] = node.over([done[each] for each in node.inputs])
    return done[root]


def _selection(node: Node) -> _Selection | None:
    scan, *steps = spine(node)
    if type(scan) is not Scan:
        return None
    tests, sources = [], {name: name for name in scan.names}
    for step in steps:
        if isinstance(step, Filter):
            tests.append(renamed(step.predicate, sources))
        elif isinstance(step, Project) and len(repeated := step.repeated) == len(step.names):
            sources = {name: sources[old] for name, old in repeated.items()}
        elif not (isinstance(step, Shared) and step.number is None):
            return None
    return _Selection(scan, tuple(tests), sources)


def _merged(group: dict[Join, _Selection]) -> dict[Join, tuple[Node, tuple[str, ...]]]:
    """For each join, a right side that has the columns of them all, and its keys."""
    first, selection = next(iter(group.items()))
    sources = {key: selection.sources[key] for key in first.right_keys}
    for join, each in group.items():
        for name in join.right_names:
            if sources.setdefault(name, each.sources[name]) != each.sources[name]:
                return {}
    if all(join.right is first.right for join in group):
        return {}
    read = set(sources.values()).union(*(test._columns for test in selection.tests))
    columns = tuple(name for name in selection.scan.table.inputs.names if name in read)
    rows = filtered(replace(selection.scan, columns=columns), selection.tests)
    right = Project(rows, {name: col(source) for name, source in sources.items()})
    return dict.fromkeys(group, (right, first.right_keys))
