"""Seeded queries give what Polars gives on its own frame, through the scan and the engine."""

import math
import operator
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan
from tests.targets import HOST

ROWS = 300
SEEDS = 150
_MOMENTS = [datetime(1969, 12, 31, 23, 59, 59), datetime(2020, 11, 1, 5, 30), datetime(2021, 1, 3)]
_FLOATS = [0.0, -0.0, 0.1, 0.05, -2.5, 3.0, 7.0, math.nan, math.inf, -math.inf]
_TICKS = [-1, 0, 1, 999, 1000, 1001, 1609632000 * 10**9, 1609632000 * 10**9 + 5]
POOLS = {
    "i8": (pa.int8(), [-128, -7, -1, 0, 1, 3, 127]),
    "u8": (pa.uint8(), [0, 1, 2, 200, 255]),
    "i32": (pa.int32(), [-(2**31), -5, 0, 2, 7, 2**31 - 1]),
    "u32": (pa.uint32(), [0, 3, 2**32 - 1]),
    "small": (pa.int64(), range(-9, 10)),
    "i64": (pa.int64(), [-(2**63), -3, 0, 5, 2**53 + 1, 2**63 - 1]),
    "u64": (pa.uint64(), [0, 1, 7, 2**63, 2**64 - 1]),
    "f32": (pa.float32(), [*_FLOATS, 3e38]),
    "f64": (pa.float64(), _FLOATS),
    "finite": (pa.float64(), [n / 8 for n in range(1, 40)]),
    "cents": (pa.decimal128(15, 2), [Decimal(n).scaleb(-2) for n in range(-60, 61, 5)]),
    "mills": (pa.decimal128(9, 3), [Decimal(n).scaleb(-3) for n in (-1500, -5, 0, 50, 500, 2125)]),
    "flag": (pa.bool_(), [False, True]),
    "text": (pa.string(), ["", "a", "a.c", "abc", "b%", "é", "語"]),
    "day": (pa.date32(), [moment.date() for moment in _MOMENTS]),
    "s": (pa.timestamp("s"), _MOMENTS),
    "ns": (pa.timestamp("ns"), _TICKS),
    "utc": (pa.timestamp("us", "UTC"), _MOMENTS),
    "zoned": (pa.timestamp("ms", "America/New_York"), _MOMENTS),
    "clock": (pa.time64("us"), [time(0), time(1, 2, 3, 4), time(23, 59)]),
    "span": (pa.duration("us"), [timedelta(0), timedelta(-1), timedelta(seconds=3)]),
    "nothing": (pa.int32(), [None]),
}
NUMBERS = [*list(POOLS)[:12], "nothing"]
MOMENTS = ["day", "s", "ns", "utc", "zoned"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
COMPARISONS += [pl.Expr.eq_missing, pl.Expr.ne_missing]
ARITHMETIC = [operator.add, operator.sub, operator.mul] * 2
ARITHMETIC += [operator.truediv, operator.floordiv, operator.mod]
CASTS = [pl.Int8, pl.UInt8, pl.Int64, pl.UInt64, pl.Float32, pl.Float64, pl.Decimal(20, 1)]
PARTS = ["year", "quarter", "month", "week", "day", "weekday", "ordinal_day", "hour", "second"]


@cache
def sources(device):
    rng = random.Random(0)
    data = {
        name: pa.array(
            [None if rng.random() < 0.15 else rng.choice(pool) for _ in range(ROWS)], kind
        )
        for name, (kind, pool) in POOLS.items()
    }
    return pl.from_arrow(pa.table(data)).lazy(), scan(ge.table(data, device=device))


def number(rng, depth=2):
    if not depth or rng.random() < 0.3:
        return pl.col(rng.choice(NUMBERS))
    x = number(rng, depth - 1)
    scalar = rng.choice([0, 1, -1, 3, -4, 100, 0.1, 7.0, Decimal("0.5"), Decimal("-1.25")])
    y = rng.choice([x, pl.lit(scalar), pl.lit(scalar), number(rng, depth - 1)])
    text = pl.col("text").str
    options = [{}, {"strict": False}, {"wrap_numerical": True}]
    forms = [
        *[lambda: rng.choice(ARITHMETIC)(*rng.sample([x, y], 2))] * 6,
        lambda: rng.choice([x * y + x, x - x * y, x * y - x]),
        lambda: rng.choice([-x, x.abs(), x.fill_null(y), pl.coalesce(x, y)]),
        lambda: x.cast(rng.choice(CASTS), **rng.choice(options)),
        lambda: pl.when(predicate(rng, depth - 1)).then(x).otherwise(rng.choice([y, None])),
        lambda: getattr(moment(rng).dt, rng.choice(PARTS))(),
        lambda: rng.choice([x.round(1), x.floor(), x.ceil(), x.sign(), x.sqrt(), x**2]),
        lambda: rng.choice([pl.min_horizontal(x, y), pl.max_horizontal(x, y), x.clip(0, 5)]),
        lambda: rng.choice([text.len_chars(), text.strip_chars("a").str.len_bytes()]),
    ]
    return rng.choice(forms)()


def moment(rng):
    column, interval = pl.col(rng.choice(MOMENTS)), rng.choice(["1mo", "1w", "2d", "1h"])
    return rng.choice([column, column.dt.truncate(interval), column.dt.offset_by(interval)])


def member(rng, name):
    if name not in MOMENTS:
        return rng.choice(POOLS[name][1])
    instant = rng.choice([*_MOMENTS, datetime(1970, 1, 1), datetime(1970, 1, 1, microsecond=1)])
    if name in ("utc", "zoned"):
        return instant.replace(tzinfo=UTC)
    return rng.choice([instant, instant, date(2021, 1, 3)])


def predicate(rng, depth=2):
    name = rng.choice(list(POOLS))
    column, compare = pl.col(name), rng.choice(COMPARISONS)
    closed = rng.choice(["both", "left", "right", "none"])
    text, pattern = pl.col("text").str, rng.choice(["", "a", "a.c", "%", "é", "^a"])
    forms = [
        *[lambda: compare(column, pl.lit(member(rng, name)))] * 2,
        lambda: column.is_between(pl.lit(member(rng, name)), pl.lit(member(rng, name)), closed),
        lambda: column.is_in(
            [member(rng, name)] * rng.randrange(2) + [None] * rng.randrange(2),
            nulls_equal=rng.random() < 0.5,
        ),
        lambda: rng.choice([column.is_null(), column.is_not_null(), pl.col("flag")]),
        lambda: compare(number(rng, depth), rng.choice([0, 3, 0.05, -0.35, 2**40, math.nan])),
        lambda: compare(number(rng, depth), number(rng, 0)),
        lambda: getattr(pl.col("f64"), rng.choice(["is_nan", "is_finite", "is_infinite"]))(),
        lambda: rng.choice([text.starts_with, text.ends_with, text.contains])(pattern),
        lambda: text.contains(pattern, literal=True),
    ]
    if depth:
        connect = rng.choice([operator.and_, operator.and_, operator.or_, operator.xor])
        forms += [lambda: connect(predicate(rng, depth - 1), predicate(rng, depth - 1))] * 4
        forms += [lambda: ~predicate(rng, depth - 1)]
    return rng.choice(forms)()


def aggregate(rng):
    x, column = number(rng, 1), pl.col(rng.choice(list(POOLS)))
    # A sum of floats that cancel has no digits to compare.
    summed = pl.col(rng.choice([name for name in NUMBERS if name != "i64"]))
    if rng.random() < 0.2:
        keep = predicate(rng, 0)
        x, column, summed = x.filter(keep), column.filter(keep), summed.filter(keep)
    forms = [
        lambda: rng.choice(
            [summed.sum(), pl.col("i64").sum(), (pl.col("cents") * pl.col("mills")).sum()]
        ),
        lambda: getattr(summed, rng.choice(["mean", "std", "var"]))(),
        lambda: getattr(x, rng.choice(["min", "max", "nan_min", "nan_max", "n_unique"]))(),
        lambda: getattr(
            column, rng.choice(["min", "max", "count", "len", "n_unique", "null_count"])
        )(),
        lambda: getattr(predicate(rng, 1), rng.choice(["any", "all", "sum", "mean"]))(),
        lambda: rng.choice(ARITHMETIC[:3])(summed.max(), rng.choice([pl.len(), summed.max(), 2])),
        pl.len,
    ]
    return rng.choice(forms)()


def query(seed, frame):
    """The query, and whether its answer is exact to the bit."""
    rng = random.Random(seed)
    if rng.random() < 0.2:
        frame = frame.slice(rng.choice([0, 0, 7, -40, 500]), rng.choice([0, 30, 200]))
    for _ in range(rng.choice([0, 1, 1, 2])):
        frame = frame.filter(predicate(rng))
    kind = rng.choice(["rows", "total", "groups"])
    if kind == "rows":
        frame = frame.filter(pl.col("small") != 4).select("text", x=number(rng), y=predicate(rng))
        return frame.head(rng.choice([5, ROWS, ROWS])), True
    totals = [aggregate(rng).alias(f"a{index}") for index in range(rng.randint(1, 2))]
    if kind == "total":
        return frame.select(totals), False
    keys = [pl.col(name) for name in rng.sample(list(POOLS), rng.randint(1, 2))]
    keys[0] = rng.choice([keys[0], keys[0], number(rng, 1).alias("key")])
    if rng.random() < 0.5:
        return frame.group_by(keys, maintain_order=True).agg(totals), False
    return frame.group_by(keys).agg(totals).sort(pl.nth(range(len(keys)))), False


def check(seed, device):
    """Whether the query was taken over whole, or None if Polars refuses it."""
    own, ours = sources(device)
    try:
        frame, is_exact = query(seed, own)
        expected = frame.collect(engine="in-memory")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    frame = query(seed, ours)[0]
    explanation = Engine().explain(frame)
    for engine in (Engine(), "in-memory"):
        try:
            found = frame.collect(engine=engine)
            assert_frame_equal(found, expected, check_exact=is_exact, rel_tol=1e-11, abs_tol=1e-12)
        except Exception as error:
            error.add_note(f"seed {seed} on {engine}\n{frame.explain()}\n{explanation}")
            raise
    return "Polars" not in explanation


def test_generated_queries_equal_polars(device):
    if device == HOST:
        pytest.skip("kernels compile slowly for the host")
    seeds = range(SEEDS if device == "cpu" else 40)
    outcomes = [check(seed, device) for seed in seeds]
    assert outcomes.count(True) > outcomes.count(False), "most queries should be taken over"


@pytest.mark.parametrize("scale", [0, 1, 2])
def test_decimal_products_and_casts_round_half_to_even(scale):
    values = pl.Series("x", [Decimal(n).scaleb(-3) for n in range(-3000, 3001)], pl.Decimal(9, 3))
    x, own = pl.col("x"), values.to_frame()
    exprs = {"square": x * x, "half": x * Decimal("0.5"), "cast": x.cast(pl.Decimal(9, scale))}
    frame = scan(ge.table(own, device="cpu")).filter(x != 1).select(**exprs)
    assert "Polars" not in Engine().explain(frame)
    assert_frame_equal(frame.collect(engine=Engine()), own.filter(x != 1).select(**exprs))


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int64])
def test_division_by_a_literal_has_polars_last_bit(dtype):
    own, x = pl.Series("x", range(1000), dtype).to_frame(), pl.col("x")
    frame = scan(ge.table(own, device="cpu")).filter(x > 0).select(x / 7)
    assert "Polars" not in Engine().explain(frame)
    expected = own.filter(x > 0).select(x / 7)
    assert_frame_equal(frame.collect(engine=Engine()), expected, check_exact=True)
