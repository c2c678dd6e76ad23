"""Plans an aggregate: how groups are found, and which accumulators share a pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from gpu_encodings.core.dtypes import BOOL, TEXT
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import BOOLEAN, INT64
from gpu_encodings.plan.expressions import Expr
from gpu_encodings.plan.lowering import keys
from gpu_encodings.plan.lowering.aggregates import Aggregates
from gpu_encodings.plan.lowering.filtering import Filtering
from gpu_encodings.plan.lowering.late_keys import after_grouping, late_keys
from gpu_encodings.plan.lowering.projecting import collection
from gpu_encodings.plan.lowering.scopes import Scope
from gpu_encodings.plan.lowering.values import Value
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.operators import Group
from gpu_encodings.plan.physical.ops import TRUE, Op, Source
from gpu_encodings.plan.physical.plans import (
    Aggregation,
    Collection,
    Projection,
    Result,
    Word,
)
from gpu_encodings.plan.physical.programs import (
    Accumulator,
    Program,
    Reduction,
    merged,
    output,
)

# What one pass may hold in registers, in the units of `ops.registers`.
_REGISTER_BUDGET = 112
_MOST_ACCUMULATORS = 12
# A dense table may have this many groups whatever the rows, and never more bytes than this.
_ALWAYS_DENSE = 1 << 16
_DENSE_BYTES = 1 << 32
_ONE_RANGE = 1 << 14  # About so many groups fit shared memory.
_MOST_GROUPS = 1 << 31  # Slots in a hash table.


def plan_aggregate(scope: Scope, filtering: Filtering, group: Group) -> Aggregation:
    all_keys = [scope.value(expr) for expr in group.keys]
    late = late_keys(all_keys) if scope.sides else []
    key_values = [key for index, key in enumerate(all_keys) if index not in late]
    by_runs = group.by_runs or (not scope.sides and _is_one_sorted_key(scope, key_values))
    to_pack = [] if by_runs else key_values
    packed = keys.pack(to_pack, [False] * len(to_pack), scope.dictionaries)
    words = _run_words(key_values[0]) if by_runs else packed.words

    kept = replace(filtering.program, faults=merged(*(key.faults for key in key_values)))
    aggregates = Aggregates(scope.inputs.rows, [word.op for word in words], scope.dictionaries)
    values = [_aggregate(scope, expr, aggregates) for expr in group.aggregates]
    every_group_has_rows = not key_values or (by_runs and kept.keep is TRUE)
    present = TRUE if every_group_has_rows else aggregates.presence()
    accumulators = list(aggregates.totals)

    # The totals and then the words are the first columns that the results read.
    stored = [Source(len(accumulators) + i, word.op.dtype) for i, word in enumerate(words)]
    if by_runs:
        found = [_key_of_run(key_values[0], stored[0])]
    else:
        reads = [ops.read(s, word.op.bounds) for s, word in zip(stored, words, strict=True)]
        found = packed.unpack(reads)
    shift, early = len(accumulators) + len(words), iter(found)
    found = [
        after_grouping(key, key_values, found, shift) if index in late else next(early)
        for index, key in enumerate(all_keys)
    ]
    results = tuple(map(_result, group.names, [*found, *values]))
    finals = Projection(None if present is TRUE else Program(present), results)

    key_ops = () if by_runs else tuple(word.op for word in words)
    shares = [[each] for each in accumulators] if by_runs else _share_out(accumulators, key_ops)
    grouping = _grouping(words, scope.inputs.rows >> filtering.rarity, accumulators)
    # A large dense table is filled a range of groups at a time, and each range reads every row.
    is_ranged = not by_runs and grouping == "dense" and (words[0].radix or 0) > _ONE_RANGE
    mask = None
    is_costly = any(op.kind == "match" for op in ops.ordered([kept.keep]))
    if kept.keep is not TRUE and (len(shares) > 1 or (is_ranged and is_costly)):
        # The filter is written once as a mask, which every pass reads.
        mask = output(BOOLEAN, kept.keep, TRUE, kept.filter_faults)
        masked = Filtering()
        masked.keep(ops.read(Source(scope.dictionaries.next_column, BOOL)))
        kept, filtering = replace(masked.program, faults=kept.faults), masked
    hashed_key = key_ops if grouping == "hash" else ()
    programs = [_program(kept, aggregates, share, key_ops) for share in shares]
    passes = tuple(
        Reduction(
            filtering.arranged(program, not by_runs and _hashes_slowly(program, hashed_key)),
            tuple(share),
        )
        for program, share in zip(programs, shares, strict=True)
    )
    if by_runs:
        heads = Program(values=tuple(word.op for word in words))
        run_keys = (key_values[0].output(),)
        return Aggregation("runs", words, mask, passes, heads, run_keys, finals, finals)
    collected: Projection | Collection = finals
    # Dense groups are left in the order of their keys, which spares a sort by them.
    if finals.filter and (grouping == "hash" or scope.sides):
        position = output(INT64, ops.position(max(scope.inputs.rows, _MOST_GROUPS)), TRUE, ())
        sieved = replace(finals.filter, sieve=(present,))
        first_column = shift + scope.dictionaries.next_column + bool(mask)
        coded = list(results)
        for index in (index for index in range(len(all_keys)) if index not in late):
            as_codes = scope.dictionaries.as_codes(
                group.names[index], found[index], is_grouped=True
            )
            coded[index] = as_codes or results[index]
        collected = collection(sieved, coded, position, first_column)
    late_programs = tuple(all_keys[index].output().program for index in late)
    return Aggregation(grouping, words, mask, passes, None, (), finals, collected, late_programs)


def _hashes_slowly(program: Program, group_key: Sequence[Op]) -> bool:
    """Whether its rows are best listed before their keys are looked for in hash tables.

    A search takes as long for one lane as for all, and a whole tile of wide keys fills the
    registers. Only a word that every row has is found sooner than it could be listed.
    """
    keys = [op.args[1:] for op in program.ops if op.kind == "first"]
    keys += [tuple(group_key)] if group_key else []
    return bool(keys) and not (program.keep is TRUE and all(map(ops.is_one_word, keys)))


def _is_one_sorted_key(scope: Scope, key_values: Sequence[Value]) -> bool:
    if len(key_values) != 1 or not scope.is_rising(key_values[0]):
        return False
    low, high = key_values[0].op.bounds
    return high - low >= _ALWAYS_DENSE


def _key_of_run(key: Value, stored: Source) -> Value:
    valid = TRUE if key.valid is TRUE else ops.read(Source(stored.column, BOOL, True))
    first = ops.read(stored._replace(dtype=key.op.dtype), key.op.bounds)
    return Value(key.logical, first, valid, column=stored.column)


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


def _program(
    kept: Program, aggregates: Aggregates, share: Sequence[Accumulator], key: Sequence[Op]
) -> Program:
    return replace(
        kept,
        values=(*(each.value for each in share), *key),
        masks=tuple(each.mask for each in share),
        faults=merged(kept.faults, *(aggregates.faults.get(each, ()) for each in share)),
    )
