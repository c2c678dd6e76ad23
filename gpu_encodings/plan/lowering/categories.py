"""Converts between the ranks that ordered categories are stored as, and their values.

Whatever depends on the order works on ranks, which are plain integers. Everything else is given the
values, by a lookup.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import BOOL, I32, TEXT, Vector, register_type
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import Categories, Kind, Logical
from gpu_encodings.plan.literals import Literal, bracket
from gpu_encodings.plan.lowering.values import Constant, Operand, Site, Value, derived, null
from gpu_encodings.plan.physical import ops

_ADVICE = "cast the column to its values' type first"


def of(operand: Operand) -> Categories | None:
    return operand.logical.categories if isinstance(operand, Value) else None


def values(value: Value) -> Value:
    """The categories themselves, with no order but their own. Other types are left as they are."""
    categories = of(value)
    if categories is None:
        return value
    kind = categories.logical
    if not categories.ranks:
        return derived(kind, ops.placeholder(kind.dtype), value, null(kind))
    dtype, bounds = kind.dtype, None
    if dtype.kind == "int":
        bounds = int(categories.vector.min()), int(categories.vector.max())
        dtype = register_type(bounds)
    table = vectors.convert(categories.vector, dtype)
    op = ops.make("lookup", dtype, ops.cast(value.op, I32), detail=lambda _: table, bounds=bounds)
    return derived(kind, op, value)


def ranks(site: Site, operand: Operand, target: Logical) -> Value:
    """The operand as categories of `target`. A value that is not one of them is an error."""
    categories = target.categories
    assert categories is not None
    if isinstance(operand, Constant):
        return null(target) if operand.logical is None else _literal(site, operand, target)
    own = of(operand)
    if own is None:
        return _searched(site, operand, target)
    if not own.match(categories):
        site.refuse(f"the categories {own} and {categories} have no order in common: {_ADVICE}")
    return derived(target, operand.op, operand)


def check_literal(site: Site, categories: Categories, kind: Logical) -> None:
    """Refuses a type of literal that no category could equal."""
    if not categories.logical.compares_with(kind):
        site.refuse(f"categories of {categories.array.type} cannot be compared with {kind}")


def find(categories: Categories, literal: Literal) -> int | None:
    """The rank of the category that equals a literal, if one does."""
    if categories.logical.dtype is TEXT:
        return categories.ranks.get(literal.value)
    below, above = bracket(literal, categories.logical)
    return _by_sort_key(categories).get(below) if below == above else None


def _by_sort_key(categories: Categories) -> Mapping[Any, int]:
    """A query takes -0.0, whose key is -1, for 0.0."""
    if categories.logical.kind is Kind.FLOAT and -1 in categories.ranks:
        return {0: categories.ranks[-1], **categories.ranks}
    return categories.ranks


def require(categories: Categories, literal: Literal) -> int:
    """`find`, where a literal that is no category would have no place in the order."""
    rank = find(categories, literal)
    if rank is None:
        raise InvalidValueError(
            f"{literal} is not one of the ordered categories {categories}: {_ADVICE}"
        )
    return rank


def _literal(site: Site, constant: Constant, target: Logical) -> Value:
    categories, slot = target.categories, constant.slot
    assert categories is not None
    assert constant.logical is not None
    check_literal(site, categories, constant.logical)

    def rank(literals: Sequence[Literal]) -> int:
        return require(categories, literals[slot])

    # A parameter whose bounds leave it one value would never be worked out, nor checked.
    bounds = 0, max(len(categories.ranks) - 1, 1)
    return Value(target, ops.make("parameter", register_type(bounds), detail=rank, bounds=bounds))


def _searched(site: Site, value: Value, target: Logical) -> Value:
    """Finds each row of a plain column among the sorted categories."""
    categories = target.categories
    assert categories is not None
    if value.valid is ops.FALSE:
        return derived(target, ops.constant(0), value)
    kind = categories.logical
    if kind.kind is not value.kind or kind.unit != value.logical.unit:
        site.refuse(f"{value.logical} is not the type of the categories {categories}: cast it")
    key, is_known, rank = ops.sort_key(value.op), ops.FALSE, ops.constant(0)
    by_key, dtype = _by_sort_key(categories), key.dtype
    keys = sorted(each for each in by_key if dtype is TEXT or dtype.holds((each, each)))
    if keys:
        table = _key_vector(keys, key)
        # A search counts the keys up to the row's own, so it is never zero for a category.
        found = np.array([0, *map(by_key.get, keys)], I32.host)
        is_known = ops.make("member", BOOL, key, detail=lambda _: table)
        place = ops.make("search", I32, key, detail=lambda _: table)
        rank = ops.make("lookup", I32, place, detail=lambda _: found, bounds=(0, int(found.max())))
    reason = f"meets a value that is not one of the ordered categories {categories}: {_ADVICE}"
    return site.check(derived(target, rank, value), ops.negate(is_known), InvalidValueError, reason)


def _key_vector(keys: Sequence[int | bytes], like: ops.Op) -> Vector:
    if like.dtype is TEXT:
        return vectors.from_strings(cast(Sequence[bytes], keys))
    return np.array(keys, like.dtype.host)
