"""What a Parquet footer's statistics prove about a column in each row group."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.core.logical_types import Kind, has_kernels, is_string, logical, value_type
from gpu_encodings.io.files.parquet.claims import claim
from gpu_encodings.io.files.parquet.files import ParquetFile

# Early writers compared bytes and unsigned numbers as if they were signed, or miscounted nulls. The
# footer does not say which did, so only these, from these versions on, are believed about those.
# Polars did both until 0.20, and for long afterwards its files still gave no version.
_SOUND_WRITERS = {
    "parquet-mr": (1, 10),
    "parquet-cpp-arrow": (6, 0),
    "parquet-rs": (50, 0),
    "DuckDB": (1, 0),
    "Polars": (1, 0),
}
_WRITER = re.compile(r"([\w-]+)(?: \(\w+\))? version v?(\d+)\.(\d+)")
_NUMBERS = {"BOOLEAN": "u1", "INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}


class Statistics(NamedTuple):
    """For each row group. A null is not known. Strings' bounds are binary."""

    low: pa.Array
    high: pa.Array
    nulls: pa.Array


def statistics(file: ParquetFile, position: int, groups: Sequence[int]) -> Statistics | None:
    field = file.schema.field(position)
    kind, leaves = value_type(field.type), file.flat_leaves.get(field.name, [])
    is_flat = len(leaves) == len(file.schema.get_all_field_indices(field.name)) == 1
    if not (is_flat and has_kernels(kind)):
        return None
    physical, is_sound = file.metadata.schema.column(leaves[0]).physical_type, _is_sound(file)
    is_signed = physical in _NUMBERS and not pa.types.is_unsigned_integer(kind)
    is_misdated = file.old_calendar and pa.types.is_temporal(kind)
    chunks = file.chunks(leaves[0], groups)
    if is_misdated or not (is_signed or is_sound) or chunks is None:
        return None
    try:
        claims = [claim(file.footer, at, is_signed) for at in chunks["statistics"].tolist()]
        lows, highs, counts = zip(*claims, strict=True)
        if is_string(kind):
            # A writer may have cut the greatest string short. No character starts with this byte.
            highs = tuple(text if text is None else text + b"\xff" for text in highs)
        low, high = (_typed(each, physical, kind) for each in (lows, highs))
        # Bounds in the wrong order are damaged, or were compared in another way than ours.
        if pc.greater(low, high).true_count:
            return None
        nulls = pa.array(counts if is_sound else [None] * len(groups), pa.int64())
    except (pa.ArrowException, ValueError, OverflowError, IndexError):
        return None
    if pa.types.is_floating(kind):
        # A writer that met a NaN may have stopped comparing. Otherwise it left it out, although it
        # is the greatest float.
        low = pc.if_else(pc.or_(pc.is_nan(low), pc.is_nan(high)), None, low)
        high = pa.nulls(len(groups), kind)
    return Statistics(low, high, nulls)


def _is_sound(file: ParquetFile) -> bool:
    found = _WRITER.match(file.writer)
    if not found or found[1] not in _SOUND_WRITERS:
        return False
    return (int(found[2]), int(found[3])) >= _SOUND_WRITERS[found[1]]


def _typed(raw: Sequence[bytes | None], physical: str, kind: pa.DataType) -> pa.Array:
    """Raises `ValueError` if the stored bytes are not values of that type."""
    meaning = logical(kind).kind
    if meaning is Kind.TEXT:
        return pa.array(raw, pa.large_binary())
    if meaning is Kind.DECIMAL:
        order: Literal["little", "big"] = "little" if physical in _NUMBERS else "big"
        numbers = [int.from_bytes(each, order, signed=True) if each else None for each in raw]
        whole = pa.array(numbers, pa.decimal128(kind.precision, 0))
        return whole.view(pa.decimal128(kind.precision, kind.scale)).cast(kind)
    if physical not in _NUMBERS or meaning is Kind.CATEGORY:
        raise ValueError(f"{kind} is stored as {physical}")
    dtype = np.dtype(_NUMBERS[physical])
    stored = pa.array(raw, pa.binary(dtype.itemsize)).view(pa.from_numpy_dtype(dtype))
    is_whole = meaning in (Kind.INTEGER, Kind.BOOLEAN)
    is_narrowed = is_whole and kind.bit_width < stored.type.bit_width
    return stored.cast(kind) if is_narrowed else stored.view(kind)
