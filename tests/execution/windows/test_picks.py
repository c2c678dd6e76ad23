"""Quantiles, `min_by` and `first`, and covariances, grouped or not and beside other aggregates."""

import datetime
import math
import random
import statistics
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.execution import plan_runner
from gpu_encodings.execution.scans import batching
from gpu_encodings.execution.windows import groups
from gpu_encodings.plan.expressions import Expr
from gpu_encodings.plan.windows import INTERPOLATIONS, Quantile
from tests.errors import refused
from tests.execution.windows.rows import HARD, assert_alike, generated

duckdb, pl = pytest.importorskip("duckdb"), pytest.importorskip("polars")
ROWS = generated(1500)


def aggregates(library):
    c = library.col
    return {
        "median": c("f").median(),
        "total": c("row").sum(),
        "spread": c("i").quantile(0.75, "linear") - c("i").quantile(0.25, "linear") + c("o").max(),
        "first": c("name").first(),
        "last": c("day").last(),
        "least": c("name").min_by("f"),
        "most": c("d").max_by(c("row") % 1499),
        "corr": library.corr("f", "i"),
        "cov": library.cov("o", "i"),
    }


def check(table, keys, rows=ROWS):
    frame = pl.from_arrow(rows)
    if keys:
        expected = frame.group_by(keys).agg(**aggregates(pl)).sort(keys, nulls_last=True)
        query = table.group_by(keys).agg(**aggregates(ge)).sort(keys)
    else:
        expected, query = frame.select(**aggregates(pl)), table.agg(**aggregates(ge))
    actual = query.to_arrow()
    assert actual.schema == query.schema
    for name in expected.columns:
        assert_alike(actual[name].to_pylist(), expected[name].to_list(), name)


@pytest.mark.host_subset("keys", one_in=4)
@pytest.mark.parametrize("keys", [["k"], [], ["name", "b"], ["odd"]], ids=str)
def test_beside_other_aggregates(device, keys):
    check(ge.table(ROWS, device=device), keys)


def test_groups_of_strings_without_codes_are_numbered(monkeypatch):
    monkeypatch.setattr(groups, "LEAST_NUMBERED", 0)
    table = ge.table(ROWS, {"name": ge.Plain}, "cpu")
    check(table, ["b", "name"])
    sums = table.select(col("i").cum_sum().over("name")).to_arrow()[0].to_pylist()
    assert sums == pl.from_arrow(ROWS).select(pl.col("i").cum_sum().over("name"))["i"].to_list()


def test_errors_name_what_was_written():
    table = ge.table(ROWS, device="cpu")
    with refused(ValueError, r"i \+ median\(f\) uses a column outside an aggregate"):
        table.agg(col("i") + col("f").median()).to_arrow()
    with refused(ZeroDivisionError, r"sum\(i\) // "):
        table.agg(col("i").sum() // col("row").first()).to_arrow()


def test_after_a_filter_and_over_files(tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "batch_bytes", lambda _: 1)
    pq.write_table(ROWS, tmp_path / "rows.parquet", row_group_size=400)
    scan = ge.scan(tmp_path / "rows.parquet", device="cpu").filter(col("row") >= 300)
    check(scan, ["k"], ROWS.slice(300))
    assert "quantiles" in scan.agg(col("f").median()).explain()


@pytest.mark.host_subset("kept", one_in=2)
@pytest.mark.parametrize("kept", [["median"], list(aggregates(ge))], ids=len)
def test_no_rows_give_nulls(device, kept):
    none = ge.table(ROWS, device=device).filter(col("row") < 0)
    assert set(none.agg([aggregates(ge)[n] for n in kept]).to_arrow().to_pylist()[0].values()) == {
        None
    }
    assert len(none.group_by("k").agg(col("f").median()).to_arrow()) == 0


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_interpolations_are_those_of_polars(interpolation):
    def results(c):
        shares = 0, 0.1, 0.5, 0.77, 1
        return {f"{n} {q}": c(n).quantile(q, interpolation) for n in "if" for q in shares}

    actual = ge.table(ROWS, device="cpu").group_by("day").agg(**results(col)).sort("day").to_arrow()
    expected = pl.from_arrow(ROWS).group_by("day").agg(**results(pl.col))
    for name, column in expected.sort("day", nulls_last=True).to_dict().items():
        assert_alike(actual[name].to_pylist(), column.to_list(), name)


def one(values, expr, kind=None, device="cpu"):
    return ge.table({"x": pa.array(values, kind)}, device=device).agg(expr).to_arrow()[0][0].as_py()


def as_duckdb(q, method):
    return Expr("quantile", (col("x"),), Quantile(Decimal(q), method))


def test_a_quantile_keeps_its_scale(device):
    values, kind = list(map(Decimal, ["0.25", "1.50", "1.75", "800.00"])), pa.decimal128(6, 2)
    assert one(values, as_duckdb("0.5", "disc"), kind, device) == Decimal("1.50")
    assert one(values, as_duckdb("0.5", "cont"), kind, device) == Decimal("1.62")
    assert one(values, col("x").median(), kind) == 1.625


def test_engines_differ_on_ties():
    assert one([10, 20], col("x").quantile(0.5, "nearest")) == 20
    assert one([10, 20], as_duckdb("0.5", "disc")) == 10


def test_nan_is_the_largest(device):
    assert one([3, math.nan, 1, math.nan, 8, None], col("x").median(), device=device) == 8


@pytest.mark.parametrize("method", ["linear", "midpoint"])
def test_a_median_of_extreme_floats(method):
    for values, expected in [
        ([-1.7e308, 1.7e308], 0.0),
        ([1.6e308, 1.6e308, 1.7e308, 1.7e308], 1.65e308),
        ([-math.inf, 1.0], -math.inf),
        ([math.inf, math.inf], math.inf),
    ]:
        assert_alike([one(values, col("x").quantile(0.5, method))], [expected])


def test_quantiles_of_times_and_text():
    days = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]
    assert one(days, col("x").median()) == datetime.datetime(2020, 1, 1, 12)
    assert one([2**62, 2**62 + 1, 0], col("x").quantile(1, "lower")) == 2**62 + 1
    assert one(["b", "c", "a"], col("x").quantile(0.5, "nearest")) == "b"
    with refused(TypeError, "median.x.: string cannot be interpolated"):
        one(["a"], col("x").median())


@pytest.mark.parametrize(
    "kind",
    [pa.float64(), pa.float32(), pa.int64(), pa.timestamp("us")]
    + [pa.decimal128(precision, 0) for precision in (4, 18, 38)],
    ids=str,
)
def test_quantiles_round_as_duckdb_does(kind):
    r = random.Random(1)
    most = 10 ** min(getattr(kind, "precision", 15), 30) - 1
    values = [r.randint(-most, most) // r.choice([1, most // 50]) for _ in range(900)]
    values = [value / 7 for value in values] if pa.types.is_floating(kind) else values
    rows = pa.table({"k": [r.randrange(100) for _ in values], "x": pa.array(values, kind)})
    cases = [(q, method) for q in ("0.5", "0.07", "0.7", "1") for method in ("cont", "disc")]
    listed = ", ".join(f"quantile_{method}(x, {q})" for q, method in cases)
    expected = duckdb.connect().sql(f"select k, {listed} from rows group by k order by k")
    query = ge.table(rows, device="cpu").group_by("k").agg([as_duckdb(*case) for case in cases])
    actual = query.sort("k").to_arrow()
    for case, *columns in zip(["k", *cases], actual, expected.to_arrow_table(), strict=True):
        assert columns[0] == columns[1], case


def test_ties_and_nulls_of_min_by(device):
    columns = {"k": [1, 1, 1, 2, 2, 3], "x": [5, 6, 7, None, 8, 9], "y": [None, 2, 2, 0, 1, None]}
    query = ge.table(columns, device=device).group_by("k").agg(x=col("x").min_by("y")).sort("k")
    assert query.to_arrow()["x"].to_pylist() == [6, None, None]


@pytest.mark.parametrize(("x", "y"), HARD.values(), ids=HARD)
def test_covariances_have_nine_digits(x, y):
    pairs = [(Fraction(a), Fraction(b)) for a, b in zip(x, y, strict=True) if b is not None]
    xs, ys = zip(*pairs, strict=True)
    means = statistics.mean(xs), statistics.mean(ys)
    shared = sum((a - means[0]) * (b - means[1]) for a, b in pairs) / (len(pairs) - 1)
    squared = shared**2 / statistics.variance(xs) / statistics.variance(ys)
    expected = [float(shared), math.copysign(math.sqrt(squared), shared)]
    table = ge.table({"x": x, "y": y}, device="cpu")
    query = table.agg(ge.cov("x", "y"), ge.corr("x", "y"))
    assert list(query.to_arrow().to_pylist()[0].values()) == pytest.approx(
        expected, rel=1e-9, abs=0
    )


def test_integers_that_were_cast_need_no_second_pass(monkeypatch):
    monkeypatch.delattr(plan_runner, "made_precise")
    table = ge.table(
        {"k": [1, 1, 2, 2, 3], "x": [5, 5, 1, 2, 7], "y": [1, 2, 4, 3, 0]}, device="cpu"
    )
    x, y = (col(name).cast(pa.float64()) for name in "xy")
    found = table.group_by("k").agg(r=ge.corr(x, y), s=x.var()).sort("k").to_arrow().to_pydict()
    assert_alike(found["r"] + found["s"], [math.nan, -1.0, math.nan, 0.0, 0.5, None])


def test_a_constant_has_no_correlation():
    for constant in 0.1, 7:
        table = ge.table({"x": [constant] * 3, "y": [1.0, 2.0, 4.0]}, device="cpu")
        found = table.agg(ge.corr("x", "y"), ge.cov("x", "y"), ge.corr("y", -col("y"))).to_arrow()
        assert_alike(list(found.to_pylist()[0].values()), [math.nan, 0.0, -1.0])
