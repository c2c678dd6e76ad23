"""Saved tables and Vortex files, alone and among other files."""

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.encodings.prefix import uncut
from gpu_encodings.execution.loading import appending
from gpu_encodings.io.files import pieces
from gpu_encodings.io.saved import reader as saved
from gpu_encodings.io.vortex import files as vortex
from tests.errors import refused
from tests.io.files.writers import read, write

SOURCE = pa.table(
    {
        "id": range(3000),
        "mode": pa.array(["AIR", None, "RAIL"] * 1000, pa.string_view()),
        "tags": [[1], None, []] * 1000,
    },
    metadata={"origin": "test"},
)


@pytest.fixture(params=[saved, vortex], ids=["saved", "vortex"])
def module(request):
    return request.param


@pytest.fixture
def save(module):
    """Writes a `ge.Table` to a path."""

    def save(table, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if module is saved:
            table.save(path)
        else:
            pytest.importorskip("vortex").io.write(table.to_arrow(), str(path))
        return path

    return save


def test_one_file_keeps_the_columns_that_its_reader_gives(
    device, module, save, tmp_path, monkeypatch
):
    path, calls, real = save(ge.table(SOURCE, device="cpu"), tmp_path / "a"), [], module.read
    monkeypatch.setattr(module, "read", lambda *a: calls.append((a, real(*a))) or calls[-1][1])
    table = ge.read(path, ["tags", "id", "tags"], device)
    [((_, wanted, backend), (columns, _))] = calls
    assert (wanted, backend.name, table.device) == ([0, 2], device, device)
    assert table["id"]._column is columns[0]
    assert table.to_arrow() == SOURCE.select(["tags", "id", "tags"])


def test_one_file_gains_its_hive_keys(device, save, tmp_path):
    folder = tmp_path / "year=2020" / "city=__HIVE_DEFAULT_PARTITION__"
    save(ge.table(SOURCE, device="cpu"), folder / "a")
    expected = SOURCE.append_column("year", pa.array([2020] * 3000, pa.int32()))
    expected = expected.append_column("city", pa.nulls(3000, pa.string()))
    table = ge.read(tmp_path, device=device)
    assert table.to_arrow() == expected
    query = table.filter(ge.col("id") < 2).agg(ge.col("year").sum())
    assert query.to_arrow()[0].to_pylist() == [4040]
    assert read(tmp_path, ["year"]) == expected.select(["year"])
    save(ge.table(SOURCE.slice(0, 0), device="cpu"), folder / "a")
    assert read(tmp_path) == expected.slice(0, 0)


@pytest.mark.usefixtures("small_partitions")
def test_several_files_are_decoded_a_slice_at_a_time(save, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 700)
    save(ge.table(SOURCE.slice(0, 1500), device="cpu"), tmp_path / "k=0" / "a")
    write("stream", tmp_path / "k=1" / "a", SOURCE.slice(1500, 500))
    save(ge.table(SOURCE.slice(2000), device="cpu"), tmp_path / "k=2" / "a")
    keys = pa.array([0] * 1500 + [1] * 500 + [2] * 1000, pa.int32())
    assert read(tmp_path) == SOURCE.append_column("k", keys)
    assert len(read(tmp_path, [])) == 3000


def test_schemas_are_checked(save, tmp_path):
    path = save(ge.table(SOURCE, device="cpu"), tmp_path / "a")
    with refused(KeyError, "did you mean 'mode'"):
        read(path, ["node"])
    write("parquet", tmp_path / "b", {"id": ["1"]})
    with refused(ValueError, "'id' is int64 in .*/a but string in .*/b"):
        read(tmp_path)


@pytest.mark.host_subset("limit", one_in=2)
@pytest.mark.parametrize("limit", [None, 1 << 20])
def test_several_saved_tables_keep_their_encodings(device, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(appending, "SETTLED_ROWS", 1024)
    forced = {"id": ge.BitPacked, "mode": ge.RunEnd}
    for key, rows in enumerate([SOURCE[:1500], SOURCE[1500:1500], SOURCE[1500:]]):
        (tmp_path / f"k={key}").mkdir()
        ge.table(rows, forced, "cpu").save(tmp_path / f"k={key}" / "a")
    table = ge.read(tmp_path, device=device, memory_limit=limit)
    keys = pa.array([0] * 1500 + [2] * 1500, pa.int32())
    assert table.to_arrow().equals(SOURCE.append_column("k", keys), check_metadata=True)
    for name, encoding in forced.items():
        assert {uncut(p.values).encoding for p in table[name]._column.partitions} == {encoding}
    assert (table["id"]._column.room is None) == (limit is None or device == "cpu")


def test_several_encoded_files_may_differ_as_others_may(save, tmp_path):
    save(ge.table({"id": pa.array([1], pa.int8())}, device="cpu"), tmp_path / "a")
    save(ge.table({"new": [0.5], "id": [1000]}, device="cpu"), tmp_path / "b")
    assert read(tmp_path) == pa.table({"id": [1, 1000], "new": [None, 0.5]})
    assert len(read(tmp_path, [])) == 2
