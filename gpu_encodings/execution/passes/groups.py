"""Aggregates and windows, a share of their keys at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import pyarrow as pa

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.execution.batches import Batch, Relation
from gpu_encodings.execution.passes import shares, sorting
from gpu_encodings.execution.passes.rows import numbered, rows_within, stored, written
from gpu_encodings.execution.work import Work, placed
from gpu_encodings.plan.expressions import Expr, col, uses
from gpu_encodings.plan.logical.nodes import Aggregate, Node, Window, scan, unused_name
from gpu_encodings.plan.logical.pipelines import group_of
from gpu_encodings.plan.physical.operators import Order, selecting
from gpu_encodings.plan.physical.plans import Aggregation

Whole: TypeAlias = Callable[[Node, Work], Batch]  # Computes a node at once, from its input.
_SLOTS_A_ROW = 4  # A hash table has up to so many.
_TAG_BYTES = 8
# What a window or a quantile holds for each row: to arrange the rows, and for each function.
_ARRANGING_BYTES, _CALL_BYTES = 96, 48


def fused(node: Node, work: Work) -> Batch:
    """A `Whole` for an aggregate that picks no rows."""
    assert isinstance(node, Aggregate)
    return work.then(group_of(node)).run()


def grouped(node: Node, work: Work) -> Batch:
    """`fused`, in passes if need be."""
    assert isinstance(node, Aggregate)
    try:
        return budgets.strictly(fused, node, work)
    except OutOfMemoryError:
        pass
    return budgets.overflowing(aggregate, node, work, fused)


def aggregate(node: Aggregate, work: Work, whole: Whole) -> Batch:
    rows = written(work.then(selecting(sorted({n for e in node.expressions for n in e._columns}))))
    keys, aggregates = node.keys, node.aggregates
    if any(uses(each, "position") for each in node.expressions):
        rows, place = _numbered(rows, ())
        keys, aggregates = ({n: placed(e, place) for n, e in d.items()} for d in (keys, aggregates))

    def over(share: Batch) -> Aggregate:
        return Aggregate(_scan(share), keys, aggregates)

    return _by_shares(rows, [*keys.values()], _group_bytes(over(rows), rows), over, whole)


def _group_bytes(node: Aggregate, rows: Batch) -> int:
    """For each row, if each is a group of its own."""
    if node.picks:
        return _ARRANGING_BYTES + _CALL_BYTES * len(node.aggregates)
    plan = Work(rows, (group_of(node),)).lowered()
    assert isinstance(plan, Aggregation)
    types = (*(each.dtype for each in plan.accumulators), *(each.op.dtype for each in plan.words))
    held = sum(each.size for each in types)
    return _SLOTS_A_ROW * (_TAG_BYTES + held) + held


def window(node: Window, work: Work, whole: Whole) -> Batch:
    rows, place = _numbered(written(work), node.names)

    def over(share: Batch) -> Window:
        return node.mapped(partial(placed, place=place), _scan(share))

    row_bytes = _ARRANGING_BYTES + _CALL_BYTES * len(node.calls)
    found = _by_shares(rows, over(rows).partition_by, row_bytes, over, whole)
    if node.top is not None:
        return sorting.sort(found, Order((place,), (False,))).select(node.names)
    # Every row is there, so only the new columns need be put back in order.
    new = sorting.sort(found.select((place._detail, *node.calls)), Order((place,), (False,)))
    return Batch(rows.backend, node.names, [*rows.columns[:-1], *new.columns[1:]], rows.length)


def _by_shares(
    rows: Batch, keys: Sequence[Expr], row_bytes: int, over: Callable[[Batch], Node], whole: Whole
) -> Batch:
    """`over` gives the node with a share for its input. A row takes at most `row_bytes`."""

    def compute(work: Work) -> Batch:
        share = work.run()
        return whole(over(share), Work(share))

    return stored(shares.by_key(rows, keys, compute, rows_within(rows, row_bytes)), rows.backend)


def _numbered(rows: Batch, taken: Sequence[str]) -> tuple[Batch, Expr]:
    """With a column that stands for each row's position, which it would lose in its share."""
    name = unused_name("row", (*rows.inputs.names, *taken))
    return numbered(rows, name), col(name)


def _scan(rows: Batch) -> Node:
    return scan(Relation(rows, pa.schema([])))
