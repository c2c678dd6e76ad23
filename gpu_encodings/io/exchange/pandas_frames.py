"""Decoded rows as pandas holds them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from gpu_encodings.core.errors import foreign
from gpu_encodings.encodings.arrow.carried import leaves
from gpu_encodings.io.exchange.host import has_exact_floats


def to_frame(table: pa.Table, options: Mapping[str, Any]) -> Any:
    """pandas holds integers with nulls as floats, unless here that would round one."""
    with foreign("the rows cannot be converted to pandas"):
        import pandas as pd

        nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        flat = (data for data in table.columns if data.type in nullable and data.null_count)
        if not all(map(has_exact_floats, flat)):
            options = {"types_mapper": nullable.get, **options}
        # pandas' own types cannot lie inside a list or a struct, but Python's integers can.
        nested = (leaf for data in table.columns if data.type.num_fields for leaf in leaves(data))
        if not all(has_exact_floats(leaf) for leaf in nested if leaf.type in nullable):
            options = {"integer_object_nulls": True, **options}
        return table.to_pandas(**options)
