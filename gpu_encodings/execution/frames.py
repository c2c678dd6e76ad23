"""Plans a stage for a batch, and gets its columns into the form that the plan's kernels read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from gpu_encodings.backends.cpu.finish import per_value
from gpu_encodings.backends.devices import Backend
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import BOOL, TILE_ROWS, Vector
from gpu_encodings.core.logical_types import BOOLEAN, INT64
from gpu_encodings.encodings import plain, registry
from gpu_encodings.execution import canonical, expansion
from gpu_encodings.execution.batches import Batch, Joined
from gpu_encodings.execution.factoring import Factored, factored
from gpu_encodings.plan import literals
from gpu_encodings.plan.lowering import stages
from gpu_encodings.plan.physical.operators import Stage
from gpu_encodings.plan.physical.ops import TRUE
from gpu_encodings.plan.physical.plans import Plan, Side
from gpu_encodings.plan.physical.programs import Frame, Output, Program, output

# The host matches a pattern against this much of a dictionary's text in about the time of a launch.
MOST_HOST_MATCHED_BYTES = 1 << 17


def sides_of(joined: Sequence[Joined]) -> tuple[Side, ...]:
    return tuple([Side(each.payload.inputs, each.shape) for each in joined])


def prepare(
    stage: Stage, batch: Batch, joined: Sequence[Joined] = (), dry: bool = False
) -> tuple[Plan, Frame]:
    """The plan, and the columns and literals that it runs on.

    If `dry`, nothing is expanded, and the frame can only be described.
    """
    backend, sides, own = batch.backend, sides_of(joined), len(batch.columns)
    columns, arguments = list(batch.columns), list(stage.literals)
    for each in joined:
        columns += each.payload.columns
        arguments.append(literals.table(each.table))
    plan = stages.plan(stage, batch.inputs, sides)
    found = {i: f for i in plan.wanted if (f := factored(columns[i], backend, i >= own))}
    if found:
        counts = tuple([(index, len(each.values)) for index, each in found.items()])
        plan = stages.plan(stage, batch.inputs, sides, counts)
        for column, program, is_for_result in plan.tables:
            table = found[column].values
            if program and (program.has_probes or _is_long_match(program, found[column], backend)):
                table = _by_kernel(program, found[column], backend, arguments)
            elif program:
                table = per_value(program, table, arguments)
            arguments.append(literals.table(found[column] if is_for_result else table))
        columns += [each.codes for each in found.values()]

    frame = Frame(columns, batch.length, arguments)
    if not backend.tiled:
        return plan, frame
    is_readable = batch.is_readable and all(each.payload.is_readable for each in joined)
    unreadable = [] if is_readable else to_expand(plan, frame, backend)
    for index in unreadable:
        columns[index] = expansion.expanded(_column(frame, index), backend, dry)
    for index in () if dry else plan.sliced:
        if not plain.holds_only_bytes(part.values for part in _column(frame, index).partitions):
            columns[index] = canonical.decode(_column(frame, index), backend)
    if batch.has_offsets:
        frame = _aligned(plan, frame, backend, unreadable if dry else ())
    return plan, frame


def _is_long_match(program: Program, found: Factored, backend: Backend) -> bool:
    if found.is_limited:
        return False  # A copy of its values would take the query's room.
    (answer,) = program.values
    is_match = backend.tiled and answer.kind == "match" and answer.args[0].kind == "read"
    return is_match and found.values.total_values_length > MOST_HOST_MATCHED_BYTES


def _by_kernel(
    program: Program, found: Factored, backend: Backend, arguments: Sequence[literals.Literal]
) -> Vector:
    """`per_value` on the table's device, which has a join's table and is quicker for much text."""
    (source,) = program.sources
    values = found.column(backend)
    frame = Frame([values] * (source.column + 1), values.length, arguments)
    answers = _as_output(program)
    node = backend.decode(answers, frame, answers.dtype).partitions[0].values
    return registry.decode(node.map_buffers(backend.download), 0, node.length)


@lru_cache(maxsize=1024)
def _as_output(program: Program) -> Output:
    (answer,) = program.values
    return output(BOOLEAN if answer.dtype is BOOL else INT64, answer, TRUE, ())


def to_expand(plan: Plan, frame: Frame, backend: Backend) -> list[int]:
    """The columns that are read, and must first be expanded."""
    candidates = [i for i, each in enumerate(frame.columns) if expansion.is_needed(each, backend)]
    return expansion.read_by(plan.body.programs, candidates) if candidates else []


def _column(frame: Frame, index: int) -> Column:
    column = frame.columns[index]
    assert isinstance(column, Column)
    return column


def _aligned(plan: Plan, frame: Frame, backend: Backend, described: Sequence[int]) -> Frame:
    """Brings the plan's inputs into step. Kernels can shift a lone partition themselves.

    Columns that are only `described` have no rows to decode, and are just declared to be in step.
    """
    columns = list(frame.columns)
    scanned = [(index, _column(frame, index)) for index in plan.scanned if index < len(columns)]
    if not (frame.length and any(column.offset for _, column in scanned)):
        return frame
    phase = max(scanned, key=lambda each: len(each[1].partitions))[1].offset % TILE_ROWS
    for index, column in scanned:
        if column.offset % TILE_ROWS != phase and len(column.partitions) > 1:
            columns[index] = (
                Column(column.logical, column.partitions, phase, column.length)
                if index in described
                else canonical.decode(column, backend, narrow=True)
            )
    return Frame(columns, frame.length, frame.literals, phase)
