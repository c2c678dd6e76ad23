"""Every way to name a store gives what local files give."""

import os
import pickle
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import gpu_encodings as ge
from gpu_encodings.cli.app import main
from gpu_encodings.io.files.datasets import Dataset
from tests.errors import refused
from tests.io.files.writers import WRITERS, read, write

SOURCE = pa.table({"id": range(2000), "mode": ["AIR", None, "RAIL", "AIR"] * 500})
FORMATS = {kind: WRITERS[kind] for kind in ("parquet", "file", "zstd_file", "stream", "feather_1")}
FORMATS["saved"] = lambda table, path: ge.table(table, device="cpu").save(path)
FORMATS["vortex"] = lambda table, path: pytest.importorskip("vortex").io.write(table, str(path))


@pytest.fixture(params=["s3 url", "s3", "fsspec", "subtree", "file url"])
def remote(request, s3):
    """Reads paths relative to the folder `s3.bucket`."""
    spell, filesystem = {
        "s3 url": lambda: (s3.url, None),
        "s3": lambda: ("bucket/{}".format, s3.filesystem()),
        "fsspec": lambda: (str, DirFileSystem(s3.bucket, LocalFileSystem())),
        "subtree": lambda: (
            str,
            pyarrow.fs.SubTreeFileSystem(str(s3.bucket), pyarrow.fs.LocalFileSystem()),
        ),
        "file url": lambda: (f"{s3.bucket.as_uri()}/{{}}".format, None),
    }[request.param]()

    def read_remote(path, columns=None):
        spelled = spell(path) if isinstance(path, str) else list(map(spell, path))
        return ge.read(spelled, columns, "cpu", filesystem=filesystem).to_arrow()

    return read_remote


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_is_read(kind, remote, s3):
    FORMATS[kind](SOURCE, s3.bucket / "a")
    assert remote("a") == read(s3.bucket / "a")
    assert remote("a", ["mode"]).to_pydict() == SOURCE.select(["mode"]).to_pydict()
    (s3.bucket / "a").write_bytes((s3.bucket / "a").read_bytes()[:-20])
    with refused(ValueError, r"cannot read .*\ba\b"):
        remote("a")


def test_lists_globs_and_folders_are_read(remote, s3):
    for kind, name in [("parquet", "k=1/a.x"), ("file", "k=2/b.x"), ("stream", "k=2/é c.y")]:
        write(kind, s3.bucket / "t" / name, {"name": [name]})
    for name in ("_SUCCESS", "k=1/.a.x.crc"):
        (s3.bucket / "t" / name).touch()
    globs = ["t/*/*.x", "t/**/?.x", "t/**", "t/k=[2]", "t/k=?/a.x", "*/k=1/"]
    for path in ["", "t", "t/", "t/k=2", "t/k=2/é c.y", *globs]:
        assert remote(path) == read(f"{s3.bucket}/{path}"), path
    assert remote(["t/k=2/b.x", "t/k=1"]).to_pydict() == {
        "name": ["k=2/b.x", "k=1/a.x"],
        "k": [2, 1],
    }
    for path in ("absent", "t/*.z", "absent/*"):
        with refused(FileNotFoundError, "no file matches"):
            remote(path)
    assert s3.buckets <= {"bucket"}


def test_the_files_of_a_table_with_a_log_are_refused(remote, s3):
    write("parquet", s3.bucket / "data" / "a", SOURCE)
    (s3.bucket / "metadata").mkdir()
    (s3.bucket / "metadata" / "v1.metadata.json").touch()
    for path in ("", "data", "data/*", ["data/a"]):
        with refused(ValueError, "the Iceberg format"):
            remote(path)
    assert remote("data/a") == SOURCE


def test_a_file_that_is_replaced_by_one_of_its_size_is_refused(remote, s3, monkeypatch):
    path, pieces = write("file", s3.bucket / "a", {"x": [1]}), Dataset.pieces
    os.utime(path, (1e9, 1e9))  # Or both files could be written within one tick of the clock.

    def replaced_first(dataset):
        write("file", s3.bucket / "b", {"y": [1]}).replace(path)
        return pieces(dataset)

    monkeypatch.setattr(Dataset, "pieces", replaced_first)
    with refused(ValueError, "a changed while it was being read"):
        remote("a")


def wide_table():
    return pa.table({f"c{i}": np.random.default_rng(i).random(60_000) for i in range(16)})


@pytest.mark.parametrize("kind", ["parquet", "file", "zstd_file", "feather_1", "saved", "vortex"])
def test_only_the_columns_asked_for_are_fetched_and_in_few_requests(kind, s3):
    source, path = wide_table(), s3.bucket / "a"
    in_two = {
        "parquet": partial(pq.write_table, row_group_size=30_000),
        "file": partial(WRITERS["file"], rows=30_000),
        "zstd_file": partial(WRITERS["zstd_file"], rows=30_000),
    }
    (FORMATS | in_two)[kind](source, path)
    assert read(s3.url("a"), ["c3", "c4"]) == source.select(["c3", "c4"])
    assert sum(size for _, size in s3.fetched) < path.stat().st_size / 3
    assert len(s3.fetched) < 50, len(s3.fetched)


def test_neighbouring_chunks_of_parquet_come_in_one_request(s3):
    source = wide_table()
    pq.write_table(source, s3.bucket / "a", row_group_size=6000)
    assert read(s3.url("a")) == source
    assert len(s3.fetched) <= 4  # Of 160 chunks.


def test_kernels_are_given_only_their_chunks_and_in_few_requests(kernel_device, s3):
    source, path = wide_table(), s3.bucket / "a"
    pq.write_table(source, path, row_group_size=6000, compression="none")
    table = ge.read(s3.url("a"), ["c3", "c4"], kernel_device)
    assert table.to_device("cpu").to_arrow() == source.select(["c3", "c4"])
    assert sum(size for _, size in s3.fetched) < path.stat().st_size / 3
    assert len(s3.fetched) <= 3 + pq.read_metadata(path).num_row_groups


def test_fsspec_is_asked_for_ranges_and_knows_other_urls(monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    memory, source, sizes = MemoryFileSystem(), wide_table(), []
    with memory.open("/t/k=1/a", "wb") as file:
        pq.write_table(source, file)
    fetch = MemoryFileSystem.cat_file

    def counted(self, path, start, end):
        sizes.append(end - start)
        return fetch(self, path, start, end)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", counted)
    assert read("memory://t", ["c1"]) == source.select(["c1"])
    assert 0 < sum(sizes) < memory.size("/t/k=1/a") / 8
    for filesystem in (memory, pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(memory))):
        for path in ("memory://t/*/a", "/t"):
            table = ge.read(path, ["k"], "cpu", filesystem=filesystem)
            assert table.to_arrow()["k"].unique().to_pylist() == [1]


def test_a_url_may_come_with_its_filesystem(s3):
    write("parquet", s3.bucket / "a", SOURCE)
    assert ge.read("s3://bucket/a", None, "cpu", filesystem=s3.filesystem()).to_arrow() == SOURCE


def test_a_local_filesystem_keeps_the_checks_of_local_paths(tmp_path):
    (tmp_path / "b").symlink_to(tmp_path / "absent")
    for filesystem in (pyarrow.fs.LocalFileSystem(use_mmap=True), LocalFileSystem()):
        with refused(FileNotFoundError, "link .*/b points"):
            ge.read(tmp_path, filesystem=filesystem)


def test_mistakes_are_named(tmp_path):
    with refused(TypeError, "filesystem takes a filesystem of pyarrow or fsspec, not a str"):
        ge.read("a", filesystem="s3")
    with refused(ValueError, "nowhere://b/a.*not known"):
        read("nowhere://b/a")
    with refused(FileNotFoundError, "lost a slash"):
        read(type(tmp_path)("memory://b/a"))


def test_the_command_line_takes_urls(s3, tmp_path, capsys):
    write("parquet", s3.bucket / "t" / "a", SOURCE)
    (tmp_path / "out.arrow").touch()
    for arguments in (
        ["info", s3.url("t")],
        ["compress", s3.url("t"), str(tmp_path / "out.arrow"), "--force", "--device", "cpu"],
        ["sql", "select sum(id) from t", f"t={s3.url('t')}", "--device", "cpu"],
    ):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        assert not ended.value.code
    shown = capsys.readouterr().out
    assert "2,000 rows of 2 columns" in shown
    assert "1999000" in shown
    assert read(tmp_path / "out.arrow") == SOURCE


def test_shards_for_dask_carry_their_store(s3):
    pytest.importorskip("distributed")
    from gpu_encodings.engines.dask import shards

    for key in (1, 2):
        write("parquet", s3.bucket / f"k={key}" / "a", {"x": [key]})
    recipes = shards.recipes("bucket", None, "cpu", None, 2, s3.filesystem())
    first, second = pickle.loads(pickle.dumps(recipes))
    assert second().to_arrow().to_pydict() == {"x": [2], "k": [2]}
    write("parquet", s3.bucket / "k=1" / "a", {"x": [3]})
    with refused(ValueError, "k=1/a is not the file that the table was read from"):
        first()
