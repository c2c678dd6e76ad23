"""Runs a host function on the distinct values of its arguments, and looks each row's value up.

The values are found by a group-by, and the results come back as the table of a join. Only those
two cross the bus, and the look-up fuses with whatever the pass does next.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.core.logical_types import Kind, Logical
from gpu_encodings.execution import joining, ordering
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Limit, unused_name
from gpu_encodings.plan.logical.rewrites.host_calls import HostCall
from gpu_encodings.plan.physical.operators import (
    Compute,
    Group,
    Index,
    Keep,
    Need,
    Probe,
    selecting,
)

# Under a limit, functions meet the values of this many rows first.
FIRST_ROWS = 1 << 14


def called(work: Work, step: HostCall) -> Work:
    """`work` gives the step's input."""
    schemas.signatures(step)  # It refuses wrong types before any work is done.
    *given, result = step.names
    kinds = {name: schemas.signature(step.input, name).logical for name in step.arguments}
    keys: dict[str, Expr] = {}
    for name, kind in kinds.items():
        keys[unused_name("key", (*step.names, *keys))] = _key(col(name), kind)
    names = tuple(keys)
    keyed = work.then(Compute((*given, *names), (*map(col, given), *keys.values())))

    needing = keyed.then(Keep(col(step.guard))) if step.guard else keyed
    distinct = needing.then(Group(names, tuple(map(col, names)), ())).run()
    found = reloading.to_arrow(distinct)
    values = dict(zip(kinds, map(_argument, found, kinds.values()), strict=True))
    results = step.function.compute([values[name] for name in step.arguments])
    column = results if isinstance(results, pa.ChunkedArray) else pa.chunked_array([results])

    backend = work.batch.backend
    loaded = reloading.from_arrow(backend, [result], [column], distinct.length)
    columns = [*distinct.to(backend).columns, *loaded.columns]
    rows = replace(loaded, names=(*names, result), columns=columns)
    # Keys that need not match nulls can be looked up once for each code of a dictionary.
    null_safe = tuple([each.null_count > 0 for each in found])
    table = joining.build(Work(rows), Index(names, null_safe, (result,), Need.ROWS))
    look_up = Probe("left", names, (result,), keeps_order=True)
    return joining.probe(keyed, look_up, table, (*given, *names)).then(selecting(step.names))


def first_rows(source: Batch, work_on: Callable[[Batch], Work], node: Limit) -> Batch:
    """Functions meet ever more of the source's rows, until enough of them pass."""
    needed = node.offset + node.count
    length = max(needed, FIRST_ROWS)
    while True:
        part = source if length >= source.length else source.slice(0, length)
        found = ordering.limit(work_on(part), needed, 0)
        if found.length >= needed or part is source:
            return ordering.limit(Work(found), node.count, node.offset)
        length *= 8


def _key(argument: Expr, kind: Logical) -> Expr:
    """Equal only for arguments that no function can tell apart."""
    value = Expr("values", (argument,)) if kind.categories else argument
    return Expr("float_bits", (value,)) if kind.of_values.kind is Kind.FLOAT else value


def _argument(keys: pa.ChunkedArray, kind: Logical) -> pa.ChunkedArray:
    if kind.of_values.kind is not Kind.FLOAT:
        return keys
    doubles = pa.chunked_array([each.view(pa.float64()) for each in keys.chunks], pa.float64())
    return pc.cast(doubles, kind.of_values.arrow)
