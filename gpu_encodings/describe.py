"""Rows, encoding trees and query plans as text."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings import canonical, execute, expansion, pipeline
from gpu_encodings.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.devices import CPU, Backend
from gpu_encodings.dtypes import BOOL, TEXT, U32
from gpu_encodings.encodings import plain
from gpu_encodings.execute import Batch
from gpu_encodings.factoring import factored
from gpu_encodings.nodes import DeviceBuffer, Node, spilled_bytes, total_bytes
from gpu_encodings.plan import ops
from gpu_encodings.plan.plans import Aggregation, Projection
from gpu_encodings.plan.programs import Frame, Program, Reduction
from gpu_encodings.plan.stages import Stage, Step, stage
from gpu_encodings.tune.policies import (
    DecodePolicy,
    GroupByPolicy,
    Policy,
    ReduceByKeyPolicy,
    ReducePolicy,
    SelectPolicy,
)

_SHOWN_ROWS, _SHOWN_COLUMNS, _SHOWN_CHARACTERS = 5, 20, 80
_CARRIED = "Plain (carried in host memory)"
_LARGE_TEXT = pa.large_string(), pa.large_binary()
_ENDINGS = {
    ("head",): ["only as many rows are read as it takes"],
    ("sort",): ["keys are packed into words and sorted, and then each column is gathered"],
    ("sort", "head"): ["top-k: a sample sets a threshold, and only the rows within it are sorted"],
}


def size(nbytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return (
                f"{nbytes / scale:.3g} {unit}"
                if nbytes < 999 * scale
                else f"{nbytes / scale:.0f} {unit}"
            )
    return f"{nbytes:.0f} B"


def first_rows(column: AnyColumn, backend: Backend) -> str:
    """Decodes only the rows that it shows."""
    rows = canonical.to_arrow(column.slice(0, min(column.length, _SHOWN_ROWS)), backend)
    # Arrow's own printer takes every type, and dates past Python's.
    joined = pa.table([rows], [""]).combine_chunks()[0]
    text = joined.to_string(skip_new_lines=True)[1:-1].replace("\n", "\\n") if len(rows) else "[]"
    is_cut = column.length > _SHOWN_ROWS or len(text) > _SHOWN_CHARACTERS
    return text[:_SHOWN_CHARACTERS] + " ..." * is_cut


def first_columns(batch: Batch) -> Iterator[str]:
    for name, column in zip(batch.names[:_SHOWN_COLUMNS], batch.columns, strict=False):
        yield f"  {name}: {column.type} {first_rows(column, batch.backend)}"
    if len(batch.names) > _SHOWN_COLUMNS:
        yield f"  and {len(batch.names) - _SHOWN_COLUMNS:,} more columns"


def _nodes(partition: Partition) -> list[tuple[int, str, Node]]:
    validity = partition.validity.walk("validity", 1) if partition.validity else ()
    return [*partition.values.walk(""), *validity]


def tree(column: AnyColumn) -> str:
    """Partitions with the same encodings are shown together."""
    heading = f"{column.type}, {column.length:,} rows, {size(column.nbytes)}"
    if isinstance(column, CarriedColumn):
        return f"{heading}\n{_CARRIED}"
    heading += f" ({size(arrow_bytes(column))} in Arrow)"
    if column.spilled_bytes:
        heading += f", {size(column.spilled_bytes)} of it in host memory"
    groups = defaultdict(list)
    for nodes in map(_nodes, column.partitions):
        groups[tuple((depth, role, node.encoding) for depth, role, node in nodes)].append(nodes)
    lines = [heading]
    for shape, members in groups.items():
        if len(column.partitions) > 1:
            lines.append(f"{len(members)} of {len(column.partitions)} partitions:")
        for index, (depth, role, encoding) in enumerate(shape):
            facts = _facts([member[index][2] for member in members])
            lines.append(f"{'  ' * depth}{role}{': ' * bool(role)}{encoding.__name__}({facts})")
    return "\n".join(lines)


def arrow_bytes(column: AnyColumn) -> int:
    """The size in Arrow's plain layout of the partitions that `nbytes` counts."""
    if isinstance(column, CarriedColumn):
        return column.nbytes
    kind, dtype, total = column.type, column.logical.dtype, 0
    for partition in column.partitions:
        node = partition.values
        bitmap = -(-node.length // 8)
        total += bitmap * bool(partition.validity)
        if dtype is not TEXT:
            total += bitmap if dtype is BOOL else node.length * dtype.size
        elif pa.types.is_fixed_size_binary(kind):
            total += node.length * kind.byte_width
        else:
            text = (
                node.buffers["bytes"].size if partition.text_bytes is None else partition.text_bytes
            )
            total += text + node.length * (8 if kind in _LARGE_TEXT else 4)
    return total


def _brief(node: Node) -> str:
    width = [str(node.parameters["width"])] if "width" in node.parameters else []
    parts = [*width, *(f"{name}={_brief(child)}" for name, child in node.children.items())]
    return node.encoding.__name__ + (f"({', '.join(parts)})" if parts else "")


def _brief_trees(column: AnyColumn) -> str:
    if isinstance(column, CarriedColumn):
        return _CARRIED
    trees = Counter(_brief(partition.values) for partition in column.partitions)
    return " | ".join(text for text, _ in trees.most_common())


def summary(batch: Batch) -> pa.Table:
    encoded = pa.array([column.nbytes for column in batch.columns], pa.int64())
    plain_sizes = pa.array(map(arrow_bytes, batch.columns), pa.int64())
    return pa.table(
        {
            "column": pa.array(batch.names, pa.string()),
            "type": pa.array([str(column.type) for column in batch.columns], pa.string()),
            "tree": pa.array(map(_brief_trees, batch.columns), pa.string()),
            "bytes": encoded,
            "arrow_bytes": plain_sizes,
            "ratio": pc.divide(
                *(pc.max_element_wise(each, 1.0) for each in (plain_sizes, encoded))
            ),
            "host_bytes": pa.array(
                (_host_bytes(c, batch.backend) for c in batch.columns), pa.int64()
            ),
        }
    )


def _host_bytes(column: AnyColumn, backend: Backend) -> int:
    is_on_gpu = backend is not CPU and isinstance(column, Column)
    return column.spilled_bytes if is_on_gpu else column.nbytes


def _facts(nodes: list[Node]) -> str:
    facts = ["/".join(sorted({node.dtype.name for node in nodes}))]
    for name in dict.fromkeys(name for node in nodes for name in node.parameters):
        values = [node.parameters[name] for node in nodes if name in node.parameters]
        low, high = min(values), max(values)
        facts.append(f"{name}={low}" if low == high else f"{name}={low}..{high}")
    facts.append(f"{sum(node.length for node in set(nodes)):,} values")
    return ", ".join([*facts, size(total_bytes(nodes))])


def step(step: Step) -> str:
    exprs = list(map(str, step.exprs))
    if step.kind == "agg" and step.detail:
        return f"group by {', '.join(exprs[: step.detail])} agg {', '.join(exprs[step.detail :])}"
    if step.kind == "sort":
        exprs = [text + " descending" * flag for text, flag in zip(exprs, step.detail, strict=True)]
    return f"{step.kind} {step.detail if step.kind == 'head' else ', '.join(exprs)}"


def explain(steps: Sequence[Step], batch: Batch) -> Iterator[str]:
    """Only the first stage is planned: what later ones read is not known until it has run."""
    yield f"{batch.length:,} rows on {batch.backend.name}"
    for index, (fused, ending) in enumerate(pipeline.segments(steps)):
        yield from (f"{'then ' * bool(index)}{step(each)}" for each in (*fused, *ending))
        kinds = tuple(each.kind for each in ending)
        planned = (*fused, *ending) if kinds == ("agg",) else fused
        if index == 0 and planned:
            yield from (f"  {line}" for line in _explain_stage(stage(planned), batch))
        yield from (f"  {line}" for line in _ENDINGS.get(kinds, ()))


def _explain_stage(steps: Stage, batch: Batch) -> Iterator[str]:
    plan, frame = execute.prepare(steps, batch, dry=True)
    for index in expansion.read_by(plan.body.programs, batch.unreadable):
        source = batch.columns[index]
        assert isinstance(source, Column)
        encodings = ", ".join(sorted(each.__name__ for each in source.encodings))
        yield f"expand: {batch.names[index]} is first decompressed from {encodings} to a temporary"
    coded = [batch.names[i] for i in plan.wanted if factored(batch.columns[i], batch.backend)]
    names = [*batch.names, *(f"codes of {name}" for name in coded), "the filter's mask"]
    for column, program in plan.tables:
        if program:
            yield f"a function of {names[column]} is evaluated once for each distinct value"
    if isinstance(plan.body, Aggregation) and plan.body.mask:
        # The mask is described, not computed.
        rows = frame.phase + frame.length
        bitmap = DeviceBuffer(0, rows // 32, U32.storage, None)
        mask = plan.body.mask.column(
            plain.from_buffers(BOOL, rows, {"bitmap": bitmap}), None, frame.phase
        )
        frame = frame._replace(columns=[*frame.columns, mask])
    for title, kind, program, groups in _passes(plan.body, steps):
        yield title
        for line in batch.backend.explain(kind, program, frame, groups):
            yield "  " + re.sub(r"^ *#(\d+)", lambda match: "  " + names[int(match[1])], line)
        tested = (op.args[0] for op in ops.terms("and", [program.keep]) if op.kind == "within")
        pruning = dict.fromkeys(names[op.detail.column] for op in tested if op.kind == "read")
        if pruning and batch.backend.tiled:
            yield f"  partitions are pruned by {', '.join(pruning)}; emptied tiles are skipped"
        yield f"  bytes to read: at most {size(_bytes_read(program, frame, total_bytes))}"
        if spilled := _bytes_read(program, frame, spilled_bytes):
            yield f"  of those, from host memory: {size(spilled)}"


def _passes(
    body: object, steps: Stage
) -> Iterator[tuple[str, type[Policy], Program, tuple[Aggregation, Reduction] | None]]:
    if isinstance(body, Projection):
        if body.filter:
            yield "select: mark the rows that pass", SelectPolicy, body.filter, None
        for name, (_, output, column) in zip(steps.names(body.names), body.results, strict=True):
            if output and body.filter:
                yield f"select: write {name}", SelectPolicy, output.program, None
            elif output and column is None:
                yield f"decode: write {name}", DecodePolicy, output.program, None
    elif isinstance(body, Aggregation):
        if body.mask:
            yield "decode: write the filter's mask once", DecodePolicy, body.mask.program, None
        if body.heads:
            yield "reduce-by-key: mark runs of the sorted key", ReduceByKeyPolicy, body.heads, None
        for each in body.passes:
            totals = ", ".join(f"{a.kind} in {a.dtype}" for a in each.accumulators)
            if body.grouping in ("none", "runs"):
                name, kind = (
                    ("reduce-by-key", ReduceByKeyPolicy) if body.heads else ("reduce", ReducePolicy)
                )
                yield f"{name}, fused with any filter: {totals}", kind, each.program, None
            else:
                keys = (
                    f"up to {body.words[0].radix:,} dense" if body.grouping == "dense" else "hashed"
                )
                title = f"group-by of {keys} keys, fused with any filter: {totals}"
                yield title, GroupByPolicy, each.program, (body, each)


def _bytes_read(program: Program, frame: Frame, count: Callable[[list[Node]], int]) -> float:
    total = 0.0
    for source in program.sources:
        for partition, start, stop in frame.column(source).pieces(0, frame.length):
            node = partition.validity if source.validity else partition.values
            total += count([node]) * (stop - start) / node.length if node and node.length else 0
    return total
