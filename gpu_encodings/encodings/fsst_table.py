"""An FSST symbol table, and how our encoders find the symbol at a place in a string."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.process.once import once

ESCAPE = 255  # The byte after this code stands for itself. It is also the most symbols there are.
SYMBOL_BYTES = 8
TABLE_BYTES = 256 * (SYMBOL_BYTES + 1)
# A token is a symbol's code, or this plus an escaped byte.
LITERAL = 256
# The low bytes of a word, by their count.
MASKS = np.array([2 ** (8 * size) - 1 for size in range(SYMBOL_BYTES + 1)], np.uint64)

# A symbol is looked up by a hash of its first bytes, as many as the longest of these that it has.
# Each length has its own slots, and a slot holds one symbol. primitives/symbols.cuh does the same.
KEY_BYTES = (2, 3)
SLOT_BITS = 13
_MULTIPLIER = 0x9E3779B97F4A7C15


def _hash(words: NDArray, key_bytes: int) -> NDArray:
    # The shift in the multiplier drops the bytes past the key.
    multiplier = np.uint64((_MULTIPLIER << 8 * (SYMBOL_BYTES - key_bytes)) % 2**64)
    return (words * multiplier >> np.uint64(64 - SLOT_BITS)).view(np.int64)


def slots_of(symbols: NDArray, sizes: NDArray) -> NDArray:
    """Where an index holds each symbol. Single bytes come first, and are their own slots."""
    slots = symbols.astype(np.int64)
    for level, key_bytes in enumerate(KEY_BYTES, 1):
        hashed = (level << SLOT_BITS) + _hash(symbols, key_bytes)
        slots = np.where(sizes >= key_bytes, hashed, slots)
    return slots


@dataclass(frozen=True, eq=False)
class SymbolTable:
    """A C++ `SymbolTable`: 256 symbols as little-endian words, and their sizes. Symbols are zero
    past their sizes, and unused codes and the escape are empty."""

    symbols: NDArray
    sizes: NDArray

    @staticmethod
    def of(symbols: Sequence[int] | NDArray, sizes: Sequence[int] | NDArray) -> SymbolTable:
        table = SymbolTable(np.zeros(256, np.uint64), np.zeros(256, np.uint8))
        table.sizes[: len(sizes)] = sizes
        table.symbols[: len(sizes)] = np.asarray(symbols, np.uint64) & MASKS[sizes]
        return table

    @staticmethod
    def from_bytes(data: NDArray) -> SymbolTable:
        symbols, sizes = np.split(data[:TABLE_BYTES], [256 * SYMBOL_BYTES])
        return SymbolTable(symbols.view(np.uint64), sizes)

    def to_bytes(self) -> NDArray:
        return np.concatenate([self.symbols.view(np.uint8), self.sizes])

    @once
    def tokens(self) -> tuple[NDArray, NDArray]:
        """The word and the size of each token."""
        words = np.concatenate([self.symbols, np.arange(256, dtype=np.uint64)])
        return words, np.concatenate([self.sizes, np.ones(256, np.int64)])

    @once
    def strings(self) -> pa.Array:
        """The bytes of each token."""
        words, sizes = self.tokens
        data = words.view(np.uint8)[(np.arange(SYMBOL_BYTES) < sizes[:, None]).ravel()]
        buffers = [None, pa.py_buffer(np.append(0, sizes.cumsum())), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)

    @once
    def index(self) -> NDArray:
        """The code in each slot, or the escape. Of symbols that share a slot, the first has it."""
        codes = np.flatnonzero(self.sizes)
        slots, first = np.unique(slots_of(self.symbols, self.sizes)[codes], return_index=True)
        index = np.full((len(KEY_BYTES) + 1) << SLOT_BITS, ESCAPE, np.uint8)
        index[slots] = codes[first]
        return index

    @once
    def _lookups(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        levels = self.index.astype(np.intp).reshape(-1, 1 << SLOT_BITS)
        singles = np.where(levels[0, :256] == ESCAPE, LITERAL + np.arange(256), levels[0, :256])
        # An empty slot needs more bytes than any piece of a string has.
        needed = np.where(self.sizes > 0, self.sizes.astype(np.int64), 2**62)
        return singles, levels[1:], MASKS[self.sizes], needed

    def match(self, windows: NDArray, left: NDArray) -> NDArray:
        """The longest token found for each eight bytes, of which the first `left` may be used."""
        singles, levels, masks, needed = self._lookups
        tokens = singles.take(windows.view(np.int64) & 255)
        for key_bytes, level in zip(KEY_BYTES, levels, strict=True):
            codes = level.take(_hash(windows, key_bytes))
            found = windows & masks.take(codes) == self.symbols.take(codes)
            found &= needed.take(codes) <= left
            tokens += (codes - tokens) * found  # Unlike a masked copy, it has no branch to miss.
        return tokens
