"""The dataset. DuckDB scans it whole, and DataFusion through its one fragment."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from gpu_encodings.api.dataset.pushdown import Columns, checked
from gpu_encodings.api.dataset.scanners import BATCH_ROWS, Scanner
from gpu_encodings.api.dataset.terms import printed
from gpu_encodings.core.columns import AnyColumn, Column
from gpu_encodings.core.errors import InvalidValueError, UnsupportedError
from gpu_encodings.core.logical_types import logical
from gpu_encodings.execution.batches import Relation
from gpu_encodings.io.exchange import host

# One view in a schema stops DuckDB from pushing down any filter.
_WITHOUT_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
# No file can have this path, which pyarrow's error then quotes.
_NO_FILE = f"{os.devnull}/a gpu_encodings dataset has no files: use its scanner().to_reader()"


class Dataset(ds.FileSystemDataset):  # type: ignore[misc]
    """A table's rows, filtered and projected on its device. Make one with `Table.to_dataset`.

    `to_table`, `to_batches`, `head`, `take` and `count_rows` are inherited, and call `scanner`.
    Arrow's C++ bypasses that. It would crash on a bare `Dataset`, and find no rows in an empty
    `InMemoryDataset`, but here it meets a missing file, and raises.
    """

    def __init__(
        self, source: Relation, strict: bool, filters: tuple[pc.Expression, ...] = ()
    ) -> None:
        self._source = source
        self._strict = strict
        self._filters = filters
        form, files = ds.IpcFileFormat(), LocalFileSystem()
        super().__init__([form.make_fragment(_NO_FILE, files)], source.schema, form, files)

    def scanner(
        self,
        columns: Columns = None,
        filter: pc.Expression | None = None,
        batch_size: int = BATCH_ROWS,
        batch_readahead: object = None,
        fragment_readahead: object = None,
        fragment_scan_options: object = None,
        use_threads: object = None,
        cache_metadata: object = None,
        memory_pool: object = None,
    ) -> Scanner:
        """The options after `batch_size` tune the reading of files, and have no effect."""
        return Scanner(self._source, columns, self._and(filter), self._strict, batch_size)

    def explain(self, filter: pc.Expression | None = None, columns: Columns = None) -> str:
        """What a scan would do on the device, what it would leave to pyarrow, and why."""
        return Scanner(self._source, columns, self._and(filter), strict=False).explain()

    def filter(self, expression: pc.Expression) -> Dataset:
        return Dataset(self._source, self._strict, self._and(checked(expression)))

    def get_fragments(self, filter: pc.Expression | None = None) -> Iterator[Fragment]:
        """Only one, since DataFusion would decode them all at once. A filter rules none out."""
        return iter([Fragment(self)])

    def replace_schema(self, schema: pa.Schema) -> Dataset:
        raise UnsupportedError(
            "this dataset cannot take another schema or be part of a union: "
            "select or cast the columns before calling to_dataset"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        raise UnsupportedError("a dataset cannot be pickled: pickle its table instead")

    def __repr__(self) -> str:
        batch = self._source.batch
        filters = "".join(f", where {printed(each)}" for each in self._filters)
        return f"<gpu_encodings dataset: {batch.length:,} rows on {batch.backend.name}{filters}>"

    def _and(self, filter: pc.Expression | None) -> tuple[pc.Expression, ...]:
        return self._filters if filter is None else (*self._filters, filter)


class Fragment:
    """Has the methods of `pyarrow.dataset.Fragment`, for all of a dataset's rows."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.physical_schema = dataset.schema
        self.partition_expression = pc.scalar(True)
        self.head = dataset.head
        self.take = dataset.take
        self.count_rows = dataset.count_rows

    def scanner(self, schema: pa.Schema | None = None, *args: Any, **options: Any) -> Scanner:
        if schema is not None and schema != self.physical_schema:
            raise UnsupportedError("a fragment can be scanned only with its dataset's schema")
        return self._dataset.scanner(*args, **options)

    def to_batches(self, *args: Any, **options: Any) -> Iterator[pa.RecordBatch]:
        return self.scanner(*args, **options).to_batches()

    def to_table(self, *args: Any, **options: Any) -> pa.Table:
        return self.scanner(*args, **options).to_table()


def dataset(source: Relation, strict: bool) -> Dataset:
    names = source.batch.names
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InvalidValueError(
            f"a dataset's columns need distinct names, but {repeated!r} repeats"
        )
    columns = list(map(_without_views, source.batch.columns))
    schema = host.retyped(source.schema, columns)
    return Dataset(Relation(replace(source.batch, columns=columns), schema), strict)


def _without_views(column: AnyColumn) -> AnyColumn:
    """Text is stored in one way, whatever its type."""
    if not isinstance(column, Column) or column.type not in _WITHOUT_VIEWS:
        return column
    kind = logical(_WITHOUT_VIEWS[column.type])
    return Column(kind, column.partitions, column.offset, column.length)
