"""Every call of a window node, over every kind of extent, gives what DuckDB's window does."""

import math
import random

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col, lit
from gpu_encodings.plan.expressions import Expr
from gpu_encodings.plan.logical.nodes import Window
from gpu_encodings.plan.windows import WHOLE, Call, Extent, SortKey
from tests.errors import refused
from tests.execution.windows.rows import assert_alike, generated

RUNNING = Extent("range", None, 0)
duckdb = pytest.importorskip("duckdb")
UNFRAMED = {
    "rank()": Call("rank"),
    "dense_rank()": Call("dense_rank"),
    "percent_rank()": Call("percent_rank"),
    "cume_dist()": Call("cume_dist"),
}
# These tell peers apart, so they need an order without ties.
BY_PLACE = {
    "row_number()": Call("row_number"),
    "ntile(7)": Call("ntile", n=7),
    "ntile(9000000000)": Call("ntile", n=9 * 10**9),
    "lag(name)": Call("shift", (col("name"),), 1),
    "lag(f, 0)": Call("shift", (col("f"),), 0),
    "lead(i, 3, o)": Call("shift", (col("i"), col("o")), -3),
    "lag(i, 4000000000, 7)": Call("shift", (col("i"), lit(7)), 4 * 10**9),
}
AGGREGATES = {
    "count(*)": ge.len(),
    "count(name)": col("name").count(),
    "sum(i)": col("i").sum(),
    "sum(odd)": col("odd").sum(),
    "sum(d)": col("d").sum(),
    "sum(wide)": col("wide").sum(),
    "avg(f)": col("f").mean(),
    "avg(odd)": col("odd").mean(),
    "min(odd)": col("odd").min(),
    "max(name)": col("name").max(),
    "min(wide)": col("wide").min(),
    "max(day)": col("day").max(),
    "bool_and(b)": col("b").all(),
    "var_samp(f)": col("f").var(),
    "stddev_samp(d)": col("d").std(),
}
ENDS = {
    "first_value(name)": col("name").first(),
    "last_value(i)": col("i").last(),
    "last_value(f ignore nulls)": Expr("last", (col("f"), ~col("f").is_null())),
}


def windowed(table, partition_by, order_by, calls):
    node = Window(table._plan, tuple(map(col, partition_by)), tuple(order_by), calls)
    return table._query(node).to_arrow()


def bound(step, unbounded):
    if step is None:
        return f"unbounded {unbounded}"
    return f"{abs(step)} {'preceding' if step < 0 else 'following'}" if step else "current row"


def check(rows, device, partition_by, order_by, calls, frame=""):
    """`calls` are by their SQL."""
    keys = ", ".join(
        f"{key.expr} {'desc' * key.descending} nulls {'first' if key.nulls_first else 'last'}"
        for key in order_by
    )
    over = f"{'partition by ' * bool(partition_by)}{', '.join(partition_by)}"
    over += f"{' order by ' * bool(keys)}{keys} {frame}"
    listed = ", ".join(f"{text} over ({over})" for text in calls)
    expected = duckdb.connect().sql(f"select {listed} from rows order by row").to_arrow_table()
    actual = windowed(ge.table(rows, device=device), partition_by, order_by, calls)
    assert actual["row"] == rows["row"]
    for text, column in zip(calls, expected.columns, strict=True):
        assert_alike(actual[text].to_pylist(), column.to_pylist(), f"{text} over ({over})")


def framed(exprs, extent):
    return {text: Call("aggregate", (expr,), extent=extent) for text, expr in exprs.items()}


@pytest.mark.host_subset("length", one_in=4)
@pytest.mark.parametrize("length", [1500, 0, 1, 2])
def test_ranks_and_shifts(device, length):
    rows = generated(length)
    order = [SortKey(col("o"), descending=True, nulls_first=True)]
    check(rows, device, ["k"], order, UNFRAMED)
    check(rows, device, ["k"], [*order, SortKey(col("row"))], BY_PLACE)


@pytest.mark.host_subset("length", one_in=3)
@pytest.mark.parametrize("length", [1100, 0, 1])
def test_aggregates_over_sliding_rows(device, length):
    extent = Extent("rows", -40, 2)
    calls = framed(AGGREGATES | ENDS, extent)
    calls["nth_value(day, 3)"] = Call("nth", (col("day"),), 3, extent)
    order = [SortKey(col("o")), SortKey(col("row"))]
    frame = "rows between 40 preceding and 2 following"
    check(generated(length), device, ["k"], order, calls, frame)


@pytest.mark.parametrize("seed", range(40))
def test_generated_windows(seed):
    r = random.Random(seed)
    rows = generated(r.choice([3, 70, 400]), seed, nulls=r.choice([0, 0.2]))
    unit = r.choice(["rows", "groups", "range"])
    name = r.choice(["o", "odd", "d"] if unit == "range" else ["o", "odd", "name", "b", "wide"])
    key = SortKey(col(name), r.random() < 0.5, r.random() < 0.5)
    order = [key, SortKey(col("row"))] if unit == "rows" else [key]
    steps = sorted(r.choice([0, 0, 1, -1, 3, -3, 90, -90]) for _ in range(2))
    if steps[0] * steps[1] > 0 and r.random() < 0.3:
        steps.reverse()  # Every extent is then empty.
    steps = [None if r.random() < 0.2 else step for step in steps]
    frame = f"{unit} between {bound(steps[0], 'preceding')} and {bound(steps[1], 'following')}"
    if unit == "range":
        sign = -1 if key.descending else 1
        steps = [key.expr + sign * step if step else step for step in steps]
    calls = framed(AGGREGATES | (ENDS if unit == "rows" else {}), Extent(unit, *steps))
    calls = dict(r.sample(sorted(calls.items()), 6)) | UNFRAMED
    check(rows, "cpu", r.choice([[], ["k"], ["name", "b"], ["odd"]]), order, calls, frame)


@pytest.mark.parametrize("extent", [WHOLE, RUNNING], ids=["whole", "peers"])
@pytest.mark.parametrize("partition_by", [[], ["k", "name"]], ids=["all", "keys"])
def test_whole_partitions_take_any_aggregate(partition_by, extent):
    others = {"count(distinct o)": col("o").n_unique(), "median(f)": col("f").median()}
    check(generated(300), "cpu", partition_by, [], framed(AGGREGATES | others, extent))


def column_over(values, device, extent, aggregate="sum", order=None):
    columns = {"v": values, "o": range(len(values)) if order is None else order}
    table = ge.table(pa.table(columns), device=device)
    calls = framed({"result": getattr(col("v"), aggregate)()}, extent)
    return windowed(table, [], [SortKey(col("o"))], calls)["result"].to_pylist()


@pytest.mark.parametrize("reach", [2**31 - 1, 2**63 - 1, 10**40])
def test_an_offset_cannot_overflow(device, reach):
    assert column_over([1, 2, 3], device, Extent("rows", -reach, reach)) == [6, 6, 6]


def test_null_order_keys_are_peers_of_each_other_only(device):
    extent = Extent("range", col("o") - 1, col("o") + 1)
    sums = column_over([1, 10, 100, 1000], device, extent, order=[0, None, 1, None])
    assert sums == [101, 1010, 101, 1010]


def test_a_range_of_keys_that_fill_64_bits():
    order = [-(2**63) + 1, None, 2**63 - 2, 2**63 - 3]
    extent = Extent("range", col("o") - 1, col("o") + 1)
    assert column_over([1, 10, 100, 1000], "cpu", extent, order=order) == [1, 10, 1100, 1100]


def test_no_float_affects_a_sum_outside_its_extent(device):
    values = [1e300, 1.0, 2.0, math.nan, 3.0, 4.0, math.inf, 5.0, 6.0]
    expected = [1e300, 1e300, 3.0, math.nan, math.nan, 7.0, math.inf, math.inf, 11.0]
    assert_alike(column_over(values, device, Extent("rows", -1, 0)), expected)


def test_a_mean_survives_a_sum_that_overflows():
    assert column_over([1.5e308] * 2, "cpu", RUNNING, "mean") == [1.5e308] * 2


@pytest.mark.parametrize("base", [1e15, 17 * 10**17])
def test_a_sliding_variance_does_not_cancel(base):
    values = [base * 0, base, base + 1, base + 2, base + 2, base + 2]
    variances = column_over(values, "cpu", Extent("rows", -2, 0), "var")
    assert_alike(variances[3:], [1.0, 1 / 3, 0.0])


def test_a_sum_is_exact_or_raises():
    values = [2**62, 2**62 - 1, -(2**62), 2**62]
    assert column_over(values, "cpu", RUNNING) == [2**62, 2**63 - 1, 2**62 - 1, 2**63 - 1]
    with refused(OverflowError, r"sum\(v\) overflows int64"):
        column_over([2**62] * 2, "cpu", RUNNING)
