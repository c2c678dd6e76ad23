"""What lowering produces, and what back ends run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gpu_encodings.core.columns import AnyColumn, Column, Partition
from gpu_encodings.core.dtypes import BOOL, F64, I64, Bounds, DType, register_type
from gpu_encodings.core.errors import Error
from gpu_encodings.core.logical_types import Logical
from gpu_encodings.core.nodes import Node
from gpu_encodings.core.process.once import once
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import FALSE, TRUE, Op, Source
from gpu_encodings.plan.udfs.function import Function

WITH_ITEMS = ("member", "search", "lookup")  # Their argument is an array.
# Their argument is a join table, and their operands say where to ask it, and about which key.
PROBES = ("contains", "may_contain", "find", "count")
NO_ROW = 2**32 - 1  # What `find` gives for a key that is not there.
REPEATS = ("owner", "repetition")  # Their argument says how often each row is repeated.
_WITH_ARGUMENTS = (
    *("parameter", "position", "within", "match", "first"),
    *(*WITH_ITEMS, *PROBES, *REPEATS),
)


@dataclass(frozen=True)
class Fault:
    """An error that is raised if `condition` holds in any live row."""

    condition: Op
    error: Callable[[Sequence[Literal]], Error]


def _failure(function: Function, status: int, _: Sequence[Literal]) -> Error:
    return function.error(status)


def only_where(condition: Op, faults: Iterable[Fault]) -> tuple[Fault, ...]:
    guarded = (replace(fault, condition=ops.both(condition, fault.condition)) for fault in faults)
    return tuple(fault for fault in guarded if fault.condition is not FALSE)


def merged(*groups: Iterable[Fault]) -> tuple[Fault, ...]:
    """One fault for each check, in order, so that a cause is reported before its consequences."""
    conditions: dict[Callable[[Sequence[Literal]], Error], list[Op]] = {}
    for fault in (fault for group in groups for fault in group):
        conditions.setdefault(fault.error, []).append(fault.condition)
    return tuple(Fault(ops.either(*each), error) for error, each in conditions.items())


@dataclass(frozen=True, eq=False)
class Program:
    """One pass over rows: a filter, then values and boolean masks for the rows that it keeps."""

    keep: Op = TRUE
    values: tuple[Op, ...] = ()
    masks: tuple[Op, ...] = ()
    filter_faults: tuple[Fault, ...] = ()  # Checked in every row.
    faults: tuple[Fault, ...] = ()  # Checked in the rows that are kept.
    # Cheap tests that every kept row passes, in the order to try them. They come before any check.
    sieve: tuple[Op, ...] = ()
    # Whether the rows that pass the sieve are listed and read one by one, and not by the tile.
    by_row: bool = False

    @once
    def functions(self) -> tuple[Function, ...]:
        return tuple(dict.fromkeys(op.detail for op in self.ops if op.kind == "call"))

    @once
    def all_faults(self) -> tuple[Fault, ...]:
        """A kernel's flags. First is one for each status of each function, which a call sets."""
        failures = (
            Fault(FALSE, partial(_failure, function, status + 1))
            for function in self.functions
            for status in range(function.statuses)
        )
        return (*failures, *self.filter_faults, *self.faults)

    @once
    def ops(self) -> list[Op]:
        checks = [fault.condition for fault in self.filter_faults + self.faults]
        return ops.ordered([*self.sieve, self.keep, *self.values, *self.masks, *checks])

    @once
    def is_light(self) -> bool:
        """Whether it needs so few registers that a policy may limit them."""
        is_plain = not (self.functions or self.by_row or self.has_probes)
        is_plain = is_plain and not any(op.kind in ops.ELEMENTARY for op in self.ops)
        # A check reads its whole tile before any row is used, and one of doubles is too large.
        is_plain = is_plain and not (self.faults and any(op.dtype is F64 for op in self.values))
        return is_plain and len(self.ops) <= 10 and ops.registers(self.ops) <= 52

    @once
    def has_probes(self) -> bool:
        return any(op.kind in PROBES or op.kind in REPEATS for op in self.ops)

    def substituted(self, replacement: Callable[[Op], Op | None]) -> Program:
        """See `ops.substituted`. It must have no filter."""
        checks = [fault.condition for fault in self.faults]
        new = iter(ops.substituted([*self.values, *self.masks, *checks], replacement))
        return Program(
            values=tuple(next(new) for _ in self.values),
            masks=tuple(next(new) for _ in self.masks),
            faults=tuple(replace(fault, condition=next(new)) for fault in self.faults),
        )

    @once
    def sources(self) -> tuple[Source, ...]:
        return tuple(dict.fromkeys(op.detail for op in self.ops if op.kind in ("read", "gather")))

    @once
    def gathered(self) -> tuple[Source, ...]:
        return tuple(source for source in self.sources if source.gathered)

    @once
    def scanned(self) -> tuple[Source, ...]:
        """The sources that are read in step with each other."""
        return tuple(source for source in self.sources if not source.gathered)

    @once
    def parameters(self) -> list[Op]:
        """The operations that take an argument at run time."""
        return [op for op in self.ops if op.kind in _WITH_ARGUMENTS]


@dataclass(frozen=True, eq=False)
class Output:
    """A column to compute. Its program's masks are the value if boolean, then the validity."""

    logical: Logical
    program: Program
    nullable: bool
    bounds: Bounds | None

    @once
    def dtype(self) -> DType:
        """The type to store results in: Arrow's, unless a register is narrower."""
        stored = self.logical.dtype
        if self.bounds and register_type(self.bounds).size < stored.size:
            return register_type(self.bounds)
        return stored

    def column(self, values: Node, validity: Node | None, offset: int = 0) -> Column:
        partition = Partition(values, validity, self.bounds)
        return Column(self.logical, (partition,), offset, values.length - offset)


def output(logical: Logical, value: Op, valid: Op, faults: tuple[Fault, ...]) -> Output:
    validity = () if valid is TRUE else (valid,)
    if value.dtype is BOOL:
        program = Program(masks=(value, *validity), faults=faults)
    else:
        program = Program(values=(value,), masks=validity, faults=faults)
    bounds = value.bounds if value.dtype.kind == "int" else None
    return Output(logical, program, bool(validity), bounds)


@dataclass(frozen=True)
class Accumulator:
    """Combines `value` over the kept rows in which `mask` holds."""

    kind: str  # sum, count, min, max, or any: a count of which only zero or not matters.
    value: Op
    mask: Op
    rows: int  # At most this many are combined.

    def bounds(self, rows: int) -> Bounds:
        low, high = self.value.bounds
        return (
            (low, high)
            if self.kind in ("min", "max")
            else (min(low, 0) * rows, max(high, 0) * rows)
        )

    def dtype_for(self, rows: int) -> DType:
        """A type that holds the result over that many rows."""
        is_integer = self.value.dtype.kind == "int"
        return register_type(self.bounds(rows)) if is_integer else self.value.dtype

    @once
    def dtype(self) -> DType:
        """The total's type. Sums start at 64 bits, so that table sizes share kernels."""
        dtype = self.dtype_for(self.rows)
        return I64 if self.kind not in ("min", "max") and dtype.size < 8 else dtype


@dataclass(frozen=True, eq=False)
class Reduction:
    """Accumulator i takes the program's value i and mask i."""

    program: Program
    accumulators: tuple[Accumulator, ...]


class Frame(NamedTuple):
    """What a program runs on."""

    columns: Sequence[AnyColumn]
    length: int
    literals: Sequence[Literal]
    phase: int = 0  # The position of row 0 within its tile, in kernels and in their results.

    def column(self, source: Source) -> Column:
        column = self.columns[source.column]
        assert isinstance(column, Column), "lowering refuses to compute on a carried column"
        return column
