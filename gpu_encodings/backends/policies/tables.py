"""Tables of policies: a row for each policy type and class of workload."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gpu_encodings.backends.policies.kinds import (
    DecodePolicy,
    GroupByPolicy,
    JoinPolicy,
    ParquetPolicy,
    Policy,
    ReduceByKeyPolicy,
    ReducePolicy,
    SelectPolicy,
    WindowPolicy,
)
from gpu_encodings.backends.policies.limits import Capability, architecture
from gpu_encodings.core.errors import InvalidValueError

UNTUNED = "untuned"
# The class without a name serves all others, such as programs that need many registers.
_BY_READER = ("", "streaming", "gathering", "staging", "text")
_PROBING_GROUPS = ("private-probing", "shared-probing")
_CLASSES: dict[type[Policy], tuple[str, ...]] = {
    DecodePolicy: (*_BY_READER, "take"),
    ReducePolicy: (*_BY_READER, "probing"),
    SelectPolicy: (*_BY_READER, "probing"),
    ReduceByKeyPolicy: _BY_READER,
    GroupByPolicy: ("", "private", "shared", "large", "cached", "hashed", *_PROBING_GROUPS),
    JoinPolicy: ("", "streaming", "staging", "hashed"),
    WindowPolicy: ("",),
    ParquetPolicy: ("", "snappy", "zstd"),
}


def row_name(kind: type[Policy], workload: str) -> str:
    """A class for which the type has no row is served by the row without a class."""
    has_row = workload and workload in _CLASSES[kind]
    return f"{kind.__name__}/{workload}" if has_row else kind.__name__


KINDS: dict[str, type[Policy]] = {
    row_name(kind, workload): kind for kind, classes in _CLASSES.items() for workload in classes
}


class Row(NamedTuple):
    policy: Policy
    measured: str = ""  # What chose it.


Rows: TypeAlias = Mapping[str, Row]


class Choice(NamedTuple):
    policy: Policy
    origin: str
    is_given: bool = False  # By the user, and so refused where it does not fit, never changed.

    def explain(self) -> tuple[str, str]:
        return f"policy: {self.policy}", f"  from {self.origin}"


@dataclass(frozen=True)
class Table:
    """The rows that were saved for one GPU model, over those that ship."""

    shipped: str = UNTUNED  # Or an architecture.
    saved: Rows = field(default_factory=dict)
    path: Path | None = None

    def __str__(self) -> str:
        if not self.saved:
            return self._shipped_title
        title = f"{len(self.saved)} of {len(KINDS)} rows from {self.path}"
        if len(self.saved) < len(KINDS):
            title += f", and otherwise {self._shipped_title}"
        return title

    @property
    def _shipped_title(self) -> str:
        is_tuned = self.shipped != UNTUNED
        return f"the shipped {self.shipped} table" if is_tuned else "the untuned defaults"

    def row(self, name: str) -> Row:
        """The saved row of that name, or the shipped one, or else its policy type's default."""
        rows = _shipped()[self.shipped]
        policy_name, _, _ = name.partition("/")
        return self.saved.get(name) or rows.get(name) or Row(rows[policy_name].policy)

    def choice(self, name: str) -> Choice:
        title = f"the tuned table {self.path}" if name in self.saved else self._shipped_title
        return Choice(self.row(name).policy, f"{title}, for {name}")

    def with_rows(self, rows: Rows) -> Table:
        return replace(self, saved={**self.saved, **rows})


def shipped_table(capability: Capability) -> Table:
    name = architecture(capability)
    return Table(name if name in _shipped() else UNTUNED)


def as_shipped(table: Table, capability: Capability) -> dict[str, Any]:
    """The contents of `tables.json`, with this table as its architecture's."""
    tables = {**_shipped(), architecture(capability): {name: table.row(name) for name in KINDS}}
    return {name: to_json(tables[name]) for name in sorted(tables)}


@cache
def _shipped() -> dict[str, Rows]:
    tables = json.loads(files(__package__).joinpath("tables.json").read_bytes())
    return {name: from_json(rows) for name, rows in tables.items()}


def to_json(rows: Rows) -> dict[str, Any]:
    def entry(policy: Policy, measured: str) -> dict[str, Any]:
        return {"policy": vars(policy)} | ({"measured": measured} if measured else {})

    return {name: entry(*rows[name]) for name in KINDS if name in rows}


def from_json(rows: object) -> Rows:
    if not isinstance(rows, dict):
        raise InvalidValueError("it has no rows")
    return {name: _row(name, entry) for name, entry in rows.items()}


def _row(name: str, entry: object) -> Row:
    if name not in KINDS:
        raise InvalidValueError(f"{name!r} is not the name of a row")
    kind = KINDS[name]
    required = [each for each in ("threads", "tiles_per_warp") if each in kind.settings()]
    match entry:
        case {"policy": dict(values), **rest} if values.keys() >= set(required):
            if unknown := values.keys() - kind.settings():
                raise InvalidValueError(f"{name} has no field {min(unknown)!r}")
            return Row(kind(**values), str(rest.get("measured", "")))
    raise InvalidValueError(f"{name} has no policy with {' and '.join(required)}")
