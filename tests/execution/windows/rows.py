"""Seeded rows with ties, nulls and special values, and a comparison of columns."""

import datetime
import math
import random
from decimal import Decimal

import pyarrow as pa

from tests.execution.queries.groups import is_same

_WORDS = ["", "ash", "elm", "oak", "yew", "é€", "a longer name than a view holds"]
_COLUMNS = {
    "k": (pa.int32(), lambda r: r.randrange(4)),
    "name": (pa.string(), lambda r: r.choice(_WORDS)),
    "o": (pa.int64(), lambda r: r.randrange(-20, 20)),
    "i": (pa.int64(), lambda r: r.randrange(-1000, 1000)),
    "f": (pa.float64(), lambda r: r.uniform(-100, 100)),
    "odd": (pa.float64(), lambda r: r.choice([math.nan, math.inf, -math.inf, *range(-20, 20)]) / 2),
    "d": (pa.decimal128(9, 2), lambda r: Decimal(r.randrange(-(10**6), 10**6)).scaleb(-2)),
    "wide": (pa.decimal128(38, 0), lambda r: Decimal(r.randrange(-(10**27), 10**27))),
    "day": (pa.date32(), lambda r: datetime.date(2020, 1, 1) + datetime.timedelta(r.randrange(90))),
    "b": (pa.bool_(), lambda r: r.random() < 0.8),
}


def generated(length, seed=0, nulls=0.15):
    """The column `row` numbers them."""
    r = random.Random(seed)
    columns = {
        name: pa.array([None if r.random() < nulls else value(r) for _ in range(length)], kind)
        for name, (kind, value) in _COLUMNS.items()
    }
    return pa.table({"row": pa.array(range(length), pa.int64()), **columns})


def assert_alike(actual, expected, what=""):
    """Floats have nine digits, and all else is exact."""
    assert len(actual) == len(expected), what
    for row, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert is_same(found, wanted, 1e-10), f"{what}, row {row}: {found!r}, not {wanted!r}"
