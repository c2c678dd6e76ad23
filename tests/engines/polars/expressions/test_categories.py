"""A Categorical or an Enum that a query computes keeps its type and order in later steps."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan

LEVEL = pl.Enum(["low", "mid", "high"])
# Categories of their own, so that Polars numbers them in this order and not the alphabet's.
FRUIT = pl.Categorical(pl.Categories("computed fruit"))
OWN = pl.DataFrame(
    {
        "row": range(5),
        "a": pl.Series(["pear", "fig", None, "apple", None], dtype=FRUIT),
        "b": pl.Series(["fig", "pear", "plum", None, None], dtype=FRUIT),
        "level": pl.Series(["high", "low", None, "mid", "low"], dtype=LEVEL),
    }
)
row, a, b, level, z = map(pl.col, ["row", "a", "b", "level", "z"])
low, high = (pl.lit(name, LEVEL) for name in ("low", "high"))


def check(query, is_strict):
    found = query(scan(ge.table(OWN, device="cpu"))).collect(engine=Engine(strict=is_strict))
    assert_frame_equal(found, query(OWN.lazy()).collect(engine="in-memory"))


@pytest.mark.parametrize(
    "value",
    [pl.when(row > 1).then(a).otherwise(b), a.fill_null(b), a.shift(), pl.lit("fig", FRUIT)],
    ids=["when", "fill_null", "shift", "literal"],
)
@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.sort("z", "row"),
        lambda x: x.join(x.select(z=b, other=row), on="z").sort("row", "other"),
        lambda x: x.select(z.value_counts(sort=True)).unnest("z"),
        lambda x: x.select(z.shift(), most=z.max()),
    ],
    ids=["sort", "join", "value_counts", "windows"],
)
def test_a_computed_categorical_stays_one(value, step):
    check(lambda x: step(x.with_columns(z=value)), is_strict=True)


@pytest.mark.parametrize("extreme", [pl.min_horizontal, pl.max_horizontal])
def test_extremes_across_categoricals_are_polars_own(extreme):
    check(lambda x: x.select(z=extreme(a, b)), is_strict=False)


@pytest.mark.parametrize(
    "test", [level > low, high > level, level.is_between(low, high), level.ne_missing(low)], ids=str
)
def test_an_enum_is_compared_with_its_literals_on_the_device(test):
    check(lambda x: x.filter(test).select(row.sum()), is_strict=True)


@pytest.mark.parametrize(
    "query",
    [
        lambda x: pl.concat([x.with_columns(z=each) for each in (high, low)]).sort("z", "row"),
        lambda x: x.with_columns(z=high).select(row, z > "low"),
        lambda x: x.with_columns(z=high).select(z.value_counts()),
        lambda x: x.select(row, z=high > low, between=high.is_between(low, level)),
    ],
    ids=["sort", "comparison", "value_counts", "literals"],
)
def test_a_literal_of_an_enum_keeps_the_enums_order(query):
    check(query, is_strict=False)
