"""Our results as Polars' frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl
import pyarrow as pa

from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.io.exchange.polars_frames import to_series


def to_frame(result: pa.Table, schema: Mapping[str, Any]) -> pl.DataFrame:
    """Names go round Polars' expressions, which would take some for patterns."""
    if not schema:
        return pl.DataFrame(height=result.num_rows)
    columns = {}
    for (name, dtype), column in zip(schema.items(), result.columns, strict=True):
        series = to_series(name, column)
        try:
            columns[name] = series if series.dtype == dtype else series.cast(dtype)
        except pl.exceptions.InvalidOperationError as error:
            # Bounds assume no more rows than Polars can number, and a join may give more.
            raise InvalidValueError(
                f"column {name!r} reaches {series.max()!r}, which Polars cannot hold as {dtype}: "
                "use gpu_encodings' own join, or SQL"
            ) from error
    return pl.DataFrame(columns)
