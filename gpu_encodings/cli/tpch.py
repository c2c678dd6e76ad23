"""Generates TPC-H's tables."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpu_encodings.core.errors import FileError, MissingFileError
from gpu_encodings.core.process import disk_cache


def generate(scale_factor: float, folder: Path, tables: Sequence[str]) -> dict[str, Path]:
    """Writes the tables that are not yet in `folder` as Parquet, with `tpchgen-cli`."""
    paths = {table: folder / f"{table}-{scale_factor:g}.parquet" for table in tables}
    if missing := {table: path for table, path in paths.items() if not path.exists()}:
        _write(missing, scale_factor)
    if folder == disk_cache.cache_folder() / disk_cache.TPCH:
        for path in paths.values():
            disk_cache.note_use(path)
        disk_cache.trim(folder.parent)
    return paths


def _write(paths: Mapping[str, Path], scale_factor: float) -> None:
    """One run writes them all, since each run first takes seconds to make a pool of text."""
    places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    program = shutil.which("tpchgen-cli", path=places)
    if program is None:
        raise MissingFileError("tpchgen-cli is not installed: install the extra [demo]")
    with disk_cache.draft_of(next(iter(paths.values()))) as draft:
        options = f"--scale-factor={scale_factor}", f"--tables={','.join(paths)}"
        command = [program, "parquet", *options, f"--output-dir={draft.parent}"]
        try:
            subprocess.run(command, check=True)
        except subprocess.CalledProcessError as error:
            raise FileError(f"tpchgen-cli failed with exit status {error.returncode}") from error
        for table, path in paths.items():
            _publish(draft.with_name(f"{table}.parquet"), path)


def _publish(written: Path, path: Path) -> None:
    try:
        # Unlike a rename, this never replaces a file that another process wrote and now reads.
        path.hardlink_to(written)
    except OSError:
        if not path.exists():  # The file system has no links.
            written.replace(path)
