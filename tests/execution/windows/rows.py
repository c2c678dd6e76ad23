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
# Pairs of columns whose sums of products would cancel, overflow or vanish.
HARD = {
    "floats": ([1e15, 1e15 + 1, 1e15 + 2, 5.0], [3.0, 1.0, 0.5, None]),
    "integers": ([17 * 10**17 + step for step in (0, 1, 5)], [-(2**63), 0, 2**63 - 1]),
    "large": ([1e200, 3e200, 2e200], [1e-120, 3e-120, 4e-120]),
    "decimals": ([Decimal("1.25"), Decimal("2.50"), Decimal("0.75")], [*map(Decimal, "113")]),
    "offset": ([1e4 + step / 7 for step in range(9)], [1e4 + step % 4 / 3 for step in range(9)]),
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
