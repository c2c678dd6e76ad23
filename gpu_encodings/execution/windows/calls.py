"""Runs a `Window` node: each of its calls becomes an expression over places and temporaries."""

from __future__ import annotations

from gpu_encodings.core.columns import AnyColumn
from gpu_encodings.execution import copying, ordering
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.windows import extents, groups
from gpu_encodings.execution.windows.arrangement import Arrangement
from gpu_encodings.execution.windows.leaders import leaders
from gpu_encodings.execution.windows.workspace import Runner, Workspace, take
from gpu_encodings.plan.expressions import Expr, lit, position, uses, when
from gpu_encodings.plan.logical import schemas
from gpu_encodings.plan.logical.nodes import Window
from gpu_encodings.plan.windows import Call


def is_by_group(node: Window, call: Call) -> bool:
    """Whether it gives all rows of a partition one value, whatever their order."""
    if call.name != "aggregate":
        return False
    extent = call.extent
    if node.order_by:
        return extent.is_whole and not uses(call.args[0], "first", "last")
    # Without an order, all rows of a partition are peers.
    ends = extent.start, extent.end
    return extent.is_whole or (extent.unit != "rows" and all(end in (0, None) for end in ends))


def window(node: Window, batch: Batch, is_intermediate: bool, run: Runner) -> Batch:
    schemas.signatures(node)  # It refuses wrong types in the user's own words.
    if node.top is not None:
        batch = leaders(node, batch, run)
    if is_intermediate and batch.length <= ordering.HOST_ROWS:
        batch = copying.downloaded(batch)
    space = Workspace.of(batch, run)
    results: dict[str, AnyColumn] = {}
    whole = {name: call.args[0] for name, call in node.calls.items() if is_by_group(node, call)}
    if whole:
        totals = groups.for_each_row(space, node.partition_by, list(whole.values()))
        results.update(zip(whole, map(space.column, totals), strict=True))
    if len(whole) < len(node.calls):
        rows = Arrangement(space, groups.sortable(space, node.partition_by), node.order_by)
        for name, call in node.calls.items():
            if name not in whole:
                results[name] = space.column(_value(rows, call))
                space.release([*batch.inputs.names, *rows.names])
    columns = [*batch.columns, *(results[name] for name in node.calls)]
    return Batch(batch.backend, node.names, columns, batch.length, batch.sorted_by)


def _value(rows: Arrangement, call: Call) -> Expr:
    """For each row, in the rows' own order."""
    if call.name == "aggregate":
        return extents.aggregated(rows, call.args[0], call.extent)
    most = rows.space.length + 1  # A count beyond this does just what this does.
    n = min(max(call.n, -most), most)
    if call.name == "nth":
        start, end = extents.span(rows, call.extent)
        return extents.value_at(rows, call.args[0], when(start + n <= end).then(start + (n - 1)))
    if call.name == "shift":
        place = position() - n
        inside = place >= rows.partitions.start if n > 0 else place < rows.partitions.end
        source = rows.unsorted(when(inside).then(rows.row_at(place)))
        value, default = (*call.args, lit(None))[:2]
        return (
            when(source.is_null()).then(default).otherwise(take(rows.space.stored(value), source))
        )
    rank = rows.unsorted(_rank(rows, call.name, n))
    return when(~call.args[0].is_null()).then(rank) if call.args else rank


def _rank(rows: Arrangement, name: str, parts: int) -> Expr:
    """For each place."""
    start, end = rows.partitions.start, rows.partitions.end
    before, count = position() - start, end - start
    if name == "row_number":
        return before + 1
    if name == "ntile":
        # The first parts have one row more than the others.
        size, larger = count // parts, count % parts
        in_larger = before < larger * (size + 1)
        divisor = when(in_larger).then(size + 1).otherwise(size)
        return when(in_larger).then(before).otherwise(before - larger) // divisor + 1
    peers = rows.peers
    first, last = peers.start - start + 1, peers.end - start
    match name:
        case "rank":
            return first
        case "last_rank":
            return last
        case "average_rank":
            return (first + last) / 2
        case "dense_rank":
            return peers.number - peers.number_at(start) + 1
        case "percent_rank":
            return when(count > 1).then((first - 1) / (count - 1)).otherwise(0.0)
    assert name == "cume_dist"
    return last / count
