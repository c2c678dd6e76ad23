"""Makes joins, with keys that are columns of comparable types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpu_encodings.core.errors import InvalidTypeError
from gpu_encodings.core.logical_types import Logical
from gpu_encodings.plan.expressions import Expr, col, column_name
from gpu_encodings.plan.logical import nodes, schemas
from gpu_encodings.plan.logical.nodes import MEMBERSHIP, Join, JoinKind, Node


class Key(NamedTuple):
    left: Expr
    right: Expr
    null_safe: bool = False


def join(
    left: Node,
    right: Node,
    kind: JoinKind,
    keys: Sequence[Key],
    condition: Expr | None = None,
    mark: str = "",
) -> Node:
    """Keys match where `==` would be true. The sides must have no column name in common.

    A right join is a left join with its sides exchanged, and a cross join has no keys.
    """
    assert set(left.names).isdisjoint(right.names)
    names = *left.names, *([mark] if kind == "mark" else () if kind in MEMBERSHIP else right.names)
    taken = {*left.names, *right.names, mark}
    left, left_keys = _as_columns(left, [key.left for key in keys], taken)
    right, right_keys = _as_columns(right, [key.right for key in keys], taken)

    left_exprs, right_exprs = [], []
    for key, a, b in zip(keys, left_keys, right_keys, strict=True):
        kinds = key_types(left, right, key)
        left_exprs.append(_comparable(col(a), *kinds))
        right_exprs.append(_comparable(col(b), *reversed(kinds)))
    left, left_keys = _as_columns(left, left_exprs, taken)
    right, right_keys = _as_columns(right, right_exprs, taken)

    null_safe = tuple(key.null_safe for key in keys)
    joined = Join(left, right, kind, left_keys, right_keys, null_safe, condition, mark)
    return nodes.select(joined, names)


def _as_columns(node: Node, keys: Sequence[Expr], taken: set[str]) -> tuple[Node, tuple[str, ...]]:
    """The node with a column for each key that is not one already, and all those columns' names."""
    node.require_columns_of(keys)
    names, computed = [], {}
    for key in keys:
        name = column_name(key)
        if name is None:
            name = nodes.unused_name("key", taken)
            taken.add(name)
            computed[name] = key
        names.append(name)
    return nodes.with_columns(node, computed) if computed else node, tuple(names)


def key_types(left: Node, right: Node, key: Key) -> tuple[Logical, Logical]:
    """Refuses types that cannot be compared."""
    a, b = schemas.type_of(left, key.left), schemas.type_of(right, key.right)
    if not a.of_values.compares_with(b.of_values):
        raise InvalidTypeError(
            f"cannot join {key.left} of type {a} with {key.right} of type {b}: cast one of them"
        )
    return a, b


def is_alike(a: Logical, b: Logical) -> bool:
    """Whether equal values are stored as equal numbers or bytes."""
    return a is b or ((a.kind, a.unit) == (b.kind, b.unit) and not a.categories)


def _comparable(key: Expr, own: Logical, other: Logical) -> Expr:
    return key if is_alike(own, other) else Expr("comparable", (key,), other.of_values.arrow)
