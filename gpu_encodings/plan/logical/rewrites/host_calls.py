"""Gives each call to a host function a step of its own, whose arguments are columns.

A function may raise, so it must meet only the rows that need its value. Earlier conditions of a
filter run before it, and the branches that it is within become its `guard`.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpu_encodings.plan.expressions import (
    AGGREGATES,
    Expr,
    can_fail,
    col,
    conjuncts,
    identity,
    lit,
    uses,
    when,
)
from gpu_encodings.plan.host_functions import HostFunction
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    Sort,
    Window,
    select,
    unused_name,
    with_columns,
)
from gpu_encodings.plan.logical.traversal import inputs_first, transform


@dataclass(frozen=True, eq=False, repr=False)
class HostCall(Project):
    """The input's columns, and last the value of one call, in the rows where `guard` is true."""

    function: HostFunction
    arguments: tuple[str, ...]
    guard: str | None

    def __repr__(self) -> str:
        rows = f" where {self.guard}" if self.guard else ""
        return (
            f"{self.function.engine} computes {self.function.name} on the host, once for each "
            f"distinct value of {', '.join(self.arguments)}{rows}, as {self.names[-1]}"
        )


def calls_host(root: Node) -> bool:
    """Of a plan that may not have been rewritten, and so may have conditions in its joins."""
    tests = (node.condition for node in inputs_first(root) if isinstance(node, Join))
    return HostFunction in root.kinds or any(test is not None and test._on_host for test in tests)


def lift_host_calls(root: Node) -> Node:
    return transform(transform(root, _limited_first), _lifted)


def _limited_first(node: Node) -> Node:
    """A function need not meet the rows that `head` is about to drop."""
    if not isinstance(node, Limit):
        return node
    above: list[Project] = []
    below = node.input
    while isinstance(below, Project) and HostFunction in below.kinds:
        if any(uses(expr, "position") for expr in below.expressions):
            break
        above.append(below)
        below = below.input
    result: Node = node.over([below])
    for project in reversed(above):
        result = project.over([result])
    return result


def _lifted(node: Node) -> Node:
    if not any(expr._on_host for expr in node.expressions):
        return node
    if isinstance(node, Aggregate | Window) and any(map(_calls_on_totals, _totals(node).values())):
        finished = _finished_afterwards(node)
        return _lifted(finished.over([_lifted(finished.input)]))
    lifter = _Lifter(node.inputs[0], node.names)
    match node:
        case Filter():
            for term in sorted(conjuncts(node.predicate), key=can_fail):
                test = lifter.lifted(term)
                lifter.node = Filter(lifter.node, test)
            return select(lifter.node, node.names)
        case Project():
            columns = lifter.each_lifted(node.columns)
            return Project(lifter.node, columns)
        case Aggregate():
            keys, aggregates = map(lifter.each_lifted, (node.keys, node.aggregates))
            return replace(node, input=lifter.node, keys=keys, aggregates=aggregates)
        case Window():
            exprs = {id(expr): lifter.lifted(expr) for expr in node.expressions}
            return select(node.mapped(lambda expr: exprs[id(expr)], lifter.node), node.names)
    assert isinstance(node, Sort)
    by = tuple(map(lifter.lifted, node.by))
    return select(replace(node, input=lifter.node, by=by), node.names)


def _is_total(expr: Expr) -> bool:
    return expr._op in AGGREGATES or expr._op == "finished"


def _calls_on_totals(expr: Expr) -> bool:
    """Whether it has a call that no aggregate is around."""
    if not expr._on_host or _is_total(expr):
        return False
    return expr._op == "host_call" or any(map(_calls_on_totals, expr._args))


def _totals(node: Node) -> dict[str, Expr]:
    """Its columns that are expressions of aggregates."""
    if isinstance(node, Window):
        return {name: c.args[0] for name, c in node.calls.items() if c.name == "aggregate"}
    return dict(node.aggregates) if isinstance(node, Aggregate) else {}


def _finished_afterwards(node: Aggregate | Window) -> Project:
    """The node gives only the totals that such calls read."""
    totals: dict[str, Expr] = {}
    sources: dict[str, str] = {}  # For each of those, the column that it is for.

    def of_totals(expr: Expr, source: str) -> Expr:
        if not _is_total(expr):
            return Expr(expr._op, tuple([of_totals(a, source) for a in expr._args]), expr._detail)
        name = unused_name("total", (*node.names, *totals))
        totals[name], sources[name] = expr, source
        return col(name)

    late = {n: of_totals(expr, n) for n, expr in _totals(node).items() if _calls_on_totals(expr)}
    below: Node
    if isinstance(node, Window):
        calls = {n: replace(node.calls[sources[n]], args=(expr,)) for n, expr in totals.items()}
        below = replace(node, calls={n: c for n, c in node.calls.items() if n not in late} | calls)
    else:
        kept = {name: expr for name, expr in node.aggregates.items() if name not in late}
        below = replace(node, aggregates=kept | totals)
    return Project(below, {name: late.get(name, col(name)) for name in node.names})


class _Lifter:
    """Adds steps to `node`, whose columns get none of the `reserved` names."""

    def __init__(self, node: Node, reserved: Sequence[str]) -> None:
        self.node, self._reserved = node, reserved
        self._known: dict[Hashable, Expr] = {}

    def each_lifted(self, columns: Mapping[str, Expr]) -> dict[str, Expr]:
        return {name: self.lifted(expr) for name, expr in columns.items()}

    def lifted(self, expr: Expr, guard: Expr | None = None) -> Expr:
        """The same value from the columns of `node`, in the rows where `guard` is true."""
        if not expr._on_host:
            return expr
        args: list[Expr] = []
        for arg in expr._args:
            args.append(self.lifted(arg, _guard(expr, args, guard) if arg._on_host else None))
        if expr._op != "host_call":
            return Expr(expr._op, tuple(args), expr._detail)
        key = identity(Expr(expr._op, tuple(args), expr._detail)), guard is None or identity(guard)
        if key not in self._known:
            self._known[key] = self._call(expr._detail, args, guard)
        return self._known[key]

    def _call(self, function: HostFunction, args: Sequence[Expr], guard: Expr | None) -> Expr:
        flag = None if guard is None else self._stored(guard, "needed")
        if flag is not None:
            args = [when(col(flag)).then(arg) if can_fail(arg) else arg for arg in args]
        names = tuple([self._stored(arg, "argument") for arg in args])
        value = Expr("host_call", tuple(map(col, names)), function)
        value = value if flag is None else when(col(flag)).then(value)
        name = self._new_name(function.name)
        columns = {**{each: col(each) for each in self.node.names}, name: value}
        self.node = HostCall(self.node, columns, function, names, flag)
        return col(name)

    def _stored(self, expr: Expr, stem: str) -> str:
        if expr._op == "column":
            return str(expr._detail)
        name = self._new_name(stem)
        self.node = with_columns(self.node, {name: expr})
        return name

    def _new_name(self, stem: str) -> str:
        return unused_name(stem, (*self.node.names, *self._reserved))


def _guard(parent: Expr, earlier: Sequence[Expr], outer: Expr | None) -> Expr | None:
    """Where the operand that follows the `earlier` ones is needed. None stands for everywhere."""
    if parent._op in AGGREGATES:
        return None
    # Where one of `settled` is true, the parent's value is known without the operand.
    settled, needed = list[Expr](), lit(True)
    match parent._op, earlier:
        case "when", [_, *_]:
            settled = list(earlier[::2])
            if len(earlier) % 2:
                needed = settled.pop()
        case "fill_null", [first]:
            needed = first.is_null()
        case "&", [first]:
            settled = [~first]
        case "|", [first]:
            settled = [first]
        case _:
            return outer
    if outer is not None:
        settled.insert(0, ~outer)
    skipped = [each for test in settled for each in (test, lit(False))]
    return Expr("when", (*skipped, needed, lit(True), lit(False)))
