"""Verifies on a GPU that nodes' integers lie within bounds, in one launch for each reader type."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpu_encodings import registry
from gpu_encodings.cuda.runtime import Runtime
from gpu_encodings.cuda.source import Primitive
from gpu_encodings.dtypes import I128, count_tiles
from gpu_encodings.encodings.inspection import Claim
from gpu_encodings.plan.programs import Frame, Program
from gpu_encodings.primitives.launch import running
from gpu_encodings.registry import stored_words
from gpu_encodings.tune.policies import DecodePolicy

_NOTHING = Program()
_HOLDS = 2**32 - 1


def verify(runtime: Runtime, claims: Sequence[Claim]) -> None:
    groups = defaultdict(list)
    for claim in claims:
        reader, (low, high) = registry.reader(claim.node), claim.bounds
        words = (
            *stored_words(low, I128),
            *stored_words(high, I128),
            claim.node.length,
            *reader.words,
        )
        groups[claim.depth, reader.type, reader.headers].append((claim, words))
    for (_, type_name, headers), group in sorted(groups.items(), key=lambda each: each[0][0]):
        with running(runtime, DecodePolicy, _NOTHING, Frame([], 0, ())) as current:
            items = runtime.upload(np.array([words for _, words in group], np.uint64))
            tiles = max(count_tiles(claim.node.length) for claim, _ in group)
            mailbox = current.mailbox
            refuted = mailbox.results[:4].view(np.uint32)
            refuted[0] = _HOLDS
            check = Primitive("verify", "primitives/claims.cuh", "Verify", (type_name,), headers)
            arguments = items.address, len(group), tiles, mailbox.results_address
            current.launch_threads(check, 32 * tiles * len(group), *arguments)
        if refuted[0] != _HOLDS:
            raise group[refuted[0]][0].error()
