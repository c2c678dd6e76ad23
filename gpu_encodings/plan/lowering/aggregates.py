"""Lowers aggregates to accumulators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpu_encodings.core.dtypes import BOOL, F64, I128, PAIR, DType
from gpu_encodings.core.logical_types import BOOLEAN, FLOAT64, INT64, NUMBERS, Kind, wide_decimal
from gpu_encodings.plan.lowering import keys, variances
from gpu_encodings.plan.lowering.dictionaries import Dictionaries
from gpu_encodings.plan.lowering.finishing import combined, mean, summed
from gpu_encodings.plan.lowering.values import Site, Value, to_float
from gpu_encodings.plan.lowering.variances import COVARIANCES, SPREADS
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE, TRUE, Op, Source
from gpu_encodings.plan.physical.programs import Accumulator, Fault, merged
from gpu_encodings.plan.windows import PICKS

_ZERO, _ONE = ops.constant(0), ops.constant(1)
# Each half of a sum is within 2^64 times the rows, so any number of shards' can be added.
_HALF = wide_decimal(0)


def _uncast(value: Value) -> Value:
    """Engines turn integers into doubles first, but the sums of integers are quicker and exact."""
    op = value.op
    if value.logical is FLOAT64 and op.kind == "cast" and op.args[0].dtype.kind == "int":
        return (
            replace(value, logical=INT64, op=op.args[0]) if ops.fits_double(op.args[0]) else value
        )
    return value


class Aggregates:
    """Collects a stage's accumulators. Its results read total i as column i."""

    def __init__(self, rows: int, key: Sequence[Op], dictionaries: Dictionaries) -> None:
        self.totals: dict[Accumulator, Op] = {}
        self.faults: dict[Accumulator, tuple[Fault, ...]] = {}
        self._rows, self._key, self._dictionaries = rows, key, dictionaries
        self._operand_faults: tuple[Fault, ...] = ()

    def lower(
        self, site: Site, name: str, value: Value | None = None, other: Value | None = None
    ) -> Value:
        self._operand_faults = merged(*(each.faults for each in (value, other) if each))
        if name in PICKS:
            site.refuse(f"{name} needs a table's query")
        if value is None or name == "count":
            return Value(INT64, self._count(value.valid if value else TRUE))
        if name == "state":
            return self._state(value, other, site.detail)
        if name == "n_unique":
            return self._count_distinct(value)
        if name in ("any", "all") and value.logical is not BOOLEAN:
            site.refuse(f"{name} needs booleans, not {value.logical}")
        if name in ("min", "max", "any", "all"):
            return self._extreme("min" if name in ("min", "all") else "max", value)
        for each in filter(None, (value, other)):
            is_number = each.kind in (*NUMBERS, Kind.BOOLEAN)
            if not is_number and (name, each.kind) != ("sum", Kind.DURATION):
                site.refuse(f"{each.logical} has no {name.removeprefix('framed_')}")
        if name in SPREADS:
            return variances.spread(name, self._moments(_uncast(value)), self._count(value.valid))
        if name in COVARIANCES:
            assert other is not None
            both = ops.both(value.valid, other.valid)
            x, y = (replace(_uncast(each), valid=both) for each in (value, other))
            moments = self._moments(x), self._moments(y), self._products(x, y)
            return variances.covariance(name, site.detail, *moments, self._count(both))
        if name in ("framed_var", "framed_std"):
            deviations = self._total("deviations", variances.as_pair(value), value.valid, F64)
            return variances.framed(site, name, value.logical, deviations, self._count(value.valid))
        total = combined(*self._add_up(value))
        if name == "sum":
            return summed(site, value.logical, total, self._any_rows(value), site.detail)
        return mean(value.logical, total, self._count(value.valid), self._any_rows(value))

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

    def _total(self, kind: str, value: Op, mask: Op, dtype: DType | None = None) -> Op:
        accumulator = Accumulator(kind, value, mask, self._rows)
        self.faults[accumulator] = merged(self.faults.get(accumulator, ()), self._operand_faults)
        source = Source(len(self.totals), dtype or accumulator.dtype)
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

    def _add_up(self, value: Value) -> tuple[Op, Op | None]:
        """The sum, or if that may pass 128 bits, the sums of the low and the high halves."""
        if value.op.dtype is BOOL:
            return self._count(ops.both(value.valid, value.op)), None
        op = to_float(value) if value.kind is Kind.FLOAT else value.op
        if op.dtype is F64 or I128.holds((op.bounds[0] * self._rows, op.bounds[1] * self._rows)):
            return self._total("sum", op, value.valid), None
        low = self._total("sum", ops.low_bits(op, 64), value.valid)
        return low, self._total("sum", ops.shift_right(op, 64), value.valid)

    def _moments(self, value: Value) -> variances.Moments:
        x = ops.cast(ops.cast(value.op, F64), PAIR)
        total = self._small_sum(value.op, value.valid) or self._total("sum", x, value.valid)
        return variances.Moments(value.logical, total, self._products(value, value))

    def _products(self, x: Value, y: Value) -> Op:
        """Their sum as a pair, over the rows in which `x` is valid."""
        if x.op.dtype.kind == y.op.dtype.kind == "int":
            small = self._small_sum(ops.arithmetic("multiply", x.op, y.op), x.valid)
            if small:
                return small
        product = ops.make("exact_product", PAIR, ops.cast(x.op, F64), ops.cast(y.op, F64))
        return self._total("sum", product, x.valid)

    def _small_sum(self, op: Op, mask: Op) -> Op | None:
        """Integers are far quicker to add than pairs, and a double holds a small sum exactly."""
        if op.dtype.kind != "int" or max(map(abs, op.bounds)) * self._rows > 2**53:
            return None
        return ops.cast(ops.cast(self._total("sum", op, mask), F64), PAIR)

    def _state(self, value: Value, other: Value | None, part: str) -> Value:
        """A total as a column, which `splitting.py` adds to those of other shards."""
        if part in ("low", "high"):
            low, high = self._add_up(value)
            if high is None and max(map(abs, low.bounds)) >> 64 > self._rows:
                low, high = ops.low_bits(low, 64), ops.shift_right(low, 64)
            return Value(_HALF, low if part == "low" else high or _ZERO)
        moment, half = part.split()
        if value.op.dtype is PAIR:
            pair = self._total("sum", value.op, value.valid)
        elif moment == "total":
            pair = self._moments(value).total
        else:
            pair = self._products(value, other or value)
        return Value(FLOAT64, ops.make(half, F64, pair))
