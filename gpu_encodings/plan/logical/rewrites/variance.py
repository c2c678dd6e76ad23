"""Computes (co)variances from each group's own range, for data that the one-pass sums cannot hold.

Those sums lose the digits of values that lie far closer to each other than to zero, and overflow or
vanish with their squares. They say so, and the aggregate is then run again as this makes it: a
first pass finds each group's least and greatest value, and the second sees the values placed
between 0 and 1. That is accurate whatever the values are, and whatever other groups hold.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from gpu_encodings.plan.expressions import Expr, col, identity, rewritten, uses, when
from gpu_encodings.plan.logical import joins
from gpu_encodings.plan.logical.joins import Key
from gpu_encodings.plan.logical.nodes import Aggregate, Node, unused_name
from gpu_encodings.plan.logical.rewrites.float_sums import rescaled

_CENTRED = ("var", "std", "cov", "corr")


def made_precise(
    aggregate: Aggregate, computed: Callable[[Node], Node] = lambda node: node
) -> Aggregate:
    """What to run in place of an aggregate that has raised `ImpreciseError`.

    `computed` may replace the plan of the groups' ranges by its result.
    """
    aggregate = rescaled(aggregate)
    has_variance = any(uses(expr, *_CENTRED) for expr in aggregate.aggregates.values())
    return _centred(aggregate, computed) if has_variance else aggregate


def _centred(aggregate: Aggregate, computed: Callable[[Node], Node]) -> Aggregate:
    taken = set(aggregate.input.names)
    extremes: dict[str, Expr] = {}
    ranges: dict[Hashable, tuple[Expr, Expr]] = {}

    def new_name(stem: str) -> str:
        taken.add(name := unused_name(stem, taken))
        return name

    def placed(value: Expr) -> tuple[Expr, Expr]:
        """Its place in its group's range, and half the width of that."""
        if identity(value) not in ranges:
            least, greatest = new_name("least"), new_name("greatest")
            extremes.update({least: value.min(), greatest: value.max()})
            ranges[identity(value)] = col(least), col(greatest)
        low, high = ranges[identity(value)]
        # The whole of a difference may be too large for a float.
        width, offset = (Expr("half_difference", (each, low)) for each in (high, value))
        return when(width > 0.0).then(offset / width).otherwise(offset), width.max()

    def replaced(node: Expr) -> Expr:
        if node._op not in _CENTRED:
            return node
        # Ordered categories have another order than their values.
        values = paired(node) if node._args[1:] else [Expr("values", node._args)]
        places, widths = zip(*map(placed, values), strict=True)
        result = Expr(f"placed_{node._op.replace('var', 'std')}", places, node._detail)
        if node._op == "corr":
            return result
        return Expr("scaled_spread", (result, *widths), (node._op, str(node)))

    results = {name: rewritten(expr, replaced) for name, expr in aggregate.aggregates.items()}
    keys = {new_name("group"): expr for expr in aggregate.keys.values()}
    groups = computed(Aggregate(aggregate.input, keys, extremes))
    on = [Key(expr, col(name), null_safe=True) for name, expr in keys.items()]
    return Aggregate(joins.join(aggregate.input, groups, "single", on), aggregate.keys, results)


def paired(covariance: Expr) -> list[Expr]:
    """The values of its two operands, each null wherever the other is."""
    x, y = (Expr("values", (each,)) for each in covariance._args)
    return [when(~y.is_null()).then(x), when(~x.is_null()).then(y)]
