"""Rounding, powers, logarithms and row-wise choices, against Python's exact arithmetic."""

import decimal
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from tests.errors import refused

x, y = col("x"), col("y")
MODES = {
    "half_away_from_zero": decimal.ROUND_HALF_UP,
    "half_to_even": decimal.ROUND_HALF_EVEN,
    "to_zero": decimal.ROUND_DOWN,
}
EXACT = decimal.Context(prec=60)
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.5, math.inf, -math.inf, math.nan, 1e308, 5e-324]
SPECIAL += [709.7, 709.9, -745.0, -746.0, 1 + 2**-52, 2.0**53 + 2, -1e300]


def computed(expr, device="cpu", **columns):
    table = ge.table(columns, dict.fromkeys(columns, ge.Plain), device)
    return table.select(expr).to_arrow().column(0).combine_chunks()


def quantized(number, places, rounding):
    return Decimal(number).quantize(Decimal(1).scaleb(-places), rounding, EXACT)


@pytest.mark.parametrize("places", [2, 0, -1])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.host_subset("mode", "places", one_in=5)
def test_decimals_round_exactly(device, mode, places):
    wholes = [*range(-26000, 26000, 125), 10**36 + 5, -(10**36) - 5000]
    numbers = [Decimal(each).scaleb(-3, EXACT) for each in wholes]
    found = computed(x.round(places, mode), device, x=pa.array(numbers, pa.decimal128(38, 3)))
    assert found.type == pa.decimal128(38, max(places, 0))
    assert found.to_pylist() == [quantized(each, places, MODES[mode]) for each in numbers]


def test_floats_round_by_the_value_that_they_hold(device):
    floats = [2.675, 0.125, -0.125, 1.005, 14.225, -0.001, 1e300, math.inf, None]
    found = computed(x.round(2), device, x=floats).to_pylist()
    assert repr(found) == repr([2.67, 0.13, -0.13, 1.0, 14.22, -0.0, 1e300, math.inf, None])


@pytest.mark.parametrize(
    ("expr", "given", "expected"),
    [
        (x.floor(), pa.array([-0.5, 1.5], pa.float32()), pa.array([-1, 1], pa.float32())),
        (x.ceil(), [-1.5, 1.25, None], [-1.0, 2.0, None]),
        (x.floor(), [Decimal("-0.01"), Decimal(2)], pa.array([-1, 2], pa.decimal128(38, 0))),
        (x.ceil(), [Decimal("0.01"), Decimal(-2)], pa.array([1, -2], pa.decimal128(38, 0))),
        (x.round(1), pa.array([127], pa.int8()), pa.array([127], pa.int8())),
        (x.round(-1), pa.array([127, -125], pa.int8()), [130, -130]),
        (x.round(), [0.5, 2.5, -2.5, 0.49999999999999994], [1.0, 3.0, -3.0, 0.0]),
        (x.round(0, "half_to_even"), [0.5, 1.5, 2.5], [0.0, 2.0, 2.0]),
        (x**3, [-2097152, 2097151, None], [-(2**63), 2097151**3, None]),
        (x**0, [0, 5], [1, 1]),
        (x**1001, [0, 1, -1], [0, 1, -1]),
        (x**-1, [4], [0.25]),
        (x**2, [Decimal("1.5")], [2.25]),
        (2**x, [-1, 10], [0.5, 1024.0]),
        (x.sqrt(), [Decimal("2.25"), None], [1.5, None]),
        (x.log(4), [16, 0], [2.0, -math.inf]),
        (x.sign(), [Decimal("-0.1"), Decimal(0), Decimal(3)], [-1, 0, 1]),
        (x.clip(0, 5), [-1, 3, 9, None], [0, 3, 5, None]),
        (x.clip(upper_bound=0.5), [-1, 3], [-1.0, 0.5]),
        (x.fill_nan(0), [math.nan, 1.0, None], [0.0, 1.0, None]),
        (x.is_finite(), [math.nan, -math.inf, 1.0, None], [False, False, True, None]),
        (x.is_between(1, 3, "left"), [0, 1, 3, None], [False, True, False, None]),
        (x.is_not_null(), [1, None], [True, False]),
        (x.radians().sin().arcsin().degrees().round(9), [30, -90], [30.0, -90.0]),
    ],
    ids=str,
)
def test_values_and_their_types(expr, given, expected):
    assert computed(expr, x=given) == pa.array(expected)


def test_whole_floats_signs_and_angles_in_kernels(kernel_device):
    floats = np.array([-2.5, -0.0, 0.3, 0.9, math.nan])
    expr = x.floor() + x.ceil() + x.round(0, "to_zero") + x.sign() + x.sin() + x.cos() + x.tan()
    expr += (x / 3).arcsin() + (x / 3).arccos() * 2 + x.arctan()
    found, expected = (computed(expr, each, x=floats) for each in (kernel_device, "cpu"))
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("expr", "exact"),
    [
        (y.exp(), lambda _, b: b.exp(EXACT)),
        (x.log(), lambda a, _: a.ln(EXACT)),
        (x.log10(), lambda a, _: a.log10(EXACT)),
        (x.log(2), lambda a, _: EXACT.divide(a.ln(EXACT), EXACT.ln(2))),
        (x**y, EXACT.power),
    ],
    ids=["exp", "log", "log10", "log2", "pow"],
)
def test_kernels_give_the_nearest_double_and_cs_special_values(kernel_device, expr, exact):
    draw = np.random.default_rng(0)
    a = np.r_[np.exp(draw.uniform(-20, 20, 500)), 10.0 ** np.arange(16), 2.0 ** np.arange(-8, 8)]
    b = np.r_[draw.uniform(-30, 30, 500), [3.0, -1.0] * 8, [0.5, 5.0] * 8]
    expected = [float(exact(Decimal(p), Decimal(q))) for p, q in zip(a, b, strict=True)]
    assert computed(expr, kernel_device, x=a, y=b).to_pylist() == expected
    pairs = {"x": np.repeat(SPECIAL, len(SPECIAL)), "y": np.tile(SPECIAL, len(SPECIAL))}
    found, wanted = (computed(expr, each, **pairs).to_numpy() for each in (kernel_device, "cpu"))
    np.testing.assert_allclose(found, wanted, rtol=5e-16)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()


def test_horizontal_extremes_skip_nulls_and_put_nan_last(device):
    columns = {"x": [1, None, None, 7, 2], "y": [2.5, 3.0, None, math.nan, None]}
    least = computed(ge.min_horizontal("x", y), device, **columns)
    assert least.to_pylist() == [1, 3, None, 7, 2]
    greatest = computed(ge.max_horizontal([x, y], 2.25), device, **columns)
    assert repr(greatest.to_pylist()) == "[2.5, 3.0, 2.25, nan, 2.25]"


def test_horizontal_extremes_of_text_and_of_ordered_categories():
    words = {"x": ["low", "high", None], "y": ["high", "mid", "mid"]}
    assert computed(ge.max_horizontal(x, y), **words).to_pylist() == ["low", "mid", "mid"]
    levels = ["low", "mid", "high"]
    ranks = {"x": [0, 2, None], "y": [2, 1, 1]}
    table = {k: pa.DictionaryArray.from_arrays(v, levels, ordered=True) for k, v in ranks.items()}
    found = ge.table(table, device="cpu").select(ge.max_horizontal(x, y)).to_arrow()
    assert found[0].to_pylist() == ["high", "high", "mid"]


def test_coalesce_computes_only_what_it_needs():
    found = computed(ge.coalesce("x", 6 // y, -1), x=[1, None, None], y=[0, 2, None])
    assert found.to_pylist() == [1, 3, -1]


def test_negation_flips_the_sign_of_every_float(device):
    given = np.array([*SPECIAL, -math.nan])
    assert computed(-x, device, x=pa.array(given)).to_numpy().tobytes() == (-given).tobytes()


def test_pythons_types_stand_for_arrows_in_a_cast():
    results = [computed(x.cast(each), x=[2.5]) for each in (bool, int, float)]
    assert results == [pa.array([True]), pa.array([2]), pa.array([2.5])]


def test_nulls_are_counted():
    assert computed(x.null_count(), x=[1, None, None]).to_pylist() == [2]


def test_functions_of_totals(device):
    table = ge.table({"k": [1, 1, 2], "x": [1.0, 3.0, 100.0]}, device=device)
    query = table.group_by("k").agg(r=(x.sum().sqrt() / 3).round(2), p=x.max() ** 2).sort("k")
    assert query.to_arrow().to_pydict() == {"k": [1, 2], "r": [0.67, 3.33], "p": [9.0, 10000.0]}


@pytest.mark.parametrize(
    ("expr", "given"),
    [(x**2, [2**32]), (x**64, [2]), (x**5, [-(2**63)]), (x.round(-1), [2**63 - 1])],
    ids=str,
)
def test_an_integer_that_does_not_fit_raises(expr, given):
    with refused(OverflowError, "overflows int64"):
        computed(expr, x=given)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: x.round(1.5), TypeError, "integer number of decimals"),
        (lambda: x.round(10**9), ValueError, "at most 308"),
        (lambda: x.round(1, "up"), ValueError, "half_to_even"),
        (lambda: x.log(1), ValueError, "base of a logarithm"),
        (lambda: x.log(math.nan), ValueError, "base of a logarithm"),
        (lambda: x.log("e"), TypeError, "a number as its base"),
        (ge.coalesce, ValueError, "at least one"),
        (lambda: computed(x.sqrt(), x=["4"]), TypeError, "numbers are needed"),
        (lambda: computed(x.round(), x=[True]), TypeError, "round needs numbers"),
        (lambda: computed(ge.min_horizontal(x, 1), x=["4"]), TypeError, "no type in common"),
    ],
)
def test_a_bad_argument_is_refused(call, error, message):
    with refused(error, message):
        call()
