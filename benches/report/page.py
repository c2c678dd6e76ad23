"""The results as one page of Markdown."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benches.report import targets, totals, workload_tables
from benches.report.markdown import UNMEASURED, heading, number, runs_of, table
from benches.report.rows import DEVICE, FLOOR, Results, Row, Run
from benches.report.targets import Target

_WORKLOADS = "workloads"
# Of the other modules. Those that are not named here come last.
_ORDER = (
    *("parquet", "tpch", "sql", "polars", "cpu", "sizes", "losses", "cold", "load", "encode"),
    *("primitives", "decode", "group_by", "joins"),
)


class Page(NamedTuple):
    name: str  # Of its file.
    title: str
    targets: tuple[Target, ...]


GPU = Page("gpu", "Results on a GPU", targets.ON_GPU)
CPU = Page("cpu", "Results without a GPU", targets.ON_CPU)


class _Judged(NamedTuple):
    target: Target
    row: Row
    value: float

    @property
    def distance(self) -> float:
        return self.target.distance(self.value)

    @property
    def verdict(self) -> str:
        if self.distance <= 1:
            return "met"
        if not self.target.limit:
            return "**missed**"
        by = f"{self.distance - 1:.1%}" if self.distance < 1.1 else f"{self.distance:.2f}x"
        return f"**missed** by {by}"


def _heading_of(module: str) -> Iterator[str]:
    """The docstring is read from the source, since importing a module needs its peers."""
    path = Path(__file__).parent.with_name(f"test_{module}.py")
    about = ast.get_docstring(ast.parse(path.read_text("utf-8"))) if path.exists() else None
    return heading(about or module)


def _peers(row: Row) -> str:
    times, cells = row.peers | row.wall_peers, []
    for peer, speedup in row.speedups().items():
        cell = workload_tables.peer_cell(times[peer], speedup) if speedup else UNMEASURED
        cells.append(f"{peer} {cell}")
    return ", ".join(cells)


def _figures(row: Row) -> dict[str, str]:
    figures = dict(row.figures)
    if (device := figures.get(DEVICE)) and (floor := figures.get(FLOOR)):
        figures["/ floor"] = device / floor
    return {name: UNMEASURED if value is None else number(value) for name, value in figures.items()}


def _job_table(results: Results, rows: Sequence[Row]) -> Iterator[str]:
    """Of rows that have the same figures."""
    figures = list(map(_figures, rows))
    columns = {
        "Job": [row.title for row in rows],
        **{name: [each.get(name, "") for each in figures] for name in figures[0]},
        "Encodings": [", ".join(row.encodings) for row in rows],
        "Peers, ms": list(map(_peers, rows)),
        "Run": [runs_of(results, [row.name]) for row in rows],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    yield from table(list(shown), zip(*shown.values(), strict=True), range(1, len(figures[0]) + 1))


def _job_sections(results: Results) -> Iterator[str]:
    """A section for each module, with a table for each set of figures."""
    modules = {row.module for row in results.rows.values()} - {_WORKLOADS}
    for module in [*(each for each in _ORDER if each in modules), *sorted(modules - {*_ORDER})]:
        yield from _heading_of(module)
        alike: dict[tuple[str, ...], list[Row]] = {}
        for row in results.rows.values():
            if row.module == module:
                alike.setdefault(tuple(row.figures), []).append(row)
        for rows in alike.values():
            yield from _job_table(results, rows)


def tables(results: Results) -> Iterator[str]:
    """Every row, and no target."""
    yield from workload_tables.sections(results)
    yield from _job_sections(results)


def _target_table(judged: Sequence[_Judged]) -> Iterator[str]:
    def cells(each: _Judged) -> list[str]:
        limit = f"{'≤' if each.target.is_upper else '≥'} {each.target.limit:,g}"
        return [each.row.title, each.target.measure, number(each.value), limit, each.verdict]

    if judged:
        yield from table(
            ["Job", "Measure", "Measured", "Target", ""], map(cells, judged), range(2, 4)
        )


def _verdicts(results: Results, own: Sequence[Target]) -> tuple[list[str], list[str]]:
    """The section of the targets that were missed or not measured, and that of those met."""
    rows = totals.with_totals(results)
    # A run on a GPU may also measure what needs none.
    values = {target: target.measured(rows) for target in (*own, *targets.ON_CPU)}
    judged = [_Judged(t, rows[t.row], value) for t, value in values.items() if value is not None]
    judged.sort(key=lambda each: each.distance, reverse=True)
    missed = [each for each in judged if each.distance > 1]
    met, left = judged[len(missed) :], [target for target in own if values[target] is None]

    counts = f"{len(met)} [met](#targets-met), {len(missed)} missed and {len(left)} {UNMEASURED}"
    first = ["## Targets", "", f"{counts}. The furthest comes first.", "", *_target_table(missed)]
    if left:
        tests = Counter((f"`{target.row}`", target.measure) for target in left)
        first += table([UNMEASURED.capitalize(), "Measure"], tests, range(0))
    return first, ["## Targets met", "", "The closest comes first.", "", *_target_table(met)]


def _run_cells(place: int, run: Run) -> list[str]:
    machine = ", ".join(filter(None, (run.gpu, run.cpu)))
    ceilings = ", ".join(f"{name} {number(rate)}" for name, rate in run.ceilings.items())
    return [str(place), run.commit, run.date, machine, ceilings, run.note]


def _runs(results: Results, kind: Page) -> Iterator[str]:
    runs = results.runs()
    sizes = (f"`--{name.replace('_', '-')} {each:.10g}`" for name, each in runs[0].sizes.items())
    versions = ", ".join(f"{name} {each}" for name, each in runs[0].versions.items())
    yield from ("## Runs", "")
    yield f"All are at {', '.join(sizes)}. Run 1 had {versions}."
    yield from (
        f"[{kind.name}.jsonl]({kind.name}.jsonl) has every row, and each run's versions.",
        "",
    )
    header = ["Run", "Commit", "Date", "Machine", "Ceilings, GB/s", "Conditions"]
    yield from table(header, (_run_cells(*each) for each in enumerate(runs, 1)), range(0))


def page(results: Results, charts: Mapping[str, str], kind: Page = GPU) -> str:
    """`charts` has each one's image in Markdown, by its name."""
    missed, met = _verdicts(results, kind.targets)
    machine = results.runs()[0]
    lines = [
        f"# {kind.title}",
        "",
        f"From {machine.gpu or machine.cpu}, unless a row's [run](#runs) says otherwise.",
        "`make bench` writes this page, and [Benchmarks](../benchmarks.md) gives the method.",
        "",
    ]
    if any(row.module == _WORKLOADS for row in results.rows.values()):
        lines += [*_heading_of(_WORKLOADS), *workload_tables.summary(results)]
        lines += [charts.get(_WORKLOADS, ""), ""]
    lines += [*missed, *workload_tables.sections(results)]
    lines += ["## Single jobs", "", "Each section from here on is one kind of job.", ""]
    lines += [f"{image}\n" for name, image in charts.items() if name != _WORKLOADS]
    return "\n".join([*lines, *_job_sections(results), *met, *_runs(results, kind)])
