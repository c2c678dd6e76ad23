"""TPC-DS's tables, generated once for a checkout, and those of its queries that are at hand."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests import generated

# The queries are not ours to ship.
_PUBLIC = Path(os.environ.get("GPU_ENCODINGS_PUBLIC_FILES", ""), "tpcds")
QUERIES = {int(path.stem): path.read_text("utf-8") for path in sorted(_PUBLIC.glob("[0-9]*.sql"))}


def paths(scale_factor, numbers=QUERIES):
    """The Parquet file of each table that some of the queries name."""
    if not QUERIES:
        pytest.skip("needs tpcds/ in $GPU_ENCODINGS_PUBLIC_FILES")
    folder = generated.once(f"tpcds/{scale_factor:g}", lambda path: _generate(scale_factor, path))
    words = {word for number in numbers for word in re.findall(r"\w+", QUERIES[number].lower())}
    return {path.stem: path for path in sorted(folder.glob("*.parquet")) if path.stem in words}


def _generate(scale_factor, folder):
    places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    program = shutil.which("tpcgen-cli", path=places)
    if program is None:
        pytest.skip("needs tpcgen-cli")
    options = f"--scale-factor={scale_factor}", f"--output-dir={folder}"
    subprocess.run([program, "tpcds", "parquet", *options], check=True)
