"""DuckDB's functions of numbers, from ours."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from gpu_encodings.engines.duckdb.expressions.calls import Call
from gpu_encodings.engines.duckdb.reading.trees import Declined
from gpu_encodings.engines.duckdb.reading.types import FLOATS
from gpu_encodings.plan.expressions import Expr, when

ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
# DuckDB's log10 and its angles are the C library's, whose last digit is too often not a kernel's.
_PLAIN: dict[str, Callable[[Expr], Expr]] = {
    "abs": Expr.abs,
    "@": Expr.abs,
    "floor": Expr.floor,
    "ceil": Expr.ceil,
    "ceiling": Expr.ceil,
    "sqrt": Expr.sqrt,
    "exp": Expr.exp,
    "ln": Expr.log,
    "log2": lambda x: x.log(2),
    "radians": Expr.radians,
    "degrees": Expr.degrees,
    "isnan": Expr.is_nan,
    "isinf": Expr.is_infinite,
    "isfinite": Expr.is_finite,
    "sign": lambda x: x.fill_nan(0).sign(),
}
_MODES = {"round": "half_away_from_zero", "round_even": "half_to_even", "trunc": "to_zero"}
_MOST_PLACES = 18


def function(call: Call) -> Expr:
    """Its first argument is a number."""
    name, (first, *others) = call.name, call.args
    if name in ARITHMETIC:
        return _arithmetic(call)
    if name in _PLAIN:
        return _PLAIN[name](first.value)
    if name in ("pow", "power", "**", "^"):
        return first.value ** others[0].value
    if name in _MODES and abs(places := others[0].constant if others else 0) <= _MOST_PLACES:
        return first.value.round(places, _MODES[name])
    call.decline()


def _arithmetic(call: Call) -> Expr:
    name, args, kinds, result = call.name, call.args, call.kinds, call.type
    if len(args) == 1:
        if name == "-" and result.name.startswith("U"):
            raise Declined("DuckDB's negative of an unsigned integer has no kernel")
        return -args[0].value if name == "-" else args[0].value
    is_float = set(kinds) <= FLOATS.keys()
    is_exact = all(each.type.is_exact for each in args) and result.is_exact
    if is_exact and name in ("/", "//"):
        is_exact = name == "//" and result.name not in ("DECIMAL", "HUGEINT")
    if not (is_float or is_exact):
        raise Declined(f"no kernel computes {f' {name} '.join(kinds)} as DuckDB does")
    a, b = (each.value for each in args)
    if is_float and name == "%":
        b = when(b == 0).then(math.nan).otherwise(b)  # DuckDB gives NaN where we would raise.
    value: Expr = ARITHMETIC[name](a, b)
    return value
