"""Rows that are spread over the workers, and the ways to move them.

Steps are added to each part's plan for as long as its rows can stay where they are, so they fuse
as they would for one table. Only a move submits tasks, and Dask carries their results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

from gpu_encodings.api import describe
from gpu_encodings.engines.dask import fragments, shards
from gpu_encodings.engines.dask.fragments import Future, Site, Source
from gpu_encodings.engines.dask.parcels import Parcel
from gpu_encodings.engines.dask.shards import Outline
from gpu_encodings.plan.expressions import Expr, col, column_name
from gpu_encodings.plan.hashing import share_of
from gpu_encodings.plan.logical import nodes
from gpu_encodings.plan.logical.nodes import Filter, Node
from gpu_encodings.plan.logical.rewrites.sharing import is_one_pass


class Tasks(Protocol):
    """One attempt at a query. If a worker is lost meanwhile, all of it starts again."""

    def submit(self, worker: str, function: Callable[..., Any], *inputs: Future) -> Future: ...
    def send(self, worker: str, parcel: Parcel) -> Future: ...
    def results(self, futures: Sequence[Future]) -> list[Any]: ...
    def held(self, placement: Any) -> list[tuple[Future, str]]:
        """Each shard of a table, with its worker."""


class Part(NamedTuple):
    plan: Node  # Its scans are of `Source`s.
    site: Site
    rows: int | None = None  # If they are known without running it.


class Layout(NamedTuple):
    """Rows that agree in all these keys are in one part."""

    keys: tuple[frozenset[str], ...]  # For each key, the columns that hold it.
    # Equal keys are in the same part of all spreads that have one scheme. None is the keys' hash.
    scheme: object = None

    def among(self, names: Sequence[str]) -> list[int] | None:
        """Where each key is among these columns, if all of them are."""
        found = [next((at for at, n in enumerate(names) if n in key), -1) for key in self.keys]
        return None if -1 in found else found

    def through(self, repeated: Mapping[str, str]) -> Layout | None:
        """After a step that gives these columns, which are listed with their old names."""
        keys = [frozenset(n for n, old in repeated.items() if old in key) for key in self.keys]
        return Layout(tuple(keys), self.scheme) if all(keys) else None


class Home(NamedTuple):
    """Where rows came from that must return to their order."""

    number: str  # A column that the plan's nodes do not know of.
    parts: tuple[tuple[Site, int, int], ...]  # With the first of each one's numbers, and their end.


@dataclass(frozen=True, eq=False)
class Spread:
    """The rows of its parts, end to end."""

    parts: tuple[Part, ...]
    layout: Layout | None = None
    home: Home | None = None
    # What has been made of it, so that several readers move it only once.
    memo: dict[object, Any] = field(default_factory=dict, init=False)

    @property
    def names(self) -> tuple[str, ...]:
        return self.parts[0].plan.names

    @property
    def is_one(self) -> bool:
        return len(self.parts) == 1

    def then(self, step: Callable[[Node], Node], layout: Layout | None = None) -> Spread:
        parts = tuple(Part(step(each.plan), each.site) for each in self.parts)
        return Spread(parts, layout, self.home)

    def has_together(self, names: Set[str]) -> bool:
        """Whether rows that agree in these columns are in one part."""
        return self.is_one or bool(self.layout and self.layout.among(tuple(names)))


class Mover:
    def __init__(self, tasks: Tasks, sites: Sequence[Site], explains: bool = False) -> None:
        """Rows are shared out among `sites`."""
        self.tasks, self.sites, self._explains = tasks, sites, explains
        self._stages = 0
        self._story: list[Callable[[], Iterator[str]]] = []

    def run(self, function: Callable[..., Any], part: Part) -> Future:
        """Takes a function of `fragments.py`."""
        fragment, inputs = fragments.cut(part.plan, part.site)
        return self.tasks.submit(part.site.worker, partial(function, fragment), *inputs)

    def kept(self, spread: Spread) -> Spread:
        """The same rows, computed once and held where they are."""
        if "shards" in spread.memo:
            return spread
        if "kept" not in spread.memo:
            label = self.stage(spread)
            futures = [self.run(fragments.kept, part) for part in spread.parts]
            parts = tuple(
                part._replace(plan=Source((future,), spread.names).scan(label))
                for part, future in zip(spread.parts, futures, strict=True)
            )
            spread.memo["kept"] = kept = Spread(parts, spread.layout, spread.home)
            kept.memo.update(shards=futures, label=label)
        found: Spread = spread.memo["kept"]
        return found

    def outlines(self, spread: Spread) -> list[Outline]:
        """Keeps the rows, and waits to hear how many they are."""
        kept = self.kept(spread)
        if "outlines" not in kept.memo:
            pairs = zip(kept.parts, kept.memo["shards"], strict=True)
            asked = [self.tasks.submit(p.site.worker, shards.outline, shard) for p, shard in pairs]
            kept.memo["outlines"] = self.tasks.results(asked)
        found: list[Outline] = kept.memo["outlines"]
        return found

    def rows(self, spread: Spread) -> int:
        return sum(each.rows for each in self.outlines(spread))

    def numbered(self, spread: Spread, name: str) -> tuple[Spread, Home]:
        """With one more column, which counts the rows of all parts in order."""
        kept = self.kept(spread)
        starts = [0, *accumulate(each.rows for each in self.outlines(kept))]
        parts, homes = [], []
        ranges = zip(kept.parts, kept.memo["shards"], pairwise(starts), strict=True)
        for part, shard, (start, end) in ranges:
            scan = Source((shard,), (*kept.names, name), True).scan(kept.memo["label"])
            parts.append(Part(nodes.with_columns(scan, {name: col(name) + start}), part.site))
            homes.append((part.site, start, end))
        return Spread(tuple(parts), kept.layout), Home(name, tuple(homes))

    def gathered(self, *spreads: Spread, site: Site | None = None) -> Spread:
        """As one part. Where spreads have other columns than each other, it has them all."""
        first = spreads[0]
        site = site or first.parts[0].site
        if len(spreads) == 1 and first.is_one and first.parts[0].site.worker == site.worker:
            return first
        return Spread(self._moved(spreads, [None], [site], "gathered on one worker"))

    def broadcast(self, spread: Spread) -> Node:
        """A plan that gives all the rows on any worker."""
        if "broadcast" not in spread.memo:
            moved = self._moved([spread], [None], self.sites[:1], "broadcast to each worker")
            spread.memo["broadcast"] = moved[0].plan
        found: Node = spread.memo["broadcast"]
        return found

    def shuffled(self, keys: Sequence[Expr], *spreads: Spread) -> Spread:
        """Rows with equal keys come together, and keep their order among each other."""
        names = [name for name in map(column_name, keys) if name is not None]
        are_columns = len(names) == len(keys)
        known = spreads[0].memo if are_columns and len(spreads) == 1 else {}
        if tuple(names) not in known:
            count = len(self.sites)
            tests = [share_of(keys, count) == n for n in range(count)] if count > 1 else [None]
            how = f"repartitioned by {', '.join(map(str, keys))} among {count} worker(s)"
            layout = Layout(tuple(frozenset([name]) for name in names)) if are_columns else None
            known[tuple(names)] = Spread(self._moved(spreads, tests, self.sites, how), layout)
        found: Spread = known[tuple(names)]
        return found

    def in_order(self, spread: Spread) -> Spread:
        """Rows that have a `home` return there."""
        if spread.home is None:
            return spread
        name, homes = spread.home
        tests = [col(name).between(start, end - 1) for _, start, end in homes]
        sites = [site for site, _, _ in homes]
        back = Spread(self._moved([spread], tests, sites, "sent back to where they were"))
        names = [each for each in spread.names if each != name]
        return back.then(lambda plan: nodes.select(nodes.Sort(plan, (col(name),), (False,)), names))

    def received(self, parcel: Parcel, names: tuple[str, ...]) -> Spread:
        """Rows of the client's."""
        site, label = self.sites[0], self._label()
        sent = f"{parcel.rows:,} rows in {describe.size(parcel.data.size)}"
        self._story.append(lambda: iter([f"{label}, on the client, sends {sent} to one worker"]))
        source = Source((self.tasks.send(site.worker, parcel),), names)
        return Spread((Part(source.scan(label), site, parcel.rows),))

    def _moved(
        self,
        spreads: Sequence[Spread],
        tests: Sequence[Expr | None],
        sites: Sequence[Site],
        how: str,
    ) -> tuple[Part, ...]:
        """A part for each site, of the rows that pass its test, or without one of all rows."""
        parts: list[Part] = []
        labels = []
        for spread in spreads:
            # Reading compressed columns once for each test costs less than writing them out.
            is_cheap = len(tests) == 1 or all(is_one_pass(each.plan) for each in spread.parts)
            ready = spread.memo.get("kept", spread) if is_cheap else self.kept(spread)
            labels.append(ready.memo.get("label") or self.stage(ready))
            parts += ready.parts

        def sent(part: Part, test: Expr | None) -> Future:
            plan = part.plan if test is None else Filter(part.plan, test)
            return self.run(fragments.packed, Part(plan, part.site))

        parcels = [tuple(sent(part, test) for part in parts) for test in tests]
        names = tuple(dict.fromkeys(name for spread in spreads for name in spread.names))
        label = " and ".join(labels)
        if self._explains:
            sizes = [
                self.tasks.submit(part.site.worker, _size, parcel)
                for each in parcels
                for part, parcel in zip(parts, each, strict=True)
            ]
            self._story.append(partial(self._move_lines, label, how, sizes))
        sources = (Source(each, names).scan(label) for each in parcels)
        return tuple(map(Part, sources, sites))

    def stage(self, spread: Spread) -> str:
        """Notes that its plans are about to run, and gives them a name."""
        label = self._label()
        if self._explains:
            text = self.run(fragments.explained, spread.parts[0])
            self._story.append(partial(self._stage_lines, label, len(spread.parts), text))
        return label

    def _label(self) -> str:
        self._stages += 1
        return f"stage {self._stages}"

    def story(self) -> list[str]:
        """What has run and moved, for one that `explains`."""
        return [line for lines in self._story for line in lines()]

    def _stage_lines(self, label: str, count: int, text: Future) -> Iterator[str]:
        where = "one worker" if count == 1 else f"each of {count} shard(s), as on the first"
        yield f"{label}, on {where}:"
        yield from (f"  {line}" for line in self.tasks.results([text])[0].splitlines())

    def _move_lines(self, label: str, how: str, sizes: Sequence[Future]) -> Iterator[str]:
        rows, nbytes = map(sum, zip(*self.tasks.results(sizes), strict=True))
        yield f"{rows:,} rows of {label}, in {describe.size(nbytes)}, are {how}"


def _size(parcel: Parcel) -> tuple[int, int]:
    return parcel.rows, parcel.data.size
