"""Translates DuckDB's UNION, INTERSECT and EXCEPT."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_encodings.engines.duckdb.expressions.terms import Term
from gpu_encodings.engines.duckdb.expressions.translator import Translator
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.trees import Tree
from gpu_encodings.engines.duckdb.steps import grouping
from gpu_encodings.engines.duckdb.steps.conditions import connect
from gpu_encodings.engines.duckdb.steps.rows import Names, Rows
from gpu_encodings.engines.duckdb.steps.windows import numbered
from gpu_encodings.plan.expressions import col, column_name
from gpu_encodings.plan.logical.joins import Key
from gpu_encodings.plan.logical.nodes import JoinKind, Node, Project, Union


def combine(operator: Tree, parts: Sequence[Rows], names: Names) -> Rows:
    kind, is_all = trees.kind(operator), operator["setop_all"]
    if kind == "UNION":
        rows = _union(parts, names)
    else:
        left, right = parts
        rows = _matched(left, right, "anti" if kind == "EXCEPT" else "semi", is_all, names)
    return rows if is_all else grouping.distinct(rows, names)


def _operands(rows: Rows) -> tuple[Term, ...]:
    translator = Translator(())
    computed = map(translator.computed, rows.columns)
    return tuple(Term(translator.operand(term), term.type) for term in computed)


def _union(parts: Sequence[Rows], names: Names) -> Rows:
    kinds = {
        names.new(column_name(term.expr) or "value"): term.type for term in _operands(parts[0])
    }
    alike = []
    for part in parts:
        own = zip(kinds.items(), _operands(part), strict=True)
        alike.append(Project(part.node, {n: term.expr.cast(k.arrow) for (n, k), term in own}))
    return Rows(_halved(alike), tuple(Term(col(name), kind) for name, kind in kinds.items()))


def _halved(parts: Sequence[Node]) -> Node:
    """Halving keeps the copies of each row few."""
    half = len(parts) // 2
    return Union(_halved(parts[:half]), _halved(parts[half:])) if half else parts[0]


def _matched(left: Rows, right: Rows, kind: JoinKind, is_all: bool, names: Names) -> Rows:
    """With ALL, the nth copy of a row matches only the other side's nth copy."""
    columns = _operands(left)
    own, theirs = ([term.expr for term in side] for side in (columns, _operands(right)))
    keys = [Key(a, b, null_safe=True) for a, b in zip(own, theirs, strict=True)]
    first, second = left.node, right.node
    if is_all:
        first, own_copy = numbered(first, own, (), names)
        second, their_copy = numbered(second, theirs, (), names)
        keys.append(Key(own_copy, their_copy))
    return Rows(connect(first, second, kind, keys), columns)
