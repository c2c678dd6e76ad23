"""The exports that every kind of table and query builds on its decoded rows."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa

from gpu_encodings.core.errors import foreign
from gpu_encodings.io import parquet_writer
from gpu_encodings.io.exchange import host, pandas_frames

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


class Exports:
    def to_arrow(self) -> pa.Table:
        raise NotImplementedError

    def to_reader(self) -> pa.RecordBatchReader:
        raise NotImplementedError

    def to_pandas(self, **options: Any) -> pd.DataFrame:
        """Takes the options of pyarrow's `Table.to_pandas`."""
        return pandas_frames.to_frame(self.to_arrow(), options)

    def to_polars(self) -> pl.DataFrame:
        with foreign("to_polars needs Polars"):
            from gpu_encodings.io.exchange import polars_frames
        return polars_frames.to_frame(self.to_arrow())

    def write_parquet(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Writes in batches, atomically. Takes `ParquetWriter`'s options and `row_group_size`."""
        parquet_writer.check_name(path)
        parquet_writer.write(path, self.to_reader(), **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        host.refuse_numpy()
