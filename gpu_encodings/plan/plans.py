"""The kinds of plan that a stage lowers to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from gpu_encodings.dtypes import TEXT
from gpu_encodings.plan.dictionaries import Table
from gpu_encodings.plan.keys import Word
from gpu_encodings.plan.programs import Accumulator, Output, Program, Reduction


class Result(NamedTuple):
    name: str
    output: Output | None  # None for a carried column.
    column: int | None  # The input that it repeats, if it does.


@dataclass(frozen=True, eq=False)
class Projection:
    filter: Program | None
    results: tuple[Result, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(result.name for result in self.results)

    @cached_property
    def programs(self) -> list[Program]:
        """Without a filter, a repeated input needs no kernel."""
        computed = (r.output for r in self.results if self.filter or r.column is None)
        return [*filter(None, [self.filter]), *(output.program for output in computed if output)]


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
    finals: Projection

    @cached_property
    def accumulators(self) -> list[Accumulator]:
        return [each for reduction in self.passes for each in reduction.accumulators]

    @cached_property
    def has_text(self) -> bool:
        return any(each.dtype is TEXT for each in self.accumulators)

    @cached_property
    def programs(self) -> list[Program]:
        extra = [self.heads, self.mask.program if self.mask else None]
        return [*filter(None, extra), *(each.program for each in self.passes)]


@dataclass(frozen=True, eq=False)
class Ordering:
    """The words to sort by, the first most significant."""

    words: tuple[tuple[Output, bool], ...]  # With whether it is descending.

    @cached_property
    def programs(self) -> list[Program]:
        return [output.program for output, _ in self.words]


@dataclass(frozen=True, eq=False)
class Plan:
    body: Projection | Aggregation | Ordering
    wanted: tuple[int, ...]  # Columns whose distinct values would help.
    tables: tuple[Table, ...]

    @cached_property
    def scanned(self) -> tuple[int, ...]:
        sources = (source for program in self.body.programs for source in program.sources)
        return tuple({source.column: None for source in sources if not source.gathered})
