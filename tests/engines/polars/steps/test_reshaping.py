"""Row indices, unpivots, value counts, the ends of groups, and selects that drop or order rows."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan
from tests.engines.polars.expressions.test_host_calls import drawn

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
    lambda f: f.select(s.value_counts(sort=True)),
    lambda f: f.select(x.value_counts(sort=True, name="n")).unnest("x").head(3),
    lambda f: f.select((i % 3).value_counts(sort=True, normalize=True)).unnest("i"),
    lambda f: f.select(i.value_counts()).unnest("i").sort(i),
    lambda f: f.group_by(s, maintain_order=True).head(2),
    lambda f: f.sort(x, row).group_by(s, k=i % 2, maintain_order=True).tail(3).filter(i > 0),
    lambda f: f.group_by(i).head(1).sort(row).select(row),
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("query", [*IN_ORDER, lambda f: f.select(s.unique())])
def test_the_step_stays_here(query, seed):
    own, engine = drawn(seed=seed), Engine(strict=True)
    frame = query(scan(ge.table(own, device="cpu")))
    assert engine.explain(frame).startswith("cpu runs the whole query")
    found, expected = frame.collect(engine=engine), query(own.lazy()).collect(engine="in-memory")
    assert_frame_equal(found, expected, check_row_order=query in IN_ORDER)
    assert_frame_equal(frame.collect(engine=engine), found)  # From the remembered plan.


@pytest.mark.parametrize(
    "query",
    [
        lambda f: f.select(row.filter(i > 1).filter(row.filter(i > 1) > 5)),
        lambda f: f.select(i.sort().filter(row > 9)),
        lambda f: f.select(i.max().unique()),
        lambda f: f.select(i.unique(maintain_order=True) + 1, top=i.max()),
        lambda f: f.with_columns(i.sort()),
        lambda f: f.select(i.head(2) + 1),
        lambda f: f.select(i.tail(3).sum()),
        lambda f: f.group_by(s, maintain_order=True).head(0),
        lambda f: f.group_by(x, maintain_order=True).head(2),
        lambda f: f.group_by(s, maintain_order=True).agg(i.slice(1, 2)).explode("i"),
        lambda f: f.group_by(s, maintain_order=True).agg(i.head(2), x.head(2)).explode("i"),
        lambda f: f.select(i.value_counts(sort=True)).select(i.struct["count"] + 1),
        lambda f: f.select(i.value_counts(sort=True)).unnest("i", separator="_"),
        lambda f: pl.concat([f.select(i.value_counts(sort=True))] * 2),
        lambda f: f.select(pl.struct(i, s)).unnest("i"),
    ],
)
def test_other_lengths_and_orders_are_left_to_polars(query):
    own = drawn()
    found = query(scan(ge.table(own, device="cpu"))).collect(engine=Engine())
    # Polars' streaming engine puts equal counts in another order now and then.
    assert_frame_equal(found, query(own.lazy()).collect(engine="in-memory"))
