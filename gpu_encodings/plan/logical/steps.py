"""Lets steps be written without a table, to run on one later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from gpu_encodings.plan.logical.nodes import Node, Scan, Stored


def placeholder(names: Sequence[str]) -> Node:
    """Stands for rows that have these columns."""
    return Scan(cast(Stored, None), tuple(names))
