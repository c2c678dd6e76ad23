"""Finds the parts of a table's files in which a pipeline's filters and joins can keep a row.

A condition on columns is rewritten as one on their extremes, and the CPU back end runs that over a
table with a row for each part. So literals and types mean just what they do in the query. A null
there is something that is not known, and only a false drops a part.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.backends.devices import CPU
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import Error
from gpu_encodings.core.logical_types import NUMBERS, Kind, has_kernels, logical
from gpu_encodings.execution import canonical
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.scans.sources import Extremes, Source
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import Expr, col, conjuncts, lit, renamed, rewritten, uses
from gpu_encodings.plan.logical.nodes import Filter, Join, Project
from gpu_encodings.plan.logical.pipelines import Build, Pipeline
from gpu_encodings.plan.lowering.comparisons import MIRRORED
from gpu_encodings.plan.physical.operators import Compute

# A longer list of values is tested by its least and greatest.
_MOST_MEMBERS = 64
# A table of one part with up to this many rows is read untested. A test takes some ms, and
# spares the read only if no row at all can pass.
_FEW_ROWS = 1 << 18
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MAYBE = lit(True)


def _steps(pipeline: Pipeline) -> Iterator[tuple[Filter | Join, Mapping[str, str]]]:
    """Each filter and join, with the source's name for those of its columns that are unchanged."""
    assert pipeline.steps
    origins = {name: name for name in pipeline.steps[0].inputs[0].names}
    for step in pipeline.steps:
        if isinstance(step, Project):
            origins = {new: origins[old] for new, old in step.repeated.items() if old in origins}
        else:
            yield step, origins


def filters(pipeline: Pipeline) -> Iterator[Expr]:
    """The conditions that a row of the source must meet."""
    for step, origins in _steps(pipeline) if pipeline.steps else ():
        for term in conjuncts(step.predicate) if isinstance(step, Filter) else ():
            if term._columns <= origins.keys():
                yield renamed(term, origins)


def probed_keys(pipeline: Pipeline) -> Iterator[tuple[Build, int, str]]:
    """Each column of the source that must match a key of a join's table, and which key that is."""
    builds = iter(pipeline.builds)
    for step, origins in _steps(pipeline) if pipeline.builds else ():
        if isinstance(step, Join):
            build = next(builds)
            for index, key in enumerate(step.left_keys):
                if step.kind in ("inner", "semi") and key in origins and not step.null_safe[index]:
                    yield build, index, origins[key]


def is_clustered(source: Source, column: str) -> bool:
    """Whether some parts have no value in common, so that a join's bounds are worth finding."""
    known = source.extremes(column)
    if known is None or known.low.null_count == len(known.low):
        return False
    lows, highs = (each.cast(_ordered_type(each.type)) for each in (known.low, known.high))
    return bool(pc.greater(pc.max(lows), pc.min(highs)).as_py())


def _ordered_type(kind: pa.DataType) -> pa.DataType:
    """pyarrow finds no extremes of durations, or of its narrower decimals."""
    if pa.types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale)
    return pa.int64() if pa.types.is_duration(kind) else kind


def surviving(source: Source, conditions: Iterable[Expr]) -> NDArray:
    """For each part, whether a row of it may meet all the conditions."""
    kept = np.ones(len(source.part_rows), bool)
    if len(kept) == 1 and source.length <= _FEW_ROWS:
        return kept
    for condition in conditions:
        # A cast may fail on a bound. And if the condition is at fault, the query will say so.
        with suppress(Error, RecursionError):
            if kept.any():
                kept &= _Bounding(source).run(condition)
    return kept


class _Bounding:
    """Rewrites a condition on a part's rows as one on their extremes."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._columns: dict[str, pa.Array] = {}

    def run(self, condition: Expr) -> NDArray | bool:
        test = self._may_be(condition, True)
        if not test._columns:
            return True
        names = tuple(test._columns)
        arrays = [pa.chunked_array([self._columns[name]]) for name in names]
        table = reloading.from_arrow(CPU, names, arrays, len(arrays[0]))
        (found,) = Work(table, (Compute(("",), (test.fill_null(True),)),)).run().columns
        answers: NDArray = canonical.to_arrow(found, CPU).to_numpy()
        return answers

    def _fact(self, name: str, field: str) -> Expr:
        known: Extremes | None = self._source.extremes(name)
        self._columns[f"{field} {name}"] = getattr(known, field)
        return col(f"{field} {name}")

    def _is_constant(self, name: str) -> bool:
        return self._source.is_key(name) and self._source.extremes(name) is not None

    def _may_be(self, expr: Expr, truth: bool) -> Expr:
        """False for a part in which no row gives that truth value."""
        op, args = expr._op, expr._args
        if not expr._columns:
            return _MAYBE
        if all(map(self._is_constant, expr._columns)) and not uses(expr, "call", "position"):
            value = renamed(expr, {n: self._fact(n, "low")._detail for n in expr._columns})
            return (value if truth else ~value).fill_null(False)
        if op in ("~", "alias"):
            return self._may_be(args[0], truth ^ (op == "~"))
        if op in ("&", "|"):
            connect = operator.and_ if (op == "&") == truth else operator.or_
            return reduce(connect, (self._may_be(each, truth) for each in conjuncts(expr, op)))
        if op == "between":
            return self._may_be((args[0] >= args[1]) & (args[0] <= args[2]), truth)
        if op == "column":
            return self._compared("==", expr, lit(truth))
        if op == "is_in" and truth:
            return self._among(*args)
        if op == "is_null" and args[0]._op == "column" and self._source.extremes(args[0]._detail):
            return self._fact(args[0]._detail, "has_nulls" if truth else "has_values")
        if op in _OPPOSITE:
            op = op if truth else _OPPOSITE[op]
            if args[1]._columns:
                return self._compared(MIRRORED[op], args[1], args[0])
            return self._compared(op, *args)
        return _MAYBE

    def _among(self, value: Expr, listed: Expr) -> Expr:
        members = [each for each in listed._detail.value if each.logical]
        if len(members) <= _MOST_MEMBERS:
            tests = (self._compared("==", value, Expr("literal", (), each)) for each in members)
            return reduce(operator.or_, tests, lit(False))
        kinds = {each.logical for each in members}
        if len(kinds) > 1 or any(each.value != each.value for each in members):
            return _MAYBE
        ends = (pick(members, key=lambda each: each.value) for pick in (min, max))
        return self._may_be(value.between(*(Expr("literal", (), each) for each in ends)), True)

    def _compared(self, op: str, value: Expr, constant: Expr) -> Expr:
        is_constant = not (constant._columns or uses(constant, "call", "position"))
        name = self._rising_function_of(value) if is_constant else None
        if name is None:
            return _MAYBE
        if constant._op == "literal" and constant._detail.logical is None:
            return self._fact(name, "has_values") & lit(False)
        low, high = (_of(value, self._fact(name, end)) for end in ("low", "high"))
        if op == "==":
            test = (low <= constant) & (high >= constant)
        elif op == "!=":
            test = (low < constant) | (high > constant)
        else:
            test = Expr(op, (low if op in ("<", "<=") else high, constant))
        return self._fact(name, "has_values") & test

    def _rising_function_of(self, value: Expr) -> str | None:
        """The column that has extremes, if the value never falls as that column rises."""
        column = value._args[0] if value._op in ("cast", "year") else value
        known = self._source.extremes(column._detail) if column._op == "column" else None
        if known is None:
            return None
        kind = logical(known.low.type).kind
        if value._op == "cast":
            target = logical(value._detail).kind if has_kernels(value._detail) else None
            is_rising = kind is target is Kind.INSTANT or (kind in NUMBERS and target in NUMBERS)
        else:
            is_rising = value is column or kind is Kind.INSTANT
        return column._detail if is_rising else None


def _of(value: Expr, bound: Expr) -> Expr:
    """The same function, of a bound in place of its column."""
    return rewritten(value, lambda node: bound if node._op == "column" else node)
