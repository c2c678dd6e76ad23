"""`sql`: runs a query over files, and sends its result where it is wanted."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

import gpu_encodings as ge
from gpu_encodings.backends import devices
from gpu_encodings.cli.failures import killed_by_interrupt
from gpu_encodings.cli.files import checked_target, source_of
from gpu_encodings.cli.layout import say
from gpu_encodings.cli.options import Format
from gpu_encodings.core.errors import FileError, InvalidValueError
from gpu_encodings.io.files.paths import locate
from gpu_encodings.io.saved.drafts import replacing
from gpu_encodings.io.saved.suffixes import promised_format

Sources = Mapping[str, str | Sequence[str]]


def explain(query: str, bindings: Sequence[str], device: str | None) -> None:
    say(*ge.explain(query, _scans(_sources(bindings), device)).split("\n"))


def run(
    query: str,
    bindings: Sequence[str],
    device: str | None,
    strict: bool,
    form: Format | None,
    output: str | None,
    max_rows: int | None,
) -> None:
    sources, path = _sources(bindings), None
    if output is not None and output != "-":
        inputs = [file for source in sources.values() for file in locate(source)[0]]
        path = checked_target(output, inputs)
    if path is not None:
        form = _format_of(path, form)
    elif form is None:
        form = Format.table if sys.stdout.isatty() else Format.csv
    if form is Format.parquet and path is None and sys.stdout.isatty():
        raise InvalidValueError("Parquet is not for a terminal: pass --output FILE, or redirect it")
    if form is not Format.table and max_rows is not None:
        raise InvalidValueError(f"--max-rows is for --format table: for {form}, use LIMIT")
    with killed_by_interrupt():
        answer = ge.sql(query, _scans(sources, device), strict=strict)

    # This imports DuckDB, so it waits until `ge.sql` has had the chance to say that it is missing.
    from gpu_encodings.cli import results

    try:
        with _opened(path) as file:
            results.write(answer, form, file, max_rows)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(
            f"cannot write {path or 'the result'}: {error.strerror or error}"
        ) from error


def _sources(bindings: Sequence[str]) -> Sources:
    paths = defaultdict(list)
    for binding in bindings:
        name, _, path = binding.partition("=")
        # A path through a Hive folder has an equals sign of its own.
        is_bare = os.sep in name or (os.path.exists(binding) and not os.path.exists(path))
        if is_bare or not name or not path:
            raise InvalidValueError(
                f"give each table as NAME=FILE, such as t=sales.parquet, not as {binding!r}"
            )
        paths[name].append(path)
    return {name: source_of(each) for name, each in paths.items()}


def _format_of(path: Path, asked: Format | None) -> Format:
    """The file's suffix and `--format` must agree, and one of them must name a format."""
    promised = promised_format(path)
    if promised is None:
        if asked is None:
            raise InvalidValueError(f"{path} ends in none of .csv, .json, .parquet: pass --format")
        return asked
    if asked not in (None, promised):
        raise InvalidValueError(
            f"--format {asked} does not write a {path.suffix} file: rename {path}"
        )
    if promised not in list(Format):
        raise InvalidValueError(
            f"sql does not write a {path.suffix} file: end {path} in .csv, .json or .parquet"
        )
    return Format(promised)


def _scans(sources: Sources, device: str | None) -> dict[str, ge.Query]:
    device = devices.resolve(device).name
    return {name: ge.scan(source, device=device) for name, source in sources.items()}


def _opened(path: Path | None) -> AbstractContextManager[BinaryIO]:
    if path is None:
        return nullcontext(sys.stdout.buffer)
    if path.exists() and not path.is_file():
        return path.open("wb")  # A pipe or a device is written to, never replaced.
    return replacing(os.path.realpath(path))
