"""A plugin of pytest that writes each row as soon as its test passes, and prints them at the end.

So a run that is interrupted or killed keeps its rows, and a wrong answer never has a time.
"""

import contextlib
import datetime
import importlib.metadata
import platform
import re
import subprocess
from pathlib import Path

import pyarrow as pa

from benches.report import page, rows

PACKAGES = "gpu-encodings", "numpy", "pyarrow", "duckdb", "polars", "vortex-data", "torch"


def _commit():
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        here = Path(__file__).parent
        return subprocess.check_output(command, cwd=here, stderr=subprocess.PIPE, text=True).strip()
    return "unknown"


def _processor():
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8")):
            return found[1]
    return platform.machine()


def _describe(sizes, gpu):
    versions = {"Python": platform.python_version()}
    for name in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    now = datetime.datetime.now(datetime.UTC)
    return rows.Run(
        commit=_commit(),
        date=f"{now:%Y-%m-%d}",
        time=f"{now:%H:%M}",
        gpu=gpu and gpu.model(),
        cpu=f"{_processor()}, {pa.cpu_count()} threads",
        sizes=sizes._asdict(),
        versions=versions | (gpu.versions() if gpu else {}),
        ceilings={name: rate / 1e6 for name, rate in gpu.ceilings().items()} if gpu else {},
    )


class Recorder:
    def __init__(self, path, sizes, find_gpu):
        self._path, self._sizes, self._find_gpu = path, sizes, find_gpu
        self._run, self._results = None, rows.Results()
        self.unchecked = {}  # The row of each test that has not ended, by the test's id.
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("")

    def _write(self, entry):
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(rows.line(entry))

    def pytest_runtest_logreport(self, report):
        row = self.unchecked.pop(report.nodeid, None)
        if not (row and report.passed):
            return
        if self._run is None:
            self._run = _describe(self._sizes, self._find_gpu())
            self._write(self._run)
        self._write(row)
        self._results.add(row, self._run)

    def pytest_terminal_summary(self, terminalreporter):
        for line in page.tables(self._results):
            terminalreporter.write_line(line)
        for row in self._results.rows.values():
            if len(row.kernels) > 1:
                times = ", ".join(f"{name} {ms:.3f}" for name, ms in row.kernels.items())
                terminalreporter.write_line(f"{row.name}: {times}")
