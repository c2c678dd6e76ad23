"""The columns that jobs run on.

One partition of each is drawn and encoded on the host, and uploaded many times over. The copies lie
apart in memory, so no cache can tell that they are alike.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import gpu_encodings as ge
from gpu_encodings.api.arrays import Array
from gpu_encodings.backends.devices import Backend
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import TILE_ROWS, NDArray
from gpu_encodings.core.process.threads import parallel_map
from gpu_encodings.encodings import Encoding
from gpu_encodings.execution.loading import partitioning

Draw: TypeAlias = Callable[[np.random.Generator, int], Any]

_MOST_ROWS = 1 << 28
# For all columns, two answers that are being compared, and what the allocator holds on to.
_BYTES_PER_ROW = 160


class _Recipe(NamedTuple):
    draw: Draw
    encoding: type[Encoding] = ge.BitPacked
    share: int = 1  # It has this many times fewer rows than the others.
    is_copied: bool = True  # If not, it has only the one partition, so its values may be unique.


def _bits(width: int) -> Draw:
    return lambda random, rows: random.integers(0, 1 << width, rows, np.int32)


def _few(width: int, spread: int) -> Draw:
    """2^width values, scattered over 2^spread."""

    def draw(random: np.random.Generator, rows: int) -> NDArray:
        values = random.integers(0, 1 << spread, 1 << width, np.int32 if spread < 32 else np.int64)
        return values[_bits(width)(random, rows)]

    return draw


def _runs(mean: int, width: int = 30) -> Draw:
    def draw(random: np.random.Generator, rows: int) -> NDArray:
        return _bits(width)(random, rows + 1)[np.cumsum(random.random(rows) < 1 / mean)]

    return draw


def _mixed(usual: Draw, other: Draw, share: float) -> Draw:
    return lambda random, rows: np.where(
        random.random(rows) < share, other(random, rows), usual(random, rows)
    )


def _nullable(random: np.random.Generator, rows: int) -> pa.Array:
    return pa.array(_bits(16)(random, rows), mask=random.random(rows) < 0.1)


def _rising(random: np.random.Generator, rows: int) -> NDArray:
    return np.cumsum(_bits(3)(random, rows), dtype=np.int32)


def _sorted_runs(random: np.random.Generator, rows: int) -> NDArray:
    return np.cumsum(random.random(rows) < 1 / 4, dtype=np.int32)


def _keys(random: np.random.Generator, rows: int) -> NDArray:
    return random.permutation(rows)


def _some_keys(random: np.random.Generator, rows: int) -> NDArray:
    """One in 32 of those that `_keys` has."""
    return random.permutation(32 * rows)[:rows]


def _to_keys(random: np.random.Generator, rows: int) -> NDArray:
    return random.integers(0, rows, rows)


def _widened(keys: Draw) -> Draw:
    """An odd factor scatters keys over 62 bits, and keeps them distinct."""
    return lambda random, rows: keys(random, rows) * 0x1E3779B97F4A7C15 % 2**62


def _words(distinct: int, each: int, mean_run: int = 1) -> Draw:
    """Strings of `each` words, out of so many."""

    def draw(random: np.random.Generator, rows: int) -> pa.Array:
        lengths = random.integers(2, 10, distinct)
        words = pa.array(["".join(random.choice(list("etaoinshrdlu"), n)) for n in lengths])
        picks = (_runs(mean_run)(random, rows) % distinct for _ in range(each))
        return pc.binary_join_element_wise(*map(words.take, picks), " ")

    return draw


_RECIPES = {
    **{f"bits{width}": _Recipe(_bits(width)) for width in (2, 4, 6, 8, 12, 15, 16, 17, 20, 24)},
    "bits60": _Recipe(lambda random, rows: random.integers(0, 1 << 60, rows), share=4),
    "wide_runs": _Recipe(
        lambda random, rows: _runs(8)(random, rows).astype(np.int64) ** 2, share=4
    ),
    "nullable": _Recipe(_nullable),
    "plain64": _Recipe(lambda random, rows: random.integers(0, 1 << 34, rows), ge.Plain, 2),
    "dictionary8": _Recipe(_few(8, 30), ge.Dictionary),
    "dictionary16": _Recipe(_few(16, 30), ge.Dictionary),
    "patched": _Recipe(_mixed(_bits(8), _bits(30), 0.01)),
    "delta": _Recipe(_rising, ge.Delta),
    "runs4": _Recipe(_runs(4), ge.RunEnd),
    "runs100": _Recipe(_runs(100), ge.RunEnd),
    "packed_runs4": _Recipe(_runs(4, 16)),
    "packed_runs100": _Recipe(_runs(100, 16)),
    "skewed12": _Recipe(_mixed(_bits(12), _few(0, 12), 0.5)),
    "skewed20": _Recipe(_mixed(_bits(20), _few(4, 20), 0.5)),
    "sparse8": _Recipe(_few(8, 40), share=4),
    "sparse20": _Recipe(_few(20, 40), share=4),
    "sorted_runs": _Recipe(_sorted_runs, ge.RunEnd),
    "keys": _Recipe(_keys, is_copied=False),
    "some_keys": _Recipe(_some_keys, share=32, is_copied=False),
    "to_keys": _Recipe(_to_keys),
    "wide_keys": _Recipe(_widened(_keys), share=4, is_copied=False),
    "to_wide_keys": _Recipe(_widened(_to_keys), share=4),
    "labels": _Recipe(_words(8, 1), ge.Dictionary, 4),
    "text_runs": _Recipe(_words(200, 2, 8), ge.Plain, 8),
    "plain_text": _Recipe(_words(200, 4), ge.Plain, 8),
    "fsst_text": _Recipe(_words(200, 4), ge.FSST, 8),
}
INDICES = "indices"


def default_rows(free_bytes: int) -> int:
    """The largest power of two that fits."""
    fitting = max(free_bytes // _BYTES_PER_ROW, 1)
    return min(1 << (fitting.bit_length() - 1), _MOST_ROWS)


class Data:
    def __init__(self, backend: Backend, rows: int) -> None:
        self._backend = backend
        self._partition_rows = _whole_tiles(min(rows, partitioning.PARTITION_ROWS))
        self._copies = max(rows // self._partition_rows, 1)
        self.rows = self._partition_rows * self._copies
        # Within the shortest column that is taken from.
        indices = _Recipe(lambda random, n: random.integers(0, self.rows // 2, n), ge.Plain, 16)
        self._recipes = {**_RECIPES, INDICES: indices}
        self._arrays: dict[str, Array] = {}

    def prepare(self, names: Iterable[str]) -> None:
        missing = sorted(set(names) - self._arrays.keys())
        for name, column in zip(missing, parallel_map(self._encode, missing), strict=True):
            copies = self._copies if self._recipes[name].is_copied else 1
            self._arrays[name] = self._repeated(column, copies)

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def _encode(self, name: str) -> Column:
        draw, encoding, share, _ = self._recipes[name]
        random = np.random.default_rng(zlib.crc32(name.encode()))
        values = draw(random, _whole_tiles(self._partition_rows // share))
        column = ge.array(values, encoding, "cpu")._column
        assert isinstance(column, Column)
        return column

    def _repeated(self, column: Column, copies: int) -> Array:
        partitions = [
            partition.map_nodes(lambda node: node.map_buffers(self._backend.upload))
            for partition in [*column.partitions] * copies
        ]
        whole = Column(column.logical, partitions, 0, column.length * copies)
        return Array(whole, self._backend)


def _whole_tiles(rows: int) -> int:
    return max(rows // TILE_ROWS, 1) * TILE_ROWS
