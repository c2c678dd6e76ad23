"""Types a call to a host function. A rewrite takes the call out before any pass is run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from gpu_encodings.core.dtypes import BOOL, F64, I64
from gpu_encodings.core.errors import InvalidTypeError
from gpu_encodings.core.logical_types import INT64, logical
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.lowering.values import Operand, Site, Value, derived, resolve
from gpu_encodings.plan.physical import ops


def _typed(site: Site, *operands: Operand) -> Value:
    """Stands for any value of the function's type, or null."""
    types = [resolve(site, each).logical.arrow for each in operands]
    try:
        result = logical(site.detail.result_type(types))
    except InvalidTypeError as error:
        site.refuse(str(error))

    def unknown(_: Sequence[Literal]) -> NoReturn:
        site.refuse("it runs on the host, so it needs a table's query")

    bounds = result.bounds if result.dtype.kind == "int" else None
    op = ops.make("parameter", result.dtype, detail=unknown, bounds=bounds)
    return Value(result, op, ops.make("parameter", BOOL, detail=lambda given: unknown(given)))


def _float_bits(site: Site, operand: Operand) -> Value:
    """A key that tells -0.0 from 0.0, and one NaN from another, as a function may."""
    value = resolve(site, operand)
    return derived(INT64, ops.make("float_bits", I64, ops.cast(value.op, F64)), value)


FUNCTIONS: dict[str, Callable[..., Value]] = {"host_call": _typed, "float_bits": _float_bits}
