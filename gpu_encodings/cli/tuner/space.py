"""The policies next to a given one, along each axis of the search."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpu_encodings.backends.gpu.primitives.group_layouts import PRIVATE_TILES
from gpu_encodings.backends.policies.kinds import Policy, SelectPolicy, UntiledPolicy
from gpu_encodings.backends.policies.limits import Capability, broken_limit
from gpu_encodings.backends.policies.tables import Table, shipped_table

_THREADS = (64, 128, 256, 384, 512, 1024)
_TILES = (1, 2, 4, 8, 16, 32)
_RESIDENT_THREADS = (512, 768, 1024, 1536)
_SPARSE_ROWS = (8, 16, 32, 64, 128)
# With up to this many on a multiprocessor, each thread may have all of its 255 registers.
_UNCRAMPED_THREADS = 256
# These leave 64 to each. With fewer, the largest programs that count as light would spill.
_LIGHT_THREADS = 1024
_LIGHT_CLASSES = ("streaming", "gathering", "staging", "text", "take", "shared", "large")
# The encoders' tests of neighbouring rows take this row, and need many registers.
_SHARED_WITH_ENCODERS = "SelectPolicy/gathering"


def _threads(policy: Policy) -> Iterator[Policy]:
    """Limits on blocks are scaled, so that registers and occupancy stay about as they were."""

    def scaled(blocks: int, threads: int) -> int:
        if blocks == 0:  # There is no limit.
            return 0
        return min(max(blocks * policy.threads // threads, 1), 1024)

    for threads in _THREADS:
        least = scaled(policy.blocks_per_sm, threads)
        most = scaled(policy.max_blocks_per_sm, threads)
        yield replace(policy, threads=threads, blocks_per_sm=least, max_blocks_per_sm=most)


def _tiles(policy: Policy) -> Iterator[Policy]:
    if not isinstance(policy, UntiledPolicy):
        yield from (replace(policy, tiles_per_warp=tiles) for tiles in _TILES)


def _block_counts(policy: Policy) -> list[int]:
    return [0, *(resident // policy.threads for resident in _RESIDENT_THREADS)]


def _registers(policy: Policy) -> Iterator[Policy]:
    return (replace(policy, blocks_per_sm=blocks) for blocks in _block_counts(policy))


def _occupancy(policy: Policy) -> Iterator[Policy]:
    for blocks in _block_counts(policy):
        yield replace(policy, max_blocks_per_sm=blocks)
        # Fewer blocks may pay only once each can use the registers that the others leave.
        yield replace(policy, blocks_per_sm=blocks, max_blocks_per_sm=blocks)


def _sparse_rows(policy: Policy) -> Iterator[Policy]:
    if isinstance(policy, SelectPolicy):
        yield from (replace(policy, sparse_rows=rows) for rows in _SPARSE_ROWS)


AXES = (_threads, _tiles, _registers, _occupancy, _sparse_rows)


def is_allowed(row: str, policy: Policy, capability: Capability) -> bool:
    """Whether a policy suits all the queries of a row, and not only its jobs."""
    workload = row.partition("/")[2]
    if broken_limit(policy, capability) or 0 < policy.max_blocks_per_sm < policy.blocks_per_sm:
        return False
    if workload.startswith("private") and policy.tiles_per_warp > PRIVATE_TILES:
        return False
    is_light = workload in _LIGHT_CLASSES and row != _SHARED_WITH_ENCODERS
    is_light = is_light or isinstance(policy, UntiledPolicy)
    defaults = (table.row(row).policy for table in (Table(), shipped_table(capability)))
    most = max(_LIGHT_THREADS if is_light else _UNCRAMPED_THREADS, *map(_sharing, defaults))
    return _sharing(policy) <= most


def _sharing(policy: Policy) -> int:
    """The threads among which a multiprocessor's registers are divided."""
    return policy.threads * max(policy.blocks_per_sm, 1)
