"""Lowers the operators of one stage, and caches the plans by shape."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from gpu_encodings.core.dtypes import TEXT
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import BINARY, BOOLEAN, UINT64
from gpu_encodings.plan.expressions import Expr, conjuncts
from gpu_encodings.plan.inputs import Inputs
from gpu_encodings.plan.lowering import comparisons, keys, probes
from gpu_encodings.plan.lowering.filtering import Filtering
from gpu_encodings.plan.lowering.grouping import plan_aggregate
from gpu_encodings.plan.lowering.projecting import project
from gpu_encodings.plan.lowering.scopes import Scope
from gpu_encodings.plan.lowering.values import null
from gpu_encodings.plan.physical.operators import (
    Collect,
    Compute,
    Group,
    Index,
    Keep,
    Operator,
    Order,
    Probe,
    Repeat,
    Stage,
)
from gpu_encodings.plan.physical.ops import TRUE
from gpu_encodings.plan.physical.plans import Body, Ordering, Plan, Side
from gpu_encodings.plan.physical.programs import merged, output

# Literals are kernel arguments, which CUDA limits to 32 kB.
MAX_ARGUMENTS = 900


@lru_cache(maxsize=1024)
def plan(
    stage: Stage,
    table: Inputs,
    sides: tuple[Side, ...] = (),
    counts: tuple[tuple[int, int], ...] = (),
) -> Plan:
    """`counts` gives columns that can be read as codes, with their numbers of distinct values."""
    scope = Scope(stage, table, sides, dict(counts))
    body = _lower(stage.operators, scope)
    if any(len(program.parameters) > MAX_ARGUMENTS for program in body.programs):
        raise InvalidValueError(
            f"one pass may use {MAX_ARGUMENTS} literals: use is_in for a long list of values, or "
            "collect() part of the query first"
        )
    return Plan(body, tuple(scope.dictionaries.wanted), tuple(scope.dictionaries.tables))


def _lower(operators: Sequence[Operator], scope: Scope) -> Body:
    filtering, repetition = Filtering(), None
    for operator in operators:
        match operator:
            case Keep(predicate):
                _filter(scope, filtering, predicate)
            case Compute(names, exprs):
                scope.rename(names, [scope.lower(expr) for expr in exprs])
            case Repeat():
                repetition = probes.repeat(scope)
            case Probe():
                probes.probe(scope, filtering, operator, repetition)
                repetition = None
            case Group():
                return plan_aggregate(scope, filtering, operator)
            case Order():
                return _ordering(scope, operator)
            case Index():
                return probes.index(scope, filtering, operator)
            case Collect():
                return project(scope, filtering, in_any_order=True)
    is_joined = any(isinstance(each, Probe) and not each.keeps_order for each in operators)
    return project(scope, filtering, in_any_order=is_joined)


def _ordering(scope: Scope, order: Order) -> Ordering:
    values = [scope.value(expr) for expr in order.by]
    faults = merged(*(value.faults for value in values))
    words = keys.pack(values, order.descending, scope.dictionaries).words
    return Ordering(
        tuple(
            (output(BINARY if op.dtype is TEXT else UINT64, op, TRUE, faults), is_descending)
            for op, is_descending in words
        )
    )


def _filter(scope: Scope, filtering: Filtering, predicate: Expr) -> None:
    # Each operand of & is a filter of its own, so that earlier ones guard later ones.
    for term in conjuncts(predicate):
        is_null = term._op == "literal" and term._detail.logical is None
        value = null(BOOLEAN) if is_null else scope.value(term)
        filtering.require(comparisons.boolean(scope.site(term), value))
