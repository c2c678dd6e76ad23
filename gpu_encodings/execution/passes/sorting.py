"""Sorts a range of the first key at a time. The ranges come from a sample."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from gpu_encodings.core.dtypes import I64
from gpu_encodings.encodings import plain
from gpu_encodings.execution import ordering, stage_runner
from gpu_encodings.execution.batches import Batch, places
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.passes import shares
from gpu_encodings.execution.passes.rows import rows_within, slices, stored, written
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col, lit
from gpu_encodings.plan.physical.operators import Compute, Keep, Order

# A sort holds a word and a place for each row, several times over.
_SORTING_BYTES = 64
# With so many rows of the sample for each, few ranges are half as large again as they should be.
_SAMPLED = 16


def sort(rows: Batch, order: Order) -> Batch:
    if order.descending == (False,) and shares.rising(rows, order.by[0]):
        return rows
    # The sorted rows are a second copy, and a range may be larger than was meant.
    most = rows_within(rows, _SORTING_BYTES) // 2
    shares.note(-(-rows.length // most), "range", order.by[:1])
    return stored(_pieces(rows, order, most), rows.backend)


def _pieces(rows: Batch, order: Order, most: int) -> Iterator[Batch]:
    """The sorted rows, one piece after another."""
    if not order.by:
        yield from slices(Work(rows))  # They all tie, and the sort is stable.
        return
    wanted = -(-rows.length // most)
    if wanted <= 1:
        yield ordering.sort(rows, order, False)
        return
    key, descending, count = order.by[0], order.descending[0], shares.parts_for(wanted)
    for test, is_one_value in _ranges(key, descending, _limits(rows, key, descending, count)):
        part = written(Work(rows, (Keep(test),)))
        if is_one_value:
            yield from _pieces(part, Order(order.by[1:], order.descending[1:]), most)
        elif part.length > 2 * most and part.length < rows.length:
            yield from _pieces(part, order, most)
        else:
            yield ordering.sort(part, order, False)
        del part


def _limits(rows: Batch, key: Expr, descending: bool, count: int) -> list[pa.Scalar]:
    """Values of the key that cut the rows into so many ranges of about one size, in order."""
    chosen = np.random.default_rng(rows.length).integers(rows.length, size=_SAMPLED * count)
    indices = plain.from_vector(np.sort(chosen), I64).map_buffers(rows.backend.upload)
    sample = stage_runner.take(
        rows.select(tuple(sorted(key._columns))), places(indices, rows.length)
    )
    name = str(key)  # A key that cannot be sorted is refused by this name.
    keys = Work(sample, (Compute((name,), (key,)),)).run()
    (values,) = reloading.to_arrow(ordering.sort(keys, Order((col(name),), (descending,)), True))
    # The first and last are kept too, so that a key with one value has it twice.
    picked = (values[place] for place in (*range(0, len(values), _SAMPLED), len(values) - 1))
    return [value for value in picked if value.is_valid]


def _ranges(key: Expr, descending: bool, limits: list[pa.Scalar]) -> Iterator[tuple[Expr, bool]]:
    """A test for each range in turn, and whether it has one value only. Nulls come last.

    A limit that comes twice may have any number of rows, and so gets a range to itself.
    """
    after = ~key.is_null()
    for _, equal in groupby(limits, _identity):
        first, *others = equal
        limit = lit(first)
        if others:
            yield after & (key > limit if descending else key < limit), False
            yield key == limit, True
        else:
            yield after & (key >= limit if descending else key <= limit), False
        after = key < limit if descending else key > limit
    yield after, False
    yield key.is_null(), True


def _identity(value: pa.Scalar) -> object:
    """Equal for values that tie in a sort, as both zeros do, and all NaNs."""
    if not pa.types.is_floating(value.type):
        return value
    number = value.as_py()
    return number if number == number else "NaN"
