"""The CPU back end: the primitives in NumPy, from the same programs as on the GPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from gpu_encodings.backends.cpu import accumulate, evaluate, group_by, joins, morsels, windows
from gpu_encodings.backends.cpu.evaluate import Rows
from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import BOOL, PAIR, DType, NDArray, Vector
from gpu_encodings.core.nodes import Node
from gpu_encodings.core.process.threads import parallel_map
from gpu_encodings.encodings import plain, registry
from gpu_encodings.encodings.inspection import Claim
from gpu_encodings.encodings.values import Values
from gpu_encodings.plan.literals import Literal
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op
from gpu_encodings.plan.physical.plans import Aggregation, Collection, Indexing, JoinTable
from gpu_encodings.plan.physical.programs import Accumulator, Frame, Output, Program, Reduction


class Selection(NamedTuple):
    mask: NDArray
    count: int  # type: ignore[assignment]


def _selection(pieces: Sequence[NDArray]) -> Selection:
    mask = np.concatenate(pieces)
    return Selection(mask, int(np.count_nonzero(mask)))


def _results(output: Output, rows: Rows, literals: Sequence[Literal]) -> list[Vector]:
    program = output.program
    rows.check(program.faults, literals)
    return [rows[op] for op in (*program.values, *program.masks)]


def _column(output: Output, dtype: DType, pieces: Sequence[Sequence[Vector]]) -> Column:
    values, *valid = morsels.joined(pieces, (dtype, BOOL))
    validity = plain.from_vector(valid[0], BOOL) if output.nullable else None
    return output.column(plain.from_vector(values, dtype), validity)


def _given(values: Vector, arguments: Mapping[Op, Any]) -> Rows:
    """Rows of one input, already decoded."""
    return Rows(len(values), lambda _, op: values if op.kind == "read" else None, arguments)


def _total(accumulator: Accumulator, rows: Rows, weights: NDArray | None) -> Vector:
    kind, dtype = accumulator.kind, accumulator.dtype
    if kind == "count" and weights is None:
        count = (
            rows.length if accumulator.mask is TRUE else np.count_nonzero(rows[accumulator.mask])
        )
        return vectors.filled(count, dtype)
    values = rows[accumulator.value]
    if weights is not None and kind in ("sum", "count"):
        values = vectors.convert(values, dtype) * vectors.convert(weights, dtype)
    if accumulator.mask is not TRUE:
        values = vectors.compress(values, rows[accumulator.mask])
    return accumulate.over_all(kind, values, dtype)


def _reduce_weighted(reduction: Reduction, frame: Frame) -> list[list[Vector]] | None:
    """Evaluates a reduction of one input once for each run, if its encoding can list them."""
    program = reduction.program
    # A weight would count a distinct value again, and round a pair.
    is_plain = not ops.remembers(program.masks) and all(
        op.dtype is not PAIR for op in program.values
    )
    is_plain = is_plain and not any(op.kind in ("gather", "position") for op in program.ops)
    if len(program.sources) != 1 or program.sources[0].validity or not is_plain:
        return None
    (source,) = program.sources
    arguments, pieces = evaluate.arguments(program, frame.literals), []
    for partition, start, stop in frame.column(source).pieces(0, frame.length):
        weighed = registry.weigh(partition.values, start, stop)
        if weighed is None:
            return None
        values, weights = vectors.convert(weighed[0], source.dtype), weighed[1]
        rows = _given(values, arguments)
        weights = weights.compress(rows[program.keep])
        rows = morsels.kept(program, frame, rows)
        pieces.append([_total(each, rows, weights) for each in reduction.accumulators])
    return pieces


class CpuBackend:
    name = "cpu"
    tiled = False

    def upload(self, buffer: Any) -> Any:
        return buffer

    def download(self, buffer: Any) -> Any:
        return buffer

    def allocate(self, size: int) -> Any:
        return np.empty(size, np.uint8)

    def staged(self, target: Any, start: int, size: int) -> AbstractContextManager[NDArray]:
        return nullcontext(target[start : start + size])

    def verify(self, claims: Sequence[Claim], wait: Callable[[], object]) -> None:
        wait()
        for _, level in groupby(sorted(claims, key=lambda c: c.depth), key=lambda c: c.depth):
            parallel_map(Claim.verify_on_host, list(level))

    def place(self, values: Values, scale: float = 1) -> Values:
        return values

    def decode(self, output: Output, frame: Frame, dtype: DType) -> Column:
        pieces = morsels.run(
            output.program, frame, lambda rows, _: _results(output, rows, frame.literals)
        )
        return _column(output, dtype, pieces)

    def reduce(self, reduction: Reduction, frame: Frame) -> list[Vector]:
        def visit(rows: Rows, _: int) -> list[Vector]:
            rows = morsels.kept(reduction.program, frame, rows)
            return [_total(each, rows, None) for each in reduction.accumulators]

        totals = []
        with np.errstate(all="ignore"):
            pieces = _reduce_weighted(reduction, frame) or morsels.run(
                reduction.program, frame, visit
            )
            for index, each in enumerate(reduction.accumulators):
                partial = vectors.concatenate([piece[index] for piece in pieces], each.dtype)
                total = accumulate.over_all(each.kind, partial, each.dtype)
                totals.append(total if len(total) else vectors.zeros(each.dtype, 1))
        return totals

    def mark(self, program: Program, frame: Frame, wanted: Sequence[Output]) -> Selection:
        def visit(rows: Rows, _: int) -> Vector:
            rows.check(program.filter_faults, frame.literals)
            return rows[program.keep]

        return _selection(morsels.run(program, frame, visit))

    def select(self, output: Output, frame: Frame, selection: Selection) -> Column:
        def visit(rows: Rows, start: int) -> list[Vector]:
            kept = rows.where(selection.mask[start : start + rows.length])
            return _results(output, kept, frame.literals)

        return _column(output, output.dtype, morsels.run(output.program, frame, visit))

    def collect(self, plan: Collection, frame: Frame) -> tuple[list[Column], int]:
        def visit(rows: Rows, _: int) -> tuple[list[list[Vector]], int]:
            rows = morsels.kept(plan.program, frame, rows)
            return [_results(output, rows, frame.literals) for output in plan.outputs], rows.length

        pieces, counts = zip(*morsels.run(plan.program, frame, visit), strict=True)
        by_output = zip(plan.outputs, zip(*pieces, strict=True), strict=True)
        return [_column(output, output.dtype, own) for output, own in by_output], sum(counts)

    def index(self, plan: Indexing, frame: Frame) -> JoinTable:
        program = plan.program

        def visit(rows: Rows, _: int) -> list[Vector]:
            rows = morsels.kept(program, frame, rows)
            return [rows[op] for op in program.values]

        dtypes = [op.dtype for op in program.values]
        positions, *words = morsels.joined(morsels.run(program, frame, visit), dtypes)
        return joins.table(positions, words)

    def repeats(self, counts: Column) -> joins.Repeats:
        return joins.repeats(registry.decode(counts.partitions[0].values, 0, counts.length))

    def mark_heads(self, program: Program, frame: Frame) -> Selection:
        heads = np.arange(frame.length) == 0
        pieces = morsels.run(program, frame, lambda rows, _: [rows[op] for op in program.values])
        for key in morsels.joined(pieces, [op.dtype for op in program.values]):
            heads[1:] |= vectors.differ(key[1:], key[:-1])
        return _selection([heads])

    def reduce_runs(self, reduction: Reduction, frame: Frame, heads: Selection) -> Node:
        (each,) = reduction.accumulators
        program = reduction.program

        def visit(rows: Rows, _: int) -> list[Vector]:
            kept = morsels.kept(program, frame, rows)
            return [rows[program.keep], kept[each.value], kept[each.mask]]

        keep, values, mask = morsels.joined(
            morsels.run(program, frame, visit), (BOOL, each.value.dtype, BOOL)
        )
        # Runs start among the kept rows. A dead row at the end gives empty runs something to read.
        starts = (keep.cumsum() - keep)[heads.mask]
        values = vectors.concatenate([values, vectors.zeros(each.value.dtype, 1)], each.value.dtype)
        with np.errstate(all="ignore"):
            totals = accumulate.over_runs(
                each.kind, values, np.append(mask, False), starts, each.dtype
            )
        if each.kind not in ("min", "max"):
            totals[np.diff(starts, append=len(mask)) == 0] = 0
        return plain.from_vector(totals, each.dtype)

    def number_runs(self, heads: Selection, length: int) -> tuple[Node, Node]:
        return windows.number_runs(heads.mask)

    invert = staticmethod(windows.invert)
    fold = staticmethod(windows.fold)
    search = staticmethod(windows.search)

    def group_by(self, plan: Aggregation, frame: Frame) -> list[Node]:
        return [plain.from_vector(*column) for column in group_by.group_by(plan, frame)]

    def explain(
        self,
        kind: type[Policy],
        program: Program,
        frame: Frame,
        groups: tuple[Aggregation, Reduction] | None = None,
    ) -> Sequence[str]:
        lines = [f"NumPy, in morsels of {morsels.rows_each(program, frame):,} rows:"]
        for source in program.sources:
            parts = frame.column(source).partitions
            nodes = (part.validity if source.validity else part.values for part in parts)
            names = dict.fromkeys(node.encoding.__name__ for node in nodes if node)
            role = "validity" if source.validity else "values"
            lines.append(f"  #{source.column} {role}: {', '.join(names)}")
        return lines
