"""The kinds of plan that a stage lowers to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from gpu_encodings.core.dtypes import TEXT, Bounds, DType
from gpu_encodings.core.logical_types import INT64, Logical
from gpu_encodings.core.process.once import once
from gpu_encodings.plan.inputs import Inputs
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.operators import Need
from gpu_encodings.plan.physical.ops import Op
from gpu_encodings.plan.physical.programs import Accumulator, Output, Program, Reduction, output

_CUTS = ("slice", "strip")


class Word(NamedTuple):
    op: Op  # From 0, if an integer.
    descending: bool = False  # For strings; integers have it built in.

    @property
    def radix(self) -> int | None:
        return None if self.op.dtype is TEXT or self.op.bounds[0] < 0 else self.op.bounds[1] + 1


class Table(NamedTuple):
    """A function of each distinct value of a column, which a run appends to its literals."""

    column: int
    program: Program | None  # None for the values themselves.
    is_for_result: bool = False  # Then a run appends all that it knows of them, for `CodesOf`.


class KeyLayout(NamedTuple):
    bounds: Bounds | None  # Of the build side's values, as they sort. None for text.
    has_null: bool  # Whether null is one of its values, which a null then matches.


class RowsOf(NamedTuple):
    """Says that an output is row numbers of a carried input."""

    column: int


class CodesOf(NamedTuple):
    """Says that an output is codes into an input's distinct strings."""

    slot: int  # Of the literal that a run puts those in.
    logical: Logical


class Result(NamedTuple):
    name: str
    output: Output | None  # None for a carried column whose rows are the pass's own.
    column: int | None  # The input that it repeats, if it does.
    referent: RowsOf | CodesOf | None = None


@dataclass(frozen=True, eq=False)
class Projection:
    filter: Program | None
    results: tuple[Result, ...]

    @once
    def names(self) -> tuple[str, ...]:
        return tuple(result.name for result in self.results)

    @once
    def programs(self) -> list[Program]:
        """Without a filter, a repeated input needs no kernel."""
        computed = (r.output for r in self.results if self.filter or r.column is None)
        return [*filter(None, [self.filter]), *(output.program for output in computed if output)]


@dataclass(frozen=True, eq=False)
class Collection:
    """One kernel writes several columns of the rows that pass, in any order."""

    program: Program  # Its values and masks are those of each output in turn.
    outputs: tuple[Output, ...]
    first_column: int  # Where the written columns follow the frame's, for `then` to read.
    then: Projection

    @property
    def names(self) -> tuple[str, ...]:
        return self.then.names

    @property
    def results(self) -> tuple[Result, ...]:
        return self.then.results

    @once
    def programs(self) -> list[Program]:
        return [self.program, *self.then.programs]


@dataclass(frozen=True, eq=False)
class Indexing:
    """Builds a join table. The program's values are the row's position, then the key's words."""

    program: Program
    layouts: tuple[KeyLayout, ...]
    payload: tuple[int, ...] | None  # The inputs that probes will read, unless one is computed.
    need: Need
    is_filtered: bool  # By more than that null keys are left out.
    is_in_order: bool  # Whether every row is kept, and their keys never fall.

    @property
    def words(self) -> tuple[Op, ...]:
        return self.program.values[1:]

    @once
    def key_range(self) -> int | None:
        """How many keys there can be, if the key is one number."""
        return Word(self.words[0]).radix if len(self.words) == 1 else None

    @once
    def programs(self) -> list[Program]:
        return [self.program]

    def shape(self, table: JoinTable, source_rows: int) -> TableShape:
        return TableShape(
            table.type,
            self.layouts,
            is_unique=table.keys == table.rows,
            is_complete=table.keys == self.key_range,
            is_hashed=table.is_hashed,
            has_screen=table.has_screen,
            key_bits=table.keys.bit_length(),
            dropped_bits=max(source_rows // max(table.rows, 1), 1).bit_length() - 1,
        )


@dataclass(frozen=True, eq=False)
class JoinTable:
    """What both back ends' tables say of themselves."""

    rows: int
    keys: int  # Distinct ones.
    method: str  # For `explain`.
    type: str = ""  # In C++.
    is_hashed: bool = False
    has_screen: bool = False


class TableShape(NamedTuple):
    """All that a probe's plan knows of a join table. Sizes are rough, so that runs share plans."""

    type: str  # In C++.
    layouts: tuple[KeyLayout, ...]
    is_unique: bool  # Whether no two rows have the same key.
    is_complete: bool  # Whether it has every key within its layouts' bounds.
    is_hashed: bool
    has_screen: bool  # Whether `may_contain` rules out most other keys, for less than a search.
    key_bits: int  # It has fewer keys than two to this power.
    dropped_bits: int  # It was built from about one row in two to this power.


class Side(NamedTuple):
    """Columns that a pass gathers from, after those of its own table."""

    inputs: Inputs
    table: TableShape | None  # None for the rows that `Repeat` repeats.


@dataclass(frozen=True, eq=False)
class Aggregation:
    """Totals for each group, then a projection over those totals followed by the key's words.

    Groups are found in one of these ways:

    - `none`: there is one group.
    - `dense`: the key is one word, small enough to number the groups.
    - `hash`: keys are looked up in a table.
    - `runs`: each run of equal adjacent keys is a group.
    """

    grouping: Literal["none", "dense", "hash", "runs"]
    words: tuple[Word, ...]
    # With several passes, the filter is written once as a column that follows the others.
    mask: Output | None
    passes: tuple[Reduction, ...]  # Their programs' values end with the words, unless by runs.
    heads: Program | None  # By runs: its values differ from one run to the next.
    run_keys: tuple[Output, ...]  # By runs: what stands in for the words.
    # Without `late`, a few groups' results can be finished on the host from their totals alone.
    finals: Projection
    collected: Projection | Collection  # The same results, for many groups on the device.
    # The keys that other keys determine. They are computed for each group, and not for each row,
    # from the pass's own columns, which follow the totals and the words.
    late: tuple[Program, ...] = ()

    @once
    def accumulators(self) -> list[Accumulator]:
        return [each for reduction in self.passes for each in reduction.accumulators]

    @once
    def folds(self) -> list[tuple[str, Output, DType] | None]:
        """For a window, each accumulator's kind, what it takes from each row, and in which type.

        None stands for one that only counts the rows.
        """
        return [
            None
            if each.kind == "count" and each.mask is ops.TRUE
            else (each.kind, output(INT64, each.value, each.mask, own.program.faults), each.dtype)
            for own in self.passes
            for each in own.accumulators
        ]

    @once
    def has_text(self) -> bool:
        return any(each.dtype is TEXT for each in self.accumulators)

    @once
    def programs(self) -> list[Program]:
        extra = [self.heads, self.mask.program if self.mask else None]
        return [*filter(None, extra), *(each.program for each in self.passes), *self.late]


@dataclass(frozen=True, eq=False)
class Ordering:
    """The words to sort by, the first most significant."""

    words: tuple[tuple[Output, bool], ...]  # With whether it is descending.

    @once
    def programs(self) -> list[Program]:
        return [output.program for output, _ in self.words]


Body: TypeAlias = Projection | Collection | Aggregation | Ordering | Indexing


@dataclass(frozen=True, eq=False)
class Plan:
    body: Body
    wanted: tuple[int, ...]  # Columns whose distinct values would help.
    tables: tuple[Table, ...]

    @once
    def scanned(self) -> tuple[int, ...]:
        sources = (source for program in self.body.programs for source in program.sources)
        return tuple({source.column: None for source in sources if not source.gathered})

    @once
    def sliced(self) -> tuple[int, ...]:
        """The columns whose strings are cut. A view cannot start or end within an FSST code."""
        programs = self.body.programs
        cut = [op.args[0] for program in programs for op in program.ops if op.kind in _CUTS]
        finals = self.body.finals.programs if isinstance(self.body, Aggregation) else ()
        if any(op.kind in _CUTS for program in finals for op in program.ops):
            # A total is a view of one of the strings that were read.
            cut = [op for program in programs for op in program.ops]
        texts = (op for op in ops.ordered(cut) if op.dtype is TEXT)
        return tuple({op.detail.column: None for op in texts if op.kind in ("read", "gather")})
