"""Functions from a plan to a better one that gives the same rows, one to a file.

`optimize` applies them in order. None looks at the values of a table or of a literal.
"""

from __future__ import annotations

from gpu_encodings.plan.host_functions import HostFunction
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Sort,
    Union,
    Window,
)
from gpu_encodings.plan.logical.rewrites.columns import prune_columns
from gpu_encodings.plan.logical.rewrites.conditions import remove_conditions
from gpu_encodings.plan.logical.rewrites.early_counts import count_before_joins
from gpu_encodings.plan.logical.rewrites.equal_builds import share_builds
from gpu_encodings.plan.logical.rewrites.filters import push_filters
from gpu_encodings.plan.logical.rewrites.host_calls import lift_host_calls
from gpu_encodings.plan.logical.rewrites.join_order import order_joins
from gpu_encodings.plan.logical.rewrites.key_filters import push_semi_joins
from gpu_encodings.plan.logical.rewrites.sharing import is_one_pass, mark_shared
from gpu_encodings.plan.logical.rewrites.top_k import fuse_sorts_and_limits
from gpu_encodings.plan.logical.rewrites.top_ranks import limit_ranks


def has_rewrites(plan: Node) -> bool:
    """One pass, perhaps sorted, reads only the columns that it uses even as it stands.

    That is the commonest query, and so quick that rewriting it would be a good part of its time.
    """
    if HostFunction in plan.kinds:
        return True
    while type(plan) is Sort:
        plan = plan.input
    return not is_one_pass(plan.input if isinstance(plan, Aggregate) else plan)


def optimize(plan: Node) -> Node:
    """The result must not be given to it again, unless each join's `payload` is first undone.

    Rewrites take a join to give every column of its right side, and the sides to share no name.
    Neither holds once columns are pruned and builds are shared.
    """
    has_joins = Join in plan.kinds
    if has_joins or Union in plan.kinds:
        plan = mark_shared(plan)
    if has_joins or Filter in plan.kinds:
        plan = push_filters(plan)
    if {Window, Filter} <= plan.kinds:
        plan = limit_ranks(plan)
    if has_joins:
        plan = order_joins(count_before_joins(push_semi_joins(remove_conditions(plan))))
    if {Sort, Limit} <= plan.kinds:
        plan = fuse_sorts_and_limits(plan)
    plan = prune_columns(plan)
    if has_joins:
        plan = share_builds(plan)
    return lift_host_calls(plan) if HostFunction in plan.kinds else plan
