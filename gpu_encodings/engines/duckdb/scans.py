"""Work that runs here, and its rows on their way to DuckDB or to the caller."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpu_encodings.engines.duckdb import trees
from gpu_encodings.engines.duckdb.translate import Term
from gpu_encodings.engines.duckdb.trees import Tree
from gpu_encodings.engines.duckdb.types import ZONED, readable
from gpu_encodings.errors import InvalidTypeError
from gpu_encodings.exchange import host
from gpu_encodings.plan.expressions import output_name
from gpu_encodings.tables import Query, Table

# More values than this are streamed. DuckDB orders joins better when it is given a whole table.
STREAM_VALUES = 1 << 25


@dataclass(frozen=True)
class Scan:
    name: str  # Under which DuckDB reads it.
    query: Query
    outputs: Sequence[Term]  # Columns of the query's result.
    offset: int = 0

    @property
    def is_final(self) -> bool:
        """Whether its Arrow types are those that DuckDB would give."""
        return all(t.type.arrow is not None and t.type.name not in ZONED for t in self.outputs)

    def node(self, columns: Sequence[tuple[int, str]]) -> Tree:
        """A SELECT of these outputs under these names."""
        items = []
        for index, name in columns:
            item = trees.column(f"c{index}")
            if self.outputs[index].type.name == "HUGEINT":
                item = trees.cast(item, "HUGEINT")
            items.append({**item, "alias": name})
        return trees.select(items, trees.temporary(self.name))

    def to_arrow(self) -> pa.Table:
        return self._finish(self.query.to_arrow().slice(self.offset))

    def rows(self) -> pa.Table | Stream:
        result = self.query._run()
        if self.offset:
            result = result.slice(min(self.offset, len(result)))
        if len(result) * len(self.outputs) > STREAM_VALUES:
            return Stream(result, self._finish)
        return self._finish(result.to_arrow())

    def _finish(self, rows: pa.Table) -> pa.Table:
        fields, columns = [], []
        for index, term in enumerate(self.outputs):
            field = rows.field(output_name(term.expr))
            values = rows[field.name]
            if term.count is not None:
                values = _average(values, rows[output_name(term.count)], term.wide)
            elif term.type.arrow is None:
                values = _importable(field, values)
            else:
                values = host.cast(values, term.type.arrow)
            metadata = field.metadata if term.type.arrow is None else None
            fields.append(pa.field(f"c{index}", values.type, metadata=metadata))
            columns.append(values)
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))


class Stream:
    """Decodes rows as DuckDB asks for them, as often as it does."""

    def __init__(self, table: Table, finish: Callable[[pa.Table], pa.Table]) -> None:
        self._table, self._finish = table, finish
        self._schema = self._decode(0, 0).schema

    def _decode(self, offset: int, length: int) -> pa.Table:
        return self._finish(self._table.slice(offset, length).to_arrow())

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return host.stream(self._decode, len(self._table), self._schema)


def handed_over(rows: pa.Table) -> pa.Table:
    columns = list(map(_importable, rows.schema, rows.columns))
    return pa.Table.from_arrays(columns, schema=host.retyped(rows.schema, columns))


def check_importable(field: pa.Field) -> pa.DataType:
    kind = readable(field.type)
    if kind is None:
        raise InvalidTypeError(
            f"DuckDB has no type for column {field.name!r}, which is {field.type}: leave it out"
        )
    return kind


def _importable(field: pa.Field, values: pa.ChunkedArray) -> pa.ChunkedArray:
    return host.cast(values, check_importable(field))


def _average(totals: pa.ChunkedArray, counts: pa.ChunkedArray, wide: bool) -> pa.Array:
    """DuckDB's own steps, so that the last bit agrees."""
    real = np.longdouble if wide else np.float64
    whole, count = host.whole(totals), counts.to_numpy()
    if not len(whole):
        return pa.array([], pa.float64())
    words = np.frombuffer(whole.buffers()[1], np.uint64, 2 * len(whole), 16 * whole.offset)
    low, high = words[::2], words[1::2].view(np.int64)
    total = np.where(
        high == -1, -(~low).astype(real) - 1, low.astype(real) + high.astype(real) * real(2.0**64)
    )
    divisor = np.maximum(count, 1).astype(real) * real(float(10**whole.type.scale))
    return pa.array((total / divisor).astype(np.float64), mask=count == 0)
