"""Ordered dictionaries keep their order in every format of file."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.core.columns import Column
from tests.errors import refused
from tests.execution.queries.test_categories import LEVELS, ROWS, assert_ordered, ordered


def write_parquet(table, path):
    pq.write_table(table, path, row_group_size=2)


def write_ipc(table, path):
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table, max_chunksize=2)


def write_saved(table, path):
    ge.table(table, device="cpu").save(path)


def write_polars(table, path):
    pl = pytest.importorskip("polars")
    levels = table["a"].chunk(0).dictionary.to_pylist()
    column = pl.Series(table["a"].to_pylist(), dtype=pl.Enum(levels))
    pl.DataFrame({"a": column}).write_parquet(path, row_group_size=2)


WRITERS = [write_parquet, write_ipc, write_saved, write_polars]


@pytest.mark.parametrize("write", WRITERS)
def test_files_keep_the_order_alone_and_together(tmp_path, device, write):
    table = pa.table({"a": ordered(ROWS)})
    write(table, tmp_path / "1")
    alone = ge.read(tmp_path / "1", device=device)
    assert_ordered(alone["a"].to_arrow(), ROWS)
    assert alone["a"].max().as_py() == "high"
    write_parquet(pa.table({"a": ordered(["high"], ["low", "high"])}), tmp_path / "0")
    assert_ordered(ge.read(tmp_path, device=device)["a"].to_arrow(), ["high", *ROWS])


@pytest.mark.parametrize("write", WRITERS)
def test_files_whose_orders_conflict_are_refused(tmp_path, write):
    write(pa.table({"a": ordered(ROWS)}), tmp_path / "0")
    write(pa.table({"a": ordered(ROWS, LEVELS[::-1])}), tmp_path / "1")
    with refused(ValueError, "column 'a' has the ordered categories"):
        ge.read(tmp_path, device="cpu")


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc"])
def test_an_enum_without_rows_returns_to_polars_with_its_categories(tmp_path, write):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame(schema={"level": pl.Enum(["low", "high"])})
    getattr(frame, write)(tmp_path / "a")
    assert ge.read(tmp_path / "a", device="cpu").to_polars().schema == frame.schema


def test_parquet_that_does_not_list_the_order_is_refused(tmp_path):
    pq.write_table(pa.table({"a": ordered(ROWS)}), tmp_path / "0", use_dictionary=False)
    with refused(ValueError, "does not list their order"):
        ge.read(tmp_path, device="cpu")


def test_parquet_keeps_an_order_that_outgrows_its_dictionary_page(tmp_path):
    levels = [str(number) for number in range(3000)]
    table = pa.table({"a": ordered(levels[::-1], levels, index="int16")})
    pq.write_table(table, tmp_path / "0", dictionary_pagesize_limit=100)
    assert_ordered(ge.read(tmp_path, device="cpu")["a"].to_arrow(), levels[::-1], levels)


@pytest.mark.parametrize("level", ["mid", "unused"])
def test_a_saved_result_keeps_every_category(tmp_path, device, level):
    table = ge.table({"a": ordered(ROWS)}, device=device)
    table.filter(col("a") == level).collect().save(tmp_path / "0")
    expected = [row for row in ROWS if row == level]
    assert_ordered(ge.read(tmp_path / "0", device=device)["a"].to_arrow(), expected)


def test_saved_ranks_past_the_categories_are_refused(tmp_path):
    many, few = (ge.table({"a": ordered(each, each)}, device="cpu") for each in (LEVELS, ["low"]))
    forged = Column(few["a"]._column.logical, many["a"]._column.partitions, 0, len(many))
    many._batch.columns[0] = forged
    many.save(tmp_path / "0")
    with refused(ValueError, "1 categories has ranks 0 to 3"):
        ge.read(tmp_path / "0", device="cpu")


def test_categories_that_were_saved_earlier_still_open(device):
    table = ge.read(Path(__file__).parents[1] / "saved/version_1_categories.arrow", device=device)
    assert_ordered(table["a"].to_arrow(), ROWS)
