from __future__ import annotations

import math
import re
from collections import Counter
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from tests.plan.udfs.helpers import annotated, on_cpu

ROWS = np.arange(2500)
N = pa.array(ROWS * 7 % 41 - 3, mask=ROWS % 13 == 0)
PRICE = pa.array([Decimal(row % 300) / 4 for row in ROWS.tolist()], pa.decimal128(9, 2))
VALUES = list(zip(N.to_pylist(), map(float, PRICE.to_pylist()), strict=True))
POSITIVE = [n for n, _ in VALUES if n is not None and n > 0]


@ge.udf
def score(price: float, days: int, floor: float = 0.5) -> float:
    return max(price * days, floor)


@ge.udf
def bucket(n: np.int32) -> np.uint8:
    return n % 5


@ge.udf
def is_even(n: int) -> bool:
    return n % 2 == 0


@ge.udf
def steps(n: int) -> int:
    """It would never end on a dead row. Here it raises instead, so that a failure is quick."""
    count = 0
    while n != 1:
        n, count = n // 2 if is_even(n) else 3 * n + 1, count + 1
        if count > 1000:
            raise RuntimeError("ran on a dead row")
    return count


@pytest.fixture(scope="module")
def table(device):
    return ge.table({"n": N, "price": PRICE}, {"n": ge.Dictionary, "price": ge.Plain}, device)


def only(query):
    return query.to_arrow().column(0).to_pylist()


def test_a_projection_is_null_where_an_argument_is(table):
    result = table.select(score(col("price"), days=col("n"))).to_arrow()
    assert result.schema == pa.schema({"score(price, n, 0.5)": pa.float64()})
    assert result[0].to_pylist() == [score(price, n) for n, price in VALUES]


def test_a_filter_a_key_and_an_aggregate_in_one_query(table):
    query = table.filter(is_even(col("n"))).group_by(bucket(col("n")).alias("key"))
    query = query.agg(score(col("price"), col("n")).sum().alias("total"))
    totals = Counter()
    for n, price in VALUES:
        totals[bucket(n)] += score(price, n) if is_even(n) else 0
    del totals[None]
    result = query.to_arrow()
    assert result["key"].type == pa.uint8()
    assert dict(zip(*result.to_pydict().values(), strict=True)) == totals
    assert "filter is_even(n)" in query.explain()


def test_the_examples_in_the_docs_run(device, monkeypatch):
    monkeypatch.setattr(devices, "_default", lambda: devices.resolve(device))
    page = (Path(__file__).parents[3] / "docs/functions.md").read_text("utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(example, names)
    assert names["score"](names["table"]["price"], 0).to_arrow().to_pylist() == [10, 20, None]


def test_a_function_of_totals(table):
    query = table.agg(score(col("price").sum(), ge.len()))
    assert only(query) == [score(sum(price for _, price in VALUES), len(VALUES))]


n = col("n")
TOTAL = sum(map(steps, POSITIVE))
DEAD_ROWS = {
    "filtered": (lambda t: t.with_columns(steps(n).alias("n2")).filter(n > 0).agg(col("n2").sum())),
    "untaken": lambda t: t.agg(ge.when(n <= 0).then(0).otherwise(steps(n)).sum()),
    "filled": lambda t: t.agg(
        (ge.when(n <= 0).then(0).fill_null(steps(n)) + 0 * n).sum(),
    ),
    "later test": lambda t: t.filter(steps(n).is_in(range(200)) & (n > 0)).agg(steps(n).sum()),
    "earlier call": lambda t: t.filter(score(1, n) > 0.5).filter(steps(n) >= 0).agg(steps(n).sum()),
}


@pytest.mark.parametrize("case", DEAD_ROWS)
def test_a_function_does_not_run_on_dead_rows(table, case):
    assert only(DEAD_ROWS[case](table)) == [TOTAL]


def test_selected_and_sliced_rows_are_the_only_live_ones(table):
    assert only(table.filter(n > 0).select(steps(n))) == list(map(steps, POSITIVE))
    assert steps(table["n"][1:6]).to_arrow().to_pylist() == [steps(n) for n, _ in VALUES[1:6]]


def test_a_live_row_raises_at_its_line_and_the_table_still_works(table):
    with pytest.raises(ValueError, match="steps raises RuntimeError: ran on a dead row") as caught:
        steps(table["n"])
    assert str(caught.value).endswith('in steps\n    raise RuntimeError("ran on a dead row")')
    assert f'File "{__file__}", line {steps.__wrapped__.__code__.co_firstlineno + 7}' in str(
        caught.value
    )
    assert len(steps(table["n"][1:6])) == 5


def share(n):
    return 1000 // (n - 5)


def test_the_first_failure_is_the_one_reported(table):
    """`steps` would fail too on what stands in for the missing result, and so would `//`."""
    inner = annotated(lambda n: abs(share(n)), int, int)
    with pytest.raises(ZeroDivisionError, match=r"in share\n    return 1000 // \(n - 5\)"):
        table.filter(is_even(n + 1)).agg((steps(inner(n)) + 1 // inner(n)).sum()).collect()
    with pytest.raises(ZeroDivisionError, match=r"^1000 // n divides by zero"):
        table.agg(steps(abs(1000 // n)).sum()).collect()


def test_runs_and_dictionary_values_outside_a_slice_are_dead():
    for encoding in (ge.RunEnd, ge.Dictionary):
        table = ge.table({"n": np.repeat([0, 6, 7, 0], 500)}, {"n": encoding}, "cpu")
        assert only(table.slice(500, 1000).agg(steps(n).sum())) == [500 * (steps(6) + steps(7))]


def test_branches_cannot_multiply_calls_without_end():
    query = ge.table({"n": [1]}, device="cpu").with_columns(steps(n).alias("m"))
    for limit in range(40):
        query = query.with_columns(
            ge.when(n > limit).then(col("m")).otherwise(-col("m")).alias("m")
        )
    with pytest.raises(ge.Error, match="may make 256 calls"):
        query.collect()


@pytest.mark.parametrize(
    "function",
    [lambda a, b: (a - b * 3) // 4, lambda a, b: a % 7 * -3 + b, lambda a, b: a // b - a],
)
def test_plain_arithmetic_has_bounds_that_make_its_groups_dense(function):
    a, b = ROWS % 50 - 20, ROWS // 50 + 1
    key = annotated(function, int, int, int)(col("a"), col("b"))
    query = ge.table({"a": a, "b": b}, device="cpu").group_by(key).agg(ge.len())
    assert "dense keys" in query.explain()
    assert dict(zip(*query.to_arrow().to_pydict().values(), strict=True)) == Counter(function(a, b))


def test_arrays_mix_with_lists_and_plain_values():
    weigh = annotated(lambda a, b, c, d, e: a + b * c - d * e, *[int] * 6)
    a = ge.array([1, None, 3], device="cpu")
    assert weigh(a, [4, 5, 6], 10, a, np.array([1, 1, 2])).to_arrow().to_pylist() == [40, None, 57]
    assert weigh(a, a, None, a, a).null_count == 3
    assert len(weigh(a[:0], 1, 2, 3, 4)) == 0
    with pytest.raises(ge.Error, match="cannot be combined with an expression"):
        weigh(a, col("a"), 1, 1, 1)


def test_plain_values_go_to_python():
    assert (score(2.0, 3), score(None, 3), score(days=0, price=1.0)) == (6.0, None, 0.5)
    with pytest.raises(ge.Error, match="cannot call score: missing a required argument: 'days'"):
        score(col("price"))
    with pytest.raises(ge.Error, match=r"for a column, pass col\('n'\)"):
        bucket("n")


@pytest.mark.parametrize(
    ("annotation", "values", "received"),
    [
        (float, pa.array([2**53, -5]), [2**53, -5]),
        (float, pa.array([Decimal("0.07")], pa.decimal128(38, 2)), [0.07]),
        (float, pa.array(np.array([0.1], np.float16)), [0.0999755859375]),
        (int, pa.array([True, False]), [1, 0]),
        (int, pa.array([Decimal(12)], pa.decimal128(38, 0)), [12]),
        (np.int8, pa.array([127, None], pa.uint64()), [127, None]),
        (np.float32, pa.array([0.5, -math.inf], pa.float32()), [0.5, -math.inf]),
        (bool, pa.array([True, None, False]), [1, None, 0]),
    ],
)
def test_an_argument_is_converted(annotation, values, received):
    assert on_cpu(annotated(lambda x: x, annotation, float), values) == received


@pytest.mark.parametrize(
    ("annotation", "values", "error", "message"),
    [
        (int, [1.0], TypeError, "x is annotated int64, but is given double"),
        (int, [Decimal("1.5")], TypeError, "is given decimal128"),
        (bool, [1], TypeError, "is annotated bool"),
        (np.float32, [0.5], TypeError, "is annotated float32"),
        (float, ["1"], TypeError, "takes only numbers"),
        (int, [date(2020, 1, 1)], TypeError, "subtract a date"),
        (np.int8, [1, 128], OverflowError, "too large for int8"),
        (int, pa.array([2**63], pa.uint64()), OverflowError, "too large for int64"),
        (float, [2**53 + 1], OverflowError, "cast it to allow rounding"),
    ],
)
def test_an_argument_that_would_change_is_refused(annotation, values, error, message):
    with pytest.raises(error, match=message) as caught:
        on_cpu(annotated(lambda x: x, annotation, float), values)
    assert isinstance(caught.value, ge.Error)
    assert f'File "{__file__}"' in str(caught.value)


@pytest.mark.parametrize(
    ("annotation", "fits", "too_large"),
    [(float, 2**53, 2**53 + 1), (np.float32, -(2**24), -(2**24) - 1), (np.float32, 2.0**127, 1e39)],
)
def test_a_literal_that_its_parameter_cannot_hold_is_refused(annotation, fits, too_large):
    second = annotated(lambda _, x: x, int, annotation, float)
    column = ge.array([1], device="cpu")
    assert second(column, fits).to_arrow().to_pylist() == [fits]
    with pytest.raises(OverflowError):
        second(column, too_large)


@pytest.mark.parametrize("dtype", ["<u8", ">u8"])
def test_a_captured_array_must_fit_int64(dtype):
    items = np.array([1, 2**63], dtype)
    with pytest.raises(TypeError, match="has an integer that does not fit int64"):
        on_cpu(annotated(lambda i: items[i], int, int), [1])
