"""Finds the rows that may be among the first few of their partitions, without a sort.

A hash deals each partition's rows into as many buckets as rows are wanted. The best rows of those
buckets are that many different rows, so no row that is worse than all of them is wanted. For `n`
buckets, about `n * ln(n) + n` rows of a partition remain. If a bucket is empty, all of them do.
"""

from __future__ import annotations

from dataclasses import replace

from gpu_encodings.core.logical_types import Kind
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.windows import groups
from gpu_encodings.execution.windows.workspace import Runner, Workspace
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col, position, when
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Window, unused_name
from gpu_encodings.plan.physical.operators import Compute, Keep, selecting

# With fewer rows than this for each bucket, a sort takes less time than the passes that spare it.
LEAST_ROWS = 1 << 12


def leaders(node: Window, batch: Batch, run: Runner) -> Batch:
    """Some of the rows, in order. With each come all that rank before it, and all its peers."""
    assert node.top is not None
    wanted, space, key = max(node.top._detail.value, 1), Workspace.of(batch, run), node.order_by[0]
    # Dense ranks count values, so all rows of one value must share a bucket.
    is_dense = any(call.name == "dense_rank" for call in node.calls.values()) and wanted > 1
    is_text = is_dense and schemas.type_of(node.input, key.expr).kind in (Kind.TEXT, Kind.CATEGORY)
    if is_text or batch.length < wanted * LEAST_ROWS:
        return batch
    keys, value = node.partition_by, key.expr
    best, worst = (Expr.max, Expr.min) if key.descending else (Expr.min, Expr.max)
    if wanted == 1:
        thresholds = groups.grouped(space, keys, [best(value)])
    else:
        bucket = Expr("bucket", (value if is_dense else position(),), wanted)
        buckets = groups.grouped(space, [*keys, bucket], [best(value)])
        *own_keys, _, bests = map(col, buckets.names)
        if_all_filled = when(bests.count() == wanted).then(worst(bests))
        thresholds = groups.grouped(Workspace.of(buckets, run), own_keys, [if_all_filled])
    work, (threshold,) = groups.looking_up(space, keys, thresholds, [value])
    passes = threshold.is_null() | (value >= threshold if key.descending else value <= threshold)
    passes = passes | value.is_null() if key.nulls_first else passes
    (mask,) = work.then(Compute(("",), (passes,))).run().columns
    names = batch.inputs.names
    name = unused_name("passes", names)
    marked = replace(batch, names=(*names, name), columns=[*batch.columns, mask])
    return Work(marked, (Keep(col(name)), selecting(names))).run()
