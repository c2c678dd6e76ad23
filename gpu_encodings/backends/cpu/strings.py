"""Operations on vectors of text. A vector of one row stands for a constant."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.core import letter_case, vectors
from gpu_encodings.core.dtypes import NDArray, Vector
from gpu_encodings.plan.lowering.strings import Pattern

_LONGEST = 1 << 40  # No string has so many bytes.
_WILDCARDS = {"%": ".*", "_": "."}


def _as_strings(texts: Vector) -> Vector:
    return texts.view(pa.large_string())


def match(texts: Vector, pattern: Pattern) -> NDArray:
    if not pattern.kind.endswith("like"):
        function = pc.ends_with if pattern.kind == "ends_with" else pc.match_substring
        return vectors.to_mask(function(texts, pattern.text))
    texts = _as_strings(texts) if pattern.by_character else texts
    if pattern.kind == "ilike":
        # A regular expression's own way of ignoring case joins other letters than SQL's does.
        regex = "".join(map(_in_any_case, pattern.text.decode())).encode()
    elif b"\\" not in pattern.text:
        return vectors.to_mask(pc.match_like(texts, pattern.text))
    else:
        # To pyarrow's LIKE a backslash is an escape, except in its shortcuts. Here it is itself.
        regex = re.sub(rb"[\\.^$*+?()\[\]{}|]", rb"\\\g<0>", pattern.text)
        regex = regex.replace(b"%", b".*").replace(b"_", b".")
    return vectors.to_mask(pc.match_substring_regex(texts, b"(?s)^" + regex + b"$"))


def _in_any_case(character: str) -> str:
    listed = "".join(f"\\x{{{ord(each):x}}}" for each in letter_case.variants(character))
    return _WILDCARDS.get(character, f"[{listed}]")


def character_count(texts: Vector) -> NDArray:
    return vectors.as_numpy(pc.utf8_length(_as_strings(texts)))


def strip(texts: Vector, characters: Vector, start: bool, end: bool) -> Vector:
    function = pc.utf8_trim if start and end else pc.utf8_ltrim if start else pc.utf8_rtrim
    return function(_as_strings(texts), characters[0].as_py()).view(texts.type)


def constant_slice(texts: Vector, offset: int, length: int, by_character: bool) -> Vector:
    # pyarrow counts a negative end from the string's end, as it does a negative start.
    stop = offset + length if offset >= 0 or offset + length < 0 else None
    start, stop = max(offset, -_LONGEST), _LONGEST if stop is None else stop
    start, stop = min(start, _LONGEST), min(max(stop, -_LONGEST), _LONGEST)
    if not by_character:
        return pc.binary_slice(texts, start, stop)
    return pc.utf8_slice_codeunits(_as_strings(texts), start, stop).view(texts.type)


def varying_slice(texts: Vector, offset: NDArray, length: NDArray, by_character: bool) -> Vector:
    """pyarrow has none whose positions differ from row to row."""
    edges, data = vectors.text_buffers(texts)
    if by_character:
        heads = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
        edges = np.searchsorted(heads, edges)
    first, last = edges[:-1], edges[1:]
    start = np.where(offset < 0, last, first) + offset
    # Each slice is followed by the gap up to the next, and then the gaps are dropped.
    ends = [np.clip(each, first, last) for each in (start, start + np.maximum(length, 0))]
    cuts = np.append(np.column_stack(ends), edges[-1])
    both = vectors.text_vector(heads[cuts] if by_character else cuts, data)
    return vectors.take(both, np.arange(0, len(both), 2))
