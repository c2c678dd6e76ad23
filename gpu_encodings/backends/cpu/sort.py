"""The stable order of a frame's rows, in NumPy."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow.compute as pc

from gpu_encodings.backends.cpu import morsels
from gpu_encodings.backends.cpu.evaluate import Rows
from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import NDArray, Vector
from gpu_encodings.plan.physical.plans import Ordering
from gpu_encodings.plan.physical.programs import Frame, Output

_DIRECTIONS = {False: pc.ArraySortOptions("ascending"), True: pc.ArraySortOptions("descending")}


def order(plan: Ordering, frame: Frame) -> NDArray:
    return order_by((_words(output, frame), down) for output, down in reversed(plan.words))


def _words(output: Output, frame: Frame) -> Vector:
    pieces = morsels.run(output.program, frame, partial(_word, output, frame))
    return vectors.concatenate(pieces, output.dtype)


def order_by(words: Iterable[tuple[Vector, bool]]) -> NDArray:
    """The words come from the least significant, each with whether it is descending."""
    rows: NDArray | None = None
    for word, descending in words:
        step = _argsort(word if rows is None else vectors.take(word, rows), descending)
        rows = step if rows is None else rows.take(step)
    assert rows is not None
    return rows


def _word(output: Output, frame: Frame, rows: Rows, _: int) -> Vector:
    rows.check(output.program.faults, frame.literals)
    return vectors.convert(rows[output.program.values[0]], output.dtype)


def _argsort(word: Vector, descending: bool) -> NDArray:
    """Only strings can be `descending`."""
    if isinstance(word, np.ndarray):
        return word.argsort(kind="stable")
    rows = pc.call_function("array_sort_indices", [word], _DIRECTIONS[descending])
    return vectors.as_numpy(rows).view(np.int64)
