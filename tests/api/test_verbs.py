"""The spellings that a user of Polars expects of the verbs."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings import col
from tests.errors import refused

ROWS = pa.table({"city": ["Oslo", "Lima", "Oslo", None], "n": [4, 0, 2, 8], "id": [1, 2, 3, 4]})
SAME_IN_POLARS = {
    "predicates": lambda t, c: t.filter(c("n") > 0, c("id") < 4),
    "list of predicates": lambda t, c: t.filter([c("n") > 0, c("id") < 4], c("n") != 2),
    "equal to": lambda t, c: t.filter(c("n") > 2, city="Oslo", id=1),
    "select": lambda t, c: t.select("n", twice=c("n") * 2, id="city", one=c("n").alias("x")),
    "with_columns": lambda t, c: t.with_columns(n=c("n") + 1, more=c("n") + 2),
    "agg": lambda t, c: t.group_by(town="city").agg(total=c("n").sum()).sort("total"),
    "len": lambda t, c: t.filter(city="Oslo").group_by("city").len("rows"),
    "select totals": lambda t, c: t.select(total=c("n").sum() + 1, most=c("id").max()),
    "select both": lambda t, c: t.select("id", total=c("n").sum()),
    "totals beside rows": lambda t, c: t.with_columns(off=c("n") - c("n").mean()),
    "filter by a total": lambda t, c: t.filter(c("id") < 4, c("n") < c("n").max()),
    "filter by a total alone": lambda t, c: t.filter(c("n") == c("n").max()),
    "drop_nulls": lambda t, c: t.drop_nulls(),
    "drop_nulls of some": lambda t, c: t.drop_nulls(["n"]),
    "nulls first": lambda t, c: t.sort(by=["city", "n"], nulls_last=[False, True]),
    "drop": lambda t, c: t.drop("n", ["id"]),
    "rename": lambda t, c: t.rename({"n": "id", "id": "n"}),
}


@pytest.fixture
def table():
    return ge.table(ROWS, device="cpu")


@pytest.mark.parametrize("verbs", SAME_IN_POLARS.values(), ids=SAME_IN_POLARS)
def test_a_verb_means_what_it_does_in_polars(table, verbs):
    query, expected = verbs(table, col), verbs(pl.DataFrame(ROWS), pl.col)
    assert query.columns == expected.columns
    assert_frame_equal(pl.DataFrame(query.to_arrow()), expected, check_dtypes=False)


@pytest.fixture(scope="module")
def repeats():
    rows = np.arange(9000)
    key = pa.array(np.where(rows % 1000 == 7, rows, rows * 7919 % 90), mask=rows % 17 == 0)
    text = [f"row {row % 3}" for row in rows]
    return pa.table({"row": key, "text": text, "list": [[row] for row in rows.tolist()]})


@pytest.mark.host_subset("keep", one_in=3)
@pytest.mark.parametrize("keep", ["first", "last", "none"])
def test_unique_keeps_whole_rows_in_order(repeats, keep, device):
    query = ge.table(repeats, device=device).unique(["row", "text"], keep=keep)
    expected = pl.DataFrame(repeats).unique(["row", "text"], keep=keep, maintain_order=True)
    assert_frame_equal(query.to_polars(), expected)


def test_unique_of_every_column_gives_the_distinct_rows(repeats, device):
    source = repeats.drop("list")
    table, expected = (
        ge.table(source, device=device),
        pl.DataFrame(source).unique(maintain_order=True),
    )
    assert_frame_equal(table.unique().to_polars(), expected, check_row_order=False)
    if device == "cpu":
        assert_frame_equal(table.unique(maintain_order=True).to_polars(), expected)


@pytest.mark.parametrize("keep", ["first", "last"])
def test_unique_counts_rows_across_the_batches_of_a_scan(repeats, keep, tmp_path):
    pq.write_table(repeats, tmp_path / "a.parquet", row_group_size=1000)
    scan = ge.scan(tmp_path / "a.parquet", device="cpu", memory_limit=50_000)
    query = scan.filter(col("text") != "row 0").unique("row", keep=keep).filter(text="row 1")
    frame = pl.DataFrame(repeats).filter(pl.col("text") != "row 0")
    expected = frame.unique("row", keep=keep, maintain_order=True).filter(text="row 1")
    assert_frame_equal(query.to_polars(), expected)


def test_a_later_predicate_raises_for_no_row_that_an_earlier_one_drops(table):
    assert len(table.filter(col("n") != 0, 8 // col("n") > 1).collect()) == 2


def test_the_first_predicate_may_be_given_by_its_name(table):
    assert len(table.filter(predicate=col("n") > 0).collect()) == 3


@pytest.mark.parametrize(
    ("call", "builtin", "match"),
    [
        (lambda t: t.filter(), ValueError, "filter takes 1 to"),
        (lambda t: t.filter([True, False, True, True]), TypeError, "not a mask"),
        (lambda t: t.select("n", n=col("id")), ValueError, "two results are named 'n'"),
        (lambda t: t.group_by("n", maintain_order=True), TypeError, "sort the result"),
        (lambda t: t.unique(keep="all"), ValueError, "any, first, last, none"),
        (lambda t: t.unique("citi"), KeyError, "did you mean 'city'"),
        (lambda t: t.filter(pl.col("n") > 1), TypeError, "ge.col"),
        (lambda t: t.filter(col("n") > pl.col("id")), TypeError, "ge.col"),
        (lambda t: t.filter("n > 1"), KeyError, "ge.col"),
        (lambda t: t.drop("citi"), KeyError, "did you mean 'city'"),
        (lambda t: t.drop(col("n") + 1), TypeError, "names of columns"),
        (lambda t: t.rename({"citi": "town"}), KeyError, "did you mean 'city'"),
        (lambda t: t.rename({"n": "city"}), ValueError, "two results are named 'city'"),
    ],
)
def test_a_mistake_is_refused_at_the_call(table, call, builtin, match):
    with refused(builtin, match):
        call(table)


def test_an_empty_list_of_names_changes_nothing():
    table = ge.table({"n": [1, None]}, device="cpu")
    for query in table.drop([]), table.drop(), table.rename({}), table.drop_nulls([]):
        assert query.to_arrow() == table.to_arrow()


def test_unique_says_when_a_table_is_too_wide():
    with refused(ValueError, "at most 64 columns, not all 65: name those"):
        ge.table({f"c{i}": [1] for i in range(65)}, device="cpu").unique()
