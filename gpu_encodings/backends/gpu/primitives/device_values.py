"""The encoders' view of values that are on a GPU.

One survey finds their bounds, their order and their sample. Runs, patches and distinct values are
selects. A transform is a reader over the values, so it is fused into whichever pass reads it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.primitives import encoder_passes, select
from gpu_encodings.backends.gpu.primitives.decode import decode
from gpu_encodings.backends.gpu.primitives.hash_tables import with_tables
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import Column, Partition
from gpu_encodings.core.dtypes import (
    BOOL,
    I32,
    U16,
    U32,
    Bounds,
    DType,
    NDArray,
    Vector,
    narrowest_type,
    unsigned,
)
from gpu_encodings.core.logical_types import Kind, Logical
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings import plain, registry, sampling
from gpu_encodings.encodings.registry import Access, Reader, compose, kernel
from gpu_encodings.encodings.values import Marks, Transform, Values
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op, Source
from gpu_encodings.plan.physical.programs import Frame, Output, Program

_MAPPED = "common/mapped.cuh"


@dataclass(frozen=True, eq=False)
class _Computed(Node):
    """Rows that a reader works out. Its buffers and children only keep what it reads alive."""

    reader: Reader = plain.ALL_VALID


@kernel(_Computed, "read", "cuda")
def _reader(node: _Computed) -> Reader:
    return node.reader


def computed(reader: Reader, dtype: DType, length: int, *read: object) -> Node:
    return _Computed(_Computed, dtype, length, {"read": read}, reader=reader)


def stored(
    runtime: Runtime, buffer: DeviceBuffer, dtype: DType, is_own: bool = False
) -> DeviceValues:
    values = DeviceValues(runtime, plain.from_buffers(dtype, buffer.size, {"values": buffer}))
    values.own_buffer = buffer if is_own else None
    return values


def decoded(runtime: Runtime, node: Node) -> DeviceValues:
    return stored(runtime, DeviceValues(runtime, node).plain(node.dtype), node.dtype, is_own=True)


@cache
def _read(dtype: DType) -> Op:
    return ops.read(Source(0, dtype))


@cache
def _copy(dtype: DType) -> Output:
    return Output(
        Logical(pa.null(), Kind.INTEGER, dtype), Program(values=(_read(dtype),)), False, None
    )


@cache
def _keeping(dtype: DType) -> Program:
    """Keeps true booleans, or else the first row to hold each value."""
    read = _read(dtype)
    return Program(read if dtype is BOOL else ops.make("first", BOOL, TRUE, read))


def _frame(node: Node) -> Frame:
    column = Column(_copy(node.dtype).logical, [Partition(node, None, None)], 0, node.length)
    return Frame([column], node.length, ())


def _buffer(column: Column) -> DeviceBuffer:
    buffer: DeviceBuffer = column.partitions[0].values.buffers["values"]
    return buffer


def _download(runtime: Runtime, buffer: DeviceBuffer) -> Vector:
    with runtime.activate():
        return vectors.from_storage(runtime.download(buffer))


def _keys(vector: Vector, dtype: DType) -> Vector:
    return vectors.convert(vectors.bits(vector), unsigned(dtype))


def _sorted_keys(distinct: Vector, dtype: DType) -> tuple[Vector, NDArray]:
    """The values' bits in the order that a kernel searches, and which value each is."""
    keys = _keys(distinct, dtype)
    # They are sorted on each side of zero already, and a stable sort only merges such runs.
    codes = np.argsort(keys, kind="stable").astype(np.int32)
    return keys[codes], codes


def _level_order(levels: int) -> NDArray:
    """Which of `2**levels` sorted keys each node of a search tree holds."""
    steps = (2**level for level in reversed(range(levels)))
    return np.concatenate([[0], *(np.arange(step, 2**levels, 2 * step) for step in steps)])


class DeviceValues(Values):
    def __init__(
        self, runtime: Runtime, node: Node, sample: Callable[[], Vector] | None = None
    ) -> None:
        """`sample` is a way to the sample that needs no kernel."""
        super().__init__(None, node.dtype, node.length)
        self.runtime, self.node, self._sample = runtime, node, sample
        self.own_buffer: DeviceBuffer | None = None  # The values, if nobody else can change them.

    @once
    def dense(self) -> Vector:
        return _download(self.runtime, self.node.buffers.get("values") or self.plain(self.dtype))

    @once
    def _survey(self) -> encoder_passes.Survey:
        is_at_hand = self._sample is not None or "sample" in vars(self)
        needs_sample = not is_at_hand and self.length > sampling.SAMPLE_ROWS
        return encoder_passes.survey(self.runtime, self.node, sample=needs_sample)

    @once
    def bounds(self) -> Bounds:
        return self._survey.bounds

    @once
    def sample(self) -> Vector:
        if self._sample:
            return self._sample()
        if self.length <= sampling.SAMPLE_ROWS:
            return self.dense
        if self.dtype.kind == "float":
            return encoder_passes.float_sample(
                self.runtime, self.node.buffers["values"], self.dtype
            )
        return self._survey.sample

    def _rises_throughout(self) -> bool:
        return self._survey.rising

    def _through(self, dtype: DType, header: str, functor: str, *members: int | NDArray) -> Node:
        with self.runtime.activate():
            placed = [self.runtime.upload(m) if isinstance(m, np.ndarray) else m for m in members]
        words = (each.address if isinstance(each, DeviceBuffer) else each for each in placed)
        rows = registry.reader(self.node)
        type_name = f"Mapped<{functor}, {rows.type}, {dtype}>"
        # Tests read neighbouring rows, and need more registers than a streaming policy leaves.
        # A search needs more warps.
        is_gathering = dtype is BOOL or functor.startswith("ToCode<")
        access = Access.GATHERING if is_gathering else Access.STREAMING
        function = compose(header, functor, *words, access=access)
        reader = compose(_MAPPED, type_name, function, self.length, rows)
        return computed(reader, dtype, self.length, self.node, placed)

    def _marks(self, node: Node) -> DeviceMarks:
        program, frame = _keeping(node.dtype), _frame(node)
        mark = partial(select.mark, self.runtime, program, frame, ())
        return DeviceMarks(self, with_tables(self.runtime, program, frame, mark))

    def map(self, transform: Transform) -> DeviceValues:
        def sample() -> Vector:
            return transform.host(self.sample, self.sample_tiles)

        node = self._through(
            transform.dtype, transform.header, transform.functor, *transform.members
        )
        mapped = DeviceValues(self.runtime, node, sample)
        if transform.bounds:
            mapped.bounds = transform.bounds
        return mapped

    def mark(self, test: Transform) -> Marks:
        return self._marks(self.map(test).node)

    def every(self, rows: int) -> Values:
        count, source = -(-self.length // rows), registry.reader(self.node)
        reader = compose(_MAPPED, f"Strided<{source.type}, {rows}>", count, source)
        return decoded(self.runtime, computed(reader, self.dtype, count, self.node))

    def tile_minima(self) -> Vector:
        return encoder_passes.survey(self.runtime, self.node, tile_minima=True).tile_minima

    def plain(self, dtype: DType) -> DeviceBuffer:
        if self.own_buffer and dtype is self.dtype:
            return self.own_buffer
        return _buffer(decode(self.runtime, _copy(self.dtype), _frame(self.node), dtype))

    def packed(self, width: int, word: DType) -> DeviceBuffer | NDArray:
        if width == 0:
            return np.zeros(0, word.storage)
        if word.size < 4:
            return super().packed(width, word)  # Only tests ask for such words.
        return encoder_passes.pack(self.runtime, self.node, width, word)

    def runs(self) -> tuple[Marks, Values]:
        firsts = self._marks(self._through(BOOL, _MAPPED, "StartsRun"))
        return DeviceMarks(self, firsts.selection, back=1), firsts.select(self)

    def dictionary(self) -> tuple[Vector, Values]:
        seen, sampled = vectors.distinct(self.sample)
        # If no value is rare in the sample, it probably holds them all.
        if np.bincount(sampled).min() > 2 and (codes := self._codes(seen, lambda: sampled)):
            return seen, codes
        key_type = U32 if self.dtype.size < 4 else unsigned(self.dtype)
        firsts = self._marks(self._through(key_type, _MAPPED, "ToBits"))
        distinct = vectors.sort(firsts.select(self).dense)

        def sample() -> Vector:
            keys, codes = _sorted_keys(distinct, self.dtype)
            return codes[np.searchsorted(keys, _keys(seen, self.dtype))].take(sampled)

        codes = self._codes(distinct, sample)
        assert codes
        return distinct, codes

    def _codes(self, distinct: Vector, sample: Callable[[], Vector]) -> Values | None:
        """Each row's place among those values, unless some row has none."""
        runtime, key_type, bounds = self.runtime, unsigned(self.dtype), (0, len(distinct) - 1)
        keys, codes = _sorted_keys(distinct, self.dtype)
        levels = bounds[1].bit_length()
        # Small dictionaries of about one size share a kernel.
        levels = next((each for each in (4, 8, 12) if each >= levels), levels)
        # A full tree, in which the greatest key repeats.
        tree = vectors.to_storage(keys.take(_level_order(levels), mode="clip"), key_type)
        leaves = codes.take(np.arange(2**levels), mode="clip")
        # One upload holds the tree, its leaves, and a flag padded to keep the keys aligned.
        search = np.concatenate([tree.view(np.int32), leaves, np.zeros(4, np.int32)])
        with runtime.activate():
            uploaded = runtime.upload(search)
        missed = uploaded.part(uploaded.size - 4, 1)
        members = uploaded.address, uploaded.address + tree.nbytes, missed.address
        functor = f"ToCode<{key_type}, {levels}>"
        narrow = decoded(runtime, self._through(narrowest_type(bounds), _MAPPED, functor, *members))
        if _download(runtime, missed)[0]:
            return None
        found = DeviceValues(runtime, narrow._through(I32, _MAPPED, "ToBits"), sample)
        found.bounds = bounds
        return found

    def filled(self, valid: NDArray | None) -> Values:
        """With each null row holding its neighbour's value. Some row is valid."""
        if valid is None:
            return self
        with self.runtime.activate():
            marks = self._marks(plain.from_vector(valid, BOOL).map_buffers(self.runtime.upload))
        kept = marks.select(self).plain(self.dtype)
        members = *marks.selection.words, kept.address
        reader = compose(encoder_passes.MARKS_HEADER, f"Spread<{self.dtype}>", *members)
        return decoded(self.runtime, computed(reader, self.dtype, self.length, marks, kept))


class DeviceMarks(Marks):
    def __init__(self, values: DeviceValues, selection: select.Selection, back: int = 0) -> None:
        """If `back` is 1, they are the rows before those selected, as runs' last rows are."""
        self._runtime, self._rows_in_all = values.runtime, values.length
        self.selection, self._back = selection, back
        self.count = selection.count - back
        self._tile_starts: DeviceBuffer | None = None  # They come with any other form.

    def _places(self, as_bitmap: bool) -> encoder_passes.Places:
        places = encoder_passes.place_marks(
            self._runtime, self.selection, self._rows_in_all, self._back, as_bitmap
        )
        self._tile_starts = places.tile_starts
        return places

    def bitmap(self) -> DeviceBuffer | None:
        return self._places(as_bitmap=True).bitmap

    def tile_starts(self) -> DeviceBuffer:
        return self._tile_starts or self._places(as_bitmap=True).tile_starts

    def positions(self) -> Values:
        positions = self._places(as_bitmap=False).positions if self.count else None
        if positions is None:
            return Values(vectors.zeros(U16, 0), U16)
        return stored(self._runtime, positions, U16, is_own=True)

    def select(self, values: Values) -> Values:
        assert isinstance(values, DeviceValues)
        assert not self._back
        runtime, dtype = values.runtime, values.dtype
        if self.count == 0:
            return Values(vectors.zeros(dtype, 0), dtype)
        selected = select.select(runtime, _copy(dtype), _frame(values.node), self.selection)
        return stored(runtime, _buffer(selected), dtype, is_own=True)
