"""Takes the window functions out of a node's expressions, into `Window` nodes beneath it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.plan.expressions import AGGREGATES, Expr, col, identity, lit, rewritten, when
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Filter,
    Node,
    Project,
    Sort,
    Window,
    select,
    unused_name,
)
from gpu_encodings.plan.windows import RANK_METHODS, WINDOWED, Call, Extent, SortKey

_UP_TO_HERE, _FROM_HERE = Extent("rows", None, 0), Extent("rows", 0, None)


def lifted(node: Node) -> Node:
    """A node that gives the same columns. Within `agg`, a window sees only its row's group."""
    windows = Windows(node.inputs[0], node.names)
    match node:
        case Project():
            columns = windows.each_lifted(node.columns)
            return Project(windows.node(), columns)
        case Filter():
            predicate = windows.lifted(node.predicate)
            return select(Filter(windows.node(), predicate), node.names)
        case Sort():
            by = tuple(map(windows.lifted, node.by))
            return select(replace(node, input=windows.node(), by=by), node.names)
        case Aggregate():
            keys = windows.each_lifted(node.keys)
            aggregates = windows.each_lifted(node.aggregates, tuple(keys.values()))
            return Aggregate(windows.node(), keys, aggregates)
    raise InvalidValueError("a window function cannot stand here: use with_columns first")


def rolling(size: int, is_centred: bool) -> Extent:
    after = (size - 1) // 2 if is_centred else 0
    return Extent("rows", after + 1 - size, after)


def rolling_by(key: Expr, size: int | str, closed: str) -> Extent:
    """`size` is a difference of integers, or an interval of time."""
    is_time = isinstance(size, str)
    limit = key.dt.offset_by(f"-{size}") if is_time else Expr("below", (key, lit(size)))
    return Extent("range", limit, 0, closed)


class _Pending(NamedTuple):
    partition_by: tuple[Expr, ...]
    order_by: tuple[SortKey, ...]
    calls: dict[str, Call]


class Windows:
    """Collects calls over some rows. Those with the same keys share a node, and so one sort."""

    def __init__(self, rows: Node, reserved: Sequence[str] = ()) -> None:
        self._rows, self._taken = rows, {*rows.names, *reserved}
        self._pending: list[tuple[Hashable, _Pending]] = []
        self._known: dict[Hashable, Expr] = {}

    def node(self) -> Node:
        """The rows, with a column for each call so far."""
        node = self._rows
        for _, pending in self._pending:
            node = Window(node, pending.partition_by, pending.order_by, dict(pending.calls))
        return node

    def each_lifted(self, exprs: Mapping[str, Expr], keys: Sequence[Expr] = ()) -> dict[str, Expr]:
        return {name: self.lifted(expr, keys) for name, expr in exprs.items()}

    def lifted(self, expr: Expr, keys: Sequence[Expr] = ()) -> Expr:
        """The same value from the columns of `node`. Every partition also has these `keys`."""

        def explicit(node: Expr) -> Expr:
            if node._op != "over":
                return node
            (function, *operands), (count, descending) = node._args, node._detail
            own = [rewritten(each, implicit) for each in operands]
            order = [SortKey(*key) for key in zip(own[count:], descending, strict=True)]

            def within(inner: Expr) -> Expr:
                is_call = inner._op in WINDOWED or inner._op in AGGREGATES
                return self._function(inner, (*keys, *own[:count]), order) if is_call else inner

            return rewritten(function, within)

        def implicit(node: Expr) -> Expr:
            if node._op in WINDOWED and node._aggregated:
                raise InvalidValueError(
                    f"{node} has an aggregate inside a window function: add over() to it, or "
                    "aggregate in an earlier step"
                )
            return self._function(node, keys, ()) if node._op in WINDOWED else node

        return rewritten(rewritten(expr, explicit), implicit) if expr._ordered else expr

    def _function(self, node: Expr, keys: Sequence[Expr], order: Sequence[SortKey]) -> Expr:
        op, detail = node._op, node._detail

        def aggregated(result: Expr, extent: Extent) -> Expr:
            return self.add(op, Call("aggregate", (result,), extent=extent), keys, order)

        if op in AGGREGATES:
            return self.add(op, Call("aggregate", (node,)), keys, order if _is_end(node) else ())
        value = node._args[0]
        if op == "rank":
            ties = order if detail.method == "ordinal" else ()
            ranked = SortKey(value, detail.descending), *ties
            return self.add(op, Call(RANK_METHODS[detail.method], (value,)), keys, ranked)
        if op == "shift":
            return self.add(op, Call("shift", node._args, detail), keys, order)
        if op == "forward_fill":
            return aggregated(Expr("last", (value, ~value.is_null())), _UP_TO_HERE)
        if op == "backward_fill":
            return aggregated(Expr("first", (value, ~value.is_null())), _FROM_HERE)
        family, name, *_ = op.split("_")
        result = Expr(name, (value,))
        if family == "cum":
            total = aggregated(result, _FROM_HERE if detail else _UP_TO_HERE)
            return total if name == "count" else when(~value.is_null()).then(total)
        if detail.min_samples > 1:
            result = when(value.count() >= detail.min_samples).then(result)
        if not node._args[1:]:
            return aggregated(result, rolling(detail.size, detail.center))
        by = node._args[1]
        call = Call("aggregate", (result,), extent=rolling_by(by, detail.size, detail.closed))
        return when(~by.is_null()).then(self.add(op, call, keys, [SortKey(by)]))

    def add(self, stem: str, call: Call, keys: Sequence[Expr], order: Sequence[SortKey]) -> Expr:
        """The column that will hold a call's values."""
        keys = [key for key in keys if key._per_row]  # A constant divides no rows.
        sorting = ((identity(key.expr), key.descending, key.nulls_first) for key in order)
        shared = tuple(map(identity, keys)), tuple(sorting)
        own = shared, str(call), tuple(map(identity, call.expressions))
        if own not in self._known:
            name = unused_name(stem, self._taken)
            self._taken.add(name)
            self._known[own] = col(name)
            self._place_for(shared, _Pending(tuple(keys), tuple(order), {}), call)[name] = call
        return self._known[own]

    def _place_for(self, shared: Hashable, new: _Pending, call: Call) -> dict[str, Call]:
        """The calls of a node with the same keys, if one follows all that this call reads."""
        read = {name for expr in call.expressions for name in expr._columns}
        for keys, pending in reversed(self._pending):
            if not read.isdisjoint(pending.calls):
                break
            if keys == shared:
                return pending.calls
        self._pending.append((shared, new))
        return new.calls


def _is_end(aggregate: Expr) -> bool:
    """Only these aggregates depend on the order of a whole partition."""
    return aggregate._op in ("first", "last")
