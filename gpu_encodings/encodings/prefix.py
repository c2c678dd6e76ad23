"""The first whole tiles of the child `rows`, which is how a partition is cut without being touched.

Every kernel is the child's own, so a query compiles nothing new for it.
"""

from __future__ import annotations

from collections.abc import Callable

from gpu_encodings.core.dtypes import NDArray, Vector
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import registry
from gpu_encodings.encodings.base import Encoding
from gpu_encodings.encodings.registry import Factors, Reader, kernel


class Prefix(Encoding):
    """Made by the library only, so it has no encoder, and no file holds one."""


def prefix(node: Node, length: int) -> Node:
    return Node(Prefix, node.dtype, length, children={"rows": uncut(node)})


def uncut(node: Node) -> Node:
    return node.children["rows"] if node.encoding is Prefix else node


@kernel(Prefix, "decode", "cpu")
def _decode(node: Node, start: int, stop: int) -> Vector:
    return registry.decode(uncut(node), start, stop)


@kernel(Prefix, "map", "cpu")
def _map(node: Node, function: Callable[[Vector], Vector], start: int, stop: int) -> Vector:
    return registry.map_values(uncut(node), function, start, stop)


@kernel(Prefix, "weigh", "cpu")
def _weigh(node: Node, start: int, stop: int) -> tuple[Vector, NDArray] | None:
    return registry.weigh(uncut(node), start, stop)


@kernel(Prefix, "factor", "cpu")
def _factor(node: Node) -> Factors | None:
    if (found := registry.factor(uncut(node))) is None:
        return None
    stored, rebuild = found
    return stored, lambda new, counting: prefix(rebuild(new, counting), node.length)


@kernel(Prefix, "grid", "cpu")
def _grid(node: Node) -> tuple[int, int] | None:
    return registry.grid(uncut(node))


@kernel(Prefix, "read", "cuda")
def _reader(node: Node) -> Reader:
    return registry.reader(uncut(node))


@kernel(Prefix, "compare", "cuda")
def _compare(node: Node) -> str:
    return registry.range_test(uncut(node))
