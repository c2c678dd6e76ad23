"""Checks an installed copy: it has every header of the folder given, and it answers Q6."""

import sys
from decimal import Decimal
from pathlib import Path

import gpu_encodings as ge
from gpu_encodings import tpch
from gpu_encodings.cuda.compiler import header_folder
from gpu_encodings.tune.environment import policy_for


def headers(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*.cuh")}


assert header_folder().is_relative_to(sys.prefix), f"{header_folder()} is not an installed copy"
wanted, found = headers(Path(sys.argv[1])), headers(header_folder())
assert found, "no headers were installed"
assert found == wanted, f"the headers differ: {found ^ wanted}"
policy_for(ge.ReducePolicy, (9, 0))  # Reads the tuning table, which the CPU never needs.

lineitem = ge.read(tpch.generate(0.01, Path.cwd()), tpch.Q6_COLUMNS, "cpu")
revenue = tpch.q6(lineitem).to_arrow()["revenue"][0].as_py()
assert revenue == Decimal("1193053.2253"), revenue
print(f"gpu_encodings {ge.__version__}: {len(found)} headers, Q6 = {revenue}")
