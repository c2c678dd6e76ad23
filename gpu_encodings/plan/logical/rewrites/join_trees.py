"""Puts a block of inner joins together, around the relation that has the most rows.

That relation is the root of a tree, and streams through one fused pass. Every other hangs from the
relation whose keys match the fewest of its rows, which for a foreign key is the one that holds it.

- A branch that has a filter is joined to its parent before the parent's table is built, so the
  filter reaches the root as a smaller table.
- A branch that has none would only widen its parent, so it is probed last, by the rows that remain.
- A filtered branch's table also filters any larger relation elsewhere that has the same keys.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

from gpu_encodings.core.logical_types import Kind
from gpu_encodings.core.process.once import once
from gpu_encodings.plan.expressions import Expr, col, renamed
from gpu_encodings.plan.logical import estimates, schemas
from gpu_encodings.plan.logical.estimates import size
from gpu_encodings.plan.logical.nodes import (
    Filter,
    Join,
    JoinKind,
    Node,
    Project,
    Shared,
)
from gpu_encodings.plan.logical.rewrites.key_filters import pushed, spares_work

# Bounds that allow this many times more values than a relation has rows say nothing of its keys.
_SPARSE = 64


class Equality(NamedTuple):
    left: str
    right: str
    null_safe: bool


class _Class(NamedTuple):
    """Columns that must all be equal."""

    columns: frozenset[str]
    null_safe: bool


@dataclass(eq=False)
class _Branch:
    relation: Node
    columns: dict[_Class, str]  # The relation's own column in each class that it has one in.
    values: dict[_Class, float] = field(default_factory=dict)  # About how many each of those has.
    guessed: set[_Class] = field(default_factory=set)  # Those for which no bounds say so.
    keys: dict[_Class, str] = field(default_factory=dict)  # The columns above that it is joined on.
    children: list[_Branch] = field(default_factory=list)
    built: Node | None = None  # It is joined with its filtering children.

    def walk(self) -> Iterator[_Branch]:
        yield self
        for child in self.children:
            yield from child.walk()

    @once
    def filters(self) -> bool:
        return size(self.relation).is_filtered or any(child.filters for child in self.children)

    @once
    def scanned(self) -> float:
        return max(size(each.relation).scanned for each in self.walk())


def assemble(
    relations: Sequence[Node],
    equalities: Sequence[Equality],
    conditions: Sequence[Expr],
    visible: Mapping[str, str],
) -> Node:
    classes = _classes(equalities)
    branches = [_branch(relation, classes) for relation in relations]
    for each in classes:
        _estimate_values(each, [branch for branch in branches if each in branch.columns])
    branches = _grown(branches)
    root, same, tests = branches[0], *_equal_columns(branches, classes)
    risky = [schemas.may_raise(each, *relations) for each in conditions]
    harmless = [each for each, is_risky in zip(conditions, risky, strict=True) if not is_risky]
    builder = _Builder(branches, tests + harmless)

    plan = builder.built(root)
    nested = {each for branch in branches for each in branch.children if each.filters}
    for branch in branches[1:]:
        if branch not in nested:
            plan = builder.joined(plan, branch)
    # A condition that may raise sees only the rows that all the others have kept.
    for condition in compress(conditions, risky):
        plan = Filter(plan, renamed(condition, same))
    return Project(plan, {name: col(same[own]) for name, own in visible.items()})


def _classes(equalities: Sequence[Equality]) -> list[_Class]:
    classes: list[_Class] = []
    for left, right, null_safe in equalities:
        touched = [each for each in classes if left in each.columns or right in each.columns]
        columns = frozenset((left, right)).union(*(each.columns for each in touched))
        # One plain equality rules out nulls in them all.
        merged = _Class(columns, null_safe and all(each.null_safe for each in touched))
        classes = [each for each in classes if each not in touched] + [merged]
    return classes


def _branch(relation: Node, classes: Sequence[_Class]) -> _Branch:
    own = ((each, name) for name in reversed(relation.names) for each in classes)
    columns = {each: name for each, name in own if name in each.columns}
    return _Branch(relation, {each: columns[each] for each in classes if each in columns})


def _estimate_values(key: _Class, branches: Sequence[_Branch]) -> None:
    """Strings and scattered numbers are taken to be the unique keys of their smallest relation."""
    rows = [max(size(each.relation).streamed, 1) for each in branches]
    for branch in branches:
        possible = estimates.possible_values(branch.relation, branch.columns[key])
        if possible > _SPARSE * max(rows):
            branch.guessed.add(key)
        branch.values[key] = min(rows) if key in branch.guessed else possible


def _grown(branches: list[_Branch]) -> list[_Branch]:
    """Links the branches, and lists each after its parent. The first is the root."""
    tree = [max(branches, key=lambda each: size(each.relation).streamed)]
    left = [each for each in branches if each is not tree[0]]
    while left:
        above = {key: name for each in reversed(tree) for key, name in each.columns.items()}
        branch = min(left, key=lambda each: (_matches(each, above), size(each.relation).rows))
        parent = min(tree, key=lambda each: _matches(branch, each.columns))
        # One that needs keys from several relations has no parent, and is probed at the end.
        if _suffices(parent, branch, above):
            parent.children.append(branch)
            above = parent.columns
        branch.keys = {key: above[key] for key in branch.columns if key in above}
        tree.append(branch)
        left.remove(branch)
    return tree


def _suffices(parent: _Branch, branch: _Branch, above: Mapping[_Class, str]) -> bool:
    """Whether the parent's keys alone match as few of the branch's rows as all those above.

    A guess is no reason to leave a key out: a string that was taken to be unique may be a country.
    """
    if all(key in parent.columns for key in branch.columns if key in above):
        return True
    known = {key: name for key, name in parent.columns.items() if key not in branch.guessed}
    return _matches(branch, known) <= _matches(branch, above)


def _matches(branch: _Branch, above: Mapping[_Class, str]) -> float:
    """How many of its rows match each row that has those columns."""
    combinations = math.prod(count for key, count in branch.values.items() if key in above)
    return max(size(branch.relation).streamed / combinations, 1)


def _equal_columns(
    branches: Sequence[_Branch], classes: Sequence[_Class]
) -> tuple[dict[str, str], list[Expr]]:
    """The column to read in place of each, and tests of the equalities that no join makes.

    A key is read from as near the root as it can be, which spares its own table a payload.
    """
    same = {name: name for branch in branches for name in branch.relation.names}
    owner = {name: branch for branch in branches for name in branch.relation.names}
    tests = []
    for each in classes:
        first, *others = (name for name in same if name in each.columns)
        first_type = schemas.signature(owner[first].relation, first).logical
        for name in others:
            branch = owner[name]
            if each not in branch.keys or branch.columns[each] != name:
                tests.append(_equal(col(first), col(name), each.null_safe))
            # Equal floats may still differ in the sign of a zero.
            own_type = schemas.signature(branch.relation, name).logical
            if own_type is first_type and own_type.kind is not Kind.FLOAT:
                same[name] = first
    return same, tests


def _equal(a: Expr, b: Expr, null_safe: bool) -> Expr:
    return (a == b) | (a.is_null() & b.is_null()) if null_safe else a == b


class _Builder:
    def __init__(self, branches: Sequence[_Branch], conditions: list[Expr]) -> None:
        self._branches, self._waiting = branches, conditions

    def built(self, branch: _Branch) -> Node:
        if branch.built is None:
            plan = self._tested(self._reduced(branch))
            for child in branch.children:
                plan = self.joined(plan, child) if child.filters else plan
            branch.built = plan if branch is self._branches[0] else Shared(plan)
        return branch.built

    def joined(self, plan: Node, branch: _Branch) -> Node:
        return self._tested(self._join(plan, branch.keys, branch, "inner"))

    def _join(
        self, plan: Node, columns: Mapping[_Class, str], branch: _Branch, kind: JoinKind
    ) -> Join:
        return Join(
            plan,
            self.built(branch),
            kind,
            tuple(columns[key] for key in branch.keys),
            tuple(branch.columns[key] for key in branch.keys),
            tuple(key.null_safe for key in branch.keys),
        )

    def _tested(self, plan: Node) -> Node:
        """Applies each waiting condition as soon as its columns are there."""
        names = frozenset(plan.names)
        for condition in self._waiting:
            plan = Filter(plan, condition) if condition._columns <= names else plan
        self._waiting = [each for each in self._waiting if not each._columns <= names]
        return plan

    def _reduced(self, branch: _Branch) -> Node:
        """The relation, filtered by the tables of smaller branches that are built anyway."""
        plan = branch.relation
        is_root = branch is self._branches[0]
        for other in self._branches[1:]:
            is_smaller = other.scanned < size(branch.relation).scanned
            has_keys = other.keys and other.keys.keys() <= branch.columns.keys()
            if not (other.filters and is_smaller and has_keys):
                continue
            # A parent is filtered by the join itself, unless this one can come sooner.
            is_joined = is_root or other in branch.children
            if not is_joined or spares_work(plan, tuple(branch.columns[k] for k in other.keys)):
                plan = pushed(self._join(plan, branch.columns, other, "semi"))
        return plan
