"""Lowers the functions of strings that give a number, a match, or a part of the string itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from gpu_encodings.core.dtypes import BOOL, I64, TEXT
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import BINARY, BOOLEAN, INT64, Kind, is_string
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.lowering.values import (
    Constant,
    Operand,
    Site,
    Value,
    derived,
    null,
    resolve,
)
from gpu_encodings.plan.physical import ops

MATCHES = ("starts_with", "ends_with", "contains", "like", "ilike")
LENGTHS = {"len_bytes": "byte_count", "len_chars": "character_count"}
# Whether each strips the start, and the end.
STRIPS = {
    "strip_chars": (True, True),
    "strip_chars_start": (True, False),
    "strip_chars_end": (False, True),
}
_LONGEST = 1 << 37  # No string has 128 GiB.
_FAR = 1 << 60  # Past any string's end, yet two of these can be added.
_WHITE_SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


class Pattern(NamedTuple):
    kind: str
    text: bytes
    by_character: bool  # Whether `_` is a UTF-8 character, rather than a byte.


def _text(site: Site, name: str, operand: Operand, needs_characters: bool = False) -> Value:
    value = resolve(site, operand)
    if value.kind is not Kind.TEXT or (needs_characters and not is_string(value.logical.arrow)):
        site.refuse(f"{name} needs strings, not {value.logical}")
    return value


def length(site: Site, name: str, operand: Operand) -> Value:
    value = _text(site, name, operand, name == "len_chars")
    return derived(INT64, ops.make(LENGTHS[name], I64, value.op, bounds=(0, _LONGEST)), value)


def text_slice(site: Site, operand: Operand, offset: Operand, length: Operand) -> Value:
    value = _text(site, "slice", operand)
    # A null offset gives null, whereas a null literal for the length means all the rest.
    offset = null(INT64) if offset.logical is None else offset
    start, count = _position(site, offset, -_FAR), _position(site, length, 0)
    by_character = is_string(value.logical.arrow)
    op = ops.make("slice", TEXT, value.op, start.op, count.op, detail=by_character)
    is_fixed = pa.types.is_fixed_size_binary(value.logical.arrow)
    return derived(BINARY if is_fixed else value.logical, op, value, start, count)


def _position(site: Site, operand: Operand, least: int) -> Value:
    if operand.logical is not None and operand.logical.kind is not Kind.INTEGER:
        site.refuse(f"slice takes integer positions, not {operand.logical}")
    if isinstance(operand, Value):
        op = ops.least(ops.greatest(operand.op, ops.constant(least)), ops.constant(_FAR))
        return derived(INT64, ops.cast(op, I64), operand)
    slot = operand.slot

    def clamped(literals: Sequence[Literal]) -> int:
        number = literals[slot].value
        return _FAR if number is None else int(min(max(number, least), _FAR))

    return Value(INT64, ops.make("parameter", I64, detail=clamped))


def strip(site: Site, name: str, operand: Operand, characters: Constant) -> Value:
    value, slot = _text(site, name, operand, True), characters.slot

    def in_order(literals: Sequence[Literal]) -> bytes:
        given = literals[slot].value
        return "".join(sorted(set(_WHITE_SPACE if given is None else given.decode()))).encode()

    listed = ops.make("parameter", TEXT, detail=in_order)
    op = ops.make("strip", TEXT, value.op, listed, detail=STRIPS[name])
    return derived(value.logical, op, value)


def match(site: Site, kind: str, operand: Operand, pattern: Operand) -> Value:
    value = _text(site, kind, operand, kind == "ilike")
    if pattern.logical is None:
        return null(BOOLEAN)
    if not isinstance(pattern, Constant) or pattern.logical.kind is not Kind.TEXT:
        site.refuse(f"the argument of {kind} must be a string or bytes")
    slot, by_character = pattern.slot, is_string(value.logical.arrow)

    def prefixed(literals: Sequence[Literal]) -> tuple[bytes, bytes | None]:
        stem = literals[slot].value.rstrip(b"\xff")
        return literals[slot].value, stem[:-1] + bytes([stem[-1] + 1]) if stem else None

    def compiled(literals: Sequence[Literal]) -> Pattern:
        text = literals[slot].value
        if kind.endswith("like") and by_character and text.decode(errors="ignore").encode() != text:
            raise InvalidValueError(
                f"the pattern {text!r} is not UTF-8: cast the strings to binary to match bytes"
            )
        return Pattern(kind, text, by_character)

    if kind == "starts_with":
        return derived(BOOLEAN, ops.within(value.op, prefixed), value)
    return derived(BOOLEAN, ops.make("match", BOOL, value.op, detail=compiled), value)
