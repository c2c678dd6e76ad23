"""How large a node's result is likely to be, from the tables' exact sizes and bounds."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    Scan,
    TopK,
    Union,
)
from gpu_encodings.plan.logical.traversal import remembered

# The share of rows that a filter is taken to keep. Nothing is known of the values' distribution.
_KEPT = 0.25


class Size(NamedTuple):
    # The rows that the last pass over it reads. Its filters cost the same whatever they keep.
    streamed: float
    scanned: float  # The rows of the largest table beneath it.
    is_filtered: bool  # Whether it probably lacks many of its keys, and so filters what it joins.

    @property
    def rows(self) -> float:
        return self.streamed * (_KEPT if self.is_filtered else 1)


def size(node: Node) -> Size:
    remembered(node, "size", _size)
    found: Size = node.memo["size"]
    return found


def _size(node: Node) -> Size:
    if isinstance(node, Scan):
        return Size(node.table.length, node.table.length, False)
    first, *others = below = [each.memo["size"] for each in node.inputs]
    scanned = max(each.scanned for each in below)
    match node:
        case Project():
            return Size(*first)
        case Filter():
            return Size(first.streamed, scanned, True)
        case Join():
            drops = node.kind in ("semi", "anti") or (
                node.kind == "inner" and others[0].is_filtered
            )
            is_product = not node.left_keys and node.kind in ("inner", "left", "full")
            pairs = first.streamed * (max(others[0].rows, 1) if is_product else 1)
            return Size(pairs, scanned, first.is_filtered or drops)
        case Aggregate():
            groups = min(first.rows, _combinations(node, node.keys))
            return Size(groups, scanned, first.is_filtered)
        case Limit() | TopK():
            return Size(min(first.rows, node.count), scanned, True)
        case Union():
            return Size(first.rows + others[0].rows, scanned, first.is_filtered)
    return Size(first.rows, scanned, first.is_filtered)


def _combinations(node: Node, names: Iterable[str]) -> float:
    """How many different values these columns' bounds allow together."""
    return math.prod(possible_values(node, name) for name in names)


def possible_values(node: Node, name: str) -> float:
    """How many a column's bounds allow."""
    logical, nullable, (low, high), _ = schemas.signature(node, name)
    return high - low + 1 + nullable if logical.dtype.kind == "int" else math.inf


def matches_per_key(node: Node, keys: Iterable[str]) -> float:
    """About how many of its rows have the same keys. Where bounds tell nothing, it is one."""
    return max(size(node).streamed / _combinations(node, keys), 1)
