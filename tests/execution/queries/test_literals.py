"""A literal means its own value, however large or small, and a result holds it or raises."""

import enum
import math
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col, lit
from tests.errors import refused

x = col("x")


def computed(expr, rows, kind=None, device="cpu"):
    table = ge.table({"x": pa.array(rows, kind)}, device=device)
    return table.select("x", y=expr).to_arrow()["y"].to_pylist()


@pytest.mark.parametrize(
    "make",
    [
        lit,
        x.fill_null,
        lambda wide: ge.when(x.is_null()).then(wide).otherwise(x),
        lambda wide: ge.max_horizontal(x, lit(wide)),
        lambda wide: ge.min_horizontal(x, lit(wide)),
        lambda wide: x.shift(1, fill_value=wide),
        lambda wide: lit(wide).max().over(),
    ],
)
@pytest.mark.parametrize(
    ("kind", "wide"),
    [
        (pa.int64(), 2**70),
        (pa.int64(), -(2**63) - 1),
        (pa.uint64(), 2**64),
        (pa.duration("us"), timedelta.max),
    ],
    ids=str,
)
def test_a_result_that_cannot_hold_a_literal_raises(make, kind, wide):
    with refused(OverflowError, "overflows"):
        computed(make(wide), [1, None], kind)


@pytest.mark.parametrize("expr", [lit(2**70).cast(int), lit(2**70).round()], ids=str)
def test_a_function_that_changes_nothing_does_not_wrap_a_literal(expr):
    with refused(OverflowError, "overflows int64"):
        computed(expr, [1])


def test_a_wide_literal_raises_only_in_the_rows_that_take_it(device):
    table = ge.table({"x": [1, -5, None]}, device=device)
    filled = x.fill_null(2**70)
    assert table.head(2).select(y=filled).to_arrow()["y"].to_pylist() == [1, -5]
    with refused(OverflowError, r"fill_null\(x, 1180591620717411303424\) overflows int64"):
        table.select(filled).to_arrow()


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (x.fill_null(-(2**63)), [7, -(2**63)]),
        (x.clip(-(10**30), 10**30), [7, None]),
        (x % 2**70, [7, None]),
        (lit(2**70).cast(pa.decimal128(38, 0)), [2**70] * 2),
    ],
    ids=str,
)
def test_a_wide_literal_may_take_part_in_a_result_that_fits(expr, expected):
    assert computed(expr, [7, None]) == expected


@pytest.mark.parametrize("number", [1e40, -1e300, 1e-39, 5e-324, 10**40, Decimal("1e-320")])
def test_a_decimal_is_divided_by_a_number_that_no_decimal_holds(number):
    rows = [Decimal("1.5")]
    assert computed(x / number, rows) == computed(x // number, rows) == [1.5 / float(number)]
    assert computed(number / x, rows) == [float(number) / 1.5]


def test_two_literals_are_compared_exactly_in_either_order():
    whole, nearest = lit(2**53 + 1), lit(2.0**53)
    found = [computed(each, [1]) for each in (whole == nearest, whole > nearest, nearest < whole)]
    assert found == [[False], [True], [True]]


def test_the_sign_of_an_exact_literal_is_an_integer():
    found = [computed(lit(each).sign(), [1])[0] for each in (-3, Decimal("1e-400"), -math.inf)]
    assert repr(found) == "[-1, 1, -1.0]"


def test_a_slice_from_a_null_offset_is_null(device):
    assert computed(x.str.slice(lit(None), 2), ["abc", None], device=device) == [None, None]


def test_a_subclass_of_str_strips_its_characters_and_not_its_name():
    Padding = enum.Enum("Padding", {"DASH": "-"}, type=str)
    assert computed(x.str.strip_chars(Padding.DASH), ["-Pad-"]) == ["Pad"]


@pytest.mark.parametrize(
    ("number", "nearest"),
    [
        (2**60 + 2**36 + 1, 2**60 + 2**37),
        (2**70 + 2**46 + 1, 2**70 + 2**47),
        (Decimal("16777217.000000000000000001"), 16777218),
    ],
)
def test_a_literal_just_past_a_tie_is_rounded_once_to_float32(device, number, nearest):
    table = ge.table({"x": [1]}, device=device)
    assert table.select(ge.lit(number).cast(pa.float32())).to_arrow()[0][0].as_py() == nearest
