"""What a statement's parse tree says of it, before it is bound."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpu_encodings.engines.duckdb.binding import databases, named_columns
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.trees import Tree

# Any other table function may change a setting of the database, as `enable_logging` does.
_PURE_TABLE_FUNCTIONS = frozenset({"range", "generate_series", "unnest"})
# Neither matches inside a JSON string, where quotes are escaped.
_CALLS = re.compile(r'"function_name":"(\w+)"')
_CLOCK_KEYWORDS = re.compile(r'"column_names":\["(current_\w+|localtime\w*)"\]', re.IGNORECASE)


class Facts(NamedTuple):
    may_leave_state: bool  # Then it gets databases of its own.
    is_timeless: bool  # Whether it has the same plan whenever it is asked.
    words: frozenset[str] | None  # It reads no column or table but these, if that is known.

    def may_name(self, table: str) -> bool:
        return self.words is None or table.lower() in self.words


def read_facts(serialized: str, parsed: Tree) -> Facts:
    """Takes the tree both as JSON and as loaded from that."""
    # Searching the text is far quicker than walking the tree, which few queries then need.
    calls, functions = set(map(trees.fold, _CALLS.findall(serialized))), databases.functions()
    may_leave_state = not functions.volatile.isdisjoint(calls) or (
        '"TABLE_FUNCTION"' in serialized
        and any(
            trees.fold(each["function"].get("function_name", "")) not in _PURE_TABLE_FUNCTIONS
            for each in trees.walk(parsed)
            if each.get("type") == "TABLE_FUNCTION"
        )
    )
    reads_clock = calls & functions.clocks or _CLOCK_KEYWORDS.search(serialized)
    # DuckDB takes a table's name that has a dot for a file's, whose columns may change.
    reads_file = re.search(r'"table_name":"[^"]*\.', serialized)
    is_timeless = not (may_leave_state or reads_clock or reads_file)
    return Facts(may_leave_state, is_timeless, named_columns.words(serialized))
