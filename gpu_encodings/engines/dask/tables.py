"""`ShardedTable`, and the lazy `ShardedQuery` that its verbs build."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import pyarrow as pa

from gpu_encodings.api import describe, join_verb
from gpu_encodings.api.exports import Exports
from gpu_encodings.api.read import checked_columns, checked_limit
from gpu_encodings.api.result_schemas import planned_schema
from gpu_encodings.api.tables import Query, Table, as_reader
from gpu_encodings.api.verbs import Verbs
from gpu_encodings.core.errors import InvalidTypeError
from gpu_encodings.core.process.once import once
from gpu_encodings.engines.dask import fragments, parcels, placement, shards, translation
from gpu_encodings.engines.dask.fragments import Fragment, Site
from gpu_encodings.engines.dask.parcels import Parcel
from gpu_encodings.engines.dask.placement import Client, Placement
from gpu_encodings.engines.dask.shards import Shard, Together
from gpu_encodings.engines.dask.spreads import Mover, Spread, Tasks
from gpu_encodings.execution.batches import Batch
from gpu_encodings.io.exchange import host
from gpu_encodings.io.files.paths import Path
from gpu_encodings.plan.logical import nodes, schemas
from gpu_encodings.plan.logical.nodes import Filter, Node, Project, Scan
from gpu_encodings.plan.logical.traversal import spine, transform

T = TypeVar("T")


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
    return ShardedTable(Placement(client, [placement.place(client, *each) for each in placed]))


class _Sharded(Verbs["ShardedQuery"], Exports):
    """What `ShardedTable` and `ShardedQuery` share."""

    def join(
        self,
        other: ShardedTable | ShardedQuery | Table | Query,
        on: join_verb.Keys = None,
        how: str = "inner",
        *,
        left_on: join_verb.Keys = None,
        right_on: join_verb.Keys = None,
        suffix: str = "_right",
        nulls_equal: bool = False,
    ) -> ShardedQuery:
        """As for a `Table`. The other side is sharded too, or is local and on any device."""
        if not isinstance(other, Verbs):
            raise InvalidTypeError(
                f"join takes a gpu_encodings table or query, not a {type(other).__module__}."
                f"{type(other).__name__}: load it with ge.table or dask.read first"
            )
        keys = join_verb.key_pairs(how, on, left_on, right_on, nulls_equal)
        return self._then(join_verb.join(self._plan, other._plan, how, keys, suffix))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return host.cast_stream(self.to_reader(), requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        raise InvalidTypeError("a sharded table belongs to its client, and cannot be pickled")

    def _query(self, plan: Node) -> ShardedQuery:
        return ShardedQuery(plan)


class ShardedTable(_Sharded):
    """Compressed rows that stay on a cluster's workers for as long as this is kept."""

    def __init__(self, placed: Placement) -> None:
        outlines = _on_each(placed, shards.outline)
        if recipe := shards.with_all_categories(outlines):
            placed = placed.derived([recipe] * len(outlines))
            outlines = _on_each(placed, shards.outline)
        self._placement, self._outlines = placed, outlines
        self._plan = nodes.scan(Together(outlines, placed, ShardedQuery))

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
        parts = zip(_on_each(self._placement, _described), self._placement.holders, strict=True)
        return pa.concat_tables(
            part.add_column(0, "worker", pa.repeat(holder.address, len(part))).add_column(
                0, "shard", pa.repeat(index, len(part))
            )
            for index, (part, holder) in enumerate(parts)
        )

    def to_arrow(self) -> pa.Table:
        return ShardedQuery(self._plan).to_arrow()

    def to_reader(self) -> pa.RecordBatchReader:
        return ShardedQuery(self._plan).to_reader()

    def __repr__(self) -> str:
        devices = " and ".join(sorted({each.device for each in self._outlines}))
        facts = f"{len(self):,} rows, {describe.size(self.nbytes)} on {devices}"
        return f"<gpu_encodings ShardedTable: {facts}, in {len(self._outlines)} shard(s)>"


class ShardedQuery(_Sharded):
    """Steps that run on the workers when their result is asked for."""

    def __init__(self, plan: Node) -> None:
        self._plan = plan

    @once
    def schema(self) -> pa.Schema:
        """That of the result. Nothing runs."""
        return planned_schema(self._plan)

    def to_arrow(self) -> pa.Table:
        if not self._plan.names:  # Arrow loses the rows of a table without columns when it is sent.
            return self._run().to_arrow()
        parts = self._finished(partial(_results, fragments.decoded))
        return pa.concat_tables(
            pa.Table.from_arrays(rows.columns, schema=self.schema) for rows, _ in parts
        )

    def to_reader(self) -> pa.RecordBatchReader:
        """Filters and projections alone run as more is asked for.

        Any other result comes to the client first, compressed, and is decoded as it is asked for.
        """
        if not self._is_row_wise:
            tables = (_loaded([parcel], self.schema, "cpu") for parcel, _ in self._parcels())
            return as_reader(piece.to_arrow() for table in tables for piece in table._pieces())
        (table,), size = self._tables, host.STREAM_ROWS
        return as_reader(
            _on_one(table.placement, partial(fragments.sliced, fragment, start, size), index)
            for index, fragment in enumerate(self._fragments())
            for start in range(0, max(table.outlines[index].rows, 1), size)
        )

    def collect(self) -> ShardedTable:
        """Filters and projections leave their rows where they are.

        Other results pass through the client, compressed. The scheduler keeps that copy, since a
        lost shard could not be computed again with its rows in the same order.
        """
        source = self._tables[0].placement
        if self._is_row_wise:
            recipes = [partial(fragments.collected, each) for each in self._fragments()]
            return ShardedTable(source.derived(recipes))
        place = partial(placement.place, source.client)
        futures = [
            place(partial(_loaded, [parcel], self.schema, site.device, site.room), site.worker)
            for parcel, site in self._parcels()
        ]
        return ShardedTable(Placement(source.client, futures))

    def explain(self) -> str:
        """Each stage's plan, and how rows move between them. It runs all stages but the last."""

        def story(spread: Spread, mover: Mover) -> list[str]:
            mover.stage(spread)
            return mover.story()

        return "\n".join(self._finished(story, explains=True))

    def __repr__(self) -> str:
        steps = ", then ".join(map(str, spine(self._plan)[1:]))
        return f"<{describe.printable(f'gpu_encodings ShardedQuery: {steps}')}>"

    def _run(self) -> Table:
        """The result, in the client's host memory."""
        return _loaded([parcel for parcel, _ in self._parcels()], self.schema, "cpu")

    @property
    def _tables(self) -> list[Together]:
        return translation.sharded_tables(self._plan)

    @property
    def _is_row_wise(self) -> bool:
        return all(isinstance(step, Filter | Project) for step in spine(self._plan)[1:])

    def _fragments(self) -> list[Fragment]:
        """For each shard, the whole of a plan that goes row by row."""
        schemas.signatures(self._plan)  # It refuses a query that cannot run.
        (table,) = self._tables
        scan = cast(Scan, spine(self._plan)[0])
        own = fragments.Source((None,), table.inputs.names).scan(scan.label, scan.columns)
        plan = transform(self._plan, lambda node: own if node is scan else node)
        return [fragments.cut(plan, Site("", each.device, each.room))[0] for each in table.outlines]

    def _parcels(self) -> list[tuple[Parcel, Site]]:
        return self._finished(partial(_results, fragments.packed))

    def _finished(self, finish: Callable[[Spread, Mover], T], explains: bool = False) -> T:
        first, *others = cast("list[Placement]", [table.placement for table in self._tables])
        run = partial(translation.run, self._plan, finish=finish, explains=explains)
        return first.attempted(run, others)


def _results(function: Callable[..., T], spread: Spread, mover: Mover) -> list[tuple[T, Site]]:
    found = mover.tasks.results([mover.run(function, part) for part in spread.parts])
    return [(each, part.site) for each, part in zip(found, spread.parts, strict=True)]


def _loaded(
    sent: Sequence[Parcel], schema: pa.Schema, device: str, limit: int | None = None
) -> Table:
    batch = parcels.unpacked(sent, device, limit)._batch
    return Table(Batch(batch.backend, tuple(schema.names), batch.columns, batch.length), schema)


def _described(shard: Shard) -> pa.Table:
    return shard.table().describe()


def _on_each(
    placed: Placement, function: Callable[[Shard], T], only: slice = slice(None)
) -> list[T]:
    def run(tasks: Tasks) -> list[T]:
        held = tasks.held(placed)[only]
        return tasks.results([tasks.submit(worker, function, shard) for shard, worker in held])

    return placed.attempted(run)


def _on_one(placed: Placement, function: Callable[[Shard], T], index: int) -> T:
    return _on_each(placed, function, slice(index, index + 1))[0]
