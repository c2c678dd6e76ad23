"""Exports columns as Arrow's dictionary and run-end arrays, and as the packed extension type.

A chunked array has one type, so a column has one form. It is that of its partitions, if they agree
and it was forced or is smaller than the plain one. Otherwise it is the smallest that they allow.
A form that pandas cannot read gives way to one that it can.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.devices import Backend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.primitives import row_bits as row_kernels
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.core.dtypes import BOOL, I32, TEXT, TILE_ROWS, DType, NDArray, Vector
from gpu_encodings.core.logical_types import INT64, Kind, Logical, is_string, logical
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import Plain, registry, row_bits
from gpu_encodings.encodings.arrow import compact, extension
from gpu_encodings.encodings.arrow.decoded import DecodedColumn
from gpu_encodings.encodings.base import ArrowForm
from gpu_encodings.encodings.prefix import uncut
from gpu_encodings.encodings.row_bits import Layout
from gpu_encodings.execution import canonical, expansion, factoring, stage_runner
from gpu_encodings.execution.batches import Batch
from gpu_encodings.plan.expressions import col, row_count
from gpu_encodings.plan.lowering.identity import identity
from gpu_encodings.plan.physical.operators import Group, stage
from gpu_encodings.plan.physical.programs import Frame

# At any width, a chunk of this many rows has fewer bits than 32-bit list offsets can count.
PACKED_ROWS = 1 << 23
# A dictionary cannot be cut into chunks, so with more text than this it takes the large type.
SMALL_TEXT_BYTES = I32.high
_GROUPS = stage([Group(("code", "rows"), (col("code"),), (row_count(),))])
_EXTREMES = stage([Group(("least", "greatest"), (), (col("a").min(), col("a").max()))])


def to_arrow(column: AnyColumn, backend: Backend) -> pa.ChunkedArray:
    # Ordered categories are a dictionary in any case.
    if isinstance(column, CarriedColumn | DecodedColumn) or column.logical.categories:
        return canonical.to_arrow(column, backend)
    form = _readable(_choose(column, backend), column, backend)
    if form is None:
        return canonical.to_arrow(column, backend)
    write = {"dictionary": _dictionary, "runs": _runs, "packed": _packed}[form]
    return pa.chunked_array(list(write(column, backend)))


def _form(node: Node, dtype: DType) -> ArrowForm | None:
    node = uncut(node)
    if node.encoding is Plain:
        # Integers that are stored narrower than their type are packed in all but name.
        return "packed" if dtype.kind == "int" and node.dtype.size < dtype.size else None
    form: ArrowForm | None = getattr(node.encoding, "arrow_form", None)
    return None if form == "packed" and dtype.kind != "int" else form


def _choose(column: Column, backend: Backend) -> ArrowForm | None:
    forms = {_form(part.values, column.logical.dtype) for part in column.partitions}
    own = next(iter(forms)) if len(forms) == 1 else None
    if forms == {None} or (own and column.partitions[0].forced):
        return own
    sizes = _sizes(column, forms, backend)
    return own if sizes[own] < sizes[None] else min(sizes, key=sizes.__getitem__)


def _readable(form: ArrowForm | None, column: Column, backend: Backend) -> ArrowForm | None:
    """The form itself, or the nearest one if `to_pandas` would fail on it or change its values."""
    kind = column.logical
    if form and kind.kind is Kind.ZONED:
        # pyarrow drops the zone of a dictionary's values, and crashes on runs of them.
        return "packed"
    if form == "runs" and kind.kind is Kind.INTEGER and column.signature.nullable:
        # Runs with nulls reach pandas as floats, which are exact up to 2^53.
        return form if max(map(abs, column.signature.bounds)) <= 2**53 else "packed"
    if form == "runs" and kind.arrow in compact.WITH_OFFSETS:
        return "dictionary"
    if form == "dictionary" and kind.kind is Kind.FLOAT:
        # Categories cannot be half floats or NaN, and -0.0 would repeat 0.0.
        values = factoring.stored_values(column, backend)
        zero_signs = np.unique(np.signbit(values[values == 0]))
        if kind.arrow == pa.float16() or np.isnan(values).any() or len(zero_signs) > 1:
            return None
    return form


def _sizes(
    column: Column, forms: set[ArrowForm | None], backend: Backend
) -> dict[ArrowForm | None, float]:
    """About how many bytes the partitions would take in each form that they could have."""
    rows, dtype = column.starts[-1], column.logical.dtype
    value_bytes = 1 / 8 if dtype is BOOL else dtype.size
    if dtype is TEXT:
        text = sum(part.text_bytes or part.values.nbytes for part in column.partitions)
        value_bytes = 4 + text / max(rows, 1)
    sizes: dict[ArrowForm | None, float] = {None: rows * value_bytes}
    if "runs" in forms:
        runs = sum(_most_runs(part, backend) for part in column.partitions)
        sizes["runs"] = runs * (value_bytes + _end_type(column.length).byte_width)
    if "dictionary" in forms:
        count = sum(node.length for node in factoring.stored_nodes(column))
        sizes["dictionary"] = count * value_bytes + rows * _code_type(count).byte_width
    if dtype.kind == "int":
        sizes["packed"] = rows * _layout(column, backend).width / 8
    return sizes


def _has_runs(node: Node) -> bool:
    return _form(node, node.dtype) == "runs"


def _most_runs(part: Partition, backend: Backend) -> int:
    rows = part.values.length
    if not _has_runs(part.values):
        return rows
    splits = len(_node_runs(part.validity, 0, rows, backend)[1]) - 1 if part.validity else 0
    return min(uncut(part.values).children["values"].length + splits, rows)


def _arrays(kind: Logical, values: Vector, valid: NDArray | None) -> list[pa.Array]:
    """One array, unless text outgrows its offsets."""
    if len(values) == 0:
        return [pa.array([], kind.arrow)]
    return canonical.host_arrays(DecodedColumn(kind, values, valid, None))


def _code_type(count: int) -> pa.DataType:
    """Signed, since not every library takes unsigned codes."""
    kinds = pa.int8(), pa.int16(), pa.int32(), pa.int64()
    return next(kind for kind in kinds if count < 2 ** (kind.bit_width - 1))


def _dictionary(column: Column, backend: Backend) -> Iterator[pa.Array]:
    """Every chunk has the same dictionary, as an IPC file requires."""
    values, codes = vectors.distinct(factoring.stored_values(column, backend))

    def recoded(kind: Logical) -> Column:
        partitions = factoring.recoded(column, backend, codes, len(values), keep_nulls=True)
        return Column(kind, partitions, column.offset, column.length)

    # Rows outside a slice, and whatever lies under nulls, leave no trace in the dictionary.
    if column.signature.nullable or not canonical.holds_only_its_rows(column):
        is_used = np.zeros(len(values), bool)
        is_used[_distinct_codes(recoded(INT64), backend)] = True
        values = vectors.compress(values, is_used)
        codes = np.maximum(is_used.cumsum() - 1, 0).take(codes)
    kind = column.logical
    is_large = kind.dtype is TEXT and values.total_values_length > SMALL_TEXT_BYTES
    if is_large and not pa.types.is_fixed_size_binary(kind.arrow):
        kind = logical(pa.large_string() if is_string(kind.arrow) else pa.large_binary())
    dictionary, *more = _arrays(kind, values, None)
    dictionary = pa.concat_arrays([dictionary, *more]) if more else dictionary
    for chunk in canonical.to_arrow(recoded(logical(_code_type(len(values)))), backend).chunks:
        yield pa.DictionaryArray.from_arrays(chunk, dictionary, safe=False)


def _distinct_codes(codes: Column, backend: Backend) -> NDArray:
    groups = stage_runner.run(_GROUPS, Batch(backend, ("code",), [codes], codes.length))
    return canonical.to_arrow(groups.columns[0], groups.backend).drop_null().to_numpy()


class _Runs(NamedTuple):
    values: Vector
    valid: NDArray
    counts: NDArray


def _end_type(rows: int) -> pa.DataType:
    return pa.int32() if rows <= I32.high else pa.int64()


def _runs(column: Column, backend: Backend) -> Iterator[pa.Array]:
    dtype, end_type = column.logical.dtype, _end_type(column.length)
    if column.length == 0:
        yield pa.RunEndEncodedArray.from_arrays(pa.array([], end_type), pa.array([], column.type))
        return
    pieces = [_partition_runs(*piece, backend) for piece in column.pieces(0, column.length)]
    values, valid, counts = zip(*pieces, strict=True)
    runs = _merged(
        _Runs(vectors.concatenate(values, dtype), np.concatenate(valid), np.concatenate(counts))
    )
    first = 0
    for array in _arrays(column.logical, runs.values, None if runs.valid.all() else runs.valid):
        ends = runs.counts[first : first + len(array)].cumsum()
        yield pa.RunEndEncodedArray.from_arrays(pa.array(ends, end_type), array)
        first += len(array)


def _partition_runs(part: Partition, start: int, stop: int, backend: Backend) -> _Runs:
    """Nulls lie apart from the values here, but are runs of their own in Arrow."""
    values, counts = _node_runs(part.values, start, stop, backend)
    if part.validity is None:
        return _Runs(values, np.ones(len(counts), bool), counts)
    flags, flag_counts = _node_runs(part.validity, start, stop, backend)
    value_ends, flag_ends = counts.cumsum(), flag_counts.cumsum()
    ends = np.union1d(value_ends, flag_ends)
    values = values.take(value_ends.searchsorted(ends))
    valid = flags[flag_ends.searchsorted(ends)]
    return _Runs(values, valid, np.diff(ends, prepend=0))


def _node_runs(node: Node, start: int, stop: int, backend: Backend) -> tuple[Vector, NDArray]:
    node = node.map_buffers(backend.download)
    if _has_runs(node) and (listed := registry.weigh(node, start, stop)):
        return listed
    rows = registry.decode(node, start, stop)
    firsts = np.flatnonzero(np.append(True, vectors.differ(rows[1:], rows[:-1])))
    return rows.take(firsts), np.diff(firsts, append=len(rows))


def _merged(runs: _Runs) -> _Runs:
    """Joins the runs that partitions cut, and those that nulls hide."""
    values, valid, counts = runs
    changes = (valid[1:] != valid[:-1]) | (valid[1:] & vectors.differ(values[1:], values[:-1]))
    firsts = np.flatnonzero(np.append(True, changes))
    return _Runs(values.take(firsts), valid[firsts], np.add.reduceat(counts, firsts))


def _layout(column: Column, backend: Backend) -> Layout:
    """The narrowest that the partitions' bounds and steps allow."""
    bounds: list[int] = []
    grids = []
    for part in column.partitions:
        if part.values.length and not _is_all_null(part, backend):
            low, high = part.bounds or (part.values.dtype.low, part.values.dtype.high)
            bounds += low, high
            grids.append((low, 0) if low == high else registry.grid(part.values) or (low, 1))
    if not grids:
        return Layout(1, 0, 1)
    dtype, origin = column.logical.dtype, grids[0][0]
    low = max(min(bounds), dtype.low)
    high = min(max(bounds), dtype.high)
    step = math.gcd(*(each for point, step in grids for each in (point - origin, step))) or 1
    return _spanning(low + (origin - low) % step, high, step)


def _spanning(low: int, high: int, step: int) -> Layout:
    width = max(((high - low) // step).bit_length(), 1)
    # Without a reference, more columns have one type and can be joined.
    return Layout(width, 0 if step == 1 and low > 0 and not high >> width else low, step)


def _is_all_null(part: Partition, backend: Backend) -> bool:
    """Such a partition holds zeros, which may lie far from the others' values."""
    if part.validity is None or part.bounds not in (None, (0, 0)):
        return False
    return not _node_runs(part.validity, 0, part.validity.length, backend)[0].any()


def _own_layout(column: Column, backend: Backend) -> Layout:
    """The reference is one of the values, so it must not be that of a row which was removed."""
    layout = _layout(column, backend)
    if canonical.holds_only_its_rows(column):
        return layout
    extremes = stage_runner.run(_EXTREMES, Batch(backend, ("a",), [column], column.length))
    least, greatest = extremes.columns
    assert isinstance(least, DecodedColumn)
    assert isinstance(greatest, DecodedColumn)
    if least.valid is not None and not least.valid[0]:
        return Layout(1, 0, 1)
    low, high = int(least.values[0]), int(greatest.values[0])
    return _spanning(low, high, layout.step if low < high else 1)


def _packed(column: Column, backend: Backend) -> Iterator[pa.Array]:
    kind = extension.PackedType(column.type, _own_layout(column, backend))
    if column.length == 0:
        yield extension.wrap(kind, np.zeros(0, np.uint8), None, 0)
    for start in range(0, column.length, PACKED_ROWS):
        piece = column.slice(start, min(PACKED_ROWS, column.length - start))
        if isinstance(backend, CudaBackend):
            yield _pack_on_device(piece, backend, kind)
        else:
            yield _pack_on_host(piece, backend, kind)


def _pack_on_device(column: Column, backend: CudaBackend, kind: extension.PackedType) -> pa.Array:
    if expansion.is_needed(column, backend):
        column = expansion.expanded(column, backend)
    frame = Frame([column], column.length, (), column.offset % TILE_ROWS)
    bitmaps = row_kernels.pack(backend.runtime, identity(column.signature), frame, kind.layout)
    return extension.wrap(kind, *bitmaps, frame.phase + column.length).slice(frame.phase)


def _pack_on_host(column: Column, backend: Backend, kind: extension.PackedType) -> pa.Array:
    (part,) = canonical.decode(column, backend, narrow=True).partitions
    rows = column.length
    valid = registry.decode(part.validity, 0, rows) if part.validity else None
    data = row_bits.pack(registry.decode(part.values, 0, rows), valid, kind.layout)
    bitmap = part.validity.buffers["bitmap"] if part.validity else None
    return extension.wrap(kind, data, bitmap, rows)
