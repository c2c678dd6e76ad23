"""Which characters differ only in case, by Unicode's mappings of one character to one."""

from __future__ import annotations

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def lowercase(text: str) -> str:
    """Python's own `lower` may lengthen a text, and looks at a letter's neighbours."""
    lowered: str = pc.utf8_lower(pa.scalar(text)).as_py()
    return lowered


@cache
def alphabet() -> str:
    """Every character of the two planes that have cases."""
    return np.r_[1:0xD800, 0xE000:0x20000].astype("<u4").tobytes().decode("utf-32-le")


def variants(character: str) -> str:
    """All that have the same lowercase. Besides `k` and `K`, there is the sign for kelvin."""
    return _variants().get(character, character)


@cache
def _variants() -> dict[str, str]:
    families: dict[str, str] = {}
    for character, lower in zip(alphabet(), lowercase(alphabet()), strict=True):
        if character != lower:
            families[lower] = families.get(lower, lower) + character
    return {member: family for family in families.values() for member in family}
