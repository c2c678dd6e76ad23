"""The values of `tables`, as scans."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeAlias, cast

from gpu_encodings.api.scan import scan
from gpu_encodings.api.tables import Query, Table, table
from gpu_encodings.api.verbs import Verbs
from gpu_encodings.core import errors
from gpu_encodings.engines.duckdb.reading.trees import fold
from gpu_encodings.plan.logical.nodes import Scan

Given: TypeAlias = Mapping[str, object]


def is_ready(value: object) -> bool:
    """Whether it is a table, perhaps sharded, or a scan of files. A plan over those can be kept."""
    return isinstance(value, Table) or (isinstance(value, Verbs) and isinstance(value._plan, Scan))


def opened(query: str, tables: Given) -> dict[str, Verbs[Any]]:
    """Paths are scanned and data is loaded on the other tables' device. A query is run first."""
    _check(query, tables)
    device = next((t._device for t in tables.values() if isinstance(t, Table | Query)), None)
    found: dict[str, Verbs[Any]] = {}
    for name, given in tables.items():
        value = _opened(name, given, device)
        if not value._plan.names:
            raise errors.InvalidValueError(f"DuckDB cannot read {name!r}, which has no columns")
        found[name] = value if is_ready(value) else cast(Query, value).collect()
    return found


def _opened(name: str, given: object, device: str | None) -> Verbs[Any]:
    if isinstance(given, Verbs):
        return given
    if isinstance(given, str | os.PathLike):
        return scan(given, device=device)
    try:
        return table(given, device=device)
    except errors.InvalidTypeError as error:
        raise errors.InvalidTypeError(f"cannot make a table of {name!r}: {error}") from error


def scans(tables: Given) -> dict[str, Scan]:
    """Of tables that are all ready."""
    return {name: cast(Scan, cast(Query, each)._plan) for name, each in tables.items()}


def _check(query: object, tables: object) -> None:
    if not isinstance(query, str):
        raise errors.InvalidTypeError(f"a query is a string, not a {type(query).__name__}")
    if not isinstance(tables, Mapping):
        raise errors.InvalidTypeError('tables must map names to tables, as in {"t": table}')
    for name in tables:
        if not (isinstance(name, str) and name):
            raise errors.InvalidTypeError(f"a table's name is a non-empty string, not {name!r}")
    if len(set(map(fold, tables))) < len(tables):
        raise errors.InvalidValueError(f"SQL ignores case, so these names clash: {list(tables)}")
    for text in (query, *tables):
        if "\0" in text or text.encode(errors="ignore").decode() != text:
            raise errors.InvalidValueError(f"{text!r} has a NUL or is not valid Unicode")
