"""What each benchmark measured, the run that it was part of, and the files that keep both.

A file has a line of JSON for each run, followed by a line for each of that run's rows.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

DEVICE, WALL, FLOOR = "device ms", "wall ms", "floor ms"
EMPTY_CACHE, DISK_CACHE = "empty cache ms", "disk cache ms"
# By name. None stands for what could not be measured, such as a peer that is not installed.
Figures = dict[str, float | None]


@dataclass(frozen=True)
class Row:
    name: str  # The test's, without its prefix.
    module: str  # The same. The module's docstring describes the row's section.
    title: str
    figures: Figures  # Each name ends in its unit.
    encodings: list[str] = field(default_factory=list)  # Of the input.
    peers: Figures = field(default_factory=dict)  # In device ms.
    wall_peers: Figures = field(default_factory=dict)
    kernels: Figures = field(default_factory=dict)  # These are not published.

    def speedups(self) -> Figures:
        """Each peer's time over ours, on the peer's clock."""
        return {
            peer: ms / ours if ms and (ours := self.figures.get(clock)) else None
            for clock, peers in ((DEVICE, self.peers), (WALL, self.wall_peers))
            for peer, ms in peers.items()
        }


@dataclass(frozen=True)
class Run:
    """Processes that differ only in their versions, ceilings and times are parts of one run."""

    commit: str
    date: str
    gpu: str | None
    cpu: str
    sizes: dict[str, float] = field(hash=False)  # By option.
    versions: dict[str, str] = field(compare=False)
    ceilings: dict[str, float] = field(compare=False)  # In GB/s.
    note: str = ""  # Anything unusual in its conditions.
    time: str = field(default="", compare=False)  # Of day. It only puts runs in order.


class Results:
    """The latest of each row, by name. All are at the same sizes."""

    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.run_of: dict[str, Run] = {}

    def add(self, row: Row, run: Run) -> None:
        known = next(iter(self.run_of.values()), run)
        if known.sizes != run.sizes:
            raise ValueError(f"{row.name} was measured at {run.sizes}, and others at {known.sizes}")
        self.rows[row.name], self.run_of[row.name] = row, run

    def runs(self) -> list[Run]:
        """The latest comes first."""
        runs = dict.fromkeys(self.run_of.values())
        return sorted(runs, key=lambda run: (run.date, run.time), reverse=True)

    def save(self, path: Path) -> None:
        """The rows keep their order, so a run's line is repeated wherever the run changes."""
        lines, last = [], None
        for name, row in self.rows.items():
            if (run := self.run_of[name]) != last:
                lines.append(line(last := run))
            lines.append(line(replace(row, kernels={})))
        path.write_text("".join(lines), "utf-8")


def line(entry: Row | Run) -> str:
    fields = {
        name: value for name, value in asdict(entry).items() if value or isinstance(entry, Run)
    }
    rounded = json.loads(json.dumps(fields), parse_float=lambda text: float(f"{float(text):.5g}"))
    return json.dumps(rounded, separators=(",", ":")) + "\n"


def read(path: Path) -> Iterator[tuple[Row, Run]]:
    run = None
    for number, text in enumerate(path.read_text("utf-8").splitlines(), 1):
        try:
            fields = json.loads(text)
            entry = Run(**fields) if "commit" in fields or run is None else Row(**fields)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}:{number} is not from `pytest benches --record`") from error
        if isinstance(entry, Run):
            run = entry
        else:
            yield entry, run
