"""Joins on inequalities alone. Kernels try every pair of rows, where an engine sorts them."""

from __future__ import annotations

# Sorting wins only if there are very many pairs, and each row is in many of them.
_MOST_PAIRS = 1 << 32
_FEW_ROWS = 1 << 10

REASON = "a join on inequalities alone would try too many pairs of rows"


def is_too_large(left_rows: float, right_rows: float) -> bool:
    return min(left_rows, right_rows) > _FEW_ROWS and left_rows * right_rows > _MOST_PAIRS
