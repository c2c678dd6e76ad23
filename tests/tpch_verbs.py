"""TPC-H's Q1 and Q6, written with verbs."""

from datetime import date, timedelta
from decimal import Decimal

import gpu_encodings as ge
from gpu_encodings import col

Q6_COLUMNS = ["l_shipdate", "l_discount", "l_quantity", "l_extendedprice"]
Q1_COLUMNS = [*Q6_COLUMNS, "l_tax", "l_returnflag", "l_linestatus"]


def q1(lineitem, days=90):
    quantity = col("l_quantity")
    price = col("l_extendedprice")
    discount = col("l_discount")
    discounted = price * (1 - discount)
    return (
        lineitem.filter(col("l_shipdate") <= date(1998, 12, 1) - timedelta(days))
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            quantity.sum().alias("sum_qty"),
            price.sum().alias("sum_base_price"),
            discounted.sum().alias("sum_disc_price"),
            (discounted * (1 + col("l_tax"))).sum().alias("sum_charge"),
            quantity.mean().alias("avg_qty"),
            price.mean().alias("avg_price"),
            discount.mean().alias("avg_disc"),
            ge.len().alias("count_order"),
        )
        .sort("l_returnflag", "l_linestatus")
    )


def q6(lineitem, year=1994):
    return lineitem.filter(
        (col("l_shipdate") >= date(year, 1, 1))
        & (col("l_shipdate") < date(year + 1, 1, 1))
        & col("l_discount").between(Decimal("0.05"), Decimal("0.07"))
        & (col("l_quantity") < 24)
    ).agg((col("l_extendedprice") * col("l_discount")).sum().alias("revenue"))
