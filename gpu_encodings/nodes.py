"""The encoded form of one partition's values: a tree of encodings over buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpu_encodings.dtypes import DType


@dataclass(slots=True, eq=False)
class DeviceBuffer:
    """A typed range of GPU memory, which lives as long as `owner`."""

    address: int
    size: int
    dtype: np.dtype[Any]
    owner: object

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Node:
    """Values without nulls. Buffers are NumPy arrays on the CPU and `DeviceBuffer`s on a GPU."""

    encoding: type
    dtype: DType  # Holds the values; for integers it may be narrower than Arrow's type.
    length: int
    buffers: Mapping[str, Any] = field(default_factory=dict)
    children: Mapping[str, Node] = field(default_factory=dict)
    parameters: Mapping[str, int] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        own: int = sum(buffer.nbytes for buffer in self.buffers.values())
        return own + sum(child.nbytes for child in self.children.values())

    def walk(self, role: str, depth: int = 0) -> Iterator[tuple[int, str, Node]]:
        """Every node from this one down, with its depth and its name in its parent."""
        yield depth, role, self
        for name, child in self.children.items():
            yield from child.walk(name, depth + 1)

    def map_buffers(self, move: Callable[[Any], Any]) -> Node:
        return replace(
            self,
            buffers={name: move(buffer) for name, buffer in self.buffers.items()},
            children={name: child.map_buffers(move) for name, child in self.children.items()},
        )
