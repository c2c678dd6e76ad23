import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benches.report import markdown, page, rows, targets, totals
from benches.report.rows import DEVICE, DISK_CACHE, EMPTY_CACHE, FLOOR, WALL, Row, Run
from benches.workloads.workload import Case

ROOT = Path(__file__).parents[2]
SIZES = {"rows": 8, "scale_factor": 1, "copies": 2}
RUN = Run("abc", "2030-01-02", "A GPU", "A CPU", SIZES, {"numpy": "9"}, {})


def row(name, device, peers=None, floor=1.0, **figures):
    figures = {WALL: device + 0.05, DEVICE: device, FLOOR: floor, **figures}
    return Row(name, "primitives", name.upper(), figures, ["Dictionary", "BitPacked"], peers or {})


def query(name, wall, **peers):
    figures = {WALL: wall, DEVICE: None, EMPTY_CACHE: 100 * wall, DISK_CACHE: 2 * wall}
    return Row(Case(*name.split("-")).row, "workloads", name, figures, wall_peers=peers)


def results_of(*found):
    results = rows.Results()
    for each in found:
        results.add(each, RUN)
    return results


def page_of(*found):
    return page.page(results_of(*found), {})


def saved(path, *found, **changes):
    path.write_text("".join(map(rows.line, (dataclasses.replace(RUN, **changes), *found))))
    return path


def test_targets_are_judged_in_both_directions_and_ranked():
    found = row("sum[8]", 1.1, {"CUB": 2.2}), row("sum[16]", 1.38), row("sum[8-patched]", 1.21)
    text = page_of(*found)
    assert re.findall(r"(?m)^\| (SUM.*[≤≥].*) \|$", text) == [
        "SUM[8] | times as fast as CUB | 2 | ≥ 3.5 | **missed** by 1.75x",
        "SUM[16] | times its floor | 1.38 | ≤ 1.15 | **missed** by 1.20x",
        "SUM[8] | times its floor | 1.10 | ≤ 1.15 | met",
        "SUM[8-PATCHED] | times the same without patches | 1.10 | ≤ 1.2 | met",
        "SUM[8] | ms beyond its kernels | 0.0500 | ≤ 0.1 | met",
    ]
    assert f"3 [met](#targets-met), 2 missed and {len(targets.ON_GPU) - 5} not measured" in text
    assert "| SUM[8] | 1.15 | 1.10 | 1 | 1.10 | Dictionary, BitPacked | CUB 2.20 (2x) | 1 |" in text


def test_a_near_miss_and_a_count_are_not_given_as_factors():
    found = row("sum[16]", 1.153), row("tuned[DecodePolicy]", 1, **{"jobs slower": 1})
    text = page_of(*found)
    assert re.findall(r"\*\*missed.*(?= \|)", text) == ["**missed**", "**missed** by 0.3%"]


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.9996, "1.00"), (0.0971, "0.0971"), (99.96, "100"), (3e-7, "< 0.00001"), (-0.5, "-0.500")],
)
def test_a_number_has_three_digits(value, text):
    assert markdown.number(value) == text


def test_a_missing_peer_is_never_a_met_target():
    text = page_of(row("take", 1, {"CuPy": None}))
    assert "0 [met](#targets-met), 0 missed" in text
    assert "CuPy not measured" in text


def test_a_peer_is_compared_over_only_the_queries_that_it_answered():
    warm = [query(f"tpch-warm-Q{n}", 1, DuckDB=10, Polars=None) for n in range(3, 23)]
    warm += (
        query("tpch-warm-Q1", 8, DuckDB=4, Polars=2),
        query("tpch-warm-Q2", 2, DuckDB=6, Polars=3),
    )
    text = page_of(*warm, query("tpch-first-Q1", 8))
    assert "| 22 | 30 | 210 (7x) | **5 (0.500x on 2)** | - | - | - | **800** on 1 | - | 1 |" in text
    assert "| Q1 | 8 | **4 (0.500x)** | **2 (0.250x)** | **800** | **16** | 1 |" in text
    assert "| Q2 | 2 | 6 (3x) | 3 (1.50x) | - | - | 1 |" in text
    assert "Queries lost: 1 of 22 to DuckDB warm, 1 of 2 to Polars warm." in text
    assert "| TPC-H, scale factor 1 | warm: times as fast as DuckDB | 7 | ≥ 20 |" in text


def test_a_workload_says_how_much_of_it_another_gpu_ran():
    results = results_of(query("tpch-warm-Q1", 1))
    older = dataclasses.replace(RUN, date="2029-01-01", gpu="Old GPU")
    for name in "tpch-first-Q1", "h2o-warm-G1":
        results.add(query(name, 1), older)
    text = page.page(results, {})
    assert "| TPC-H, scale factor 1, partly on Old GPU |" in text
    assert "| H2O, 8 rows, on Old GPU |" in text


@pytest.mark.parametrize(("copies", "scales"), [(1, ["1"]), (2, ["1", "2"])])
def test_each_scale_of_a_workload_has_one_line(copies, scales):
    results, run = rows.Results(), dataclasses.replace(RUN, sizes=SIZES | {"copies": copies})
    results.add(query("tpch-warm-Q1", 1), run)
    text = page.page(results, {})
    assert re.findall(r"(?m)^\| TPC-H, scale factor (\d+) \| 22 \|", text) == scales


def test_a_part_of_a_workload_never_meets_its_target():
    text = page_of(*(query(f"tpch-warm-Q{n}", 1, DuckDB=99) for n in range(1, 22)))
    assert "| 21 on 21 | 2,079 (99x on 21) |" in text
    assert "| `total[tpch-warm]` | warm: times as fast as DuckDB |" in text


def report(*arguments):
    command = [sys.executable, "-m", "benches.report", *arguments]
    subprocess.run(command, check=True, cwd=ROOT)


def test_a_partial_run_updates_the_page_and_its_charts_and_loses_no_other_row(tmp_path):
    pytest.importorskip("matplotlib")
    saved(tmp_path / "gpu.jsonl", row("q1", 5), row("q6", 1, {"plain kernel": 4.5, "CuPy": 40}))
    first = saved(tmp_path / "a", row("q1", 3), query("tpch-warm-Q3", 2, DuckDB=7), time="01:00")
    second = saved(tmp_path / "b", row("q1", 2), time="02:00")
    report(first, second, "--into", tmp_path, "--commit", "new")

    kept = {r.name: (r.figures[WALL], run.commit) for r, run in rows.read(tmp_path / "gpu.jsonl")}
    assert kept == {"q1": (2.05, "new"), "q6": (1.05, "abc"), "workload[tpch-warm-Q3]": (2, "new")}
    text = (tmp_path / "gpu.md").read_text("utf-8")
    assert re.findall(r"(?m)^\| (\d) \| (\w+) \| 2030", text) == [("1", "new"), ("2", "abc")]
    assert re.findall(r"\((\S+\.svg)\)", text) == ["gpu-workloads.svg", "gpu-speed.svg"]
    assert "3.50x warm" in (tmp_path / "gpu-workloads.svg").read_text("utf-8")
    assert "4.50x plain kernel" in (tmp_path / "gpu-speed.svg").read_text("utf-8")


def test_rows_of_other_sizes_are_refused():
    with pytest.raises(ValueError, match="q6 was measured at"):
        results_of(row("q1", 1)).add(row("q6", 1), dataclasses.replace(RUN, sizes={"rows": 9}))


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "a").write_text('{"benchmarks": []}')
    with pytest.raises(ValueError, match="a:1 is not from"):
        list(rows.read(tmp_path / "a"))


def test_every_target_and_every_published_row_names_a_benchmark():
    for package in ("duckdb", "polars", "numba_cuda", "pytest_benchmark"):
        pytest.importorskip(package)
    command = [sys.executable, "-m", "pytest", "benches", "--collect-only", "-q"]
    listed = subprocess.run(command, check=True, cwd=ROOT, capture_output=True, text=True).stdout
    names = re.findall(r"(?m)::test_(.*)$", listed)
    like = query("tpch-warm-Q1", 9, DuckDB=1)
    known = totals.with_totals(results_of(*(dataclasses.replace(like, name=n) for n in names)))
    assert {each.row for each in (*targets.ON_GPU, *targets.ON_CPU)} - known.keys() == set()
    published = (rows.read(path) for path in (ROOT / "docs" / "results").glob("*.jsonl"))
    assert {row.name for each in published for row, _ in each} - known.keys() == set()
