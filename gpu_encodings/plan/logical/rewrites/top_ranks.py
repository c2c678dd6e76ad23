"""Tells a window when a filter wants only the first ranks of each partition.

The window then sorts only the rows that may have those. The filter stays, and drops the rest.
"""

from __future__ import annotations

from dataclasses import replace

from gpu_encodings.core.logical_types import Kind
from gpu_encodings.plan.expressions import Expr, column_name, conjuncts
from gpu_encodings.plan.logical.nodes import Filter, Node, Window, filtered
from gpu_encodings.plan.logical.traversal import transform
from gpu_encodings.plan.windows import RANK_METHODS

# For each comparison, the operands that may be a rank and the most that it can then be.
_LIMITS = {
    "<": [(0, 1)],
    "<=": [(0, 1)],
    ">": [(1, 0)],
    ">=": [(1, 0)],
    "==": [(0, 1), (1, 0)],
    "between": [(0, 2)],
}


def limit_ranks(root: Node) -> Node:
    return transform(root, _limited)


def _limited(node: Node) -> Node:
    predicates, below = list[Expr](), node
    while isinstance(below, Filter):
        predicates.insert(0, below.predicate)
        below = below.input
    if not (predicates and isinstance(below, Window) and below.order_by and below.top is None):
        return node
    # Ranks depend on no later row. Other calls may, and a rank is no bound on a dense one.
    names = {call.name for call in below.calls.values()}
    if not names.issubset(RANK_METHODS.values()):
        return node
    ranks = {
        n for n, c in below.calls.items() if c.name == "dense_rank" or "dense_rank" not in names
    }
    for term in conjuncts(predicates[-1]):
        for rank, most in _LIMITS.get(term._op, ()):
            if column_name(term._args[rank]) in ranks and _is_integer(term._args[most]):
                return filtered(replace(below, top=term._args[most]), predicates)
    return node


def _is_integer(expr: Expr) -> bool:
    kind = expr._detail.logical if expr._op == "literal" else None
    return kind is not None and kind.kind is Kind.INTEGER
