"""A dataset keeps the rows that pyarrow keeps, wherever each part of the filter is applied."""

import math
import operator
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow.compute import field

import gpu_encodings as ge
from tests.errors import refused
from tests.targets import HOST

FLOATS = [0.0, -0.0, 0.1, 1.5, -3.0, 2.0**24, math.inf, -math.inf, math.nan, -math.nan]
TEXTS = ["", "a", "ab", "a\nb", "a%b", "a\\b", "Ab", "é", "aéb", "日本"]
TICKS = [-86_400_000, -1001, -1, 0, 1, 1000, 1001, 86_400_000]
MONEY = list(map(Decimal, ["-3", "0", "0.05", "0.10", "1.50", "127"]))
POOLS = {
    "bool": pa.array([True, False]),
    "i8": pa.array([-128, -3, 0, 1, 127], pa.int8()),
    "i32": pa.array([-3, 0, 1, 2**24 + 1], pa.int32()),
    "i64": pa.array([-(2**63), -3, 0, 127, 2**53 + 1]),
    "u64": pa.array([0, 1, 127, 2**64 - 1], pa.uint64()),
    "f32": pa.array(FLOATS, pa.float32()),
    "f64": pa.array(FLOATS),
    "cents": pa.array(MONEY, pa.decimal128(9, 2)),
    "fine": pa.array([*MONEY, Decimal("0.0501")], pa.decimal128(20, 4)),
    "text": pa.array(TEXTS),
    "large": pa.array(TEXTS, pa.large_string()),
    "bytes": pa.array([b"", b"a", b"ab", b"\xff"]),
    "date": pa.array([-1, 0, 1, 1000], pa.date32()),
    "date64": pa.array([-86_400_000, 0, 86_400_000], pa.date64()),
    "ms": pa.array(TICKS, pa.timestamp("ms")),
    "s": pa.array(TICKS, pa.timestamp("s")),
    "paris": pa.array(TICKS, pa.timestamp("ns", "Europe/Paris")),
    "utc": pa.array(TICKS, pa.timestamp("us", "UTC")),
    "time": pa.array([0, 1, 1000], pa.time32("s")),
    "nanos": pa.array([0, 1, 10**9], pa.time64("ns")),
    "span": pa.array(TICKS, pa.duration("ms")),
    "wait": pa.array(TICKS, pa.duration("s")),
}
FAMILIES = [
    ["bool"],
    ["i8", "i32", "i64", "u64", "f32", "f64", "cents", "fine"],
    ["f32", "f64"],
    ["text", "large", "bytes"],
    ["date", "date64", "ms", "s", "paris", "utc"],
    ["time", "nanos"],
    ["span", "wait"],
]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def draw(rng, name, count):
    pool = POOLS[name]
    rows = rng.choices([None, *range(len(pool))], k=count)
    return pool.take(pa.array(rows, pa.int32()))


@pytest.fixture(scope="module")
def data():
    rng, rows = random.Random(0), 1500
    columns = {name: draw(rng, name, rows) for name in POOLS}
    nested = pa.StructArray.from_arrays([columns["i8"]], ["x"])
    return pa.table({"row": range(rows), **columns, "nested": nested})


@pytest.fixture(scope="module")
def dataset(data):
    return ge.table(data, device="cpu").to_dataset()


def leaf(rng):
    family = rng.choice(FAMILIES)
    name = rng.choice(family)
    x, other, roll = field(name), rng.choice([name, rng.choice(family)]), rng.random()
    if roll < 0.55:
        # pyarrow crashes on some null literals of text.
        value = rng.choice(POOLS[other]) if "text" in family else draw(rng, other, 1)[0]
        y = field(rng.choice(family)) if roll < 0.15 else pc.scalar(value)
        return rng.choice(COMPARISONS)(*rng.sample([x, y], 2))
    if roll < 0.75:
        return pc.is_in(x, draw(rng, other, rng.randrange(4)), skip_nulls=roll < 0.6)
    if roll < 0.82:
        return rng.choice([x.is_null(), x.is_valid(), x.is_null(nan_is_null=True), field("bool")])
    if roll < 0.88:
        return rng.choice([pc.is_nan, pc.is_inf, pc.is_finite])(field(rng.choice(["f32", "f64"])))
    match = rng.choice([pc.starts_with, pc.ends_with, pc.match_substring, pc.match_like])
    pattern = rng.choice(["", "a", "b", "é", "%", "a%", "%b", "a_b", "_", "%\n%", "a\\%b"])
    return match(field(rng.choice(["text", "large"])), pattern, ignore_case=roll > 0.99)


def predicate(rng, depth):
    if depth == 0:
        return leaf(rng) if rng.random() < 0.5 else ~leaf(rng)
    join, arity = rng.choice(
        [(operator.and_, 2), (operator.or_, 2), (operator.invert, 1), (pc.if_else, 3), (pc.xor, 2)]
    )
    return join(*(predicate(rng, rng.randrange(depth)) for _ in range(arity)))


def kept(source, condition):
    return source.to_table(columns=["row"], filter=condition)["row"].to_pylist()


def test_random_filters_keep_the_rows_that_pyarrow_keeps(data, device):
    dataset, rng = ge.table(data, device=device).to_dataset(), random.Random(1)
    count, pushed = {"cpu": 400, HOST: 2}.get(device, 100), 0
    for _ in range(count):
        condition = predicate(rng, rng.choice([0, 0, 1, 2]))
        try:
            expected = data.filter(condition)["row"].to_pylist()
        except pa.ArrowException:
            continue
        assert kept(dataset, condition) == expected, condition
        pushed += "in pyarrow" not in dataset.explain(condition)
    assert pushed >= count // 2


@pytest.mark.parametrize(
    "condition",
    [
        field("f64") > 1,
        ~(field("f64") >= field("f32")),
        field("f32") != math.nan,
        field("f32") <= 0.1,
        field("i8") < 1000,
        field("cents") >= Decimal("0.051"),
        field("date") < date(1970, 1, 2),
        field("utc") > datetime(1970, 1, 1, tzinfo=UTC),
        ~field("text").isin(["a", "日本"]),
        field("i32").isin([1, None]),
        pc.if_else(field("i8").is_valid(), field("i8").isin([1]), pa.scalar(None, pa.bool_())),
        pc.scalar(True),
        pc.scalar(False),
        pc.scalar(pa.scalar(None, pa.bool_())),
    ],
    ids=lambda condition: " ".join(str(condition).split()),
)
def test_common_filters_are_pushed_down(data, condition):
    strict = ge.table(data, device="cpu").to_dataset(strict=True)
    assert kept(strict, condition) == data.filter(condition)["row"].to_pylist()


@pytest.mark.parametrize(
    ("condition", "why"),
    [
        (field("i32") + 1 > 1, "pyarrow's add_checked"),
        (field("i8").cast("int64") > 0, "pyarrow's cast"),
        (field("cents") > 0.1, "compare decimal128"),
        (field("f64").isin([0.0]), "zeros and NaNs"),
        (field("f32").isin([0.1]), "float among double"),
        (field("nested", "x") > 0, "nested field"),
        (field("nested").is_valid(), "no kernels for struct"),
        (field(2) > 0, "does not show its parts"),
        (pc.starts_with(field("text"), "a", ignore_case=True), "case-sensitive"),
        (reduce(operator.or_, (field("row") == 2 * i for i in range(300))), "operations deep"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_declined_is_exact_explained_and_an_error_if_strict(data, dataset, condition, why):
    both = (field("row") >= 7) & condition
    assert kept(dataset, both) == data.filter(both)["row"].to_pylist()
    strict = ge.table(data, device="cpu").to_dataset(strict=True)
    assert why in strict.explain(both).splitlines()[-1]
    with refused(NotImplementedError, why):
        strict.scanner(filter=both)


@pytest.mark.parametrize("match", [pc.starts_with, pc.ends_with, pc.match_substring])
def test_a_pattern_need_not_be_utf8(data, dataset, match):
    condition = match(field("bytes"), b"\xff")
    assert kept(dataset, condition) == data.filter(condition)["row"].to_pylist() != []
    assert r"\xff" in dataset.explain(condition)
    assert r"\xff" in repr(dataset.filter(condition))


def test_only_the_declined_part_is_left_to_pyarrow(dataset):
    text = dataset.explain((field("i8") > 0) & (field("i32") + 1 > 1) & field("bool"), ["row"])
    on_device, in_pyarrow = text.split("then in pyarrow: ")
    assert "i8 > 0" in on_device
    assert in_pyarrow.startswith("(add_checked(i32, 1) > 1), because")


def test_more_literals_than_a_pass_takes_are_shared_with_pyarrow(dataset):
    condition = reduce(operator.and_, (field("row") != i for i in range(1000)))
    assert kept(dataset, condition) == list(range(1000, 1500))


def test_bad_filters_are_refused(dataset):
    with refused(KeyError, "absent"):
        dataset.scanner(filter=field("absent") > 0)
    with refused(KeyError, "absent"):
        dataset.scanner(filter=field("absent") + 1 > 0)
    with refused(TypeError, "no kernel matching"):
        dataset.scanner(filter=field("text") > 0)
    with refused(TypeError, "bool"):
        dataset.scanner(filter=field("i8"))
    with refused(TypeError, "takes pyarrow expressions"):
        dataset.scanner(filter=ge.col("i8") > 0)
    with refused(ValueError, "overflow"):
        dataset.to_table(filter=field("i64") - 1 > 0)
