"""Polars' functions of text, from ours."""

from __future__ import annotations

from collections.abc import Callable

import polars as pl
import pyarrow as pa

from gpu_encodings.core.dtypes import I64
from gpu_encodings.core.errors import Error
from gpu_encodings.engines.polars.expressions.values import Declined, Value, derived, limits, within
from gpu_encodings.engines.polars.reading.terms import Term
from gpu_encodings.plan.expressions import Expr

MATCHES = {"StartsWith": "starts_with", "EndsWith": "ends_with", "Contains": "contains"}
LENGTHS = {"LenChars": "len_chars", "LenBytes": "len_bytes"}
PARTS = {
    "StringSlice": "slice",
    "Head": "head",
    "Tail": "tail",
    "StripChars": "strip_chars",
    "StripCharsStart": "strip_chars_start",
    "StripCharsEnd": "strip_chars_end",
    "StripPrefix": "strip_prefix",
    "StripSuffix": "strip_suffix",
}
_REGEX_SYNTAX = frozenset("\\.+*?()|[]{}^$")
_LIKE_SYNTAX = frozenset("%_")


def match(term: Term, value: Value, pattern: Value) -> Expr:
    text = pattern.constant
    if not isinstance(text, str):
        raise Declined(f"{term.name} is supported only with a literal")
    if term.name == "Contains" and not term.options[0] and not _REGEX_SYNTAX.isdisjoint(text):
        return _search(value, text)
    matched: Expr = getattr(value.expr.str, MATCHES[term.name])(text)
    return matched


def _search(value: Value, regex: str) -> Expr:
    """Plain words with `.*` between them are a LIKE pattern, except that `.` is no newline."""
    words = regex.removeprefix("(?s)").split(".*")
    if not (_REGEX_SYNTAX | _LIKE_SYNTAX).isdisjoint("".join(words)):
        raise Declined(f"{regex!r} is a regular expression: pass literal=True if it is plain text")
    if not regex.startswith("(?s)") and (value.has_newline is None or value.has_newline()):
        raise Declined(
            f"the regular expression {regex!r} stops at newlines, which the text may hold: start "
            "it with (?s) if it need not"
        )
    return value.expr.str.like(f"%{'%'.join(words)}%")


def part(term: Term, operand: Callable[[Term], Value]) -> Value:
    """Its arguments are terms, since a null literal has no type to translate it to."""
    text, others = operand(term.args[0]), term.args[1:]
    if text.dtype != pl.String:
        raise Declined(f"{term.name} of {text.dtype} is not supported")
    if all(each.name == "Literal" for each in others):
        method = getattr(text.typed().str, PARTS[term.name])
        try:
            return derived(method(*(each.options[0] for each in others)), pl.String(), text)
        except Error as error:
            raise Declined(str(error)) from error
    if term.name != "StringSlice":
        raise Declined(f"{term.name} is supported only with a literal")
    is_open = others[1].name == "Literal" and others[1].options[0] is None
    offset, *length = given = [operand(each) for each in others[: 2 - is_open]]
    if not all(each.dtype.is_integer() for each in given) or any(n.bounds[0] < 0 for n in length):
        raise Declined("the columns' bounds allow a slice of a negative length")
    if not all(within(each.bounds, limits(pl.Int64())) for each in given):
        raise Declined("the columns' bounds allow a position that does not fit Int64")
    counts = [each.typed().cast(pa.int64()).fill_null(I64.high) for each in length]
    return derived(text.typed().str.slice(offset.typed(), *counts), pl.String(), text, *given)
