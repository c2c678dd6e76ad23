"""Joins at their edges: other sources, validation, sizes, and rows that Polars reads too."""

import threading

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.common import range_joins
from gpu_encodings.engines.polars import Engine, scan
from gpu_encodings.engines.polars.running import dividing
from tests.errors import refused

STRICT = Engine(strict=True)
OWN = pl.DataFrame({"k": [1, 2, 2, None, 5], "v": [10, 20, 30, 40, 50]})
NAMES = pl.LazyFrame({"k": [2, 5, 7], "name": ["two", "five", "seven"], "unused": [[1], [], None]})
k, v = pl.col("k"), pl.col("v")


@pytest.fixture(scope="module")
def frame():
    return scan(ge.table(OWN, device="cpu"))


def assert_same_rows(query, frame, engine=STRICT):
    expected = query(OWN.lazy()).collect()
    assert_frame_equal(query(frame).collect(engine=engine), expected, check_row_order=False)


def test_a_small_frame_is_loaded_to_meet_a_table(frame):
    assert_same_rows(lambda f: f.join(NAMES.filter(k < 7), on="k").group_by("name").len(), frame)
    assert_same_rows(lambda f: pl.concat([f, OWN.lazy()]).group_by(k).agg(v.sum()), frame)


def test_a_large_frame_is_joined_by_polars(frame, monkeypatch):
    monkeypatch.setattr(dividing, "MOST_LOADED_ROWS", 2)
    assert_same_rows(lambda f: f.join(NAMES, on="k"), frame, Engine())
    with refused(NotImplementedError, "a join cannot be pushed down.*load it with ge.table"):
        frame.join(NAMES, on="k").collect(engine=STRICT)


@pytest.mark.parametrize("dtype", [pl.Object, pl.Int128], ids=str)
def test_a_frame_that_no_table_can_hold_is_joined_by_polars(frame, dtype):
    other = pl.DataFrame({"k": [5], "odd": pl.Series([3], dtype=dtype)}).lazy()
    assert frame.join(other, on="k").collect(engine=Engine()).rows() == [(5, 50, 3)]


def test_strict_allows_steps_that_polars_knows_to_have_no_rows(frame):
    assert_same_rows(lambda f: f.filter(False).group_by(k).agg(v.sum()).sort(k), frame)
    assert_same_rows(lambda f: f.join(f.head(0), on="k", how="left"), frame)


@pytest.mark.parametrize("validate", ["1:1", "1:m", "m:1"])
def test_validate_still_raises_after_the_same_join_without_it(frame, validate):
    assert frame.join(frame, on="k").collect(engine=STRICT).height == 6
    with pytest.raises(pl.exceptions.ComputeError, match="validation"):
        frame.join(frame, on="k", validate=validate).collect(engine=Engine())


def test_a_function_that_cannot_be_pickled_leaves_the_join_to_polars(frame):
    lock = threading.Lock()

    def query(f):
        return f.join(f, on="k").map_batches(lambda rows: lock and rows)

    assert_same_rows(query, frame, Engine())
    assert "cannot be pickled" in STRICT.explain(query(frame))


@pytest.mark.parametrize("how", ["inner", "left", "right", "full"])
@pytest.mark.parametrize("order", ["left", "right"])
def test_one_side_keeps_its_order(frame, how, order):
    def query(f):
        other = f.sort(v, descending=True).select(k=k + 3 * (k % 2) + 1 - (k == 2), w=v)
        joined = f.join(other, on="k", how=how, maintain_order=order)
        return joined.select(v if order == "left" else "w")

    assert_frame_equal(query(frame).collect(engine=STRICT), query(OWN.lazy()).collect())


def test_an_enum_that_is_cast_joins_and_sorts_as_strings():
    sizes = pl.DataFrame({"size": ["small", None, "large"]}, {"size": pl.Enum(["small", "large"])})
    prices = pl.LazyFrame({"size": ["large", "small", "tiny"], "price": [9, 4, 1]})
    named = scan(ge.table(sizes, device="cpu")).cast(pl.String)
    query = named.join(prices, on="size", how="left").sort("size")
    assert query.collect(engine=STRICT).rows() == [(None, None), ("large", 9), ("small", 4)]


def test_an_inequality_of_two_large_sides_is_left_to_polars(frame, monkeypatch):
    monkeypatch.setattr(range_joins, "_FEW_ROWS", 4)
    monkeypatch.setattr(range_joins, "_MOST_PAIRS", 4)
    assert "too many pairs" in STRICT.explain(frame.join_where(frame, v < pl.col("v_right")))
    assert_same_rows(lambda f: f.join_where(f.head(4), v < pl.col("v_right")), frame)


def test_a_count_that_polars_cannot_hold_is_refused(gpu):
    same = scan(ge.table({"k": [7] * 100_000}))
    with refused(ValueError, "reaches 10000000000, which Polars cannot hold as UInt32"):
        same.join(same, on="k").select(pl.len()).collect(engine=STRICT)


def test_tables_on_two_devices_are_joined_by_polars(gpu, frame):
    query = frame.join(scan(ge.table(OWN)), on="k")
    assert query.collect(engine=Engine()).height == 6
    assert "use to_device" in STRICT.explain(query)


def test_rows_that_polars_reads_too_are_computed_once(frame, monkeypatch):
    def query(f):
        some = f.group_by(k).agg(v.sum()).cache()
        return pl.concat([some.filter(v > 10), some.with_columns(v.reverse() * 0)])

    plans, collect = [], ge.Query.collect
    monkeypatch.setattr(ge.Query, "collect", lambda q: plans.append(repr(q)) or collect(q))
    assert_same_rows(query, frame, Engine())
    assert ["group by" in plan for plan in plans] == [True]
