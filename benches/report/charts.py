"""The results as pictures."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benches.report import totals
from benches.report.markdown import number
from benches.report.rows import EMPTY_CACHE, Results
from benches.workloads.workload import DUCKDB, FIRST, PARQUET, WARM

_OURS, _LOSS, _THEIRS = "#2a78c6", "#c8452f", "#9aa3ad"
# Text stays text, and the same run gives the same file.
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "font.family": "sans-serif",
    "font.size": 9,
}
_HEADLINES = (
    *("q6", "q1", "sum[8]", "group_by[14-uniform]", "dictionary[8]", "reduce_by_key[100]"),
    *("select[10]", "take", "incompressible", "group_by_sparse_keys[20]"),
)


def _bars(labels: Sequence[str], title: str) -> tuple[Figure, Axes]:
    figure = Figure((8.5, 0.9 + 0.26 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.suptitle(title)
    return figure, axes


def _speedups(results: Results, title: str) -> Figure | None:
    best = {}
    for row in (results.rows[name] for name in _HEADLINES if name in results.rows):
        if found := [(s, peer) for peer, s in row.speedups().items() if s and peer in row.peers]:
            best[row.title] = min(found)
    if not best:
        return None
    figure, axes = _bars(list(best), title)
    for place, (speedup, peer) in enumerate(best.values()):
        axes.barh(place, speedup, 0.7, color=_OURS if speedup >= 1 else _LOSS)
        axes.text(max(speedup, 1), place, f"  {number(speedup)}x {peer}", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlim(0, 1.3 * max(1, *(speedup for speedup, _ in best.values())))
    return figure


def _workload_speedups(results: Results) -> Iterator[tuple[str, str, float]]:
    """Each bar's workload, its way, and its length."""
    for workload in totals.workloads(results):
        title = workload.title
        found = {way: totals.total(results.rows, workload, way) for way in (WARM, PARQUET, FIRST)}
        for way, words in (WARM, "warm"), (PARQUET, "from Parquet"):
            if beside := found[way].beside(DUCKDB):
                yield title, words, beside.speedup
        both = [query for query in found[FIRST].rows if query in found[WARM].rows]
        if both and found[WARM].beside(DUCKDB):
            theirs = sum(found[WARM].rows[query].wall_peers[DUCKDB] for query in both)
            ours = sum(found[FIRST].rows[query].figures[EMPTY_CACHE] for query in both)
            yield title, "first calls, beside its warm ones", theirs / ours


def _workloads(results: Results, title: str) -> Figure | None:
    bars = list(_workload_speedups(results))
    if not bars:
        return None
    labels = [name for name, _, _ in bars]
    figure, axes = _bars([n if labels.index(n) == at else "" for at, n in enumerate(labels)], title)
    for place, (_, words, speedup) in enumerate(bars):
        axes.barh(place, speedup - 1, 0.7, left=1, color=_OURS if speedup >= 1 else _LOSS)
        axes.text(max(speedup, 1), place, f"  {number(speedup)}x {words}", va="center")
    speedups = [speedup for _, _, speedup in bars]
    axes.set_xscale("log")
    axes.set_xlim(min(1, *speedups) / 1.3, max(10, *speedups) * 4)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    return figure


def _sizes(results: Results, title: str) -> Figure | None:
    shares = {
        f"{row.title}: {layout}": (size / plain, size, layout)
        for row in results.rows.values()
        for layout in ("ours", "Vortex", "Parquet zstd")
        if (plain := row.figures.get("Arrow MB")) and (size := row.figures[f"{layout} MB"])
    }
    if not shares:
        return None
    figure, axes = _bars(list(shares), title)
    for place, (share, size, layout) in enumerate(shares.values()):
        axes.barh(place, 100 * share, 0.7, color=_OURS if layout == "ours" else _THEIRS)
        axes.text(100 * share, place, f"  {number(size)} MB", va="center")
    axes.margins(x=0.15)
    return figure


_CHARTS: dict[str, tuple[Callable[[Results, str], Figure | None], str]] = {
    "workloads": (_workloads, "Whole workloads: times as fast as DuckDB, in wall time"),
    "speed": (_speedups, "Speed-up over the fastest peer on plain data, in device time"),
    "size": (_sizes, "Size, as a percentage of Arrow's"),
}


def write(results: Results, page: Path) -> dict[str, str]:
    """Saves beside the page each chart that there are rows for. Gives its Markdown, by name."""
    images = {}
    with matplotlib.rc_context(_STYLE):
        for name, (draw, title) in _CHARTS.items():
            path = page.with_name(f"{page.stem}-{name}.svg")
            path.unlink(missing_ok=True)
            if figure := draw(results, title):
                figure.savefig(path, metadata={"Date": None, "Creator": None})
                images[name] = f"![{title}]({path.name})"
    return images
