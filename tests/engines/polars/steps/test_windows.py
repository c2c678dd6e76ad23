"""Polars' windows, quantiles and covariances are taken over, and give Polars' own answers."""

from contextlib import suppress

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan
from gpu_encodings.plan.windows import INTERPOLATIONS
from tests.execution.windows.rows import generated

STRICT = Engine(strict=True)
OWN = pl.from_arrow(generated(400)).with_columns(
    byte=(pl.col("i") % 256).cast(pl.UInt8),
    large=pl.col("i").cast(pl.Int32) * 2_000_000,
    time=pl.col("day").cast(pl.Datetime("ms")) + pl.duration(minutes="i", time_unit="ms"),
    single=pl.col("f").cast(pl.Float32),
    level=pl.col("k").replace_strict(range(4), list("badc")).cast(pl.Enum(list("badc"))),
    kind=pl.col("name").cast(pl.Categorical),
)
COLUMNS = ["i", "f", "odd", "d", "day", "name", "b", "byte", "large", "single", "level", "kind"]
NUMBERS = ["i", "f", "odd", "byte", "large"]
row, i, f = pl.col("row"), pl.col("i"), pl.col("f")

# Each with the columns on which it must be taken over. On others it may be left to Polars.
ALONG = {
    "rank": (lambda x: x.rank(), COLUMNS),
    "dense rank": (lambda x: x.rank("dense", descending=True), COLUMNS),
    "ordinal rank": (lambda x: x.rank("ordinal", descending=True), COLUMNS),
    "shift": (lambda x: x.shift(-2), COLUMNS),
    "shift and fill": (lambda x: x.shift(3, fill_value=1), NUMBERS),
    "diff": (lambda x: x.diff(), [*NUMBERS, "d", "single", "day"]),
    "pct_change": (lambda x: x.pct_change(2), NUMBERS),
    "cum_sum": (lambda x: x.cum_sum(), [*NUMBERS, "d", "b"]),
    "cum_min": (lambda x: x.cum_min(), [*NUMBERS, "d", "day"]),
    "cum_max": (lambda x: x.cum_max(reverse=True), [*NUMBERS, "d", "day"]),
    "cum_count": (lambda x: x.cum_count(), COLUMNS),
    "forward_fill": (lambda x: x.forward_fill(), COLUMNS),
    "backward_fill": (lambda x: x.backward_fill(1), COLUMNS),
    "rolling_sum": (lambda x: x.rolling_sum(2, min_samples=0), NUMBERS),
    "rolling_mean": (lambda x: x.rolling_mean(4, center=True, min_samples=2), NUMBERS),
    "rolling_min": (lambda x: x.rolling_min(3), NUMBERS),
    "rolling_max": (lambda x: x.rolling_max(5, min_samples=1), NUMBERS),
    "rolling_var": (lambda x: x.rolling_var(9, min_samples=1), ["i", "f", "odd"]),
    "rolling_std": (lambda x: x.rolling_std(3, min_samples=1, ddof=0), ["i", "f", "odd"]),
    "by a count": (lambda x: x.rolling_sum_by("o", "3i", closed="left"), NUMBERS),
    "by days": (lambda x: x.rolling_mean_by("day", "1w", min_samples=2), NUMBERS),
    "by months": (lambda x: x.rolling_min_by("day", "1mo", closed="both"), NUMBERS),
    "by hours": (lambda x: x.rolling_max_by("time", "49h", closed="none"), NUMBERS),
    "is_unique": (lambda x: x.is_unique(), COLUMNS),
    "is_duplicated": (lambda x: x.is_duplicated(), COLUMNS),
    "is_first_distinct": (lambda x: x.is_first_distinct(), COLUMNS),
    "is_last_distinct": (lambda x: x.is_last_distinct(), COLUMNS),
}
AGGREGATES = {
    "median": (lambda x: x.median(), [*NUMBERS, "d", "b", "single"]),
    **{
        method: (lambda x, method=method: x.quantile(0.3, method), [*NUMBERS, "d"])
        for method in INTERPOLATIONS
    },
    "var of all": (lambda x: x.var(ddof=0), ["i", "f", "odd", "byte"]),
    "first": (lambda x: x.first(), COLUMNS),
    "last value": (lambda x: x.last(ignore_nulls=True), COLUMNS),
    "last that passes": (lambda x: x.filter(i > 0).last(), COLUMNS),
    "min_by": (lambda x: x.min_by(f), COLUMNS),
    "max_by": (lambda x: x.max_by(f + pl.col("odd") * 0), COLUMNS),
    "corr": (lambda x: pl.corr(x, f), ["i", "f", "odd", "byte"]),
    "cov": (lambda x: pl.cov(x, i, ddof=0), ["i", "f", "odd", "byte"]),
    "of a window": (lambda x: x.shift().count(), COLUMNS),
    "of an aggregate": (lambda x: (x - x.mean()).abs().median(), ["i", "f"]),
}


@pytest.fixture(scope="module")
def frame():
    return scan(ge.table(OWN, device="cpu"))


def check(frame, query, is_strict=True):
    try:
        # What ours leaves goes to the in-memory engine, which may round unlike the default one.
        expected = query(OWN.lazy()).collect(engine="auto" if is_strict else "in-memory")
    except pl.exceptions.PanicException:
        assert not is_strict
        return
    except pl.exceptions.PolarsError:
        assert not is_strict
        with suppress(pl.exceptions.PolarsError):  # It may not even plan.
            assert "Polars runs" in STRICT.explain(query(frame))
        return
    found = query(frame).collect(engine=STRICT if is_strict else Engine())
    assert_frame_equal(found, expected, rel_tol=1e-9, abs_tol=1e-9)


@pytest.mark.parametrize("name", ALONG)
def test_functions_along_rows(frame, name):
    function, taken = ALONG[name]
    for each in COLUMNS:
        result = function(pl.col(each))
        check(frame, lambda x, r=result: x.select(r, over=r.over("k")), each in taken)


@pytest.mark.parametrize("name", AGGREGATES)
def test_aggregates(frame, name):
    function, taken = AGGREGATES[name]
    for each in COLUMNS:
        result = function(pl.col(each)).alias("result")
        check(frame, lambda x, r=result: x.group_by("o").agg(r).sort("o"), each in taken)
    result = function(pl.col(taken[0]))
    check(frame, lambda x: x.select(result))
    check(frame, lambda x: x.select(row, result, over=result.over("k")))


@pytest.mark.parametrize("end", [pl.Expr.first, pl.Expr.last])
def test_the_first_or_last_value_of_an_expression(frame, end):
    values = i + f, i.fill_null(7), i.is_null(), i - i.mean(), i.shift() * 2
    values += pl.col("name").str.to_uppercase(), pl.when(i > 0).then(f).otherwise(-1)
    results = [end(value).alias(str(n)) for n, value in enumerate(values)]
    check(frame, lambda x: x.group_by("o").agg(results).sort("o"))
    check(frame, lambda x: x.select(each.over("k", order_by=-row) for each in results[:3]))
    # Without rows each is null, although some make a value of a null.
    check(frame, lambda x: x.filter(row < 0).select(results))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("nulls_last", [False, True])
@pytest.mark.parametrize("order_by", ["o", ["name", "odd"]], ids=str)
def test_the_order_of_a_window(frame, order_by, descending, nulls_last):
    order = {"order_by": order_by, "descending": descending, "nulls_last": nulls_last}
    functions = row.shift(), i.cum_sum(), row.first(), i.max(), pl.int_range(pl.len())
    functions += (pl.col("b").rank("ordinal"),)
    results = [each.over("k", **order).alias(str(n)) for n, each in enumerate(functions)]
    # Without partitions, Polars' own sort is not stable.
    whole = row.shift().over(**order | {"order_by": [pl.col(order_by), row]})
    check(frame, lambda x: x.select(*results, whole=whole))


QUERIES = {
    "top of each": lambda x: x.filter(f.rank("ordinal", descending=True).over("k") <= 2),
    "after a sort": lambda x: x.sort("f", "row").with_columns(i.cum_sum()).select("row", "i"),
    "after a join": lambda x: x.join(x.select("row", j=i), on="row", maintain_order="left").select(
        pl.col("j").shift(), last=i.last()
    ),
    "used twice": lambda x: x.select(a=i.cum_sum() + 1, b=i.cum_sum() * 2, c=i.cum_sum().over("k")),
    "sessions": lambda x: x.group_by((i.diff() > 900).cum_sum().alias("s")).len().sort("s"),
    "gaps": lambda x: x.select(pl.col("time").diff().over("k").diff(-2)),
    "sorted by a rank": lambda x: x.sort(f.rank().over("k"), "row").head(20),
    "filtered by its key": lambda x: x.select(
        "k", n=pl.int_range(pl.len()), is_first=pl.col("k").is_first_distinct()
    ).filter(pl.col("k") == 2),
    "row numbers": lambda x: x.filter(i > 0).select(pl.int_range(pl.len())),
    "first of sorted": lambda x: x.sort("f", "row").group_by("k").agg(row.first()).sort("k"),
    "no rows": lambda x: x.filter(row < 0).select(i.median(), f.first(), n=row.cum_sum().sum()),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_windows_among_other_steps(frame, query):
    check(frame, query)


@pytest.mark.parametrize(
    "result",
    [
        i.sum().cum_sum(),
        i.sum().sum().over("k"),
        pl.lit(1).cum_sum().over("k"),
        i.shift(pl.len() // 100),
        i.filter(i > 0).cum_sum().sum(),
        i.quantile(f.abs().max() / 1000),
        f.rolling_sum(2, weights=[1.0, 2.0]).is_null().any(),
        i.fill_null(strategy="mean"),
        i.shift().over("k", mapping_strategy="join").list.len(),
    ],
    ids=str,
)
def test_what_has_another_meaning_is_left_to_polars(frame, result):
    check(frame, lambda x: x.drop_nulls("f").select(result), is_strict=False)
    assert "Polars runs" in STRICT.explain(frame.select(result))
