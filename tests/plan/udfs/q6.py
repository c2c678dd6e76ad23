"""Q6 with Python functions, each beside the same query in expressions of the same types."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

import gpu_encodings as ge
from gpu_encodings import col
from tests import tpch_verbs

DAY, DISCOUNT, QUANTITY, PRICE = map(col, tpch_verbs.Q6_COLUMNS)
FIRST, LAST = ((date(year, 1, 1) - date(1970, 1, 1)).days for year in (1994, 1995))


@ge.udf
def revenue(price: float, discount: float) -> float:
    return price * discount


@ge.udf
def whole_revenue(price: int, discount: int) -> int:
    return price * discount


@ge.udf
def qualifies(day: int, discount: float, quantity: float) -> bool:
    return FIRST <= day < LAST and 0.05 <= discount <= 0.07 and quantity < 24


def typed(lineitem, numbers):
    """Dates as days, and decimals as they are, as floats or as hundredths."""
    day, *decimals = (lineitem[name] for name in tpch_verbs.Q6_COLUMNS)
    if numbers != "decimal":
        cents = (pc.multiply(each, 100).cast(pa.int64()) for each in decimals)
        decimals = [pc.divide(each, 100.0) if numbers == "float" else each for each in cents]
    return pa.table([day.cast(pa.int32()), *decimals], tpch_verbs.Q6_COLUMNS)


def _kept(low=0.05, high=0.07, most=24):
    return DAY.between(FIRST, LAST - 1) & DISCOUNT.between(low, high) & (most > QUANTITY)


def _query(predicate, value):
    return lambda table: table.filter(predicate).agg(value.sum().alias("revenue"))


_AS_FLOATS = PRICE.cast(pa.float64()) * DISCOUNT.cast(pa.float64())
# The columns' type, the query with functions, and the query with expressions.
PAIRS = {
    "decimal": ("decimal", _query(_kept(), revenue(PRICE, DISCOUNT)), _query(_kept(), _AS_FLOATS)),
    "float": (
        "float",
        _query(_kept(), revenue(PRICE, DISCOUNT)),
        _query(_kept(), PRICE * DISCOUNT),
    ),
    "int": (
        "int",
        _query(_kept(5, 7, 2400), whole_revenue(PRICE, DISCOUNT)),
        _query(_kept(5, 7, 2400), PRICE * DISCOUNT),
    ),
    "filter": (
        "float",
        _query(qualifies(DAY, DISCOUNT, QUANTITY), revenue(PRICE, DISCOUNT)),
        _query(_kept(), PRICE * DISCOUNT),
    ),
}
