"""`compress`: saves files as one table, and never over its own input."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import gpu_encodings as ge
from gpu_encodings.api.describe import size
from gpu_encodings.cli.files import checked_target, column_names, on_disk, shape
from gpu_encodings.cli.layout import ratio, say
from gpu_encodings.core.errors import FileError, InvalidValueError
from gpu_encodings.io.files.paths import locate
from gpu_encodings.io.saved.suffixes import promised_format
from gpu_encodings.io.storage.addresses import resolve


def run(
    source: str, target: str, columns: Sequence[str] | None, force: bool, device: str | None
) -> None:
    files, _ = locate(source)
    path = checked_target(target, files)
    (folder,) = resolve([source], None)
    is_inside = Path(os.path.realpath(folder.path)) in Path(os.path.realpath(path)).parents
    if is_inside and not folder.store.is_remote:
        raise FileError(f"{target} would become part of the input {source}: save it elsewhere")
    if path.exists() and not path.is_file():
        raise FileError(f"cannot save to {target}: it is not a regular file")
    if promised_format(path):
        raise InvalidValueError(
            f"compress writes a saved table, not a {path.suffix} file: end OUT in .arrow. For "
            'Parquet, CSV or JSON, run gpu-encodings sql "from t" t=IN --output OUT'
        )
    # A glob that the shell expands to two inputs looks just like IN and OUT.
    if path.exists() and not force:
        raise FileError(f"{target} exists: pass --force to replace it")
    table = ge.read(source, column_names(source, columns), device)
    table.save(path)
    plain = sum(table.describe()["arrow_bytes"].to_pylist())
    saved = path.stat().st_size
    say(
        f"Saved {shape(table)} to {target}",
        f"{size(saved)}, from {size(plain)} in Arrow ({ratio(plain, saved)}) and {on_disk(files)}",
    )
