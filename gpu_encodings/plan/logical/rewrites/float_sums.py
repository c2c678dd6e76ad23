"""Computes sums and means of floats whose running total overflows.

A sum or a mean that is not finite says so, and its aggregate is then run again as this makes it,
with a second sum of the values scaled down. Values that are themselves infinite or NaN give the
same answer both times.
"""

from __future__ import annotations

from gpu_encodings.core.logical_types import FLOAT64
from gpu_encodings.plan.expressions import Expr, rewritten, when
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Aggregate
from gpu_encodings.plan.lowering.finishing import unchecked_sum

_MOST_ROWS = 2.0**64


def rescaled(aggregate: Aggregate) -> Aggregate:
    def replaced(node: Expr) -> Expr:
        if node._op in ("sum", "mean"):
            value = Expr("values", node._args)
            if schemas.type_of(aggregate.input, value) is FLOAT64:
                return rescaled_total(node._op, value)
        return node

    results = {name: rewritten(expr, replaced) for name, expr in aggregate.aggregates.items()}
    return Aggregate(aggregate.input, aggregate.keys, results)


def rescaled_total(name: str, value: Expr) -> Expr:
    """`name` is "sum" or "mean"."""
    total, scaled = unchecked_sum(value), unchecked_sum(value * (1 / _MOST_ROWS))
    # Scaling loses the least values, so a group whose own sum is finite keeps that.
    is_finite = total * 0.0 == 0.0
    if name == "mean":
        total, scaled = total / value.count(), scaled / value.count()
    return when(is_finite).then(total).otherwise(scaled * _MOST_ROWS)
