"""DuckDB's functions of text, from ours."""

from __future__ import annotations

from functools import cache

import pyarrow as pa

from gpu_encodings.core import letter_case
from gpu_encodings.engines.duckdb.binding import databases
from gpu_encodings.engines.duckdb.expressions.calls import Call
from gpu_encodings.engines.duckdb.reading.trees import Declined
from gpu_encodings.plan.expressions import Expr, lit, when

# Ours, and what would go before and after its text in a pattern.
_MATCHES = {
    "~~": ("like", "", ""),
    **dict.fromkeys(("prefix", "starts_with", "^@"), ("starts_with", "", "%")),
    **dict.fromkeys(("suffix", "ends_with"), ("ends_with", "%", "")),
    "contains": ("contains", "%", "%"),
}
_LENGTHS = ("length", "len", "char_length", "character_length")
_TRIMS = {"trim": "strip_chars", "ltrim": "strip_chars_start", "rtrim": "strip_chars_end"}
# Unicode's separators, without tabs or newlines.
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_MOST_CHARACTERS = 1 << 31


def function(call: Call) -> Expr:
    """Its first argument is a VARCHAR."""
    name, (text, *others) = call.name, call.args
    if name in ("!~~", "!~~*"):
        return ~_match(name[1:], text, others[0].constant)
    if name in _MATCHES or name == "~~*":
        return _match(name, text, others[0].constant)
    if name in _LENGTHS or name == "strlen":
        return text.value.str.len_chars() if name in _LENGTHS else text.value.str.len_bytes()
    if name in _TRIMS:
        return Expr(_TRIMS[name], (text.value, lit(others[0].constant if others else _SPACES)))
    if name in ("substring", "substr"):
        return _substring(text.value, others)
    if name in ("left", "right"):
        return _end(name, text.value, others[0])
    call.decline()


def _match(name: str, text: Call, pattern: str) -> Expr:
    if name == "~~*":
        return _ilike(text.value, pattern)
    ours, before, after = _MATCHES[name]
    # This is how many write ILIKE, and so no lowercase string need be made.
    is_lowered = text.name in ("lower", "lcase") and _is_lowercase(pattern)
    if is_lowered and (ours == "like" or {"%", "_"}.isdisjoint(pattern)):
        return _ilike(text.args[0].value, before + pattern + after)
    return Expr(ours, (text.value, lit(pattern)))


def _is_lowercase(pattern: object) -> bool:
    if not isinstance(pattern, str):
        raise TypeError("the plan depends on the pattern, so no template may share it")
    return letter_case.lowercase(pattern) == pattern


def _ilike(text: Expr, pattern: str) -> Expr:
    if not pattern.isascii() and not _disputed_letters().isdisjoint(pattern):
        raise Declined("DuckDB has its own edition of Unicode's cases for a letter of the pattern")
    return text.str.ilike(pattern)


@cache
def _disputed_letters() -> frozenset[str]:
    """Those with a case that is so new that only one of DuckDB and pyarrow knows it."""
    every = letter_case.alphabet()
    with databases.shared().binder.cursor() as connection:
        ((theirs,),) = connection.execute("SELECT lower(?)", [every]).fetchall()
    cases = zip(every, theirs, letter_case.lowercase(every), strict=True)
    return frozenset(letter for each in cases if each[1] != each[2] for letter in each)


def _position(given: Call) -> Expr:
    """DuckDB has a limit too, and its error is raised if ours is."""
    return given.value.cast(pa.int32()).cast(pa.int64())


def _is_small_constant(given: Call) -> bool:
    return given.is_constant and abs(given.constant) < _MOST_CHARACTERS


def _substring(text: Expr, args: list[Call]) -> Expr:
    """Positions count from 1, or back from the end. A negative length reaches backwards."""
    if all(map(_is_small_constant, args)):
        return _constant_substring(text, *(each.constant for each in args))
    start = _position(args[0])
    if len(args) == 1:
        return text.str.slice(when(start > 0).then(start - 1).otherwise(start))
    count = _position(args[1])
    first = when(start >= 0).then(start - 1).otherwise(start) + count.clip(None, 0)
    outside = when((start >= 0) & (first < 0)).then(-first).otherwise(0)
    return text.str.slice(first + outside, count.abs() - outside)


def _constant_substring(text: Expr, start: int, count: int | None = None) -> Expr:
    """Unlike the arithmetic above, this cannot raise, so a filter that has it may be moved."""
    first = start - 1 if start >= 0 else start
    if count is None:
        return text.str.slice(max(first, 0) if start >= 0 else first)
    first, stop = sorted((first, first + count))
    if start >= 0:
        first, stop = max(first, 0), max(stop, 0)
    return text.str.slice(first, stop - first)


def _end(name: str, text: Expr, given: Call) -> Expr:
    """A negative count says how many characters to leave off the other end."""
    if _is_small_constant(given):
        return text.str.head(given.constant) if name == "left" else text.str.tail(given.constant)
    count = _position(given)
    if name == "left":
        return text.str.slice(
            0, when(count < 0).then(text.str.len_chars() + count).otherwise(count)
        )
    return text.str.slice(-count, when(count == 0).then(0).otherwise(2**60))
