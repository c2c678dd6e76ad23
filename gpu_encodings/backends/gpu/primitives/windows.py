"""The primitives of windows. `devices.Backend` says what each gives.

They read plain columns, so their kernels depend on no query and no encoding.
"""

from __future__ import annotations

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives.launch import Pass, running_bare
from gpu_encodings.backends.gpu.primitives.select import Selection
from gpu_encodings.backends.policies.kinds import WindowPolicy
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import F64, I32, I64
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.encodings import plain

_PLACES, _FOLD = "primitives/places.cuh", "primitives/fold.cuh"
_NUMBER_RUNS = Primitive("number_runs", _PLACES, "NumberRuns")
_INVERT = Primitive("invert", _PLACES, "Invert")
_MONOIDS = {"min": "Min", "max": "Max", "deviations": "Merge"}
_DEVIATIONS_BYTES = 32
_LEVELS_AT_ONCE = 5  # Of a fold's tree, that a warp builds.


def _values(column: Column) -> DeviceBuffer:
    buffer: DeviceBuffer = column.partitions[0].values.buffers["values"]
    return buffer.part(column.offset, column.length)


def _words(*columns: Column) -> list[int]:
    """Each as a C++ `Places`."""
    buffers = list(map(_values, columns))
    return [word for each in buffers for word in (each.address, each.dtype.itemsize)]


def _new_places(current: Pass, count: int, rows: int) -> tuple[Node, tuple[int, int]]:
    """Room for so many numbers up to `rows`, and its words as a C++ `Places`."""
    dtype = I32 if rows <= I32.high else I64
    buffer = current.empty(count, dtype.storage)
    return plain.from_buffers(dtype, count, {"values": buffer}), (buffer.address, dtype.size)


def number_runs(runtime: Runtime, heads: Selection, length: int) -> tuple[Node, Node]:
    with running_bare(runtime, WindowPolicy) as current:
        runs, to_runs = _new_places(current, length, length)
        starts, to_starts = _new_places(current, heads.count + 1, length)
        current.launch_threads(_NUMBER_RUNS, length, *heads.words, length, *to_runs, *to_starts)
        return runs, starts


def invert(runtime: Runtime, order: Column) -> Node:
    with running_bare(runtime, WindowPolicy) as current:
        places, words = _new_places(current, order.length, order.length)
        current.launch_threads(_INVERT, order.length, *_words(order), order.length, *words)
        return places


def search(
    runtime: Runtime, keys: Column, limits: Column, starts: Column, ends: Column, passes: bool
) -> Node:
    primitive = Primitive("search", _PLACES, "Search", (keys.partitions[0].values.dtype,))
    with running_bare(runtime, WindowPolicy) as current:
        found, words = _new_places(current, keys.length, keys.length)
        given = _values(keys).address, _values(limits).address, *_words(starts, ends)
        current.launch_threads(primitive, keys.length, *given, keys.length, passes, *words)
        return found


def fold(runtime: Runtime, kind: str, values: Column, starts: Column, ends: Column) -> Node:
    (part,), count = values.partitions, values.length
    dtype = part.values.dtype
    result, node_bytes = (F64, _DEVIATIONS_BYTES) if kind == "deviations" else (dtype, dtype.size)
    types = _MONOIDS.get(kind, "Add"), dtype
    validity = part.validity.buffers["bitmap"].address if part.validity else 0
    with running_bare(runtime, WindowPolicy) as current:
        nodes = current.empty(count * node_bytes, np.uint8)
        tree = _values(values).address, validity, values.offset, count, nodes.address
        build = Primitive("build_tree", _FOLD, "BuildTree", types)
        for level in range(0, count.bit_length() - 1, _LEVELS_AT_ONCE):
            current.launch_threads(build, count >> level, *tree, level)
        totals = current.empty(count, result.storage)
        primitive = Primitive("fold", _FOLD, "Fold", (*types, result))
        current.launch_threads(primitive, count, *tree, *_words(starts, ends), totals.address)
        return plain.from_buffers(result, count, {"values": totals})
