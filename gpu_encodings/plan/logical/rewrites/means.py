"""Computes means of floats whose sum overflows.

A mean that is not finite says so, and its aggregate is then run again as this makes it, with a
second sum of the values scaled down. Values that are themselves infinite or NaN give the same
answer both times.
"""

from __future__ import annotations

from gpu_encodings.core.logical_types import FLOAT64
from gpu_encodings.plan.expressions import Expr, rewritten, when
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Aggregate

_MOST_ROWS = 2.0**64


def rescaled(aggregate: Aggregate) -> Aggregate:
    def replaced(node: Expr) -> Expr:
        if node._op == "mean":
            value = Expr("values", node._args)
            if schemas.type_of(aggregate.input, value) is FLOAT64:
                return rescaled_mean(value)
        return node

    results = {name: rewritten(expr, replaced) for name, expr in aggregate.aggregates.items()}
    return Aggregate(aggregate.input, aggregate.keys, results)


def rescaled_mean(value: Expr) -> Expr:
    # Scaling loses the least values, so a group whose own sum is finite keeps that.
    total, count = value.sum(), value.count()
    scaled = (value * (1 / _MOST_ROWS)).sum() / count * _MOST_ROWS
    return when(total * 0.0 == 0.0).then(total / count).otherwise(scaled)
