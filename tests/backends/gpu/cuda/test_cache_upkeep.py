"""The cache stays under its cap, and nothing in it can kill or mislead a process."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpu_encodings.cli import tpch
from gpu_encodings.core.process import disk_cache
from tests import lineitem

HOUR = 3600


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_ENCODINGS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "CAP_BYTES", 3500)
    monkeypatch.setattr(disk_cache, "_TRIM_EVERY_SECONDS", 0)
    return tmp_path


def aged(path, hours, size=None):
    if size is not None:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(size))
    os.utime(path, (time.time() - hours * HOUR,) * 2)
    return path


def entry(key):
    disk_cache.cached(key, "cubin", lambda: bytes(1000))
    return disk_cache.cache_folder() / disk_cache.entry_name(key, "cubin")


def test_the_least_recently_used_entry_goes_first(root):
    first, _, third = (aged(entry(key), 9 - key) for key in range(3))
    entry(0)
    fourth = entry(3)
    assert set(root.iterdir()) == {first, third, fourth}


def test_the_cap_covers_host_kernels_and_the_demos_data_but_none_of_the_users_files(root):
    ours = [root / "host_kernels" / f"{'a' * 64}.so", root / "tpch" / "lineitem-0.1.parquet"]
    theirs = [root / "mine.cubin", root / "lineitem-1.parquet", root / "tpch" / "notes.txt"]
    for path in (*ours, *theirs):
        aged(path, 1, size=3000)
    entry(0)
    assert [path for path in (*ours, *theirs) if path.exists()] == theirs


def test_an_entry_past_the_cap_stays_while_in_use_and_pushes_out_nothing(root):
    small, large = aged(entry(0), 9), aged(root / "tpch" / "lineitem-100.parquet", 0, size=9000)
    disk_cache.trim(root)
    assert large.exists()
    aged(large, 1)
    disk_cache.trim(root)
    assert (small.exists(), large.exists()) == (True, False)


def test_a_killed_writers_draft_goes_and_a_slow_writers_stays(root):
    script = """
import os
from gpu_encodings.core.process import disk_cache
with disk_cache.draft_of(disk_cache.cache_folder() / "tpch" / "x") as draft:
    draft.write_text("half")
    print(draft, flush=True)
    os._exit(0)
"""
    abandoned = Path(subprocess.check_output([sys.executable, "-c", script], text=True).strip())
    aged(aged(abandoned, 1).parent, 1)
    with disk_cache.draft_of(root / "y") as slow:
        slow.write_text("half")
        aged(slow.parent, 1)
        entry(0)
        assert (abandoned.parent.exists(), slow.exists()) == (False, True)


def test_a_hit_lists_no_folder(monkeypatch):
    entry(0)
    monkeypatch.setattr(disk_cache, "_listing", None)
    assert disk_cache.cached(0, "cubin", None) == bytes(1000)


def test_host_kernels_that_were_cut_short_are_compiled_again(root):
    script = """
import gpu_encodings as ge
from gpu_encodings.testing import host_device
print(ge.array([1, 2, 3], ge.Plain, host_device()).sum())
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"6\n"
    files = list((root / "host_kernels").iterdir())
    assert {path.suffix for path in files} == {".so", ".gch"}
    for path in files:
        os.truncate(path, 5000)
    assert subprocess.check_output([sys.executable, "-c", script]) == b"6\n"


@lineitem.needs_generator
def test_generated_data_never_replaces_a_file_that_another_process_wrote_first(root, monkeypatch):
    run = subprocess.run

    def overtaken(*arguments, **options):
        (root / "region-1.parquet").write_text("theirs")
        run(*arguments, **options)

    monkeypatch.setattr(subprocess, "run", overtaken)
    assert tpch.generate(1, root, ["region"])["region"].read_bytes() == b"theirs"
