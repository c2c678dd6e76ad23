"""Rows and encoding trees as text."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column, Partition
from gpu_encodings.core.dtypes import BOOL, TEXT
from gpu_encodings.core.nodes import Node, total_bytes
from gpu_encodings.encodings.prefix import uncut
from gpu_encodings.execution import canonical
from gpu_encodings.execution.batches import Batch
from gpu_encodings.io.exchange import requested

_SHOWN_ROWS = 5
_SHOWN_CHARACTERS = 80
_CARRIED = "Plain (carried in host memory)"
_LARGE_TEXT = pa.large_string(), pa.large_binary()
# Controls, line separators, marks that reorder text, and the stray bytes of a file's name.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out what a terminal would act on. The escapes are JSON's, so JSON stays valid."""
    return _UNPRINTABLE.sub(lambda match: json.dumps(match[0])[1:-1], text)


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
    if pa.types.is_dictionary(rows.type):
        rows = requested.without_codes(rows)
    # Arrow's own printer takes every type, and dates past Python's.
    joined = pa.table([rows], [""]).combine_chunks()[0]
    text = printable(joined.to_string(skip_new_lines=True)[1:-1]) if len(rows) else "[]"
    is_cut = column.length > _SHOWN_ROWS or len(text) > _SHOWN_CHARACTERS
    return f"{text[:_SHOWN_CHARACTERS]} ..." if is_cut else text


def _nodes(partition: Partition) -> list[tuple[int, str, Node]]:
    validity = uncut(partition.validity).walk("validity", 1) if partition.validity else ()
    return [*uncut(partition.values).walk(""), *validity]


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
            label = f"{role}: " if role else ""
            lines.append(f"{'  ' * depth}{label}{encoding.__name__}({facts})")
    return "\n".join(lines)


def arrow_bytes(column: AnyColumn) -> int:
    """The size in Arrow's plain layout of the partitions that `nbytes` counts."""
    if isinstance(column, CarriedColumn):
        return column.nbytes
    kind, dtype = column.type, column.logical.dtype
    total = 0
    for partition in column.partitions:
        node = partition.values
        bitmap = -(-node.length // 8)
        if partition.validity:
            total += bitmap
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
    trees = Counter(_brief(uncut(partition.values)) for partition in column.partitions)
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
