"""-0.0 and 0.0 are one group. We show its key as 0.0, and an engine as its first row has it."""

from __future__ import annotations

import pyarrow as pa

from gpu_encodings.plan.expressions import Expr, lit, position, when


def first_sign(key: Expr) -> Expr:
    """An aggregate, which is odd if the group's first row has a negative key."""
    is_negative = lit(1.0) / key.cast(pa.float64()) < 0.0  # Only a division tells a zero's sign.
    return (position() * 2 + is_negative.cast(pa.int64())).min()


def with_sign(key: Expr, sign: Expr) -> Expr:
    """A group's key as an engine shows it. `sign` is the group's `first_sign`."""
    return when(sign % 2 == 1).then(-key.abs()).otherwise(key)
