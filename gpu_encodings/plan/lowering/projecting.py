"""Plans how a pass writes its rows out: a kernel for each column, in order, or one for them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpu_encodings.core.logical_types import INT64
from gpu_encodings.plan.lowering.filtering import Filtering
from gpu_encodings.plan.lowering.scopes import Binding, Carried, Scope
from gpu_encodings.plan.lowering.values import Value
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op, Source
from gpu_encodings.plan.physical.plans import Collection, Projection, Result, RowsOf
from gpu_encodings.plan.physical.programs import Output, Program, merged

# One kernel writes up to this many columns. For more it writes the rows' positions, and each column
# is gathered after it, so that registers and the time to compile stay bounded.
_MOST_COLLECTED = 12


def project(scope: Scope, filtering: Filtering, in_any_order: bool) -> Projection | Collection:
    kept = filtering.program
    is_filtered = kept.keep is not TRUE or bool(kept.filter_faults)
    named = list(zip(scope.names, scope.bindings, strict=True))
    if not (in_any_order and (is_filtered or scope.repeats)):
        results = (_result(scope, *each, as_codes=in_any_order) for each in named)
        return Projection(kept if is_filtered else None, tuple(results))
    position = Value(INT64, ops.position(scope.inputs.rows))
    listed = [_result(scope, name, _with_rows(binding, position), True) for name, binding in named]
    plan = collection(kept, listed, position.output(), scope.dictionaries.next_column)
    return replace(plan, program=filtering.arranged(plan.program, by_row=True))


def _with_rows(binding: Binding, position: Value) -> Binding:
    if isinstance(binding, Carried) and binding.rows is None:
        return replace(binding, rows=position)
    return binding


def _result(scope: Scope, name: str, binding: Binding, as_codes: bool) -> Result:
    if isinstance(binding, Carried):
        if binding.rows is None:
            return Result(name, None, binding.index)
        return Result(name, binding.rows.output(), None, RowsOf(binding.index))
    if as_codes and (coded := scope.dictionaries.as_codes(name, binding)):
        return coded
    return Result(name, binding.output(), binding.column)


def collection(
    kept: Program, results: Sequence[Result], position: Output, first_column: int
) -> Collection:
    """Every result has an output."""
    outputs = [result.output for result in results if result.output]
    if len(outputs) <= _MOST_COLLECTED:
        then = [r._replace(column=first_column + index) for index, r in enumerate(results)]
    else:
        rows = ops.read(Source(first_column, position.dtype), position.bounds)
        then = [
            r._replace(output=_at(rows, each), column=None)
            for r, each in zip(results, outputs, strict=True)
        ]
        outputs = [position]
    programs = [each.program for each in outputs]
    program = replace(
        kept,
        values=tuple(op for each in programs for op in each.values),
        masks=tuple(op for each in programs for op in each.masks),
        faults=merged(*(each.faults for each in programs)),
        by_row=True,
    )
    return Collection(program, tuple(outputs), first_column, Projection(None, tuple(then)))


def _at(rows: Op, whole: Output) -> Output:
    """An output for some of the rows, which gathers what it would have read."""

    def gathered(op: Op) -> Op | None:
        if op.kind == "position":
            return ops.cast(rows, op.dtype)
        return ops.gather(op, rows) if op.kind == "read" else None

    return replace(whole, program=whole.program.substituted(gathered))
