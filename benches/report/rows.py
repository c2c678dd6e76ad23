"""What one benchmark measured, and the run that it was part of."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

DEVICE, WALL, FLOOR = "device ms", "wall ms", "floor ms"
# By name. None stands for what could not be measured, such as a peer that is not installed.
Figures = dict[str, float | None]


@dataclass(frozen=True)
class Row:
    name: str  # The test's, without its prefix.
    module: str
    about: str  # The module's docstring: a heading, then what its rows have in common.
    title: str
    figures: Figures  # Each name ends in its unit.
    trees: list[str] = field(default_factory=list)
    peers: Figures = field(default_factory=dict)  # In device ms.
    wall_peers: Figures = field(default_factory=dict)
    kernels: Figures = field(default_factory=dict)

    def speedups(self) -> Figures:
        """Each peer's time over ours, on the peer's clock."""
        return {
            peer: ms / ours if ms and (ours := self.figures.get(clock)) else None
            for clock, peers in ((DEVICE, self.peers), (WALL, self.wall_peers))
            for peer, ms in peers.items()
        }


class Run(NamedTuple):
    rows: Mapping[str, Row]
    setting: dict[str, Any]  # The hardware, the versions and the sizes.
    date: str


def read(paths: Iterable[Path]) -> Run:
    """A run may have been made in parts. Of a row that is in several, the last is kept."""
    rows: dict[str, Row] = {}
    setting: dict[str, Any] = {}
    dates = []
    for path in paths:
        content = json.loads(path.read_text("utf-8"))
        for key, value in content["machine_info"]["setting"].items():
            known = setting.setdefault(key, value)
            if key == "versions":
                known.update(value)
            elif key != "ceilings" and known != value:
                raise ValueError(
                    f"{path} is from another setting: its {key} is {value}, not {known}"
                )
        found = (Row(**each["extra_info"]) for each in content["benchmarks"] if each["extra_info"])
        rows |= {row.name: row for row in found}
        dates.append(content["datetime"][:10])
    return Run(rows, setting, max(dates))
