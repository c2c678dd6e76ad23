"""Ordered dictionaries keep their order through every query."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.execution import ordering
from tests.errors import refused

LEVELS = ["low", "unused", "mid", "high"]
ROWS = ["mid", "high", None, "low", "high", "mid"]
OTHERS = ["high", "low", "low", None, "high", "low"]
a, b, text = col("a"), col("b"), col("text")


def ordered(rows, levels=LEVELS, kind=None, index="int8"):
    codes = pa.array([None if row is None else levels.index(row) for row in rows], index)
    return pa.DictionaryArray.from_arrays(codes, pa.array(levels, kind), ordered=True)


def assert_ordered(data, rows, levels=LEVELS):
    assert data.type.ordered
    assert data.to_pylist() == rows
    assert {tuple(chunk.dictionary.to_pylist()) for chunk in data.chunks} == {tuple(levels)}


@pytest.fixture(scope="module")
def table(device):
    columns = {"a": ordered(ROWS), "b": ordered(OTHERS, index="uint32"), "text": OTHERS}
    return ge.table(columns, device=device)


def computed(table, expr):
    return table.select(expr.alias("x")).to_arrow()["x"]


def test_extremes_follow_the_order(table):
    assert (table["a"].min().as_py(), table["a"].max().as_py()) == ("low", "high")
    assert_ordered(table.filter(a != "low").agg(a.min().alias("x")).to_arrow()["x"], ["mid"])
    assert_ordered(table.filter(a == "unused").agg(a.max().alias("x")).to_arrow()["x"], [None])


T, F = True, False


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (a < "high", [T, F, None, T, F, T]),
        (a >= "unused", [T, T, None, F, T, T]),
        (ge.lit("mid") < a, [F, T, None, F, T, F]),
        (a.between("unused", "mid"), [T, F, None, F, F, T]),
        (a != "absent", [T, T, None, T, T, T]),
        (a > b, [F, T, None, None, F, T]),
        (text < a, [F, T, None, None, F, T]),
        (a == text, [F, F, None, None, T, F]),
        (a.is_in(["high", "absent"]), [F, T, None, F, T, F]),
        (a.str.contains("i"), [T, T, None, F, T, T]),
        (a.str.starts_with("l"), [F, F, None, T, F, F]),
        (a.cast(pa.string()) < "low", [F, T, None, F, T, F]),
        (a.cast(pa.large_string()), ROWS),
    ],
    ids=lambda each: str(each) if isinstance(each, ge.Expr) else "",
)
def test_comparisons_use_the_order_and_matches_the_text(table, expr, expected):
    assert computed(table, expr).to_pylist() == expected


def test_conditionals_stay_ordered(table):
    assert_ordered(computed(table, a.fill_null("unused")), [row or "unused" for row in ROWS])
    assert_ordered(computed(table, a.fill_null(text)), [row or "low" for row in ROWS])
    chosen = ge.when(a > b).then(b).otherwise("mid")
    assert_ordered(computed(table, chosen), ["mid", "low", "mid", "mid", "mid", "low"])


def test_sorts_and_groups_follow_the_order(table):
    assert_ordered(table.sort("a").to_arrow()["a"], ["low", "mid", "mid", "high", "high", None])
    groups = (
        table.group_by("a")
        .agg(b.max().alias("most"), b.n_unique().alias("kinds"))
        .sort("a")
        .to_arrow()
    )
    assert_ordered(groups["a"], ["low", "mid", "high", None])
    assert_ordered(groups["most"], [None, "high", "high", "low"])
    assert groups["kinds"].to_pylist() == [0, 2, 2, 1]
    assert_ordered(table.take([1, None]).to_arrow()["a"], ["high", None])


def test_top_k_and_many_groups_follow_the_order(device, monkeypatch):
    monkeypatch.setattr(ordering, "LEAST_SHARES", 32)
    levels = [str(number) for number in range(5000)]
    rows = ordered(levels, levels, index="int16")[::-1]
    table = ge.table({"a": rows}, device=device)
    assert table.sort("a", descending=True).head(2).to_arrow()["a"].to_pylist() == ["4999", "4998"]
    assert_ordered(
        table.group_by("a").agg(a.count().alias("n")).sort("a").to_arrow()["a"], levels, levels
    )
    assert table.filter(a.str.ends_with("999")).agg(a.max().alias("x")).to_arrow()[
        "x"
    ].to_pylist() == ["4999"]


def test_what_has_no_place_in_the_order_is_refused(device):
    reverse = ordered(OTHERS, LEVELS[::-1])
    table = ge.table({"a": ordered(ROWS), "b": reverse, "text": ["x"] * 6}, device=device)
    for expr in (a < "absent", a.fill_null("absent"), a < text):
        with refused(ValueError, "not one of the ordered categories"):
            computed(table, expr)
    for expr in (a < b, a.fill_null(b)):
        with refused(TypeError, "no order in common"):
            computed(table, expr)
    with refused(TypeError, "cannot be compared with int64"):
        computed(table, a == 1)
    assert computed(table, a == b).to_pylist() == [F, F, None, None, T, F]


def test_one_plan_serves_other_literals_and_categories():
    for levels in (LEVELS, LEVELS[::-1]):
        table = ge.table({"a": ordered(levels, levels)}, device="cpu")
        for rank, level in enumerate(levels):
            assert table.filter(a < level).to_arrow()["a"].to_pylist() == levels[:rank]


@pytest.mark.parametrize(
    "levels",
    [
        [30, -10, 2**40],
        [2.5, -0.0, 1e300],
        [Decimal("3.50"), Decimal("-1.25"), Decimal("9.00")],
        [date(2024, 5, 1), date(1960, 1, 1), date(2030, 1, 1)],
        [b"\xff", b"", b"a"],
        [True, False],
    ],
    ids=lambda levels: type(levels[0]).__name__,
)
def test_categories_of_any_type(levels):
    plain = pa.array([levels[1]] * len(levels))
    table = ge.table(
        {"a": ordered(levels, levels), "b": plain.cast(pa.array(levels).type)}, device="cpu"
    )
    assert table["a"].min().as_py() == levels[0]
    for other in (levels[1], b):
        assert table.filter(a >= other).to_arrow()["a"].to_pylist() == levels[1:]
    assert computed(table, a.cast(table["a"].type.value_type)).to_pylist() == levels


def test_arithmetic_and_sums_use_the_values(device):
    table = ge.table({"a": ordered([5, 70, None], [70, 5])}, device=device)
    assert computed(table, a + 1).to_pylist() == [6, 71, None]
    assert table.agg(a.sum().alias("sum"), (a.max() * 2).alias("last")).to_arrow().to_pylist() == [
        {"sum": 75, "last": 10}
    ]


def test_a_column_without_categories_is_all_null(device):
    table = ge.table({"a": ordered([None, None], [], pa.string())}, device=device)
    for expr in (a, a == "x", a.str.contains("x"), a.cast(pa.string())):
        assert computed(table, expr).to_pylist() == [None, None]
