"""`concat`: tables end to end as a table, or queries end to end as a query."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import pyarrow as pa

from gpu_encodings.api.tables import Query, Table
from gpu_encodings.api.verbs import Verbs
from gpu_encodings.backends import devices
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.core.logical_types import has_kernels, is_ordered, is_same_type
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading import appending
from gpu_encodings.io import pandas_metadata
from gpu_encodings.io.files.common_types import common_field
from gpu_encodings.io.unlike_columns import concatenated
from gpu_encodings.plan.expressions import Expr, col, lit
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Node, Project, Union


@overload
def concat(items: Iterable[Table]) -> Table: ...
@overload
def concat(items: Iterable[Table | Query]) -> Table | Query: ...
@overload
def concat(items: Iterable[Verbs[Any]]) -> Any: ...
def concat(items: Iterable[Any]) -> Any:
    """The rows of each in turn. Columns are matched by name, and come in the first one's order.

    Of tables it gives a table that shares the first one's memory, which is how rows are appended.
    If any of them is sharded, it gives a sharded query.
    """
    if isinstance(items, Verbs | Mapping | str) or not isinstance(items, Iterable):
        raise InvalidTypeError("concat takes a list of tables or queries, as in concat([a, b])")
    parts: list[Any] = list(items)
    if not parts:
        raise InvalidValueError("concat takes at least one table or query")
    for part in parts:
        if not isinstance(part, Verbs):
            raise InvalidTypeError(
                f"concat takes gpu_encodings tables or queries, not a {type(part).__module__}."
                f"{type(part).__name__}: load it with ge.table first"
            )
    local = [part for part in parts if isinstance(part, Table | Query)]
    for part in local:
        if part._device != local[0]._device:
            raise InvalidValueError(
                f"concat needs all on one device, not on {local[0]._device} and {part._device}: "
                "move one with to_device"
            )
    if len(parts) == 1:
        return parts[0]
    positions = [_positions(parts[0].columns, part.columns) for part in parts]
    held = [list(map(part.schema.field, at)) for part, at in zip(parts, positions, strict=True)]
    fields = list(map(_common, zip(*held, strict=True)))
    tables = [part for part in parts if isinstance(part, Table)]
    if len(tables) == len(parts):
        return _of_tables(tables, positions, fields)
    return _of_queries(parts, positions, fields)


def _positions(wanted: Sequence[str], held: Sequence[str]) -> Sequence[int]:
    """Where each wanted column is."""
    if wanted == held:
        return range(len(held))
    if lacking := (Counter(wanted) - Counter(held)) or (Counter(held) - Counter(wanted)):
        raise InvalidValueError(
            f"concat needs the same columns in all, but only some have {next(iter(lacking))!r}: "
            "drop it, or add it with with_columns"
        )
    positions = {name: position for position, name in enumerate(held)}
    if len(positions) < len(held):
        raise InvalidValueError("concat needs columns that share a name to be in the same order")
    return [positions[name] for name in wanted]


def _common(fields: Sequence[pa.Field]) -> pa.Field:
    field = fields[0]
    for other in fields[1:]:
        if (both := common_field(field, other)) is None:
            raise InvalidTypeError(
                f"concat cannot put column {field.name!r} of {other.type} after {field.type}: "
                "cast one of them"
            )
        field = both
    return field


def _of_tables(
    tables: Sequence[Table], positions: Sequence[Sequence[int]], fields: Sequence[pa.Field]
) -> Table:
    first = tables[0]
    held = (column for table in tables for column in table._batch.columns)
    backend = appending.backend_for(devices.usable(first._batch.backend), held)
    columns = [
        concatenated(
            [table._batch.columns[each] for table, each in zip(tables, at, strict=True)],
            field.type,
            backend,
            f"column {field.name!r}",
        )
        for field, at in zip(fields, zip(*positions, strict=True), strict=True)
    ]
    retyped = {
        old.name for old, new in zip(first.schema, fields, strict=True) if old.type != new.type
    }
    schema = pandas_metadata.moved(pa.schema(fields, first.schema.metadata))
    backend, columns = devices.loaded(backend, columns)
    batch = Batch(backend, first._batch.names, columns, sum(map(len, tables)))
    return Table(batch, pandas_metadata.without_dtypes(schema, retyped) if retyped else schema)


def _of_queries(
    parts: Sequence[Verbs[Any]], positions: Sequence[Sequence[int]], fields: Sequence[pa.Field]
) -> Any:
    names, plans = parts[0]._plan.names, []
    for part, at in zip(parts, positions, strict=True):
        own = list(schemas.types(part._plan).items())
        columns = [_as_type(*own[each], field.type) for each, field in zip(at, fields, strict=True)]
        plans.append(Project(part._plan, dict(zip(names, columns, strict=True))))
    for name, field in zip(names, fields, strict=True):
        if is_ordered(field.type):
            first, *others = (schemas.signature(plan, name).logical for plan in plans)
            if any(other != first for other in others):
                raise _only_for_tables(name, "categories")
    union = _balanced(plans)
    schemas.signatures(union)  # It refuses now what could not run.
    sharded = (part for part in parts if not isinstance(part, Table | Query))
    return next(sharded, parts[0])._then(union)


def _as_type(name: str, held: pa.DataType, wanted: pa.DataType) -> Expr:
    if is_same_type(held, wanted):
        return col(name)
    if is_ordered(wanted) or not has_kernels(wanted):
        raise _only_for_tables(name, "type")
    return (lit(None) if held == pa.null() else col(name)).cast(wanted)


def _only_for_tables(name: str, difference: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"the parts differ in the {difference} of column {name!r}, which concat can reconcile "
        "only for tables: collect() the queries first"
    )


def _balanced(plans: Sequence[Node]) -> Node:
    """A chain would copy the first rows once for each later part."""
    half = len(plans) // 2
    return Union(_balanced(plans[:half]), _balanced(plans[half:])) if half else plans[0]
