"""What DuckDB plans with: a view that has a table's types and size, but none of its values."""

from __future__ import annotations

import secrets
from collections.abc import Sequence, Set
from typing import Any

import pyarrow as pa

from gpu_encodings.core.logical_types import is_ordered
from gpu_encodings.engines.duckdb.binding import named_columns
from gpu_encodings.engines.duckdb.reading.special_values import special_columns
from gpu_encodings.engines.duckdb.reading.trees import Tree, picked, quoted
from gpu_encodings.engines.duckdb.reading.types import SqlType, is_computable, readable, sql_type
from gpu_encodings.plan.logical.nodes import Scan

# Planning takes time for each column of a view, and replacing the view as much as this many do.
_SPARE_COLUMNS = 16


class StandIn:
    """It holds no rows, so it keeps no table alive."""

    def __init__(self, name: str, scan: Scan, connection: Any) -> None:
        self.name, self.schema = name, scan.table.schema
        self._rows, self._special = scan.table.length, special_columns(scan)
        # A plan's scan shows this last column's value, which no query can know.
        self.marker = secrets.token_hex(8)
        # A column that DuckDB cannot import keeps its name, and is an error only if it is read.
        known = pa.schema(f.with_type(readable(f.type) or pa.float64()) for f in self.schema)
        imported = connection.from_arrow(pa.Table.from_batches([], known))
        self.columns: list[str] = imported.columns  # DuckDB renames those that clash.
        self.types = [str(each) for each in imported.types]
        self.shown: Sequence[int] = ()  # The positions of the columns that the view has.

    def serves(self, scan: Scan) -> bool:
        """Tables of about one size share one, unless only one has infinite dates and such."""
        return (
            _magnitude(scan.table.length) == _magnitude(self._rows)
            and scan.table.schema.equals(self.schema, True)
            and special_columns(scan) == self._special
        )

    def show(self, connection: Any, words: Set[str] | None) -> None:
        """Makes the view ready for a statement that names no columns but `words`."""
        is_wide = len(self.columns) > _SPARE_COLUMNS
        needed = (is_wide and named_columns.positions(self.columns, words)) or range(
            len(self.columns)
        )
        if len(self.shown) > len(needed) + _SPARE_COLUMNS or not set(needed) <= set(self.shown):
            view = f"{quoted(self.name)} AS {self.nulls(self._rows, needed)}"
            connection.execute(f"CREATE OR REPLACE TEMP VIEW {view}").fetchall()
            self.shown = needed

    def nulls(self, rows: int, positions: Sequence[int] = ()) -> str:
        """A SELECT of that many rows of nulls, to which a WHERE on `marker` may be added."""
        positions = positions or range(len(self.columns))
        values = "".join(f"NULL::{self.types[at]}, " for at in positions)
        numbered = "".join(f"c{at}, " for at in positions)
        shown = ", ".join(f"c{at} AS {quoted(self.columns[at])}" for at in positions)
        source = f"repeat_row({values}'{self.marker}', num_rows = {rows}) r({numbered}marker)"
        return f"SELECT {shown} FROM {source}"

    def read_by(self, get: Tree) -> Sequence[tuple[int, SqlType]]:
        """For each column of a scan of the view, its position in the table, and its type."""
        # Where no column is read, DuckDB names one that the view lacks.
        indexes = (each["index"] for each in picked(get["column_indexes"], get["projection_ids"]))
        own = [index if index < len(self.shown) else 0 for index in indexes]
        return [
            (self.shown[index], self._sql_type(self.shown[index], get["returned_types"][index]))
            for index in own
        ]

    def ordered_values(self, position: int) -> pa.DataType | None:
        """The type of a column's values, if they are ordered categories."""
        arrow = self.schema.field(position).type
        return arrow.value_type if is_ordered(arrow) else None

    def _sql_type(self, position: int, tree: Tree) -> SqlType:
        kind, arrow = sql_type(tree), self.schema.field(position).type
        if kind.arrow is None or not is_computable(arrow):
            return SqlType(str(arrow), None)
        if position in self._special:
            return SqlType(f"{kind.name} with infinite or extreme values", None)
        return kind


def _magnitude(rows: int) -> int:
    return max(rows.bit_length(), 8) // 2
