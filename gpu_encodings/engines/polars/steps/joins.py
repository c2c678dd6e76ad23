"""Polars' joins, from ours: which rows match, which columns come out, and in what order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpu_encodings.engines.common import range_joins
from gpu_encodings.engines.polars.expressions.translator import compare
from gpu_encodings.engines.polars.expressions.values import Declined, Value, hull
from gpu_encodings.engines.polars.reading.terms import Term
from gpu_encodings.engines.polars.steps.rows import Rows, bounded, check_one_device
from gpu_encodings.plan.expressions import Expr, all_of, column_name, conjuncts
from gpu_encodings.plan.logical import joins, nodes
from gpu_encodings.plan.logical.joins import Key
from gpu_encodings.plan.logical.nodes import JoinKind, Node

_KINDS: dict[str, JoinKind] = {
    "Inner": "inner",
    "Cross": "inner",
    "IEJoin": "inner",
    "Left": "left",
    "Right": "left",  # With the sides exchanged.
    "Full": "full",
    "Semi": "semi",
    "Anti": "anti",
}


@dataclass(frozen=True)
class Options:
    how: str
    left_on: Sequence[tuple[str, Term]]  # Each with the name that Polars gives it.
    right_on: Sequence[tuple[str, Term]]
    inequalities: Sequence[str]  # How the keys compare, if not as equal.
    predicate: Term | None  # What else a pair must pass, over the joined columns.
    nulls_equal: bool
    suffix: str
    coalesces: bool
    maintain_order: str  # "none", or "left" and "right" joined by "_".


def join(left: Rows, right: Rows, options: Options) -> Rows:
    how = options.how
    if how not in _KINDS:
        raise Declined(f"{how} joins are not supported")
    check_one_device(left, right)
    if options.inequalities and range_joins.is_too_large(left.most, right.most):
        raise Declined(range_joins.REASON)
    is_membership = how in ("Semi", "Anti")
    ordered_by = [side for side in options.maintain_order.split("_") if side != "none"]
    if is_membership and ordered_by:
        ordered_by = ["left"]
    left = (left.numbered() if "left" in ordered_by else left.unordered()).apart_from()
    right = right.numbered() if "right" in ordered_by else right.unordered()
    right = right.apart_from(left.node.names)

    columns = _columns(left, right, options)
    keys, conditions = _matching(left, right, options, columns)
    if how == "Right":
        turned = [Key(key.right, key.left, key.null_safe) for key in keys]
        node = _joined(right.node, left.node, "left", turned, conditions)
    else:
        node = _joined(left.node, right.node, _KINDS[how], keys, conditions)

    unmatched = left.most * (how in ("Left", "Full")) + right.most * (how in ("Right", "Full"))
    most = left.most if is_membership else bounded(left.most * right.most + unmatched, left, right)
    order = tuple((left if side == "left" else right).order[0] for side in ordered_by)
    return Rows(
        node, left.columns if is_membership else columns, most, left.device, bool(order), order
    )


def _columns(left: Rows, right: Rows, options: Options) -> dict[str, Value]:
    """Keys that coalesce come once: from the right side of a right join, and else from the left."""
    columns, others = dict(left.columns), dict(right.columns)
    pairs = zip(options.left_on, options.right_on, strict=True) if options.coalesces else ()
    for (a, _), (b, _) in pairs:
        if options.how == "Right":
            columns.pop(a, None)
            continue
        others.pop(b, None)
        if options.how == "Full":
            x, y = left.columns[a], right.columns[b]
            columns[a] = Value(x.expr.fill_null(y.expr), x.dtype, bounds=hull(x, y))
    suffixed = {name + options.suffix * (name in columns): v for name, v in others.items()}
    return columns | suffixed


def _matching(
    left: Rows, right: Rows, options: Options, columns: Mapping[str, Value]
) -> tuple[list[Key], list[Expr]]:
    """The keys that must be equal, and the other conditions."""
    keys, conditions = [], []
    for index, ((_, a), (_, b)) in enumerate(zip(options.left_on, options.right_on, strict=True)):
        x, y = left.key(a), right.key(b)
        if options.inequalities:
            conditions.append(compare(options.inequalities[index], x, y))
        else:
            keys.append(Key(_bare(x), _bare(y), options.nulls_equal))
    if options.predicate is not None:
        found, reasons = replace(left, columns=columns).conditions(options.predicate)
        if reasons:
            raise Declined("; ".join(reasons))
        for condition in (each for expr in found for each in conjuncts(expr)):
            if key := _as_key(condition, frozenset(left.node.names)):
                keys.append(key)
            else:
                conditions.append(condition)
    return keys, conditions


def _bare(key: Value) -> Expr:
    return key.typed() if key.is_literal else key.compared


def _as_key(condition: Expr, left_names: frozenset[str]) -> Key | None:
    """Polars leaves even the equalities of an outer `join_where` to be tried on every pair."""
    if condition._op != "==" or any(column_name(arg) is None for arg in condition._args):
        return None
    a, b = condition._args
    if (a._columns <= left_names) == (b._columns <= left_names):
        return None
    return Key(a, b) if a._columns <= left_names else Key(b, a)


def _joined(
    left: Node, right: Node, kind: JoinKind, keys: Sequence[Key], conditions: Sequence[Expr]
) -> Node:
    if kind == "inner":
        return nodes.filtered(joins.join(left, right, kind, keys), conditions)
    return joins.join(left, right, kind, keys, all_of(conditions) if conditions else None)
