"""Loads TPC-H lineitem, keeps it compressed, and answers Q6 and Q1: on a GPU if there is one."""

from __future__ import annotations

import argparse
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import pyarrow as pa

import gpu_encodings as ge
from gpu_encodings import devices, tpch
from gpu_encodings.cuda.compiler import cache_folder
from gpu_encodings.describe import size

_WARM_CALLS = 5
T = TypeVar("T")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m gpu_encodings.demo", description=__doc__)
    parser.add_argument(
        "--scale-factor", type=_positive, default=1.0, help="1, the default, is six million rows"
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
    options = parser.parse_args(arguments)
    try:
        _run(options.scale_factor, devices.resolve(options.device).name)
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: tpchgen-cli failed with exit status {error.returncode}")
    except (ge.Error, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")


def _positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"must be a positive number, not {text!r}")
    return number


def _run(scale_factor: float, device: str) -> None:
    print(f"Device: {_describe(device)}", flush=True)
    path = tpch.generate(scale_factor, cache_folder() / "tpch")
    lineitem, seconds = _timed(partial(ge.read, path, tpch.Q1_COLUMNS, device))
    print(f"Data: {path}")
    print(f"Read and compressed {len(lineitem):,} rows in {seconds:.2f} s\n")
    _print_sizes(lineitem)
    _print_query("Q6", lambda: tpch.q6(lineitem).to_arrow())
    _print_query("Q1", lambda: tpch.q1(lineitem).to_arrow())


def _describe(device: str) -> str:
    if device == "cpu":
        return f"cpu ({pa.cpu_count()} threads)"
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(int(device.removeprefix("cuda:")))
    return f"{device} ({properties['name'].decode()})"


def _timed(call: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _print_sizes(table: ge.Table) -> None:
    sizes = [(name, _arrow_bytes(table[name]), table[name].nbytes) for name in table]
    sizes.append(("total", sum(plain for _, plain, _ in sizes), table.nbytes))
    rows = [(name, size(a), size(b), f"{a / b:.1f}x" if b else "") for name, a, b in sizes]
    _print_rows([("column", "Arrow", "compressed", "ratio"), *rows])


def _arrow_bytes(column: ge.Array) -> int:
    # In pieces, since the whole decoded column may not fit in memory.
    step = 1 << 22
    pieces = (column.slice(start, step) for start in range(0, len(column), step))
    return sum(piece.to_arrow().nbytes for piece in pieces)


def _print_query(name: str, query: Callable[[], pa.Table]) -> None:
    answer, first = _timed(query)
    warm = statistics.median(_timed(query)[1] for _ in range(_WARM_CALLS))
    print(f"\n{name}: first call {first * 1e3:,.1f} ms, warm {warm * 1e3:,.3f} ms")
    rows = ([_cell(value) for value in row.values()] for row in answer.to_pylist())
    _print_rows([answer.column_names, *rows])


def _cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _print_rows(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = first.ljust(widths[0]), *map(str.rjust, others, widths[1:])
        print("  ".join(cells).rstrip(), flush=True)


if __name__ == "__main__":
    main()
