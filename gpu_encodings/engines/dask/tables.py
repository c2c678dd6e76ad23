"""`ShardedTable`, and the lazy `ShardedQuery` that its verbs build."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import pyarrow as pa

from gpu_encodings.api import describe
from gpu_encodings.api.exports import Exports
from gpu_encodings.api.read import checked_columns, checked_limit
from gpu_encodings.api.tables import as_reader, table
from gpu_encodings.api.verbs import Verbs
from gpu_encodings.core.errors import InvalidTypeError
from gpu_encodings.engines.dask import placement, shards, tasks
from gpu_encodings.engines.dask.placement import Client, Future, OnShard, Placement
from gpu_encodings.io.exchange import host
from gpu_encodings.io.files.paths import Path
from gpu_encodings.plan.logical import nodes
from gpu_encodings.plan.logical.nodes import Node
from gpu_encodings.plan.logical.pipelines import RowWise
from gpu_encodings.plan.logical.steps import detached

# One task merges the partial results of this many others.
FAN_IN = 8


def read(
    client: Client,
    path: Path | Sequence[Path],
    columns: Sequence[str] | None = None,
    device: str | None = None,
    memory_limit: int | None = None,
    *,
    filesystem: Any = None,
) -> ShardedTable:
    """Loads files as `ge.read` does, a share on each worker. All must see them at the same paths.

    `device` and `memory_limit` are each worker's own. `filesystem` is pickled and sent to them.
    """
    workers = placement.workers(client)
    limit = checked_limit(memory_limit)
    recipes = shards.recipes(
        path, checked_columns(columns), device, limit, len(workers), filesystem
    )
    placed = zip(recipes, workers, strict=False)
    return ShardedTable(client, [placement.place(client, *each) for each in placed])


class ShardedTable(Verbs["ShardedQuery"], Exports):
    """Compressed rows that stay on a cluster's workers for as long as this is kept."""

    def __init__(self, client: Client, futures: Sequence[Future]) -> None:
        self._placement = Placement(client, futures)
        self._outlines: list[shards.Outline] = self._on_each(shards.outline)
        self._plan = nodes.scan(shards.Together(self._outlines))

    def __len__(self) -> int:
        return sum(each.rows for each in self._outlines)

    def __iter__(self) -> Iterator[str]:
        """The columns' names."""
        return iter(self.schema.names)

    @property
    def schema(self) -> pa.Schema:
        return self._outlines[0].schema

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._outlines)

    def describe(self) -> pa.Table:
        """As for a `Table`, with a row for each shard and column, and the shard's worker."""
        parts = zip(self._on_each(tasks.described), self._placement.holders, strict=True)
        return pa.concat_tables(
            part.add_column(0, "worker", pa.repeat(worker, len(part))).add_column(
                0, "shard", pa.repeat(index, len(part))
            )
            for index, (part, worker) in enumerate(parts)
        )

    def to_arrow(self) -> pa.Table:
        return ShardedQuery(self, self._plan).to_arrow()

    def to_reader(self) -> pa.RecordBatchReader:
        return ShardedQuery(self, self._plan).to_reader()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return ShardedQuery(self, self._plan).__arrow_c_stream__(requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        raise InvalidTypeError("a sharded table belongs to its client, and cannot be pickled")

    def __repr__(self) -> str:
        devices = " and ".join(sorted({each.device for each in self._outlines}))
        facts = f"{len(self):,} rows, {describe.size(self.nbytes)} on {devices}"
        return f"<gpu_encodings ShardedTable: {facts}, in {len(self._outlines)} shard(s)>"

    def _query(self, plan: Node) -> ShardedQuery:
        return ShardedQuery(self, plan)

    def _on_each(self, function: Callable[[shards.Shard], Any]) -> list[Any]:
        count = len(self._placement.shards)
        return self._placement.gather(lambda on: [on(function, index) for index in range(count)])

    def _on_one(self, function: Callable[[shards.Shard], Any], index: int) -> Any:
        return self._placement.gather(lambda on: [on(function, index)])[0]


class ShardedQuery(Verbs["ShardedQuery"], Exports):
    """Steps that run on the workers when their result is asked for."""

    def __init__(self, table: ShardedTable, plan: Node) -> None:
        self._table, self._plan = table, plan

    def to_arrow(self) -> pa.Table:
        if self._is_row_wise:
            self._work()  # It refuses a query that cannot run.
            return pa.concat_tables(self._table._on_each(partial(tasks.rows, self._steps, 0, None)))
        return tasks.answer(self._plan, self._merged)

    def to_reader(self) -> pa.RecordBatchReader:
        """Filters and projections alone run as more is asked for."""
        if not self._is_row_wise:
            return self.to_arrow().to_reader()
        self._work()  # It refuses a query that cannot run.
        return as_reader(
            self._table._on_one(partial(tasks.rows, self._steps, start, host.STREAM_ROWS), index)
            for index, shard in enumerate(self._table._outlines)
            for start in range(0, max(shard.rows, 1), host.STREAM_ROWS)
        )

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return host.cast_stream(self.to_reader(), requested_schema)

    def collect(self) -> ShardedTable:
        """Filters and projections leave their rows where they are. Other results are one shard."""
        source, device = self._table._placement, self._work().device
        place = partial(placement.place, source.client)
        if self._is_row_wise:
            recipe = partial(tasks.collected, self._steps)
            futures = [
                place(recipe, *each) for each in zip(source.holders, source.shards, strict=True)
            ]
        else:
            futures = [place(partial(table, self.to_arrow(), None, device), source.holders[0])]
        return ShardedTable(source.client, futures)

    def explain(self) -> str:
        """The first shard's plan, and what is done with the shards' results."""
        work, count = self._work(), len(self._table._outlines)
        lines = [f"on each of {count} shard(s), as on the first:"]
        lines += (f"  {line}" for line in self._table._on_one(work.explain, 0).splitlines())
        if work.shrinks:
            lines.append(f"then their results are merged, {FAN_IN} at a time")
        last = self._steps[len(self._steps) - len(work.final) :]
        return "\n".join([*lines, *(f"then, on one worker, {step}" for step in last)])

    def __repr__(self) -> str:
        return f"<gpu_encodings ShardedQuery: {', then '.join(map(str, self._steps))}>"

    def _query(self, plan: Node) -> ShardedQuery:
        return ShardedQuery(self._table, plan)

    @cached_property
    def _steps(self) -> tasks.Steps:
        return detached(self._plan)

    @property
    def _is_row_wise(self) -> bool:
        return all(isinstance(step, RowWise) for step in self._steps)

    def _work(self) -> tasks.Work:
        return tasks.plan(self._plan, self._table._outlines[0].device)

    def _merged(self, plan: Node) -> pa.Table:
        work = self._query(plan)._work()
        return self._table._placement.gather(partial(self._tree, work))[0]

    def _tree(self, work: tasks.Work, on_shard: OnShard) -> list[Future]:
        submit = partial(placement.submit, self._table._placement.client)
        firsts = accumulate((each.rows for each in self._table._outlines[:-1]), initial=0)
        level = [on_shard(partial(work.on_shard, row), index) for index, row in enumerate(firsts)]
        while work.shrinks and len(level) > FAN_IN:
            starts = range(0, len(level), FAN_IN)
            level = [submit("merge", work.merge, *level[at : at + FAN_IN]) for at in starts]
        return [submit("finish", work.finish, *level)]
