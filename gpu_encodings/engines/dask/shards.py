"""A worker's part of a table, and how it is made again."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpu_encodings.arrays import Array
from gpu_encodings.columns import Column, Signature
from gpu_encodings.dtypes import Bounds
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.io.datasets import Dataset
from gpu_encodings.io.paths import Path, locate
from gpu_encodings.io.pieces import naming, unchanged
from gpu_encodings.io.read import load_pieces
from gpu_encodings.logical import has_kernels, logical
from gpu_encodings.plan import stages
from gpu_encodings.plan.scopes import Inputs
from gpu_encodings.tables import Table


class Shard:
    """Dask may move a result, or spill it to disk. Only the recipe goes, never decoded rows."""

    def __init__(self, recipe: Callable[[], Table], table: Table | None = None) -> None:
        self.recipe, self._table, self._lock = recipe, table, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.recipe,)

    def table(self) -> Table:
        with self._lock:
            if self._table is None:
                self._table = self.recipe()
            return self._table


def built(recipe: Callable[..., Table], *sources: Shard) -> Shard:
    """It keeps only its sources' recipes, so that their tables can be freed before it."""
    return Shard(partial(_again, recipe, *(each.recipe for each in sources)), recipe(*sources))


def _again(recipe: Callable[..., Table], *sources: Callable[[], Table]) -> Table:
    return recipe(*map(Shard, sources))


def _stamp(path: str) -> tuple[int, int]:
    with naming(path):
        status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class _Files:
    """Every shard looks at all the files, so that they agree on types and on Hive keys."""

    paths: list[str]
    root: str
    columns: list[str] | None
    stamps: list[tuple[int, int]]
    pieces: int

    def load(self, start: int, stop: int, device: str | None, limit: int | None) -> Table:
        with unchanged(self.paths):
            for path, stamp in zip(self.paths, self.stamps, strict=True):
                if _stamp(path) != stamp:
                    raise InvalidValueError(
                        f"{path} is not the file that the table was read from, so a shard cannot "
                        "be made from it: read the table again"
                    )
            dataset = Dataset(self.paths, self.root, self.columns)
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
) -> list[Callable[[], Table]]:
    """Up to `count` shards of about equal size, whose rows follow one another."""
    paths, root = locate(path)
    stamps = list(map(_stamp, paths))
    dataset = Dataset(paths, root, columns)
    if not dataset.labels:
        # Arrow loses the rows of a table without columns when it is sent or joined.
        raise InvalidValueError("a sharded table needs at least one column")
    rows = [piece.rows for piece in dataset.pieces()]
    sizes = np.ones(len(rows)) if None in rows else np.array(rows, float) + 1
    # A piece goes to the shard that its middle falls in.
    owners = (np.cumsum(sizes) - sizes / 2) * count // max(sizes.sum(), 1)
    cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(rows)]
    files = _Files(paths, root, columns, stamps, len(rows))
    return [partial(files.load, start, stop, device, limit) for start, stop in pairwise(cuts)]


class Outline(NamedTuple):
    """What the client knows of a shard."""

    schema: pa.Schema
    rows: int
    nbytes: int
    device: str
    columns: list[tuple[bool, Bounds | None]]  # Whether each has nulls, and any values' bounds.


def outline(shard: Shard) -> Outline:
    table = shard.table()
    columns = [_known(Array(column, table._batch.backend)) for column in table._batch.columns]
    return Outline(table.schema, len(table), table.nbytes, table.device, columns)


def _known(array: Array) -> tuple[bool, Bounds | None]:
    if not isinstance(array._column, Column):
        return False, None
    logical, nullable, bounds, _ = array._column.signature
    # The zeros under nulls would draw a variance's pivot away from the other shards' values.
    may_be_void = nullable and bounds == (0, 0) and logical.dtype.kind == "int"
    is_void = len(array) == (array.null_count if may_be_void else 0)
    return nullable, None if is_void else bounds


def inputs(outlines: Sequence[Outline]) -> Inputs:
    """The shards as one table, to plan against."""
    schema, signatures = outlines[0].schema, list[Signature | str]()
    for index, kind in enumerate(schema.types):
        nullable, bounds = zip(*(each.columns[index] for each in outlines), strict=True)
        lows, highs = zip(*[*filter(None, bounds)] or [(0, 0)], strict=True)
        signatures.append(
            Signature(logical(kind), any(nullable), (min(lows), max(highs)), False)
            if has_kernels(kind)
            else str(kind)
        )
    return stages.inputs(tuple(schema.names), tuple(signatures), sum(e.rows for e in outlines))
