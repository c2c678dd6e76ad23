"""`join` as users call it: its arguments, and which columns come out under which names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from gpu_encodings.api.verbs import MAX_KEYS, expressions
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.plan import arguments
from gpu_encodings.plan.expressions import Expr, col, renamed
from gpu_encodings.plan.inputs import RepeatedName, refuse_column
from gpu_encodings.plan.logical import joins
from gpu_encodings.plan.logical.joins import Key
from gpu_encodings.plan.logical.nodes import Join, JoinKind, Node, Project, unused_name
from gpu_encodings.plan.logical.traversal import inputs_first

Keys: TypeAlias = Expr | str | Sequence[Expr | str] | None

MAX_JOINS = 128
_KINDS: dict[str, JoinKind] = {
    "inner": "inner",
    "left": "left",
    "right": "left",  # With the sides exchanged.
    "full": "full",
    "semi": "semi",
    "anti": "anti",
    "cross": "inner",
}


def key_pairs(how: str, on: Keys, left_on: Keys, right_on: Keys, nulls_equal: bool) -> list[Key]:
    arguments.one_of("how", how, _KINDS)
    arguments.flag("nulls_equal", nulls_equal)
    given = [each is not None for each in (on, left_on, right_on)]
    if how == "cross":
        if any(given):
            raise InvalidValueError("a cross join takes no keys")
        return []
    if given not in ([True, False, False], [False, True, True]):
        raise InvalidValueError("a join takes either on, or both left_on and right_on")
    sides = (left_on, right_on) if on is None else (on, on)
    left, right = (expressions("join", [each], MAX_KEYS) for each in sides)
    if len(left) != len(right):
        raise InvalidValueError(f"left_on has {len(left)} keys, but right_on has {len(right)}")
    return [Key(a, b, nulls_equal) for a, b in zip(left, right, strict=True)]


def join(left: Node, right: Node, how: str, keys: Sequence[Key], suffix: str) -> Node:
    if not isinstance(suffix, str):
        raise InvalidTypeError(f"suffix must be a string, not {suffix!r}")
    if sum(isinstance(n, Join) for side in (left, right) for n in inputs_first(side)) >= MAX_JOINS:
        raise InvalidValueError(f"a query may have {MAX_JOINS} joins: collect() part of it first")
    for side in (left, right):
        if repeated := [name for name in side.names if isinstance(name, RepeatedName)]:
            refuse_column(side.names, str(repeated[0]))
    # A mistake is reported in the user's own names.
    for key in keys:
        left.require(key.left._columns)
        right.require(key.right._columns)
        joins.key_types(left, right, key)

    # Within the plan the two sides share no name.
    inner: dict[str, str] = {}
    taken = {*left.names, *right.names}
    for name in right.names:
        inner[name] = unused_name(name, taken) if name in left.names else name
        taken.add(inner[name])
    apart = Project(right, {new: col(old) for old, new in inner.items()})
    pairs = [key._replace(right=renamed(key.right, inner)) for key in keys]
    if how == "right":
        joined = joins.join(apart, left, "left", [Key(b, a, safe) for a, b, safe in pairs])
    else:
        joined = joins.join(left, apart, _KINDS[how], pairs)
    if how in ("semi", "anti"):
        return joined

    from_left, from_right = _kept_columns(left, right, how, keys)
    columns = {name: col(name) for name in from_left}
    for name in from_right:
        shown = name + suffix if name in from_left else name
        if shown in columns:
            raise InvalidValueError(
                f"the join would give two columns named {shown!r}: pass another suffix"
            )
        columns[shown] = col(inner[name])
    return Project(joined, columns)


def _kept_columns(
    left: Node, right: Node, how: str, keys: Sequence[Key]
) -> tuple[Sequence[str], Sequence[str]]:
    """As in Polars, keys that are all plain columns come once, from the side that is kept."""
    are_columns = all(key.left._op == key.right._op == "column" for key in keys)
    if how == "full" or not are_columns:
        return left.names, right.names
    if how == "right":
        dropped = {key.left._detail for key in keys}
        return [name for name in left.names if name not in dropped], right.names
    dropped = {key.right._detail for key in keys}
    return left.names, [name for name in right.names if name not in dropped]
