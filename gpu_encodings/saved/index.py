"""Builds a column's partitions from its index in a saved table, trusting nothing that it says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpu_encodings import registry
from gpu_encodings.columns import Partition
from gpu_encodings.dtypes import BY_NAME, NDArray
from gpu_encodings.encodings.inspection import Claim, Inspector
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.logical import Logical
from gpu_encodings.nodes import DeviceBuffer, Node
from gpu_encodings.saved.container import ALIGNMENT


class Checked(NamedTuple):
    partitions: list[Partition]
    claims: list[Claim]  # They are still to be verified, on the nodes' device.


def integer(value: object) -> int:
    if type(value) is not int:
        raise InvalidValueError(f"it is malformed: {str(value)[:40]} is not an integer")
    return value


def count(value: object) -> int:
    if not 0 <= integer(value) < 2**56:
        raise InvalidValueError(f"it is malformed: {str(value)[:40]} is not a count")
    return integer(value)


def miscounted(rows: int, held: int) -> InvalidValueError:
    return InvalidValueError(f"it claims {rows:,} rows, but a column holds {held:,}")


def partitions(
    index: Any, kind: Logical, rows: int, mapped: Sequence[NDArray], placed: Sequence[Any]
) -> Checked:
    """Checks the segments where they are `mapped`, and gives nodes over their `placed` copies."""
    inspector = Inspector()
    nodes: list[Node] = []
    copies: dict[Node, Node] = {}
    for entry in index["nodes"]:
        places = {name: _place(place, mapped) for name, place in entry["buffers"].items()}
        # Children come before their parents, so there can be no cycle.
        children = {name: nodes[count(number)] for name, number in entry["children"].items()}
        head = registry.named(entry["encoding"]), BY_NAME[entry["dtype"]], count(entry["length"])
        parameters = {name: integer(value) for name, value in entry["parameters"].items()}
        node = Node(*head, {n: p.within(mapped) for n, p in places.items()}, children, parameters)
        inspector.check(node)
        nodes.append(node)
        buffers = {name: place.within(placed) for name, place in places.items()}
        copies[node] = Node(*head, buffers, {n: copies[c] for n, c in children.items()}, parameters)
    parts = [_partition(entry, nodes) for entry in index["partitions"]]
    if (held := sum(part.values.length for part in parts)) != rows:
        raise miscounted(rows, held)
    inspector.check_column(parts, kind.dtype)
    claims = []
    for claim in inspector.claims:
        if registry.expands([claim.node.encoding]):
            claim.verify_on_host()
        else:
            claims.append(claim._replace(node=copies[claim.node]))
    return Checked([part.map_nodes(copies.__getitem__) for part in parts], claims)


def _partition(entry: Any, nodes: Sequence[Node]) -> Partition:
    validity, bounds, text_bytes = entry["validity"], entry["bounds"], entry["text_bytes"]
    return Partition(
        nodes[count(entry["values"])],
        None if validity is None else nodes[count(validity)],
        None if bounds is None else (integer(bounds[0]), integer(bounds[1])),
        entry["rising"] is True,
        None if text_bytes is None else count(text_bytes),
        loaded=True,
        forced=entry["forced"] is True,
    )


class _Place(NamedTuple):
    segment: int
    start: int
    stop: int
    storage: Any

    def within(self, segments: Sequence[Any]) -> Any:
        data, size = segments[self.segment], (self.stop - self.start) // self.storage.itemsize
        if isinstance(data, DeviceBuffer):
            return DeviceBuffer(data.address + self.start, size, self.storage, data.owner)
        return data[self.start : self.stop].view(self.storage)


def _place(entry: Any, segments: Sequence[NDArray]) -> _Place:
    segment, start, name, size = entry
    storage = BY_NAME[name].storage
    place = _Place(count(segment), count(start), start + count(size) * storage.itemsize, storage)
    if place.stop > len(segments[segment]) or start % ALIGNMENT:
        raise InvalidValueError(
            f"a buffer claims bytes {start:,} to {place.stop:,} of a segment that holds "
            f"{len(segments[segment]):,}, or is not aligned"
        )
    return place
