"""The types of a node's columns, and which of them repeat a table's own.

Types come from lowering, so they cannot differ from those of the results. They are worked out when
they are first asked for, since most queries of one table never need them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from gpu_encodings.core.columns import Signature
from gpu_encodings.core.errors import InvalidTypeError
from gpu_encodings.core.logical_types import BOOLEAN, FLOAT64, INT64, Logical
from gpu_encodings.plan.expressions import Expr, can_fail, column_name, lit, rewritten, uses, when
from gpu_encodings.plan.inputs import Inputs
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    Union,
    Window,
)
from gpu_encodings.plan.logical.traversal import remembered
from gpu_encodings.plan.lowering import stages
from gpu_encodings.plan.physical.operators import Compute, Group, stage
from gpu_encodings.plan.physical.plans import Aggregation, Projection
from gpu_encodings.plan.windows import PICKS, Call

Signatures: TypeAlias = Mapping[str, Signature | str]
_MOST_ROWS = 1 << 40
# These calls and aggregates give one of the values of their first argument.
_OF_VALUES = frozenset({"shift", "nth", "aggregate", "min", "max", *PICKS})


def signatures(node: Node) -> Signatures:
    """Each column's type, whether it may be null, and bounds that its integers lie within."""
    remembered(node, "signatures", _signatures)
    found: Signatures = node.memo["signatures"]
    return found


def signature(node: Node, name: str) -> Signature:
    """That of a column which is to be computed on."""
    found = signatures(node)[name]
    if isinstance(found, str):
        raise InvalidTypeError(
            f"column {name!r} has type {found}, which can be selected, filtered and taken but not "
            "computed on"
        )
    return found


def type_of(node: Node, expr: Expr) -> Logical:
    """That of an expression over the node's columns."""
    name = column_name(expr)
    return (
        signature(Project(node, {"": expr}), "") if name is None else signature(node, name)
    ).logical


def may_raise(expr: Expr, *over: Node) -> bool:
    """Whether some row of these nodes' columns may make an expression raise."""
    if can_fail(expr):
        return True
    if len(expr._columns) < 2 or not uses(expr, "<", "<=", ">", ">=", "between"):
        return False
    # A value is neither less nor greater than ordered categories that it is not among.
    read = (signatures(node)[name] for node in over for name in expr._columns & {*node.names})
    return any(isinstance(each, Signature) and each.logical.categories for each in read)


def _signatures(node: Node) -> Signatures:
    below = [each.memo["signatures"] for each in node.inputs]
    match node:
        case Scan(table):
            own = dict(zip(table.inputs.names, table.inputs.signatures, strict=True))
            return {name: own[name] for name in node.names}
        case Project(_, columns):
            repeated = {name: below[0][source] for name, source in node.repeated.items()}
            computed = {name: expr for name, expr in columns.items() if name not in repeated}
            found = repeated | _lowered(Compute(tuple(computed), (*computed.values(),)), below[0])
            return {name: found[name] for name in columns}
        case Aggregate(_, keys, aggregates):
            results = tuple(map(_without_picks, aggregates.values()))
            return _lowered(Group(node.names, (*keys.values(),), results), below[0])
        case Window():
            _check_keys(node)
            return {**below[0], **{n: _of_call(call, below[0]) for n, call in node.calls.items()}}
        case Shared(number=str(number)):
            return {**below[0], number: Signature(INT64, False, (0, _MOST_ROWS), True)}
        case Join(kind="mark"):
            return {**below[0], node.mark: Signature(BOOLEAN, False, (0, 0), False)}
        case Join():
            left, right = below
            left = _nullable(left) if node.kind == "full" else left
            right = right if node.kind == "inner" else _nullable(right)
            return {**left, **{name: right[name] for name in node.right_names}}
        case Union():
            return {name: _either(name, below[0][name], below[1][name]) for name in node.names}
    same: Signatures = below[0]
    return same


def _check_keys(node: Window) -> None:
    limits = [limit for call in node.calls.values() for limit in call.extent.limits]
    for expr in *node.partition_by, *limits:
        type_of(node.input, expr)  # It refuses one that cannot be computed on.
    for key in node.order_by:
        if type_of(node.input, key.expr).categories and limits:
            raise InvalidTypeError(
                f"{key.expr} has ordered categories, which are no distance apart: cast it first"
            )


def _without_picks(expr: Expr) -> Expr:
    """An expression of the same type and bounds that lowering can take."""

    def stand_in(node: Expr) -> Expr:
        if not node._ordered:
            return node
        value, *others = node._args
        # The least has the bounds of any value. The count makes it nullable, and types the others.
        least, count = value.min(), (others[0] if others else value).count()
        if node._op == "quantile" and node._detail.interpolates:
            least = Expr("values", (value,)).min()
            least = Expr("interpolated", (least, least, count), (node._detail, str(node)))
        return when(count > 0).then(least)

    # One that reads a column outside an aggregate is refused, and so keeps its own words.
    return rewritten(expr, stand_in) if expr._ordered and not expr._per_row else expr


def _of_call(call: Call, given: Signatures) -> Signature | str:
    if call.name in ("aggregate", "nth"):
        result = call.args[0] if call.name == "aggregate" else call.args[0].first()
        return _lowered(Group(("",), (), (_without_picks(result),)), given)[""]
    if call.name == "shift":
        value, default = (*call.args, lit(None))[:2]
        return _lowered(Compute(("",), (when(True).then(value).otherwise(default),)), given)[""]
    if call.name in ("percent_rank", "cume_dist", "average_rank"):
        return Signature(FLOAT64, bool(call.args), (0, 0), False)
    return Signature(INT64, bool(call.args), (0, _MOST_ROWS), False)


def _lowered(operator: Compute | Group, given: Signatures) -> dict[str, Signature | str]:
    if not operator.names:
        return {}
    table = Inputs(tuple(given), tuple(given.values()), _MOST_ROWS)
    body = stages.plan(stage([operator]), table).body
    assert isinstance(body, Projection | Aggregation)
    results = (body.finals if isinstance(body, Aggregation) else body).results
    return {
        name: Signature(output.logical, output.nullable, output.bounds or (0, 0), False)
        for name, result in zip(operator.names, results, strict=True)
        if (output := result.output)
    }


def _nullable(given: Signatures) -> Signatures:
    return {
        name: each if isinstance(each, str) else each._replace(nullable=True)
        for name, each in given.items()
    }


def _either(name: str, a: Signature | str, b: Signature | str) -> Signature | str:
    kinds = [each if isinstance(each, str) else each.logical for each in (a, b)]
    if kinds[0] != kinds[1]:
        raise InvalidTypeError(
            f"column {name!r} is {kinds[0]} in some rows and {kinds[1]} in others"
        )
    if isinstance(a, str) or isinstance(b, str):
        return a
    bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
    return Signature(a.logical, a.nullable or b.nullable, bounds, False)


class Lineage(NamedTuple):
    """What a result takes over from the schemas of its tables."""

    fields: Mapping[str, pa.Field]  # For each column that repeats one of a table's, that one's.
    metadata: Mapping[bytes, bytes] | None = None  # A table's, unless it was joined or aggregated.
    is_in_place: bool = False  # Whether each row is still where it was in that table.


def lineage(node: Node) -> Lineage:
    remembered(node, "lineage", _lineage)
    found: Lineage = node.memo["lineage"]
    return found


def _lineage(node: Node) -> Lineage:
    below: list[Lineage] = [each.memo["lineage"] for each in node.inputs]
    match node:
        case Scan(table):
            fields = table.fields
            if len(node.names) < len(fields):
                fields = {name: fields[name] for name in node.names}
            return Lineage(fields, table.schema.metadata, True)
        case Project():
            known, repeated = below[0].fields, node.repeated.items()
            return below[0]._replace(fields={n: known[old] for n, old in repeated if old in known})
        case Window():
            calls = node.calls.items()
            picked = {n: _value_source(c.args[0]) for n, c in calls if c.name in _OF_VALUES}
            return below[0]._replace(fields={**below[0].fields, **_of_categories(picked, below[0])})
        case Aggregate():
            return Lineage(_of_categories(_sources(node), below[0]))
        case Join():
            left, right = (each.fields for each in below)
            left = _nullable_fields(left) if node.kind == "full" else left
            right = right if node.kind == "inner" else _nullable_fields(right)
            return Lineage({**left, **{n: right[n] for n in node.right_names if n in right}})
        case Union():
            return Lineage(_nullable_fields({**below[1].fields, **below[0].fields}))
    return Lineage(below[0].fields, below[0].metadata)


def _sources(node: Aggregate) -> dict[str, str | None]:
    return {**node.repeated, **{n: _value_source(expr) for n, expr in node.aggregates.items()}}


def _value_source(expr: Expr) -> str | None:
    """The column whose values an expression gives unchanged, if there is one."""
    while expr._op == "alias":
        expr = expr._args[0]
    is_value = expr._op in _OF_VALUES and not (expr._op == "quantile" and expr._detail.interpolates)
    return column_name(expr._args[0] if is_value else expr)


def _of_categories(sources: Mapping[str, str | None], given: Lineage) -> dict[str, pa.Field]:
    """Polars knows an `Enum` by its field's metadata, so keys and picked values keep that."""
    fields = {n: given.fields[old] for n, old in sources.items() if old and old in given.fields}
    return _nullable_fields({n: f for n, f in fields.items() if pa.types.is_dictionary(f.type)})


def _nullable_fields(fields: Mapping[str, pa.Field]) -> dict[str, pa.Field]:
    return {name: field.with_nullable(True) for name, field in fields.items()}


def types(node: Node) -> dict[str, pa.DataType]:
    # A carried column cannot be computed, so it always repeats one of a table's.
    return {
        name: lineage(node).fields[name].type if isinstance(each, str) else each.logical.arrow
        for name, each in signatures(node).items()
    }
