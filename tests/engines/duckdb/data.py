"""Small tables of awkward values."""

import random
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

_FLOATS = [0.0, -0.0, 0.5, 1.5, 2.5, -2.5, 0.1, 1e10, float("nan"), float("inf"), -7.25]
_WORDS = ["", "a", "A", "ab", "a%b", "a_b", "it's", "é", "日本", "b\\", "ba"]


def mixed(rows=300, seed=0):
    draw = random.Random(seed)

    def column(kind, make):
        return pa.array([None if draw.random() < 0.1 else make() for _ in range(rows)], kind)

    def decimals(precision, scale, most):
        kind = pa.decimal128(precision, scale)
        return column(kind, lambda: Decimal(f"{draw.randint(-most, most)}e-{scale}"))

    start = datetime(1969, 12, 1)
    return pa.table(
        {
            "id": pa.array(range(rows), pa.int32()),
            "k": column(pa.int8(), lambda: draw.randint(-2, 3)),
            "h": column(pa.int16(), lambda: draw.randint(-150, 150)),
            "i": column(pa.int32(), lambda: draw.randint(-1000, 1000)),
            "l": column(pa.int64(), lambda: draw.randint(-(2**61), 2**61)),
            "u": column(pa.uint64(), lambda: draw.choice([1, 2, 7, 2**63 + 5])),
            "e": decimals(4, 1, 999),
            "d": decimals(9, 2, 5000),
            "w": decimals(18, 4, 10**17),
            "z": decimals(30, 10, 10**26),
            "f": column(pa.float32(), lambda: draw.choice(_FLOATS)),
            "x": column(pa.float64(), lambda: draw.choice(_FLOATS)),
            "y": column(pa.float64(), lambda: draw.randint(-400, 400) / 8),
            "b": column(pa.bool_(), lambda: draw.random() < 0.5),
            "s": column(pa.string(), lambda: draw.choice(_WORDS)).dictionary_encode(),
            "v": column(pa.string_view(), lambda: draw.choice(_WORDS)),
            "dt": column(pa.date32(), lambda: date(1969, 6, 1) + timedelta(draw.randint(0, 900))),
            "ts": column(pa.timestamp("us"), lambda: start + timedelta(draw.uniform(0, 90))),
        }
    )


def other():
    return pa.table({"k": pa.array([0, 1, 1, 9, None], pa.int8()), "n": [10, 20, None, 40, 50]})
