"""The primitives of windows, in NumPy. `devices.Backend` says what each gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpu_encodings.core import vectors
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import F64, I64, NDArray
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import plain, registry

# A fold combines this many items one by one, and then their totals in the same way.
_BLOCK = 8

Combine: TypeAlias = Callable[[NDArray, NDArray], NDArray]


def _decoded(column: Column, node: Node | None = None) -> NDArray:
    node = node or column.partitions[0].values
    vector: NDArray = registry.decode(node, column.offset, column.offset + column.length)
    return vector


def _indices(column: Column) -> NDArray:
    return _decoded(column).astype(np.int64, copy=False)


def number_runs(heads: NDArray) -> tuple[Node, Node]:
    starts = np.append(np.flatnonzero(heads), len(heads))
    return plain.from_vector(heads.cumsum() - 1, I64), plain.from_vector(starts, I64)


def invert(order: Column) -> Node:
    places = np.empty(order.length, np.int64)
    places[_indices(order)] = np.arange(order.length)
    return plain.from_vector(places, I64)


def search(keys: Column, limits: Column, starts: Column, ends: Column, passes: bool) -> Node:
    rising, wanted = _decoded(keys), _decoded(limits)
    low, high = _indices(starts).copy(), _indices(ends).copy()
    while len(rows := np.flatnonzero(low < high)):
        middle = (low[rows] + high[rows]) // 2
        is_before = (np.less_equal if passes else np.less)(rising[middle], wanted[rows])
        low[rows[is_before]] = middle[is_before] + 1
        high[rows[~is_before]] = middle[~is_before]
    return plain.from_vector(low, I64)


def fold(kind: str, values: Column, starts: Column, ends: Column) -> Node:
    (part,) = values.partitions
    dtype, low, high = part.values.dtype, _indices(starts), _indices(ends)
    items = vectors.convert(_decoded(values), dtype)
    combine: Combine = {"min": np.minimum, "max": np.maximum}.get(kind, np.add)
    identity = np.full(1, {"min": dtype.high, "max": dtype.low}.get(kind, 0), dtype.host)
    if kind == "deviations":
        combine, identity = _merged, np.zeros((1, 4))
        with np.errstate(invalid="ignore"):
            items = np.stack([np.ones(len(items)), items.real, items.imag, items.real * 0], axis=1)
    if part.validity:
        items = items.copy()
        items[~_decoded(values, part.validity)] = identity
    if combine is np.add and dtype.kind == "int":
        # Unlike those of floats, differences of running sums of integers are exact.
        sums = np.concatenate([identity, items.cumsum(dtype=dtype.host)])
        return plain.from_vector(sums[high] - sums[low], dtype)
    with np.errstate(all="ignore"):
        totals = _fold(items, low, high, combine, identity)
    if kind == "deviations":
        return plain.from_vector(totals[:, 3], F64)
    return plain.from_vector(totals, dtype)


def _fold(
    items: NDArray, low: NDArray, high: NDArray, combine: Combine, identity: NDArray
) -> NDArray:
    """A range is the end of one block, some whole blocks, and the start of another.

    Neighbours' ranges have the same whole blocks, so each level has a fraction of the last's work.
    """
    is_new = np.ones(len(low), bool)
    is_new[1:] = (low[1:] != low[:-1]) | (high[1:] != high[:-1])
    low, high = low[is_new], high[is_new]
    totals = identity.repeat(len(low), axis=0)
    first, last = low // _BLOCK, (high - 1) // _BLOCK
    rows = np.flatnonzero(first == last)
    for step in range(_BLOCK):
        rows = rows[low[rows] + step < high[rows]]
        totals[rows] = combine(totals[rows], items[low[rows] + step])
    rows = np.flatnonzero(first < last)
    if len(rows):
        up_to = np.concatenate([items, identity.repeat(-len(items) % _BLOCK, axis=0)])
        onwards = up_to.copy()
        for step in range(1, _BLOCK):
            back = _BLOCK - 1 - step
            up_to[step::_BLOCK] = combine(up_to[step - 1 :: _BLOCK], up_to[step::_BLOCK])
            onwards[back::_BLOCK] = combine(onwards[back::_BLOCK], onwards[back + 1 :: _BLOCK])
        middle = _fold(onwards[::_BLOCK], first[rows] + 1, last[rows], combine, identity)
        totals[rows] = combine(combine(onwards[low[rows]], middle), up_to[high[rows] - 1])
    return totals[is_new.cumsum() - 1]


def _merged(a: NDArray, b: NDArray) -> NDArray:
    """As `Deviations` in `kernels/primitives/fold.cuh`, with a column for each of its members."""
    (a_count, a_anchor, a_offset, a_sum), (b_count, b_anchor, b_offset, b_sum) = a.T, b.T
    count, gap = a_count + b_count, (b_anchor - a_anchor) + (b_offset - a_offset)
    step = gap * (b_count / count)
    both = np.stack(
        [count, a_anchor, a_offset + step, a_sum + b_sum + gap * step * a_count], axis=1
    )
    return np.where(a[:, :1] == 0, b, np.where(b[:, :1] == 0, a, both))
