"""DuckDB's bound plans and expressions, as it writes them in JSON."""

from __future__ import annotations

import string
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

Tree: TypeAlias = dict[str, Any]
T = TypeVar("T")

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NESTED = frozenset({dict, list})


class Declined(Exception):
    """Says why something is left to DuckDB."""


class Unfolded(Exception):
    """A constant fails. Whether the query does too depends on the rows that DuckDB meets."""


def fold(name: str) -> str:
    """DuckDB ignores the case of ASCII letters only."""
    return name.translate(_LOWER)


def walk(tree: Any) -> Iterator[Tree]:
    pending = [tree] if type(tree) in _NESTED else []
    while pending:
        each = pending.pop()
        if type(each) is dict:
            yield each
            pending += [v for v in each.values() if type(v) in _NESTED and v]
        else:
            pending += [v for v in each if type(v) in _NESTED]


def operators(plan: Tree) -> Iterator[Tree]:
    pending = [plan]
    while pending:
        each = pending.pop()
        yield each
        pending += each["children"]


def kind(operator: Tree) -> str:
    return str(operator["type"]).removeprefix("LOGICAL_")


def function_name(bound: Tree) -> str:
    return fold(bound["qname"]["path"][-1]) if "qname" in bound else ""


def is_constant(bound: Tree) -> bool:
    return bool(bound.get("expression_class") == "BOUND_CONSTANT")


def is_reference(bound: Tree) -> bool:
    return bool(bound.get("expression_class") == "BOUND_REF")


def reference(index: int, return_type: Tree) -> Tree:
    kind = "BOUND_REF"
    return {"expression_class": kind, "type": kind, "index": index, "return_type": return_type}


def references(tree: Any) -> set[int]:
    """The positions of the input's columns that some expressions read."""
    return {each["index"] for each in walk(tree) if is_reference(each)}


def picked(columns: Sequence[T], positions: Sequence[int] | None) -> tuple[T, ...]:
    """An operator passes on the columns at some positions, or all if it lists none."""
    return tuple(columns[at] for at in positions) if positions else tuple(columns)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
