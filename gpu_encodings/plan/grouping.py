"""Plans an aggregate: how groups are found, and which accumulators share a pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from gpu_encodings.dtypes import BOOL, TEXT
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.logical import BOOLEAN
from gpu_encodings.plan import keys, ops
from gpu_encodings.plan.aggregates import Aggregates
from gpu_encodings.plan.expressions import Expr
from gpu_encodings.plan.keys import Word
from gpu_encodings.plan.ops import TRUE, Op, Source
from gpu_encodings.plan.plans import Aggregation, Projection, Result
from gpu_encodings.plan.programs import Accumulator, Program, Reduction, merged, output
from gpu_encodings.plan.scopes import Scope
from gpu_encodings.plan.values import Value

# What one pass may hold in registers, in the units of `ops.registers`.
_REGISTER_BUDGET = 112
_MOST_ACCUMULATORS = 12
# A dense table may have this many groups whatever the rows, and never more bytes than this.
_ALWAYS_DENSE = 1 << 16
_DENSE_BYTES = 1 << 32


def plan_aggregate(
    scope: Scope,
    kept: Program,
    names: Sequence[str],
    exprs: Sequence[Expr],
    key_count: int,
    by_runs: bool,
) -> Aggregation:
    """The first `key_count` expressions are keys. `by_runs` groups adjacent rows only."""
    rows, key_values = scope.inputs.rows, [scope.value(expr) for expr in exprs[:key_count]]
    if key_count == 1 and (key := key_values[0]).column is not None:
        signature, (low, high) = scope.inputs.signatures[key.column], key.op.bounds
        is_sorted = not isinstance(signature, str) and signature.rising
        by_runs = by_runs or (is_sorted and high - low >= _ALWAYS_DENSE)
    to_pack = [] if by_runs else key_values
    packed = keys.pack(to_pack, [False] * len(to_pack), scope.dictionaries)
    words = _run_words(key_values[0]) if by_runs else packed.words

    aggregates = Aggregates(rows, [word.op for word in words], scope.dictionaries)
    values = [_aggregate(scope, expr, aggregates) for expr in exprs[key_count:]]
    every_group_has_rows = not key_count or (by_runs and kept.keep is TRUE)
    present = TRUE if every_group_has_rows else aggregates.presence()
    accumulators = list(aggregates.totals)

    stored = [Source(len(accumulators) + i, word.op.dtype) for i, word in enumerate(words)]
    if by_runs:
        valid = TRUE if key.valid is TRUE else ops.read(Source(stored[0].column, BOOL, True))
        first = ops.read(stored[0]._replace(dtype=key.op.dtype), key.op.bounds)
        found = [Value(key.logical, first, valid, column=stored[0].column)]
    else:
        found = packed.unpack(
            [ops.read(s, w.op.bounds) for s, w in zip(stored, words, strict=True)]
        )
    results = tuple(map(_result, names, [*found, *values]))
    finals = Projection(None if present is TRUE else Program(present), results)

    kept = replace(kept, faults=merged(*(value.faults for value in key_values)))
    key_ops = () if by_runs else tuple(word.op for word in words)
    shares = [[each] for each in accumulators] if by_runs else _share_out(accumulators, key_ops)
    mask = None
    if len(shares) > 1 and kept.keep is not TRUE:
        mask = output(BOOLEAN, kept.keep, TRUE, kept.filter_faults)
        kept = Program(ops.read(Source(scope.dictionaries.next_column, BOOL)), faults=kept.faults)
    passes = tuple(_reduction(kept, aggregates, share, key_ops) for share in shares)
    if by_runs:
        heads = Program(values=tuple(word.op for word in words))
        return Aggregation("runs", words, mask, passes, heads, (key.output(),), finals)
    return Aggregation(_grouping(words, rows, accumulators), words, mask, passes, None, (), finals)


def _aggregate(scope: Scope, expr: Expr, aggregates: Aggregates) -> Value:
    if expr._per_row:
        raise InvalidValueError(
            f"{expr} uses a column outside an aggregate: add .sum(), .min() or the like"
        )
    value = scope.value(expr, aggregates)
    is_total = value.op.kind == "read" and value.valid is TRUE and not value.faults
    return replace(value, column=value.op.detail.column if is_total else None)


def _result(name: str, value: Value) -> Result:
    # Strings among totals are views of the input, so they are copied even if they are unchanged.
    return Result(name, value.output(), None if value.op.dtype is TEXT else value.column)


def _run_words(key: Value) -> tuple[Word, ...]:
    compared = ops.sort_key(key.op)
    word = Word(ops.choose(key.valid, compared, ops.placeholder(compared.dtype)))
    return (word,) if key.valid is TRUE else (word, Word(ops.sort_key(key.valid)))


def _grouping(
    words: Sequence[Word], rows: int, accumulators: Sequence[Accumulator]
) -> Literal["none", "dense", "hash"]:
    if not words:
        return "none"
    groups = words[0].radix if len(words) == 1 else None
    group_bytes = sum(each.dtype.size for each in accumulators)
    fits = groups and groups <= max(rows, _ALWAYS_DENSE) and groups * group_bytes <= _DENSE_BYTES
    return "dense" if fits else "hash"


def _share_out(accumulators: Sequence[Accumulator], key: Sequence[Op]) -> list[list[Accumulator]]:
    """Consecutive accumulators share a pass while it fits in registers."""
    shares: list[list[Accumulator]] = []
    for accumulator in accumulators:
        together = [*shares[-1], accumulator] if shares else []
        needed = [*key, *(op for each in together for op in (each.value, each.mask))]
        held = sum(each.dtype.size // 4 + 1 for each in together)
        is_free = accumulator.value.kind == accumulator.mask.kind == "constant"
        fits = is_free or ops.registers(needed) + held <= _REGISTER_BUDGET
        if fits and 0 < len(together) <= _MOST_ACCUMULATORS:
            shares[-1] = together
        else:
            shares.append([accumulator])
    return shares


def _reduction(
    kept: Program, aggregates: Aggregates, share: Sequence[Accumulator], key: Sequence[Op]
) -> Reduction:
    program = replace(
        kept,
        values=(*(each.value for each in share), *key),
        masks=tuple(each.mask for each in share),
        faults=merged(kept.faults, *(aggregates.faults.get(each, ()) for each in share)),
    )
    return Reduction(program, tuple(share))
