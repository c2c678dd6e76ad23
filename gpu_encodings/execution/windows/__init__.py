"""Runs windows, and the aggregates that pick rows: quantiles, `min_by`, `first` and the like.

Nearly all of the work is ordinary passes over temporary columns (`workspace.py`), so every encoding
and both back ends have it. Start with `calls.py`. `arrangement.py` sorts the rows and finds their
partitions, `extents.py` aggregates over ranges of them, and `groups.py` over whole partitions.
`leaders.py` finds the few rows that may rank first, and `picks.py` runs the aggregates.
"""

from __future__ import annotations

from collections.abc import Iterator

from gpu_encodings.execution.windows.calls import is_by_group, window
from gpu_encodings.execution.windows.picks import aggregate
from gpu_encodings.plan.expressions import uses
from gpu_encodings.plan.logical.nodes import Aggregate, Window

__all__ = ["aggregate", "arranges_rows", "methods", "window"]


def arranges_rows(node: Window) -> bool:
    """Whether any of its calls needs each row's place in its partition."""
    return not all(is_by_group(node, call) for call in node.calls.values())


def methods(node: Window | Aggregate) -> Iterator[str]:
    """How a node is run, for `explain`."""
    if isinstance(node, Aggregate):
        if any(uses(expr, "quantile") for expr in node.expressions):
            yield "quantiles: each operand's row numbers are sorted by group and value"
        if any(uses(expr, "min_by", "max_by", "first", "last") for expr in node.expressions):
            yield "a group-by finds the rows that are wanted, and their values are then taken"
        return
    if node.top is not None:
        yield "top ranks: a group-by sets each partition's threshold, and rows past it are dropped"
    if any(is_by_group(node, call) for call in node.calls.values()):
        yield "whole partitions: a group-by, whose totals each row looks up"
    if arranges_rows(node) and (node.partition_by or node.order_by):
        yield "row numbers are sorted by the keys, and results are put back in the rows' order"
