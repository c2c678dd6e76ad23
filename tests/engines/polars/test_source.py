import subprocess
import sys
from datetime import date, datetime, time
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan
from gpu_encodings.io.exchange import host
from tests.errors import refused
from tests.targets import HOST

OWN = pl.DataFrame({"n": range(3000), "s": ["ab", "b", None] * 1000, "unused": 1.5})
ENGINES = pytest.mark.parametrize("engine", ["in-memory", "streaming", Engine()], ids=str)


@pytest.fixture(scope="module")
def frame():
    return scan(ge.table(OWN, device="cpu"))


@pytest.fixture
def fetched(monkeypatch):
    """The shapes of the results that leave the device."""
    shapes, to_arrow = [], ge.Query.to_arrow

    def spy(query):
        result = to_arrow(query)
        shapes.append(result.shape)
        return result

    monkeypatch.setattr(ge.Query, "to_arrow", spy)
    return shapes


def test_only_the_columns_and_rows_asked_for_are_fetched(frame, fetched):
    assert frame.select("s").head(7).collect().equals(OWN.select("s").head(7))
    assert frame.filter(pl.col("n") >= 2990).select("n").collect().height == 10
    assert fetched == [(7, 1), (10, 1)]


def test_polars_applies_the_conjuncts_that_cannot_be_pushed(frame, fetched):
    predicate = (pl.col("n") < 30) & pl.col("s").str.contains("^a")
    assert frame.filter(predicate).select("n").collect()["n"].to_list() == list(range(0, 30, 3))
    assert fetched == [(30, 2)]


@ENGINES
def test_a_limit_beneath_a_filter_applies_first(frame, engine):
    assert frame.head(10).filter(pl.col("n") > 6).collect(engine=engine).equals(OWN[7:10])
    assert frame.filter(pl.col("n") > 6).head(10).collect(engine=engine).equals(OWN[7:17])


def test_rows_come_in_batches(device, fetched, monkeypatch):
    if device == HOST:
        pytest.skip("kernels compile slowly for the host")
    monkeypatch.setattr(host, "STREAM_ROWS", 1024)
    found = scan(ge.table(OWN[:, :1], device=device)).filter(pl.col("n") >= 1000).collect()
    assert found.equals(OWN[1000:, :1])
    assert fetched == [(24, 1), (1024, 1), (952, 1)]


@ENGINES
def test_a_predicate_past_the_planners_limits_is_left_to_polars(frame, engine):
    predicate = pl.any_horizontal(pl.col("n") * 2 == n for n in range(0, 3000, 3))
    assert frame.filter(predicate).collect(engine=engine).equals(OWN.filter(predicate))


@ENGINES
def test_python_functions_and_top_rows_work(frame, engine):
    is_chosen = pl.col("n").map_elements({1, 3, 5, 11}.__contains__, pl.Boolean)
    for query in (
        lambda f: f.filter(is_chosen & (pl.col("n") < 9)),
        lambda f: f.filter(pl.col("n") < 9).map_batches(lambda rows: rows.reverse()),
        lambda f: f.filter(pl.col("s") == "b").sort("n", descending=True).head(3),
        lambda f: f.filter((pl.col("n") > pl.col("n").mean()) & (pl.col("n") < 2000)),
        lambda f: f.filter(pl.col("n") > 9).select(pl.lit(1)),
        lambda f: f.filter(pl.col("n") > 9).with_row_index().tail(2),
        lambda f: f.filter(pl.col("n") > 9).select(pl.len()),
        lambda f: f.with_row_index().select("index"),
        lambda f: f.filter(pl.col("s").str.contains("^a")).with_row_index().select("index"),
        lambda f: f.filter(pl.col("n") > 9).with_row_index().select("index"),
        lambda f: f.filter(pl.lit(False)).select(pl.len()),
    ):
        assert_frame_equal(query(frame).collect(engine=engine), query(OWN.lazy()).collect())


@ENGINES
@pytest.mark.parametrize("rows", [0, 2])
def test_types_are_those_that_polars_gives_arrow(engine, rows):
    data = pa.table(
        {
            "n": [1, 2],
            "date64": pa.array([date(2020, 1, 1), None], pa.date64()),
            "seconds": pa.array([datetime(2020, 1, 1), None], pa.timestamp("s", "+01:00")),
            "time32": pa.array([time(1), None], pa.time32("s")),
            "duration": pa.array([1, None], pa.duration("s")),
            "half": pa.array([1.5, None], pa.float16()),
            "decimal64": pa.array([Decimal("1.5"), None], pa.decimal64(9, 1)),
            "fixed": pa.array([b"ab", None], pa.binary(2)),
            "view": pa.array(["a", None], pa.string_view()),
            "list": [[1], None],
            "struct": [{"a": 1}, None],
            "null": pa.nulls(2),
        }
    )[:rows]
    found = scan(ge.table(data, device="cpu")).filter(pl.col("n") < 2).collect(engine=engine)
    assert_frame_equal(found, pl.from_arrow(data)[:1])


@ENGINES
@pytest.mark.parametrize("name", ['a "b"', "it's", "数量", "", "*", "^a.*$", "0", "first", "a\nb"])
def test_any_name_works(engine, name):
    frame = scan(ge.table({name: [1, 2, 2, 3], "ab": [1, 2, 4, 8]}, device="cpu"))
    named = pl.first()
    assert frame.collect(engine=engine).to_dict(as_series=False)[name] == [1, 2, 2, 3]
    left = frame.filter((named > 1) & (named.cast(pl.String) != "3")).collect(engine=engine)
    assert (left.columns, left.rows()) == ([name, "ab"], [(2, 2), (2, 4)])
    totals = frame.filter(named > 1).group_by(named, maintain_order=True).agg(pl.sum("ab"))
    found = totals.collect(engine=engine)
    assert (found.columns, found.rows()) == ([name, "ab"], [(2, 6), (3, 8)])


def test_what_polars_cannot_scan_is_refused():
    with refused(TypeError, "not a DataFrame"):
        scan(OWN)
    with refused(ValueError, "several columns are 'a'"):
        scan(ge.table(pa.table([[1], [2]], ["a", "a"]), device="cpu"))
    with refused(TypeError, "column 'wide' of type decimal256"):
        scan(ge.table({"wide": pa.array([1], pa.decimal256(70))}, device="cpu"))


def test_polars_is_optional():
    program = """
import sys, gpu_encodings as ge
assert "polars" not in sys.modules
sys.modules["polars"] = None
try:
    import gpu_encodings.engines.polars
except ge.Error as error:
    print(isinstance(error, ImportError), error)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.startswith("True")
    assert "extra [polars]" in output


@ENGINES
@pytest.mark.parametrize("categories", [None, pl.Categories("fruit", physical=pl.UInt8)], ids=str)
def test_a_categorical_keeps_its_type(engine, categories):
    words = pl.Series(["pear", "fig", None, "fig", "apple"], dtype=pl.Categorical(categories))
    own, c = pl.DataFrame({"c": words, "n": range(5)}), pl.col("c")
    frame = scan(ge.table(own, device="cpu"))
    pushed = [
        lambda f: f.filter(c > "b"),
        lambda f: f.filter(c.is_in(["fig", "plum"]) | (c == "pear")).select(pl.sum("n")),
        lambda f: f.group_by("c", maintain_order=True).agg(pl.sum("n")),
        lambda f: f.select(c.max(), n=c.n_unique()),
    ]
    others = [
        lambda f: f.filter(c.cat.starts_with("f")).sort("c"),
        lambda f: f.filter(pl.col("n") > 0).select(c.fill_null("none"), text=c.cast(pl.String)),
    ]
    for query in [*pushed, *others]:
        assert_frame_equal(query(frame).collect(engine=engine), query(own.lazy()).collect())
    for query in pushed:
        query(frame).collect(engine=Engine(strict=True))


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64], ids=str)
@pytest.mark.parametrize("zeros", [[-0.0], [-0.0, 0.0], [0.0, -0.0]], ids=str)
def test_a_group_has_the_zero_of_its_first_row(dtype, zeros):
    own = pl.DataFrame({"x": pl.Series([1.5, *zeros, None, -2.0, float("nan")], dtype=dtype)})
    frame = scan(ge.table(own, device="cpu"))
    # Without `maintain_order`, the zero that Polars shows depends on which thread comes first.
    expected = own.group_by("x", maintain_order=True).len()
    for query, rows in (
        (frame.group_by("x", maintain_order=True).len(), expected),
        (frame.group_by("x").len().sort("x"), expected.sort("x")),
    ):
        assert repr(query.collect(engine=Engine(strict=True)).rows()) == repr(rows.rows())


@ENGINES
def test_filters_have_the_meaning_of_polars(engine):
    rows = {"x": [1, float("nan"), None, 5], "i": [1, 2, None, 9]}
    frame = scan(ge.table(rows, device="cpu"))
    for test in (pl.col("x") > 2, ~pl.col("i").is_in([1, 3, 4, 5, 6])):
        assert frame.filter(test).collect(engine=engine)["i"].to_list() == [2, 9]


def test_a_table_may_have_more_columns_than_a_select_takes():
    own = pl.DataFrame({f"c{i}": [1, 2] for i in range(2049)})
    frame = scan(ge.table(own, device="cpu"))
    for query in (lambda f: f.filter(pl.col("c0") > 1), lambda f: f.select(pl.all().sum())):
        assert query(frame).collect(engine=Engine()).equals(query(own))
