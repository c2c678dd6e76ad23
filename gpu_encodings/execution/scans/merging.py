"""Puts together what a step makes of each batch of its input.

Batches' results wait in host memory, so that the device is free for the next batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import pyarrow as pa

from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.execution import ordering, reloading
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.plan_runner import group_of
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, rewritten
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Aggregate, Limit, Node, TopK
from gpu_encodings.plan.logical.rewrites.splitting import split
from gpu_encodings.plan.physical.operators import Order

# Up to this many rows of partial results are merged on the host, and fewer are not worth merging
# before the end.
HOST_ROWS = 1 << 16
# Positions in one batch lie below this.
_BATCH_POSITIONS = 1 << 40


class _Partial:
    """Results of batches, in order. They are merged whenever their rows have doubled."""

    def __init__(self, backend: Backend, merge: Callable[[Work], Batch]) -> None:
        self._backend, self._merge = backend, merge
        self._merged_rows = self._rows = 0
        self.tables: list[pa.Table] = []

    def add(self, batch: Batch) -> None:
        self._keep(batch)
        if len(self.tables) > 1 and self._rows > max(2 * self._merged_rows, HOST_ROWS):
            merged = self._merge(self.work())
            self.tables, self._rows, self._merged_rows = [], 0, merged.length
            self._keep(merged)

    def _keep(self, batch: Batch) -> None:
        self._names = batch.names
        self.tables.append(pa.Table.from_arrays(reloading.to_arrow(batch), list(batch.names)))
        self._rows += batch.length

    def work(self) -> Work:
        return _work(pa.concat_tables(self.tables), self._names, self._backend)


def _work(rows: pa.Table, names: Sequence[str], backend: Backend) -> Work:
    backend = CPU if len(rows) <= HOST_ROWS else backend
    return Work(reloading.from_arrow(backend, names, rows.columns, len(rows)))


def aggregate(node: Aggregate, works: Iterator[Work], backend: Backend) -> Batch:
    schemas.signatures(node)  # States exist even for types that the aggregates refuse.
    shares, final = split(node)
    partials = [_Partial(backend, partial(_grouped, share.merge)) for share in shares]
    start = 0
    for work in works:
        for share, states in zip(shares, partials, strict=True):
            states.add(_grouped(_positioned(cast(Aggregate, share.local), start), work))
        start += _BATCH_POSITIONS
        del work  # Or a third batch would be on the device while the next two are.
    tables = [table for states in partials for table in states.tables]
    rows = pa.concat_tables(tables, promote_options="default" if shares[1:] else "none")
    return _grouped(final, _work(rows, rows.column_names, backend))


def _grouped(node: Node, work: Work) -> Batch:
    return work.then(group_of(cast(Aggregate, node))).run()


def _positioned(node: Aggregate, start: int) -> Aggregate:
    """Positions must go on rising from one batch to the next."""

    def moved(expr: Expr) -> Expr:
        return expr + start if expr._op == "position" else expr

    return replace(
        node, aggregates={name: rewritten(e, moved) for name, e in node.aggregates.items()}
    )


def top(node: TopK, works: Iterator[Work], backend: Backend) -> Batch:
    """Batches come in order and sorts are stable, so ties fall as they would in one table."""

    def best(work: Work) -> Batch:
        return ordering.top(work, node.names, Order(node.by, node.descending), node.count, True)

    candidates = _Partial(backend, best)
    for batch in map(best, works):
        candidates.add(batch)
    return best(candidates.work())


def first_rows(node: Limit, works: Iterator[Work]) -> Iterator[Batch]:
    """Asks for no batch after the one that has the last row that is wanted."""
    wanted = node.offset + node.count
    for work in works:
        yield (batch := ordering.limit(work, wanted, 0))
        wanted -= batch.length
        if not wanted:
            return
