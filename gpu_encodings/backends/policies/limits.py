"""What one multiprocessor holds, by compute capability."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.core.errors import InvalidValueError

Capability: TypeAlias = tuple[int, int]


class Limits(NamedTuple):
    threads: int
    blocks: int


# Also for a capability that is not listed, so that nothing that might launch there is refused.
_LARGEST = Limits(2048, 32)
_SMALLER = {
    **dict.fromkeys([(8, 6), (8, 7), (8, 8)], Limits(1536, 16)),
    **dict.fromkeys([(8, 9), (11, 0), (12, 0), (12, 1)], Limits(1536, 24)),
    **dict.fromkeys([(7, 5), (10, 7)], Limits(1024, 16)),
}


def architecture(capability: Capability) -> str:
    return "sm_{}{}".format(*capability)


def limits(capability: Capability) -> Limits:
    return _SMALLER.get(capability, _LARGEST)


def broken_limit(policy: Policy, capability: Capability) -> str | None:
    """The assembler would ignore such launch bounds, and so not limit registers at all."""
    most, blocks = limits(capability), policy.blocks_per_sm
    if blocks > most.blocks:
        asked, held = f"{blocks} blocks", most.blocks
    elif blocks * policy.threads > most.threads:
        asked, held = f"{blocks * policy.threads:,} threads", most.threads
    else:
        return None
    return f"{asked} on a multiprocessor, and {architecture(capability)} holds {held:,}"


def check(policy: Policy, capability: Capability) -> None:
    if limit := broken_limit(policy, capability):
        raise InvalidValueError(f"{policy} needs {limit}: lower blocks_per_sm")
