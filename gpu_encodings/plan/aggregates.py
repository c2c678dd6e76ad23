"""Lowers aggregates to accumulators, and to the expressions that finish their totals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpu_encodings.dtypes import BOOL, F64, I64, I128, PAIR
from gpu_encodings.errors import ArithmeticOverflowError
from gpu_encodings.logical import BOOLEAN, FLOAT64, INT64, UINT64, Kind, wide_decimal
from gpu_encodings.plan import keys, ops
from gpu_encodings.plan.dictionaries import Dictionaries
from gpu_encodings.plan.ops import FALSE, TRUE, Op, Source
from gpu_encodings.plan.programs import Accumulator, Fault, merged
from gpu_encodings.plan.values import NUMBERS, Site, Value, to_float

_ZERO, _ONE = ops.constant(0), ops.constant(1)
# Squared deviations below this share of the squares are rounding, as of a constant column.
_NOISE = 2.0**-96


class Aggregates:
    """Collects a stage's accumulators. Its results read total i as column i."""

    def __init__(self, rows: int, key: Sequence[Op], dictionaries: Dictionaries) -> None:
        self.totals: dict[Accumulator, Op] = {}
        self.faults: dict[Accumulator, tuple[Fault, ...]] = {}
        self._rows, self._key, self._dictionaries = rows, key, dictionaries
        self._operand_faults: tuple[Fault, ...] = ()

    def lower(self, site: Site, name: str, value: Value | None) -> Value:
        self._operand_faults = value.faults if value else ()
        if value is None or name == "count":
            return Value(INT64, self._count(value.valid if value else TRUE))
        if name == "n_unique":
            return self._count_distinct(value)
        if name in ("any", "all") and value.logical is not BOOLEAN:
            site.refuse(f"{name} needs booleans, not {value.logical}")
        if name in ("min", "max", "any", "all"):
            return self._extreme("min" if name in ("min", "all") else "max", value)
        is_number = value.kind in (*NUMBERS, Kind.BOOLEAN)
        if not is_number and (name, value.kind) != ("sum", Kind.DURATION):
            site.refuse(f"{value.logical} has no {name}")
        if name in ("var", "std"):
            return self._variance(site, value, root=name == "std")
        return self._sum(site, value) if name == "sum" else self._mean(value)

    def presence(self) -> Op:
        """Whether a group has a row, from the totals that there are and little more."""
        self._operand_faults = ()
        counts = [each for each in self.totals if each.kind == "count"]
        sums = [
            each
            for each in self.totals
            if each.kind == "sum" and each.value.dtype.kind == "int" and each.value.bounds[0] >= 0
        ]
        witness = next((each for each in (*counts, *sums) if each.mask is TRUE), None)
        witness = witness or next((c for c in counts if not ops.remembers([c.mask])), None)
        if witness is None:
            return ops.less(_ZERO, self._count(TRUE))
        # Only the rows that leave no mark on the witness are noted, which is usually none.
        unseen = ops.either(ops.negate(witness.mask), ops.equal(witness.value, _ZERO))
        noted = _ZERO if unseen is FALSE else self._total("any", _ONE, unseen)
        return ops.either(ops.less(_ZERO, self.totals[witness]), ops.less(_ZERO, noted))

    def _total(self, kind: str, value: Op, mask: Op) -> Op:
        accumulator = Accumulator(kind, value, mask, self._rows)
        self.faults[accumulator] = merged(self.faults.get(accumulator, ()), self._operand_faults)
        source = Source(len(self.totals), accumulator.dtype)
        bounds = accumulator.bounds(self._rows) if accumulator.dtype.kind == "int" else None
        return self.totals.setdefault(accumulator, ops.read(source, bounds))

    def _count(self, mask: Op) -> Op:
        return self._total("count", _ONE, mask)

    def _any_rows(self, value: Value) -> Op:
        if self._key and value.valid is TRUE:
            return TRUE
        return ops.less(_ZERO, self._count(value.valid))

    def _count_distinct(self, value: Value) -> Value:
        packed = keys.pack([replace(value, valid=TRUE)], [False], self._dictionaries)
        words = keys.join([*self._key, *(word.op for word in packed.words)])
        return Value(INT64, self._count(ops.make("first", BOOL, value.valid, *words)))

    def _extreme(self, kind: str, value: Value) -> Value:
        is_float = value.kind is Kind.FLOAT
        codes = self._dictionaries.codes(value.op) if value.kind is Kind.TEXT else None
        key = codes or (ops.to_ordered(value.op) if is_float else ops.sort_key(value.op))
        total = self._total(kind, key, value.valid)
        if codes:
            total = self._dictionaries.values(value.op, total)
        elif is_float:
            total = ops.cast(ops.make("from_ordered", F64, total), value.logical.dtype)
        elif value.op.dtype is BOOL:
            total = ops.make("less", BOOL, ops.cast(_ZERO, total.dtype), total)
        return Value(value.logical, total, self._any_rows(value))

    def _add_up(self, value: Value) -> tuple[Op, Op, Op]:
        """The sum, whether it has wrapped past 128 bits, and the sum as a float in any case."""
        if value.op.dtype is BOOL:
            total = self._count(ops.both(value.valid, value.op))
            return total, FALSE, ops.cast(total, F64)
        op = to_float(value) if value.kind is Kind.FLOAT else value.op
        if op.dtype is F64 or I128.holds((op.bounds[0] * self._rows, op.bounds[1] * self._rows)):
            total = self._total("sum", op, value.valid)
            return total, FALSE, ops.cast(total, F64)
        # The halves are summed apart, so that only the final total has to fit.
        low = self._total("sum", ops.low_bits(op, 64), value.valid)
        high = self._total("sum", ops.shift_right(op, 64), value.valid)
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

    def _variance(self, site: Site, value: Value, root: bool) -> Value:
        op = value.op
        if op.dtype.kind == "int" and I128.holds((0, op.bounds[1] - op.bounds[0])):
            # Large integers that lie close together keep their differences as doubles.
            op = ops.arithmetic("subtract", op, ops.fixed(max(op.bounds[0], min(op.bounds[1], 0))))
        x, count = ops.cast(op, F64), self._count(value.valid)
        total = self._total("sum", ops.cast(x, PAIR), value.valid)
        squares = self._total("sum", ops.make("exact_product", PAIR, x, x), value.valid)
        spread = ops.make("deviations", F64, total, squares, ops.cast(count, F64))
        noise = ops.arithmetic("multiply", ops.make("leading", F64, squares), ops.constant(_NOISE))
        spread = ops.choose(ops.less(spread, noise), ops.constant(0.0), spread)
        result = ops.divide(
            "quotient", spread, ops.cast(ops.arithmetic("subtract", count, _ONE), F64)
        )
        # A decimal's stored integers are scaled once for std, and twice for var.
        result = ops.make("sqrt", F64, result) if root else to_float(Value(value.logical, result))
        finished = Value(FLOAT64, to_float(Value(value.logical, result)), ops.less(_ONE, count))
        overflowed = ops.both(
            ops.is_finite(ops.make("leading", F64, total)), ops.negate(ops.is_finite(spread))
        )
        return site.check(
            finished, overflowed, ArithmeticOverflowError, "overflows a double's squares"
        )
