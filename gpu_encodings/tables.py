"""`Table`, and the lazy `Query` that its verbs build."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from gpu_encodings import describe, devices, execute, sources
from gpu_encodings.arrays import Array, index_column, make_array, slice_range
from gpu_encodings.encodings import Encoding
from gpu_encodings.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.execute import Batch
from gpu_encodings.load import column_loader, load
from gpu_encodings.plan.expressions import Expr, col, lit, output_name
from gpu_encodings.plan.scopes import find_column
from gpu_encodings.plan.stages import Projection, Stage, Step, stage

MAX_EXPRESSIONS = 2048


class _Verbs:
    """What tables and queries share. A string stands for the column of that name."""

    def _then(self, step: Step) -> Query:
        raise NotImplementedError

    def filter(self, predicate: Expr | str) -> Query:
        """Keeps the rows where the predicate is true, in order."""
        return self._then(Step("filter", (_expression(predicate),)))

    def select(self, *exprs: Expr | str) -> Query:
        return self._then(_named_step("select", exprs))

    def agg(self, *exprs: Expr) -> Query:
        """One row of aggregates, computed in one pass."""
        return self._then(_named_step("agg", exprs))


class Table(_Verbs):
    """Compressed columns on one device. Make one with `table` or `read`. It never changes."""

    def __init__(self, batch: Batch, schema: pa.Schema) -> None:
        self._batch, self._schema = batch, schema

    def __len__(self) -> int:
        return self._batch.length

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
        return Array(self._batch.columns[find_column(self._batch.names, name)], self._batch.backend)

    def __iter__(self) -> Iterator[str]:
        """The columns' names."""
        return iter(self._batch.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return table, (self.to_arrow(), None, self.device)

    def slice(self, offset: int = 0, length: int | None = None) -> Table:
        """Copies nothing. As in Arrow, it stops at the end of the table."""
        offset, length = slice_range(len(self), offset, length)
        columns = [column.slice(offset, length) for column in self._batch.columns]
        return Table(Batch(self._batch.backend, self._batch.names, columns, length), self._schema)

    def take(self, indices: Any) -> Table:
        """A null index gives a row of nulls. A negative one is an error."""
        rows, schema = index_column(indices, self._batch.backend), self._schema
        if rows.signature.nullable:
            schema = pa.schema([field.with_nullable(True) for field in schema], schema.metadata)
        return Table(execute.take(self._batch, rows), schema)

    def to_device(self, device: str | None) -> Table:
        """Moves the encoded buffers."""
        return Table(self._batch.to(devices.resolve(device)), self._schema)

    def to_arrow(self) -> pa.Table:
        batch = self._batch
        if not batch.columns:
            return pa.table([pa.nulls(batch.length)], [""], metadata=self._schema.metadata).select(
                []
            )
        columns = [execute.to_arrow(column, batch.backend) for column in batch.columns]
        return pa.Table.from_arrays(columns, schema=self._schema)

    def __repr__(self) -> str:
        facts = f"{len(self):,} rows, {describe.size(self.nbytes)} on {self.device}"
        fields = (f"\n  {field.name}: {field.type}" for field in self._schema)
        return f"<gpu_encodings.Table: {facts}>{''.join(fields)}"

    def _then(self, step: Step) -> Query:
        return Query(self, (step,))

    def _run(self, steps: Stage) -> Table:
        plan, batch = execute.run(steps, self._batch)
        is_projection = isinstance(plan, Projection)
        fields = [
            self._schema.field(result.column).with_name(result.name)
            if is_projection and result.column is not None
            else pa.field(result.name, column.type)
            for result, column in zip(plan.results, batch.columns, strict=True)
        ]
        return Table(batch, pa.schema(fields, self._schema.metadata if is_projection else None))


class Query(_Verbs):
    """Steps that run when their result is asked for, fused into as few passes as they allow."""

    def __init__(self, table: Table, steps: tuple[Step, ...]) -> None:
        self._table, self._steps = table, steps

    def collect(self) -> Table:
        """The result, on the table's device."""
        return self._run().to_device(self._table.device)

    def to_arrow(self) -> pa.Table:
        return self._run().to_arrow()

    def explain(self) -> str:
        """The passes, with their readers, shortcuts, policies and bytes to read. Runs nothing."""
        first, *later = self._stages()
        lines = [f"{len(self._table):,} rows on {self._table.device}"]
        lines += map(_describe_step, first.steps)
        lines += (f"  {line}" for line in describe.explain(first, self._table._batch))
        lines += (f"then {_describe_step(step)}" for each in later for step in each.steps)
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<gpu_encodings.Query: {', then '.join(map(_describe_step, self._steps))}>"

    def _then(self, step: Step) -> Query:
        return Query(self._table, (*self._steps, step))

    def _stages(self) -> Iterator[Stage]:
        """An aggregate ends a pass."""
        start = 0
        for end, step in enumerate(self._steps, 1):
            if step.kind == "agg" or end == len(self._steps):
                yield stage(self._steps[start:end])
                start = end

    def _run(self) -> Table:
        table = self._table
        for each in self._stages():
            table = table._run(each)
        return table


def _describe_step(step: Step) -> str:
    return f"{step.kind} {', '.join(map(str, step.exprs))}"


def _expression(expr: object) -> Expr:
    if isinstance(expr, Array):
        raise InvalidTypeError("a query takes expressions, such as col('x') > 0, not an Array")
    return col(expr) if isinstance(expr, str) else lit(expr)


def _named_step(kind: str, given: Iterable[object]) -> Step:
    lists = (each if isinstance(each, list | tuple) else [each] for each in given)
    exprs = tuple(_expression(expr) for each in lists for expr in each)
    if not 0 < len(exprs) <= MAX_EXPRESSIONS:
        raise InvalidValueError(
            f"{kind} takes 1 to {MAX_EXPRESSIONS} expressions, not {len(exprs)}"
        )
    names = tuple(map(output_name, exprs))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InvalidValueError(f"two results are named {repeated!r}: rename one with alias")
    return Step(kind, exprs, names)


def table(
    data: Any, encodings: Mapping[str, type[Encoding]] | None = None, device: str | None = None
) -> Table:
    """Compresses columns onto a device. `encodings` forces those of the columns that it names."""
    encodings = {} if encodings is None else encodings
    if not isinstance(encodings, Mapping):
        raise InvalidTypeError("encodings must map column names to classes, such as ge.Dictionary")
    if isinstance(data, Table):
        if not encodings:
            return data.to_device(data.device if device is None else device)
        data, device = data.to_arrow(), data.device if device is None else device
    if isinstance(data, Mapping):
        return _from_columns(data, encodings, device)
    stream = sources.arrow_stream(data)
    batches = stream.to_batches() if isinstance(stream, pa.Table) else stream
    return from_batches(stream.schema, batches, encodings, device)


def from_batches(
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    encodings: Mapping[str, type[Encoding]],
    device: str | None,
) -> Table:
    backend = devices.resolve(device)
    for name in encodings:
        find_column(schema.names, name)
    loaders = [column_loader(f"column {f.name!r}", f.type, encodings.get(f.name)) for f in schema]
    columns, length = load(loaders, ((each.columns, each.num_rows) for each in batches), backend)
    fields = [field.with_type(column.type) for field, column in zip(schema, columns, strict=True)]
    batch = Batch(backend, tuple(schema.names), columns, length)
    return Table(batch, pa.schema(fields, schema.metadata))


def _from_columns(
    data: Mapping[str, Any], encodings: Mapping[str, type[Encoding]], device: str | None
) -> Table:
    names = tuple(col(name)._detail for name in data)
    for name in encodings:
        find_column(names, name)
    placed = (values.device for values in data.values() if isinstance(values, Array))
    backend = devices.resolve(next(placed, None) if device is None else device)
    arrays = [
        make_array(values, encodings.get(name), backend.name, f"column {name!r}")
        for name, values in data.items()
    ]
    for name, each in zip(names, arrays, strict=True):
        if len(each) != len(arrays[0]):
            raise InvalidValueError(
                f"columns must have the same length, but {names[0]!r} has {len(arrays[0]):,} rows "
                f"and {name!r} has {len(each):,}"
            )
    batch = Batch(
        backend, names, [each._column for each in arrays], len(arrays[0]) if arrays else 0
    )
    return Table(batch, pa.schema(zip(names, (each.type for each in arrays), strict=True)))
