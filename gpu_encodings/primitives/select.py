"""Select: a filter's bitmap and offsets, then one kernel for each column that is kept."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from gpu_encodings.columns import Column
from gpu_encodings.cuda.runtime import Runtime
from gpu_encodings.cuda.source import Primitive
from gpu_encodings.dtypes import BOOL, TEXT
from gpu_encodings.logical import Logical
from gpu_encodings.plan import ops
from gpu_encodings.plan.ops import TRUE, Op, Source
from gpu_encodings.plan.programs import Frame, Output, Program, output
from gpu_encodings.primitives.decode import Buffers, decode
from gpu_encodings.primitives.hash_tables import HashTables
from gpu_encodings.primitives.launch import Pass, running
from gpu_encodings.primitives.offsets import Offsets
from gpu_encodings.tune.policies import SelectPolicy

_HEADER = "primitives/select.cuh"
_MARK = Primitive("mark", _HEADER, "Mark")


class Selection:
    """Some rows of a frame: a C++ `Selection`."""

    def __init__(self, current: Pass) -> None:
        self.offsets = Offsets(current)
        self.bitmap = current.empty(current.tiles * 32, np.uint32)
        self.words = self.bitmap.address, *self.offsets.words
        self.count = 0
        # If these are the first rows of a column's runs, the operation that reads that column.
        self.key: Op | None = None


def mark(
    runtime: Runtime, program: Program, frame: Frame, tables: HashTables | None = None
) -> Selection:
    with running(runtime, SelectPolicy, program, frame, tables) as current:
        selection = Selection(current)
        current.launch(_MARK, *selection.words)
        selection.count = selection.offsets.scan(current)
        return selection


def select(runtime: Runtime, result: Output, frame: Frame, selection: Selection) -> Column:
    with running(runtime, SelectPolicy, result.program, frame) as current:
        assert isinstance(current.policy, SelectPolicy)
        buffers = Buffers(current, result, result.dtype, selection.count)
        for bitmap in buffers.bitmaps:
            runtime.fill(bitmap, 0)
        compact = Primitive(
            "compact", _HEADER, "Compact", (buffers.type, current.policy.sparse_rows)
        )
        if result.program.values == (selection.key,) and not result.nullable:
            compact = Primitive(
                "copy_keys", "primitives/reduce_by_key.cuh", "CopyKeys", (buffers.type, "Reader0")
            )
        current.launch(compact, *selection.words, *buffers.words)
        column = buffers.column(selection.count)
    # Strings were selected as views of the input and of the pass's literals, both still alive.
    return copy_text(runtime, column) if result.dtype is TEXT else column


def copy_text(runtime: Runtime, views: Column) -> Column:
    """Gives a column of string views its own bytes."""
    copy = _text_copy(views.logical, views.signature.nullable)
    return decode(runtime, copy, Frame([views], views.length, ()), TEXT)


@lru_cache(maxsize=256)
def _text_copy(logical: Logical, nullable: bool) -> Output:
    """Kernels are found by their program's identity."""
    valid = ops.read(Source(0, BOOL, validity=True)) if nullable else TRUE
    return output(logical, ops.read(Source(0, TEXT)), valid, ())
