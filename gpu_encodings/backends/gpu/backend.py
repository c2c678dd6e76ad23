"""The GPU back end: the primitives, bound to one device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.primitives import (
    claims,
    collect,
    decode,
    encode,
    expand,
    fetch_rows,
    fetch_text,
    group_by,
    join_tables,
    reduce,
    reduce_by_key,
    select,
    sort,
    spans,
    windows,
)
from gpu_encodings.backends.gpu.primitives.launch import workload
from gpu_encodings.backends.policies.environment import choose
from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.core.dtypes import U8, NDArray
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.plan.physical.plans import Aggregation
from gpu_encodings.plan.physical.programs import Frame, Program, Reduction


class CudaBackend:
    tiled = True

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name, self.runtime = name, runtime
        self.decode = partial(decode.decode, runtime)
        self.reduce = partial(reduce.reduce, runtime)
        self.mark = partial(select.mark, runtime)
        self.select = partial(select.select, runtime)
        self.collect = partial(collect.collect, runtime)
        self.index = partial(join_tables.index, runtime)
        self.repeats = partial(join_tables.repeats, runtime)
        self.mark_heads = partial(reduce_by_key.mark_heads, runtime)
        self.reduce_runs = partial(reduce_by_key.reduce_runs, runtime)
        self.group_by = partial(group_by.group_by, runtime)
        self.fetch_groups = partial(group_by.fetch_groups, runtime)
        self.fetch_rows = partial(fetch_rows.fetch_rows, runtime)
        self.fetch_text = partial(fetch_text.fetch_text, runtime)
        self.argsort = partial(sort.argsort, runtime)
        self.number_runs = partial(windows.number_runs, runtime)
        self.invert = partial(windows.invert, runtime)
        self.fold = partial(windows.fold, runtime)
        self.search = partial(windows.search, runtime)
        self.verify = partial(claims.verify, runtime)
        self.place = partial(encode.place, runtime)
        self.expand = partial(expand.expand, runtime)

    def upload(self, buffer: Any) -> Any:
        with self.runtime.activate():
            return self.runtime.upload(buffer)

    def allocate(self, size: int) -> Any:
        with self.runtime.activate():
            return self.runtime.empty(size, U8.storage)

    @contextmanager
    def staged(self, target: Any, start: int, size: int) -> Iterator[NDArray]:
        with self.runtime.activate(), self.runtime.staged(target.part(start, size)) as stage:
            yield stage

    def download(self, buffer: Any) -> Any:
        with self.runtime.activate():
            return self.runtime.download(buffer)

    def explain(
        self,
        kind: type[Policy],
        program: Program,
        frame: Frame,
        groups: tuple[Aggregation, Reduction] | None = None,
    ) -> Sequence[str]:
        runtime = self.runtime
        with runtime.activate():
            variants = spans.variants(runtime, program, frame)
        tested = {op.args[0].detail for op in program.parameters if op.kind == "within"}
        lines: list[str] = []
        if groups:
            strategy, choice = group_by.choose(runtime, *groups)
            lines.append(f"strategy: {strategy.value}")
        else:
            choice = choose(kind, runtime.capability, workload(program, variants), runtime.model)
        lines += choice.explain()
        for variant in variants:
            lines.append(f"kernel over {variant.count} partition(s):")
            for source, types in zip(program.sources, variant.readers, strict=True):
                role = "validity" if source.validity else "values"
                lines.append(f"  #{source.column} {role}: {types.reader}")
                if source in tested and not types.test.startswith("TestValues"):
                    lines.append(f"    shortcut: compared undecoded, by {types.test.split('<')[0]}")
        return lines
