"""Encoding trees and query plans as text."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from gpu_encodings.columns import AnyColumn, CarriedColumn, Partition
from gpu_encodings.execute import Batch
from gpu_encodings.nodes import Node, total_bytes
from gpu_encodings.plan import stages
from gpu_encodings.plan.programs import Frame, Program
from gpu_encodings.plan.stages import Aggregation, Plan, Stage
from gpu_encodings.tune.policies import DecodePolicy, Policy, ReducePolicy, SelectPolicy


def size(nbytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return (
                f"{nbytes / scale:.3g} {unit}"
                if nbytes < 999 * scale
                else f"{nbytes / scale:.0f} {unit}"
            )
    return f"{nbytes:.0f} B"


def _nodes(partition: Partition) -> list[tuple[int, str, Node]]:
    validity = partition.validity.walk("validity", 1) if partition.validity else ()
    return [*partition.values.walk(""), *validity]


def tree(column: AnyColumn) -> str:
    """Partitions with the same encodings are shown together."""
    heading = f"{column.type}, {column.length:,} rows, {size(column.nbytes)}"
    if isinstance(column, CarriedColumn):
        return f"{heading}\nPlain (carried in host memory)"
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


def _facts(nodes: list[Node]) -> str:
    facts = ["/".join(sorted({node.dtype.name for node in nodes}))]
    for name in nodes[0].parameters:
        values = [node.parameters[name] for node in nodes]
        low, high = min(values), max(values)
        facts.append(f"{name}={low}" if low == high else f"{name}={low}..{high}")
    facts.append(f"{sum(node.length for node in set(nodes)):,} values")
    return ", ".join([*facts, size(total_bytes(nodes))])


def _passes(plan: Plan) -> Iterator[tuple[str, type[Policy], Program]]:
    if isinstance(plan, Aggregation):
        kinds = ", ".join(f"{a.kind} in {a.dtype}" for a in plan.reduction.accumulators)
        yield f"reduce, fused with any filter: {kinds}", ReducePolicy, plan.reduction.program
        return
    assert isinstance(plan, stages.Projection)
    if plan.filter:
        yield "select: mark the rows that pass", SelectPolicy, plan.filter
    for name, output, column in plan.results:
        if output and plan.filter:
            yield f"select: write {name}", SelectPolicy, output.program
        elif output and column is None:
            yield f"decode: write {name}", DecodePolicy, output.program


def explain(stage: Stage, batch: Batch) -> Iterator[str]:
    plan = stages.plan(stage, batch.inputs)
    frame = Frame(batch.columns, batch.length, stage.literals)
    for title, kind, program in _passes(plan):
        yield title
        for line in batch.backend.explain(kind, program, frame):
            yield "  " + re.sub(r"^ *#(\d+)", lambda match: "  " + batch.names[int(match[1])], line)
        yield f"  bytes to read: at most {size(_bytes_read(program, frame))}"


def _bytes_read(program: Program, frame: Frame) -> float:
    total = 0.0
    for source in program.sources:
        for partition, start, stop in frame.column(source).pieces(0, frame.length):
            node = partition.validity if source.validity else partition.values
            total += (
                node.nbytes * (stop - start) / node.length if node and node.length else 0
            )
    return total
