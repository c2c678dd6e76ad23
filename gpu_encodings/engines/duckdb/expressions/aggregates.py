"""Turns DuckDB's bound aggregates into ours, where ours give the same values."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np
import pyarrow as pa

from gpu_encodings.engines.duckdb.expressions.terms import Term
from gpu_encodings.engines.duckdb.expressions.translator import Translator
from gpu_encodings.engines.duckdb.reading import nested
from gpu_encodings.engines.duckdb.reading.constants import constant, type_of
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree, function_name
from gpu_encodings.engines.duckdb.reading.types import BOOLEAN, FLOATS, INTEGERS, SqlType
from gpu_encodings.plan.expressions import Expr, row_count, when
from gpu_encodings.plan.windows import Quantile

_SAME = {
    **{name: name for name in ("min", "max", "count")},
    "bool_and": "all",
    "bool_or": "any",
    "stddev": "std",
    "stddev_samp": "std",
    "variance": "var",
    "var_samp": "var",
}
_EXTREMES = {
    **dict.fromkeys(("arg_min", "argmin", "min_by", "arg_min_null"), "min_by"),
    **dict.fromkeys(("arg_max", "argmax", "max_by", "arg_max_null"), "max_by"),
}
_ENDS = {"first": "first", "arbitrary": "first", "any_value": "first", "last": "last"}
_QUANTILES = ("median", "quantile", "quantile_disc", "quantile_cont")
# Repeats of a value do not change these, and `count` has a kernel that skips them.
_TAKE_DISTINCT = frozenset({"count", "min", "max", "bool_and", "bool_or"})
# DuckDB divides most averages in the long double of the processor, which NumPy shares.
_DOUBLE_BITS, _LONG_DOUBLE_BITS = 53, np.finfo(np.longdouble).nmant + 1


def needs_distinct_rows(bound: Tree) -> bool:
    """Whether the repeats of its values must be filtered out before `aggregate` can take it."""
    if bound["aggregate_type"] != "DISTINCT":
        return False
    return function_name(bound) not in _TAKE_DISTINCT or counted_fields(bound) is not None


def counted_fields(bound: Tree) -> list[Tree] | None:
    """The `a` and `b` of `count((a, b))`."""
    args = bound.get("children")
    return nested.fields(args[0]) if args and function_name(bound) == "count" else None


def aggregate(translator: Translator, bound: Tree, among: Expr | None = None) -> Term:
    """`among` is a condition on the rows, beside that of its own FILTER."""
    name, result = function_name(bound), type_of(bound)
    if bound.get("order_bys"):
        raise Declined(f"{name} with ORDER BY has no kernel")
    if needs_distinct_rows(bound):
        raise Declined(f"{name}(DISTINCT) has no kernel here")
    keep = among
    if bound.get("filter"):
        own = translator.value(bound["filter"])
        keep = own if among is None else among & own
    is_plain = result.arrow is not None and bound.get("state_export", "NONE") == "NONE"
    total = _total(translator, bound, keep) if is_plain else None
    if total is None:
        raise Declined(f"the aggregate {name} has no kernel")
    return Term(total, result)


def _total(translator: Translator, bound: Tree, keep: Expr | None) -> Expr | None:
    name, args = function_name(bound), bound.get("children", [])
    if name in ("count", "count_star") and not args:
        return row_count() if keep is None else when(keep).then(1).count()
    if name.startswith(("var", "stddev", "covar", "corr")):
        args = list(map(_as_integers, args))
    values = list(map(translator.value, args))
    if name in ("sum", "avg", "mean", "count_if", "countif"):
        return _added(name, values[0], type_of(args[0]), keep)
    if name in _ENDS:
        if name == "any_value":
            keep = ~_where(keep, values[0]).is_null()
        return Expr(_ENDS[name], (values[0],) if keep is None else (values[0], keep))
    values = [_where(keep, value) for value in values]
    if name in _QUANTILES:
        return _quantile(bound, values[0])
    match values:
        case [x] if name == "count" and bound["aggregate_type"] == "DISTINCT":
            return x.n_unique()
        case [x] if name in _SAME:
            return Expr(_SAME[name], (x,))
        case [x, by] if name in _EXTREMES:
            by = by if name.endswith("_null") else _where(~x.is_null(), by)
            return Expr(_EXTREMES[name], (x, by))
        case [x] if name == "var_pop":
            return _population_variance(x)
        case [x] if name == "stddev_pop":
            return _population_variance(x).sqrt()
        case [y, x]:
            return _regression(name, y, x)
    return None


def _as_integers(bound: Tree) -> Tree:
    """Undoes an exact cast to DOUBLE, since a variance of integers seldom needs a second pass."""
    if bound["type"] != "OPERATOR_CAST" or type_of(bound).name != "DOUBLE":
        return bound
    operand: Tree = bound["children"][0]
    kind = INTEGERS.get(type_of(operand).name)
    return operand if kind and kind.bit_width <= 32 else bound


def _where(keep: Expr | None, value: Expr) -> Expr:
    return value if keep is None else when(keep).then(value).otherwise(None)


def _added(name: str, value: Expr, source: SqlType, keep: Expr | None) -> Expr:
    count = _where(keep, value).count()
    if not (source.name in FLOATS or source.is_exact or source == BOOLEAN):
        raise Declined(f"{name} of {source.name} has no kernel")
    if source.name not in (*FLOATS, "DECIMAL"):
        value = value.cast(INTEGERS["HUGEINT"])
    total = _where(keep, value).sum()
    if name not in ("avg", "mean"):
        return total
    if not source.is_exact:
        # Unlike ours, DuckDB's mean of floats is infinite where the sum overflows.
        return total / count
    digits = source.arrow.precision if source.name == "DECIMAL" else None  # type: ignore[union-attr]
    is_short = source.name == "SMALLINT" or (digits is not None and digits <= 4)
    return Expr("average", (total, count), _DOUBLE_BITS if is_short else _LONG_DOUBLE_BITS)


def _quantile(bound: Tree, value: Expr) -> Expr:
    name, given, source = (
        function_name(bound),
        bound["function_data"],
        type_of(bound["children"][0]),
    )
    if given["desc"]:
        raise Declined(f"{name} in descending order has no kernel")
    (share,) = (
        constant({"expression_class": "BOUND_CONSTANT", "value": q}) for q in given["quantiles"]
    )
    assert isinstance(share, Decimal | float)
    has_between = source.name not in ("VARCHAR", "BLOB", "BOOLEAN")
    if name in ("quantile", "quantile_disc") or not has_between:
        # DuckDB takes a double for a fraction near it, which is sure only if it is a short one.
        if isinstance(share, float) and round(share, 6) != share:
            raise Declined(f"{name} has a kernel only for a DOUBLE of up to 6 decimal places")
        return Expr("quantile", (value,), Quantile(Decimal(str(share)), "disc"))
    is_number = (source.is_exact and source.name != "HUGEINT") or source.name in FLOATS
    if not (is_number or source.name in ("DATE", "TIMESTAMP")):
        raise Declined(f"{name} of {source.name} has no kernel")
    return Expr("quantile", (value,), Quantile(share, "cont"))


def _population_variance(x: Expr) -> Expr:
    count = x.count()
    return when(count == 1).then(0.0).otherwise(x.var() * ((count - 1) / count))


def _regression(name: str, y: Expr, x: Expr) -> Expr | None:
    """These see only the rows that have both values."""
    if name == "corr":
        return Expr("corr", (y, x))
    if name in ("covar_pop", "covar_samp"):
        return Expr("cov", (y, x), int(name == "covar_samp"))
    if not name.startswith("regr_"):
        return None
    covariance, correlation = Expr("cov", (y, x), 0), Expr("corr", (y, x))
    y, x = _where(~x.is_null(), y), _where(~y.is_null(), x)
    count, var_x, var_y = x.count(), _population_variance(x), _population_variance(y)
    mean_x, mean_y = x.sum() / count, y.sum() / count
    slope = when(var_x == 0.0).then(math.nan).otherwise(covariance / var_x)
    fit = when(var_y == 0.0).then(1.0).otherwise(correlation * correlation)
    return {
        "regr_count": count.cast(pa.uint32()),
        "regr_avgx": mean_x,
        "regr_avgy": mean_y,
        "regr_sxx": var_x * count,
        "regr_syy": var_y * count,
        "regr_sxy": covariance * count,
        "regr_slope": slope,
        "regr_intercept": _where(slope != math.nan, mean_y - slope * mean_x),
        "regr_r2": _where(var_x != 0.0, fit),
    }.get(name)
