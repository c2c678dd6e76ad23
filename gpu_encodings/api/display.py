"""A table's first rows, for a terminal and for a notebook. Names and values stay text in both."""

from __future__ import annotations

import html
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
from rich.cells import cell_len

from gpu_encodings.api.describe import printable
from gpu_encodings.core.logical_types import has_categories, is_string
from gpu_encodings.encodings.arrow import compact
from gpu_encodings.encodings.arrow.carried import leaves
from gpu_encodings.io.exchange import requested

TABLE_ROWS = 10
HEAD_ROWS = 100  # Of a query that ends in `head`, whose caller has said how many are wanted.
COLUMNS = 20
_CHARACTERS = 40
_FLOAT_CHARACTERS = 10  # A longer float is rounded.
_MOST_ITEMS = 1 << 12  # Of a list. Python would take long over more, and Arrow prints only a few.
_GAP = "  "


class _Column(NamedTuple):
    name: str
    type: str
    cells: list[str | None]
    is_number: bool


class Shown:
    """The cells of some leading rows and columns, with the counts of those that are left out."""

    def __init__(self, heading: str, rows: pa.Table, more_rows: int, more_columns: int) -> None:
        self._heading = printable(heading)
        self._columns = list(map(_column, rows.schema, rows.columns))
        counts = {"row": more_rows, "column": more_columns}
        more = [counted(n, f"more {noun}") for noun, n in counts.items() if n]
        self._footing = ["and " + " and ".join(more)] if more else []

    def text(self) -> str:
        """Columns that do not fit the terminal's width continue below."""
        blocks = _blocks(list(map(_aligned, self._columns)), shutil.get_terminal_size().columns)
        grids = "\n\n".join(
            "\n".join(_GAP.join(line).rstrip() for line in zip(*block, strict=True))
            for block in blocks
        )
        return "\n".join(filter(None, [f"<{self._heading}>", grids, *self._footing]))

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str | None]) -> str:
            return "<tr>" + "".join(f"<{tag}>{_markup(cell)}</{tag}>" for cell in cells) + "</tr>"

        columns = self._columns
        head = row("th", [each.name for each in columns]) + row("td", [c.type for c in columns])
        body = "".join(row("td", cells) for cells in zip(*(c.cells for c in columns), strict=True))
        # Notebooks would take text between dollar signs for mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><small>{_markup(self._heading)}</small>'
            f'<table class="dataframe"><thead>{head}</thead><tbody>{body}</tbody></table>'
            f"{''.join(f'<small>{line}</small>' for line in self._footing)}</div>"
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _markup(cell: str | None) -> str:
    return "<i>null</i>" if cell is None else html.escape(cell)


def _column(field: pa.Field, data: pa.ChunkedArray) -> _Column:
    if pa.types.is_dictionary(data.type):
        data = requested.without_codes(data)
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    cells = [_cell(data.slice(row, 1)) for row in range(len(data))]
    return _Column(
        _short(field.name),
        _short("ordered categories" if has_categories(field.type) else str(field.type)),
        [None if cell is None else _short(cell) for cell in cells],
        any(test(data.type) for test in tests),
    )


def _short(text: str) -> str:
    return printable(text if len(text) <= _CHARACTERS else text[: _CHARACTERS - 1] + "…")


def _cell(row: pa.ChunkedArray) -> str | None:
    kind = row.type
    if row.null_count:
        return None
    if pa.types.is_floating(kind):
        # Arrow's digits are the fewest that tell a `float32` from its neighbours.
        text = repr(float(row.cast(pa.string())[0].as_py()))
        return text if len(text) <= _FLOAT_CHARACTERS else f"{float(text):.7g}"
    if kind.num_fields and sum(map(len, leaves(compact.column(row)))) > _MOST_ITEMS:
        return _as_arrow_prints(row)
    # Python lacks some of Arrow's types and dates, and Arrow may not know a time zone.
    with suppress(pa.ArrowException, ValueError, OverflowError, LookupError):
        value = row[0].as_py()
        if isinstance(value, bool):
            return str(value).lower()
        return value if is_string(kind) else None if value is None else str(value)
    return _as_arrow_prints(row)


def _as_arrow_prints(row: pa.ChunkedArray) -> str:
    text = " ".join(row.to_string(skip_new_lines=True).split())
    return text.removeprefix("[[").removesuffix("]]")


def _aligned(column: _Column) -> list[str]:
    lines = [column.name, column.type, *("null" if c is None else c for c in column.cells)]
    width = max(map(cell_len, lines))
    lines.insert(2, "-" * width)
    spaces = (" " * (width - cell_len(line)) for line in lines)
    return [
        space + line if column.is_number else line + space
        for line, space in zip(lines, spaces, strict=True)
    ]


def _blocks(columns: Sequence[list[str]], width: int) -> Iterator[list[list[str]]]:
    block: list[list[str]] = []
    for column in columns:
        if block and cell_len(_GAP.join(each[0] for each in (*block, column))) > width:
            yield block
            block = []
        block.append(column)
    if block:
        yield block
