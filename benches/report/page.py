"""A run as Markdown."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from benches.report import targets
from benches.report.rows import DEVICE, FLOOR, Row, Run
from benches.report.targets import Target

UNMEASURED = "not measured"
_WORKLOAD_MODULES = (
    "tpch_whole",
    "tpcds",
    "h2o",
    "clickbench",
    "first_calls",
    "scans",
    "parquet",
    "joins",
    "variance",
)
# Modules that are not named here come last.
_ORDER = (
    *_WORKLOAD_MODULES,
    "tpch",
    "sql",
    "polars",
    "cpu",
    "sizes",
    "losses",
    "cold",
    "load",
    "encode",
    "primitives",
)


class Page(NamedTuple):
    name: str  # Of its file.
    title: str
    targets: Sequence[Target]


GPU = Page("gpu", "Results on a GPU", targets.ON_GPU)
WORKLOADS = Page("workloads", "Whole queries on a GPU", targets.WORKLOADS)
LARGE = Page("large", "TPC-H at ten times the scale", targets.LARGE)
CPU = Page("cpu", "Results without a GPU", targets.ON_CPU)


def shared_out(run: Run) -> dict[Page, Run]:
    """Each page that the run has rows for, with those rows."""
    pages: dict[Page, dict[str, Row]] = {}
    for name, row in run.rows.items():
        on_gpu = WORKLOADS if row.module in _WORKLOAD_MODULES else GPU
        # These take minutes and 39 GB of disk, so they are often run apart.
        on_gpu = LARGE if name.startswith("large_tpch") else on_gpu
        pages.setdefault(on_gpu if run.setting["gpu"] else CPU, {})[name] = row
    return {each: run._replace(rows=rows) for each, rows in pages.items()}


def number(value: float) -> str:
    """Three significant digits, and no exponent."""
    if value == math.inf:
        return "never"
    if abs(value) >= 99.95 or value == int(value):
        return f"{value:,.0f}"
    if 0 < value < 1e-5:
        return "< 0.00001"
    exponent = int(f"{value:.2e}".partition("e")[2])  # After rounding, which may raise it.
    return f"{value:.{min(2 - exponent, 5)}f}"


def _verdict(target: Target, distance: float) -> str:
    if distance <= 1:
        return "met"
    if not target.limit:
        return "**missed**"
    return "**missed** by " + (f"{distance - 1:.1%}" if distance < 1.1 else f"{distance:.2f}x")


def _table(header: Sequence[str], lines: Iterable[Sequence[str]], numeric: range) -> Iterator[str]:
    yield f"| {' | '.join(header)} |"
    yield "".join("|--:" if index in numeric else "|---" for index in range(len(header))) + "|"
    yield from (f"| {' | '.join(cells)} |" for cells in lines)
    yield ""


def _encodings(row: Row) -> str:
    nodes = re.findall(r"(?m)^\s*(?:\w+: )?([A-Z]\w+)\(", "\n".join(row.trees))
    return ", ".join(dict.fromkeys(nodes))


def _peers(row: Row) -> str:
    times = row.peers | row.wall_peers
    return ", ".join(
        f"{peer} {number(times[peer] or 0)} ({number(speedup)}x)"
        if speedup
        else f"{peer} {UNMEASURED}"
        for peer, speedup in row.speedups().items()
    )


def _cells(row: Row) -> dict[str, str]:
    figures = dict(row.figures)
    if (device := figures.get(DEVICE)) and (floor := figures.get(FLOOR)):
        figures["/ floor"] = device / floor
    return {name: UNMEASURED if value is None else number(value) for name, value in figures.items()}


def _figures(rows: Sequence[Row]) -> Iterator[str]:
    names = list(_cells(rows[0]))
    words = {"Encodings": _encodings, "Peers, ms": _peers}
    words = {name: cell for name, cell in words.items() if any(map(cell, rows))}
    lines = ([r.title, *_cells(r).values(), *(cell(r) for cell in words.values())] for r in rows)
    yield from _table(["Job", *names, *words], lines, range(1, len(names) + 1))


def sections(rows: Iterable[Row]) -> Iterator[str]:
    """A section for each module, with a table for each set of figures."""

    def place(row: Row) -> tuple[int, str]:
        return _ORDER.index(row.module) if row.module in _ORDER else len(_ORDER), row.about

    for (_, about), members in groupby(sorted(rows, key=place), place):
        heading, _, text = about.strip().partition("\n\n")
        yield from (f"## {heading.rstrip('.')}", "", *([text, ""] if text else []))
        tables: dict[tuple[str, ...], list[Row]] = {}
        for row in members:
            tables.setdefault(tuple(row.figures), []).append(row)
        for each in tables.values():
            yield from _figures(each)


def _ranked(rows: Mapping[str, Row], wanted: Iterable[Target]) -> list[tuple[float, Target, float]]:
    found = [(t.distance(v), t, v) for t in wanted if (v := t.measured(rows)) is not None]
    return sorted(found, key=lambda each: -each[0])


def verdicts(rows: Mapping[str, Row], own: Sequence[Target]) -> Iterator[str]:
    """The targets, furthest first."""
    ranked = _ranked(rows, dict.fromkeys((*own, *targets.ON_CPU)))
    missed = sum(distance > 1 for distance, *_ in ranked)
    left = [target for target in own if target.measured(rows) is None]
    counts = f"{len(ranked) - missed} met, {missed} missed and {len(left)} {UNMEASURED}"
    yield from ("## Targets", "", f"{counts}. The furthest comes first.", "")
    lines = (
        [
            rows[target.row].title,
            target.measure,
            number(value),
            f"{'≤' if target.is_upper else '≥'} {target.limit:,g}",
            _verdict(target, distance),
        ]
        for distance, target, value in ranked
    )
    yield from _table(["Job", "Measure", "Measured", "Target", ""], lines, range(2, 4))
    if left:
        tests = Counter((f"`{each.row.partition('[')[0]}`", each.measure) for each in left)
        lines = ([*each, str(count)] for each, count in tests.items())
        yield from _table([UNMEASURED.capitalize(), "Measure", "Targets"], lines, range(2, 3))


def _setting(run: Run) -> Iterator[str]:
    setting = run.setting
    lines = {
        "Date": run.date,
        "GPU": setting["gpu"],
        "CPU": f"{setting['cpu']}, {setting['threads']} threads",
        "Versions": ", ".join(f"{name} {each}" for name, each in setting["versions"].items()),
        "Sizes": ", ".join(f"`--{name} {each:.10g}`" for name, each in setting["sizes"].items()),
        "Ceilings": ", ".join(f"{k} {number(v)} GB/s" for k, v in setting["ceilings"].items()),
    }
    yield from _table(["Setting", ""], (each for each in lines.items() if each[1]), range(0))


def page(run: Run, charts: Mapping[str, str], kind: Page = GPU) -> str:
    """`charts` has each one's description, by its file's name."""
    lines = [
        f"# {kind.title}",
        "",
        "`make bench` writes this page. [Benchmarks](../benchmarks.md) gives the method.",
        "",
        *_setting(run),
        *(f"![{text}]({name})\n" for name, text in charts.items()),
        *verdicts(run.rows, kind.targets),
        *sections(run.rows.values()),
    ]
    return "\n".join(lines)
