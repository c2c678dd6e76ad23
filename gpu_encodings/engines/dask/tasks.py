"""A query as the work of each shard, of each merge and of the last worker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from gpu_encodings import pipeline
from gpu_encodings.encodings import Plain
from gpu_encodings.engines.dask.shards import Shard
from gpu_encodings.plan import stages
from gpu_encodings.plan.scopes import Inputs
from gpu_encodings.plan.splitting import Share, split
from gpu_encodings.plan.stages import Step
from gpu_encodings.tables import Query, Table, table

# Up to this many rows of states are merged on the host, as a small aggregate is finished there.
HOST_ROWS = 1 << 16

Partial = list[pa.Table]  # A table for each share.


@dataclass(frozen=True, eq=False)
class Work:
    shares: tuple[Share, ...]
    final: tuple[Step, ...]
    device: str
    wanted: int | None = None  # If only so many of the table's first rows are read.

    @property
    def shrinks(self) -> bool:
        """Whether merging leaves fewer rows, and so is worth doing in a tree."""
        return bool(self.shares[0].merge)

    def on_shard(self, first_row: int, shard: Shard) -> Partial:
        part = shard.table()
        if self.wanted is not None:
            part = part.slice(0, max(self.wanted - first_row, 0))
        return [Query(part, share.local).to_arrow() for share in self.shares]

    def explain(self, shard: Shard) -> str:
        return "\n".join(Query(shard.table(), share.local).explain() for share in self.shares)

    def merge(self, *partials: Partial) -> Partial:
        by_share = zip(self.shares, zip(*partials, strict=True), strict=True)
        return [self._run(share.merge, pa.concat_tables(tables)) for share, tables in by_share]

    def finish(self, *partials: Partial) -> pa.Table:
        tables = [each for partial in partials for each in partial]
        promotion = "default" if len(self.shares) > 1 else "none"
        return self._run(self.final, pa.concat_tables(tables, promote_options=promotion))

    def _run(self, steps: tuple[Step, ...], rows: pa.Table) -> pa.Table:
        # They are read once, so compressing them would only add time.
        plain = {name: Plain for name, count in Counter(rows.column_names).items() if count == 1}
        device = "cpu" if len(rows) <= HOST_ROWS else self.device
        return Query(table(rows, plain, device), steps).to_arrow()


def plan(steps: tuple[Step, ...], inputs: Inputs, device: str) -> Work:
    """Shards run the steps up to the first that needs all rows, and their part of that one."""
    fused, ending = next(pipeline.segments(steps), ((), ()))
    kinds, rest = [step.kind for step in ending], steps[len(fused) + len(ending) :]
    # A query that cannot run is refused here, in the words that one table would use.
    if first := (*fused, *(step for step in ending if step.kind != "head")):
        stages.plan(stages.stage(first), inputs)
    if kinds == ["agg"]:
        shares, final = split(fused, ending[0], inputs)
        return Work(shares, (*final, *rest), device)
    # Shards are merged in order, and sorts are stable, so ties fall as they would in one table.
    early = ending if "head" in kinds else ()
    is_prefix = kinds == ["head"] and all(step.kind != "filter" for step in fused)
    wanted = ending[0].detail if is_prefix else None
    return Work((Share((*fused, *early), early),), (*ending, *rest), device, wanted)


def collected(steps: Sequence[Step], shard: Shard) -> Table:
    return Query(shard.table(), tuple(steps)).collect()


def rows(steps: Sequence[Step], offset: int, length: int | None, shard: Shard) -> pa.Table:
    part = shard.table()  # A new slice would need new descriptors and codes.
    is_whole = offset == 0 and (length is None or length >= len(part))
    return Query(part if is_whole else part.slice(offset, length), tuple(steps)).to_arrow()


def described(shard: Shard) -> pa.Table:
    return shard.table().describe()
