"""What an encoding tells the compressor. Its kernels are in the registry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Protocol

from gpu_encodings.dtypes import DType
from gpu_encodings.encodings.values import Values
from gpu_encodings.nodes import Node


class Cascade(Protocol):
    """The compressor, as an encoding sees it while it builds one node."""

    @property
    def required(self) -> Mapping[str, int]:
        """Parameters that the node must have, and the names of children that it must have."""

    @property
    def preferred(self) -> Mapping[str, int]:
        """An earlier partition's parameters. Sharing them saves a compilation."""

    def child(
        self, name: str, values: Values, default: type[Encoding] | None = None, shared: bool = False
    ) -> Node:
        """Compresses a child, with `default` unless a tree was forced.

        If `shared`, an earlier partition's child is used again when it has the same values.
        """


class Encoding(ABC):
    """A way to store values. Pass a subclass as `encoding` to force it."""

    # Multiplies the size estimate, so that cheaper decoding wins a near tie.
    decode_cost: ClassVar[float] = 1.0

    @classmethod
    def accepts(cls, dtype: DType) -> bool:
        return True

    @classmethod
    @abstractmethod
    def estimate(cls, values: Values) -> float:
        """The encoded size in bytes, from statistics and samples."""

    @classmethod
    @abstractmethod
    def encode(cls, values: Values, cascade: Cascade) -> Node:
        """Encodes any values of a type that it accepts, whatever the estimate was."""
