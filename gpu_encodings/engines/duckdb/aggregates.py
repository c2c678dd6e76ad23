"""Turns DuckDB's bound aggregates into ours, where ours give the same values."""

from __future__ import annotations

import numpy as np

from gpu_encodings.engines.duckdb.terms import Term
from gpu_encodings.engines.duckdb.translate import Translator, type_of
from gpu_encodings.engines.duckdb.trees import Declined, Tree, function_name
from gpu_encodings.engines.duckdb.types import BOOLEAN, FLOATS, INTEGERS
from gpu_encodings.plan.expressions import Expr, row_count, when

_AGGREGATES = {
    **{name: name for name in ("min", "max", "count", "sum")},
    "avg": "mean",
    "mean": "mean",
    "bool_and": "all",
    "bool_or": "any",
    "stddev": "std",
    "stddev_samp": "std",
    "variance": "var",
    "var_samp": "var",
}
# DuckDB divides most averages in the long double of the processor, which NumPy shares.
_DOUBLE_BITS, _LONG_DOUBLE_BITS = 53, np.finfo(np.longdouble).nmant + 1


def aggregate(translator: Translator, bound: Tree) -> Term:
    name, result, args = function_name(bound), type_of(bound), bound.get("children", [])
    how, is_distinct = _AGGREGATES.get(name), bound["aggregate_type"] == "DISTINCT"
    if bound.get("order_bys"):
        raise Declined(f"{name} with ORDER BY has no kernel")
    keep = bound.get("filter") and translator.value(bound["filter"])
    if name == "count_star":
        return Term(row_count() if keep is None else when(keep).then(1).count(), result)
    if how is None or len(args) != 1 or bound.get("state_export", "NONE") != "NONE":
        raise Declined(f"the aggregate {name} has no kernel")
    if is_distinct and how not in ("count", "min", "max", "any", "all"):
        raise Declined(f"{name}(DISTINCT) has no kernel")
    value, source = translator.value(args[0]), type_of(args[0])
    counted = value if keep is None else when(keep).then(value).otherwise(None)
    if how in ("sum", "mean") and source.name not in FLOATS:
        if not (source.is_exact or source == BOOLEAN):
            raise Declined(f"{name} of {source.name} has no kernel")
        value = value if source.name == "DECIMAL" else value.cast(INTEGERS["HUGEINT"])
    if keep is not None:
        value = when(keep).then(value).otherwise(None)
    if how == "mean" and source.is_exact:
        digits = source.arrow.precision if source.name == "DECIMAL" else None  # type: ignore[union-attr]
        is_short = source.name == "SMALLINT" or (digits is not None and digits <= 4)
        bits = _DOUBLE_BITS if is_short else _LONG_DOUBLE_BITS
        return Term(Expr("average", (value.sum(), counted.count()), bits), result)
    if how == "mean":
        # Unlike ours, DuckDB's mean of floats is infinite where the sum overflows.
        return Term(value.sum() / value.count(), result)
    return Term(Expr("n_unique" if is_distinct and how == "count" else how, (value,)), result)
