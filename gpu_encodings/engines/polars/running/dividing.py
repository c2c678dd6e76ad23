"""Runs as much of Polars' plan as it can on the tables' device, and puts the results in its place.

Steps are translated from the leaves up, until one is declined. Only then does anything run: one
query for each of the highest steps that were translated.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable

import polars as pl

from gpu_encodings.api.tables import Query, Table, table
from gpu_encodings.core.errors import ArithmeticOverflowError, OutOfMemoryError
from gpu_encodings.core.process.once import once
from gpu_encodings.engines.polars.expressions.values import Declined, Level, declining
from gpu_encodings.engines.polars.reading.plans import Step, leaves_first, with_explosions_merged
from gpu_encodings.engines.polars.reading.terms import Reader
from gpu_encodings.engines.polars.running import cache
from gpu_encodings.engines.polars.running.cache import Translation
from gpu_encodings.engines.polars.steps import planner
from gpu_encodings.engines.polars.steps.rows import Rows
from gpu_encodings.engines.polars.steps.scans import of_table
from gpu_encodings.plan.logical.nodes import Node
from gpu_encodings.plan.logical.rewrites.host_calls import calls_host
from gpu_encodings.plan.logical.rewrites.sharing import is_one_pass
from gpu_encodings.plan.logical.traversal import inputs_first

# A DataFrame is compressed anew by each query that joins it to a table, so it must be small.
MOST_LOADED_ROWS = 1 << 20
# These only pass their input on.
_PASSIVE = ("Cache", "SimpleProjection", "Sink")


class Takeover:
    """If `dry`, queries are planned but not run. `on_decline` hears of work left to Polars."""

    def __init__(
        self, frame: pl.LazyFrame, reader: Reader, dry: bool, on_decline: Callable[[str], None]
    ) -> None:
        self._frame, self._plan = frame, reader.traverser
        self._dry, self._on_decline = dry, on_decline
        self._steps = leaves_first(reader)
        self._root = self._steps[-1]
        self._rows: dict[Step, Rows] = {}
        self._left: dict[Step, str] = {}  # For each of Polars' steps, why those above it are too.
        self._cached: dict[Step, Rows] = {}  # By the step beneath the caches.
        self._collected: dict[Node, Node] = {}
        self._loaded: list[Table] = []  # Plans hold their tables weakly.
        self.lines: list[str] = []

    def run(self) -> None:
        if self._key and (known := cache.find(self._key)):
            self._put(self._root, known.frame(known.query.to_arrow()))
        else:
            self._steps = with_explosions_merged(self._steps)
            for step in self._steps:
                self._translate(step)
            self._settle()
        self._plan.set_node(self._root.number)

    @once
    def _form(self) -> bytes | None:
        return cache.serialised(self._frame)

    @once
    def _key(self) -> bytes | None:
        """Other sources may change, and serialising them may copy their rows."""
        is_ours = all(step.source for step in self._steps if not step.inputs)
        return self._form if is_ours and not self._dry and not self._is_streamed else None

    @property
    def _is_streamed(self) -> bool:
        """A plan that ends in a sink goes to the streaming engine, which panics at our results."""
        return self._root.kind == "Sink"

    def _translate(self, step: Step) -> None:
        try:
            for each in step.inputs:
                if each in self._left:
                    raise Declined(self._left[each])
            if step.inputs and self._is_streamed and step.kind not in _PASSIVE:
                raise Declined("a lazy sink takes rows only from the scan")
            if step.kind == "Join":
                self._check_no_validation()
            with declining():
                if step.kind == "DataFrameScan":
                    self._rows[step] = self._load(step)
                elif step.kind == "Cache":
                    self._rows[step] = self._share(step.inputs[0])
                else:
                    rows = planner.translate(step, [self._rows[s] for s in step.inputs])
                    self._check_worth_taking(step, rows)
                    self._rows[step] = rows.with_calls_stored()
        except Declined as declined:
            self._leave(step, str(declined))

    def _check_worth_taking(self, step: Step, rows: Rows) -> None:
        """Polars has the final rows anyway, so their distinct values need not go there and back."""
        above = self._root
        while above is not step and (above.kind in _PASSIVE or above.only_computes):
            (above,) = above.inputs
        if above is step and step.only_computes:
            for name, value in rows.columns.items():
                if value.expr._on_host:
                    raise Declined(f"{name!r} needs a function that has no kernel")

    def _share(self, step: Step) -> Rows:
        """The same node for every reader. A pass over a table is cheaper to repeat than keep."""
        rows = self._rows[step]
        if step not in self._cached and not is_one_pass(rows.node):
            rows = self._cached[step] = self._rows[step] = rows.computed()
        return rows

    def _check_no_validation(self) -> None:
        if self._form is None:
            raise Declined("the query cannot be pickled, which hides whether it has validate")
        if cache.has_validation(self._form):
            raise Declined("a join of the query has validate")

    def _load(self, step: Step) -> Rows:
        frame, device = pl.DataFrame._from_pydf(step.view.df), self._beside_tables.get(step)
        # Polars puts an empty frame in place of a scan from which it sees that no row can come.
        if not step.schema or (frame.height and device is None):
            raise Declined("it is no table from scan")
        if frame.height > MOST_LOADED_ROWS:
            raise Declined(f"it has {frame.height:,} rows: load it with ge.table and use scan")
        columns = pl.DataFrame({name: frame[name] for name in step.schema})
        self._loaded.append(table(columns, device=device or "cpu"))
        rows = of_table(self._loaded[-1])
        if rows.schema != step.schema:
            raise Declined("a table would not keep its types")
        return rows

    @once
    def _beside_tables(self) -> dict[Step, str]:
        """The steps that read no table but are joined or appended to one, with its device."""
        devices: dict[Step, str] = {}
        for step in self._steps:
            if step.source:
                devices[step] = step.source.rows.device
            elif below := [devices[each] for each in step.inputs if each in devices]:
                devices[step] = below[0]
        joined: dict[Step, str] = {}
        for step in reversed(self._steps):
            if step in joined or (step.kind in ("Join", "Union") and step in devices):
                device = joined.get(step) or devices[step]
                joined |= {each: device for each in step.inputs if each not in devices}
        return joined

    def _leave(self, step: Step, reason: str) -> None:
        is_first = not any(each in self._left for each in step.inputs)
        self._left[step] = f"it follows {step}, which Polars runs: {reason}" if is_first else reason
        if step.kind not in _PASSIVE:
            self.lines.append(f"Polars runs {step}: {reason}")
        if step.work:
            self._on_decline(f"{step} cannot be pushed down: {reason}")

    def _settle(self) -> None:
        pending, seen = [self._root], set()
        while pending:
            step = pending.pop()
            if step not in seen and not self._replaces(step):
                pending += reversed(step.inputs)
            seen.add(step)

    def _replaces(self, step: Step) -> bool:
        """Puts the step's rows in its place, unless Polars is to get them from its inputs."""
        rows = self._rows.get(step)
        # Rows that have several readers are fetched once, beneath their cache.
        if rows is None or step.kind == "Cache":
            return False
        if rows.is_stored or self._is_streamed:
            if step.source:
                names = ", ".join(map(repr, rows.columns))
                self.lines.append(f"the scan decodes {names}, of up to {rows.most:,} rows")
            return False
        try:
            if rows.shared or any(v.level is not Level.ROW for v in rows.columns.values()):
                raise Declined("these are parts of the expressions of the next step")
            self._run(step, rows)
        except Declined as declined:
            self._leave(step, str(declined))
            return False
        return True

    def _run(self, step: Step, rows: Rows) -> None:
        with declining():
            schema = step.schema if rows.struct is None else rows.schema
            query = rows.project(schema).query()
            if self._dry:
                passes = query.explain().splitlines()
                what = "the whole query" if step is self._root else f"the steps up to {step}"
                self.lines += [f"{rows.device} runs {what}:", *(f"  {line}" for line in passes)]
                return
            # Running now keeps the caller's thread, with its stream and its tuning.
            try:
                result = (query if step is self._root else self._over_collected(query)).to_arrow()
            except (ArithmeticOverflowError, OutOfMemoryError) as error:
                # Polars needs no table of a function's distinct values.
                if isinstance(error, OutOfMemoryError) and not calls_host(query._plan):
                    raise
                # Only the data can show this, so `explain` could not have told of it.
                warnings.warn(f"{step} is left to Polars: {error}", RuntimeWarning, stacklevel=2)
                raise Declined(str(error)) from error
        translation = Translation(query, schema, rows.struct)
        self._put(step, translation.frame(result))
        if step is self._root and self._key:
            cache.keep(self._key, translation)

    def _over_collected(self, query: Query) -> Query:
        """Several queries must see the same cached rows, even a slice of a join in no set order."""
        cached = {rows.node for rows in self._cached.values()}
        done = dict(self._collected)
        for node in inputs_first(query._plan, self._collected.__contains__):
            done[node] = node.over([done[each] for each in node.inputs])
            if node in cached and node.names:
                done[node] = self._collected[node] = Query(done[node]).collect()._plan
        return Query(done[query._plan])

    def _put(self, step: Step, frame: pl.DataFrame) -> None:
        self._plan.set_node(step.number)
        self._plan.set_udf(lambda *_: frame)
