"""A query as the work of each shard, of each merge and of the last worker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from gpu_encodings.api.tables import Query, Table, table
from gpu_encodings.encodings import Plain
from gpu_encodings.engines.dask.shards import Shard
from gpu_encodings.execution.batches import Batch, Relation
from gpu_encodings.plan.inputs import Inputs
from gpu_encodings.plan.logical import nodes, schemas
from gpu_encodings.plan.logical.nodes import Aggregate, Filter, Limit, Node, Sort, TopK, Window
from gpu_encodings.plan.logical.pipelines import RowWise
from gpu_encodings.plan.logical.rewrites.columns import prune_columns
from gpu_encodings.plan.logical.rewrites.splitting import split
from gpu_encodings.plan.logical.rewrites.top_k import fuse_sorts_and_limits
from gpu_encodings.plan.logical.rewrites.variance import made_precise
from gpu_encodings.plan.logical.steps import attached, detached
from gpu_encodings.plan.logical.traversal import spine
from gpu_encodings.plan.lowering.variances import ImpreciseError

# Up to this many rows of states are merged on the host, as a small aggregate is finished there.
HOST_ROWS = 1 << 16

Partial = list[pa.Table]  # A table for each share.
Steps: TypeAlias = tuple[Node, ...]


class Share(NamedTuple):
    """A query that each shard runs, and the one that merges several of its results into one."""

    local: Steps
    merge: Steps  # Empty if the results are only put one after another.


def _query(steps: Steps, rows: Table) -> Query:
    return Query(attached(steps, rows._plan))


@dataclass(frozen=True, eq=False)
class Work:
    shares: tuple[Share, ...]
    final: Steps
    device: str
    wanted: int | None = None  # If only so many of the table's first rows are read.

    @property
    def shrinks(self) -> bool:
        """Whether merging leaves fewer rows, and so is worth doing in a tree."""
        return bool(self.shares[0].merge)

    def on_shard(self, first_row: int, shard: Shard) -> Partial:
        part = shard.table()
        if self.wanted is not None:
            part = part.slice(0, max(self.wanted - first_row, 0))
        return [_query(share.local, part).to_arrow() for share in self.shares]

    def explain(self, shard: Shard) -> str:
        return "\n".join(_query(share.local, shard.table()).explain() for share in self.shares)

    def merge(self, *partials: Partial) -> Partial:
        by_share = zip(self.shares, zip(*partials, strict=True), strict=True)
        return [self._run(share.merge, pa.concat_tables(tables)) for share, tables in by_share]

    def finish(self, *partials: Partial) -> pa.Table:
        tables = [each for partial in partials for each in partial]
        promotion = "default" if len(self.shares) > 1 else "none"
        return self._run(self.final, pa.concat_tables(tables, promote_options=promotion))

    def _run(self, steps: Steps, rows: pa.Table) -> pa.Table:
        device = "cpu" if len(rows) <= HOST_ROWS else self.device
        return _query(steps, _read_once(rows, device)).to_arrow()


def _read_once(rows: pa.Table, device: str) -> Table:
    """A plain table of rows that one query will read, for which compressing would not pay."""
    plain = {name: Plain for name, count in Counter(rows.column_names).items() if count == 1}
    return table(rows, plain, device)


def _first_ending(plan: Node) -> tuple[Node | None, Steps]:
    """The first node that needs all rows, and the steps after it."""
    steps = spine(plan)[1:]
    for index, node in enumerate(steps):
        if not isinstance(node, RowWise):
            return node, detached(plan)[index + 1 :]
    return None, ()


def plan(query: Node, device: str) -> Work:
    """Shards run the steps up to the first that needs all rows, and their part of that one."""
    # A query that cannot run is refused here, in the words that one table would use.
    schemas.signatures(query)
    query = prune_columns(fuse_sorts_and_limits(query))
    ending, rest = _first_ending(query)
    if ending is None:
        return Work((Share(detached(query), ()),), (), device)
    if isinstance(ending, Aggregate) and not ending.picks:
        shares, final = split(ending)
        sent = tuple(Share(detached(local), detached(merge)) for local, merge in shares)
        return Work(sent, (*detached(final), *rest), device)
    # Shards are merged in order, and sorts are stable, so ties fall as they would in one table.
    steps = detached(ending)
    last = steps[-1]
    if type(ending) in (Sort, Window, Aggregate):  # These need all rows on one worker.
        return Work((Share(_whole(ending.inputs[0]), ()),), (last, *rest), device)
    assert isinstance(ending, Limit | TopK)
    is_prefix = isinstance(ending, Limit) and Filter not in ending.kinds
    wanted = ending.count if is_prefix else None
    return Work((Share(local=steps, merge=(last,)),), (last, *rest), device, wanted)


def _whole(node: Node) -> Steps:
    """A scan of some columns is no step, but a shard's table has them all."""
    return detached(nodes.with_columns(node, {}))


def answer(query: Node, merged: Callable[[Node], pa.Table]) -> pa.Table:
    """`merged` runs a plan on the shards. A mean or a variance may need to ask them again."""
    try:
        return merged(query)
    except ImpreciseError:
        ending, rest = _first_ending(query)
    assert isinstance(ending, Aggregate)

    def scan_of_result(ranges: Node) -> Node:
        return nodes.scan(_Sent(merged(ranges)))

    return merged(attached(rest, made_precise(ending, scan_of_result)))


@dataclass(frozen=True, eq=False)
class _Sent:
    """A small table that travels within a plan."""

    rows: pa.Table

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sent, (self.rows,)

    @cached_property
    def _relation(self) -> Relation:
        loaded = _read_once(self.rows, "cpu")
        return Relation(loaded._batch, loaded.schema)

    @property
    def batch(self) -> Batch:
        return self._relation.batch

    @property
    def schema(self) -> pa.Schema:
        return self._relation.schema

    @property
    def inputs(self) -> Inputs:
        return self._relation.inputs

    @property
    def fields(self) -> Mapping[str, pa.Field]:
        return self._relation.fields

    @property
    def length(self) -> int:
        return len(self.rows)


def collected(steps: Steps, shard: Shard) -> Table:
    return _query(steps, shard.table()).collect()


def rows(steps: Steps, offset: int, length: int | None, shard: Shard) -> pa.Table:
    part = shard.table()  # A new slice would need new descriptors and codes.
    is_whole = offset == 0 and (length is None or length >= len(part))
    return _query(steps, part if is_whole else part.slice(offset, length)).to_arrow()


def described(shard: Shard) -> pa.Table:
    return shard.table().describe()
