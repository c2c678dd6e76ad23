"""DuckDB's types beside Arrow's."""

from __future__ import annotations

from typing import NamedTuple

import pyarrow as pa

from gpu_encodings.core.logical_types import (
    MAX_PRECISION,
    has_kernels,
    is_ordered,
)
from gpu_encodings.engines.duckdb.reading.trees import Tree

INTEGERS = {
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "HUGEINT": pa.decimal128(MAX_PRECISION, 0),
}
FLOATS = {"FLOAT": pa.float32(), "DOUBLE": pa.float64()}
TIMESTAMPS = {
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP_SEC": pa.timestamp("s"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
}
ZONED = {
    "TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC"),
    "TIMESTAMPTZ_NS": pa.timestamp("ns", "UTC"),
}
_ARROW = {
    **INTEGERS,
    **FLOATS,
    **TIMESTAMPS,
    **ZONED,
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIME_NS": pa.time64("ns"),
    "VARCHAR": pa.string(),
    "BLOB": pa.binary(),
}


class SqlType(NamedTuple):
    name: str
    arrow: pa.DataType | None  # None if DuckDB gives its values a meaning that kernels lack.

    @property
    def is_exact(self) -> bool:
        return self.name in INTEGERS or self.name == "DECIMAL"


BOOLEAN = SqlType("BOOLEAN", pa.bool_())


def sql_type(tree: Tree) -> SqlType:
    name, info = tree["id"], tree.get("type_info") or {}
    if info.get("alias") or info.get("collation"):
        return SqlType(info.get("alias") or f"{name} with a collation", None)
    if name == "DECIMAL":
        return SqlType(name, pa.decimal128(info["width"], info.get("scale", 0)))
    return SqlType(name, _ARROW.get(name))


def is_computable(arrow: pa.DataType) -> bool:
    """Whether kernels see the values that DuckDB would. It cuts a date64 down to its day."""
    if is_ordered(arrow):
        # The bounds of such a column are those of its ranks, and cannot rule out an infinity.
        return is_computable(arrow.value_type) and not pa.types.is_temporal(arrow.value_type)
    return has_kernels(arrow) and not pa.types.is_date64(arrow)


def readable(arrow: pa.DataType) -> pa.DataType | None:
    """A type with the same values that DuckDB can import, if there is one."""
    if pa.types.is_float16(arrow):
        return pa.float32()
    if pa.types.is_decimal(arrow):
        scale = max(arrow.scale, 0)
        precision = max(arrow.precision - min(arrow.scale, 0), scale)
        return pa.decimal128(precision, scale) if precision <= MAX_PRECISION else None
    return arrow if _imports(arrow) else None


def _imports(arrow: pa.DataType) -> bool:
    if isinstance(arrow, pa.BaseExtensionType):
        return _imports(arrow.storage_type)
    if pa.types.is_dictionary(arrow):
        return _imports(arrow.value_type)
    if pa.types.is_decimal(arrow):
        return bool(arrow.bit_width <= 128 and 0 <= arrow.scale <= arrow.precision)
    if pa.types.is_float16(arrow) or (pa.types.is_union(arrow) and arrow.mode == "dense"):
        return False
    return all(_imports(arrow.field(i).type) for i in range(arrow.num_fields))
