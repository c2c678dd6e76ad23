"""How one group's accumulators are laid out in shared memory."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from gpu_encodings.backends.gpu.primitives.reduce import accumulator_type
from gpu_encodings.core.dtypes import TILE_ROWS
from gpu_encodings.plan.physical.programs import Accumulator, Reduction

# A thread of the private strategy sees this many tiles at most, which sizes its packed sums.
PRIVATE_TILES = 16


class Layout(NamedTuple):
    types: tuple[object, ...]  # Template arguments.
    nbytes: int  # For one group.


def _is_exact_sum(accumulator: Accumulator) -> bool:
    return accumulator.kind not in ("min", "max") and accumulator.dtype.kind == "int"


@lru_cache(maxsize=1024)
def private(reduction: Reduction) -> Layout:
    """Packs small sums into shared 8-byte words, widest first; the rest get words of their own."""
    accumulators, bits = reduction.accumulators, {}
    for index, each in enumerate(accumulators):
        low, high = each.bounds(32 * PRIVATE_TILES)
        needed = max(max(-low, high).bit_length() + (low < 0), 1)
        if _is_exact_sum(each) and needed <= 64:
            bits[index] = needed
    used: list[int] = []
    places = {}
    for index in sorted(bits, key=lambda index: -bits[index]):
        word = next((w for w, taken in enumerate(used) if taken + bits[index] <= 64), len(used))
        used += [0] * (word == len(used))
        is_signed = int(accumulators[index].value.bounds[0] < 0)
        places[index] = word, used[word], bits[index], is_signed
        used[word] += bits[index]
    words, fields = len(used), []
    for index, each in enumerate(accumulators):
        if index not in places:
            places[index] = words, 0, 0, 0
            words += -(-each.dtype.size // 8)
        fields.append(
            f"Field<{accumulator_type(index, each, 1)}, {', '.join(map(str, places[index]))}>"
        )
    return Layout((len(used), words, *fields), 8 * words)


def _entry_words(accumulator: Accumulator) -> int:
    size = accumulator.dtype.size
    if accumulator.kind == "any" or (accumulator.kind in ("min", "max") and size > 8):
        return 0
    if not _is_exact_sum(accumulator):
        return size // 4
    # Six bits to spare make a carry into global memory rare.
    low, high = accumulator.value.bounds
    return min((max(-low, high).bit_length() + 6 + 31) // 32, size // 4)


@lru_cache(maxsize=1024)
def shared(reduction: Reduction) -> Layout:
    offset, entries = 0, []
    for index, each in enumerate(reduction.accumulators):
        is_signed = int(_is_exact_sum(each) and each.value.bounds[0] < 0)
        accumulator = accumulator_type(index, each, TILE_ROWS)
        entries.append(f"Entry<{accumulator}, {offset}, {_entry_words(each)}, {is_signed}>")
        offset += _entry_words(each)
    return Layout(tuple(entries), 4 * offset)
