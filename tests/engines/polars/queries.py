"""TPC-H's Q1 and Q6, as Polars' users write them."""

from datetime import date, timedelta

import polars as pl


def q1(lineitem, days=90):
    discounted = pl.col("l_extendedprice") * (1 - pl.col("l_discount"))
    return (
        lineitem.filter(pl.col("l_shipdate") <= date(1998, 12, 1) - timedelta(days))
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            pl.sum("l_quantity").alias("sum_qty"),
            pl.sum("l_extendedprice").alias("sum_base_price"),
            discounted.sum().alias("sum_disc_price"),
            (discounted * (1 + pl.col("l_tax"))).sum().alias("sum_charge"),
            pl.mean("l_quantity").alias("avg_qty"),
            pl.mean("l_extendedprice").alias("avg_price"),
            pl.mean("l_discount").alias("avg_disc"),
            pl.len().alias("count_order"),
        )
        .sort("l_returnflag", "l_linestatus")
    )


def q6(lineitem, year=1994):
    shipped = pl.col("l_shipdate").is_between(date(year, 1, 1), date(year + 1, 1, 1), closed="left")
    return (
        lineitem.filter(shipped)
        .filter(pl.col("l_discount").is_between(0.05, 0.07))
        .filter(pl.col("l_quantity") < 24)
        .with_columns((pl.col("l_extendedprice") * pl.col("l_discount")).alias("revenue"))
        .select(pl.sum("revenue"))
    )


def with_floats(frame):
    return frame.with_columns(pl.selectors.decimal().cast(pl.Float64))
