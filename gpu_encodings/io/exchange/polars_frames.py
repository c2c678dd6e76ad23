"""Decoded rows as Polars holds them. Only this module of the package needs Polars."""

from __future__ import annotations

from collections import Counter
from typing import Any

import polars as pl
import pyarrow as pa

from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError, foreign
from gpu_encodings.core.logical_types import is_ordered, is_string
from gpu_encodings.encodings.arrow.carried import leaves

# Polars marks a Categorical with this key. We hold it as text, and give it its type back.
_CATEGORICAL = b"_PL_CATEGORICAL2"


def polars_type(field: pa.Field) -> Any:
    name, arrow = field.name, field.type
    try:
        if is_string(arrow) and _CATEGORICAL in (field.metadata or {}):
            field = field.with_type(pa.dictionary(pa.uint32(), arrow))
        if pa.types.is_dictionary(field.type):
            # The field's metadata tells an Enum from a Categorical, and names their categories.
            empty = pa.table([pa.nulls(0, field.type)], schema=pa.schema([field]))
            return pl.DataFrame(empty).dtypes[0]
        return pl.Series("", pa.chunked_array([pa.nulls(0, arrow)])).dtype
    except (Exception, pl.exceptions.PanicException) as error:
        raise InvalidTypeError(
            f"Polars cannot hold column {name!r} of type {arrow}: select the other columns first"
        ) from error


def to_frame(table: pa.Table) -> pl.DataFrame:
    if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise InvalidValueError(
            f"Polars needs unique names, and several columns are {repeated[0]!r}"
        )
    columns = dict(zip(table.column_names, map(_series, table.schema, table.columns), strict=True))
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=len(table))


def _series(field: pa.Field, data: pa.ChunkedArray) -> pl.Series:
    dtype = polars_type(field)
    if is_ordered(field.type) and is_string(field.type.value_type) and data.num_chunks:
        # Only an Enum has an order. Every chunk lists all the categories.
        listed = data.chunk(0).dictionary.to_pylist()
        # A file without rows lists them only in the field's metadata, which `dtype` has read.
        if listed or dtype != pl.Enum:
            dtype = pl.Enum(listed)
    series = to_series(field.name, data)
    return series if series.dtype == dtype else series.cast(dtype)


def to_series(name: str, data: pa.ChunkedArray) -> pl.Series:
    """It has no name of its own, and may need a cast to its `polars_type`."""
    # Polars has no seconds, and would wrap those that overflow its milliseconds.
    for leaf in leaves(data):
        if isinstance(leaf.type, pa.TimestampType | pa.DurationType) and leaf.type.unit == "s":
            with foreign(f"Polars cannot hold a time in column {name!r}"):
                leaf.view(pa.duration("s")).cast(pa.duration("ms"))
    return pl.Series("", data)
