"""Numbers, tables and headings, as the pages write them."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Iterator, Sequence

from benches.report.rows import Results

UNMEASURED = "not measured"


def number(value: float) -> str:
    """Three significant digits, and no exponent."""
    if value == math.inf:
        return "never"
    if abs(value) >= 99.95 or value == int(value):
        return f"{value:,.0f}"
    if 0 < value < 1e-5:
        return "< 0.00001"
    exponent = int(f"{value:.2e}".partition("e")[2])  # After rounding, which may raise it.
    return f"{value:.{min(2 - exponent, 5)}f}"


def table(header: Sequence[str], lines: Iterable[Sequence[str]], numeric: range) -> Iterator[str]:
    """`numeric` has the positions of the columns that are aligned to the right."""
    yield f"| {' | '.join(header)} |"
    yield "".join("|--:" if index in numeric else "|---" for index in range(len(header))) + "|"
    yield from (f"| {' | '.join(cells)} |" for cells in lines)
    yield ""


def heading(docstring: str) -> Iterator[str]:
    """Its first line is the heading, and the rest the text beneath."""
    title, _, text = inspect.cleandoc(docstring).partition("\n\n")
    yield from (f"## {title}", "", *([text, ""] if text else []))


def runs_of(results: Results, names: Iterable[str]) -> str:
    """The numbers that the page's table of runs has for these rows."""
    own = {results.run_of[name] for name in names}
    return ", ".join(str(place) for place, run in enumerate(results.runs(), 1) if run in own)
