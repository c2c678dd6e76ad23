"""Writes decoded rows as Parquet, a row group at a time."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_encodings.core.errors import InvalidValueError, foreign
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
    path: str | os.PathLike[str], rows: pa.RecordBatchReader, options: Mapping[str, Any]
) -> None:
    """`options` are those of pyarrow's `ParquetWriter`."""
    if not rows.schema:
        raise InvalidValueError("Parquet cannot count rows without columns: select at least one")
    if repeated := [name for name, count in Counter(rows.schema.names).items() if count > 1]:
        raise InvalidValueError(
            f"Parquet needs unique names, and several columns are {repeated[0]!r}"
        )
    with writing(path, "write") as file:
        with foreign(f"cannot write {path} as Parquet"):
            writer = pq.ParquetWriter(file, rows.schema, **options)
        with writer:
            # Small batches are gathered, since each would be a row group.
            for columns, _ in of_batches(rows.schema, rows):
                writer.write_table(pa.table(columns, schema=rows.schema))
