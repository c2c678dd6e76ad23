"""Seeded joins, sorts and slices give what Polars gives, in any order that it promises."""

import math
import random
from datetime import date, datetime
from decimal import Decimal
from functools import cache

import polars as pl
import pytest

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan
from tests.targets import HOST

SEEDS = 25
KEYS = {
    "small": (pl.Int8, [-128, -1, 0, 1, 2, 3, 127]),
    "dense": (pl.Int32, range(-3, 25)),
    "wide": (pl.Int64, [-(2**63), -1, 0, 2, 2**40, 2**63 - 1]),
    "unsigned": (pl.UInt64, [0, 2, 2**63, 2**64 - 1]),
    "float": (pl.Float64, [0.0, -0.0, 1.5, 2.0, math.nan, math.inf, -math.inf]),
    "single": (pl.Float32, [0.0, -0.0, 1.5, 0.1, math.nan]),
    "cents": (pl.Decimal(9, 2), [Decimal(n).scaleb(-2) for n in (-150, 0, 5, 200)]),
    "flag": (pl.Boolean, [False, True]),
    "text": (pl.String, ["", "ash", "elm", "oak", "yew", "é", "a name of more than 12 bytes"]),
    "category": (pl.Categorical, ["pear", "fig", "apple"]),
    "level": (pl.Enum(["low", "mid", "high"]), ["low", "mid", "high"]),
    "day": (pl.Date, [date(1969, 12, 31), date(2020, 2, 29), date(2020, 3, 1)]),
    "moment": (pl.Datetime("us"), [datetime(1969, 1, 1), datetime(2020, 1, 1, 0, 0, 0, 5)]),
}
# Rows, the share of nulls, the share of rows that hold one key, and the encoding of `dense`.
SHAPES = [
    (70, 0.15, 0.0, None),
    (40, 0.0, 0.0, ge.Dictionary),
    (55, 0.1, 0.8, ge.RunEnd),
    (30, 0.0, 0.3, ge.FrameOfReference),
    (25, 0.4, 0.0, ge.Plain),
    (3, 1.0, 0.0, None),
    (1, 0.0, 0.0, None),
    (0, 0.0, 0.0, None),
]
HOWS = ["inner", "left", "right", "full", "semi", "anti"]
ORDERS = ["left_right", "right_left"]
row, dense = pl.col("row"), pl.col("dense")


@cache
def frames(shape, device):
    """Polars' own frame, and ours."""
    rng = random.Random(shape)
    rows, nulls, skew, encoding = SHAPES[shape]

    def values(pool):
        # Each table has its own dictionary.
        pool = rng.sample(pool, len(pool) - (len(pool) > 2))
        chosen = [pool[0] if rng.random() < skew else rng.choice(pool) for _ in range(rows)]
        return [None if rng.random() < nulls else each for each in chosen]

    columns = {name: pl.Series(values(pool), dtype=kind) for name, (kind, pool) in KEYS.items()}
    own = pl.DataFrame(columns).with_columns(row=pl.int_range(rows), list=pl.concat_list(dense))
    table = ge.table(own, {"dense": encoding} if encoding else None, device)
    return own.lazy(), scan(table)


def side(rng, tables):
    frame = tables(rng.choice([0, 1, 2, 3, 4] * 3 + [5, 6, 7]))
    steps = [
        lambda: frame,
        lambda: frame,
        lambda: frame.filter(dense > rng.choice([0, 10, 99])),
        lambda: frame.slice(rng.choice([0, 5, -20]), 18),
        lambda: frame.with_columns(dense=dense.fill_null(1) * 2, flag=pl.lit(True)),
        lambda: frame.sort("dense", "row", descending=True),
    ]
    return rng.choice(steps)()


def some_keys(rng):
    return rng.sample(list(KEYS), rng.choice([1, 1, 2]))


def part(rng, frame):
    offset, length = rng.choice([0, 0, 3, -4, -1000, 1000]), rng.choice([0, 2, 9, 995, None])
    return frame.slice(offset, length) if rng.random() < 0.4 else frame


def equal_keys(rng, tables):
    left, right, how, keys = side(rng, tables), side(rng, tables), rng.choice(HOWS), some_keys(rng)
    left_on, right_on = rng.choice(
        [(keys, keys)] * 4 + [("small", "dense"), ("wide", "dense"), (dense % 5, dense // 2)]
    )
    is_ordered = rng.random() < 0.4
    joined = left.join(
        right,
        left_on=left_on,
        right_on=right_on,
        how=how,
        nulls_equal=rng.random() < 0.4,
        coalesce=rng.choice([None, True, False]) if isinstance(left_on, str | list) else None,
        suffix=rng.choice(["_right", " 2"]),
        maintain_order=rng.choice(ORDERS[: 1 if how in ("semi", "anti") else 2])
        if is_ordered
        else None,
    )
    last = pl.col(joined.collect_schema().names()[-2])
    endings = [
        lambda: (part(rng, joined) if is_ordered else joined, is_ordered),
        lambda: (joined.select(last), is_ordered),
        lambda: (joined.filter((last > row) | last.is_null()), is_ordered),
        lambda: (joined.group_by("text").agg(pl.len(), last.sum(), n=last.count()), False),
        lambda: (joined.select(pl.len()), True),
    ]
    return rng.choice(endings[:1] * 3 + endings)()


def other_conditions(rng, tables):
    left, right = side(rng, tables), side(rng, tables)
    if rng.random() < 0.2:
        order = rng.choice([None, *ORDERS])
        return left.join(right.head(6), how="cross", maintain_order=order), bool(order)

    def condition(name):
        compare = rng.choice(
            [pl.Expr.eq, pl.Expr.ne, pl.Expr.lt, pl.Expr.le, pl.Expr.gt, pl.Expr.ge]
        )
        return compare(pl.col(name), pl.col(f"{name}_right"))

    conditions = [condition(name) for name in some_keys(rng)]
    conditions += rng.choice([[], [], [row + pl.col("row_right") > 30], [pl.col("row_right") > 9]])
    return left.join_where(right, *conditions, how=rng.choice(HOWS[:4])), False


def sorts(rng, tables):
    frame, keys = side(rng, tables), some_keys(rng)
    flags = [[rng.random() < 0.5 for _ in keys] for _ in range(2)]
    if rng.random() < 0.3:
        pick = rng.choice([frame.top_k, frame.bottom_k])
        return pick(rng.choice([0, 4, 99]), by=[*keys, row], reverse=[*flags[0], False]), False
    keys[0] = rng.choice([keys[0], keys[0], dense % 3])
    frame = frame.sort(keys, descending=flags[0], nulls_last=flags[1], maintain_order=True)
    if rng.random() < 0.3:
        frame = frame.group_by(some_keys(rng), maintain_order=True).agg(row.sum())
    return part(rng, frame), True


def distinct_rows(rng, tables):
    frame, keys, is_ordered = side(rng, tables), some_keys(rng), rng.random() < 0.5
    keep = rng.choice(["first", "last", "none"])
    if rng.random() < 0.3:
        frame = frame.join(side(rng, tables), on="small", maintain_order="left_right")
    if rng.random() < 0.4:
        frame, keys, keep = frame.select(keys), None, rng.choice([keep, "any"])
    frame = frame.unique(keys, keep=keep, maintain_order=is_ordered)
    return part(rng, frame) if is_ordered else frame, is_ordered


def concatenations(rng, tables):
    parts = [side(rng, tables) for _ in range(rng.randint(2, 5))]
    if rng.random() < 0.3:
        parts = [each.select("row", *some_keys(rng)) for each in parts]
    frame = pl.concat(parts, how="diagonal")
    if rng.random() < 0.3:
        frame = frame.group_by(row, maintain_order=True).len()
    return part(rng, frame), True


def shared_rows(rng, tables):
    frame, keys = side(rng, tables), some_keys(rng)
    pairs = frame.join(side(rng, tables).select(*keys, n=row), on=keys)
    counts = pairs.group_by("row").agg(pl.len(), most=pl.max("n"))
    forms = [
        lambda: (pairs.join(counts, on="row", how=rng.choice(HOWS)), False),
        lambda: (pl.concat([counts, counts.filter(row > 9)]), False),
        lambda: (pairs.filter(pl.col("n") == pl.max("n").over("row")), False),
        lambda: (part(rng, frame.with_columns(n=pl.len().over(keys), m=row - row.min())), True),
        lambda: (part(rng, frame.filter(dense >= dense.mean().over(keys))), True),
    ]
    return rng.choice(forms)()


def check(make, seed, device):
    """Whether the query ran on the device whole, or None if Polars refuses it."""
    try:
        own, is_ordered = make(random.Random(seed), lambda shape: frames(shape, device)[0])
        expected = own.collect(engine="in-memory")
    except pl.exceptions.PolarsError:
        return None
    query, _ = make(random.Random(seed), lambda shape: frames(shape, device)[1])
    explanation = ""
    try:
        explanation, found = Engine().explain(query), query.collect(engine=Engine())
        assert found.schema == expected.schema
        # Printed rows tell -0.0 from 0.0.
        arranged = list if is_ordered else sorted
        assert arranged(map(repr, found.rows())) == arranged(map(repr, expected.rows()))
    except Exception as error:
        error.add_note(f"seed {seed}\n{query.explain()}\n{explanation}")
        raise
    return "Polars" not in explanation


@pytest.mark.parametrize(
    "make", [equal_keys, other_conditions, sorts, distinct_rows, concatenations, shared_rows]
)
def test_generated_queries_equal_polars(device, make):
    if device == HOST:
        pytest.skip("kernels compile slowly for the host")
    outcomes = [check(make, seed, device) for seed in range(SEEDS if device == "cpu" else 6)]
    assert outcomes.count(True) > 0.6 * len(outcomes), "most queries should be taken over"


def test_the_rows_of_a_concatenation_are_counted_on_the_device():
    def counted(frame):
        return pl.concat([frame, frame.filter(dense > 10), frame.head(3)]).select(pl.len())

    own, ours = map(counted, frames(0, "cpu"))
    found, expected = ours.collect(engine=Engine(strict=True)), own.collect()
    assert (found.schema, found.rows()) == (expected.schema, expected.rows())
