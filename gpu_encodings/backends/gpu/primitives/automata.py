"""Patterns as deterministic automata, which take one look-up for each byte or each FSST code."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from gpu_encodings.core.dtypes import NDArray

# A token is a byte, one of the wildcards below, or the spellings of a character in any case.
Token: TypeAlias = int | tuple[bytes, ...]
ANY_BYTE, ANY_CHARACTER, ANY_TEXT = 256, 257, 258
# Over codes each state has a twin, and a state's number must fit a byte.
MAX_STATES = 128
_UTF8_TAILS = range(0x80, 0xC0)


class Automaton(NamedTuple):
    """No byte leaves state 0, where the string cannot match, or state 1, where it must."""

    steps: NDArray  # The next state, by state and byte.
    accepting: NDArray  # By state, whether a string that ends there matches.
    start: int


def automaton(tokens: Sequence[Token]) -> Automaton | None:
    """Nothing if it would have too many states, as `%a________b%` would.

    A state is a set of places in the pattern, with a bit for each. Places lie between the tokens
    other than `ANY_TEXT`, in order.
    """
    if sum(token != ANY_TEXT for token in tokens) >= MAX_STATES:
        return None
    moves, loops, end = _moves(tokens)
    kinds = list(dict.fromkeys(moves))  # Most bytes act alike.
    # If the pattern does not end in `ANY_TEXT`, no string reaches state 1.
    states, rows = [0, end if loops & end else -1], [[0] * len(kinds), [1] * len(kinds)]

    def number(places: int) -> int:
        # A place that loops is never left, so those before it have nothing to add.
        places &= -1 << max((places & loops).bit_length() - 1, 0)
        if places not in states:
            states.append(places)
        return states.index(places)

    start = number(1)
    while len(rows) < len(states) <= MAX_STATES:
        places = states[len(rows)]
        reached = (sum({to for origin, to in kind if places & origin}) for kind in kinds)
        rows.append([number(each | places & loops) for each in reached])
    if len(states) > MAX_STATES:
        return None
    steps = np.array(rows, np.uint8)[:, list(map(kinds.index, moves))]
    return Automaton(steps, np.array([places & end != 0 for places in states], np.uint8), start)


def _moves(tokens: Sequence[Token]) -> tuple[list[tuple[tuple[int, int], ...]], int, int]:
    """For each byte, the pairs of places that it leads from and to.

    Then the places that every byte stays in, and the last place.
    """
    moves: list[list[tuple[int, int]]] = [[] for _ in range(256)]
    loops, place = 0, 1
    for token in tokens:
        if token == ANY_TEXT:
            loops |= place
        elif isinstance(token, int):
            for byte in range(256) if token in (ANY_BYTE, ANY_CHARACTER) else [token]:
                # A character takes its tail bytes. What follows in the pattern cannot, being UTF-8.
                stays = token == ANY_CHARACTER and byte in _UTF8_TAILS
                moves[byte].append((2 * place if stays else place, 2 * place))
            place *= 2
        else:
            # Each spelling has places of its own between its bytes.
            count = sum(len(spelling) - 1 for spelling in token)
            inner, after = iter([2 * place << n for n in range(count)]), 2 * place << count
            for spelling in token:
                path = [place, *islice(inner, len(spelling) - 1), after]
                for byte, move in zip(spelling, pairwise(path), strict=True):
                    moves[byte].append(move)
            place = after
    return list(map(tuple, moves)), loops, place


def over_codes(steps: NDArray, symbols: NDArray, sizes: NDArray, escape: int) -> NDArray:
    """The steps for the codes of one symbol table, whose symbols are rows of bytes.

    The escape leads from a state to its twin, where the next code stands for itself.
    """
    own = np.arange(len(steps), dtype=np.uint8)
    reached = np.repeat(own[:, None], 256, axis=1)
    for place in range(int(sizes.max())):
        reached = np.where(place < sizes, steps[reached, symbols[:, place]], reached)
    reached[:, escape] = own + len(steps)
    return np.concatenate([reached, steps])
