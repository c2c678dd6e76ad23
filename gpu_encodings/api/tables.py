"""`Table`, and the lazy `Query` that its verbs build."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gpu_encodings.api import describe, display, join_verb, table_inputs
from gpu_encodings.api.arrays import Array, index_column, slice_range
from gpu_encodings.api.display import Shown
from gpu_encodings.api.explain import explain
from gpu_encodings.api.exports import Exports
from gpu_encodings.api.result_schemas import planned_schema, result_schema
from gpu_encodings.api.verbs import Verbs
from gpu_encodings.backends import devices
from gpu_encodings.core.errors import Error, InvalidTypeError, InvalidValueError
from gpu_encodings.core.process.once import once
from gpu_encodings.core.process.threads import map_in_turn
from gpu_encodings.encodings import Encoding
from gpu_encodings.encodings.arrow.decoded import DecodedColumn
from gpu_encodings.encodings.arrow.stretches import to_batches
from gpu_encodings.execution import canonical, plan_runner, rehearsals, stage_runner
from gpu_encodings.execution.batches import Batch, Relation
from gpu_encodings.execution.passes.rows import within_limit
from gpu_encodings.execution.scans import file_runner
from gpu_encodings.io import pandas_metadata
from gpu_encodings.io.exchange import (
    device_export,
    device_stream,
    encoded_arrow,
    host,
    matrices,
    structs,
)
from gpu_encodings.io.exchange.matrices import Tensor
from gpu_encodings.io.saved import writer
from gpu_encodings.io.vortex import arrays as vortex
from gpu_encodings.plan.inputs import find_column
from gpu_encodings.plan.logical import nodes
from gpu_encodings.plan.logical.nodes import FileScan, Node
from gpu_encodings.plan.logical.pipelines import Schedule
from gpu_encodings.plan.logical.traversal import spine

if TYPE_CHECKING:
    from gpu_encodings.api.dataset.datasets import Dataset

# Columns of up to so many rows take next to no memory, so several may be decoded at once.
_FEW_ROWS = 1 << 12


class _OnOneDevice(Verbs["Query"], Exports):
    """What `Table` and `Query` share, and a sharded table lacks."""

    def join(
        self,
        other: Table | Query,
        on: join_verb.Keys = None,
        how: str = "inner",
        *,
        left_on: join_verb.Keys = None,
        right_on: join_verb.Keys = None,
        suffix: str = "_right",
        nulls_equal: bool = False,
    ) -> Query:
        """Rows whose keys are equal, in no promised order. Columns come out as in Polars.

        `how` is "inner", "left", "right", "full", "semi", "anti" or "cross".
        """
        if not isinstance(other, _OnOneDevice):
            raise InvalidTypeError(
                f"join takes a gpu_encodings table or query, not a {type(other).__module__}."
                f"{type(other).__name__}: load it with ge.table first"
            )
        if other._device != self._device:
            raise InvalidValueError(
                f"a join needs both sides on one device, not on {self._device} and "
                f"{other._device}: move one with to_device"
            )
        keys = join_verb.key_pairs(how, on, left_on, right_on, nulls_equal)
        return self._then(join_verb.join(self._plan, other._plan, how, keys, suffix))

    @property
    def schema(self) -> pa.Schema:
        raise NotImplementedError

    def to_tensor(self, dtype: Any = None) -> Tensor:
        """Numbers without nulls as one rows-by-columns DLPack tensor, on their device."""
        return matrices.tensor(self._computed()._batch, dtype)

    def __arrow_c_device_stream__(
        self, requested_schema: object = None, **kwargs: object
    ) -> object:
        """Struct arrays of a few million rows each, decoded on the device as they are asked for."""
        device_export.check_options(kwargs)
        schema = host.requested_schema(requested_schema, self.schema)
        backend, pieces = devices.resolve(self._device), self._pieces()
        if backend is devices.CPU:
            rows = host.reader(map(Table.to_arrow, pieces), schema)
            return device_stream.of_host(rows)
        arrays = device_export.tables(map(attrgetter("_batch"), pieces), schema)
        return device_stream.export(structs.ON_CUDA, arrays)

    def _computed(self) -> Table:
        raise NotImplementedError

    def _pieces(self) -> Iterator[Table]:
        """The rows on their device, a few million at a time. There is at least one piece."""
        raise NotImplementedError

    @property
    def _device(self) -> str:
        scan = spine(self._plan)[0]
        assert isinstance(scan, nodes.Scan)
        return plan_runner.batch_of(scan).backend.name

    def _query(self, plan: Node) -> Query:
        return Query(plan)


class Table(_OnOneDevice):
    """Compressed columns on one device. Make one with `table` or `read`. It never changes."""

    def __init__(self, batch: Batch, schema: pa.Schema) -> None:
        self._batch, self._schema = batch, schema

    def __len__(self) -> int:
        return self._batch.length

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self._batch.length, len(self._batch.columns)

    @property
    def schema(self) -> pa.Schema:
        """Logical types, with the source's metadata."""
        return self._schema

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._batch.columns)

    @property
    def device(self) -> str:
        return self._batch.backend.name

    def __getitem__(self, name: str) -> Array:
        if not isinstance(name, str):
            raise InvalidTypeError(f"t[...] takes one column's name: {_instead_of_index(name)}")
        return Array(self._batch.columns[find_column(self._batch.names, name)], self._batch.backend)

    def __iter__(self) -> Iterator[str]:
        """Iterates over the columns' names."""
        return iter(self._batch.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.to_arrow(), len(self), self.device)

    def describe(self) -> pa.Table:
        """A row for each column: its type, encodings and size, and how much is on the host."""
        return describe.summary(self._batch)

    def slice(self, offset: int = 0, length: int | None = None) -> Table:
        """Copies nothing. As in Arrow, it stops at the end of the table."""
        batch = self._batch
        offset, length = slice_range(len(self), offset, length)
        columns = [canonical.sliced(column, offset, length) for column in batch.columns]
        schema = pandas_metadata.sliced(self._schema, len(self), offset, length)
        return Table(Batch(batch.backend, batch.names, columns, length), schema)

    def tail(self, n: int = 5) -> Table:
        """The last `n` rows. It copies nothing."""
        _, count = slice_range(len(self), 0, n)
        return self.slice(len(self) - count)

    def take(self, indices: Any) -> Table:
        """A null index gives a row of nulls. A negative one is an error."""
        rows = index_column(indices, self._batch.backend)
        schema = self._schema
        if rows.signature.nullable:
            schema = pa.schema([field.with_nullable(True) for field in schema], schema.metadata)
        taken = within_limit(partial(stage_runner.take, indices=rows), self._batch)
        return Table(taken, pandas_metadata.moved(schema))

    def to_device(self, device: str | None) -> Table:
        """Moves the encoded buffers. What a GPU has no room for is spilled."""
        backend = devices.resolve(device)
        if backend is not self._batch.backend:
            backend = devices.for_loading(backend)
        return Table(self._batch.to(backend), self._schema)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the encoded form as one file, which `read` opens. It is atomic."""
        writer.save(path, self._schema, self._batch.columns, len(self), self._batch.backend)

    def to_arrow(self, encoded: bool = False) -> pa.Table:
        """Decoded columns, or if `encoded`, dictionary, run-end or extension arrays."""
        batch = self._batch
        if not batch.columns:
            return _without_columns(self._schema, batch.length)
        export = encoded_arrow.to_arrow if encoded else canonical.to_arrow
        if batch.backend is not devices.CPU and batch.length <= _FEW_ROWS:
            on_device = partial(export, backend=batch.backend)
            columns = map_in_turn(on_device, batch.columns, devices.streams(batch.backend))
        else:
            columns = [
                each.to_arrow() if isinstance(each, DecodedColumn) else export(each, batch.backend)
                for each in batch.columns
            ]
        schema = self._schema
        if encoded:
            pairs = zip(schema, columns, strict=True)
            changed = {field.name for field, column in pairs if field.type != column.type}
            schema = pandas_metadata.without_dtypes(host.retyped(schema, columns), changed)
        return pa.Table.from_arrays(columns, schema=schema)

    def to_reader(self) -> pa.RecordBatchReader:
        """Decodes a few million rows at a time, as they are asked for."""
        return host.reader(map(Table.to_arrow, self._pieces()), self._schema)

    def to_dataset(self, strict: bool = False) -> Dataset:
        """A `pyarrow.dataset.Dataset`, which applies filters and projections on the device.

        pyarrow computes what the device cannot match exactly, or with `strict` that is an error.
        The dataset's `explain` says which parts those are.
        """
        # pyarrow.dataset is slow to import.
        from gpu_encodings.api.dataset.datasets import dataset

        # A scan may take the rows in any order.
        return dataset(Relation(self._batch, pandas_metadata.moved(self._schema)), strict)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        schema = host.requested_schema(requested_schema, self._schema)
        return host.stream(lambda *rows: self.slice(*rows).to_arrow(), len(self), schema)

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **kwargs: object
    ) -> tuple[object, object]:
        """A struct array of all the rows, decoded on the table's device."""
        device_export.check_options(kwargs)
        schema = host.requested_schema(requested_schema, self._schema)
        if self._batch.backend is devices.CPU:
            return device_export.from_host(host.record_batch(self.to_arrow(), schema))
        return device_export.table(self._batch, schema)

    def __repr__(self) -> str:
        return self._shown().text()

    def _repr_html_(self) -> str:
        return self._shown().html()

    def _shown(self) -> Shown:
        facts = (
            f"{display.counted(len(self), 'row')}, {describe.size(self.nbytes)} on {self.device}"
        )
        if spilled := sum(column.spilled_bytes for column in self._batch.columns):
            facts += f", {describe.size(spilled)} of it in host memory"
        return self._first_cells(f"gpu_encodings.Table: {facts}", display.TABLE_ROWS)

    def _first_cells(self, heading: str, most_rows: int) -> Shown:
        """Decodes only what is shown."""
        batch = self._batch
        rows, columns = min(batch.length, most_rows), min(len(batch.columns), display.COLUMNS)
        some = Batch(batch.backend, batch.names[:columns], batch.columns[:columns], batch.length)
        cells = Table(some.slice(0, rows), pa.schema(list(self._schema)[:columns])).to_arrow()
        return Shown(heading, cells, batch.length - rows, len(batch.columns) - columns)

    def _computed(self) -> Table:
        return self

    def _pieces(self) -> Iterator[Table]:
        starts = range(0, max(len(self), 1), host.STREAM_ROWS)
        return map(partial(self.slice, length=host.STREAM_ROWS), starts)

    @once
    def _plan(self) -> Node:
        return nodes.scan(Relation(self._batch, self._schema))


class Query(_OnOneDevice):
    """A plan that runs when its result is asked for, fused into as few passes as it allows."""

    def __init__(self, plan: Node) -> None:
        self._plan = plan
        self._schedule: Schedule | None = None

    @once
    def schema(self) -> pa.Schema:
        """That of the result. Nothing runs."""
        return planned_schema(self._plan)

    def collect(self) -> Table:
        """The result, on its tables' device. One that does not fit there is compressed."""
        return self._result(self._started().collected())

    def _run(self) -> Table:
        """The result, which is on the CPU if it is a few groups that were finished there."""
        return self._result(self._started().kept_rows())

    def to_arrow(self) -> pa.Table:
        first, *others = self._started().pieces(self._export)
        return pa.concat_tables([first, *others]) if others else first

    def to_reader(self) -> pa.RecordBatchReader:
        """The result in batches. The steps at the end that go row by row run as more is asked."""
        return as_reader(self._started().pieces(self._export, host.STREAM_ROWS))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return host.cast_stream(self.to_reader(), requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        """Runs the query, since its tables hold the rows and columns that it leaves out."""
        return _query_of, (self.to_arrow(), self._device)

    def __copy__(self) -> Query:
        return self

    def __deepcopy__(self, memo: object) -> Query:
        return self

    def explain(self) -> str:
        """The plan, its joins' tables, and its kernels' readers, policies and bytes to read."""
        return "\n".join(explain(self._plan, self._schedule))

    def __repr__(self) -> str:
        """A query that ends in `head` runs, and shows its rows."""
        try:
            return self._shown.text() if self._shown else f"<{describe.printable(self._title)}>"
        except Error as error:
            # A debugger or a log must be able to print any query.
            return "\n".join(map(describe.printable, [f"<{self._title}>", f"It fails: {error}"]))

    def _repr_html_(self) -> str | None:
        with suppress(Error):  # Without HTML a notebook shows the text, which has the error.
            return self._shown.html() if self._shown else None
        return None

    @property
    def _title(self) -> str:
        steps = spine(self._plan)
        shown = steps if isinstance(steps[0], FileScan) else steps[1:]
        return f"gpu_encodings.Query: {', then '.join(map(str, shown)) or 'all rows of a table'}"

    @once
    def _shown(self) -> Shown | None:
        """It is kept, since a notebook asks for both text and HTML."""
        if not isinstance(self._plan, nodes.Limit):
            return None
        rows = self._run()
        heading = f"gpu_encodings.Query: {display.counted(len(rows), 'row')} on {self._device}"
        return rows._first_cells(heading, display.HEAD_ROWS)

    def _computed(self) -> Table:
        return self.collect()

    def _pieces(self) -> Iterator[Table]:
        run = self._started()
        return run.pieces(lambda batch: self._result(batch.to(run.device)), host.STREAM_ROWS)

    def _started(self) -> plan_runner.Run:
        """All that comes before the last pipeline is done."""
        if FileScan in self._plan.kinds:
            # Its schedule is not kept, or a query that SQL keeps would keep the footers alive.
            return file_runner.FileRun(file_runner.planned(self._plan)).performed()
        self._schedule = self._schedule or plan_runner.planned(self._plan)
        return rehearsals.RehearsedRun(self._schedule).performed()

    def _export(self, batch: Batch) -> pa.Table:
        return self._result(batch).to_arrow()

    def _result(self, batch: Batch) -> Table:
        schema = result_schema(self._plan, batch)
        names = tuple(map(str, self._plan.names))
        return Table(Batch(batch.backend, names, batch.columns, batch.length), schema)


def _instead_of_index(key: object) -> str:
    if isinstance(key, int | slice):
        return "for rows, use t.slice(offset, length), t.head(n) or t.take(rows)"
    if isinstance(key, list | tuple) and all(isinstance(each, str) for each in key):
        return "for several columns, use t.select(names)"
    return "to choose rows, write t.filter(ge.col('v') > 1), or t.take(rows) for their numbers"


def _restored(data: pa.Table, rows: int, device: str) -> Table:
    """pyarrow's pickle of a table without columns forgets how many rows it had."""
    return table(data if data.num_columns else _without_columns(data.schema, rows), None, device)


def _without_columns(schema: pa.Schema, rows: int) -> pa.Table:
    return pa.table([pa.nulls(rows)], [""], metadata=schema.metadata).select([])


def _query_of(rows: pa.Table, device: str) -> Query:
    return Query(table(rows, None, device)._plan)


def as_reader(pieces: Iterator[pa.Table]) -> pa.RecordBatchReader:
    """The first piece is worked out now, so a query that cannot run raises now."""
    first = next(pieces)
    batches = (batch for piece in chain([first], pieces) for batch in to_batches(piece))
    return pa.RecordBatchReader.from_batches(first.schema, batches)


def table(
    data: Any, encodings: Mapping[str, type[Encoding]] | None = None, device: str | None = None
) -> Table:
    """Compresses columns onto a device. `encodings` forces those of the columns that it names."""
    encodings = {} if encodings is None else encodings
    if not isinstance(encodings, Mapping):
        raise InvalidTypeError("encodings must map column names to classes, such as ge.Dictionary")
    if vortex.is_vortex(data):
        backend = devices.resolve(device)
        schema, columns, length = vortex.table(data, devices.for_loading(backend))
        data = Table(Batch(backend, tuple(schema.names), columns, length), schema)
    if isinstance(data, Query):
        device = data._device if device is None else device
        data = data.to_reader()
    if isinstance(data, Table):
        batch = data._batch
        arrays = [Array(column, batch.backend) for column in batch.columns]
        device = data.device if device is None else device
        return Table(*table_inputs.encoded_again(data.schema, arrays, len(data), encodings, device))
    if isinstance(data, Mapping):
        return Table(*table_inputs.from_columns(data, encodings, device))
    return Table(*table_inputs.from_foreign_table(data, encodings, device))
