"""The tuning environment, keyed by policy type. It is the only way to a launch configuration."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple, TypeAlias, TypeVar

from gpu_encodings.backends.policies import limits, store
from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.backends.policies.limits import Capability
from gpu_encodings.backends.policies.tables import Choice, Table, row_name, shipped_table
from gpu_encodings.core.errors import InvalidTypeError
from gpu_encodings.core.process.threads import inherited

Selector: TypeAlias = Callable[[Capability], Policy]
P = TypeVar("P", bound=Policy)


class _Trial(NamedTuple):
    table: Table
    reached: list[str]


_Entries: TypeAlias = tuple[Policy | Selector | _Trial, ...]
_entries: ContextVar[_Entries] = inherited(ContextVar("tuning", default=()))  # Innermost first.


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


@contextmanager
def trial(table: Table) -> Iterator[list[str]]:
    """Runs a block as if this were the table in use. Yields the rows asked for, in order."""
    entry = _Trial(table, [])
    token = _entries.set((entry,))
    try:
        yield entry.reached
    finally:
        _entries.reset(token)


def choose(kind: type[Policy], capability: Capability, workload: str, model: str | None) -> Choice:
    """The innermost policy of this type, or else the table's row for the class of workload."""
    for entry in _entries.get():
        if isinstance(entry, _Trial):
            entry.reached.append(name := row_name(kind, workload))
            return entry.table.choice(name)
        policy = entry if isinstance(entry, Policy) else entry(capability)
        if not isinstance(policy, Policy):
            raise InvalidTypeError(f"the selector {entry!r} returned {policy!r}, not a policy")
        if isinstance(policy, kind):
            if policy.blocks_per_sm:
                limits.check(policy, capability)
            if policy is entry:
                return Choice(policy, "ge.tuning", True)
            name = getattr(entry, "__name__", type(entry).__name__)
            return Choice(policy, f"the selector {name} in ge.tuning", True)
    return _from_table(kind, capability, workload, model)  # type: ignore[arg-type]


@cache
def table_in_use(capability: Capability, model: str | None) -> Table:
    """Read once, so that a process keeps one tuning and warns of damage once."""
    return shipped_table(capability) if model is None else store.load(capability, model)


@cache
def _from_table(
    kind: type[Policy], capability: Capability, workload: str, model: str | None
) -> Choice:
    return table_in_use(capability, model).choice(row_name(kind, workload))


def reload_tables() -> None:
    table_in_use.cache_clear()
    _from_table.cache_clear()
