"""Columns that folders name, such as `year=2020`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from urllib.parse import unquote

import pyarrow as pa

from gpu_encodings.io.pieces import naming

_NULL = "__HIVE_DEFAULT_PARTITION__"


def keys(paths: Sequence[str], root: str) -> dict[str, pa.Array]:
    """Each key below the folder `root`, with a value for each file."""
    found = [_parse(path, root) for path in paths]
    names = dict.fromkeys(name for each in found for name in each)
    return {name: _typed([each.get(name) for each in found]) for name in names}


def _parse(path: str, root: str) -> dict[str, str | None]:
    folders = PurePath(path).parent.parts[len(PurePath(root).parts) :]
    with naming(path):
        pairs = [
            [unquote(text.encode(), errors="strict") for text in folder.split("=", 1)]
            for folder in folders
            if "=" in folder
        ]
    return {name: None if value == _NULL else value for name, value in pairs}


def _typed(values: list[str | None]) -> pa.Array:
    # Some writers spell a null as NULL. Only among numbers can that be told from a word.
    numbers = pa.array([None if value == "NULL" else value for value in values], pa.string())
    if numbers.null_count < len(numbers):
        with suppress(pa.ArrowInvalid):
            return numbers.cast(pa.int32())
    return pa.array(values, pa.string())


def run_type(values: pa.Array) -> pa.DataType:
    return pa.run_end_encoded(pa.int64(), values.type)


def run(value: pa.Array, rows: int) -> pa.ChunkedArray:
    """One run of the one value, for a positive number of rows."""
    return pa.chunked_array([pa.RunEndEncodedArray.from_arrays(pa.array([rows]), value)])
