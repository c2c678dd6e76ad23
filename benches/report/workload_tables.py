"""Whole workloads as Markdown: a line for each, and then each query by query."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from benches.report import totals
from benches.report.markdown import heading, number, runs_of, table
from benches.report.rows import DEVICE, DISK_CACHE, EMPTY_CACHE, WALL, Results, Row
from benches.report.totals import Total
from benches.workloads.workload import (
    DUCKDB,
    FIRST,
    LOAD,
    PARQUET,
    POLARS,
    THROUGH_POLARS,
    WARM,
    Case,
    Workload,
)

MISSING = "-"


class Column(NamedTuple):
    """It shows one of our figures, or else a peer's time."""

    header: str
    way: str
    figure: str | None = None
    peer: str | None = None


def _with_peers(header: str, way: str) -> list[Column]:
    return [Column(header, way, WALL), *(Column(peer, way, peer=peer) for peer in (DUCKDB, POLARS))]


_FIRST_CALL = Column("First call", FIRST, EMPTY_CACHE)
_OF_WORKLOADS = [
    *_with_peers("Warm", WARM),
    *_with_peers("From Parquet", PARQUET),
    _FIRST_CALL._replace(header="First calls"),
    Column("Load", LOAD, WALL),
]
_OF_QUERIES = [
    *_with_peers("Warm", WARM),
    Column("Kernels", WARM, DEVICE),
    Column("Through Polars", THROUGH_POLARS, WALL),
    *_with_peers("From Parquet", PARQUET),
    _FIRST_CALL,
    Column("From disk cache", FIRST, DISK_CACHE),
]


def _marked(text: str, is_loss: bool) -> str:
    return f"**{text}**" if is_loss else text


def peer_cell(ms: float, speedup: float, more: str = "") -> str:
    return _marked(f"{number(ms)} ({number(speedup)}x{more})", speedup < 1)


def _rival(results: Results, workload: Workload, column: Column, query: str) -> float:
    """The time that a figure loses to, where the table has no peer's column for it. Otherwise 0."""
    way, peer = (WARM, DUCKDB) if column.way == FIRST else (THROUGH_POLARS, POLARS)
    row = results.rows.get(Case(workload.name, way, query).row)
    has_rival = row and column.way in (FIRST, THROUGH_POLARS)
    return (has_rival and row.wall_peers.get(peer)) or 0


def _query_cell(results: Results, workload: Workload, column: Column, query: str) -> str:
    row = results.rows.get(Case(workload.name, column.way, query).row)
    ms = row and (row.wall_peers.get(column.peer) if column.peer else row.figures[column.figure])
    if not ms:
        return MISSING
    if column.peer:
        return peer_cell(ms, row.speedups()[column.peer])
    return _marked(number(ms), 0 < _rival(results, workload, column, query) < ms)


def _total_cell(results: Results, workload: Workload, column: Column) -> str:
    found = totals.total(results.rows, workload, column.way)
    if column.peer:
        if not (beside := found.beside(column.peer)):
            return MISSING
        part = "" if beside.queries == found.wanted else f" on {beside.queries}"
        return peer_cell(beside.theirs, beside.speedup, part)
    if not found.rows or not all(row.figures[column.figure] for row in found.rows.values()):
        return MISSING
    ms, rival = (
        found.sum(column.figure),
        sum(_rival(results, workload, column, q) for q in found.rows),
    )
    return _marked(number(ms), 0 < rival < ms) + (
        "" if found.is_whole else f" on {len(found.rows)}"
    )


def _rows(results: Results, workload: Workload, query: str | None = None) -> list[str]:
    cases = (case for case in workload.cases() if query in (None, case.query))
    return [case.row for case in cases if case.row in results.rows]


def _count(workload: Workload) -> str:
    but = ", ".join(workload.not_in_total)
    return f"{len(workload.queries)} but {but}" if but else str(len(workload.queries))


def _summary_lines(results: Results, workload: Workload) -> Iterator[list[str]]:
    names = _rows(results, workload)
    gpus = {results.run_of[name].gpu for name in names}
    on = "partly on" if len(gpus) > 1 else "on"
    others = sorted(gpus - {results.runs()[0].gpu})
    title = workload.title + "".join(f", {on} {gpu}" for gpu in others)
    cells = [_total_cell(results, workload, column) for column in _OF_WORKLOADS]
    yield [title, _count(workload), *cells, runs_of(results, names)]

    through = totals.total(results.rows, workload, THROUGH_POLARS).rows.values()
    if through:
        # Its figures stand where the warm ones do.
        own = (c._replace(way=THROUGH_POLARS) if c.way == WARM else None for c in _OF_WORKLOADS)
        cells = [_total_cell(results, workload, each) if each else MISSING for each in own]
        runs = runs_of(results, [row.name for row in through])
        yield [f"{title}, through Polars", _count(workload), *cells, runs]


def summary(results: Results) -> Iterator[str]:
    """Every workload has a line, so that one that was not run is seen to be missing."""
    header = ["Workload", "Queries", *(column.header for column in _OF_WORKLOADS), "Run"]
    lines = (line for each in totals.workloads(results) for line in _summary_lines(results, each))
    yield from table(header, lines, range(1, len(header)))


def _losses(found: Total, words: str) -> Iterator[str]:
    for peer in (DUCKDB, POLARS):
        if beside := found.beside(peer):
            yield f"{beside.lost} of {beside.queries} to {peer} {words}"


def _remarks(results: Results, workload: Workload) -> Iterator[str]:
    found = {way: totals.total(results.rows, workload, way) for way in (WARM, PARQUET, FIRST, LOAD)}
    if losses := [*_losses(found[WARM], "warm"), *_losses(found[PARQUET], "from Parquet")]:
        yield f"- Queries lost: {', '.join(losses)}."
    if found[FIRST].rows:
        figures = totals.first_call_figures(found[FIRST])
        median, worst = number(figures["median ms"]), number(figures["worst ms"])
        yield f"- A first call takes {median} ms at the median, and {worst} at worst."
    for row in found[LOAD].rows.values():
        yield f"- Loading takes {_load(row)}."


def _load(row: Row) -> str:
    size = row.figures.get("encoded GB")
    return f"{number(row.figures[WALL])} ms" + (f", and gives {number(size)} GB" if size else "")


def _section(results: Results, workload: Workload) -> Iterator[str]:
    yield from heading(workload.__doc__)
    yield from (*_remarks(results, workload), "")
    queries = [query for query in workload.queries if _rows(results, workload, query)]
    cells = {
        c: [_query_cell(results, workload, c, query) for query in queries] for c in _OF_QUERIES
    }
    shown = {column: each for column, each in cells.items() if set(each) - {MISSING}}
    if not shown:
        return
    runs = [runs_of(results, _rows(results, workload, query)) for query in queries]
    last = [f"All {_count(workload)}", *(_total_cell(results, workload, c) for c in shown), ""]
    header = ["Query", *(column.header for column in shown), "Run"]
    lines = zip(queries, *shown.values(), runs, strict=True)
    yield from table(header, [*lines, last], range(1, len(header)))


def sections(results: Results) -> Iterator[str]:
    for workload in totals.workloads(results):
        if _rows(results, workload):
            yield from _section(results, workload)
