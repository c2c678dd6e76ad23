"""Brings the two sides of a join together, by what the right side's rows turn out to be.

The plan has been rewritten, so no join is full or has a condition. Each kind that remains gives its
answer for some left rows from all the right rows that could match them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpu_encodings.core.logical_types import Kind
from gpu_encodings.engines.dask.spreads import Layout, Mover, Part, Spread
from gpu_encodings.plan.expressions import col
from gpu_encodings.plan.hashing import share_of
from gpu_encodings.plan.logical import nodes, schemas
from gpu_encodings.plan.logical.estimates import size
from gpu_encodings.plan.logical.nodes import Join, Node, Project, unused_name

# A right side of up to this many bytes is sent to every worker.
BROADCAST_BYTES = 1 << 26
# So is one of up to this many, if its copies have fewer rows than the left side.
MOST_BROADCAST_BYTES = 1 << 30
# A bitmap has at least this many bits for each row, and so lets as few other keys in that many by.
_BITS_PER_ROW = 8
_MOST_BITMAP_ROWS = 1 << 27


def joined(node: Join, left: Spread, right: Spread, mover: Mover) -> Spread:
    if left.is_one and right.is_one:
        right = mover.gathered(right, site=left.parts[0].site)
    elif not _are_aligned(node, left, right):
        if not node.left_keys or _is_small(node, right, mover):
            everything = mover.broadcast(right)
            return left.then(lambda plan: over(node, plan, everything), _layout(node, left))
        left, right = _repartitioned(node, left, mover.kept(right), mover)
    pairs = zip(left.parts, right.parts, strict=True)
    parts = tuple(Part(over(node, a.plan, b.plan), a.site) for a, b in pairs)
    return Spread(parts, _layout(node, left))


def over(node: Join, left: Node, right: Node) -> Node:
    """The same join in a form that can be rewritten again.

    Once rewritten, its right side may have spare columns, even with the left side's names.
    """
    columns = {name: col(name) for name in node.right_names}
    keys = []
    for key in node.right_keys:
        is_free = key in columns or key not in (*left.names, node.mark)
        keys.append(key if is_free else unused_name(key, (*node.names, *node.right_keys, *columns)))
        columns[keys[-1]] = col(key)
    is_same = tuple(columns) == right.names and tuple(keys) == node.right_keys
    own = right if is_same else Project(right, columns)
    plain = replace(node, left=left, right=own, right_keys=tuple(keys), payload=None)
    return nodes.select(plain, node.names)


def _is_small(node: Join, right: Spread, mover: Mover) -> bool:
    is_cheaper = mover.rows(right) * len(mover.sites) <= size(node.left).rows
    nbytes = sum(each.nbytes for each in mover.outlines(right))
    return nbytes <= BROADCAST_BYTES or (is_cheaper and nbytes <= MOST_BROADCAST_BYTES)


def _are_aligned(node: Join, left: Spread, right: Spread) -> bool:
    """Whether rows that match are in the same part of each side already."""
    if not (left.layout and right.layout and left.layout.scheme is right.layout.scheme):
        return False
    found = left.layout.among(node.left_keys)
    return found is not None and found == right.layout.among(node.right_keys)


def _hashed_by(side: Spread, keys: Sequence[str]) -> list[int] | None:
    """The positions of those keys that it is repartitioned by already, if it is."""
    return side.layout.among(keys) if side.layout and side.layout.scheme is None else None


def _repartitioned(node: Join, left: Spread, right: Spread, mover: Mover) -> tuple[Spread, Spread]:
    if found := _hashed_by(left, node.left_keys):
        return left, mover.shuffled([col(node.right_keys[at]) for at in found], right)
    if node.kind in ("inner", "semi"):
        left = _within_bitmap(node, _within_bounds(node, left, right, mover), right, mover)
    if not (found := _hashed_by(right, node.right_keys)):
        found = list(range(len(node.right_keys)))
        right = mover.shuffled(list(map(col, node.right_keys)), right)
    return mover.shuffled([col(node.left_keys[at]) for at in found], left), right


def _within_bounds(node: Join, left: Spread, right: Spread, mover: Mover) -> Spread:
    outlines = [each for each in mover.outlines(right) if each.rows]
    tests = []
    for own, other, null_safe in zip(node.left_keys, node.right_keys, node.null_safe, strict=True):
        kind, _, (least, most), _ = schemas.signature(node.left, own)
        if kind.kind is Kind.INTEGER and outlines and not null_safe:
            bounds = [each.columns[right.names.index(other)][1] for each in outlines]
            low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
            if low > least or high < most:
                tests.append(col(own).between(low, high))
    return left.then(lambda plan: nodes.filtered(plan, tests)) if tests else left


def _within_bitmap(node: Join, left: Spread, right: Spread, mover: Mover) -> Spread:
    """Each worker is sent a bit's number for each right row, of which a semi join makes a bitmap.

    A right side that nothing has filtered probably has every key, so its bitmap would drop no row.
    """
    rows = mover.rows(right)
    is_worth_sending = rows <= min(size(node.left).streamed / len(mover.sites), _MOST_BITMAP_ROWS)
    if not (size(node.right).is_filtered and is_worth_sending):
        return left
    bits = 1 << (rows * _BITS_PER_ROW).bit_length()
    own, other = (unused_name(stem, left.names) for stem in ("bit", "right bit"))
    right_bit, left_bit = (share_of(map(col, k), bits) for k in (node.right_keys, node.left_keys))
    bitmap = mover.broadcast(right.then(lambda plan: Project(plan, {other: right_bit})))

    def sieved(plan: Node) -> Node:
        marked = nodes.with_columns(plan, {own: left_bit})
        return nodes.select(Join(marked, bitmap, "semi", (own,), (other,), (False,)), plan.names)

    return left.then(sieved)


def _layout(node: Join, left: Spread) -> Layout | None:
    """Left rows stay in their part. After an inner join, a right key holds the same values."""
    if left.layout is None or node.kind != "inner":
        return left.layout
    pairs = [
        p for p in zip(node.left_keys, node.right_keys, strict=True) if p[1] in node.right_names
    ]
    keys = (key.union(b for a, b in pairs if a in key) for key in left.layout.keys)
    return left.layout._replace(keys=tuple(keys))
