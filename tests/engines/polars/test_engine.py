import math
from datetime import datetime
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan, source
from gpu_encodings.engines.polars.reading import terms
from tests import lineitem
from tests.engines.polars import queries
from tests.errors import refused
from tests.targets import HOST

OWN = pl.DataFrame(
    {
        "k": ["b", "a", None, "b", "c", "a"],
        "n": pl.Series([2**31 - 1, 1, 2, 5, None, -7], dtype=pl.Int32),
        "f": [math.nan, 1.0, None, 2.0, math.nan, 4.0],
        "d": [Decimal("0.05"), Decimal("0.50"), None, Decimal("0.07"), None, Decimal("-0.15")],
        "t": pl.Series([0, 1, 999, 1000, 1001, None]).cast(pl.Datetime("ns")),
    }
)
k, n, f, d, t = map(pl.col, OWN.columns)
STRICT = Engine(strict=True)


@pytest.fixture(scope="module")
def frame():
    return scan(ge.table(OWN, device="cpu"))


@pytest.fixture
def no_scans(monkeypatch):
    """Fails a query that has Polars read rows through the scan."""
    monkeypatch.setattr(source.Source, "__call__", lambda *_: pytest.fail("rows were scanned"))


@pytest.mark.usefixtures("no_scans")
@pytest.mark.parametrize("numbers", ["decimal", "float"])
@pytest.mark.parametrize("query", [queries.q1, queries.q6])
def test_tpch_is_taken_over_and_equals_polars(device, query, numbers):
    if device == HOST and numbers == "float":
        pytest.skip("kernels compile slowly for the host")
    own = pl.from_arrow(lineitem.small()[: 3000 if device == HOST else None])
    own = queries.with_floats(own) if numbers == "float" else own
    frame = query(scan(ge.table(own, device=device)))
    expected = query(own.lazy()).collect()
    assert_frame_equal(frame.collect(engine=STRICT), expected, rel_tol=1e-12, abs_tol=0)
    assert Engine().explain(frame).startswith(f"{device} runs the whole query")


TAKEN_OVER = {
    "sums wrap": lambda x: x.filter(n > 0).select(n.sum(), (n * n).sum().alias("squares")),
    "no rows": lambda x: x.filter(k == "z").select(pl.len(), n.sum(), f.sum(), d.sum(), k.min()),
    "groups in order": lambda x: x.group_by(k, maintain_order=True).agg(f.max(), n.n_unique()),
    "first groups": lambda x: x.slice(1).group_by(k, maintain_order=True).len().head(2),
    "only keys": lambda x: x.group_by(k).agg().sort(k),
    "a literal column": lambda x: x.with_columns(one=1).group_by("one").agg(s=pl.sum("one")),
    "a literal's sum": lambda x: x.with_columns(one=1).select(pl.sum("one")),
    "shared aggregates": lambda x: x.select(a=n.max() + n.min(), b=n.max() - n.min(), c=n.max()),
    "a whole frame's": lambda x: x.select("n", "f", "d").max(),
    "having": lambda x: x.group_by(k).len().filter(pl.col("len") > 1).select(k.max()),
    "a decimal as a float": lambda x: x.filter(d.is_between(0.05, 0.07)).head(1),
    "nanoseconds": lambda x: x.filter(t > datetime(1970, 1, 1)),
    "members": lambda x: x.filter(~k.is_in(pl.Series(["a", None]).implode())),
    "under a join": lambda x: x.group_by(k).agg(d.sum()).join(OWN.lazy(), on="k").sort(n),
    "used twice": lambda x: (y := x.filter(n > 0)).join(y.group_by(k).len(), on="k").sort(n),
    "grouped after a join": lambda x: (
        x.filter(n > 0).join(x.filter(f > 0), on="k").group_by(k).agg(n.sum()).sort(k)
    ),
    "in SQL": lambda x: x.sql("select k, sum(n) from self where f > 0 group by k order by k"),
    "SQL's nulls": lambda x: x.sql("select sum(n), count(distinct k) from self where k = 'c'"),
    "without nulls": lambda x: x.select(k.drop_nulls().n_unique(), n.drop_nulls().len()),
    "a window": lambda x: x.with_columns(n.max().over(k), m=(f - f.min()).over(k, n > 1)),
    "an aggregate in a filter": lambda x: x.filter(n > n.min()),
    "an aggregate beside rows": lambda x: x.select(k, n.max(), a=n - n.min(), b=n.min() + n),
    "a quotient of decimals": lambda x: x.select((d / d).sum(), x=d.sum() / d.max()),
    "stacked": lambda x: pl.concat([x.select(n.min()), x.filter(n < 5).select(n.max())]),
}


@pytest.mark.usefixtures("no_scans")
@pytest.mark.parametrize("query", TAKEN_OVER.values(), ids=TAKEN_OVER)
def test_is_taken_over(frame, query):
    assert_frame_equal(query(frame).collect(engine=STRICT), query(OWN.lazy()).collect())


@pytest.mark.usefixtures("small_partitions")
def test_groups_of_a_slice_keep_their_order(device):
    own = pl.DataFrame({"k": [row * row * 7919 % 101 for row in range(5000)]})
    query = scan(ge.table(own, device=device)).slice(1500).group_by(k, maintain_order=True).len()
    expected = own.slice(1500).group_by(k, maintain_order=True).len()
    assert_frame_equal(query.collect(engine=STRICT), expected)


DECLINED = {
    "median of Datetime": lambda x: x.select(t.median()),
    "product of Int32": lambda x: x.select(n.product()),
    "sum of Float32": lambda x: x.select(f.cast(pl.Float32).sum()),
    "ddof=1": lambda x: x.select(n.std(ddof=2)),
    "order by several keys": lambda x: x.select(n.sort_by(t, f, n).last()),
    "cum_prod of Int32": lambda x: x.with_columns(n.cum_prod().over(k)),
    "Rolling of Int32": lambda x: x.select(n.rolling_median(2)),
    "has validate": lambda x: x.join(x, on=t, validate="1:1", maintain_order="left"),
    "AsOf joins": lambda x: x.head(5).join_asof(x.head(5), on=t),
    "on List": lambda x: x.group_by(k, maintain_order=True).agg(n),
    "follows expressions for 'f'": lambda x: x.with_columns(f.reverse()).sort(f, n),
}


@pytest.mark.parametrize("reason", DECLINED)
def test_what_is_declined_is_explained_and_strict_refuses_it(frame, reason):
    query = DECLINED[reason](frame)
    assert_frame_equal(query.collect(engine=Engine()), DECLINED[reason](OWN.lazy()).collect())
    assert reason in STRICT.explain(query)
    with refused(NotImplementedError, f"cannot be pushed down.*{reason}"):
        query.collect(engine=STRICT)


def test_strict_refuses_work_on_other_sources_too():
    with refused(NotImplementedError, "a sort cannot be pushed down.*no table from scan"):
        OWN.lazy().sort(n).collect(engine=STRICT)


def test_strict_lets_polars_compute_expressions_of_the_final_rows(frame):
    def query(x):
        return x.group_by(k).agg(f.min()).sort(k).with_columns(f.sin(), k.str.to_uppercase())

    assert_frame_equal(query(frame).collect(engine=STRICT), query(OWN.lazy()).collect())
    assert "Polars runs expressions for 'f', 'k'" in STRICT.explain(query(frame))


def test_an_overflow_that_only_the_data_shows_is_left_to_polars_with_a_warning():
    own = pl.DataFrame({"f": [1e200, -1e200]})
    with pytest.warns(RuntimeWarning, match="left to Polars"):
        found = scan(ge.table(own, device="cpu")).select(f.var()).collect(engine=Engine())
    assert_frame_equal(found, own.select(f.var()))


def test_a_plan_that_polars_cannot_show_is_left_to_it_with_a_warning():
    days = scan(ge.table({"day": [datetime(2020, 1, 1).date()]}, device="cpu"))
    query = days.filter(pl.col("day") < pl.lit(10**8).cast(pl.Date)).select(pl.len())
    with pytest.warns(RuntimeWarning, match="cannot show this plan"):
        assert query.collect(engine=Engine()).item() == 1
    assert "cannot show this plan" in Engine().explain(query)


@pytest.mark.parametrize("unknown", ["release", "plan"])
def test_an_unknown_polars_warns_and_answers_through_the_scan(monkeypatch, unknown):
    if unknown == "release":
        monkeypatch.setattr(pl, "__version__", "9.0.0")
    else:
        monkeypatch.setattr(terms, "KNOWN", dict.fromkeys(terms.KNOWN, (0, 0)))
    monkeypatch.delattr(terms, "Reader")
    with pytest.warns(RuntimeWarning, match="knows the plans of Polars"):
        query = scan(ge.table(OWN, device="cpu")).filter(n < 5).select(n.sum())
    with pytest.warns(RuntimeWarning, match="knows the plans of Polars"):
        assert query.collect(engine=Engine()).item() == -4
    assert "knows the plans of Polars" in Engine().explain(query)
    with refused(NotImplementedError, "knows the plans of Polars"):
        query.collect(engine=STRICT)


def test_a_lazy_sink_reads_through_the_scan(frame, tmp_path):
    path = tmp_path / "rows.arrow"
    frame.filter(n < 5).sink_ipc(path, lazy=True).collect(engine=STRICT)
    assert_frame_equal(pl.read_ipc(path.read_bytes()), OWN.filter(n < 5))
    sink = frame.filter(d > 0.06).select(n.sum()).sink_ipc(path, lazy=True)
    sink.collect(engine=Engine())
    assert pl.read_ipc(path.read_bytes()).item() == 6
    with refused(NotImplementedError, "a lazy sink"):
        sink.collect(engine=STRICT)


@pytest.mark.usefixtures("no_scans")
def test_other_ways_to_run_are_taken_over_or_refused(frame, tmp_path):
    query = frame.select(n.min())
    assert pl.collect_all([query], engine=STRICT)[0].item() == -7
    assert query.collect(engine=STRICT, optimizations=pl.QueryOptFlags.none()).item() == -7
    query.sink_parquet(tmp_path / "least.parquet", engine=STRICT)
    assert pl.read_parquet(tmp_path / "least.parquet").item() == -7
    with refused(NotImplementedError, "in batches"):
        query.collect_batches(engine=STRICT)
