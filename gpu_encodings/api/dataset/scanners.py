"""Streams the rows that a scan asks for."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.api.arrays import index_column, slice_range
from gpu_encodings.api.dataset.pushdown import Columns, push_down
from gpu_encodings.api.explain import explain
from gpu_encodings.backends.devices import CPU
from gpu_encodings.core.columns import CarriedColumn
from gpu_encodings.core.errors import InvalidValueError, OutOfRangeError, UnsupportedError
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.execution import canonical, plan_runner, stage_runner
from gpu_encodings.execution.batches import Relation
from gpu_encodings.io import pandas_metadata
from gpu_encodings.io.exchange import host
from gpu_encodings.plan.logical import nodes

BATCH_ROWS = 1 << 17  # As in pyarrow.


class Scanner:
    """Stands in for `pyarrow.dataset.Scanner`. Each call scans afresh, on its caller's thread.

    pyarrow's own, over Python's batches, could be used only once, and would read far ahead.
    """

    def __init__(
        self,
        source: Relation,
        columns: Columns,
        filters: Sequence[pc.Expression],
        strict: bool,
        batch_size: int = BATCH_ROWS,
    ) -> None:
        if not isinstance(batch_size, int) or batch_size < 1:
            raise InvalidValueError(f"batch_size must be a positive integer, not {batch_size!r}")
        self._source, self._filters, self._batch_size = source, filters, batch_size
        self._plan = plan = push_down(source, columns, filters)
        self._decoded = tuple(name for name in source.batch.names if name in plan.decoded)
        self.dataset_schema = source.schema
        self.projected_schema = self._output_schema()
        if strict and plan.declined:
            raise UnsupportedError(
                f"the dataset is strict, and cannot push down {'; or '.join(plan.declined)}. "
                "Without strict, pyarrow computes that on the host"
            )

    def explain(self) -> str:
        lines = explain(self._rows(self._source))
        return "\n".join([*lines, *(f"then in pyarrow: {each}" for each in self._plan.declined)])

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        for table in self._tables(self._source):
            yield from table.to_batches(self._batch_size)

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.projected_schema, self.to_batches())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def to_table(self) -> pa.Table:
        return pa.Table.from_batches(self.to_batches(), self.projected_schema)

    def head(self, num_rows: int) -> pa.Table:
        _, limit = slice_range(sys.maxsize, 0, num_rows)
        return self._gathered(self._source, limit)

    def count_rows(self) -> int:
        if not self._plan.rest:
            return self._count(self._source)
        # A count needs only the columns that pyarrow's part of the filter reads.
        without_outputs = Scanner(self._source, [], self._filters, strict=False)
        return sum(map(len, without_outputs._tables(self._source)))

    def take(self, indices: Any) -> pa.Table:
        """Counts among the rows that pass the filter."""
        batch = self._source.batch
        if not (self._plan.filters or self._plan.rest):
            taken = stage_runner.take(
                batch.select(self._decoded), index_column(indices, batch.backend)
            )
            schema = pa.schema(map(self._source.schema.field, self._decoded))
            return self._gathered(Relation(taken, schema))
        rows = canonical.to_arrow(index_column(indices, CPU), CPU)
        low, high = (each.as_py() for each in pc.min_max(rows).values())
        first = self.head(0 if high is None else min(max(high + 1, 0), batch.length))
        if high is not None and not 0 <= low <= high < len(first):
            raise OutOfRangeError(f"row {low if low < 0 else high} is not among those that pass")
        taken_columns = [carried.take(CarriedColumn(each), rows).data for each in first.columns]
        return self._projected(taken_columns or [rows])

    def _output_schema(self) -> pa.Schema:
        source, plan = self.dataset_schema, self._plan
        # A trial without rows gives the types, and raises now for an ill-typed expression.
        empty = [pa.chunked_array([], source.field(name).type) for name in self._decoded]
        trials = plan.finish(self._named(empty, 0))
        fields, origins = [], {}
        for name, output, trial in zip(plan.names, plan.outputs, trials, strict=False):
            if isinstance(output, str):
                fields.append(source.field(output).with_name(name))
                origins[name] = output
            else:
                fields.append(pa.field(name, trial.type))
        return pandas_metadata.projected(pa.schema(fields, source.metadata), origins)

    def _rows(self, source: Relation) -> nodes.Node:
        return nodes.select(nodes.filtered(nodes.scan(source), self._plan.filters), self._decoded)

    def _count(self, source: Relation) -> int:
        if not self._plan.filters:
            return source.batch.length
        return plan_runner.result(nodes.select(self._rows(source), ())).length

    def _gathered(self, source: Relation, limit: int | None = None) -> pa.Table:
        batches = (batch for table in self._tables(source, limit) for batch in table.to_batches())
        return pa.Table.from_batches(batches, self.projected_schema)

    def _tables(self, source: Relation, limit: int | None = None) -> Iterator[pa.Table]:
        length = source.batch.length
        for start in range(0, length, host.STREAM_ROWS):
            if limit == 0:
                return
            rows = source.batch.slice(start, min(host.STREAM_ROWS, length - start))
            # Only if pyarrow drops no rows is it known how many to decode.
            decoded = self._decode(
                Relation(rows, source.schema), None if self._plan.rest else limit
            )
            columns = self._plan.finish(decoded)
            if limit is not None:
                columns = [column[:limit] for column in columns]
                limit -= len(columns[0])
            if len(columns[0]):
                yield self._projected(columns)

    def _decode(self, source: Relation, limit: int | None) -> pa.Table:
        if not self._decoded:
            return self._named([], self._count(source))
        rows = self._rows(source)
        batch = plan_runner.result(rows if limit is None else nodes.Limit(rows, limit))
        return self._named([canonical.to_arrow(c, batch.backend) for c in batch.columns], 0)

    def _named(self, columns: Sequence[pa.ChunkedArray], rows: int) -> pa.Table:
        """Without columns, a stand-in keeps the number of `rows`."""
        return pa.table(columns, self._decoded) if columns else pa.table([pa.nulls(rows)], [""])

    def _projected(self, columns: Sequence[pa.ChunkedArray]) -> pa.Table:
        schema = self.projected_schema
        if not schema:
            return pa.table(columns, [""], metadata=schema.metadata).select([])
        return pa.Table.from_arrays(columns, schema=schema)
