"""A worker's part of a table, and how it is made again."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpu_encodings.api.arrays import Array
from gpu_encodings.api.read import load_pieces
from gpu_encodings.api.tables import Table
from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import CPU
from gpu_encodings.core.columns import AnyColumn, Column, Signature
from gpu_encodings.core.dtypes import Bounds
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import has_categories, has_kernels, logical
from gpu_encodings.encodings.arrow import carried, categories
from gpu_encodings.engines.dask.parcels import packed, unpacked
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading import appending, reloading
from gpu_encodings.io.files.datasets import Dataset
from gpu_encodings.io.files.paths import Found, Path, locate
from gpu_encodings.io.files.pieces import unchanged, versions
from gpu_encodings.io.storage.locations import Version
from gpu_encodings.io.unlike_columns import concatenated
from gpu_encodings.plan.inputs import inputs


class Shard:
    """Dask may move a result, or spill it to disk. Only the recipe goes, never decoded rows."""

    def __init__(self, recipe: Callable[[], Table] | None, table: Table | None = None) -> None:
        """Rows that a query keeps only while it runs have no recipe, and go as a parcel."""
        self.recipe = recipe
        self._table = table
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.recipe is None:
            rows = self.table()
            return Shard, (partial(unpacked, [packed(rows)], rows.device, rows._batch.room),)
        return Shard, (self.recipe,)

    def table(self) -> Table:
        with self._lock:
            if self._table is None:
                assert self.recipe is not None
                self._table = self.recipe()
            return self._table


def built(recipe: Callable[..., Table], *sources: Shard) -> Shard:
    """It keeps only its sources' recipes, so that their tables can be freed before it."""
    return Shard(partial(_again, recipe, *(each.recipe for each in sources)), recipe(*sources))


def _again(recipe: Callable[..., Table], *sources: Callable[[], Table] | None) -> Table:
    return recipe(*map(Shard, sources))


@dataclass(frozen=True)
class _Files:
    """Every shard looks at all the files, so that they agree on types and on Hive keys."""

    found: Found
    columns: list[str] | None
    versions: list[Version]
    pieces: int

    def load(self, start: int, stop: int, device: str | None, limit: int | None) -> Table:
        with unchanged(self.found.files) as current:
            for path, old, new in zip(self.found.files, self.versions, current, strict=True):
                # Machines that share a file may give it different inodes.
                if (old.size, old.stamp) != (new.size, new.stamp):
                    raise InvalidValueError(
                        f"{path} is not the file that the table was read from, so a shard cannot "
                        "be made from it: read the table again"
                    )
            dataset = Dataset(*self.found, self.columns)
            pieces = list(dataset.pieces())
            if len(pieces) != self.pieces:
                raise InvalidValueError(
                    "a worker cuts the files otherwise than the client: install one version of "
                    "gpu-encodings on both"
                )
            return load_pieces(dataset, pieces[start:stop], device, limit)


def recipes(
    path: Path | Sequence[Path],
    columns: list[str] | None,
    device: str | None,
    limit: int | None,
    count: int,
    filesystem: Any = None,
) -> list[Callable[[], Table]]:
    """Up to `count` shards of about equal size, whose rows follow one another."""
    found = locate(path, filesystem)
    before = versions(found.files)
    dataset = Dataset(*found, columns)
    if not dataset.labels:
        # Arrow loses the rows of a table without columns when it is sent or joined.
        raise InvalidValueError("a sharded table needs at least one column")
    rows = [piece.rows for piece in dataset.pieces()]
    sizes = np.ones(len(rows)) if None in rows else np.array(rows, float) + 1
    # A piece goes to the shard that its middle falls in.
    owners = (np.cumsum(sizes) - sizes / 2) * count // max(sizes.sum(), 1)
    cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(rows)]
    files = _Files(found, columns, before, len(rows))
    return [partial(files.load, start, stop, device, limit) for start, stop in pairwise(cuts)]


class Outline(NamedTuple):
    """What the client knows of a shard."""

    schema: pa.Schema
    rows: int
    nbytes: int
    device: str
    room: int | None  # The device memory that a `memory_limit` leaves.
    columns: list[tuple[bool, Bounds]]  # Whether each has nulls, and its bounds.
    empty: dict[int, pa.ChunkedArray]  # Each ordered column without its rows, for its categories.


def outline(shard: Shard) -> Outline:
    table = shard.table()
    columns = list(map(_known, table._batch.columns))
    empty = {
        index: Array(column, table._batch.backend)[:0].to_arrow()
        for index, column in enumerate(table._batch.columns)
        if has_categories(column.type)
    }
    room = table._batch.room
    return Outline(table.schema, len(table), table.nbytes, table.device, room, columns, empty)


def _known(column: AnyColumn) -> tuple[bool, Bounds]:
    if not isinstance(column, Column):
        return False, (0, 0)
    return column.signature.nullable, column.signature.bounds


def with_all_categories(outlines: Sequence[Outline]) -> Callable[[Shard], Table] | None:
    """A recipe that gives a shard the ordered categories of all, unless each has them already.

    Rows hold ranks, by which they are compared and dealt to workers, so all shards need one list.
    """
    wanted = {}
    for index in outlines[0].empty:
        own = [each.empty[index] for each in outlines]
        first, *others = (list(carried.leaves(each)) for each in own)
        if any(other != first for other in others):
            wanted[index] = own
    return partial(_with_categories, wanted) if wanted else None


def _with_categories(wanted: Mapping[int, Sequence[pa.ChunkedArray]], shard: Shard) -> Table:
    """Appending no rows still adds their categories, and refuses any whose order conflicts."""
    table = shard.table()
    columns = list(table._batch.columns)
    backend = appending.backend_for(table._batch.backend, columns)
    for index, empties in wanted.items():
        field = table.schema.field(index)
        others = reloading.from_arrow(CPU, [field.name] * len(empties), empties, 0).columns
        label = f"column {field.name!r}"
        columns[index] = concatenated([columns[index], *others], field.type, backend, label)
    backend, columns = devices.loaded(backend, columns)
    return Table(Batch(backend, table._batch.names, columns, len(table)), table.schema)


class Together:
    """The shards as one table, to plan against."""

    def __init__(self, outlines: Sequence[Outline], placement: Any, query: Any) -> None:
        """`query` makes the query of a plan that reads it, for front ends that know no cluster."""
        self.outlines, self.placement, self.query = outlines, placement, query
        self.schema = outlines[0].schema
        self.length = sum(each.rows for each in outlines)
        signatures = tuple(_signature(outlines, index) for index in range(len(self.schema)))
        self.inputs = inputs(tuple(self.schema.names), signatures, self.length)
        self.fields = dict(zip(self.inputs.names, self.schema, strict=True))


def _signature(outlines: Sequence[Outline], index: int) -> Signature | str:
    kind = outlines[0].schema.field(index).type
    if not has_kernels(kind):
        return str(kind)
    own = logical(kind)
    if index in outlines[0].empty:
        own = categories.extended(own, outlines[0].empty[index], "a shard")
    nullable, bounds = zip(*(each.columns[index] for each in outlines), strict=True)
    lows, highs = zip(*bounds, strict=True)
    return Signature(own, any(nullable), (min(lows), max(highs)), False)
