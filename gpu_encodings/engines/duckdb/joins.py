"""Where in a FROM clause a condition may be applied early."""

from __future__ import annotations

from collections.abc import Iterator

from gpu_encodings.engines.duckdb import trees
from gpu_encodings.engines.duckdb.trees import Declined, Tree

_PLAIN = ("REGULAR", "NATURAL", "CROSS")
# The sides whose rows may be dropped first: for a condition above the join, and for its own.
_ABOVE = {
    "INNER": ("left", "right"),
    "LEFT": ("left",),
    "RIGHT": ("right",),
    "SEMI": ("left",),
    "ANTI": ("left",),
}
_OWN = {
    "INNER": ("left", "right"),
    "LEFT": ("right",),
    "RIGHT": ("left",),
    "SEMI": ("left", "right"),
    "ANTI": ("right",),
}


def members(ref: Tree) -> Iterator[Tree]:
    """The joins and the relations of a FROM clause."""
    yield ref
    if ref["type"] == "JOIN":
        yield from members(ref["left"])
        yield from members(ref["right"])


def reach(ref: Tree, own: bool = False) -> Iterator[tuple[Tree, Declined | None]]:
    """The relations that a condition can name, each with the reason not to filter it, if any."""
    if ref["type"] != "JOIN":
        yield ref, Declined("rows are sampled first") if ref.get("sample") else None
        return
    if ref["alias"] and not own:
        return
    kind, how = ref["join_type"], ref["ref_type"]
    sides = (_OWN if own else _ABOVE).get(kind, ())
    if how not in _PLAIN:
        sides = ("left",) if how == "ASOF" and not own and "left" in sides else ()
    for side in ("left",) if kind in ("SEMI", "ANTI") and not own else ("left", "right"):
        reason = None
        if ref["sample"] and not own:
            reason = Declined("rows are sampled first")
        elif side not in sides:
            name = kind if how in _PLAIN else how
            reason = Declined(f"filtering this side first would change the {name} join")
        for relation, inner in reach(ref[side]):
            yield relation, inner or reason


def shared(ref: Tree, names: list[str]) -> set[str]:
    """Those of a table's names that USING or NATURAL may have merged with another's."""
    joins = [each for each in members(ref) if each["type"] == "JOIN"]
    if any(join["ref_type"] == "NATURAL" for join in joins):
        return set(map(trees.fold, names))
    return {trees.fold(name) for join in joins for name in join["using_columns"]}
