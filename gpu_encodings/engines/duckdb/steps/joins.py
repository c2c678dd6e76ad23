"""Translates DuckDB's joins, among them those that it makes of subqueries."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from gpu_encodings.engines.common.nulls import may_be_null
from gpu_encodings.engines.duckdb.expressions import terms
from gpu_encodings.engines.duckdb.expressions.terms import Term
from gpu_encodings.engines.duckdb.expressions.translator import COMPARISONS, Translator
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree
from gpu_encodings.engines.duckdb.reading.types import BOOLEAN
from gpu_encodings.engines.duckdb.steps.conditions import (
    Condition,
    as_condition,
    as_test,
    connect,
    read_by,
)
from gpu_encodings.engines.duckdb.steps.rows import Names, Outer, Rows, settled, uncorrelated
from gpu_encodings.plan.expressions import Expr, all_of, col, conjuncts, lit, when
from gpu_encodings.plan.logical import nodes
from gpu_encodings.plan.logical.joins import Key
from gpu_encodings.plan.logical.nodes import Filter, JoinKind, Node

_KINDS: dict[str, JoinKind] = {
    "INNER": "inner",
    "LEFT": "left",
    "RIGHT": "left",
    "FULL": "full",
    "SINGLE": "single",
    "SEMI": "semi",
    "ANTI": "anti",
    "MARK": "mark",
}


class Joiner:
    def __init__(self, names: Names) -> None:
        self._names = names

    def outer(self, join: Tree, left: Rows) -> tuple[Rows, Outer]:
        """The left side of a join with a correlated subquery, and what the subquery sees of it."""
        left, read = uncorrelated(left, self._names), join["duplicate_eliminated_columns"]
        if join["delim_flipped"] or not all(map(trees.is_reference, read)):
            raise Declined("DuckDB's plan for a correlated subquery is not known here")
        translator, columns = Translator(left.columns), list(left.columns)
        for bound in read:
            term = translator.term(bound)
            columns[bound["index"]] = Term(translator.operand(term), term.type)
        left = settled(replace(left, columns=tuple(columns)), self._names)
        seen = tuple(terms.leaves(left.columns[bound["index"]] for bound in read))
        return left, Outer(left.node, frozenset(terms.read_by(seen)), seen)

    def join(self, join: Tree, left: Rows, right: Rows, kept: bool | None = None) -> Rows:
        """`kept` is the mark of the only rows that are wanted of a mark join."""
        how = join.get("join_type", "INNER")
        if how not in _KINDS:
            raise Declined(f"a {how} join has no kernel")
        kind = _KINDS[how]
        if trees.kind(join) == "DELIM_JOIN":
            right = right if self._can_flatten(join, left, right) else self._plain(right)
        elif kind == "inner" and (left.outer or right.outer):
            if not (left.outer and right.outer) or self._matches_outer(join, left, right):
                return self._correlated(join, left, right)
            left, right = self._plain(left), self._plain(right)
        else:
            left, right = self._plain(left), self._plain(right)
        if how in ("RIGHT", "FULL"):
            left = self._computed(left)
        if how in ("LEFT", "FULL", "SINGLE"):
            right = self._computed(right)

        own = self._conditions(join, left, right)
        conditions = [*right.pending, *(each for each in own if not _matched(each, right, right))]
        columns = trees.picked(left.columns, join.get("left_projection_map"))
        if kind == "mark":
            if not _has_only_comparisons(join):
                raise Declined("DuckDB's plan for IN or ANY is not known here")
            tested = [each for each in own if not (isinstance(each, Key) and each.null_safe)]
            certain = [each for each in conditions if not any(each is test for test in tested)]
            node, mark = self._marked(left.node, right.node, certain, tested, kept)
            return Rows(node, (*columns, Term(mark, BOOLEAN)))
        if kind not in ("semi", "anti"):
            columns += trees.picked(right.columns, join.get("right_projection_map"))
        first, second = (right, left) if how == "RIGHT" else (left, right)
        return Rows(connect(first.node, second.node, kind, conditions), columns)

    def _plain(self, rows: Rows) -> Rows:
        return uncorrelated(rows, self._names)

    def _computed(self, rows: Rows) -> Rows:
        """A side that may be filled with nulls leaves nothing to compute after the join."""
        columns = map(Translator(()).computed, rows.columns)
        return settled(replace(rows, columns=tuple(columns)), self._names)

    def _conditions(self, join: Tree, left: Rows, right: Rows) -> list[Condition]:
        both = Translator((*left.columns, *right.columns))
        sides = Translator(left.columns), Translator(right.columns)
        found: list[Condition] = []
        if "condition" in join:
            found += map(as_condition, conjuncts(both.value(join["condition"])))
        for condition in join.get("conditions", ()):
            how = condition["comparison"]
            if how == "INVALID":
                found += map(as_condition, conjuncts(both.value(condition["left"])))
                continue
            a, b = sides[0].loose(condition["left"]), sides[1].loose(condition["right"])
            if how in COMPARISONS:
                found.append(as_condition(COMPARISONS[how](a, b)))
            else:
                same = Key(a, b, null_safe=True)
                found.append(same if how == "COMPARE_NOT_DISTINCT_FROM" else ~as_test(same))
        return found

    def _matches_outer(self, join: Tree, left: Rows, right: Rows) -> bool:
        """Whether the join only pairs rows that belong to the same outer row."""
        # The outer rows themselves are the left side of a subquery's own join.
        sides = left if left.outer else right, right
        matched = {_matched(each, *sides) for each in self._conditions(join, left, right)}
        return right.outer is not None and right.outer.names <= matched

    def _can_flatten(self, join: Tree, left: Rows, right: Rows) -> bool:
        """Whether the subquery's conditions can be those of its join with the outer rows."""
        how = join["join_type"]
        if right.source is None or how in ("RIGHT", "FULL"):
            return False
        given = trees.picked(right.columns, join["right_projection_map"])
        # An outer row's own values would not turn null where it has no match.
        if how in ("LEFT", "SINGLE") and right.is_outer(terms.read_by(given)):
            return False
        return self._matches_outer(join, left, right)

    def _correlated(self, join: Tree, left: Rows, right: Rows) -> Rows:
        """An inner join inside a subquery, whose conditions on the outer row wait."""
        columns = trees.picked(left.columns, join.get("left_projection_map"))
        columns += trees.picked(right.columns, join.get("right_projection_map"))
        rows = Rows(left.source or right.source, columns, left.outer or right.outer)
        local: list[Condition] = []
        pending = [*left.pending, *right.pending]
        for each in self._conditions(join, left, right):
            if not _matched(each, left, right):
                is_local = rows.source is not None and not rows.is_outer(read_by(each))
                (local if is_local else pending).append(each)
        source = rows.source
        if left.source and right.source:
            source = connect(left.source, right.source, "inner", local)
        elif source:
            source = nodes.filtered(source, map(as_test, local))
        return replace(rows, source=source, pending=tuple(pending))

    def _marked(
        self,
        left: Node,
        right: Node,
        certain: Sequence[Condition],
        tested: Sequence[Condition],
        kept: bool | None,
    ) -> tuple[Node, Expr]:
        """SQL's mark is null where no pair passes, but one fails `tested` only for a null."""
        if kept:
            return connect(left, right, "semi", [*certain, *tested]), lit(True)
        unknowns = self._unknowns(left, right, certain, tested)
        if kept is False:
            left = connect(left, right, "anti", [*certain, *tested])
            for side, conditions in unknowns:
                left = connect(left, side, "anti", conditions)
            return left, lit(False)
        marks = []
        for side, conditions in [(right, [*certain, *tested]), *unknowns]:
            marks.append(col(name := self._names.new("found")))
            left = connect(left, side, "mark", conditions, name)
        if not unknowns:
            return left, marks[0]
        is_known = marks[0] | ~reduce(operator.or_, marks[1:])
        return left, when(is_known).then(marks[0]).otherwise(None)

    def _unknowns(
        self, left: Node, right: Node, certain: Sequence[Condition], tested: Sequence[Condition]
    ) -> list[tuple[Node, list[Condition]]]:
        """Right sides and conditions that find the pairs for which a null decides."""
        tests = list(map(as_test, tested))
        if not all(test._op in ("==", "!=", "<", "<=", ">", ">=") for test in tests):
            raise Declined("ANY with IS DISTINCT FROM has no kernel")
        # With a single comparison, any null makes it unknown.
        rest = [all_of(test.fill_null(True) for test in tests)] if len(tests) > 1 else []
        nulls: list[list[Expr]] = [[], []]
        for test in tests:
            for at, side in enumerate((left, right)):
                value = test._args[at]
                if not value._columns <= set(side.names):
                    raise Declined("IN compares a value with one of the same outer row")
                nulls[at] += [value.is_null()] if may_be_null(side, value) else []
        found: list[tuple[Node, list[Condition]]] = []
        if nulls[1]:
            found.append((Filter(right, reduce(operator.or_, nulls[1])), [*certain, *rest]))
        if nulls[0]:
            # As a key, this keeps the left rows without a null from meeting every right row.
            always = self._names.new("always")
            has_null = Key(reduce(operator.or_, nulls[0]), col(always))
            side = nodes.with_columns(right, {always: lit(True)})
            found.append((side, [*certain, has_null, *rest]))
        return found


def _matched(condition: Condition, left: Rows, right: Rows) -> str | None:
    """The outer row's column, if the condition only says that both sides have the same of it."""
    if not (isinstance(condition, Key) and condition.null_safe):
        return None
    name = left.outer_name(condition.left)
    return name if name == right.outer_name(condition.right) else None


def _has_only_comparisons(join: Tree) -> bool:
    """DuckDB writes any other condition as an `INVALID` comparison."""
    return "conditions" in join and all(c["comparison"] != "INVALID" for c in join["conditions"])
