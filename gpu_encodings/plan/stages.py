"""Lowers the steps of a query that fuse into one stage, and caches the plans by shape."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from gpu_encodings.columns import Signature
from gpu_encodings.dtypes import TEXT, TILE_ROWS
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.logical import BINARY, BOOLEAN, UINT64
from gpu_encodings.plan import calls, comparisons, keys, ops
from gpu_encodings.plan.dictionaries import Dictionaries
from gpu_encodings.plan.expressions import Expr, conjuncts, flatten
from gpu_encodings.plan.grouping import plan_aggregate
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.ops import TRUE
from gpu_encodings.plan.plans import Aggregation, Ordering, Plan, Projection, Result
from gpu_encodings.plan.programs import Program, merged, only_where, output
from gpu_encodings.plan.scopes import Carried, Inputs, Scope, find_column
from gpu_encodings.plan.values import Value, null

# They are passed to a kernel by value, in at most 32 kB.
MAX_ARGUMENTS = 900


class Step(NamedTuple):
    """One verb of a query.

    | kind | detail |
    |---|---|
    | filter, select, with_columns | |
    | agg | how many of the expressions, which come first, are keys |
    | runs | 1: the key, whose runs are the groups |
    | sort | for each expression, whether it is descending |
    | head | the number of rows; never part of a stage |
    """

    kind: str
    exprs: tuple[Expr, ...]
    names: tuple[str, ...] = ()
    detail: Any = None


def inputs(names: tuple[str, ...], signatures: tuple[Signature | str, ...], rows: int) -> Inputs:
    return Inputs(names, signatures, max(1 << rows.bit_length(), TILE_ROWS))


@dataclass(frozen=True)
class Stage:
    """Steps that run as one pass. Stages are equal if only their literals' values differ."""

    shape: tuple[Hashable, ...]
    steps: Sequence[Step] = field(compare=False)
    literals: Sequence[Literal] = field(compare=False)
    slots: dict[object, int] = field(compare=False)

    def names(self, planned: tuple[str, ...]) -> tuple[str, ...]:
        """The results' names, given those in a plan that an equal stage may have made."""
        last = self.steps[-1]
        return planned if last.kind in ("filter", "with_columns") else last.names


def stage(steps: Sequence[Step]) -> Stage:
    shape: list[Hashable] = []
    literals: list[Literal] = []
    for step in steps:
        # A result's name may print a literal, and only matters if a later step can refer to it.
        names = len(step.names) if step is steps[-1] and step.kind != "with_columns" else step.names
        shape += step.kind, names, step.detail
        for expr in step.exprs:
            flatten(expr, shape, literals)
    # Which literals are equal decides which subexpressions are shared, so it is part of the shape.
    slots: dict[object, int] = {}
    shape += [slots.setdefault(literal.identity, slot) for slot, literal in enumerate(literals)]
    return Stage(tuple(shape), steps, literals, slots)


@lru_cache(maxsize=1024)
def plan(stage: Stage, table: Inputs, counts: tuple[tuple[int, int], ...] = ()) -> Plan:
    """`counts` gives columns that can be read as codes, with their numbers of distinct values."""
    dictionaries = Dictionaries(dict(counts), len(table.names), len(stage.literals))
    body = _lower(stage.steps, Scope(table, stage.slots, dictionaries))
    if any(len(program.parameters) > MAX_ARGUMENTS for program in body.programs):
        raise InvalidValueError(
            f"one pass may use {MAX_ARGUMENTS} literals: use is_in for a long list of values, or "
            "collect() part of the query first"
        )
    return Plan(body, tuple(dictionaries.wanted), tuple(dictionaries.tables))


def _lower(steps: Sequence[Step], scope: Scope) -> Projection | Aggregation | Ordering:
    kept = Program()
    for kind, exprs, names, detail in steps:
        if kind == "filter":
            kept = _filter(kept, scope, exprs[0])
        elif kind == "select":
            scope.rename(names, [scope.lower(expr) for expr in exprs])
        elif kind == "with_columns":
            _add_columns(scope, names, exprs)
        elif kind == "sort":
            return _ordering(scope, exprs, detail)
        else:
            return plan_aggregate(scope, kept, names, exprs, detail or 0, by_runs=kind == "runs")
    is_filtered = kept.keep is not TRUE or kept.filter_faults
    return Projection(
        kept if is_filtered else None, tuple(map(_result, scope.names, scope.bindings))
    )


def _add_columns(scope: Scope, names: Sequence[str], exprs: Sequence[Expr]) -> None:
    all_names, bindings = list(scope.names), list(scope.bindings)
    for name, expr in zip(names, exprs, strict=True):
        index = find_column(all_names, name) if name in all_names else len(all_names)
        all_names[index : index + 1], bindings[index : index + 1] = [name], [scope.lower(expr)]
    scope.rename(all_names, bindings)


def _ordering(scope: Scope, exprs: Sequence[Expr], descending: Sequence[bool]) -> Ordering:
    values = [scope.value(expr) for expr in exprs]
    faults = merged(*(value.faults for value in values))
    words = keys.pack(values, descending, scope.dictionaries).words
    return Ordering(
        tuple(
            (output(BINARY if op.dtype is TEXT else UINT64, op, TRUE, faults), is_descending)
            for op, is_descending in words
        )
    )


def _filter(kept: Program, scope: Scope, predicate: Expr) -> Program:
    # Each operand of & is a filter of its own, so that earlier ones guard later ones.
    for term in conjuncts(predicate):
        is_null = term._op == "literal" and term._detail.logical is None
        value = comparisons.boolean(
            scope.site(term), null(BOOLEAN) if is_null else scope.value(term)
        )
        value = calls.only_needed_where(kept.keep, value)
        faults = merged(kept.filter_faults, only_where(kept.keep, value.faults))
        kept = Program(ops.both(kept.keep, value.valid, value.op), filter_faults=faults)
    return Program(calls.last_in_filter(kept.keep), filter_faults=kept.filter_faults)


def _result(name: str, binding: Value | Carried) -> Result:
    return Result(name, binding.output() if isinstance(binding, Value) else None, binding.column)
