"""Writes decoded rows as Parquet, a row group at a time."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError, foreign
from gpu_encodings.core.logical_types import Kind, is_ordered, logical
from gpu_encodings.encodings.arrow.compact import WITH_OFFSETS
from gpu_encodings.encodings.arrow.stretches import of_batches
from gpu_encodings.io.saved.drafts import check_local, writing
from gpu_encodings.io.saved.suffixes import promised_format


def check_name(path: str | os.PathLike[str]) -> None:
    check_local(path, "write")
    # Some name the codec last, as in `part-0.parquet.gz`.
    if promised_format(path) not in (None, "parquet") and ".parquet." not in os.path.basename(path):
        raise InvalidValueError(
            f"cannot write Parquet to {path}, whose name is another format's: end it in .parquet"
        )


def write(
    path: str | os.PathLike[str],
    rows: pa.RecordBatchReader,
    /,
    row_group_size: int | None = None,
    **options: Any,
) -> None:
    """`options` are those of pyarrow's `ParquetWriter`."""
    if not rows.schema:
        raise InvalidValueError("Parquet cannot count rows without columns: select at least one")
    if repeated := [name for name, count in Counter(rows.schema.names).items() if count > 1]:
        raise InvalidValueError(
            f"Parquet needs unique names, and several columns are {repeated[0]!r}"
        )
    if row_group_size is not None and not (isinstance(row_group_size, int) and row_group_size > 0):
        raise InvalidValueError(f"row_group_size is a number of rows, not {row_group_size!r}")
    schema = pa.schema(map(_writable, rows.schema), rows.schema.metadata)
    with writing(path, "write") as file:
        with foreign(f"cannot write {path} as Parquet"):
            writer = pq.ParquetWriter(file, schema, **options)
        with writer:
            # Small batches are gathered, since each would be a row group.
            for columns, _ in of_batches(rows.schema, rows):
                for field, data in zip(schema, columns, strict=True):
                    _require_order_kept(field.name, data)
                writer.write_table(pa.table(columns, schema=schema), row_group_size)


def _writable(field: pa.Field) -> pa.Field:
    """pyarrow cannot write a dictionary of views, which is how Polars holds categories."""
    kind = field.type
    children = [_writable(kind.field(index)) for index in range(kind.num_fields)]
    if pa.types.is_dictionary(kind) and kind.value_type in WITH_OFFSETS:
        kind = pa.dictionary(kind.index_type, WITH_OFFSETS[kind.value_type], kind.ordered)
    elif pa.types.is_struct(kind):
        kind = pa.struct(children)
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(*children)
    elif pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = pa.list_(*children, getattr(kind, "list_size", -1))
    elif pa.types.is_map(kind):
        kind = pa.map_(*children[0].type, kind.keys_sorted)
    return field.with_type(kind)


def _require_order_kept(name: str, data: pa.ChunkedArray) -> None:
    """Only categories of strings or bytes are read back as categories. Others become values."""
    if is_ordered(data.type) and logical(data.type.value_type).kind is not Kind.TEXT:
        # Every chunk lists all the categories.
        categories = data.chunk(0).dictionary
        if not categories.take(pc.sort_indices(categories)).equals(categories):
            raise InvalidTypeError(
                f"Parquet would lose the order of the categories of column {name!r}: cast it to "
                f"{categories.type}, or use save"
            )
