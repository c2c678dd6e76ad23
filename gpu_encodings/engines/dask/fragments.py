"""The piece of a plan that one task runs, and what a worker does with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, cast

import pyarrow as pa

from gpu_encodings.api.tables import Query, Table
from gpu_encodings.backends import devices
from gpu_encodings.engines.dask import parcels
from gpu_encodings.engines.dask.parcels import Parcel
from gpu_encodings.engines.dask.shards import Shard
from gpu_encodings.execution.batches import Batch, Relation, row_numbers
from gpu_encodings.execution.passes.rows import with_room
from gpu_encodings.plan.logical.nodes import Join, Node, Scan, Stored
from gpu_encodings.plan.logical.steps import placeholder
from gpu_encodings.plan.logical.traversal import inputs_first

Future: TypeAlias = Any
Input: TypeAlias = Shard | Parcel

# Up to this many rows that have travelled are merged on the host, as a small aggregate is finished.
HOST_ROWS = 1 << 16


class Site(NamedTuple):
    """Where a task runs."""

    worker: str
    device: str
    room: int | None  # The device memory that a `memory_limit` leaves there.


@dataclass(frozen=True, eq=False)
class Source:
    """Stands in a scan for the results of other tasks: one shard, or parcels end to end."""

    futures: tuple[Future, ...]
    names: tuple[str, ...]
    is_numbered: bool = False  # Whether the last of `names` is a new column of the rows' numbers.

    def scan(self, label: str, columns: tuple[str, ...] | None = None) -> Scan:
        return Scan(cast(Stored, self), self.names if columns is None else columns, label)


@dataclass(frozen=True, eq=False)
class Fragment:
    """A plan without its rows. It is flat, so pickling it needs no deep recursion."""

    # Each node over placeholders, with the positions of its inputs. A scan has that of its source.
    steps: tuple[tuple[Node, tuple[int, ...]], ...]
    sources: tuple[Source, ...]  # Their futures are positions among the task's inputs.
    site: Site

    def query(self, inputs: Sequence[Input]) -> Query:
        joins = any(isinstance(step, Join) for step, _ in self.steps)
        tables = [self._relation(source, inputs, joins) for source in self.sources]
        made: list[Node] = []
        for step, below in self.steps:
            if isinstance(step, Scan):
                made.append(replace(step, table=tables[below[0]]))
            else:
                made.append(step.over([made[at] for at in below]))
        return Query(made[-1])

    def _relation(self, source: Source, inputs: Sequence[Input], joins: bool) -> Stored:
        """Even a few rows may join into many, so a join always runs on the device."""
        own, (_, device, room) = [inputs[at] for at in source.futures], self.site
        if isinstance(own[0], Shard):
            table = own[0].table()
        else:
            sent = cast("list[Parcel]", own)
            is_few = not joins and sum(each.rows for each in sent) <= HOST_ROWS
            table = parcels.unpacked(sent, "cpu" if is_few else device, room)
        if joins and table.device != device:
            table = Table(table._batch.to(devices.resolve(device)), table.schema)
        if room is not None and table.device == device and table._batch.room is None:
            # Rows that an earlier stage computed know nothing of the worker's limit.
            table = Table(with_room(table._batch, room), table.schema)
        if table._plan.names == source.names:
            return cast(Scan, table._plan).table  # It remembers what earlier queries found.
        columns, schema = list(table._batch.columns), table.schema
        if source.is_numbered:
            columns.append(row_numbers(len(table)))
            schema = schema.append(pa.field(source.names[-1], pa.int64()))
        return Relation(Batch(table._batch.backend, source.names, columns, len(table)), schema)


def cut(plan: Node, site: Site) -> tuple[Fragment, list[Future]]:
    """Takes a plan whose scans are all of `Source`s. Gives the futures that its task needs too."""
    places: dict[Node, int] = {}
    steps: list[tuple[Node, tuple[int, ...]]] = []
    sources: dict[Source, int] = {}
    for node in inputs_first(plan):
        places[node] = len(places)
        if isinstance(node, Scan):
            number = sources.setdefault(cast(Source, node.table), len(sources))
            steps.append((replace(node, table=cast(Stored, None)), (number,)))
        else:
            alone = node.over([placeholder(each.names) for each in node.inputs])
            steps.append((alone, tuple(places[each] for each in node.inputs)))
    futures: list[Future] = []
    sent = []
    for source in sources:
        positions = range(len(futures), len(futures) + len(source.futures))
        sent.append(replace(source, futures=tuple(positions)))
        futures += source.futures
    return Fragment(tuple(steps), tuple(sent), site), futures


def kept(fragment: Fragment, *inputs: Input) -> Shard:
    """Its result stays on the device, for later tasks of the same query."""
    return Shard(None, fragment.query(inputs)._run())


def packed(fragment: Fragment, *inputs: Input) -> Parcel:
    return parcels.packed(fragment.query(inputs)._run())


def decoded(fragment: Fragment, *inputs: Input) -> pa.Table:
    return fragment.query(inputs).to_arrow()


def explained(fragment: Fragment, *inputs: Input) -> str:
    return fragment.query(inputs).explain()


def collected(fragment: Fragment, *inputs: Input) -> Table:
    return fragment.query(inputs).collect()


def sliced(fragment: Fragment, offset: int, length: int, shard: Shard) -> pa.Table:
    """The result for some rows of its one shard."""
    table = shard.table()  # A new slice would need new descriptors and codes.
    is_whole = offset == 0 and length >= len(table)
    return decoded(fragment, shard if is_whole else Shard(None, table.slice(offset, length)))
