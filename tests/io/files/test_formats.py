"""What holds for every format, and for lists and folders that mix them."""

import os
from datetime import date, time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.io.files import pieces
from gpu_encodings.io.files.datasets import Dataset
from gpu_encodings.io.storage.local import local
from tests.errors import refused
from tests.io.files.writers import WRITERS, read, write, write_ipc, write_stream

every_kind = pytest.mark.parametrize("kind", WRITERS)
# pyarrow cannot write version 1 of Feather without rows, or with a repeated name.
every_modern_kind = pytest.mark.parametrize("kind", [k for k in WRITERS if k != "feather_1"])

SOURCE = pa.table(
    {
        "id": pa.array(range(3000), pa.int32()),
        "flag": [True, None, False] * 1000,
        "mode": pa.array(["AIR", None, "RAIL"] * 1000).dictionary_encode(),
        "note": [None if row % 7 == 0 else f"{row**3:x}" for row in range(3000)],
        "price": np.random.default_rng(0).random(3000),
        "day": [date(2020, 1, 1 + row % 28) for row in range(3000)],
        "at": pa.array(range(3000), pa.timestamp("us", "Europe/Paris")),
        "time": pa.array([time(1, 2), None] * 1500, pa.time32("ms")),
    }
)
EXPECTED = SOURCE.set_column(2, "mode", SOURCE["mode"].cast(pa.string()))


@every_kind
@pytest.mark.usefixtures("small_partitions")
def test_a_file_is_known_by_its_bytes_and_keeps_its_values(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 1000)
    path = write(kind, tmp_path / "misnamed.csv", SOURCE)
    assert read(path) == EXPECTED
    for names in (["note", "mode", "id"], ["id", "id"], []):
        assert read(path, names) == EXPECTED.select(names)
    assert len(read(path, [])) == len(SOURCE)
    monkeypatch.setattr(pieces, "AHEAD_ROWS", 10)
    assert read(path) == EXPECTED


@pytest.mark.usefixtures("small_partitions")
def test_a_folder_may_mix_formats(device, tmp_path):
    names = ["id", "mode"]
    for part, kind in enumerate(WRITERS):
        source = (SOURCE if part % 2 else EXPECTED).slice(part * 300, 300).select(names)
        write(kind, tmp_path / f"part={part}" / "data", source.select(names[:: (-1) ** part]))
    expected = EXPECTED.select(names).slice(0, 300 * len(WRITERS))
    parts = pa.array(np.arange(len(expected), dtype=np.int32) // 300)
    table = ge.read(tmp_path, device=device)
    assert table.device == device
    assert table.to_arrow() == expected.append_column("part", parts)


@every_modern_kind
def test_a_file_may_have_no_rows_or_no_columns(kind, tmp_path):
    source = pa.table({"x": [1], "y": ["a"]})
    empty = write(kind, tmp_path / "k=1" / "a", source.slice(0, 0))
    assert read(empty) == source.slice(0, 0)
    assert read(tmp_path, ["k"]).to_pydict() == {"k": []}
    assert read([empty, write(kind, tmp_path / "b", source)], ["x", "y"]) == source
    assert read(write(kind, tmp_path / "c", {})).shape == (0, 0)


@every_modern_kind
def test_names_may_repeat(kind, tmp_path):
    source = pa.table([["a", "a"], [1, 2], ["b", None]], ["x", "y", "x"])
    path = write(kind, tmp_path / "a", source)
    assert read([path, path]) == pa.concat_tables([source, source])
    assert read(path, ["y"]) == source.select(["y"])
    with refused(KeyError, "2 columns are named 'x'"):
        read(path, ["x"])


@every_kind
def test_a_table_outlives_its_file(kind, tmp_path):
    source = pa.table({"x": np.random.default_rng(0).random(500)})
    if kind != "feather_1":
        source = source.append_column("nested", pa.array([[row] for row in range(500)]))
    path = write(kind, tmp_path / "a", source)
    table = ge.read(path, device="cpu")
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert table.to_arrow() == source


@every_kind
def test_files_that_disagree_are_named(kind, tmp_path):
    write("parquet", tmp_path / "a", {"x": [1], "y": [1]})
    for columns, message in [
        ({"x": [1], "y": ["1"]}, "'y' is int64 in .*/a but string in .*/b"),
        ({"x": [1], "z": [1]}, "'y' is int64 in .*/a but missing in .*/b"),
    ]:
        write(kind, tmp_path / "b", columns)
        with refused(ValueError, message):
            read(tmp_path)
        assert read(tmp_path, ["x"]).to_pydict() == {"x": [1, 1]}


@pytest.mark.parametrize("kind", ["parquet", "file"])
def test_files_may_differ_in_how_they_hold_the_same_values(kind, tmp_path):
    required = pa.schema([pa.field("x", pa.string(), nullable=False)])
    views = pa.array(["d", None], pa.string_view())
    sources = [
        pa.table({"x": ["a"]}, required),
        {"x": pa.nulls(1)},
        {"x": pa.array(["b"], pa.large_string())},
        {"x": pa.array(["c"]).dictionary_encode()},
        {"x": views},
        {"x": views.dictionary_encode() if kind == "file" else views},
    ]
    paths = [write(kind, tmp_path / str(i), source) for i, source in enumerate(sources)]
    values = pa.array(["a", None, "b", "c", "d", None, "d", None], pa.large_string())
    assert read(paths) == pa.table({"x": values})
    assert read(paths[1::-1]) == pa.table({"x": [None, "a"]})


@pytest.mark.parametrize(
    ("writer", "deltas"), [(write_ipc, True), (write_stream, True), (write_stream, False)]
)
def test_dictionaries_may_grow_or_be_replaced(writer, deltas, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 1)
    dictionaries = ["ab", "abc", "abcd"] if deltas else ["ab", "c", "da"]
    chunks = [pa.DictionaryArray.from_arrays([len(d) - 1, 0], list(d)) for d in dictionaries]
    source = pa.table({"id": range(6), "x": pa.chunked_array(chunks)})
    writer(source, tmp_path / "a", emit_dictionary_deltas=deltas)
    for names in (["id", "x"], ["x"], ["id"]):
        assert read(tmp_path / "a", names).to_pydict() == source.select(names).to_pydict()


@pytest.mark.parametrize("kind", ["zstd_file", "zstd_stream"])
def test_only_the_columns_asked_for_are_decompressed(kind, tmp_path):
    path = write(kind, tmp_path / "a", {"bad": [1] * 100, "good": [2] * 100})
    path.write_bytes(path.read_bytes().replace(b"\x28\xb5\x2f\xfd", b"oops", 1))
    assert read(path, ["good"]).to_pydict() == {"good": [2] * 100}
    with refused(ValueError, "/a as an Arrow IPC .*ZSTD"):
        read(path)


@pytest.mark.parametrize("writer", [write_ipc, write_stream])
def test_only_a_few_batches_are_held_at_a_time(writer, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 1 << 14)
    monkeypatch.setattr(pieces, "AHEAD_ROWS", 1 << 16)
    monkeypatch.setattr("gpu_encodings.encodings.arrow.stretches._ROWS", 1 << 14)
    source = pa.table({"x": np.arange(1 << 20)})
    writer(source, tmp_path / "a", rows=1 << 13, compression="lz4")
    found = list(Dataset([local(tmp_path / "a")], "", None).pieces())
    assert sum(piece.rows for piece in found) == len(source)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in pieces.read_ahead(found)]
    assert 0 < max(held) < source.nbytes / 6


@pytest.mark.parametrize(
    ("folders", "kind", "values"),
    [
        (["k=1", "k=__HIVE_DEFAULT_PARTITION__", "k=NULL", "."], pa.int32(), [1, None, None, None]),
        (["k=a%2Fb%3D", "k=NULL", "k=", "k=a=b+"], pa.string(), ["a/b=", "NULL", "", "a=b+"]),
        (["k=__HIVE_DEFAULT_PARTITION__"], pa.string(), [None]),
        (["k=1", "k=x"], pa.string(), ["1", "x"]),
        (["k=007", "k=7"], pa.string(), ["007", "7"]),
        (["k=0x10", "k=16"], pa.string(), ["0x10", "16"]),
        (["k=-0", "k=0"], pa.string(), ["-0", "0"]),
        (["k=1e3", "k=1.0"], pa.string(), ["1e3", "1.0"]),
        (["k=-4", "k=3000000000"], pa.int64(), [-4, 3000000000]),
        (["k=4", f"k={2**63}"], pa.uint64(), [4, 2**63]),
        (["k=-4", f"k={2**63}"], pa.decimal128(38, 0), [-4, 2**63]),
    ],
)
def test_hive_values_are_unescaped_and_typed(folders, kind, values, tmp_path):
    paths = [write("stream", tmp_path / each / "k=0", {"x": [1]}) for each in folders]
    assert read(paths, ["k"]) == pa.table({"k": pa.array(values, kind)})


def test_a_hive_key_may_not_have_two_values_in_one_path(tmp_path):
    write("file", tmp_path / "k=1" / "k=2" / "a", {"x": [1]})
    with refused(ValueError, "give 'k' two values"):
        read(tmp_path)
    assert read(tmp_path / "k=1").to_pydict() == {"x": [1], "k": [2]}


def test_a_glob_does_not_pass_over_a_locked_folder(tmp_path, monkeypatch):
    for key in (1, 2):
        write("file", tmp_path / f"k={key}" / "a.arrow", {"x": [key]})

    def guarded(real):
        def call(path):
            if str(path).rstrip("/").endswith("k=2"):
                raise PermissionError(13, "Permission denied")
            return real(path)

        return call

    for name in ("listdir", "scandir"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    for pattern in ("*/*.arrow", "**/*.arrow"):
        with refused(PermissionError, "k=2: permission denied"):
            read(tmp_path / pattern)


def test_a_hive_key_is_one_run(tmp_path):
    path = write("file", tmp_path / "_my%20key=a" / "part", SOURCE)
    (tmp_path / "other=a_$folder$").touch()
    assert read(tmp_path, ["_my key"]).to_pydict() == {"_my key": ["a"] * 3000}
    (stretch,) = pieces.read_ahead(Dataset([local(path)], "", ["_my key"]).pieces())
    assert stretch.columns[0].chunk(0).run_ends.to_pylist() == [3000]


def test_what_pandas_writes_comes_back_as_the_same_frame(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": [1.5, None], "s": ["a", "b"]}, pd.Index([7, 9], name="id"))
    frame.to_parquet(tmp_path / "a")
    frame.to_feather(tmp_path / "b")
    for name in "ab":
        pd.testing.assert_frame_equal(read(tmp_path / name).to_pandas(), frame)


def test_what_polars_writes_is_read(tmp_path):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"x": [1, None], "s": ["a" * 20, None], "c": ["p", "q"], "l": [[1], []]})
    frame = frame.with_columns(pl.col("c").cast(pl.Categorical))
    frame.write_parquet(tmp_path / "parquet")
    for codec in ("uncompressed", "lz4", "zstd"):
        frame.write_ipc(tmp_path / f"file {codec}", compression=codec)
        frame.write_ipc_stream(tmp_path / f"stream {codec}", compression=codec)
        frame.lazy().sink_ipc(tmp_path / f"sink {codec}", compression=codec)
    assert read(tmp_path).to_pylist() == frame.to_dicts() * 10


def test_what_duckdb_partitions_is_read(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    source = pa.table({"x": [1, 2, 3], "n": [5, None, 6], "s": ["a/b c", "é", None]})
    duckdb.from_arrow(source).write_parquet(str(tmp_path / "out"), partition_by=["n", "s"])
    assert read(tmp_path / "out").sort_by("x").to_pydict() == source.to_pydict()


def test_two_dots_after_a_link_lead_to_the_folder_of_its_target(tmp_path):
    (tmp_path / "real" / "inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/inner")
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": [2]}), tmp_path / "real" / "a.parquet")
    for path in "link/../a.parquet", "link/../*.parquet", "link/..", "real/inner/../a.parquet":
        for load in ge.read, ge.scan:
            assert load(f"{tmp_path}/{path}", device="cpu").to_arrow().to_pydict() == {"x": [2]}


def test_a_broken_link_is_not_passed_over(tmp_path):
    write("file", tmp_path / "a", SOURCE)
    (tmp_path / "b").symlink_to(tmp_path / "absent")
    with refused(FileNotFoundError, "link .*/b points"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("call", "named"), [("pyarrow.OSFile", "k=1/a"), ("os.listdir", "k=1"), ("os.stat", "k=1/a")]
)
def test_what_may_not_be_read_is_named(call, named, tmp_path, monkeypatch):
    """Modes would not stop root, so the refusal is simulated."""
    write("file", tmp_path / "k=1" / "a", SOURCE)
    real = {"pyarrow.OSFile": pa.OSFile, "os.listdir": os.listdir, "os.stat": os.stat}[call]

    def guarded(path, *args, **options):
        if str(path).endswith(named):
            raise PermissionError(13, "Permission denied")
        return real(path, *args, **options)

    monkeypatch.setattr(call, guarded)
    with refused(PermissionError, f"{named}: permission denied"):
        read(tmp_path)


def test_a_parquet_page_is_held_to_its_checksum(tmp_path):
    path = tmp_path / "a"
    options = {"compression": None, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(pa.table({"x": ["some words"]}), path, **options)
    path.write_bytes(path.read_bytes().replace(b"some", b"same"))
    with refused(ValueError, "/a as Parquet.*checksum"):
        read(path)
