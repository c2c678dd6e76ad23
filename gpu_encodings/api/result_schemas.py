"""The Arrow schema of a query's result, with as much of its tables' metadata as is still true."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from gpu_encodings.core.columns import Column
from gpu_encodings.core.logical_types import Logical
from gpu_encodings.execution.batches import Batch
from gpu_encodings.io import pandas_metadata
from gpu_encodings.plan.logical.nodes import Aggregate, Join, Node, Union
from gpu_encodings.plan.logical.schemas import lineage, types


def result_schema(plan: Node, batch: Batch) -> pa.Schema:
    if Aggregate in plan.kinds and plan.kinds.isdisjoint((Join, Union)):
        kinds = tuple([column.logical for column in batch.columns if isinstance(column, Column)])
        if schema := _plain_schema(plan.names, kinds):
            return schema
    return _with_lineage(plan, [column.type for column in batch.columns])


def planned_schema(plan: Node) -> pa.Schema:
    """The same without running the plan."""
    fields = lineage(plan).fields
    # Types are worked out only if need be, since those of a file's categories take a read.
    computed = {} if fields.keys() >= set(plan.names) else types(plan)
    return _with_lineage(plan, [computed.get(name) for name in plan.names])


def _with_lineage(plan: Node, kinds: Sequence[pa.DataType]) -> pa.Schema:
    fields, metadata, is_in_place = lineage(plan)
    schema = pa.schema(
        [
            fields[name].with_name(name) if name in fields else (name, kind)
            for name, kind in zip(plan.names, kinds, strict=True)
        ],
        metadata,
    )
    if not pandas_metadata.is_in(schema):
        return schema
    schema = schema if is_in_place else pandas_metadata.moved(schema)
    origins = {str(name): fields[name].name for name in plan.names if name in fields}
    return pandas_metadata.projected(schema, origins)


@lru_cache(maxsize=1024)
def _plain_schema(names: tuple[str, ...], kinds: tuple[Logical, ...]) -> pa.Schema | None:
    """That of an aggregate's results, unless some are categories, which keep their fields."""
    if any(kind.categories for kind in kinds):
        return None
    return pa.schema([(name, kind.arrow) for name, kind in zip(names, kinds, strict=True)])
