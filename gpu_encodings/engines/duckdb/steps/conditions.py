"""The conditions that pairs of rows must pass, and the join of two nodes on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from typing import TypeAlias

from gpu_encodings.engines.common import range_joins
from gpu_encodings.engines.common.nulls import is_same, may_be_null
from gpu_encodings.engines.duckdb.reading.trees import Declined
from gpu_encodings.plan.expressions import Expr, all_of
from gpu_encodings.plan.logical import estimates, joins, nodes
from gpu_encodings.plan.logical.joins import Key
from gpu_encodings.plan.logical.nodes import MEMBERSHIP, JoinKind, Node
from gpu_encodings.plan.logical.rewrites.extremes import comparison_across

# A `Key` says that two values are equal, whichever sides of a join they are from.
Condition: TypeAlias = Key | Expr


def read_by(condition: Condition) -> frozenset[str]:
    if isinstance(condition, Key):
        return condition.left._columns | condition.right._columns
    return condition._columns


def as_condition(test: Expr) -> Condition:
    return Key(*test._args[:2]) if test._op == "==" else test  # type: ignore[arg-type]


def as_test(condition: Condition) -> Expr:
    if not isinstance(condition, Key):
        return condition
    a, b, null_safe = condition
    return is_same(a, b) if null_safe else a == b


def as_key(condition: Condition, left: Set[str]) -> Key | None:
    """The equality with `left`'s value first, if it is between that side and another."""
    if isinstance(condition, Key):
        for a, b in ((condition.left, condition.right), (condition.right, condition.left)):
            if a._columns and b._columns and a._columns <= left and left.isdisjoint(b._columns):
                return Key(a, b, condition.null_safe)
    return None


def connect(
    left: Node, right: Node, kind: JoinKind, conditions: Iterable[Condition], mark: str = ""
) -> Node:
    keys, tests, left_names = [], [], frozenset(left.names)
    for condition in conditions:
        if (key := as_key(condition, left_names)) is None:
            tests.append(as_test(condition))
        else:
            is_needed = key.null_safe and may_be_null(left, key.left)
            keys.append(key._replace(null_safe=is_needed and may_be_null(right, key.right)))
    if not keys and kind not in MEMBERSHIP:  # For those, DuckDB too tries every pair.
        _refuse_large_range_join(left, right, tests)
    if kind == "inner":
        return nodes.filtered(joins.join(left, right, kind, keys), tests)
    return joins.join(left, right, kind, keys, all_of(tests) if tests else None, mark)


def _refuse_large_range_join(left: Node, right: Node, tests: Sequence[Expr]) -> None:
    is_range = any(test._op != "!=" and comparison_across(test, right) for test in tests)
    if is_range and range_joins.is_too_large(estimates.size(left).rows, estimates.size(right).rows):
        raise Declined(range_joins.REASON)
