"""Verifies on a GPU that nodes' integers lie within bounds, in one launch for each reader type."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive, assemble
from gpu_encodings.backends.gpu.primitives.launch import Pass, running_bare
from gpu_encodings.backends.policies.kinds import DecodePolicy
from gpu_encodings.core.dtypes import I128, count_tiles
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.core.process.threads import parallel_map
from gpu_encodings.encodings import registry
from gpu_encodings.encodings.inspection import Claim
from gpu_encodings.encodings.registry import stored_words

_HEADER = "primitives/claims.cuh"
_HOLDS = 2**32 - 1


class _Group(NamedTuple):
    """The claims of one launch."""

    claims: list[Claim]
    words: list[int]


def verify(runtime: Runtime, claims: Sequence[Claim], wait: Callable[[], object]) -> None:
    levels: dict[int, dict[Primitive, _Group]] = defaultdict(dict)
    for claim in claims:
        reader, (low, high) = registry.reader(claim.node), claim.bounds
        check = Primitive("verify", _HEADER, "Verify", (reader.type,), reader.headers)
        group = levels[claim.depth].setdefault(check, _Group([], []))
        group.claims.append(claim)
        bounds = *stored_words(low, I128), *stored_words(high, I128)
        group.words.extend((*bounds, claim.node.length, *reader.words))
    if not levels:
        wait()
        return
    with running_bare(runtime, DecodePolicy) as current:
        _compile(current, [check for level in levels.values() for check in level])
        uploaded = {depth: _upload(current, level.values()) for depth, level in levels.items()}
        wait()
        # A level is safe to read only once those below it hold.
        for depth in sorted(levels):
            _verify_level(current, levels[depth], uploaded[depth])


def _compile(current: Pass, checks: Sequence[Primitive]) -> None:
    """Side by side, where the launches would compile them in turn."""
    runtime = current.runtime

    def load(source: str) -> None:
        with runtime.activate():
            runtime.kernel(source, "ge_verify")

    sources = {assemble(check, current.policy, None, ()) for check in checks}
    parallel_map(load, [s for s in sources if not runtime.has_kernel(s)], [runtime.lend_stream])


def _upload(current: Pass, groups: Collection[_Group]) -> DeviceBuffer:
    """A word for each launch's verdict, and then each launch's claims."""
    words = [_HOLDS] * len(groups) + [word for group in groups for word in group.words]
    items = current.empty(len(words), np.uint64)
    current.runtime.write(items, np.array(words, np.uint64))
    return items


def _verify_level(current: Pass, level: Mapping[Primitive, _Group], items: DeviceBuffer) -> None:
    start = len(level)
    for number, (check, (claims, members)) in enumerate(level.items()):
        tiles = count_tiles(max(claim.node.length for claim in claims))
        arguments = items.address + 8 * start, len(claims), tiles, items.address + 8 * number
        current.launch_threads(check, 32 * tiles * len(claims), *arguments)
        start += len(members)
    verdicts = current.runtime.download(items.head(len(level))).tolist()
    for refuted, group in zip(verdicts, level.values(), strict=True):
        if refuted != _HOLDS:
            raise group.claims[refuted].error()
