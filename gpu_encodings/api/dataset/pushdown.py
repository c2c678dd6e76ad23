"""Shares a scan's filter and projection between the device and pyarrow."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import acero

from gpu_encodings.api.dataset import meanings, terms
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.execution.batches import Relation
from gpu_encodings.plan.expressions import Expr
from gpu_encodings.plan.inputs import find_column
from gpu_encodings.plan.lowering import stages
from gpu_encodings.plan.physical.operators import Keep, stage

Columns = Sequence[str] | Mapping[str, pc.Expression] | None

# Keeps the filters of one scan within the literals that a pass may have.
MAX_OPERATIONS = 1024


@dataclass
class Pushdown:
    """The device applies `filters` and decodes `decoded`. pyarrow does the rest to those rows."""

    filters: list[Expr] = field(default_factory=list)
    decoded: set[str] = field(default_factory=set)
    rest: list[pc.Expression] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    # A column's name, or what pyarrow computes.
    outputs: list[str | pc.Expression] = field(default_factory=list)
    declined: list[str] = field(default_factory=list)

    def decline(self, expression: pc.Expression, why: object) -> None:
        self.declined.append(f"{terms.printed(expression)}, because {why}")

    def finish(self, table: pa.Table) -> list[pa.ChunkedArray]:
        """The outputs. If there are none, a stand-in that has the number of rows."""
        if not self.declined:
            return [table[name] for name in self.outputs] or [pa.nulls(len(table))]
        outputs = [pc.field(x) if isinstance(x, str) else x for x in self.outputs]
        nodes = [("table_source", acero.TableSourceNodeOptions(table))]
        if self.rest:
            nodes.append(("filter", acero.FilterNodeOptions(reduce(operator.and_, self.rest))))
        nodes.append(("project", acero.ProjectNodeOptions(outputs or [pc.scalar(True)])))
        plan = acero.Declaration.from_sequence([acero.Declaration(*node) for node in nodes])
        try:
            # Threads would not keep the rows in order.
            return plan.to_table(use_threads=False).columns
        except (pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise InvalidTypeError(f"pyarrow cannot compute its part of a scan: {error}") from error
        except pa.ArrowInvalid as error:
            raise InvalidValueError(f"pyarrow failed in its part of a scan: {error}") from error


def push_down(source: Relation, columns: Columns, filters: Sequence[pc.Expression]) -> Pushdown:
    result = Pushdown()
    for each in filters:
        _add_filter(result, source, each)
    if isinstance(columns, Mapping):
        result.names = list(columns)
        for each in columns.values():
            _add_output(result, source, each)
    elif columns is None or isinstance(columns, list | tuple):
        result.names = list(source.schema.names if columns is None else columns)
        result.outputs += result.names
        result.decoded.update(result.names)
    else:
        raise InvalidTypeError(
            f"columns must be a list of names or a dict of expressions, not {columns!r}"
        )
    for name in result.decoded.difference(source.batch.names):
        find_column(source.batch.names, name)
    return result


def checked(expression: object) -> pc.Expression:
    if not isinstance(expression, pc.Expression):
        raise InvalidTypeError(
            "a dataset takes pyarrow expressions, such as pyarrow.compute.field('x') > 0, "
            f"not {expression!r}"
        )
    return expression


def _read(result: Pushdown, source: Relation, expression: pc.Expression) -> terms.Tree | None:
    try:
        return terms.Tree(checked(expression))
    except pa.ArrowNotImplementedError as error:
        result.decline(expression, f"pyarrow does not show its parts ({error})")
        result.decoded.update(source.batch.names)
        return None


def _add_output(result: Pushdown, source: Relation, expression: pc.Expression) -> None:
    tree = _read(result, source, expression)
    is_column = tree is not None and tree.root.kind == "field_ref"
    result.outputs.append(tree.root.name if tree and is_column else expression)
    if tree:
        result.decoded.update(terms.columns(tree.root))
        if not is_column:
            result.decline(expression, "a dataset's computed columns are left to pyarrow")


def _add_filter(result: Pushdown, source: Relation, expression: pc.Expression) -> None:
    tree = _read(result, source, expression)
    if tree is None:
        result.rest.append(expression)
        return
    room = MAX_OPERATIONS - sum(each._size for each in result.filters)
    for term in terms.conjuncts(tree.root):
        try:
            predicate = meanings.predicate(term, source.schema)
            if predicate._size > room:
                raise meanings.Declined(f"the filter has over {MAX_OPERATIONS:,} operations")
            stages.plan(stage([Keep(predicate)]), source.inputs)
        except (meanings.Declined, InvalidTypeError, InvalidValueError) as why:
            result.rest.append(tree.expression(term))
            result.decline(result.rest[-1], why)
            result.decoded.update(terms.columns(term))
        else:
            result.filters.append(predicate)
            room -= predicate._size
