"""The tuning environment, keyed by policy type. It is the only way to a launch configuration."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from typing import TypeAlias, TypeVar

from gpu_encodings.errors import InvalidTypeError
from gpu_encodings.tune.policies import Policy

Capability: TypeAlias = tuple[int, int]
Selector: TypeAlias = Callable[[Capability], Policy]
P = TypeVar("P", bound=Policy)

_entries: ContextVar[tuple[Policy | Selector, ...]] = ContextVar("tuning", default=())


@contextmanager
def tuning(*policies: Policy | Selector) -> Iterator[None]:
    """Within the block, each policy reaches the primitive of its type, and no other.

    A selector is a function from a compute capability, such as `(9, 0)`, to a policy. Blocks nest,
    and are local to a thread or task.
    """
    for entry in policies:
        if isinstance(entry, type) or not (isinstance(entry, Policy) or callable(entry)):
            raise InvalidTypeError(
                f"tuning takes policies, such as ReducePolicy(threads=256), or functions that "
                f"return one, not {entry!r}"
            )
    token = _entries.set((*reversed(policies), *_entries.get()))
    try:
        yield
    finally:
        _entries.reset(token)


def policy_for(kind: type[P], capability: Capability, workload: str = "") -> P:
    """The tuned table may have a row for a class of workload. The environment overrides all."""
    return _from_environment(kind, capability) or _tuned(kind, capability, workload)  # type: ignore[arg-type, return-value]


def is_set(kind: type[Policy], capability: Capability) -> bool:
    return _from_environment(kind, capability) is not None


def _from_environment(kind: type[P], capability: Capability) -> P | None:
    for entry in _entries.get():
        policy = entry if isinstance(entry, Policy) else entry(capability)
        if not isinstance(policy, Policy):
            raise InvalidTypeError(f"the selector {entry!r} returned {policy!r}, not a policy")
        if isinstance(policy, kind):
            return policy
    return None


@cache
def _tuned(kind: type[Policy], capability: Capability, workload: str) -> Policy:
    tables = json.loads(files(__package__).joinpath("tables.json").read_text())
    table = tables.get("sm_{}{}".format(*capability), tables["untuned"])
    row = table.get(f"{kind.__name__}/{workload}", table[kind.__name__])
    return kind(**row["policy"])
