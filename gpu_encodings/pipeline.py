"""Cuts a query's steps into stages, and does less work where `head` allows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_encodings import canonical, execute
from gpu_encodings.columns import Column
from gpu_encodings.devices import Backend
from gpu_encodings.dtypes import I64
from gpu_encodings.encodings import plain
from gpu_encodings.execute import Batch
from gpu_encodings.logical import Logical
from gpu_encodings.plan.expressions import col, lit
from gpu_encodings.plan.stages import Step, stage

# `head` after a filter looks at this many rows first, and eight times more each time after.
FIRST_ROWS = 1 << 20
# Top-k finds its threshold among this many rows, if the table has several times more.
SAMPLE_ROWS = 1 << 15
ROW_WISE = ("filter", "select", "with_columns")


class Relation(NamedTuple):
    batch: Batch
    schema: pa.Schema


class Segment(NamedTuple):
    """Steps that work row by row, then those that end their stage."""

    fused: tuple[Step, ...]
    ending: tuple[Step, ...]  # An aggregate, a sort, a head, a sort and a head, or nothing.


def segments(steps: Sequence[Step]) -> Iterator[Segment]:
    start = 0
    for index, step in enumerate(steps):
        if index >= start and step.kind not in ROW_WISE:
            end = index + 1
            end += step.kind == "sort" and end < len(steps) and steps[end].kind == "head"
            yield Segment(tuple(steps[start:index]), tuple(steps[index:end]))
            start = end
    if start < len(steps):
        yield Segment(tuple(steps[start:]), ())


def run(steps: Sequence[Step], source: Relation) -> Relation:
    """A result of a few groups may be left on the CPU, where they were finished."""
    for fused, ending in segments(steps):
        kind = ending[0].kind if ending else None
        if kind == "head":
            source = _head(fused, ending[0].detail, source)
        elif kind == "sort" and len(ending) == 1:
            source = _stage(ending, _stage(fused, source))
        elif kind == "sort":
            source = _top(fused, ending[0], ending[1].detail, source)
        else:
            source = _stage((*fused, *ending), source)
    return source


def _stage(steps: Sequence[Step], source: Relation) -> Relation:
    if not steps or _is_in_order(steps[0], source.batch):
        return source
    origins, batch = execute.run(stage(steps), source.batch)
    if steps[-1].kind == "agg":
        kinds = tuple([column.logical for column in batch.columns if isinstance(column, Column)])
        return Relation(batch, _schema(batch.names, kinds))
    fields = [
        (name, column.type) if origin is None else source.schema.field(origin).with_name(name)
        for name, column, origin in zip(batch.names, batch.columns, origins, strict=True)
    ]
    return Relation(batch, pa.schema(fields, source.schema.metadata))


@lru_cache(maxsize=1024)
def _schema(names: tuple[str, ...], kinds: tuple[Logical, ...]) -> pa.Schema:
    return pa.schema([(name, kind.arrow) for name, kind in zip(names, kinds, strict=True)])


def _is_in_order(step: Step, batch: Batch) -> bool:
    if step.kind != "sort" or any(step.detail):
        return False
    names = tuple([expr._detail if expr._op == "column" else None for expr in step.exprs])
    return names == batch.sorted_by[: len(names)]


def _first(source: Relation, count: int) -> Relation:
    return source._replace(batch=source.batch.slice(0, min(count, source.batch.length)))


def _head(steps: Sequence[Step], count: int, source: Relation) -> Relation:
    is_filtered = any(step.kind == "filter" for step in steps)
    rows = max(count, FIRST_ROWS) if is_filtered else count
    while True:
        result = _stage(steps, _first(source, rows))
        if result.batch.length >= count or rows >= source.batch.length:
            return _first(result, count)
        rows *= 8


def _top(steps: Sequence[Step], sort: Step, count: int, source: Relation) -> Relation:
    """Sorts only the rows whose first key is no worse than a threshold taken from a sample.

    The result is exact whatever the sample: if too few rows pass, the threshold is loosened.
    """
    key, descending, length = sort.exprs[0], sort.detail[0], source.batch.length
    if length > 4 * SAMPLE_ROWS and count < length // 8:
        rows = np.sort(np.random.default_rng(0).integers(0, length, SAMPLE_ROWS))
        sample = source._replace(
            batch=execute.take(source.batch, _indices(rows, source.batch.backend))
        )
        ranking = Step("select", (key,), ("key",)), Step("sort", (col("key"),), (), (descending,))
        ranked = run((*steps, *ranking), sample).batch
        rank = 2 * count * SAMPLE_ROWS // length + 8
        while rank < ranked.length:
            threshold = canonical.to_arrow(ranked.columns[0].slice(rank, 1), ranked.backend)[0]
            if not threshold.is_valid:
                break
            passes = key >= lit(threshold) if descending else key <= lit(threshold)
            candidates = _stage((*steps, Step("filter", (passes,))), source)
            if candidates.batch.length >= count:
                return _first(_stage((sort,), candidates), count)
            rank *= 8
    return _first(_stage((sort,), _stage(steps, source)), count)


def _indices(rows: np.ndarray, backend: Backend) -> Column:
    node = plain.from_vector(rows, I64).map_buffers(backend.upload)
    return execute.integers(node, (0, int(rows.max())))
