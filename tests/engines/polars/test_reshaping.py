"""Row indices, unpivots, and selects that drop or order rows."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan
from tests.engines.polars.test_host_calls import drawn

s, x, i, row = map(pl.col, ["s", "x", "i", "row"])
IN_ORDER = [
    lambda f: f.with_row_index().filter(i > 1),
    lambda f: f.filter(i > 1).with_row_index("n", 7).sort(s, "n").head(9),
    lambda f: f.group_by(s, maintain_order=True).len().with_row_index(),
    lambda f: f.set_sorted("row").filter(i > 1),
    lambda f: f.unpivot(["i", "row"], index="s").filter(pl.col("value") > 2),
    lambda f: f.unpivot(["x", "i"], index=["row", "i"], variable_name="k", value_name="v"),
    lambda f: f.select(s.unique(maintain_order=True)),
    lambda f: f.select(x.unique(maintain_order=True).drop_nulls()),
    lambda f: f.select((i % 3).filter(row > 9).unique(maintain_order=True)),
    lambda f: f.select(row.filter(i > i.mean())),
    lambda f: f.select(s.unique().sort()),
    lambda f: f.select(i.sort(descending=True)),
    lambda f: f.select(i.sort(nulls_last=True)),
    lambda f: f.select(i.cum_sum().drop_nulls()),
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("query", [*IN_ORDER, lambda f: f.select(s.unique())])
def test_the_step_stays_here(query, seed):
    own, engine = drawn(seed=seed), Engine(strict=True)
    frame = query(scan(ge.table(own, device="cpu")))
    assert engine.explain(frame).startswith("cpu runs the whole query")
    found, expected = frame.collect(engine=engine), query(own.lazy()).collect(engine="in-memory")
    assert_frame_equal(found, expected, check_row_order=query in IN_ORDER)


@pytest.mark.parametrize(
    "query",
    [
        lambda f: f.select(row.filter(i > 1).filter(row.filter(i > 1) > 5)),
        lambda f: f.select(i.sort().filter(row > 9)),
        lambda f: f.select(i.max().unique()),
        lambda f: f.select(i.unique(maintain_order=True) + 1, top=i.max()),
        lambda f: f.with_columns(i.sort()),
    ],
)
def test_other_lengths_and_orders_are_left_to_polars(query):
    own = drawn()
    found = query(scan(ge.table(own, device="cpu"))).collect(engine=Engine())
    assert_frame_equal(found, query(own.lazy()).collect())
