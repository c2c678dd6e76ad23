import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benches.report import page, rows, targets
from benches.report.rows import DEVICE, FLOOR, WALL, Row

ROOT = Path(__file__).parents[2]


def row(name, device, peers=None, floor=1.0, **figures):
    figures = {WALL: device + 0.05, DEVICE: device, FLOOR: floor, **figures}
    trees = ["int32, 9 rows\nDictionary(i32, 9 values)\n  codes: BitPacked(i32, width=2)"]
    return Row(name, "primitives", "Heading\n\nText.", name.upper(), figures, trees, peers or {})


def saved(path, *found, gpu="A GPU", rows=8):
    setting = {"gpu": gpu, "cpu": "A CPU", "threads": 2, "versions": {path.stem: "1"}}
    content = {
        "machine_info": {"setting": setting | {"sizes": {"rows": rows}, "ceilings": {}}},
        "datetime": "2030-01-02T03:04:05",
        "benchmarks": [{"extra_info": each} for each in ({}, *map(dataclasses.asdict, found))],
    }
    path.write_text(json.dumps(content))
    return path


def test_targets_are_judged_in_both_directions_and_ranked(tmp_path):
    found = row("sum[8]", 1.1, {"CUB": 2.2}), row("sum[16]", 1.38), row("sum[8-patched]", 1.21)
    text = page.page(rows.read([saved(tmp_path / "a", *found)]), {})
    assert re.findall(r"(?m)^\| (SUM.*[≤≥].*) \|$", text) == [
        "SUM[8] | times as fast as CUB | 2 | ≥ 3.5 | **missed** by 1.75x",
        "SUM[16] | times its floor | 1.38 | ≤ 1.15 | **missed** by 1.20x",
        "SUM[8] | times its floor | 1.10 | ≤ 1.15 | met",
        "SUM[8-PATCHED] | times the same without patches | 1.10 | ≤ 1.2 | met",
        "SUM[8] | ms beyond its kernels | 0.0500 | ≤ 0.1 | met",
    ]
    assert f"3 met, 2 missed and {len(targets.ON_GPU) - 5} not measured" in text
    assert "| SUM[8] | 1.15 | 1.10 | 1 | 1.10 | Dictionary, BitPacked | CUB 2.20 (2x) |" in text


def test_a_near_miss_and_a_count_are_not_given_as_factors(tmp_path):
    found = row("sum[16]", 1.153), row("tuned[DecodePolicy]", 1, **{"jobs slower": 1})
    text = page.page(rows.read([saved(tmp_path / "a", *found)]), {})
    assert re.findall(r"\*\*missed.*(?= \|)", text) == ["**missed**", "**missed** by 0.3%"]


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.9996, "1.00"), (0.0971, "0.0971"), (99.96, "100"), (3e-7, "< 0.00001"), (-0.5, "-0.500")],
)
def test_a_number_has_three_digits(value, text):
    assert page.number(value) == text


def test_a_missing_peer_is_never_a_met_target(tmp_path):
    text = page.page(rows.read([saved(tmp_path / "a", row("take", 1, {"CuPy": None}))]), {})
    assert "0 met, 0 missed" in text
    assert "CuPy not measured" in text


def test_parts_of_a_run_are_joined_only_from_one_setting(tmp_path):
    first = saved(tmp_path / "a", row("q1", 5), row("q6", 3))
    run = rows.read([first, saved(tmp_path / "b", row("q1", 2))])
    assert {name: each.figures[DEVICE] for name, each in run.rows.items()} == {"q1": 2, "q6": 3}
    assert run.setting["versions"] == {"a": "1", "b": "1"}
    for other in ({"gpu": None}, {"rows": 9}):
        with pytest.raises(ValueError, match="is from another setting"):
            rows.read([first, saved(tmp_path / "c", **other)])


def test_the_command_writes_the_pages_and_the_charts_that_they_show(tmp_path):
    pytest.importorskip("matplotlib")
    whole = Row("tpch_sql[3]", "tpch_whole", "TPC-H", "Q3", {WALL: 2}, wall_peers={"DuckDB": 7})
    run = saved(tmp_path / "a", row("q6", 1, {"plain kernel": 4.5, "CuPy": 40}), whole)
    command = [sys.executable, "-m", "benches.report", run, "--into", tmp_path / "out"]
    subprocess.run(command, check=True, cwd=ROOT)
    assert re.findall(r"\((\S+\.svg)\)", (tmp_path / "out/gpu.md").read_text("utf-8")) == [
        "gpu-speed.svg"
    ]
    assert "4.50x plain kernel" in (tmp_path / "out/gpu-speed.svg").read_text("utf-8")
    assert "| Q3 | times as fast as DuckDB | 3.50 |" in (tmp_path / "out/workloads.md").read_text()
    assert "3.50" in (tmp_path / "out/workloads-tpch.svg").read_text("utf-8")


def test_every_target_names_a_benchmark():
    for package in ("duckdb", "polars", "numba_cuda", "pytest_benchmark"):
        pytest.importorskip(package)
    command = [sys.executable, "-m", "pytest", "benches", "--collect-only", "-q"]
    listed = subprocess.run(command, check=True, cwd=ROOT, capture_output=True, text=True).stdout
    names = set(re.findall(r"(?m)::test_(.*)$", listed))
    wanted = *targets.ON_GPU, *targets.WORKLOADS, *targets.LARGE, *targets.ON_CPU
    assert {each.row for each in wanted} - names == set()


def test_only_the_larger_tpch_has_a_page_of_its_own(tmp_path):
    run = rows.read([saved(tmp_path / "a", row("large_result", 1), row("large_tpch[1]", 1))])
    shared = {kind.name: list(own.rows) for kind, own in page.shared_out(run).items()}
    assert shared == {"gpu": ["large_result"], "large": ["large_tpch[1]"]}
