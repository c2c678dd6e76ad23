"""Which columns, row groups and files a scan reads."""

from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.io.files.parts import Parts
from tests.execution.scans.loads import Load, parts_of


def written(path, rows=10, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=rows)
    return ge.scan(path, device="cpu")


@pytest.fixture
def scan(tmp_path):
    return written(
        tmp_path / "a.parquet", x=range(100), y=[n % 7 for n in range(100)], z=["z"] * 100
    )


def patched(path, old, new):
    data = path.read_bytes()
    assert len(old) == len(new)
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    assert old in data[footer:]
    path.write_bytes(data[:footer] + data[footer:].replace(old, new))
    return ge.scan(path, device="cpu")


def test_only_what_is_needed_is_read_and_explain_says_so(scan, loads):
    query = scan.with_columns(col("x").alias("w")).filter(col("w").is_in([5, 72, 85])).select("y")
    assert query.explain().startswith(
        "read 2 of 3 columns, 30 of 100 rows, 3 of 10 row groups, 1 of 1 files, on cpu\n"
    )
    assert not loads
    assert query.to_arrow()["y"].to_pylist() == [5, 2, 1]
    assert loads == [Load(("x", "y"), [0, 7, 8])]


def test_a_replaced_column_does_not_lend_its_statistics(scan):
    query = scan.with_columns((col("y") + 500).alias("x")).filter(col("x") > 505)
    assert len(query.to_arrow()) == 14


def test_only_footers_are_read_until_it_runs(tmp_path):
    path = tmp_path / "a.parquet"
    written(path, x=range(100), z=["z"] * 100)
    data = path.read_bytes()
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    path.write_bytes(data[:4] + b"\xff" * (footer - 4) + data[footer:])
    scan = ge.scan(path, device="cpu")
    assert scan.agg(ge.len()).to_arrow()[0].to_pylist() == [100]
    with pytest.raises(ValueError, match=r"a\.parquet"):
        scan.to_arrow()


@pytest.mark.parametrize(("how", "parts"), [("inner", [4, 5]), ("semi", [4, 5]), ("anti", None)])
def test_a_join_prunes_by_the_keys_that_its_table_really_has(scan, loads, how, parts):
    keys = ge.table({"x": [0, 42, 57, 99], "tag": ["no", "yes", "yes", "no"]}, device="cpu")
    query = scan.join(keys.filter(col("tag") == "yes"), "x", how)
    assert f"{len(parts or range(10))} of 10 row groups" in query.explain()
    assert len(query.to_arrow()) == (2 if parts else 98)
    assert parts_of(loads) == (parts or list(range(10)))


def test_a_join_with_no_keys_reads_nothing(scan, loads):
    keys = ge.table({"x": [0, 99]}, device="cpu").filter(col("x") % 5 == 1)
    assert len(scan.join(keys, "x").to_arrow()) == 0
    assert parts_of(loads) == []


def test_hive_folders_of_any_format_are_skipped(tmp_path, loads):
    for year in range(2020, 2024):
        (folder := tmp_path / f"year={year}").mkdir()
        with pa.ipc.new_file(folder / "a.arrow", pa.schema({"x": pa.int64()})) as file:
            file.write(pa.table({"x": [year, 1]}))
    ge.table({"x": [7]}, device="cpu").save(tmp_path / "year=2021" / "b.ge")
    scan, years = ge.scan(tmp_path, device="cpu"), ge.table({"year": [2021]}, device="cpu")
    for query in scan.filter(col("year") % 4 == 1), scan.join(years, "year", "semi"):
        loads.clear()
        assert "3 of 9 rows, 2 of 5 files" in query.explain()
        assert sorted(query.to_arrow()["x"].to_pylist()) == [1, 7, 2021]
        assert parts_of(loads) == [1, 2]


def test_files_that_gained_or_widened_a_column_are_pruned_too(tmp_path, loads):
    written(tmp_path / "a.parquet", x=pa.array([1, 2], pa.int8()))
    written(tmp_path / "b.parquet", x=[1000, 2000], y=[1, 2])
    scan = ge.scan(tmp_path, device="cpu")
    for test, part in (col("x") < 5, 0), (col("y") > 0, 1), (col("y").is_null(), 0):
        assert len(scan.filter(test).to_arrow()) == 2
        assert loads.pop().parts == [part]


def test_head_stops_early(scan, loads):
    assert scan.head(3).to_arrow()["x"].to_pylist() == [0, 1, 2]
    assert parts_of(loads) == [0]
    loads.clear()
    assert scan.filter(col("y") == 0).head(3).to_arrow()["x"].to_pylist() == [0, 7, 14]
    assert parts_of(loads) == list(range(9))


def test_a_table_that_is_scanned_twice_is_read_once(scan, loads):
    query = scan.filter(col("x") < 20).join(scan.filter(col("x") < 30).select("x", "z"), "x")
    assert "once for 2 scans" in query.explain()
    loads.clear()
    assert len(query.to_arrow()) == 20
    assert [each.parts for each in loads] == [[0, 1, 2]]


def test_nan_is_found_although_statistics_leave_it_out(tmp_path, loads):
    scan = written(tmp_path / "a.parquet", 2, x=[1.0, float("nan"), 8.0, 9.0])
    assert len(scan.filter(col("x") > 100.0).to_arrow()) == 1
    assert len(scan.filter(col("x") < 5.0).to_arrow()) == 1
    assert [each.parts for each in loads] == [[0, 1], [0]]


def test_a_greatest_string_that_was_cut_short_hides_no_row(tmp_path):
    written(tmp_path / "a.parquet", x=["apple", "pear-tree"])
    # Zero bytes make it as little as its prefix, in a footer of the same length.
    scan = patched(tmp_path / "a.parquet", b"\x09pear-tree", b"\x84\x80\x80\x80\x80\x00pear")
    assert pq.read_metadata(tmp_path / "a.parquet").row_group(0).column(0).statistics.max == "pear"
    assert len(scan.filter(col("x") == "pear-tree").to_arrow()) == 1


@pytest.mark.parametrize(
    "writer", [b"parquet-mr version 1.8.1", b"unheard-of version 9.9", b"Polars", b"\xff"]
)
def test_old_and_unknown_writers_are_believed_only_about_signed_numbers(tmp_path, loads, writer):
    path = tmp_path / "a.parquet"
    values = {"x": [1, 2], "text": ["a", "é"], "money": [Decimal("1.27"), Decimal("1.28")]}
    written(path, 1, **values, unsigned=pa.array([1, 2**31], pa.uint32()))
    own = pq.read_metadata(path).created_by.encode()
    scan = patched(path, own, writer.ljust(len(own)))
    for name, value in {"unsigned": 1, **{k: v[0] for k, v in values.items()}}.items():
        assert len(scan.filter(col(name) == value).to_arrow()) == 1
        assert loads.pop().parts == ([0] if name == "x" else [0, 1])


def test_polars_is_believed_about_strings_and_nulls_only_if_it_gives_its_version(tmp_path, loads):
    pl, path = pytest.importorskip("polars"), tmp_path / "a.parquet"
    pl.DataFrame({"x": ["a", "ab", None, "z"]}).write_parquet(path, row_group_size=2)
    tests = col("x") == "a", col("x").is_null()
    for part, test in enumerate(tests):
        assert len(ge.scan(path, device="cpu").filter(test).to_arrow()) == 1
        assert loads.pop().parts == [part]

    # Polars 0.20.0 wrote this file. It has "ab" as the least string, and counts no null.
    old = ge.scan(Path(__file__).with_name("polars_0_20.parquet"), device="cpu")
    assert [old.filter(test).to_arrow()["x"].to_pylist() for test in tests] == [["a"], [None]]


def test_false_statistics_do_not_reach_joins_groups_or_sums(tmp_path):
    path, most = tmp_path / "a.parquet", 2**40 + 12345
    written(path, x=[1, 2, most, most])
    scan = patched(path, most.to_bytes(8, "little"), (2).to_bytes(8, "little"))
    counts = scan.join(scan, "x").group_by("x").agg(ge.len()).sort("x").to_arrow()
    assert counts.to_pydict() == {"x": [1, 2, most], "len()": [1, 1, 4]}


def test_a_least_value_above_the_greatest_hides_no_row(tmp_path):
    path, least = tmp_path / "a.parquet", 2**40 + 12345
    written(path, x=[least, least + 5])
    scan = patched(path, least.to_bytes(8, "little"), (2**50).to_bytes(8, "little"))
    assert len(scan.filter(col("x") == least + 5).to_arrow()) == 1


def test_a_damaged_footer_gives_rows_or_an_error_and_never_ends_the_process(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": [1, 2], "y": ["a", "b"]}), path, store_schema=False)
    data, refused = path.read_bytes(), 0
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    for at in range(footer, len(data) - 8):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x0C]) + data[at + 1 :])
        try:
            ge.scan(path, device="cpu").filter((col("x") > 0) & (col("y") < "c")).to_arrow()
        except ge.Error:
            refused += 1
    assert 0 < refused < len(data) - 8 - footer


def test_statistics_are_read_only_where_they_may_help(scan, tmp_path, monkeypatch):
    asked, extremes = set(), Parts.extremes

    def noting(parts, label, which):
        asked.add(label[0])
        return extremes(parts, label, which)

    monkeypatch.setattr(Parts, "extremes", noting)
    small = written(tmp_path / "b.parquet", key=[3, 4], tag=["a", "b"], unused=[0, 1])
    query = scan.join(small.filter(col("tag") == "b"), left_on="x", right_on="key").select("z")
    assert query.to_arrow().to_pylist() == [{"z": "z"}]
    assert asked == {"x", "key"}


def test_one_large_row_group_is_skipped(tmp_path, loads):
    scan = written(tmp_path / "a.parquet", rows=1 << 20, x=range(300_000))
    assert len(scan.filter(col("x") < 0).to_arrow()) == 0
    assert parts_of(loads) == []


def test_a_second_run_reads_nothing_more_for_its_plan(tmp_path, loads, monkeypatch):
    size = pa.DictionaryArray.from_arrays([0, 1], ["small", "large"], ordered=True)
    scan = written(tmp_path / "a.parquet", x=[3, 4], size=size)
    keys = written(tmp_path / "b.parquet", x=[4, 5, 6])
    query = scan.join(keys, "x").select("x")
    assert query.to_arrow().to_pylist() == [{"x": 4}]
    loads.clear()
    monkeypatch.delattr(Parts, "extremes")
    assert query.to_arrow().to_pylist() == [{"x": 4}]
    assert [each.columns for each in loads] == [("x",), ("x",)]
