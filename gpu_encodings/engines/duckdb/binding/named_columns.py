"""Which columns a statement can need, from its parse tree. In any doubt, it is all of them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence, Set

from gpu_encodings.engines.duckdb.reading.trees import Tree

# Any other source, such as PIVOT or a table function, may read columns that it does not name.
_PLAIN_SOURCES = {"BASE_TABLE", "JOIN", "SUBQUERY", "EMPTY", "EXPRESSION_LIST"}
_SOURCE_KEYS = {"SELECT_NODE": ["from_table"], "JOIN": ["left", "right"]}


def words(serialized: str) -> frozenset[str] | None:
    """Every string in the tree, in lower case. `None` if it may use a column without naming it."""
    nodes: list[Tree] = []

    def collect(node: Tree) -> Tree:
        nodes.append(node)
        return node

    try:
        tree = json.loads(serialized, object_hook=collect)
    except RecursionError:
        return None
    if tree["error"] or any(map(_reads_unnamed, nodes)):
        return None
    tables = [node for node in nodes if node.get("type") == "BASE_TABLE"]
    rows = {table[key].lower() for table in tables for key in ("table_name", "alias")} - {""}
    if any(name.lower() in rows for node in nodes for name in _values_named(node)):
        return None
    return frozenset(word.lower() for node in nodes for word in _strings(node))


def positions(names: Sequence[str], used: Set[str] | None) -> list[int] | None:
    """Of the columns that may be needed, if that is not all."""
    # DuckDB renames columns that have no name, or differ only in case.
    if used is None or len({name.lower() for name in names} - {""}) < len(names):
        return None
    # DuckDB cannot count the rows of a table that has no columns.
    return [at for at, name in enumerate(names) if name.lower() in used] or [0][: len(names)]


def _reads_unnamed(node: Tree) -> bool:
    kind = str(node.get("type"))
    return bool(
        kind in ("STAR", "POSITIONAL_REFERENCE")
        or node.get("ref_type") == "NATURAL"
        or (kind == "BASE_TABLE" and node["column_name_alias"])
        or ("cte_map" in node and not kind.endswith(("SELECT_NODE", "OPERATION_NODE", "CTE_NODE")))
        or any(node[key]["type"] not in _PLAIN_SOURCES for key in _SOURCE_KEYS.get(kind, ()))
    )


def _values_named(node: Tree) -> list[str]:
    """A table's name stands for its whole row, in `f(t)` and in `t.f()`."""
    if node.get("type") == "COLUMN_REF":
        return node["column_names"][-1:]
    return [node.get("schema") or ""] if "function_name" in node else []


def _strings(node: Tree) -> Iterator[str]:
    for value in node.values():
        items = value if isinstance(value, list) else [value]
        yield from (item for item in items if isinstance(item, str))
