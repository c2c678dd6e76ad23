"""The window functions of an expression give what Polars' functions of the same names do."""

from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.execution.scans import batching
from gpu_encodings.execution.windows import arrangement, leaders
from tests.errors import refused
from tests.execution.windows.rows import assert_alike, generated

pl = pytest.importorskip("polars")
ROWS = generated(700)
# Each takes either library's `col`.
FUNCTIONS = {
    **{
        f"rank {method}": lambda c, method=method: c("o").rank(method)
        for method in ("average", "min", "max", "dense", "ordinal")
    },
    "rank of text": lambda c: c("name").rank("min", descending=True),
    "rank of NaN": lambda c: c("odd").rank("dense", descending=True),
    "shift": lambda c: c("name").shift(),
    "shift back": lambda c: c("i").shift(-2, fill_value=5),
    "diff": lambda c: c("i").diff(2),
    "cum_sum": lambda c: c("i").cum_sum(),
    "cum_sum of decimals": lambda c: c("d").cum_sum(reverse=True),
    "cum_max": lambda c: c("day").cum_max(),
    "cum_count": lambda c: c("name").cum_count(),
    "forward_fill": lambda c: c("name").forward_fill(),
    "backward_fill": lambda c: c("f").backward_fill(),
    "rolling_sum": lambda c: c("i").rolling_sum(3),
    "rolling_mean": lambda c: c("f").rolling_mean(4, min_samples=2, center=True),
    "rolling_min": lambda c: c("f").rolling_min(5, min_samples=1, center=True),
    "rolling_max": lambda c: c("i").rolling_max(100, min_samples=1),
    "rolling_std": lambda c: c("f").rolling_std(6, min_samples=3),
    "pct_change": lambda c: c("f").pct_change(),
    **{
        f"closed {closed}": lambda c, closed=closed: c("i").rolling_mean_by(
            "o", "3i", closed=closed
        )
        for closed in ("left", "right", "both", "none")
    },
    "by days": lambda c: c("f").rolling_sum_by("day", timedelta(days=7), min_samples=3),
    "by hours": lambda c: c("f").rolling_std_by("day", "36h"),
    "by a month": lambda c: c("i").rolling_max_by("day", "1mo"),
    "nested": lambda c: (c("i") - c("i").shift()).cum_sum().rank("min"),
}
AGGREGATES = {
    "share": lambda c: c("f") / c("i").sum(),
    "median": lambda c: c("f").median(),
    "first": lambda c: c("name").first(),
    "last": lambda c: c("i").last(),
    "of a window": lambda c: c("i").diff().max(),
    "within a window": lambda c: (c("f") - c("f").mean()).cum_max(),
}


def check(table, function, rows=ROWS):
    expected = pl.from_arrow(rows).with_columns(result=function(pl.col))["result"]
    query = table.with_columns(result=function(col))
    actual = query.to_arrow()
    assert actual["row"] == rows["row"]
    assert actual.schema == query.schema
    assert_alike(actual["result"].to_pylist(), expected.to_list())
    return actual


@pytest.fixture(scope="module")
def table():
    return ge.table(ROWS, device="cpu")


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_over_the_whole_table(table, function):
    check(table, function)


@pytest.mark.parametrize("name", FUNCTIONS | AGGREGATES)
def test_over_partitions(table, name):
    function = (FUNCTIONS | AGGREGATES)[name]
    check(table, lambda c: function(c).over("k", c("o") > 0))
    check(table, lambda c: function(c).over("b", order_by=-c("row")))


@pytest.mark.host_subset("encoding", one_in=4)
@pytest.mark.parametrize("encoding", [ge.Dictionary, ge.RunEnd, ge.Plain, ge.Zstd])
def test_encoded_partitions_and_slices(device, small_partitions, encoding):
    rows = generated(5000)
    table = ge.table(rows, dict.fromkeys(["k", "name", "i"], encoding), device).slice(1100, 3500)
    rows = rows.slice(1100, 3500)
    check(table, lambda c: c("i").cum_sum(), rows)
    check(
        table, lambda c: c("name").shift().over("k", order_by=c("row") % 7 * 9999 + c("row")), rows
    )
    check(table, lambda c: c("i").max().over("name"), rows)


def test_in_filters_sorts_and_groups(table):
    frame = pl.from_arrow(ROWS)
    for query in (
        lambda t, c: t.filter(c("o") > 0, c("i") > c("i").mean().over("k")),
        lambda t, c: t.with_columns(n=c("i").cum_sum().over("k")).filter(c("k") == 1, c("o") > 0),
        lambda t, c: t.sort(c("row").rank(descending=True).over("k"), "row").head(9),
        lambda t, c: t.group_by("o").agg(m=c("i").diff().max()).filter(c("o") > 0).sort("o"),
        lambda t, c: t.group_by(n=c("row").rank("min").over("k") // 50).len().sort("n"),
    ):
        expected = query(frame, pl.col).select(pl.exclude("odd")).to_dicts()
        assert query(table, col).to_arrow().select(list(expected[0])).to_pylist() == expected


def test_categories_keep_their_order():
    levels = pl.Enum(["low", "mid", "high"])
    frame = pl.DataFrame({"v": pl.Series(["mid", None, "high", "low"], dtype=levels)})
    v = col("v")
    query = ge.table(frame, device="cpu").select(r=v.rank("min"), m=v.cum_max(), s=v.shift())
    assert query.to_arrow().to_pydict() == {
        "r": [2, None, 3, 1],
        "m": ["mid", None, "high", "high"],
        "s": [None, "mid", None, "high"],
    }


def test_calls_with_the_same_keys_share_a_sort(table):
    i = col("i")
    query = table.select(*(each.over("k") for each in (i.cum_sum(), i.shift(), i.rolling_max(3))))
    assert query.explain().count("window ") == 1
    assert "for each k" in query.explain()


def test_keys_that_never_fall_are_not_sorted(device, monkeypatch):
    monkeypatch.delattr(arrangement.stage_runner, "order_by")
    rows = ROWS.append_column("week", [[row // 7 for row in range(len(ROWS))]]).slice(3)
    table = ge.table(rows, device=device).slice(2)
    check(table, lambda c: c("i").cum_sum().over("week", order_by="row"), rows.slice(2))


@pytest.mark.parametrize(("kind", "least"), [(pa.uint64(), 0), (pa.int64(), -(2**63))])
@pytest.mark.host_subset("kind", one_in=2)
def test_a_range_may_start_below_the_type_of_its_key(device, kind, least):
    keys = pa.array([least + 5, least, None, least + 1], kind)
    rows = ge.table({"key": keys, "x": [1, 10, 100, 1000]}, device=device)
    sums = rows.select(col("x").rolling_sum_by("key", 5)).to_arrow()
    assert sums[0].to_pylist() == [1001, 10, None, 1010]


def test_a_window_may_read_no_column(table):
    counts = table.filter(col("row") < 3).select(n=ge.len().over(), r=ge.lit(1).cum_sum())
    assert counts.to_arrow().to_pydict() == {"n": [3, 3, 3], "r": [1, 2, 3]}


def test_a_call_that_nothing_reads_is_not_computed(table):
    assert "window" not in table.with_columns(r=col("i").rank()).select("i").explain()


TOP = {
    "ordinal": lambda c: c("f").rank("ordinal", descending=True).over("k") <= 2,
    "ties": lambda c: c("i").rank("min").over("k", "b") < 4,
    "first": lambda c: c("name").rank("ordinal").over("k") == 1,
    "dense": lambda c: c("i").rank("dense").over("k").between(2, 3) if c is col else
    c("i").rank("dense").over("k").is_between(2, 3),
    "average": lambda c: c("f").rank() <= 5,
}  # fmt: skip


@pytest.mark.host_subset("name", one_in=5)
@pytest.mark.parametrize("name", TOP)
@pytest.mark.usefixtures("unrehearsed")
def test_top_ranks_sort_few_rows(device, monkeypatch, name):
    monkeypatch.setattr(leaders, "LEAST_ROWS", 1)
    sorted_rows, order_by = [], arrangement.stage_runner.order_by

    def noting(words, backend):
        sorted_rows.append(words[0][0].length)
        return order_by(words, backend)

    monkeypatch.setattr(arrangement.stage_runner, "order_by", noting)
    rows = generated(3000)
    query = ge.table(rows, device=device).filter(TOP[name](col))
    expected = pl.from_arrow(rows).filter(TOP[name](pl.col))["row"].to_list()
    assert query.to_arrow()["row"].to_pylist() == expected
    assert 0 < max(sorted_rows) < len(rows) // 5
    assert "top ranks" in query.explain()


def test_top_ranks_of_partitions_with_few_values(monkeypatch):
    monkeypatch.setattr(leaders, "LEAST_ROWS", 1)
    table = ge.table(ROWS, device="cpu")
    for most in (0, 1, 2, 9):
        found = table.filter(col("odd").rank("min").over("o", "k") <= most).to_arrow()["row"]
        expected = pl.from_arrow(ROWS).filter(pl.col("odd").rank("min").over("o", "k") <= most)
        assert found.to_pylist() == expected["row"].to_list()


def test_over_files_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "batch_bytes", lambda _: 1)
    pq.write_table(ROWS, tmp_path / "rows.parquet", row_group_size=100)
    scan = ge.scan(tmp_path / "rows.parquet", device="cpu")
    assert "in 7 batches" in scan.select(col("i").cum_sum()).explain()
    check(scan, lambda c: c("i").cum_sum().over("k"))
    check(scan, lambda c: c("f").median().over("k"))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "method must be one of", lambda x: x.rank("best")),
        (TypeError, "descending must be", lambda x: x.rank(descending="yes")),
        (TypeError, "n must be an integer", lambda x: x.shift(1.5)),
        (ValueError, "window_size must be 1", lambda x: x.rolling_sum(0)),
        (TypeError, "window_size must be an", lambda x: x.rolling_sum("2d")),
        (ValueError, "min_samples must be from", lambda x: x.rolling_mean(2, min_samples=3)),
        (ValueError, "is not an interval", lambda x: x.rolling_sum_by("t", "a week")),
        (ValueError, "more than zero", lambda x: x.rolling_sum_by("t", "-1d")),
        (ValueError, "closed must be", lambda x: x.rolling_sum_by("t", 2, closed="open")),
        (ValueError, "over follows an aggregate", lambda x: (x + 1).over("k")),
        (TypeError, "over takes an expression", lambda x: x.sum().over(1)),
        (ValueError, "cannot be an aggregate", lambda x: x.sum().over(x.max())),
        (ValueError, "one for each", lambda x: x.shift().over(order_by="k", descending=[])),
        (ValueError, "from 0 to 1", lambda x: x.quantile(2)),
        (ValueError, "from 0 to 1", lambda x: x.quantile(float("nan"))),
        (TypeError, "from 0 to 1", lambda x: x.quantile("half")),
        (ValueError, "interpolation must be", lambda x: x.quantile(0.5, "cubic")),
        (TypeError, "min_by takes", lambda x: x.min_by(3)),
        (ValueError, "ddof must be", lambda x: ge.cov(x, x, ddof=2)),
    ],
)
def test_a_bad_argument_is_an_error_at_the_call(error, message, call):
    with refused(error, message):
        call(col("x"))


def test_a_wrong_column_is_named(table):
    with refused(KeyError, "no column 'missing'"):
        table.select(col("i").sum().over("missing"))
    with refused(TypeError, "string has no sum"):
        table.select(col("name").cum_sum()).to_arrow()
    with refused(ValueError, "aggregate inside a window function"):
        table.group_by("k").agg(col("i").sum().rank())
    levels = pa.DictionaryArray.from_arrays([0, 1], [30, 10], ordered=True)
    with refused(TypeError, "x has ordered categories"):
        ge.table({"x": levels}, device="cpu").select(col("x").rolling_sum_by("x", 5)).to_arrow()
    lists = ge.table(pa.table({"x": [[1], [2]], "i": [2, 1]}), device="cpu")
    assert lists.filter(col("i").rank() == 1).to_arrow()["x"].to_pylist() == [[2]]
    with refused(TypeError, "not computed on"):
        lists.select(col("x").shift()).to_arrow()
