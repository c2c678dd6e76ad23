"""Puts together what a step makes of each batch of its input, or of each slice of a batch.

Batches' results wait in host memory, so that the device is free for the next batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Self, cast

import pyarrow as pa

from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.execution import ordering
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.passes.groups import grouped
from gpu_encodings.execution.passes.rows import loaded, slices
from gpu_encodings.execution.passes.sorting import sort
from gpu_encodings.execution.work import Work, later
from gpu_encodings.plan.expressions import Expr, rewritten, uses
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Aggregate, Limit, TopK
from gpu_encodings.plan.logical.pipelines import group_of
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
        self._merged_rows = self.rows = 0
        self.tables: list[pa.Table] = []

    def extend(self, batches: Iterable[Batch]) -> None:
        # Unlike a loop, `map` holds no batch once it has been used.
        for _ in map(self._keep, batches):
            if self.rows > max(2 * self._merged_rows, HOST_ROWS):
                self.merge()

    def merge(self) -> None:
        if len(self.tables) > 1:
            merged = self._merge(self.work())
            self.tables, self.rows, self._merged_rows = [], 0, merged.length
            self._keep(merged)

    def _keep(self, batch: Batch) -> Self:
        self._names = batch.names
        self.tables.append(pa.Table.from_arrays(reloading.to_arrow(batch), list(batch.names)))
        self.rows += batch.length
        return self

    def work(self) -> Work:
        return _work(pa.concat_tables(self.tables), self._names, self._backend)


def _work(rows: pa.Table, names: Sequence[str], backend: Backend) -> Work:
    if len(rows) <= HOST_ROWS:
        return Work(reloading.from_arrow(CPU, names, rows.columns, len(rows)))
    return Work(loaded(names, rows, backend))


def has_states(node: Aggregate) -> bool:
    """One that picks rows needs all of them, and one that works on states is split already."""
    return not (node.picks or any(uses(e, "state", "finished") for e in node.aggregates.values()))


def aggregate(node: Aggregate, works: Iterator[Work], backend: Backend) -> Batch:
    schemas.signatures(node)  # States exist even for types that the aggregates refuse.
    shares, final = split(node)
    partials = [_Partial(backend, partial(grouped, share.merge)) for share in shares]
    start = 0
    for work in works:
        for share, states in zip(shares, partials, strict=True):
            local = later((group_of(cast(Aggregate, share.local)),), start)
            states.extend(slices(work.then(*local)))
        start += _BATCH_POSITIONS
        del work  # Or a third batch would be on the device while the next two are.
    if any(states.rows > HOST_ROWS for states in partials[1:]):
        # No share of the keys would thin the distinct values of one, so they are made distinct by
        # shares of their own, and then need only be counted.
        for states in partials[1:]:
            states.merge()
        final = _counting(cast(Aggregate, final))
    tables = [table for states in partials for table in states.tables]
    rows = pa.concat_tables(tables, promote_options="default" if shares[1:] else "none")
    return grouped(final, _work(rows, rows.column_names, backend))


def _counting(node: Aggregate) -> Aggregate:
    def counted(expr: Expr) -> Expr:
        return expr._args[0].count() if expr._op == "n_unique" else expr

    return replace(node, aggregates={n: rewritten(e, counted) for n, e in node.aggregates.items()})


def top(node: TopK, works: Iterator[Work], backend: Backend) -> Batch:
    """Batches come in order and sorts are stable, so ties fall as they would in one table."""
    order = Order(node.by, node.descending)

    def best(work: Work) -> Batch:
        return ordering.top(work, node.names, order, node.count, True)

    def merged(work: Work) -> Batch:
        with suppress(OutOfMemoryError):
            return budgets.strictly(best, work)
        return ordering.limit(Work(budgets.overflowing(sort, work.batch, order)), node.count, 0)

    candidates = _Partial(backend, merged)
    candidates.extend(chain.from_iterable(map(partial(slices, compute=best), works)))
    return merged(candidates.work())


def first_rows(node: Limit, works: Iterator[Work]) -> Iterator[Batch]:
    """Asks for no batch after the one that has the last row that is wanted."""
    wanted = node.offset + node.count

    def head(work: Work) -> Batch:
        return ordering.limit(work, wanted, 0)

    for work in works:
        for batch in slices(work, head):
            wanted -= batch.length
            yield batch
            del batch
            if not wanted:
                return
