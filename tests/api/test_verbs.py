"""The spellings that a user of Polars expects of the verbs."""

import polars as pl
import pyarrow as pa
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
        (lambda t: t.drop("citi"), KeyError, "did you mean 'city'"),
        (lambda t: t.drop(col("n") + 1), TypeError, "names of columns"),
        (lambda t: t.rename({"citi": "town"}), KeyError, "did you mean 'city'"),
        (lambda t: t.rename({"n": "city"}), ValueError, "two results are named 'city'"),
    ],
)
def test_a_mistake_is_refused_at_the_call(table, call, builtin, match):
    with refused(builtin, match):
        call(table)
