"""Text in aligned columns."""

from __future__ import annotations

import io
import shutil
import sys
from collections.abc import Collection, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpu_encodings.api.describe import printable

GAP = 2
_LEAST_WRAPPED = 24


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def grid(
    rows: Sequence[Sequence[str]],
    right: Collection[int] = (),
    ruled: bool = False,
    width: int | None = None,
) -> list[str]:
    """The first row is the heading. To keep within `width`, only the last column is wrapped."""
    heading, *body = cells = [list(map(printable, row)) for row in rows]
    widths = [max(1, *map(cell_len, column)) for column in zip(*cells, strict=True)]
    if width:
        room = width - sum(each + GAP for each in widths[:-1])
        widths[-1] = min(widths[-1], room) if room >= _LEAST_WRAPPED else widths[-1]
    table = Table(
        box=box.SIMPLE_HEAD if ruled else None,
        padding=(0, GAP - ruled, 0, 0),
        show_edge=False,
    )
    for index, name in enumerate(heading):
        table.add_column(
            Text(name),
            justify="right" if index in right else "left",
            overflow="fold",
            max_width=widths[index],
        )
    for row in body:
        table.add_row(*map(Text, row))
    text = io.StringIO()
    console = Console(file=text, width=sum(widths) + GAP * len(widths), height=1, color_system=None)
    console.print(table)
    return [line.rstrip() for line in text.getvalue().splitlines()]


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def ratio(larger: float, smaller: float) -> str:
    return f"{larger / smaller:,.1f}x" if smaller else ""
