"""What the text of a statement settles, whatever the literals in its conditions."""

from __future__ import annotations

import re

_TOKENS = re.compile(
    r"""(?P<literal>'[^']*'|(?<![\w.])\d+(?:\.\d+)?(?![\w.]))|"[^"]*"|--[^\n\r]*|\w+|[().]"""
)
# These begin strings and comments that only DuckDB's own lexer can find the ends of.
_UNSURE = re.compile(r"[\\$]|/\*")
_CONDITIONS = frozenset({"where", "having", "limit", "offset"})
_CLAUSES = _CONDITIONS | {"select", "from", "group", "order", "union", "except", "intersect"}
# After these, a keyword is a name or part of an expression.
_ESCAPES = frozenset({"as", ".", "distinct", "within"})


def shape(query: str) -> str:
    """The text without the literals that change neither its results' names nor what it reads."""
    if _UNSURE.search(query):
        return query
    clauses = [""]  # The one that is being read, at each depth of parentheses.
    previous = ""

    def blanked(token: re.Match[str]) -> str:
        nonlocal previous
        text = token[0]
        if text.startswith("--"):
            return text
        before, previous = previous, text.lower()
        if token["literal"]:
            return ("'\0'" if text[0] == "'" else "\0") if _is_condition(clauses) else text
        if text == "(":
            clauses.append("")
        elif text == ")":
            del clauses[max(len(clauses) - 1, 1) :]
        elif previous == "where" and before == "(":
            clauses[-1] = "filter"
        elif previous in _CLAUSES and (before not in _ESCAPES or previous == "select"):
            clauses[-1] = previous
        return text

    return _TOKENS.sub(blanked, query)


def _is_condition(clauses: list[str]) -> bool:
    """A subquery in a select list is named by its text, and a string in FROM names a table."""
    known = [clause for clause in clauses if clause]
    outermost = next((clause for clause in known if clause != "from"), "")
    return outermost in _CONDITIONS and known[-1] != "from"
