"""Nulls that equal each other, and nulls that are sorted first."""

from __future__ import annotations

from collections.abc import Iterable

from gpu_encodings.plan.expressions import Expr
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Node, Project, Sort
from gpu_encodings.plan.windows import SortKey


def may_be_null(node: Node, value: Expr) -> bool:
    if value._op != "column":
        return schemas.signature(Project(node, {"value": value}), "value").nullable
    return schemas.signature(node, value._detail).nullable


def is_same(a: Expr, b: Expr) -> Expr:
    """As `==`, but a null equals a null and nothing else."""
    return (a == b).fill_null(a.is_null() & b.is_null())


def sort(node: Node, keys: Iterable[SortKey]) -> Sort:
    """Our sort puts nulls last, so it takes one more key to put them first."""
    by, descending = [], []
    for key in keys:
        if key.nulls_first and may_be_null(node, key.expr):
            by.append(key.expr.is_null())
            descending.append(True)
        by.append(key.expr)
        descending.append(key.descending)
    return Sort(node, tuple(by), tuple(descending))
