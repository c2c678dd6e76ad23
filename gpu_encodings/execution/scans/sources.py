"""What running a plan asks of a table that is still in its files."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple, Protocol, Self

import pyarrow as pa

from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.execution.batches import Batch
from gpu_encodings.plan.logical.nodes import Stored


class Extremes(NamedTuple):
    """What is known of one column in each part, without reading it. A null is not known."""

    low: pa.Array  # No value is less. It has the column's type, or is binary for strings.
    high: pa.Array  # No value is greater.
    has_nulls: pa.Array
    has_values: pa.Array


class Source(Stored, Protocol):
    """Its rows are those of its parts, such as row groups, which are numbered in their order."""

    batch: Batch  # It has no rows, and only names the device.
    limit: int | None  # Its `memory_limit`.

    def estimated(self, columns: Set[str]) -> Self:
        """The same table, with bounds for these columns that are only good for choosing a plan."""

    def require_unchanged(self) -> None: ...

    def is_divisible(self, columns: Sequence[str]) -> bool:
        """Whether these columns may be loaded from only some of the parts."""

    @property
    def part_rows(self) -> NDArray: ...

    def part_bytes(self, columns: Sequence[str]) -> NDArray:
        """About the most that these columns of each part take once loaded."""

    def is_key(self, column: str) -> bool:
        """Whether all rows of a part have one value, as for a Hive key. It is the part's `low`."""

    def extremes(self, column: str) -> Extremes | None: ...

    def load(
        self, columns: tuple[str, ...], parts: NDArray, limit: int | None, is_kept: bool = False
    ) -> Batch:
        """Rows that are kept are compressed as far as they can be, and others only cheaply."""

    def decoders(self, columns: Sequence[str], parts: NDArray, limit: int | None) -> list[str]:
        """Which way `load` would decode each column of Parquet."""

    def describe(self, parts: NDArray) -> str: ...
