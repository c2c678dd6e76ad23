"""Checks an installed copy: it has the given package's data files, and Q6 and the command run."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import gpu_encodings as ge
from gpu_encodings.backends.gpu.cuda.headers import header_folder
from gpu_encodings.backends.policies.environment import table_in_use
from gpu_encodings.cli import tpch
from gpu_encodings.cli.tpch_queries import QUERIES


def data_files(package: Path) -> set[Path]:
    """A wheel has these only if pyproject.toml lists their suffixes."""
    files = (path for path in package.rglob("[!.]*.*") if path.suffix not in (".py", ".pyc"))
    return {path.relative_to(package) for path in files}


assert header_folder().is_relative_to(sys.prefix), f"{header_folder()} is not an installed copy"
wanted, found = data_files(Path(sys.argv[1])), data_files(Path(ge.__file__).parent)
assert found, "no data files were installed"
assert found == wanted, f"the data files differ: {found ^ wanted}"
table_in_use((9, 0), None)  # Reads the tuning table, which the CPU never needs.

path = tpch.generate(0.01, Path.cwd(), ["lineitem"])["lineitem"]
tables = {"lineitem": ge.read(path, device="cpu")}
revenue = ge.sql(QUERIES[6], tables, strict=True)["revenue"][0].as_py()
assert revenue == Decimal("1193053.2253"), revenue

command = [Path(sys.executable).with_name("gpu-encodings"), "info", path, "--columns", "l_tax"]
shown = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
assert shown.startswith("60,175 rows of 1 column"), shown
print(f"gpu_encodings {ge.__version__}: {len(found)} data files, Q6 = {revenue}")
