"""A whole workload's figures, from whichever of its queries have rows."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from benches.report.rows import DISK_CACHE, EMPTY_CACHE, WALL, Results, Row
from benches.workloads import WORKLOADS
from benches.workloads.workload import DUCKDB, FIRST, POLARS, WARM, Sizes, Workload

# A query that is quicker than this may lose to DuckDB without missing a target.
NOTICEABLE_MS = 3


class Comparison(NamedTuple):
    """A peer's total beside ours, over only the queries that both have a time for."""

    theirs: float
    ours: float
    queries: int
    lost: int  # The queries in which we are slower.

    @property
    def speedup(self) -> float:
        return self.theirs / self.ours


class Total(NamedTuple):
    """Of one way of running a workload."""

    rows: dict[str, Row]  # By query.
    wanted: int  # The number of rows in a whole run.

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == self.wanted

    def sum(self, figure: str = WALL) -> float:
        return sum(row.figures[figure] for row in self.rows.values())

    def beside(self, peer: str) -> Comparison | None:
        rows = [row for row in self.rows.values() if row.wall_peers.get(peer)]
        if not rows:
            return None
        theirs = sum(row.wall_peers[peer] for row in rows)
        ours = sum(row.figures[WALL] for row in rows)
        return Comparison(theirs, ours, len(rows), sum(row.speedups()[peer] < 1 for row in rows))


def total(rows: Mapping[str, Row], workload: Workload, way: str) -> Total:
    left_out = () if way == FIRST else workload.not_in_total
    cases = [case for case in workload.cases() if case.way == way and case.query not in left_out]
    return Total({case.query: rows[case.row] for case in cases if case.row in rows}, len(cases))


def workloads(results: Results) -> list[Workload]:
    """Every one, at the sizes of these results. With one copy, `tenfold` only repeats `tpch`."""
    by_title: dict[str, Workload] = {}
    for run in results.runs()[:1]:
        for kind in WORKLOADS.values():
            workload = kind(Sizes(**run.sizes))
            by_title.setdefault(workload.title, workload)
    return list(by_title.values())


def first_call_figures(first: Total) -> dict[str, float]:
    figures = [row.figures for row in first.rows.values()]
    times = [each[EMPTY_CACHE] for each in figures]
    delay = max(each[DISK_CACHE] - each[WALL] for each in figures)
    return {"median ms": statistics.median(times), "worst ms": max(times), "worst delay ms": delay}


def _derived(results: Results, workload: Workload, way: str) -> Iterator[Row]:
    found, name = total(results.rows, workload, way), f"{workload.name}-{way}"
    if not found.is_whole:
        return
    figures = first_call_figures(found) if way == FIRST else {WALL: found.sum()}
    compared = {peer: found.beside(peer) for peer in (DUCKDB, POLARS)}
    peers = {
        p: each.theirs for p, each in compared.items() if each and each.queries == found.wanted
    }
    label = workload.title
    yield Row(f"total[{name}]", "workloads", label, figures, wall_peers=peers)

    slow = [row for row in found.rows.values() if row.figures[WALL] > NOTICEABLE_MS]
    if way == WARM and DUCKDB in peers and slow:
        worst = min(slow, key=lambda row: row.speedups()[DUCKDB])
        label = f"{worst.title}, the worst of those over {NOTICEABLE_MS} ms"
        yield Row(f"worst[{name}]", "workloads", label, worst.figures, wall_peers=worst.wall_peers)


def with_totals(results: Results) -> dict[str, Row]:
    """The rows, and those that targets name for whole workloads. A part of one has none."""
    derived = (
        row
        for workload in workloads(results)
        for way in workload.ways
        for row in _derived(results, workload, way)
    )
    return results.rows | {row.name: row for row in derived}
