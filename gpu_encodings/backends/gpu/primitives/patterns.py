"""Turns a pattern into the members of a C++ `Pattern`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.primitives import automata
from gpu_encodings.backends.gpu.primitives.automata import ANY_BYTE, ANY_CHARACTER, ANY_TEXT, Token
from gpu_encodings.backends.gpu.primitives.symbol_tables import ESCAPE, SymbolTables
from gpu_encodings.core import letter_case
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.plan.lowering.strings import Pattern

_NO_AUTOMATON = 256


class Packed(NamedTuple):
    data: NDArray
    count: int  # type: ignore[assignment]
    start: int


@lru_cache(maxsize=64)
def pack(pattern: Pattern, tables: SymbolTables) -> Packed:
    """`tables` are those that the strings may be coded with. common/patterns.cuh has the layout."""
    tokens = _tokens(pattern)
    found = automata.automaton(tokens)
    if found is None:
        words = _words(tokens)
        return Packed(words, len(words), _NO_AUTOMATON)
    accepting = np.zeros(256, np.uint8)
    accepting[: len(found.accepting)] = found.accepting
    coded = [automata.over_codes(found.steps, *each, ESCAPE) for each in tables.distinct]
    first = 16 * len(tables.addresses) + accepting.size + found.steps.size
    directory = np.column_stack([tables.addresses, first + 2 * found.steps.size * tables.numbers])
    parts = directory.view(np.uint8), accepting, found.steps, *coded
    return Packed(np.concatenate([each.ravel() for each in parts]), len(directory), found.start)


def _tokens(pattern: Pattern) -> list[Token]:
    if not pattern.kind.endswith("like"):
        return [ANY_TEXT, *pattern.text, *[ANY_TEXT] * (pattern.kind == "contains")]
    wildcards = {ord("%"): ANY_TEXT, ord("_"): ANY_CHARACTER if pattern.by_character else ANY_BYTE}
    if pattern.kind == "like":
        return [wildcards.get(byte, byte) for byte in pattern.text]
    return [
        wildcards.get(ord(character)) or tuple(map(str.encode, letter_case.variants(character)))
        for character in pattern.text.decode()
    ]


def _words(tokens: Sequence[Token]) -> NDArray:
    words: list[int] = []
    for token in tokens:
        if isinstance(token, int):
            words.append(token)
        else:
            halves = (divmod(int.from_bytes(spelling, "big"), 1 << 16) for spelling in token)
            words += [ANY_TEXT + len(token), *chain.from_iterable(halves)]
    return np.array(words, np.uint16)
