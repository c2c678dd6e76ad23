"""`demo`: loads TPC-H lineitem, keeps it compressed, and answers Q6 and Q1."""

from __future__ import annotations

import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import pyarrow as pa

import gpu_encodings as ge
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.cli import tpch
from gpu_encodings.cli.layout import grid, say, sizes
from gpu_encodings.core.errors import FileError
from gpu_encodings.core.process.disk_cache import cache_folder

_WARM_CALLS = 5
T = TypeVar("T")


def run(scale_factor: float, device: str | None) -> None:
    device = devices.resolve(device).name
    say(f"Device: {_describe(device)}")
    try:
        path = tpch.generate(scale_factor, cache_folder() / "tpch")
    except subprocess.CalledProcessError as error:
        raise FileError(f"tpchgen-cli failed with exit status {error.returncode}") from error
    lineitem, seconds = _timed(partial(ge.read, path, tpch.Q1_COLUMNS, device))
    say(f"Data: {path}", f"Read and compressed {len(lineitem):,} rows in {seconds:.2f} s", "")
    say(*sizes(lineitem, with_encodings=False))
    _print_query("Q6", lambda: tpch.q6(lineitem).to_arrow())
    _print_query("Q1", lambda: tpch.q1(lineitem).to_arrow())


def _describe(device: str) -> str:
    backend = devices.resolve(device)
    if isinstance(backend, CudaBackend):
        return f"{device} ({backend.runtime.model})"
    return f"cpu ({pa.cpu_count()} threads)"


def _timed(call: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _print_query(name: str, query: Callable[[], pa.Table]) -> None:
    answer, first = _timed(query)
    ge.wait_for_kernels()
    warm = statistics.median(_timed(query)[1] for _ in range(_WARM_CALLS))
    say("", f"{name}: first call {first * 1e3:,.1f} ms, warm {warm * 1e3:,.3f} ms")
    rows = ([_cell(value) for value in row.values()] for row in answer.to_pylist())
    say(*grid([answer.column_names, *rows], right=range(1, answer.num_columns)))


def _cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)
