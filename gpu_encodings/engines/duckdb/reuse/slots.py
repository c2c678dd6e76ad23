"""Takes out of a statement's text the values that it seems only to compare with.

This is a guess from the text alone, and has to be quick. `templates.py` has DuckDB confirm it.
"""

from __future__ import annotations

import re
from datetime import date, datetime
from decimal import Decimal
from itertools import count
from typing import NamedTuple

from gpu_encodings.core.logical_types import MAX_PRECISION
from gpu_encodings.engines.duckdb.binding.parameters import Parameters
from gpu_encodings.engines.duckdb.reading.trees import fold

# A longer list is seldom asked again with just as many values.
MOST_SLOTS = 64

_FLAGS = re.ASCII | re.IGNORECASE | re.VERBOSE
_LETTER = r"[\w$\x80-\U0010ffff]"
_STRING = r"'(?:[^']|'')*+'"
_NUMBER = rf"\d{{1,30}}+(?:\.\d{{1,30}}+)?+(?!{_LETTER}|\.)"
_PLACEHOLDER = rf"\?\d*+|\$\w++(?!{_LETTER})"
_VALUE = (
    rf"(?:(?:date|timestamp)\s*{_STRING}|interval\s+(?:{_STRING}|\d+)\s+[a-z]+\b"
    rf"|{_STRING}|-?{_NUMBER}|{_PLACEHOLDER})(?:::(?:date|timestamp)\b)?"
)
# No more arithmetic may follow, since its type may depend on a literal's value.
_OPERAND = rf"\s*+{_VALUE}(?:\s*(?!--)[-+*]\s*{_VALUE})*+(?!\s*[-+*/%^|&:.\['])"
_PARTS = re.compile(
    rf"""{_STRING}|"[^"]*"|--[^\n\r]*|(?P<placeholder>{_PLACEHOLDER})|(?P<compared>
        (?:[<>]?=|!=(?!-)|<>|[<>]){_OPERAND}
        # DuckDB makes a range of a pattern that is a prefix, which is quicker than matching it.
        |like\b(?!\s*'[^%_']*%*'){_OPERAND}(?!\s*escape)
        |between\b{_OPERAND}\s*and\b{_OPERAND}
        |in\s*\({_OPERAND}(?:\s*,{_OPERAND})*+\s*\)
    )|{_LETTER}++|(?:(?!--)[-<>=!~@:])++""",
    _FLAGS,
)
_VALUES = re.compile(
    rf"""(?P<type>date|timestamp)\s*(?P<typed>{_STRING})
    |interval\s+(?P<count>{_STRING}|\d+)(?=\s+(?:year|month|week|day|hour|minute|second)s?\b)
    |(?P<kept>interval\s+(?:{_STRING}|\d+))|(?P<string>{_STRING})|(?P<placeholder>{_PLACEHOLDER})
    |(?:(?<![\w')\s?])|(?<=[=<>,(]\s)|(?<=between\s)|(?<=\sand\s))(?P<negative>-{_NUMBER})
    |(?P<number>{_NUMBER})""",
    _FLAGS,
)
# These begin strings and comments that only DuckDB's own lexer can find the ends of.
_UNSURE = re.compile(r"/\*|\$\w*\$|\b[eE]'")


class Slot(NamedTuple):
    value: object
    type: str  # As the text has it. It is empty for a string that takes its neighbour's.


class Split(NamedTuple):
    text: str  # With `$name` for each slot, and for each of `kept`.
    slots: dict[str, Slot]  # Equal values share one.
    kept: Parameters  # The statement's own parameters, where they are not slots.


def split(query: str, parameters: Parameters) -> Split | None:
    """None if it has no slot."""
    if _UNSURE.search(query):
        return None
    names: dict[tuple[str, str], str] = {}
    slots: dict[str, Slot] = {}
    kept: dict[str, object] = {}
    positions, used = count(1), set[str]()

    def slot(value: object, kind: str) -> str:
        name = names.setdefault((repr(value), kind), f"slot_{len(names)}")
        slots[name] = Slot(value, kind)
        return f" ${name}::{kind} " if kind else f" ${name} "

    def parameter(placeholder: str, is_compared: bool) -> str:
        name = fold(placeholder[1:]) or str(next(positions))
        used.add(name)
        kind = _type_of(parameters[name]) if is_compared else None
        if kind is not None:
            return slot(parameters[name], kind)
        kept[f"kept_{name}"] = parameters[name]
        return f" $kept_{name} "

    def value(found: re.Match[str]) -> str:
        text = found[found.lastgroup or 0]
        match found.lastgroup:
            case "placeholder":
                return parameter(text, True)
            case "typed":
                return slot(_unquoted(text), found["type"].upper())
            case "string":
                return slot(_unquoted(text), "")
            case "count":
                return f"interval ({slot(_unquoted(text), 'VARCHAR')})"
            case "number" | "negative":
                number = Decimal(text) if "." in text else int(text)
                kind = _type_of(number, sum(map(str.isdigit, text)))
                return text if kind is None else slot(number, kind)
        return text

    def part(found: re.Match[str]) -> str:
        if found.lastgroup is None:
            return found[0]
        if found.lastgroup == "placeholder":
            return parameter(found[0], False)
        return _VALUES.sub(value, found[0])

    try:
        text = _PARTS.sub(part, query)
    except KeyError:
        return None  # DuckDB will say which parameter is missing.
    # After `?2` or `$2`, a bare `?` is not the first.
    is_mixed = next(positions) > 1 and re.search(r"[?$]\d", query)
    is_usable = 0 < len(slots) <= MOST_SLOTS and len(used) == len(parameters) and not is_mixed
    return Split(text, slots, kept) if is_usable else None


def _unquoted(text: str) -> str:
    return text[1:-1].replace("''", "'") if text[0] == "'" else text


def _type_of(value: object, digits: int = 0) -> str | None:
    """DuckDB's, if a slot can hold it. A decimal is as wide as the `digits` it is written with."""
    if type(value) is int:
        return "INTEGER" if abs(value) < 2**31 else "BIGINT" if abs(value) < 2**63 else None
    if type(value) is Decimal and value.is_finite():
        _, own, exponent = value.as_tuple()
        scale = -int(exponent)
        width = digits or max(len(own), scale)
        return f"DECIMAL({width}, {scale})" if scale >= 0 and width <= MAX_PRECISION else None
    if type(value) is datetime:
        return None if value.tzinfo else "TIMESTAMP"
    return {str: "", float: "DOUBLE", date: "DATE"}.get(type(value))
