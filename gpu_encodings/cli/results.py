"""A query's result as a table, CSV, JSON or Parquet."""

from __future__ import annotations

import base64
import json
import math
import shutil
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, islice
from typing import BinaryIO

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from rich.cells import cell_len, set_cell_size

from gpu_encodings.api.describe import printable
from gpu_encodings.cli.layout import GAP, count, grid
from gpu_encodings.cli.options import Format
from gpu_encodings.core.errors import InvalidValueError

_BATCH_ROWS = 1 << 16
_TERMINAL_ROWS, _TERMINAL_CELL = 40, 60
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_string = json.JSONEncoder(ensure_ascii=False).encode


def write(answer: pa.Table, form: Format, file: BinaryIO, max_rows: int | None) -> None:
    is_terminal = file.isatty()
    if form is Format.parquet:
        if is_terminal:
            raise InvalidValueError("Parquet is not for a terminal: write it to a file")
        pyarrow.parquet.write_table(answer.rename_columns(_distinct(answer.column_names)), file)
        return
    if form is Format.table:
        pieces = _table(answer, max_rows, is_terminal)
    else:
        pieces = _csv(answer) if form is Format.csv else _json(answer)
    for piece in pieces:
        shown = "\n".join(map(printable, piece.split("\n"))) if is_terminal else piece
        # An unbuffered file may take only a part, as when its reader has gone.
        left = memoryview(shown.encode())
        while left:
            left = left[file.write(left) :]


def _table(answer: pa.Table, max_rows: int | None, is_terminal: bool) -> Iterator[str]:
    rows = answer.slice(0, _TERMINAL_ROWS if is_terminal and max_rows is None else max_rows)
    columns = list(map(_cells, rows.column_names, rows.columns))
    shown = _fitted(columns, shutil.get_terminal_size().columns) if is_terminal else columns
    right = [index for index, kind in enumerate(rows.schema.types) if _is_number(kind)]
    yield "\n".join(grid(list(zip(*shown, strict=True)), right, ruled=True)) + "\n"
    cuts = []
    if len(rows) < len(answer):
        cuts.append(f"the first {count(len(rows), 'row')}")
    if len(shown) < len(columns):
        cuts.append(f"{len(shown):,} of {count(len(columns), 'column')}")
    if shown != columns[: len(shown)]:
        cuts.append("long values cut")
    note = f"; showing {', '.join(cuts)}. --format csv gives all" if cuts else ""
    yield f"({count(len(answer), 'row')}{note})\n"


def _cells(name: str, data: pa.ChunkedArray) -> list[str]:
    """A column's heading, and then its rows."""
    texts = ("NULL" if text is None else text for text in _text(data).to_pylist())
    return [printable(text) for text in (name, *texts)]


def _fitted(columns: list[list[str]], width: int) -> list[list[str]]:
    """The leading columns that fit. Squeezing them all in would leave none readable."""
    if sum(max(map(cell_len, column)) + GAP for column in columns) - GAP <= width:
        return columns
    most = width if len(columns) == 1 else min(width, _TERMINAL_CELL)
    cut = [
        [cell if cell_len(cell) <= most else set_cell_size(cell, most - 1) + "…" for cell in column]
        for column in columns
    ]
    ends = accumulate(max(map(cell_len, column)) + GAP for column in cut)
    return cut[: sum(end - GAP <= width for end in ends)]


def _csv(answer: pa.Table) -> Iterator[str]:
    for start in range(0, max(len(answer), 1), _BATCH_ROWS):
        columns = [
            data if _is_bare(data.type) else _text(data)
            for data in answer.slice(start, _BATCH_ROWS).columns
        ]
        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=not start)
        pyarrow.csv.write_csv(pa.table(columns, answer.column_names), sink, options)
        yield sink.getvalue().to_pybytes().decode()


def _is_bare(kind: pa.DataType) -> bool:
    """Arrow writes these unquoted. A decimal of more places could get an exponent, as in 0E-8."""
    if pa.types.is_decimal(kind):
        return kind.scale <= 6
    return _is_number(kind) or pa.types.is_boolean(kind)


def _json(answer: pa.Table) -> Iterator[str]:
    yield "["
    separator = "\n"
    for batch in answer.to_batches(_BATCH_ROWS):
        if len(batch):
            yield separator + ",\n".join(_objects(batch.schema.names, batch.columns))
            separator = ",\n"
    yield "\n]\n"


def _objects(names: Sequence[str], columns: Sequence[pa.Array]) -> list[str]:
    keys = [f"{_string(name)}: " for name in _distinct(names)]
    rows = zip(*map(_json_values, columns), strict=True)
    return ["{" + ", ".join(map(str.__add__, keys, row)) + "}" for row in rows]


def _json_values(data: pa.Array) -> list[str]:
    """Python's encoder cannot write a decimal as an exact number, so values are put together."""
    kind = data.type
    if pa.types.is_map(kind):
        entry = pa.struct([kind.key_field, kind.item_field])
        return _json_values(data.cast(pa.list_(entry)))
    if pa.types.is_struct(kind):
        texts = _objects(kind.names, data.flatten()) if kind.num_fields else ["{}"] * len(data)
    elif isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        items = iter(_json_values(data.flatten()))
        lengths = data.value_lengths().fill_null(0).to_pylist()
        texts = [f"[{', '.join(islice(items, length))}]" for length in lengths]
    elif pa.types.is_decimal(kind):
        texts = ["" if value is None else f"{value:f}" for value in data.to_pylist()]
    elif pa.types.is_floating(kind):
        texts = [
            repr(value) if value is None or math.isfinite(value) else f'"{json.dumps(value)}"'
            for value in data.to_pylist()
        ]
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        texts = data.cast(pa.string()).to_pylist()
    elif kind in _BINARY or pa.types.is_fixed_size_binary(kind):
        texts = [f'"{base64.b64encode(value or b"").decode()}"' for value in data.to_pylist()]
    else:
        return list(map(_string, _text(data).to_pylist()))
    valid = data.is_valid().to_pylist()
    return [text if is_valid else "null" for text, is_valid in zip(texts, valid, strict=True)]


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


@cache
def _connection() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def _text(data: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """DuckDB's spelling, which covers nested values, intervals, and dates past Python's."""
    if data.type in (pa.string(), pa.large_string()):
        return data
    return _connection().from_arrow(pa.table({"v": data})).project("v::VARCHAR").to_arrow_table()[0]


def _distinct(names: Sequence[str]) -> list[str]:
    """Readers of JSON and Parquet lose or refuse a repeated name, so `a` is followed by `a_1`."""
    given, taken = set(names), dict[str, None]()
    for name in names:
        candidate, number = name, 0
        while candidate in taken or (number and candidate in given):
            number += 1
            candidate = f"{name}_{number}"
        taken[candidate] = None
    return list(taken)
