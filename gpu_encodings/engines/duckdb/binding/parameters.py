"""The values of a statement's `?` and `$name`, which reach DuckDB as values and never as text."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TypeAlias

import numpy as np

from gpu_encodings.core import errors
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.trees import Declined

Given: TypeAlias = Sequence[object] | Mapping[str, object] | None
# By their names in lower case. DuckDB names those of a list by their positions, from "1".
Parameters: TypeAlias = Mapping[str, object]
NONE: Parameters = {}

# These never change, and their `repr` tells all that DuckDB sees of them.
_PLAIN = frozenset({type(None), bool, int, float, Decimal, str, bytes, date, timedelta})
_MOST_CHARACTERS = 1 << 16


def named(given: Given) -> Parameters:
    if given is None:
        return NONE
    if isinstance(given, Mapping):
        if not all(isinstance(name, str) for name in given):
            raise errors.InvalidTypeError(f"params names $name by a string, not {list(given)}")
        found = {trees.fold(name): _plain(value) for name, value in given.items()}
        if len(found) < len(given):
            raise errors.InvalidValueError(f"SQL ignores case, so these names clash: {list(given)}")
        return found
    if not isinstance(given, Sequence) or isinstance(given, str | bytes):
        raise errors.InvalidTypeError(
            f"params is a list for ? or a dict for $name, not a {type(given).__name__}"
        )
    return {str(number): _plain(value) for number, value in enumerate(given, 1)}


def _plain(value: object) -> object:
    """DuckDB refuses NumPy's numbers, which is what a column's maximum often is."""
    is_number = isinstance(value, np.generic) and value.dtype.kind in "biuf"
    return value.item() if is_number else value  # type: ignore[attr-defined]


def identity(parameters: Parameters) -> Hashable | None:
    """Equal for parameters that mean the same. None if that is unknown, or they are long."""
    for value in parameters.values():
        is_naive = type(value) in (datetime, time) and value.tzinfo is None  # type: ignore[attr-defined]
        is_huge = type(value) is int and value.bit_length() > 128
        if is_huge or not (is_naive or type(value) in _PLAIN):
            return None
    text = repr(parameters)
    return text if len(text) <= _MOST_CHARACTERS else None


def as_variables(query: str, parsed: str, parameters: Parameters) -> tuple[str, dict[str, object]]:
    """The same statement over variables, and their values. DuckDB shows no plan with parameters.

    `parsed` is its serialised parse tree. A parameter that is not given stays as it is.
    """
    names = {name: f"parameter_{number}" for number, name in enumerate(parameters)}
    places = {
        (node["query_location"], node["query_location_length"]): trees.fold(node["identifier"])
        for node in trees.walk(json.loads(parsed))
        if node.get("class") == "PARAMETER" and trees.fold(node["identifier"]) in names
    }
    text = query.encode()
    for (start, length), name in sorted(places.items(), reverse=True):
        if text[start : start + 1] not in (b"?", b"$"):
            raise Declined("DuckDB does not say where one of its parameters is")
        value = f" getvariable('{names[name]}') "
        # A variable takes its type from its neighbours, as a literal does. Of parameters, only
        # strings and nulls do.
        if not isinstance(parameters[name], str | None):
            value = f" coalesce({value}, NULL) "
        text = text[:start] + value.encode() + text[start + length :]
    return text.decode(), {names[name]: value for name, value in parameters.items()}
