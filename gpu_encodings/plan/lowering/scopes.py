"""Lowers an expression against the columns that are in scope."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from gpu_encodings.core.columns import Signature
from gpu_encodings.core.dtypes import BOOL, register_type
from gpu_encodings.core.errors import InvalidTypeError, OutOfRangeError
from gpu_encodings.core.logical_types import INT64, Kind
from gpu_encodings.plan.expressions import AGGREGATES, Expr, col, fold
from gpu_encodings.plan.inputs import Inputs, find_column
from gpu_encodings.plan.lowering import (
    arithmetic,
    calls,
    casts,
    categories,
    comparisons,
    conditionals,
    dates,
    finishing,
    hashing,
    host_calls,
    join_keys,
    mathematics,
    rounding,
    strings,
    time_shifts,
    variances,
    windows,
)
from gpu_encodings.plan.lowering.aggregates import Aggregates
from gpu_encodings.plan.lowering.dictionaries import Dictionaries
from gpu_encodings.plan.lowering.values import Constant, Operand, Site, Value, resolve
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.operators import Stage
from gpu_encodings.plan.physical.ops import TRUE, Source
from gpu_encodings.plan.physical.plans import Side
from gpu_encodings.plan.physical.programs import Fault, merged, only_where


@dataclass(frozen=True, eq=False)
class Carried:
    """An input column that can be passed along, but not computed on."""

    index: int
    name: str
    type: str
    rows: Value | None = None  # Which of its rows each row has, if a join brought it in.

    @property
    def column(self) -> int | None:
        """As for a `Value`."""
        return self.index if self.rows is None else None


Binding: TypeAlias = Value | Carried


def bind(index: int, name: str, signature: Signature | str) -> Binding:
    if isinstance(signature, str):
        return Carried(index, name, signature)
    logical, nullable, bounds, _ = signature
    is_integer = logical.dtype.kind == "int"
    source = Source(index, register_type(bounds) if is_integer else logical.dtype)
    valid = ops.read(Source(index, BOOL, validity=True)) if nullable else TRUE
    return Value(logical, ops.read(source, bounds if is_integer else None), valid, column=index)


def gathered(binding: Binding, rows: Value) -> Binding:
    """An input column at other rows than the pass's own. It is null where `rows` is."""
    return replace(binding, rows=rows) if isinstance(binding, Carried) else _gathered(binding, rows)


def _gathered(column: Value, rows: Value) -> Value:
    valid = TRUE if column.valid is TRUE else ops.gather(column.valid, rows.op)
    op = ops.gather(column.op, rows.op)
    return Value(column.logical, op, ops.both(rows.valid, valid), rows.faults)


def _row_number(site: Site, operand: Operand, length: Constant) -> Value:
    """An index that is checked against a table's length."""
    index, slot = resolve(site, operand), length.slot
    if index.kind is not Kind.INTEGER:
        raise InvalidTypeError(f"take needs integer indices, not {index.logical}")
    fault = Fault(
        ops.negate(ops.within(index.op, lambda literals: (0, literals[slot].value - 1))),
        lambda literals: OutOfRangeError(
            f"an index is out of range: each must be at least 0 and below {literals[slot]}"
        ),
    )
    faults = merged(index.faults, only_where(index.valid, [fault]))
    return Value(index.logical, index.op, index.valid, faults)


def _symbolic(function: Callable[..., Value], symbols: Any) -> dict[str, Callable[..., Value]]:
    def call(symbol: str, site: Site, *operands: Operand) -> Value:
        return function(site, symbol, *operands)

    return {symbol: partial(call, symbol) for symbol in symbols}


_DATE_PARTS = (*dates.CALENDAR_PARTS, *dates.CLOCK_PARTS)
# These cost more than a lookup.
_COSTLY = frozenset(
    {"is_in", "ends_with", "contains", "like", "ilike", *strings.LENGTHS, *_DATE_PARTS}
)
# A literal of any other kind fits its type's storage, or is refused.
_OF_WIDE_LITERALS = (Kind.INTEGER, Kind.DURATION)
_EXTREMES = ("min_horizontal", "max_horizontal")
# These take ordered categories as they are stored. Any other is given their values.
_ON_RANKS = frozenset(
    {*comparisons.MIRRORED, "between", "is_in", "is_null", "cast", "fill_null", "when", "take"}
    | {"min", "max", "count", "n_unique", "finished", *_EXTREMES}
)
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **_symbolic(arithmetic.binary, arithmetic.OPERATORS),
    **_symbolic(comparisons.compare, comparisons.MIRRORED),
    **_symbolic(comparisons.connect, "&|"),
    "negate": arithmetic.negate,
    "~": comparisons.invert,
    "between": comparisons.between,
    "is_in": comparisons.is_in,
    "is_null": comparisons.is_null,
    **_symbolic(strings.match, strings.MATCHES),
    **_symbolic(strings.length, strings.LENGTHS),
    **_symbolic(strings.strip, strings.STRIPS),
    "slice": strings.text_slice,
    **_symbolic(rounding.rounded, ("round", "floor", "ceil")),
    **_symbolic(mathematics.elementary, mathematics.ELEMENTARY),
    **_symbolic(conditionals.extreme, _EXTREMES),
    "pow": mathematics.whole_power,
    "sign": mathematics.sign,
    **_symbolic(dates.part, _DATE_PARTS),
    "epoch": dates.epoch,
    "total": dates.total,
    "date": dates.date,
    "datetime": dates.datetime,
    "truncate": time_shifts.truncate,
    "offset_by": time_shifts.offset_by,
    "add_months": time_shifts.add_months,
    **_symbolic(time_shifts.month_edge, ("month_start", "month_end")),
    "local_time": time_shifts.local_time,
    "replace_time_zone": time_shifts.replace_time_zone,
    "convert_time_zone": time_shifts.convert_time_zone,
    "abs": mathematics.absolute,
    "call": calls.call,
    **host_calls.FUNCTIONS,
    "cast": casts.cast,
    "fill_null": conditionals.fill_null,
    "when": conditionals.when,
    "row_number": _row_number,
    "take": lambda _, column, rows: _gathered(column, rows),
    "key_hash": hashing.key_hash,
    "comparable": join_keys.comparable,
    "values": resolve,  # Like any function that is not on ranks, it is given categories' values.
    "half_difference": variances.half_difference,
    "scaled_spread": variances.scaled_spread,
    "average": finishing.average,
    "pair": finishing.pair,
    "finished": finishing.finished,
    **windows.FUNCTIONS,
}


class Scope:
    """The table's own columns, until `rename` replaces them.

    A run gives a pass the table's columns and then those of each side, and likewise the stage's
    literals and then each side's table.
    """

    def __init__(
        self, stage: Stage, inputs: Inputs, sides: Sequence[Side], counts: Mapping[int, int]
    ) -> None:
        self.inputs, self.sides, self.slots = inputs, sides, stage.slots
        self.repeats = any(side.table is None for side in sides)
        self.rename(inputs.names, _bindings(inputs, 0))
        columns, literals, unopened = len(inputs.names), len(stage.literals), []
        for slot, side in enumerate(sides, literals):
            unopened.append((side, slot, _bindings(side.inputs, columns)))
            columns += len(side.inputs.names)
        self._unopened = iter(unopened)
        self.dictionaries = Dictionaries(counts, columns, literals + len(sides))

    def next_side(self) -> tuple[Side, int, list[Binding]]:
        """With the place of its table among the literals, and its columns."""
        return next(self._unopened)

    def rename(self, names: Sequence[str], bindings: Sequence[Binding]) -> None:
        self.names, self.bindings = list(names), list(bindings)
        # Equal subexpressions lower to one value, and so are computed once.
        self._lowered: dict[Hashable, Operand | Carried] = {}

    def add(self, name: str, binding: Binding) -> None:
        self.names.append(name)
        self.bindings.append(binding)

    def binding(self, name: str) -> Binding:
        return self.bindings[find_column(self.names, name)]

    def column(self, name: str) -> Value:
        return self.value(col(name))

    def is_rising(self, value: Value) -> bool:
        """Whether it is an input column that is known never to fall."""
        signature = None if value.column is None else self.inputs.signatures[value.column]
        return isinstance(signature, Signature) and signature.rising

    def lower(self, expr: Expr, aggregates: Aggregates | None = None) -> Binding:
        def visit(node: Expr, args: list[Operand | Carried]) -> Operand | Carried:
            detail = node._detail.identity if node._op == "literal" else node._detail
            key = (node._op, detail, *args)
            if key not in self._lowered:
                self._lowered[key] = self._lower_node(node, args, aggregates)
            return self._lowered[key]

        result = fold(expr, visit)
        if not isinstance(result, Constant):
            return result
        site = self.site(expr)
        return _fitted(site, resolve(site, result), [result])

    def value(self, expr: Expr, aggregates: Aggregates | None = None) -> Value:
        result = self.lower(expr, aggregates)
        if isinstance(result, Carried):
            raise _no_kernels(result)
        return result

    def site(self, expr: Expr) -> Site:
        return Site(expr, self.slots)

    def _lower_node(
        self, node: Expr, args: list[Operand | Carried], aggregates: Aggregates | None
    ) -> Operand | Carried:
        op, site = node._op, self.site(node)
        if op == "column":
            return self.binding(node._detail)
        if op == "literal":
            return Constant(self.slots[node._detail.identity], node._detail)
        if op == "position":
            return Value(INT64, ops.position(self.inputs.rows))
        if op == "alias":
            return args[0]
        operands = []
        for arg in args:
            if isinstance(arg, Carried):
                raise _no_kernels(arg)
            operands.append(arg)
        needs_values = op not in _ON_RANKS and any(map(categories.of, operands))
        if needs_values:
            operands = [categories.values(o) if isinstance(o, Value) else o for o in operands]
        if op not in AGGREGATES:
            value = _fitted(site, _FUNCTIONS[op](site, *operands), operands)
            is_match = needs_values and op in strings.MATCHES
            is_costly = (op in _COSTLY or is_match) and not node._aggregated
            return self.dictionaries.per_value(value) if is_costly else value
        if aggregates is None:
            site.refuse("an aggregate belongs in agg()")
        total = aggregates.lower(site, op, *(resolve(site, each) for each in operands))
        return _fitted(site, total, operands)


def _fitted(site: Site, result: Value, operands: Sequence[Operand]) -> Value:
    """A literal may lie outside its type, as in `x % 2**70`, but a result that takes it may not."""
    is_in_doubt = any(isinstance(each, Constant) and each.may_exceed_type for each in operands)
    return site.fit(result) if is_in_doubt and result.kind in _OF_WIDE_LITERALS else result


def _bindings(inputs: Inputs, first: int) -> list[Binding]:
    columns = enumerate(zip(inputs.names, inputs.signatures, strict=True), first)
    return [bind(index, *column) for index, column in columns]


def _no_kernels(column: Carried) -> InvalidTypeError:
    return InvalidTypeError(
        f"column {column.name!r} has type {column.type}, which can be selected, filtered and "
        "taken but not computed on"
    )
