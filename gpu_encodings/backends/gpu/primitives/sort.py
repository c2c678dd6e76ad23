"""The stable order of a plain column without nulls."""

from __future__ import annotations

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives.launch import running_bare
from gpu_encodings.backends.policies.kinds import DecodePolicy
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import I64, TEXT
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import plain, registry


def argsort(runtime: Runtime, column: Column, descending: bool) -> Node:
    """The column has two rows or more. Only strings can be `descending`."""
    node, count = column.partitions[0].values, column.length
    with running_bare(runtime, DecodePolicy) as current:
        if node.dtype is not TEXT:
            order = runtime.argsort(node.buffers["values"].part(column.offset, count))
            return plain.from_buffers(I64, count, {"values": order})
        reader = registry.reader(node)
        merge = Primitive("merge_text", "primitives/sort_text.cuh", "MergeText", (reader.type,))
        order, spare = current.empty(count, np.int64), current.empty(count, np.int64)
        for level in range((count - 1).bit_length()):
            arguments = column.offset, count, descending, 1 << level, order.address, spare.address
            current.launch_threads(merge, count, *reader.words, *arguments)
            order, spare = spare, order
        return plain.from_buffers(I64, count, {"values": order})
