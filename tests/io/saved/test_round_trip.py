import errno
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.io.saved import container, reader, writer
from gpu_encodings.testing import oracle, pools
from tests import samples
from tests.errors import refused
from tests.io.saved import tables
from tests.spy import without_kernels
from tests.targets import lacks_nvcomp

pytestmark = pytest.mark.usefixtures("small_partitions")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.bin"


def assert_same(table, source):
    found = table.to_arrow()
    assert found.schema.equals(source.schema, check_metadata=True)
    for ours, theirs in zip(found.columns, source.columns, strict=True):
        oracle.assert_rows(ours, oracle.rows_of(theirs))


def test_a_table_moves_between_devices_through_a_file_with_its_trees(device, path):
    without = ["zstd"] * lacks_nvcomp(device)
    for here, there in ((device, "cpu"), ("cpu", device)):
        table = tables.encoded(here, without)
        table.save(path)
        loaded = ge.read(path, device=there)
        assert loaded.device == there
        for name in set(tables.encodings()) - set(without):
            assert loaded[name].tree() == table[name].tree()
        assert_same(loaded, tables.source().drop_columns(without))


def test_the_file_of_format_version_1_opens_whole(device):
    names = [n for n in tables.source().column_names if n != "zstd" or not lacks_nvcomp(device)]
    table = ge.read(Path(__file__).with_name("version_1.arrow"), names, device)
    assert_same(table, tables.source().select(names))
    for name, encoding in tables.encodings().items():
        assert name not in names or encoding.__name__ in table[name].tree()


def test_the_kept_file_has_every_encoding():
    public = (getattr(ge, name) for name in ge.__all__ if name != "Encoding")
    assert set(tables.encodings().values()) == {e for e in public if hasattr(e, "decode_cost")}


@pytest.mark.parametrize("type_name", pools.TYPES)
def test_every_type_is_saved_in_every_tree(type_name, path):
    kind, pool = pools.TYPES[type_name]
    for rows in (pools.draw_rows(pool, 2100, null_share=0.1), [], [None] * 3):
        trees = samples.trees_for(kind)
        source = pa.table(dict.fromkeys(trees, oracle.arrow(rows, kind)))
        ge.table(source, trees, "cpu").save(path)
        assert_same(ge.read(path, device="cpu"), source)


def test_segments_and_blocks_may_be_many(device, path, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 3000)
    monkeypatch.setattr(container, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 1024)
    rng = np.random.default_rng(0)
    source = pa.table({"mode": rng.choice([f"mode {n}" for n in range(40)], 20_480)})
    table = ge.table(source, device=device)
    table.save(path)
    loaded = ge.read(path, device=device)
    # The partitions still share one dictionary.
    assert loaded.nbytes == table.nbytes
    assert_same(loaded, source)


def test_kernels_are_compiled_side_by_side_and_once(kernel_device, path, monkeypatch):
    tables.encoded(without=set(tables.encodings()) - {"delta", "frame", "tiles"}).save(path)
    runtime, threads = devices.resolve(kernel_device).runtime, []
    compile_ = runtime._compile

    def noted(*arguments):
        threads.append(threading.current_thread())
        return compile_(*arguments)

    monkeypatch.setattr(runtime, "_compile", noted)
    with without_kernels(kernel_device):
        ge.read(path, device=kernel_device)
    assert threads
    assert threading.current_thread() not in threads


def test_a_helper_that_comes_too_late_keeps_no_memory(device, path, monkeypatch):
    ge.table({"a": [0.5, 1.5], "b": [2.5, 3.5]}, dict.fromkeys("ab", ge.Plain), "cpu").save(path)
    drained, checkers = reader.drained, []

    def late(items):
        if any(not isinstance(item, reader._Block) for item in items.copy()):
            checkers.append(items)
        elif checkers and items is checkers[0]:
            time.sleep(0.3)
        return drained(items)

    monkeypatch.setattr(reader, "thread_count", lambda: 2)
    monkeypatch.setattr(reader, "drained", late)
    gc.disable()
    try:
        node = weakref.ref(ge.read(path, device=device)["a"]._column.partitions[0].values)
        assert node() is None
    finally:
        gc.enable()


def test_a_slice_or_a_result_is_saved_compressed_and_without_other_rows(device, path):
    rows = np.arange(5000)
    source = pa.table({"n": pa.array(rows, mask=rows % 7 == 0), "s": [f"<{n}>" for n in rows]})
    table = ge.table(source, dict.fromkeys("ns", ge.Plain), device)
    table.slice(1500, 1000).save(path)
    assert b"<1499>" not in path.read_bytes()
    assert_same(ge.read(path, device=device), source.slice(1500, 1000))
    result = table.slice(3).select((col("n") % 4).alias("n")).collect()
    result.save(path)
    loaded = ge.read(path, device=device)
    assert loaded.nbytes < result.nbytes / 4
    assert_same(loaded, result.to_arrow())


def test_only_the_columns_asked_for_are_touched(path):
    ge.table({"a": [1, 2], "b": ["findable", "text"]}, {"b": ge.Plain}, "cpu").save(path)
    path.write_bytes(path.read_bytes().replace(b"findable", b"Findable"))
    assert ge.read(path, ["a"], "cpu").to_arrow().to_pydict() == {"a": [1, 2]}
    with refused(ValueError, "checksum"):
        ge.read(path, device="cpu")


@pytest.mark.parametrize(
    "source",
    [
        pa.table({"x": [1, 2, 3]}).select([]),
        pa.table([[1], ["a"]], ["x", "x"]),
        pa.table({"id": pa.array([bytes(16), None], pa.uuid()), "nothing": pa.nulls(2)}),
        pa.table(
            [[b"x" * 16]],
            pa.schema(
                [pa.field("id", pa.binary(16), metadata={"ARROW:extension:name": "arrow.uuid"})]
            ),
        ),
    ],
    ids=["no_columns", "one_name_twice", "carried", "named_like_an_extension"],
)
def test_odd_schemas_survive(path, source):
    ge.table(source, device="cpu").save(path)
    assert ge.read(path, device="cpu").to_arrow().equals(source, check_metadata=True)


def test_a_table_may_replace_the_file_that_it_came_from(path):
    tables.encoded().save(path)
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    loaded = ge.read(path, device="cpu")
    loaded.slice(0, 10).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    assert len(ge.read(path, device="cpu")) == 10
    assert_same(loaded, tables.source())


def test_a_full_disk_leaves_the_old_file_whole(path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with refused(OSError, "table.bin: No space left"):
        tables.encoded().save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize("ending", ["kill", "size limit"])
def test_a_save_that_is_cut_short_leaves_the_old_file_whole(path, ending):
    script = """
import os, resource, signal, sys
import numpy as np
import gpu_encodings as ge
if sys.argv[2] == "kill":
    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
ge.table({"x": np.random.default_rng(0).random(9000)}, device="cpu").save(sys.argv[1])
"""
    ge.table({"x": [1]}, device="cpu").save(path)
    done = subprocess.run([sys.executable, "-c", script, path, ending], capture_output=True)
    assert done.returncode == -signal.SIGKILL if ending == "kill" else b"FileError" in done.stderr
    assert ge.read(path.parent, device="cpu").to_arrow().to_pydict() == {"x": [1]}


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    table = ge.table({"x": [1]}, device="cpu")
    os.mkfifo(tmp_path / "pipe")
    causes = {
        tmp_path / "no" / "a": "No such file",
        tmp_path: "folder",
        tmp_path / "pipe": "device",
    }
    for target, cause in causes.items():
        with refused(OSError, cause):
            table.save(target)
    with refused(TypeError, "save takes a path"):
        table.save(7)


def test_a_file_that_is_replaced_during_a_read_is_refused(path, monkeypatch):
    ge.table({"a": [1], "b": [2]}, device="cpu").save(path)
    read = reader.read

    def replaced_first(*arguments):
        ge.table({"b": [2], "a": [1]}, device="cpu").save(path)
        return read(*arguments)

    monkeypatch.setattr(reader, "read", replaced_first)
    with refused(ValueError, "changed while it was being read"):
        ge.read(path, ["a"], "cpu")


def test_an_empty_column_that_was_shared_is_saved(kernel_device, path):
    empty = ge.array(pa.array([], pa.int64()), ge.Plain, "cpu").canonicalize(kernel_device)
    ge.table({"x": empty}).save(path)
    assert len(ge.read(path, device="cpu")) == 0
