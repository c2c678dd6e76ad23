"""Collect: several columns of the rows that pass a filter, in one launch and in any order."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives.decode import Buffers
from gpu_encodings.backends.gpu.primitives.launch import running
from gpu_encodings.backends.policies.kinds import SelectPolicy
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import BOOL, TEXT
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.plan.physical.ops import TRUE
from gpu_encodings.plan.physical.plans import Collection
from gpu_encodings.plan.physical.programs import Frame

# Room for this many rows is tried first. With too little, the pass counts them and runs again.
FIRST_ROWS = 1 << 20
_LEAST_ROWS = 1 << 10


@lru_cache(maxsize=1024)
def _most_seen(runtime: Runtime, plan: Collection, length: int) -> list[int]:
    """The most rows that have passed when this plan ran on so many. It only sizes the output."""
    return []


@lru_cache(maxsize=1024)
def _primitive(plan: Collection) -> Primitive:
    types = (output.dtype for output in plan.outputs if output.dtype is not BOOL)
    return Primitive(
        "collect", "primitives/collect.cuh", "Collect", (len(plan.program.masks), *types)
    )


def collect(runtime: Runtime, plan: Collection, frame: Frame) -> tuple[list[Column], int]:
    """The outputs and their length. Strings are views of the frame's, which they keep alive."""
    seen = _most_seen(runtime, plan, frame.length)
    expected = max((most + most // 4 + _LEAST_ROWS for most in seen), default=FIRST_ROWS)
    if (budget := budgets.current()) and budget.left is not None:
        # A guess must not be what runs out of room.
        row_bytes = sum(each.dtype.size + 1 for each in plan.outputs)
        expected = min(expected, max(budget.left // (2 * row_bytes + 1), _LEAST_ROWS))
    capacity = frame.length if plan.program.keep is TRUE else min(expected, frame.length)
    # If there turns out to be no memory for so many, the next run starts afresh.
    earlier, seen[:] = list(seen), []
    while True:
        with running(runtime, SelectPolicy, plan.program, frame) as current:
            buffers = [Buffers(current, each, each.dtype, capacity) for each in plan.outputs]
            values = [each.values for each in buffers if each.values]
            bitmaps = [bitmap for each in buffers for bitmap in each.bitmaps]
            counter = current.empty(1, np.uint64)
            for buffer in (counter, *bitmaps):
                runtime.fill(buffer, 0)
            addresses = [buffer.address for buffer in (*values, *bitmaps)]
            current.launch(_primitive(plan), counter.address, capacity, *addresses, 0)
            posted = current.post(counter)
        count = int(posted[0])
        if count <= capacity:
            seen[:] = [max([count, *earlier])]
            columns = [each.column(count) for each in buffers]
            if capacity > 2 * (count + _LEAST_ROWS):
                columns = _without_spare_room(runtime, columns)
            for node in (column.partitions[0].values for column in columns):
                if node.dtype is TEXT:
                    current.outlive_with(node.buffers["values"], frame.columns)
            return columns, count
        capacity = count
        del current, buffers, values, bitmaps


def _without_spare_room(runtime: Runtime, columns: list[Column]) -> list[Column]:
    def copied(buffer: DeviceBuffer) -> DeviceBuffer:
        copy = runtime.empty(buffer.size, buffer.dtype)
        runtime.copy(buffer, copy)
        return copy

    with runtime.activate():
        parts = [c.partitions[0].map_nodes(lambda n: n.map_buffers(copied)) for c in columns]
        runtime.synchronize()
    return [Column(c.logical, [part], 0, c.length) for c, part in zip(columns, parts, strict=True)]
