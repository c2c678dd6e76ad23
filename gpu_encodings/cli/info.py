"""`info`: each column's encodings and sizes."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Sequence
from itertools import chain

import gpu_encodings as ge
from gpu_encodings.api import describe
from gpu_encodings.api.describe import size
from gpu_encodings.cli.files import column_names, on_disk, shape, source_of
from gpu_encodings.cli.layout import grid, ratio, say, terminal_width
from gpu_encodings.io.files.datasets import Dataset
from gpu_encodings.io.files.encoded import EncodedFile
from gpu_encodings.io.files.formats import open_file
from gpu_encodings.io.files.parquet import chunk_plans
from gpu_encodings.io.files.paths import locate


def run(paths: Sequence[str], columns: Sequence[str] | None, tree: bool, device: str) -> None:
    source = source_of(paths)
    files, origin = locate(source)
    names = column_names(source, columns)
    table = ge.read(source, names, device)
    is_stored = len(files) == 1 and isinstance(open_file(files[0]), EncodedFile)
    say(
        f"{shape(table)}; {on_disk(files)}",
        f"Encodings {'as stored' if is_stored else 'that would be chosen'}:",
        "",
    )
    if tree:
        for name, column in zip(table, table._batch.columns, strict=True):
            heading, *nodes = describe.tree(column).split("\n")
            say(f"{name}: {heading}", *(f"  {node}" for node in nodes))
    else:
        say(*_sizes(table))
    dataset = Dataset(files, origin, names)
    if decoders := chunk_plans.decoders(dataset, dataset.pieces()):
        width = terminal_width() or sys.maxsize
        lines = (textwrap.wrap(f"  {each}", width, subsequent_indent="    ") for each in decoders)
        say("", "On the CPU, pyarrow decodes Parquet. On a GPU:", *chain.from_iterable(lines))


def _sizes(table: ge.Table) -> list[str]:
    """A line for each column, and their total."""
    columns = table.describe().to_pylist()
    total = {key: sum(column[key] for column in columns) for key in ("arrow_bytes", "bytes")}
    columns.append({"column": "total", "type": "", "tree": "", **total})
    rows = [["column", "type", "Arrow", "compressed", "ratio", "encodings"]]
    for each in columns:
        plain, encoded = each["arrow_bytes"], each["bytes"]
        sizes = size(plain), size(encoded), ratio(plain, encoded)
        rows.append([each["column"], each["type"], *sizes, each["tree"]])
    return grid(rows, right=(2, 3, 4), width=terminal_width())
