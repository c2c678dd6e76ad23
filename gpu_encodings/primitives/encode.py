"""The encoders' view of values that are on a GPU.

Bounds are a reduce. Runs, patches and distinct values are selects. A transform is a reader over the
values, so it is fused into whichever of those, or the packing, reads it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa

from gpu_encodings import registry, vectors
from gpu_encodings.columns import Column, Partition
from gpu_encodings.cuda.runtime import Runtime
from gpu_encodings.cuda.source import Primitive
from gpu_encodings.dtypes import (
    BOOL,
    I32,
    I128,
    TEXT,
    TILE_ROWS,
    U16,
    U32,
    U64,
    Bounds,
    DType,
    NDArray,
    Vector,
    count_tiles,
    register_type,
    unsigned,
)
from gpu_encodings.encodings import plain, row_bits, sampling
from gpu_encodings.encodings.fsst_table import SymbolTable
from gpu_encodings.encodings.given import ChunkedValues, PackedValues
from gpu_encodings.encodings.values import Marks, Transform, Values, once
from gpu_encodings.logical import Kind, Logical
from gpu_encodings.nodes import DeviceBuffer, Node
from gpu_encodings.plan import ops
from gpu_encodings.plan.ops import TRUE, Op, Source
from gpu_encodings.plan.programs import Accumulator, Frame, Output, Program, Reduction
from gpu_encodings.primitives import row_bits as row_kernels
from gpu_encodings.primitives import select, symbols
from gpu_encodings.primitives.decode import decode
from gpu_encodings.primitives.hash_tables import with_tables
from gpu_encodings.primitives.launch import running
from gpu_encodings.primitives.reduce import reduce
from gpu_encodings.primitives.reduce_by_key import reduce_runs
from gpu_encodings.registry import Access, Reader, compose, kernel
from gpu_encodings.tune.policies import DecodePolicy

# Fewer rows than this are encoded sooner on the host than a kernel is compiled.
UPLOAD_ROWS = 1 << 21
UPLOAD_TEXT_BYTES = 1 << 23
_MAPPED, _PACK = "common/mapped.cuh", "primitives/pack.cuh"


def place(runtime: Runtime, values: Values, scale: float = 1) -> Values:
    """The same values, on the GPU if `scale` times as many would be many."""
    if isinstance(values, ChunkedValues) and isinstance(values.chunks[0], DeviceBuffer):
        values = _stored(runtime, values.chunks[0], values.dtype).filled(values.valid)
    if isinstance(values, PackedValues) and values.length > sampling.SAMPLE_ROWS:
        return _unpacked(runtime, values)
    if isinstance(values, DeviceValues):
        # With so few rows the sample is all of them, and that is fetched in any case.
        is_few = values.length <= sampling.SAMPLE_ROWS
        return Values(values.dense, values.dtype) if is_few else values
    is_text = type(values) is Values and values.dtype is TEXT
    if is_text and scale * values.text_bytes >= UPLOAD_TEXT_BYTES:
        return _Text(runtime, values.dense)
    is_many = scale * values.length >= UPLOAD_ROWS and values.length > sampling.SAMPLE_ROWS
    if not (is_many and values.dtype.is_number):
        return values
    if isinstance(values, ChunkedValues):
        chunks, valid = values.chunks, values.valid
    elif type(values) is Values:
        chunks, valid = [vectors.to_storage(values.dense, values.dtype)], None
    else:
        return values  # Codes or runs, which are placed when they become children.
    with runtime.activate():
        buffer = runtime.upload(*chunks)
    placed = _stored(runtime, buffer, values.dtype, is_own=True).filled(valid)
    if "bounds" in vars(values):
        placed.bounds = values.bounds
    return placed


@dataclass(frozen=True, eq=False)
class _Computed(Node):
    """Rows that a reader works out. Its buffers and children only keep what it reads alive."""

    reader: Reader = plain.ALL_VALID


@kernel(_Computed, "read", "cuda")
def _reader(node: _Computed) -> Reader:
    return node.reader


def _computed(reader: Reader, dtype: DType, length: int, *read: object) -> Node:
    return _Computed(_Computed, dtype, length, {"read": read}, reader=reader)


def _stored(
    runtime: Runtime, buffer: DeviceBuffer, dtype: DType, is_own: bool = False
) -> DeviceValues:
    values = DeviceValues(runtime, plain.from_buffers(dtype, buffer.size, {"values": buffer}))
    values.own_buffer = buffer if is_own else None
    return values


def _unpacked(runtime: Runtime, packed: PackedValues) -> Values:
    """Decoded once, so that encoders use the kernels that they have for plain numbers."""
    bits, layout, dtype = packed.bits, packed.layout, packed.dtype
    uploaded = row_kernels.upload(runtime, bits)

    def read(layout: row_bits.Layout, dtype: DType) -> DeviceValues:
        reader = row_kernels.reader(uploaded, bits, layout, dtype)
        return DeviceValues(runtime, _computed(reader, dtype, bits.rows, uploaded))

    if layout.value(2**bits.width - 1) > dtype.high:
        # Counted from the least value of a type that holds them, offsets keep their order.
        wide = U64 if bits.width <= 64 else I128
        offsets = read(row_bits.Layout(bits.width, wide.low, 1), wide).filled(packed.valid)
        row_bits.check(layout.value(offsets.bounds[1] - wide.low), dtype, packed.label)
    values = read(layout, dtype)
    if packed.valid is None:
        return _stored(runtime, values.plain(dtype), dtype, is_own=True)
    return values.filled(packed.valid)


@cache
def _read(dtype: DType) -> Op:
    return ops.read(Source(0, dtype))


@cache
def _copy(dtype: DType) -> Output:
    return Output(
        Logical(pa.null(), Kind.INTEGER, dtype), Program(values=(_read(dtype),)), False, None
    )


@cache
def _reduction(dtype: DType, *kinds: str) -> Reduction:
    value = ops.cast(_read(dtype), register_type((dtype.low, dtype.high)))
    program = Program(values=(value,) * len(kinds), masks=(TRUE,) * len(kinds))
    return Reduction(program, tuple(Accumulator(kind, value, TRUE, 1) for kind in kinds))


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


class _Text(Values):
    """Strings that stay on the host unless they are coded."""

    def __init__(self, runtime: Runtime, strings: Vector) -> None:
        super().__init__(strings, TEXT)
        self._runtime = runtime

    def coded(self, table: SymbolTable) -> tuple[DeviceBuffer, DeviceBuffer, Values]:
        with self._runtime.activate():
            strings = plain.from_vector(self.dense, TEXT).map_buffers(self._runtime.upload)
        codes, starts, lengths = symbols.encode(self._runtime, strings, table)
        return codes, starts, DeviceValues(self._runtime, lengths)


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
    def bounds(self) -> Bounds:
        low, high = reduce(self.runtime, _reduction(self.dtype, "min", "max"), _frame(self.node))
        return int(low[0]), int(high[0])

    @once
    def sample(self) -> Vector:
        if self._sample:
            return self._sample()
        rows = registry.reader(self.node)
        type_name = f"SampledTiles<{rows.type}, {sampling.SAMPLE_TILES}>"
        reader = compose(_MAPPED, type_name, *self.sample_tiles.tolist(), rows)
        node = _computed(reader, self.dtype, sampling.SAMPLE_ROWS, self.node)
        return DeviceValues(self.runtime, node).dense

    def _rises_throughout(self) -> bool:
        return self._marks(self._through(BOOL, _MAPPED, "Falls")).count == 0

    def _through(self, dtype: DType, header: str, functor: str, *members: int | NDArray) -> Node:
        with self.runtime.activate():
            placed = [self.runtime.upload(m) if isinstance(m, np.ndarray) else m for m in members]
        words = (each.address if isinstance(each, DeviceBuffer) else each for each in placed)
        rows = registry.reader(self.node)
        type_name = f"Mapped<{functor}, {rows.type}, {dtype}>"
        # Tests read neighbouring rows, and need more registers than a streaming policy leaves.
        access = Access.GATHERING if dtype is BOOL else Access.STREAMING
        function = compose(header, functor, *words, access=access)
        reader = compose(_MAPPED, type_name, function, self.length, rows)
        return _computed(reader, dtype, self.length, self.node, placed)

    def _marks(self, node: Node) -> DeviceMarks:
        program, frame = _keeping(node.dtype), _frame(node)
        mark = partial(select.mark, self.runtime, program, frame)
        return DeviceMarks(self, with_tables(self.runtime, program, frame, mark))

    def map(self, transform: Transform) -> DeviceValues:
        dtype, host, header, functor, members, bounds = vars(transform).values()
        node = self._through(dtype, header, functor, *members)
        mapped = DeviceValues(self.runtime, node, lambda: host(self.sample, self.sample_tiles))
        if bounds:
            mapped.bounds = bounds
        return mapped

    def mark(self, test: Transform) -> Marks:
        return self._marks(self.map(test).node)

    def plain(self, dtype: DType) -> DeviceBuffer:
        if self.own_buffer and dtype is self.dtype:
            return self.own_buffer
        return _buffer(decode(self.runtime, _copy(self.dtype), _frame(self.node), dtype))

    def packed(self, width: int, word: DType) -> DeviceBuffer | NDArray:
        if width == 0:
            return np.zeros(0, word.storage)
        if word.size < 4:
            return super().packed(width, word)  # Only tests ask for such words.
        program = _copy(self.dtype).program
        with running(self.runtime, DecodePolicy, program, _frame(self.node)) as current:
            words = current.empty(
                current.tiles * width * TILE_ROWS // (8 * word.size), word.storage
            )
            current.launch(Primitive("pack", _PACK, "Pack", (word,)), words.address, width)
            return words

    def runs(self) -> tuple[Marks, Values]:
        firsts = self._marks(self._through(BOOL, _MAPPED, "StartsRun"))
        return self._marks(self._through(BOOL, _MAPPED, "EndsRun")), firsts.select(self)

    def dictionary(self) -> tuple[Vector, Values]:
        dtype, key_type = self.dtype, unsigned(self.dtype)
        firsts = self._marks(self._through(U32 if dtype.size < 4 else key_type, _MAPPED, "ToBits"))
        distinct, _ = vectors.distinct(firsts.select(self).dense)

        def keys_of(vector: Vector) -> Vector:
            return vectors.convert(vectors.bits(vector), key_type)

        codes = np.argsort(keys_of(distinct)).astype(np.int32)
        keys = keys_of(distinct)[codes]

        def host(vector: Vector, _: NDArray) -> Vector:
            return codes[np.searchsorted(keys, keys_of(vector))]

        members = vectors.to_storage(keys, key_type), codes, len(keys)
        bounds = 0, len(keys) - 1
        # Steps come in fours, so that dictionaries of about one size share a kernel.
        functor = f"ToCode<{key_type}, {-(-bounds[1].bit_length() // 4) * 4}>"
        return distinct, self.map(Transform(I32, host, _MAPPED, functor, members, bounds))

    def filled(self, valid: NDArray | None) -> Values:
        """With each null row holding its neighbour's value. Some row is valid."""
        if valid is None:
            return self
        with self.runtime.activate():
            marks = self._marks(plain.from_vector(valid, BOOL).map_buffers(self.runtime.upload))
        kept = marks.select(self).plain(self.dtype)
        reader = compose(_PACK, f"Spread<{self.dtype}>", *marks.selection.words, kept.address)
        spread = DeviceValues(self.runtime, _computed(reader, self.dtype, self.length, marks, kept))
        return _stored(self.runtime, spread.plain(self.dtype), self.dtype, is_own=True)


class DeviceMarks(Marks):
    def __init__(self, values: DeviceValues, selection: select.Selection) -> None:
        self._values, self.selection, self.count = values, selection, selection.count

    def bitmap(self) -> DeviceBuffer:
        return self.selection.bitmap

    def tile_starts(self) -> DeviceBuffer:
        tiles = count_tiles(self._values.length)
        reader = compose(_PACK, "TileStarts", *self.selection.offsets.words, tiles, self.count)
        return DeviceValues(self._values.runtime, _computed(reader, U32, tiles + 1, self)).plain(
            U32
        )

    def positions(self) -> Values:
        values = self._values
        return self.select(
            DeviceValues(values.runtime, values._through(U16, _MAPPED, "ToPosition"))
        )

    def select(self, values: Values) -> Values:
        assert isinstance(values, DeviceValues)
        runtime, dtype = values.runtime, values.dtype
        if self.count == 0:
            return Values(vectors.zeros(dtype, 0), dtype)
        selected = select.select(runtime, _copy(dtype), _frame(values.node), self.selection)
        return _stored(runtime, _buffer(selected), dtype, is_own=True)

    def minima(self, values: Values) -> Vector:
        assert isinstance(values, DeviceValues)
        least = _reduction(values.dtype, "min")
        totals = reduce_runs(values.runtime, least, _frame(values.node), self.selection)
        return _download(values.runtime, totals.buffers["values"])
