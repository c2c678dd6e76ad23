"""Deals rows into shares by their keys: the passes of one query, or the workers of a cluster."""

from __future__ import annotations

from collections.abc import Iterable

from gpu_encodings.plan.expressions import Expr

HASHES = 1 << 32


def key_hash(keys: Iterable[Expr]) -> Expr:
    """An `int64` below `HASHES` that is never null, of one or more keys.

    Keys that group together have the same hash, on every device and in every encoding. So do the
    keys of a `Join` that match, since `joins.join` has given them one unit.
    """
    return Expr("key_hash", tuple(keys))


def share_of(keys: Iterable[Expr], shares: int) -> Expr:
    """Which of so many shares each row is in."""
    return key_hash(keys) % shares
