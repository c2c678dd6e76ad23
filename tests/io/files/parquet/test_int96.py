from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_encodings.io.files import pieces
from tests.errors import refused
from tests.io.files.writers import read

FAR = pa.array([datetime(9999, 12, 31, 23, 59, 59, 999999), None, datetime(1, 1, 1)])
FINE = pa.array([1_700_000_000_123_456_789, None, -1], pa.timestamp("ns"))
EDGES = pa.array([2**63 - 1, None, -(2**63) + 1], pa.timestamp("ns"))
USUAL = pa.array([datetime(2024, 1, 1, 1, 2, 3, 4)] * 3)


def write(path, **columns):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False, "row_group_size": 2}
    pq.write_table(pa.table(columns), path, **options)
    return path


@pytest.mark.parametrize("ahead", [1, 1 << 20])
def test_each_column_gets_a_unit_that_keeps_its_times(tmp_path, monkeypatch, ahead):
    monkeypatch.setattr(pieces, "AHEAD_ROWS", ahead)
    columns = {"fine": FINE, "text": ["a", "b", "a"], "far": FAR, "edges": EDGES}
    path = write(tmp_path / "a", **columns)
    for names in (list(columns), ["far"], ["text", "fine"]):
        assert read(path, names) == pa.table(columns).select(names)


def test_nested_times_are_kept(tmp_path):
    far = FAR.to_pylist()
    columns = {
        "list": pa.array([far, None, []]),
        "struct": pa.array([{"at": each, "n": 1} for each in far]),
        "map": pa.array([[("k", each)] for each in far], pa.map_(pa.string(), FAR.type)),
    }
    assert read(write(tmp_path / "a", **columns)).to_pydict() == pa.table(columns).to_pydict()


def test_one_far_time_decides_the_unit_of_every_file(tmp_path):
    assert read(write(tmp_path / "a", at=USUAL))["at"].type == pa.timestamp("ns")
    write(tmp_path / "b", at=FAR)
    assert read(tmp_path)["at"] == pa.chunked_array([USUAL, FAR])


def test_times_that_no_unit_holds_are_refused(tmp_path):
    write(tmp_path / "a", at=FINE, n=[1, 2, 3])
    write(tmp_path / "b", at=FAR, n=[4, 5, 6])
    with refused(ValueError, "column 'at' of .*/a: .*need nanoseconds"):
        read(tmp_path)
    assert len(read(tmp_path, ["n"])) == 6
    with refused(ValueError, "too far from today"):
        read(write(tmp_path / "c", at=pa.array([10**14], pa.timestamp("s"))))
