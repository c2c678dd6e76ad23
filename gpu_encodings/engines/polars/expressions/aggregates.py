"""Polars' aggregates, from ours."""

from __future__ import annotations

import math
from dataclasses import replace

import polars as pl
import pyarrow as pa

from gpu_encodings.engines.polars.expressions import arithmetic, casts
from gpu_encodings.engines.polars.expressions.values import Declined, Level, Value, limits, within
from gpu_encodings.engines.polars.reading.terms import Term
from gpu_encodings.plan.expressions import Expr, corr, cov, row_count, when
from gpu_encodings.plan.windows import Quantile

# Polars rounds the mean, so past this its variance of close integers differs from the exact one,
# which ours is, within nine digits.
_SPREAD_LIMIT = 2**29


def aggregate(
    term: Term, value: Value | None, mask: Expr | None, rows: int, other: Value | None = None
) -> Value:
    """Of the rows where `mask` is true, among at most `rows`. `len` alone has no `value`.

    `other` is the second operand of an aggregate that has one.
    """
    name, option = term.name, term.options[0] if term.options else None
    length = row_count() if mask is None else mask.sum().fill_null(0)

    def count(expr: Expr) -> Value:
        if not within((0, rows), limits(term.dtype)):
            raise Declined(f"a count of {rows:,} rows does not fit {term.dtype}")
        return Value(expr, term.dtype, Level.GROUP, (0, rows))

    def result(expr: Expr) -> Value:
        return Value(expr, term.dtype, Level.GROUP, value.bounds if value else (0, 0))

    if value is None or (name == "count" and option):
        return count(length)
    x, dtype = value.typed(), value.dtype
    x = x if mask is None else when(mask).then(x)
    if other is not None and name in ("min_by", "max_by", "corr"):
        if mask is not None or other.level is not Level.ROW:
            raise Declined(f"the operands of {name} may differ in length")
        return result(_of_two(term, value, other))
    match name:
        case "first" | "last":
            return result(Expr(name, (x,) if mask is None else (x, mask)))
        case "first_non_null" | "last_non_null":
            return result(Expr(name.removesuffix("_non_null"), (x, ~x.is_null())))
        case "median" | "quantile" if dtype.is_numeric() or dtype == pl.Boolean:
            q = other.constant if other else 0.5
            if not (isinstance(q, int | float) and 0 <= q <= 1):
                raise Declined("a quantile must be a literal from 0 to 1")
            detail = Quantile(float(q), option or "linear", is_guarded=False)
            found = Expr("quantile", (x,), detail).cast(pa.float64())
            return casts.cast(Value(found, pl.Float64(), Level.GROUP), term.dtype)
        case "count":
            return count(x.count())
        case "null_count":
            return count(length - x.count())
        case "n_unique":
            return count(x.n_unique() + (x.count() < length).cast(pa.int64()))
        case "Any" | "All" if option and dtype == pl.Boolean:
            return result(x.any().fill_null(False) if name == "Any" else x.all().fill_null(True))
        case "min" | "max" if not dtype.is_float():
            return result(x.min() if name == "min" else x.max())
        # To us NaN is the greatest number. Polars skips it unless it is alone, or is asked not to.
        case "min" if option:
            return result(when(x.max() == math.nan).then(x.max()).otherwise(x.min()))
        case "min":
            return result(x.min())
        case "max":
            return result(
                x.max() if option else when(x != math.nan).then(x).max().fill_null(x.max())
            )
        case "sum" | "mean" | "std" | "var" if dtype == pl.Float32:
            raise Declined(f"Polars rounds the {name} of Float32 as it goes: cast to Float64")
        case "sum" if option:
            # SQL's sum, which is null over no values.
            total = aggregate(term._replace(options=(False,)), value, mask, rows)
            return replace(total, expr=when(x.count() > 0).then(total.expr))
        case "sum" if dtype == pl.Boolean:
            return count(x.sum().fill_null(0))
        case "sum" if dtype == pl.Float64:
            return result(x.sum().fill_null(0.0))
        case "sum" if value.is_exact:
            return _exact_sum(Value(x, dtype, bounds=value.bounds), term, rows)
        case "mean" if dtype == pl.Float64:
            # Unlike ours, Polars' mean is infinite where the sum overflows.
            return result(x.sum() / x.count())
        case "mean" if dtype.is_numeric() or dtype == pl.Boolean:
            casts.check_digits(value.magnitude * rows)
            return result(x.mean())
        case "std" | "var" if option not in (0, 1):
            raise Declined(f"{name} is supported only with ddof=0 or ddof=1")
        case "std" | "var" if value.is_exact and value.magnitude > _SPREAD_LIMIT:
            raise Declined(f"Polars loses digits of the {name} of large values: cast to Float64")
        case "std" | "var" if dtype.is_numeric() and option == 0:
            # One value alone gives 0, unless it is infinite or NaN.
            n, alone = x.count(), x.mean() - x.mean()
            spread = when(n == 1).then(alone).otherwise(x.var() * ((n - 1) / n))
            return result(spread.sqrt() if name == "std" else spread)
        case "std" | "var" if dtype.is_numeric():
            return result(x.std() if name == "std" else x.var())
    raise Declined(f"{name} of {dtype} is not supported")


def _of_two(term: Term, a: Value, b: Value) -> Expr:
    x, y = a.typed(), b.typed()
    match term.name, term.options:
        case "min_by", _:
            return x.min_by(y)
        case "max_by", _:
            # Polars skips NaN unless it is alone. To us it is the greatest, even once negated.
            return x.min_by(-y) if b.dtype.is_float() else x.max_by(y)
        case "corr", ("pearson",) | ("covariance", 0 | 1) if term.dtype == pl.Float64:
            if any(each.is_exact and each.magnitude > _SPREAD_LIMIT for each in (a, b)):
                raise Declined("Polars loses digits of the covariance of large values")
            if all(each.dtype.is_integer() or each.dtype.is_float() for each in (a, b)):
                return (
                    corr(x, y) if term.options[0] == "pearson" else cov(x, y, ddof=term.options[1])
                )
    raise Declined(f"{term.name} of {a.dtype} and {b.dtype} is not supported")


def _exact_sum(value: Value, term: Term, rows: int) -> Value:
    bounds = min(value.bounds[0], 0) * rows, max(value.bounds[1], 0) * rows
    total = Value(value.expr.sum().fill_null(0), term.dtype, Level.GROUP, bounds)
    if not term.dtype.is_decimal() and not arithmetic.is_plain(total):
        wide = value.expr.cast(casts.WIDE).sum().fill_null(0)
        return casts.wrapped(replace(total, expr=wide))
    if not within(bounds, limits(term.dtype)):
        raise Declined(f"the columns' bounds allow a sum that does not fit {term.dtype}")
    return total
