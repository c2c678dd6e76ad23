"""Keeps the plans of statements: for the same text again, and for texts with other literals."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, cast

from gpu_encodings.engines.duckdb.binding import inputs, parameters
from gpu_encodings.engines.duckdb.binding.databases import as_our_errors
from gpu_encodings.engines.duckdb.binding.inputs import Given
from gpu_encodings.engines.duckdb.binding.parameters import Parameters
from gpu_encodings.engines.duckdb.binding.session import borrowed
from gpu_encodings.engines.duckdb.reading.special_values import special_columns
from gpu_encodings.engines.duckdb.reuse import slots, templates
from gpu_encodings.engines.duckdb.reuse.templates import Template
from gpu_encodings.engines.duckdb.running.dividing import Preparer
from gpu_encodings.engines.duckdb.running.statements import Finished, Original, Statement, Whole
from gpu_encodings.plan.logical.nodes import FileScan

MAX_STATEMENTS = 256
MAX_REMEMBERED_CHARACTERS = 1 << 16


class Prepared(NamedTuple):
    statement: Statement
    # What it assumes of files: that only these columns of each have infinite dates and such.
    special: Mapping[str, list[int]]
    is_from_template: bool = False


@dataclass
class _Family:
    """The statements that differ only in their slots."""

    first: Prepared | None = None
    # It takes three plans to make, so it is tried only once, and not until a second member comes.
    is_tried: bool = False
    template: Template | None = None


def kept(query: object, values: Parameters, tables: object) -> list[Prepared]:
    """Where the plan of this text over these very tables is kept. It is empty at first."""
    key = _key(query, values, tables)
    return [] if key is None else _statements(key)


def prepared(query: str, values: Parameters, tables: Given, known: list[Prepared]) -> Prepared:
    """Fills `known`, unless the plan is good for only this once."""
    split = slots.split(query, values) if len(query) <= MAX_REMEMBERED_CHARACTERS else None
    key = split and _key(split.text, split.kept, tables)
    if not (split and key):
        return planned(query, values, tables, known)
    family = _families(key)
    if family.first and not family.is_tried:
        scans = inputs.scans(tables)
        with as_our_errors(), borrowed(scans) as session:
            usual = cast(Whole | Finished, family.first.statement)
            preparer = Preparer(session, query, scans, values)
            family.template = templates.template(preparer, split, usual)
        family.is_tried = True
    if family.first and family.template and (statement := family.template.filled(split.slots)):
        known[:] = [Prepared(statement, family.first.special, True)]
        return known[0]
    own = planned(query, values, tables, known)
    if known and not (family.first or isinstance(own.statement, Original)):
        family.first = own
    return own


def planned(query: str, values: Parameters, tables: Given, known: list[Prepared]) -> Prepared:
    """As `prepared`, but always with a plan of its own."""
    scans = inputs.scans(tables)
    special = {name: special_columns(s) for name, s in scans.items() if isinstance(s, FileScan)}
    with as_our_errors(), borrowed(scans) as session:
        preparer = Preparer(session, query, scans, values)
        own = Prepared(preparer.statement(), special)
    if preparer.facts.is_timeless:
        known[:] = [own]
    return own


def has_changed(special: Mapping[str, list[int]], tables: Given) -> bool:
    scans = inputs.scans(tables)
    return any(special_columns(scans[name]) != columns for name, columns in special.items())


def forget() -> None:
    _statements.cache_clear()
    _families.cache_clear()


def _key(query: object, values: Parameters, tables: object) -> Hashable | None:
    is_short = isinstance(query, str) and len(query) <= MAX_REMEMBERED_CHARACTERS
    if not (is_short and isinstance(tables, Mapping)):
        return None
    given = parameters.identity(values) if values else ""
    if given is None or not all(map(inputs.is_ready, tables.values())):
        return None
    return query, given, *tables, *map(weakref.ref, tables.values())


@lru_cache(MAX_STATEMENTS)
def _statements(key: Hashable) -> list[Prepared]:
    return []


@lru_cache(MAX_STATEMENTS)
def _families(key: Hashable) -> _Family:
    return _Family()
