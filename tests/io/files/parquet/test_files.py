from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.io.files import pieces
from gpu_encodings.io.files.datasets import Dataset
from gpu_encodings.io.files.parquet.files import ParquetFile
from gpu_encodings.io.storage.local import local
from tests.errors import refused


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def read(path, columns=None):
    return ge.read(path, columns, "cpu").to_arrow().to_pydict()


@pytest.fixture
def folder(tmp_path):
    for name in "bca":
        write(tmp_path / f"{name}.parquet", name=[name], size=[ord(name)])
    return tmp_path


@pytest.mark.usefixtures("small_partitions")
def test_a_file_keeps_its_rows_types_and_metadata(device, tmp_path):
    schema = pa.schema(
        [pa.field("id", pa.uint16(), False, {"role": "key"}), ("mode", pa.large_string())],
        {"origin": "test"},
    )
    source = pa.table([range(5000), ["AIR", None, "RAIL", "AIR"] * 1250], schema=schema)
    pq.write_table(source, tmp_path / "no extension", row_group_size=700)
    table = ge.read(tmp_path / "no extension", device=device)
    assert table.device == device
    assert table.to_arrow().equals(source, check_metadata=True)
    assert table["id"]._column.starts == [0, 2048, 4096, 5000]


def test_a_list_is_read_in_its_own_order(folder):
    assert read([folder / "c.parquet", str(folder / "a.parquet")])["name"] == ["c", "a"]


def test_a_glob_or_a_folder_is_read_in_order_of_name(folder):
    (folder / "_SUCCESS").touch()
    (folder / ".a.parquet.crc").write_text("checksum")
    for path in (folder, f"{folder}/", folder / "*", folder / "**" / "?.parquet"):
        assert read(path)["name"] == ["a", "b", "c"]


def test_a_list_or_a_glob_may_name_folders(tmp_path):
    for year in (2020, 2021):
        write(tmp_path / f"year={year}" / "part.parquet", x=[year % 100])
        (tmp_path / f"year={year}" / "_SUCCESS").touch()
    expected = {"x": [20, 21], "year": [2020, 2021]}
    assert read([tmp_path / "year=2020", tmp_path / "year=2021"]) == expected
    assert read(tmp_path / "year=*") == expected


def test_a_recursive_glob_reads_each_file_once(tmp_path):
    write(tmp_path / "a" / "b" / "part.parquet", x=[1])
    assert read(tmp_path / "**") == {"x": [1]}


def test_a_name_that_looks_like_a_glob_is_read_as_it_is(tmp_path):
    write(tmp_path / "a1.parquet", x=[1])
    assert read(write(tmp_path / "a[1].parquet", x=[2])) == {"x": [2]}


def test_hive_partitions_become_columns(tmp_path):
    write(tmp_path / "year=2020" / "city=S%C3%A3o" / "0.parquet", x=[1, 2])
    write(tmp_path / "year=2021" / "city=__HIVE_DEFAULT_PARTITION__" / "0.parquet", x=[3])
    assert read(tmp_path) == {
        "x": [1, 2, 3],
        "year": [2020, 2020, 2021],
        "city": ["São", "São", None],
    }
    assert read(tmp_path, ["year"]) == {"year": [2020, 2020, 2021]}


def test_folders_above_the_path_are_neither_columns_nor_hidden(tmp_path):
    path = write(tmp_path / "_work" / "site=a" / "_0.parquet", x=[1])
    write(path.with_name("1.parquet"), x=[2])
    assert (read(path), read(path.parent)) == ({"x": [1]}, {"x": [2]})


def test_only_folders_within_the_input_are_columns_however_it_is_spelled(tmp_path, monkeypatch):
    run = tmp_path / "lr=0.1"
    paths = [write(run / f"k={key}" / "a.parquet", x=[key]) for key in (1, 2)]
    monkeypatch.chdir(run)
    for source in ("*/*.parquet", run / "k=*", "../lr=0.1/**", paths, ["k=1", "k=2"], [run]):
        assert read(source) == {"x": [1, 2], "k": [1, 2]}
    monkeypatch.chdir(run / "k=1")
    for source in ("*.parquet", ["a.parquet"], "a.parquet", paths[:1], run / "k=1" / "*"):
        assert read(source) == {"x": [1]}
    assert read("*.parquet", ["x", "lr"]) == {"x": [1], "lr": ["0.1"]}


def test_a_file_may_hold_the_column_that_its_folder_names(tmp_path):
    path = write(tmp_path / "year=2020" / "0.parquet", year=[2020], x=[1])
    for each in (path, tmp_path):
        assert ge.read(each, device="cpu").to_arrow() == pq.ParquetFile(path).read()


def test_columns_are_read_in_the_order_asked_for(folder):
    assert list(read(folder, ["size", "name"])) == ["size", "name"]
    assert list(read(folder, (name for name in ["size"]))) == ["size"]
    assert len(ge.read(folder, [], "cpu")) == 3


def test_a_column_name_may_hold_a_dot(tmp_path):
    path = write(tmp_path / "a.parquet", **{"a.b": [1], "a": [{"b": 2}], ".c": [3]})
    assert read(path, ["a.b", ".c"]) == {"a.b": [1], ".c": [3]}


def test_a_file_may_be_empty(tmp_path):
    assert read(write(tmp_path / "a.parquet", x=pa.array([], pa.int8()))) == {"x": []}


def test_files_whose_columns_differ_are_refused(folder):
    write(folder / "d.parquet", name=["d"], size=[0.5])
    with refused(ValueError, "column 'size' is int64 in .*a.parquet but double in .*d.parquet"):
        read(folder)
    write(folder / "d.parquet", name=["d"], weight=[1])
    with refused(ValueError, "missing in .*d.parquet"):
        read(folder)


def test_a_column_that_is_not_read_may_differ(folder):
    write(folder / "d.parquet", name=["d"], size=[0.5])
    assert read(folder, ["name"]) == {"name": ["a", "b", "c", "d"]}


def test_a_path_that_matches_nothing_is_refused(tmp_path):
    for path in (tmp_path / "absent.parquet", tmp_path / "*.parquet", tmp_path, [], ""):
        with refused(FileNotFoundError, "no file"):
            read(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"a,b\n1,2\n",
        lambda data: data[:-9],
        lambda data: data[:4] + b"\xff" * 40 + data[44:],
    ],
    ids=["empty", "text", "cut_short", "bad_page"],
)
def test_a_damaged_file_is_named(folder, damage):
    path = folder / "b.parquet"
    path.write_bytes(damage(path.read_bytes()))
    for source in (path, folder):
        with refused(ValueError, "b.parquet"):
            read(source)


def test_bad_arguments_are_refused(folder):
    with refused(KeyError, "no column 'sise': did you mean 'size'"):
        read(folder, ["sise"])
    for columns in ("name", 5):
        with refused(TypeError, "list of names"):
            read(folder, columns)
    for path in (5, None, [5], b"a.parquet"):
        with refused(TypeError, "a path or a list of paths"):
            read(path)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary()])
def test_string_dictionaries_are_read_as_codes(tmp_path, kind):
    rows = range(30_000)
    modes = [None if row % 11 == 0 else f"mode {row // 4000 + row % 3}" for row in rows]
    source = pa.table({"mode": pa.array(modes, kind), "note": [f"{row**3:x}" for row in rows]})
    path = tmp_path / "a.parquet"
    # The notes outgrow their dictionary, and the writer goes on without it.
    pq.write_table(source, path, row_group_size=7000, dictionary_pagesize_limit=4096)
    given = Dataset([local(path)], "", None).schema
    assert list(map(pa.types.is_dictionary, given.types)) == [True, False]
    table = ge.read(path, device="cpu")
    assert table.to_arrow() == source
    assert table["mode"].tree().splitlines()[1].startswith("Dictionary")


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_duckdb_enum_may_have_members_that_a_row_group_lacks(tmp_path, monkeypatch, is_streamed):
    duckdb = pytest.importorskip("duckdb")
    if is_streamed:
        monkeypatch.setattr(pieces, "PIECE_ROWS", 500)
        monkeypatch.setattr(pieces, "AHEAD_ROWS", 1000)
    path = str(tmp_path / "a.parquet")
    letters = "['c', 'd', 'a', 'b', 'e', 'c'][range // 1024 + 1]::enum('a', 'b', 'c', 'd', 'e')"
    rows = duckdb.connect().sql(f"select {letters} as x from range(7000)")
    rows.write_parquet(path, row_group_size=2048)
    expected = [letter for (letter,) in rows.fetchall()]
    assert ge.read(path, device="cpu").to_arrow()["x"].to_pylist() == expected


def test_reading_stays_a_bounded_way_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 100)
    monkeypatch.setattr(pieces, "AHEAD_ROWS", 400)
    begun, read_piece = [], ParquetFile._read
    monkeypatch.setattr(
        ParquetFile, "_read", lambda *a, **k: begun.append(1) or read_piece(*a, **k)
    )
    path = tmp_path / "a.parquet"
    with pq.ParquetWriter(path, pa.schema({"x": pa.int64()})) as writer:
        # One row group is larger than all that may be read ahead.
        for start, stop in pairwise([*range(0, 2000, 100), 3000, 3100]):
            writer.write_table(pa.table({"x": range(start, stop)}))
    found = []
    for count, stretch in enumerate(pieces.read_ahead(Dataset([local(path)], "", None).pieces())):
        assert len(begun) <= count + 4
        found += stretch.columns[0].to_pylist()
    assert found == list(range(3100))


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"])
@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()])
def test_strings_may_be_codes_in_one_file_and_not_in_the_next(tmp_path, encoding, kind):
    source = pa.table({"s": pa.array(["a", "bb", None, ""] * 500, kind)})
    pq.write_table(source, tmp_path / "0")
    pq.write_table(source, tmp_path / "1", use_dictionary=False, column_encoding={"s": encoding})
    assert ge.read(tmp_path, device="cpu").to_arrow() == pa.concat_tables([source] * 2)
