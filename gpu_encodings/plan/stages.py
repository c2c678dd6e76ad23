"""Lowers the steps of a query that fuse into one pass, and caches the plans by shape."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

from gpu_encodings.columns import Signature
from gpu_encodings.dtypes import TILE_ROWS
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.logical import BOOLEAN
from gpu_encodings.plan import comparisons, ops
from gpu_encodings.plan.aggregates import Aggregates
from gpu_encodings.plan.expressions import Expr, conjuncts, flatten
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.ops import TRUE
from gpu_encodings.plan.programs import Accumulator, Output, Program, Reduction, merged, only_where
from gpu_encodings.plan.scopes import Carried, Scope, bind
from gpu_encodings.plan.values import Value, null


class Step(NamedTuple):
    kind: str  # filter, select, agg, or runs: a key, then aggregates over its runs.
    exprs: tuple[Expr, ...]
    names: tuple[str, ...] = ()


class Result(NamedTuple):
    name: str
    output: Output | None  # None for a carried column.
    column: int | None  # The input that it repeats, if it does.


@dataclass(frozen=True, eq=False)
class Projection:
    filter: Program | None
    results: tuple[Result, ...]

    @cached_property
    def programs(self) -> list[Program]:
        """Without a filter, a repeated input needs no kernel."""
        computed = (r.output for r in self.results if self.filter or r.column is None)
        return [*filter(None, [self.filter]), *(output.program for output in computed if output)]


@dataclass(frozen=True, eq=False)
class Aggregation:
    reduction: Reduction
    results: tuple[Result, ...]  # Over the accumulators' totals.

    @cached_property
    def programs(self) -> list[Program]:
        return [self.reduction.program]


@dataclass(frozen=True, eq=False)
class RunAggregation:
    heads: Program  # Its values differ from one run to the next.
    key: Result
    reductions: tuple[Reduction, ...]  # One accumulator each.
    results: tuple[Result, ...]

    @cached_property
    def programs(self) -> list[Program]:
        return [self.heads, *(reduction.program for reduction in self.reductions)]


Plan: TypeAlias = Projection | Aggregation | RunAggregation


class Inputs(NamedTuple):
    """All that a plan knows of its table."""

    names: tuple[str, ...]
    signatures: tuple[Signature | str, ...]
    rows: int  # An upper bound.


def inputs(names: tuple[str, ...], signatures: tuple[Signature | str, ...], rows: int) -> Inputs:
    return Inputs(names, signatures, max(1 << rows.bit_length(), TILE_ROWS))


@dataclass(frozen=True)
class Stage:
    """Steps that run as one pass. Stages are equal if only their literals' values differ."""

    shape: tuple[Hashable, ...]
    steps: Sequence[Step] = field(compare=False)
    literals: Sequence[Literal] = field(compare=False)
    slots: dict[object, int] = field(compare=False)


def stage(steps: Sequence[Step]) -> Stage:
    shape: list[Hashable] = []
    literals: list[Literal] = []
    for step in steps:
        shape += step.kind, step.names
        for expr in step.exprs:
            flatten(expr, shape, literals)
    # Which literals are equal decides which subexpressions are shared, so it is part of the shape.
    slots: dict[object, int] = {}
    shape += [slots.setdefault(literal.identity, slot) for slot, literal in enumerate(literals)]
    return Stage(tuple(shape), steps, literals, slots)


@lru_cache(maxsize=1024)
def plan(stage: Stage, table: Inputs) -> Plan:
    columns = enumerate(zip(table.names, table.signatures, strict=True))
    scope = Scope(table.names, [bind(index, *column) for index, column in columns], stage.slots)
    kept = Program()
    for step in stage.steps:
        if step.kind == "filter":
            kept = _filter(kept, scope, step.exprs[0])
        elif step.kind == "select":
            scope = Scope(step.names, [scope.lower(expr) for expr in step.exprs], stage.slots)
        elif step.kind == "agg":
            aggregates = Aggregates(table.rows)
            results = _aggregate(scope, step.names, step.exprs, aggregates)
            return Aggregation(_reduction(kept, aggregates, *aggregates.accumulators), results)
        else:
            return _runs(scope, step, table.rows)
    is_filtered = kept.keep is not TRUE or kept.filter_faults
    results = tuple(map(_result, scope.names, scope.bindings))
    return Projection(kept if is_filtered else None, results)


def _filter(kept: Program, scope: Scope, predicate: Expr) -> Program:
    # Each operand of & is a filter of its own, so that earlier ones guard later ones.
    for term in conjuncts(predicate):
        is_null = term._op == "literal" and term._detail.logical is None
        value = comparisons.boolean(
            scope.site(term), null(BOOLEAN) if is_null else scope.value(term)
        )
        faults = merged(kept.filter_faults, only_where(kept.keep, value.faults))
        kept = Program(ops.both(kept.keep, value.valid, value.op), filter_faults=faults)
    return kept


def _result(name: str, binding: Value | Carried) -> Result:
    return Result(name, binding.output() if isinstance(binding, Value) else None, binding.column)


def _aggregate(
    scope: Scope, names: Sequence[str], exprs: Sequence[Expr], aggregates: Aggregates
) -> tuple[Result, ...]:
    results = []
    for name, expr in zip(names, exprs, strict=True):
        if expr._per_row:
            raise InvalidValueError(
                f"{expr} uses a column outside an aggregate: add .sum(), .min() or the like"
            )
        value = scope.value(expr, aggregates)
        is_total = value.op.kind == "read" and value.valid is TRUE and not value.faults
        results.append(Result(name, value.output(), value.op.detail.column if is_total else None))
    return tuple(results)


def _reduction(kept: Program, aggregates: Aggregates, *accumulators: Accumulator) -> Reduction:
    values = tuple(accumulator.value for accumulator in accumulators)
    masks = tuple(accumulator.mask for accumulator in accumulators)
    program = replace(kept, values=values, masks=masks, faults=aggregates.faults)
    return Reduction(program, accumulators)


def _runs(scope: Scope, step: Step, rows: int) -> RunAggregation:
    key = scope.value(step.exprs[0])
    compared = ops.sort_key(key.op)
    parts = [ops.choose(key.valid, compared, ops.placeholder(compared.dtype))]
    if key.valid is not TRUE:
        parts.append(ops.sort_key(key.valid))
    aggregates = Aggregates(rows, never_empty=True)
    results = _aggregate(scope, step.names[1:], step.exprs[1:], aggregates)
    return RunAggregation(
        Program(values=tuple(parts), faults=key.faults),
        _result(step.names[0], key),
        tuple(_reduction(Program(), aggregates, each) for each in aggregates.accumulators),
        results,
    )
