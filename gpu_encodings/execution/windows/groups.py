"""Gives each row the aggregates of its group, with a group-by and a join but no sort."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_encodings.core.dtypes import TEXT
from gpu_encodings.execution import joining
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.factoring import factored
from gpu_encodings.execution.windows.workspace import Workspace
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col, position
from gpu_encodings.plan.logical.nodes import Aggregate, unused_name
from gpu_encodings.plan.physical.operators import Compute, Index, Need, Probe, selecting

# From so many rows on, numbering groups takes less time than sorting their strings.
LEAST_NUMBERED = 1 << 15


def grouped(space: Workspace, keys: Sequence[Expr], aggregates: Sequence[Expr]) -> Batch:
    """The keys and then the aggregates. A few groups may be on the CPU."""
    by = {f"key {index}": key for index, key in enumerate(keys)}
    totals: dict[str, Expr] = {}
    for each in aggregates:
        totals[unused_name(str(each), (*by, *totals))] = each  # Later errors show these names.
    return space.run(Aggregate(space.scan([*keys, *aggregates]), by, totals))


def looking_up(
    space: Workspace, keys: Sequence[Expr], groups: Batch, others: Sequence[Expr] = ()
) -> tuple[Work, list[Expr]]:
    """The rows in order, each with its group's totals, and the columns that hold those.

    `groups` has the keys and then the totals. The columns that `others` read stay in scope.
    """
    rows = space.batch([*keys, *others])
    names = tuple(unused_name(f"group {index}", rows.names) for index in range(len(groups.names)))
    key_names, totals = names[: len(keys)], names[len(keys) :]
    groups = Batch(space.backend, names, groups.to(space.backend).columns, groups.length)
    null_safe = tuple(getattr(key.signature, "nullable", False) for key in groups.columns)
    table = joining.build(Work(groups), Index(key_names, null_safe[: len(keys)], totals, Need.ROWS))
    keyed = Compute((*rows.names, *key_names), (*map(col, rows.names), *keys))
    probe = Probe("left", key_names, totals, keeps_order=True)
    return joining.probe(Work(rows, (keyed,)), probe, table, keyed.names), list(map(col, totals))


def for_each_row(space: Workspace, keys: Sequence[Expr], aggregates: Sequence[Expr]) -> list[Expr]:
    """A column for each of the aggregates."""
    work, totals = looking_up(space, keys, grouped(space, keys, aggregates))
    found = work.then(selecting([total._detail for total in totals])).run()
    return list(map(space.add, found.columns))


def sortable(space: Workspace, keys: Sequence[Expr]) -> Sequence[Expr]:
    """Keys that are equal where these are. Strings without codes give way to groups' first rows."""

    def is_slow(key: Expr) -> bool:
        is_text = space.signature(key).logical.dtype is TEXT
        return is_text and not (key._op == "column" and factored(space.column(key), space.backend))

    if space.length >= LEAST_NUMBERED and any(map(is_slow, keys)):
        return for_each_row(space, keys, [position().min()])
    return keys
