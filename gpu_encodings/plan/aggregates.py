"""Lowers aggregates to accumulators, and to the expressions that finish their totals."""

from __future__ import annotations

from dataclasses import replace

from gpu_encodings.dtypes import BOOL, F64, I64, I128
from gpu_encodings.logical import FLOAT64, INT64, UINT64, Kind, wide_decimal
from gpu_encodings.plan import ops
from gpu_encodings.plan.ops import FALSE, TRUE, Op, Source
from gpu_encodings.plan.programs import Accumulator, Fault, merged
from gpu_encodings.plan.values import NUMBERS, Site, Value, to_float

_ONE = ops.constant(1)


class Aggregates:
    """Collects one pass's accumulators. Its results read total i as column i."""

    def __init__(self, rows: int, never_empty: bool = False) -> None:
        self.rows = rows
        self.never_empty = never_empty  # Whether every group has a row.
        self.accumulators: dict[Accumulator, Op] = {}
        self.faults: tuple[Fault, ...] = ()

    def lower(self, site: Site, name: str, value: Value | None) -> Value:
        if value is None:
            return Value(INT64, self._count(TRUE))
        self.faults = merged(self.faults, value.faults)
        if name == "count":
            return Value(INT64, self._count(value.valid))
        if name in ("min", "max"):
            return self._extreme(name, value)
        if value.kind not in (*NUMBERS, Kind.BOOLEAN) and (name, value.kind) != (
            "sum",
            Kind.DURATION,
        ):
            site.refuse(f"{value.logical} has no {name}")
        return self._sum(site, value) if name == "sum" else self._mean(value)

    def _total(self, accumulator: Accumulator) -> Op:
        source = Source(len(self.accumulators), accumulator.dtype)
        bounds = accumulator.bounds(self.rows) if accumulator.dtype.kind == "int" else None
        return self.accumulators.setdefault(accumulator, ops.read(source, bounds))

    def _count(self, mask: Op) -> Op:
        return self._total(Accumulator("count", _ONE, mask, self.rows))

    def _any_rows(self, value: Value) -> Op:
        if self.never_empty and value.valid is TRUE:
            return TRUE
        return ops.less(ops.constant(0), self._count(value.valid))

    def _extreme(self, kind: str, value: Value) -> Value:
        is_float = value.kind is Kind.FLOAT
        key = ops.to_ordered(value.op) if is_float else ops.sort_key(value.op)
        total = self._total(Accumulator(kind, key, value.valid, self.rows))
        if is_float:
            total = ops.cast(ops.make("from_ordered", F64, total), value.logical.dtype)
        elif value.op.dtype is BOOL:
            total = ops.less(ops.constant(0), total)
        return Value(value.logical, total, self._any_rows(value))

    def _add_up(self, value: Value) -> tuple[Op, Op, Op]:
        """The sum, whether it has wrapped past 128 bits, and the sum as a float in any case."""
        if value.op.dtype is BOOL:
            total = self._count(ops.both(value.valid, value.op))
            return total, FALSE, ops.cast(total, F64)
        op = to_float(value) if value.kind is Kind.FLOAT else value.op
        whole = Accumulator("sum", op, value.valid, self.rows)
        if op.dtype is F64 or I128.holds(whole.bounds(self.rows)):
            total = self._total(whole)
            return total, FALSE, ops.cast(total, F64)
        # The halves are summed apart, so that only the final total has to fit.
        low = self._total(replace(whole, value=ops.low_bits(op, 64)))
        high = self._total(replace(whole, value=ops.shift_right(op, 64)))
        high = ops.arithmetic("add", high, ops.shift_right(low, 64))
        wrapped = ops.outside(high, (I64.low, I64.high))
        upper = ops.arithmetic(
            "multiply", ops.narrow(high, (I64.low, I64.high)), ops.constant(2**64)
        )
        total = ops.arithmetic("add", upper, ops.low_bits(low, 64))
        rough = ops.arithmetic("multiply", ops.cast(high, F64), ops.constant(2.0**64))
        return total, wrapped, ops.choose(wrapped, rough, ops.cast(total, F64))

    def _sum(self, site: Site, value: Value) -> Value:
        total, wrapped, _ = self._add_up(value)
        if value.kind is Kind.FLOAT:
            return Value(FLOAT64, total, self._any_rows(value))
        result = value.logical
        if value.kind is Kind.DECIMAL:
            result = wide_decimal(result.scale)
        elif value.kind is not Kind.DURATION and result is not UINT64:
            result = INT64
        return site.fit(Value(result, total, self._any_rows(value)), wrapped)

    def _mean(self, value: Value) -> Value:
        total = to_float(Value(value.logical, self._add_up(value)[2]))
        mean = ops.divide("quotient", total, ops.cast(self._count(value.valid), F64))
        return Value(FLOAT64, mean, self._any_rows(value))
