"""Gives each row the aggregates of its group, with a group-by and a join but no sort."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_encodings.execution import joining
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.windows.workspace import Workspace
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col
from gpu_encodings.plan.logical.nodes import Aggregate, unused_name
from gpu_encodings.plan.physical.operators import Compute, Index, Need, Probe, selecting


def named(stem: str, exprs: Sequence[Expr]) -> dict[str, Expr]:
    return {f"{stem} {index}": expr for index, expr in enumerate(exprs)}


def grouped(space: Workspace, keys: Sequence[Expr], aggregates: Sequence[Expr]) -> Batch:
    """The keys and then the aggregates. A few groups may be on the CPU."""
    rows = space.scan([*keys, *aggregates])
    return space.run(Aggregate(rows, named("key", keys), named("total", aggregates)))


def looking_up(
    space: Workspace, keys: Sequence[Expr], groups: Batch, others: Sequence[Expr] = ()
) -> tuple[Work, list[Expr]]:
    """The rows in order, each with its group's totals, and the columns that hold those.

    `groups` has the keys and then the totals. The columns that `others` read stay in scope.
    """
    rows = space.batch([*keys, *others])
    names = tuple(unused_name(name, rows.names) for name in groups.names)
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
