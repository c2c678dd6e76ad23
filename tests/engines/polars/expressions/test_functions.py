"""Functions whose last digit or edge cases Polars defines for itself."""

import random
from decimal import Context, Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan
from tests.errors import refused

STRICT = Engine(strict=True)
x, y = pl.col("x"), pl.col("y")


def decimals(numbers, scale):
    values = [None if n is None else Decimal(n).scaleb(-scale, Context(60)) for n in numbers]
    return pl.Series(values, dtype=pl.Decimal(38, scale))


def assert_taken_over(own, query, device="cpu"):
    frame = query(scan(ge.table(own, device=device)))
    assert "Polars" not in STRICT.explain(frame)
    found, expected = frame.collect(engine=STRICT), query(own.lazy()).collect()
    assert_frame_equal(found, expected, check_exact=True)


def signed(rng, digits):
    return rng.choice([-1, 1]) * rng.randrange(1, 10 ** rng.randint(1, digits))


@pytest.mark.parametrize("digits", [2, 24])
def test_a_quotient_of_decimals_rounds_half_to_even(device, digits):
    rng = random.Random(digits)
    tops = [0, None, *(signed(rng, digits) for _ in range(500))]
    bottoms = [rng.choice([None, 20, -40, 80, signed(rng, digits)]) for _ in tops]
    own = pl.DataFrame({"x": decimals(tops, 2), "y": decimals(bottoms, 1)})
    assert_taken_over(own, lambda f: f.select(x / y, y=x / 8, z=3 / y), device)


def test_a_zero_divisor_of_decimals_raises_unless_its_row_is_dropped():
    own = pl.DataFrame({"x": decimals([1, 2], 2), "y": decimals([0, 4], 2)})
    assert_taken_over(own, lambda f: f.filter(y != 0).select(x / y))
    with refused(ZeroDivisionError, "divides by zero"):
        scan(ge.table(own, device="cpu")).select(x / y).collect(engine=STRICT)


def test_a_long_decimal_becomes_the_nearest_double(device):
    rng = random.Random(0)
    ties = [(2**bits + 2 ** (bits - 53)) * 100 + n for bits in (53, 54, 80) for n in (-1, 0, 1)]
    numbers = [*ties, *(-tie for tie in ties), *(signed(rng, 26) for _ in range(2000))]
    own = pl.DataFrame({"x": decimals(numbers, 2)})
    assert_taken_over(own, lambda f: f.select(x.cast(pl.Float64)), device)


def test_decimals_round_half_to_even():
    own = pl.DataFrame({"x": decimals(range(-2600, 2600, 5), 3), "y": 7})
    assert_taken_over(
        own, lambda f: f.select(y.round(1), *(x.round(n).alias(f"{n}") for n in range(5)))
    )


def test_a_variance_that_polars_rounds_is_left_to_it_unless_it_is_of_floats():
    own = pl.DataFrame({"x": [17 * 10**14 + n for n in (0, 1, 1)]})
    frame = scan(ge.table(own, device="cpu"))
    assert_frame_equal(frame.select(x.var()).collect(engine=Engine()), own.select(x.var()))
    exact = frame.select(x.cast(pl.Float64).var()).collect(engine=STRICT).item()
    assert exact == pytest.approx(1 / 3, rel=1e-9)


def test_slices_of_text_may_start_and_end_outside_it():
    own = pl.DataFrame({"x": ["", "pine", None, "aé€😀z"]})
    slices = [(offset, length) for offset in (-9, -5, -2, 0, 3, 9) for length in (0, 2, 7, None)]
    assert_taken_over(own, lambda f: f.select(x.str.slice(*s).alias(str(s)) for s in slices))


def test_words_with_anything_between_them_match_up_to_a_newline():
    lines = pl.DataFrame({"x": ["ab", "xa-é-by", "ba", None, "", "a%b"]})
    for regex in ("a.*b", ".*b", "a.*é.*b.*"):
        assert_taken_over(lines, lambda f, regex=regex: f.select(x.str.contains(regex)))
    own = pl.concat([lines, pl.DataFrame({"x": ["a\nb"]})])
    assert_taken_over(own, lambda f: f.filter(x.str.contains("(?s)a.*b")))
    query = scan(ge.table(own, device="cpu")).filter(x.str.contains("a.*b"))
    assert query.collect(engine=STRICT)["x"].to_list() == ["ab", "xa-é-by", "a%b"]
    assert "Polars computes Contains" in STRICT.explain(query)
