"""Translates a plan over sharded and local tables into tasks, a node at a time.

The plan is first rewritten as it would be for one device. Each node then takes its inputs as they
are spread, moves them only if it must, and adds itself to each part's plan.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar, cast

from gpu_encodings.api.tables import Query
from gpu_encodings.engines.dask import fragments, joins, parcels
from gpu_encodings.engines.dask.fragments import Site, Source
from gpu_encodings.engines.dask.shards import Together
from gpu_encodings.engines.dask.spreads import Layout, Mover, Part, Spread, Tasks
from gpu_encodings.execution.work import placed
from gpu_encodings.plan.expressions import Expr, col, uses
from gpu_encodings.plan.logical import nodes, schemas
from gpu_encodings.plan.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    Scan,
    Shared,
    TopK,
    Union,
    Window,
)
from gpu_encodings.plan.logical.rewrites import optimize
from gpu_encodings.plan.logical.rewrites.sharing import is_one_pass
from gpu_encodings.plan.logical.rewrites.splitting import split
from gpu_encodings.plan.logical.rewrites.variance import made_precise
from gpu_encodings.plan.logical.traversal import inputs_first, scans, transform
from gpu_encodings.plan.lowering.variances import ImpreciseError

T = TypeVar("T")


def sharded_tables(plan: Node) -> list[Together]:
    return [each.table for each in scans(plan) if isinstance(each.table, Together)]


def run(
    plan: Node, tasks: Tasks, finish: Callable[[Spread, Mover], T], explains: bool = False
) -> T:
    """`finish` is given the rows of the result, whose last steps are still to run."""

    def attempt(root: Node) -> T:
        sites = {
            part.site.worker: part.site
            for table in sharded_tables(root)
            for part in parts_of(nodes.scan(table), tasks)
        }
        mover = Mover(tasks, list(sites.values()), explains)
        return finish(_Translator(optimize(root), mover).result(), mover)

    plan = _rewritable(plan)
    schemas.signatures(plan)  # It refuses a query that cannot run, in the words of one table.
    try:
        return attempt(plan)
    except ImpreciseError:
        pass  # The merged sums of a mean or a variance have lost too many digits.
    return attempt(transform(plan, _precise))


def parts_of(scan: Scan, tasks: Tasks) -> list[Part]:
    table = cast(Together, scan.table)
    parts = []
    for (shard, worker), outline in zip(tasks.held(table.placement), table.outlines, strict=True):
        plan = Source((shard,), table.inputs.names).scan(scan.label, scan.columns)
        parts.append(Part(plan, Site(worker, outline.device, outline.room), outline.rows))
    return parts


def _precise(node: Node) -> Node:
    return made_precise(node) if isinstance(node, Aggregate) and not node.picks else node


def _rewritable(plan: Node) -> Node:
    """Takes a plan that may have been rewritten already."""

    def plain(node: Node) -> Node:
        is_pruned = isinstance(node, Join) and node.payload is not None
        return joins.over(cast(Join, node), *node.inputs) if is_pruned else node

    return transform(plan, plain) if Join in plan.kinds else plan


def _has_positions(exprs: Iterable[Expr]) -> bool:
    return any(uses(expr, "position") for expr in exprs)


def _in_need_of_order(listed: list[Node]) -> set[Node]:
    """The nodes whose order of rows may show in the result, which is that of the last."""
    found = {listed[-1]}
    for node in reversed(listed):
        if isinstance(node, Filter | Project | Union | Shared):
            matters = node in found
        else:
            matters = node.picks if isinstance(node, Aggregate) else not isinstance(node, Join)
        if matters or _has_positions(node.expressions):
            found.update(node.inputs)
    return found


class _Translator:
    def __init__(self, root: Node, mover: Mover) -> None:
        self._mover, self._nodes = mover, inputs_first(root)
        self._readers = Counter(each for node in self._nodes for each in node.inputs)
        self._ordered = _in_need_of_order(self._nodes)
        self._taken = {name for node in self._nodes for name in node.names}

    def result(self) -> Spread:
        """What reads only local tables runs on the client, and only its result is sent."""
        done: dict[Node, Spread] = {}
        remote: set[Node] = set()
        unread = self._readers.copy()

        def take(node: Node) -> Spread:
            if node not in done:
                rows = parcels.packed(Query(_rewritable(node))._run())
                done[node] = self._mover.received(rows, node.names)
            unread[node] -= 1
            # Dask frees the rows of a spread once nothing refers to it and its readers have run.
            return done[node] if unread[node] > 0 else done.pop(node)

        for node in self._nodes:
            is_sharded = isinstance(node, Scan) and isinstance(node.table, Together)
            if is_sharded or self._is_kept(node) or not remote.isdisjoint(node.inputs):
                remote.add(node)
                done[node] = self._translated(node, list(map(take, node.inputs)))
        return self._mover.in_order(take(self._nodes[-1]))

    def _is_kept(self, node: Node) -> bool:
        """Whether it must be computed just once, so that all its readers see the same rows."""
        if not isinstance(node, Shared):
            return False
        return bool(node.number) or (self._readers[node] > 1 and not is_one_pass(node.input))

    def _translated(self, node: Node, inputs: list[Spread]) -> Spread:
        mover = self._mover
        if isinstance(node, Scan):
            return Spread(tuple(parts_of(node, mover.tasks)))
        if isinstance(node, Window):
            return self._window(node, *inputs)
        has_positions = _has_positions(node.expressions)
        # A filter of a window's rows runs before they return to their order, so fewer do.
        if has_positions or not isinstance(node, Filter):
            inputs = list(map(mover.in_order, inputs))
        if isinstance(node, Join):
            return joins.joined(node, inputs[0], inputs[1], mover)
        if isinstance(node, Union):
            return Spread(inputs[0].parts + inputs[1].parts)
        (given,) = inputs
        if isinstance(node, Shared):
            return self._shared(node, given)
        if has_positions and not given.is_one:
            node, given = self._with_positions(node, given)

        def step(plan: Node) -> Node:
            return node.over([plan])

        match node:
            case Filter():
                return given.then(step, given.layout)
            case Project():
                parts = tuple(part._replace(plan=step(part.plan)) for part in given.parts)
                return Spread(parts, given.layout and given.layout.through(node.repeated))
            case Aggregate():
                return self._aggregate(node, given)
            case Limit() if not given.is_one:
                given = _first_rows(given, node.offset + node.count)
            case TopK() if not given.is_one:
                given = given.then(step)
        # Parts are gathered in order, and sorts are stable, so ties fall as in one table.
        return mover.gathered(given).then(step)

    def _new_name(self, stem: str) -> str:
        self._taken.add(name := nodes.unused_name(stem, self._taken))
        return name

    def _shared(self, node: Shared, given: Spread) -> Spread:
        if node.number is None:
            return self._mover.kept(given) if self._is_kept(node) else given
        numbered, _ = self._mover.numbered(given, node.number)
        # A number is in one part only, and joins on it are what the rows were numbered for.
        return replace(numbered, layout=Layout((frozenset([node.number]),), scheme=node))

    def _with_positions(self, node: Node, given: Spread) -> tuple[Node, Spread]:
        """Positions must go on rising from one part to the next, so a column stands for them."""
        if not isinstance(node, Project | Aggregate):
            return node, self._mover.gathered(given)
        name = self._new_name("position")

        def by_column(columns: Mapping[str, Expr]) -> dict[str, Expr]:
            return {title: placed(expr, col(name)) for title, expr in columns.items()}

        below, (given, _) = Shared(node.input, name), self._mover.numbered(given, name)
        if isinstance(node, Project):
            return Project(below, by_column(node.columns)), given
        return Aggregate(below, by_column(node.keys), by_column(node.aggregates)), given

    def _window(self, node: Window, given: Spread) -> Spread:
        """A partition's rows keep their order as they move, so they may be sorted by position."""
        mover = self._mover
        shown = [*node.partition_by, *(e for call in node.calls.values() for e in call.expressions)]
        if not node.partition_by or _has_positions(shown):
            given = mover.gathered(mover.in_order(given))
        elif not given.has_together(node.repeated.keys()):
            given, home = mover.in_order(given), None
            if node in self._ordered:
                given, home = mover.numbered(given, self._new_name("row"))
            given = replace(mover.shuffled(node.partition_by, given), home=home)
        return given.then(lambda plan: node.over([plan]), given.layout)

    def _aggregate(self, node: Aggregate, given: Spread) -> Spread:
        mover, keys = self._mover, list(node.keys.values())
        if not given.has_together({*node.repeated.values()}):
            if not node.picks:
                return self._merged(node, given)
            read = {name for expr in node.expressions for name in expr._columns}
            names = [name for name in given.names if name in read]
            given = given.then(lambda plan: nodes.select(plan, names))
            given = mover.shuffled(keys, given) if keys else mover.gathered(given)
        return _grouped(node, given)

    def _merged(self, node: Aggregate, given: Spread) -> Spread:
        """Each part gives its groups' states. Many are repartitioned, and a few are gathered."""
        mover, (shares, final) = self._mover, split(node)
        if shares[1:] and not all(is_one_pass(part.plan) for part in given.parts):
            given = mover.kept(given)  # Each share would otherwise run the joins again.
        states = [_grouped(cast(Aggregate, share.local), given) for share in shares]
        final = cast(Aggregate, final)
        if node.keys:
            states = list(map(mover.kept, states))
            if sum(map(mover.rows, states)) > fragments.HOST_ROWS:
                return _grouped(final, mover.shuffled(list(final.keys.values()), *states))
        else:
            # The others hold distinct values, which each part may repeat.
            for at, (_, merge) in enumerate(shares[1:], 1):
                if mover.rows(states[at]) > fragments.HOST_ROWS:
                    values = mover.shuffled(list(map(col, merge.names)), states[at])
                    states[at] = _grouped(cast(Aggregate, merge), values)
        return _grouped(final, mover.gathered(*states))


def _grouped(node: Aggregate, given: Spread) -> Spread:
    layout = given.layout and given.layout.through(node.repeated)
    return given.then(lambda plan: node.over([plan]), layout)


def _first_rows(given: Spread, wanted: int) -> Spread:
    """Parts that come after enough known rows are not computed."""
    parts: list[Part] = []
    for part in given.parts:
        if wanted > 0 or not parts:
            parts.append(Part(Limit(part.plan, wanted), part.site))
        wanted -= part.rows or 0
    return Spread(tuple(parts))
