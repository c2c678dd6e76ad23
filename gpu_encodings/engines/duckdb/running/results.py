"""Work that runs here, and its rows on their way to DuckDB or to the caller."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy

import pyarrow as pa

from gpu_encodings.api.tables import Query, Table
from gpu_encodings.core.errors import InvalidTypeError
from gpu_encodings.engines.duckdb.expressions import terms, zones
from gpu_encodings.engines.duckdb.expressions.terms import Column, Term
from gpu_encodings.engines.duckdb.reading.types import BOOLEAN, ZONED, SqlType, readable
from gpu_encodings.engines.duckdb.steps.rows import Names, Rows, settled
from gpu_encodings.io.exchange import host
from gpu_encodings.plan.expressions import lit
from gpu_encodings.plan.logical import nodes
from gpu_encodings.plan.logical.nodes import FileScan, Node
from gpu_encodings.plan.logical.pipelines import schedule
from gpu_encodings.plan.logical.schemas import lineage
from gpu_encodings.plan.logical.traversal import scans

# More values than this are decoded only as DuckDB asks for them.
STREAM_VALUES = 1 << 25
# Stands in where only the number of rows matters.
_PLACEHOLDER = Term(lit(True), BOOLEAN)


def is_final(column: Column) -> bool:
    """Whether `Result` gives its values, in the Arrow type that DuckDB would."""
    return isinstance(column, Term) and column.type.arrow is not None


def _exported(kind: SqlType) -> pa.DataType | None:
    """DuckDB gives every TIMESTAMPTZ in its own zone, whichever its column had."""
    if kind.name in ZONED:
        return pa.timestamp(ZONED[kind.name].unit, zones.own_name())
    return kind.arrow


def _query(plan: Node) -> Query:
    """A sharded table brings its own kind of query, which has all that a result asks of one."""
    kinds = (getattr(each.table, "query", None) for each in scans(plan))
    return next(filter(None, kinds), Query)(plan)


class Result:
    """Some columns of a node's rows, none of them late, under the names in `titles`."""

    def __init__(
        self, node: Node, columns: Sequence[Column], names: Names, titles: Sequence[str]
    ) -> None:
        rows = settled(Rows(node, tuple(columns) or (_PLACEHOLDER,)), names)
        read = list(dict.fromkeys(expr._detail for expr in terms.expressions(rows.columns)))
        self.query = _query(nodes.select(rows.node, read))
        self._columns = tuple(terms.leaves(rows.columns))
        self._types = [_exported(column.type) for column in self._columns]
        self._positions = {name: at for at, name in enumerate(read)}
        self._titles = titles or ["present"]

    def of_optimized(self, plan: Node) -> Result:
        """The same columns of a plan that differs only in literals, and has been rewritten.

        A plan over files has not been, since their footers decide the order of its joins.
        """
        result = copy(self)
        result.query = self.query._query(plan)
        plan.memo["lineage"] = lineage(self.query._plan)
        if FileScan not in plan.kinds:
            result.query._schedule = schedule(plan)
        return result

    def to_arrow(self) -> pa.Table:
        return self._finish(self.query.to_arrow())

    def rows(self) -> pa.Table | Stream:
        result = self.query._run()
        if len(result) * len(self._columns) > STREAM_VALUES:
            return Stream(result, self._finish)
        return self._finish(result.to_arrow())

    def _finish(self, rows: pa.Table) -> pa.Table:
        arrays, fields = [], []
        for title, column, kind in zip(self._titles, self._columns, self._types, strict=True):
            at = self._positions[column.expr._detail]
            if kind is None:
                array, metadata = _importable(rows.field(at), rows[at]), rows.field(at).metadata
            else:
                array, metadata = host.cast(rows[at], kind), None
            arrays.append(array)
            fields.append(pa.field(title, array.type, metadata=metadata))
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


class Stream:
    """Decodes rows as DuckDB asks for them, as often as it does."""

    def __init__(self, table: Table, finish: Callable[[pa.Table], pa.Table]) -> None:
        self._table, self._finish = table, finish
        self._schema = self._decode(0, 0).schema

    def __len__(self) -> int:
        return len(self._table)

    def _decode(self, offset: int, length: int) -> pa.Table:
        return self._finish(self._table.slice(offset, length).to_arrow())

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return host.stream(self._decode, len(self._table), self._schema)


def _importable(field: pa.Field, values: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = readable(field.type)
    if kind is None:
        raise InvalidTypeError(f"DuckDB has no type for {field.type}: leave that column out")
    return host.cast(values, kind)
