"""Finishes a handful of groups with Python's own numbers, which is quicker than calls into NumPy.

A projection is written once as a Python function. As in a kernel, constants and literals are passed
to it, so users' names and values never enter its source.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpu_encodings.core.dtypes import F64, I128, Vector
from gpu_encodings.encodings.arrow.decoded import DecodedColumn, ListedColumn
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op
from gpu_encodings.plan.physical.plans import Projection
from gpu_encodings.plan.physical.programs import Output

# A longer table takes more time to list than NumPy takes to finish.
_MOST_LISTED = 256
_ARITHMETIC = {"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}"}
_TEMPLATES = {
    **_ARITHMETIC,
    "less": "{0} < {1}",
    "equal": "{0} == {1}",
    "not": "not {0}",
    "flip_sign": "-{0}",
    "choose": "{1} if {0} else {2}",
    "nearest_quotient": "{0} / ({1} or 1)",
    "extended_quotient": "float(longdouble({0}) / longdouble({1} or 1))",
    "shift_right": "{0} >> {detail}",
    "low_bits": "{0} % 2**{detail}",
    "lookup": "{detail}[min({0} % 2**32, len({detail}) - 1)]",
    "from_ordered": "from_ordered({0})",
}


class _DeclinedError(Exception):
    pass


def finish(
    finals: Projection, totals: Sequence[Vector], literals: Sequence[Literal]
) -> list[DecodedColumn] | None:
    """Declines an operation that it lacks, and a fault, which the general path then raises."""
    function = _function(finals)
    if function is None:
        return None
    try:
        rows = function(map(_listed, totals), literals)
    except (_DeclinedError, ArithmeticError):  # The values under nulls are arbitrary.
        return None
    if not rows:
        return None
    return [
        ListedColumn(output.logical, column, output.nullable, output.bounds)
        for (_, output, *_), column in zip(finals.results, zip(*rows, strict=True), strict=True)
        if output
    ]


def _listed(vector: Vector) -> Any:
    if len(vector) > _MOST_LISTED:
        raise _DeclinedError
    if not isinstance(vector, np.ndarray):
        return vector.to_pylist()
    if vector.dtype.names:
        return [high << 64 | low for low, high in vector.tolist()]
    return vector.tolist()


def _from_ordered(key: int) -> Any:
    return struct.unpack("d", struct.pack("Q", (key ^ (key >> 63 & 2**63 - 1)) % 2**64))[0]


def _wrapped(text: str, op: Op, bounds: tuple[int, int]) -> str:
    """Integers wrap, as in a kernel. Past 128 bits there is a fault."""
    if op.dtype is I128 or op.dtype.holds(bounds):
        return text
    return f"({text} - {op.dtype.low}) % {2 ** (8 * op.dtype.size)} + {op.dtype.low}"


def _template(op: Op) -> str | None:
    kind, dtype = op.kind, op.dtype
    if dtype is not F64 and dtype.kind not in ("bool", "int", "text"):
        return None
    if kind in ("constant", "parameter"):
        return "{detail}"
    if kind == "read":
        return f"totals[{op.detail.column}]"
    if kind in ("and", "or"):
        return f" {kind} ".join(f"{{{index}}}" for index in range(len(op.args)))
    if kind == "cast":
        (arg,) = op.args
        if arg.dtype.kind not in ("bool", "int"):
            return None
        if dtype.kind == "int":
            return _wrapped("+{0}", op, arg.bounds)
        return "float({0})" if dtype is F64 else None
    if kind == "quotient" and dtype is F64:
        return "{0} / {1} if {1} else {0} * copysign(inf, {1})"
    if kind in ("quotient", "modulo") and dtype.kind == "int" and ops.hull(*op.args)[0] >= 0:
        return "{0} // {1}" if kind == "quotient" else "{0} % {1}"
    if kind in _ARITHMETIC and dtype.kind == "int":
        return _wrapped(_ARITHMETIC[kind], op, ops.exact_bounds(kind, *op.args))
    return _TEMPLATES.get(kind)


def _is_stored_as_it_is(output: Output, value: Op) -> bool:
    stored = output.logical.dtype
    if stored.kind == value.dtype.kind == "int":
        return stored.holds(value.bounds)
    return stored is value.dtype


@lru_cache(maxsize=1024)
def _function(finals: Projection) -> Callable[..., list[tuple[Any, ...]]] | None:
    """From the totals and the literals to a row for each group that is kept. Null is None."""
    outputs = [result.output for result in finals.results if result.output]
    keep = finals.filter.keep if finals.filter else TRUE
    steps = ops.ordered([keep, *(op for output in outputs for op in output.program.ops)])
    names = {op: f"v{index}" for index, op in enumerate(steps)}
    scope: dict[str, Any] = {"listed": _listed, "from_ordered": _from_ordered}
    scope |= {"longdouble": np.longdouble}
    scope |= {"copysign": math.copysign, "inf": math.inf, "Declined": _DeclinedError}
    before: list[str] = []
    body: list[str] = []
    varying: set[Op] = set()  # From group to group.
    cells = []
    for op, name in names.items():
        if (template := _template(op)) is None:
            return None
        detail = f"{name}_detail"
        scope[detail] = op.detail
        if callable(op.detail):
            argument = f"listed({detail}(literals))" if op.args else f"{detail}(literals)"
            detail = f"{name}_argument"
            before.append(f"{detail} = {argument}")
        if op.kind == "read" or not varying.isdisjoint(op.args):
            varying.add(op)
        text = template.format(*map(names.get, op.args), detail=detail)
        (body if op in varying else before).append(f"{name} = {text}")
        if op is keep:
            body.append(f"if not {name}: continue")
    for output in outputs:
        program = output.program
        value = (program.values or program.masks)[0]
        if not _is_stored_as_it_is(output, value):
            return None
        body += [f"if {names[fault.condition]}: raise Declined" for fault in program.faults]
        valid = names[program.masks[-1]] if output.nullable else True
        cells.append(f"{names[value]} if {valid} else None")
    lines = [*before, "rows = []", "for totals in zip(*columns):"]
    lines += [f"    {line}" for line in (*body, f"rows.append(({', '.join(cells)},))")]
    exec("\n    ".join(["def finish(columns, literals):", *lines, "return rows"]), scope)
    function: Callable[..., list[tuple[Any, ...]]] = scope.pop("finish")
    return function
