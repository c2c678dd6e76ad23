"""Translates DuckDB's optimised plan into ours, an operator at a time."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import pyarrow as pa

from gpu_encodings.api.tables import Table, table
from gpu_encodings.engines.common import nulls
from gpu_encodings.engines.duckdb.binding import databases
from gpu_encodings.engines.duckdb.binding.session import Session
from gpu_encodings.engines.duckdb.expressions.terms import Term
from gpu_encodings.engines.duckdb.expressions.translator import Translator
from gpu_encodings.engines.duckdb.reading import nested, trees
from gpu_encodings.engines.duckdb.reading.constants import constant, type_of
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree
from gpu_encodings.engines.duckdb.reading.types import sql_type
from gpu_encodings.engines.duckdb.steps import grouping, set_operations, windows
from gpu_encodings.engines.duckdb.steps.conditions import as_condition, connect
from gpu_encodings.engines.duckdb.steps.joins import Joiner
from gpu_encodings.engines.duckdb.steps.rows import (
    Names,
    Outer,
    Rows,
    another,
    settled,
    uncorrelated,
)
from gpu_encodings.engines.duckdb.steps.scans import TableScan
from gpu_encodings.plan.expressions import can_fail, col, conjuncts, lit
from gpu_encodings.plan.logical import nodes
from gpu_encodings.plan.logical.nodes import Limit, Node, Scan

_JOINS = ("COMPARISON_JOIN", "ANY_JOIN", "CROSS_PRODUCT", "DELIM_JOIN")


class Planner:
    """Raises `Declined` for an operator that kernels cannot run as DuckDB would."""

    def __init__(self, session: Session, tables: Mapping[str, Scan], may_be_volatile: bool) -> None:
        self._may_be_volatile = may_be_volatile
        self._session, self._tables = session, tables
        self.names = Names()
        self._joiner = Joiner(self.names)
        # Each CTE by DuckDB's number for it, with the subqueries that it is defined within.
        self._definitions: dict[int, tuple[Tree, list[Outer]]] = {}
        self._ctes: dict[int, Rows] = {}
        self._outers: list[Outer] = []  # For each subquery that is being translated.

    def body(self, operator: Tree) -> Tree:
        """The operator itself, or the one that its CTEs are defined for."""
        while trees.kind(operator) == "MATERIALIZED_CTE":
            definition, body = operator["children"]
            self._definitions[operator["table_index"]] = definition, list(self._outers)
            operator = body
        return operator

    def rows(self, operator: Tree) -> Rows:
        operator = self.body(operator)
        kind, inputs = trees.kind(operator), operator["children"]
        if kind in _JOINS:
            return self._joiner.join(operator, *self._sides(operator))
        if _filters_marks(operator):
            return self._filtered_marks(operator)
        if _is_scalar_subquery(operator):
            return self._scalar_subquery(inputs[0])
        match kind:
            case "GET":
                return self._scan(operator)
            case "CTE_REF" if operator["cte_index"] in self._definitions:
                return self._cte(operator["cte_index"])
            case "DELIM_GET":
                return Rows(None, self._outers[-1].columns, self._outers[-1])
            case "DUMMY_SCAN":
                return Rows(_one_row(), (_unread(),))
            case "EMPTY_RESULT":
                return Rows(Limit(_one_row(), 0), tuple(map(_null, operator["return_types"])))
            case "EXPRESSION_GET":
                return self._values(operator)
            case "UNNEST" if constant_list := _unnested_constant(operator):
                return self._unnested(constant_list)
            case "UNION" | "INTERSECT" | "EXCEPT":
                parts = [self._plain(self.rows(each)) for each in inputs]
                return set_operations.combine(operator, parts, self.names)
        if len(inputs) != 1:
            raise _no_kernel(operator)
        return self.above(operator, self.rows(inputs[0]))

    def above(self, operator: Tree, rows: Rows) -> Rows:
        """An operator that has one input, over the rows of that."""
        match trees.kind(operator):
            case "PROJECTION":
                return self._project(operator["expressions"], rows)
            case "FILTER":
                rows = self.filtered(rows, operator["expressions"])
                return replace(rows, columns=trees.picked(rows.columns, operator["projection_map"]))
            case "AGGREGATE_AND_GROUP_BY":
                return grouping.aggregate(operator, rows, self.names)
            case "WINDOW":
                return windows.window(operator, self._plain(rows), self.names)
            case "DISTINCT":
                return self._distinct(operator, self._plain(rows))
            case "ORDER_BY":
                return _sort(operator, self._plain(rows))
            case "LIMIT":
                return _limit(operator, self._plain(rows))
        raise _no_kernel(operator)

    def _filtered_marks(self, operator: Tree) -> Rows:
        """A mark that is only filtered on makes a semi or an anti join."""
        (join,), tests = operator["children"], operator["expressions"]
        left, right = self._sides(join)
        position = len(join["left_projection_map"] or left.columns)
        test, kept = _kept_mark(tests, position)
        others = [each for each in tests if each is not test]
        rows = self._joiner.join(join, left, right, kept)
        return self.above({**operator, "expressions": others}, rows)

    def _scalar_subquery(self, totals: Tree) -> Rows:
        rows = self._plain(self.rows(totals["children"][0]))
        (value,) = totals["expressions"][0]["children"]
        term = Translator(rows.columns).term(value)
        rows = settled(replace(rows, columns=(term,)), self.names)
        return Rows(connect(_one_row(), rows.node, "single", ()), rows.columns)

    def filtered(self, rows: Rows, conditions: Sequence[Tree]) -> Rows:
        translator = Translator(rows.columns)
        tests = [test for each in conditions for test in conjuncts(translator.value(each))]
        own, pending = [], list(rows.pending)
        # Like DuckDB, try the simple tests first, since they may guard the others.
        for test in sorted(tests, key=can_fail):
            if rows.source is None or rows.is_outer(test._columns):
                pending.append(as_condition(test))
            else:
                own.append(test)
        source = rows.source and nodes.filtered(rows.source, own)
        return replace(rows, source=source, pending=tuple(pending))

    def _plain(self, rows: Rows) -> Rows:
        return uncorrelated(rows, self.names)

    def _scan(self, get: Tree) -> Rows:
        stand_in = self._session.stand_in(get)
        if stand_in is None:
            raise Declined(f"DuckDB reads {trees.function_name(get) or 'a table'} itself")
        scan = TableScan(stand_in, self._tables[stand_in.name], self.names)
        return Rows(scan.node, scan.terms(get))

    def _cte(self, number: int) -> Rows:
        if number not in self._ctes:
            readers = self._outers
            definition, self._outers = self._definitions[number]
            self._ctes[number] = self._plain(self.rows(definition))
            self._outers = readers
        return another(self._ctes[number], self.names)

    def _values(self, operator: Tree) -> Rows:
        if trees.kind(operator["children"][0]) != "DUMMY_SCAN":
            raise Declined("VALUES reads the rows of another step")
        return self._constants(operator["expressions"], operator["expr_types"])

    def _unnested(self, constant_list: Tree) -> Rows:
        listed = [[item] for item in nested.items(constant_list)]
        rows = self._constants(listed, [nested.item_type(constant_list)])
        return replace(rows, columns=(_unread(), *rows.columns))

    def _constants(self, listed: Sequence[Sequence[Tree]], types: Sequence[Tree]) -> Rows:
        kinds = list(map(sql_type, types))
        is_plain = all(
            trees.is_constant(each) and kind.arrow is not None and type_of(each) == kind
            for row in listed
            for each, kind in zip(row, kinds, strict=True)
        )
        if not is_plain:
            raise Declined("VALUES has more than constants that kernels compute on")
        names = [self.names.new("value") for _ in kinds]
        data = {
            name: pa.array([constant(row[at]) for row in listed], kind.arrow)
            for at, (name, kind) in enumerate(zip(names, kinds, strict=True))
        }
        node = replace(cast(Scan, table(data, device="cpu")._plan), label="VALUES")
        return Rows(node, tuple(map(Term, map(col, names), kinds)))

    def _project(self, bounds: Sequence[Tree], rows: Rows) -> Rows:
        if self._may_be_volatile and _is_volatile(bounds):
            raise Declined("a volatile function is called once for each row")
        columns = tuple(map(Translator(rows.columns).column, bounds))
        stems = [each["alias"] or "value" for each in bounds]
        return settled(replace(rows, columns=columns), self.names, stems)

    def _sides(self, join: Tree) -> tuple[Rows, Rows]:
        first, second = join["children"]
        left = self.rows(first)
        if trees.kind(join) != "DELIM_JOIN":
            return left, self.rows(second)
        left, outer = self._joiner.outer(join, left)
        self._outers.append(outer)
        right = self.rows(second)
        self._outers.pop()
        return left, right

    def _distinct(self, operator: Tree, rows: Rows) -> Rows:
        targets = operator["distinct_targets"]
        is_whole_rows = len(trees.references(targets)) == len(rows.columns)
        if is_whole_rows and all(map(trees.is_reference, targets)):
            return grouping.distinct(rows, self.names)
        # The other columns are those of each group's first row.
        translator = Translator(rows.columns)
        order = windows.sort_keys(translator, operator.get("order_by", {}).get("orders", ()))
        keys = list(map(translator.value, targets))
        node, number = windows.numbered(rows.node, keys, order, self.names)
        return Rows(nodes.Filter(node, number == 1), rows.columns)


def _sort(operator: Tree, rows: Rows) -> Rows:
    keys = windows.sort_keys(Translator(rows.columns), operator["orders"])
    return Rows(nulls.sort(rows.node, keys), trees.picked(rows.columns, operator["projections"]))


def is_step(operator: Tree) -> bool:
    """Whether it is translated on its own, from the rows of its one input."""
    is_fused = _filters_marks(operator) or _is_scalar_subquery(operator)
    # A union is left with one input if DuckDB sees that the others have no rows.
    is_source = trees.kind(operator) in ("EXPRESSION_GET", "UNION") or _unnested_constant(operator)
    is_unary = len(operator["children"]) == 1 and not is_source
    return is_unary and not is_fused


def _unnested_constant(operator: Tree) -> Tree | None:
    """The list in `SELECT unnest([1, 2])`, which is how DuckDB writes `= ANY([1, 2])`."""
    if trees.kind(operator) != "UNNEST" or trees.kind(operator["children"][0]) != "DUMMY_SCAN":
        return None
    operand, *others = (each["child"] for each in operator["expressions"])
    if others or not trees.is_constant(operand) or type_of(operand).name != "LIST":
        return None
    return None if sql_type(nested.item_type(operand)).arrow is None else operand


def _is_volatile(bounds: Sequence[Tree]) -> bool:
    return not databases.functions().volatile.isdisjoint(
        map(trees.function_name, trees.walk(bounds))
    )


def _no_kernel(operator: Tree) -> Declined:
    return Declined(f"{trees.kind(operator).replace('_', ' ')} has no kernel")


@cache
def _one_row_table() -> Table:
    return table({"one": [True]}, device="cpu")


def _one_row() -> Node:
    return Scan(cast(Scan, _one_row_table()._plan).table, (), "one row")


def _unread() -> Term:
    """A `DUMMY_SCAN` has one column, which nothing reads but later positions count."""
    return _null({"id": "INTEGER"})


def _null(tree: Tree) -> Term:
    kind = sql_type(tree)
    if kind.arrow is None:
        raise Declined(f"kernels have no null of type {kind.name}")
    return Term(lit(None).cast(kind.arrow), kind)


def _limit(operator: Tree, rows: Rows) -> Rows:
    given = operator["limit_val"], operator["offset_val"]
    if not all(each["type"] in ("CONSTANT_VALUE", "UNSET") for each in given):
        raise Declined("LIMIT is not a constant number of rows")
    count, offset = (each["constant_integer"] for each in given)
    most = sys.maxsize - offset
    count = most if given[0]["type"] == "UNSET" else min(count, most)
    return Rows(Limit(rows.node, count, offset), rows.columns)


def _filters_marks(operator: Tree) -> bool:
    return trees.kind(operator) == "FILTER" and operator["children"][0].get("join_type") == "MARK"


def _kept_mark(tests: Sequence[Tree], position: int) -> tuple[Tree | None, bool | None]:
    """The test that only asks for the mark or its opposite, and the mark that it keeps."""
    for test in tests:
        is_negated = test["type"] == "OPERATOR_NOT"
        mark = test["children"][0] if is_negated else test
        if trees.is_reference(mark) and mark["index"] == position:
            return test, not is_negated
    return None, None


def _is_scalar_subquery(operator: Tree) -> bool:
    """DuckDB takes the first of such a subquery's rows, counts them, and fails if there are two."""
    if trees.kind(operator) != "PROJECTION" or len(operator["expressions"]) != 1:
        return False
    (totals,), (value,) = operator["children"], operator["expressions"]
    checks = value.get("case_checks", ())
    if len(checks) != 1 or trees.function_name(checks[0]["then_expr"]) != "error":
        return False
    calls = [trees.function_name(each) for each in totals.get("expressions", ())]
    message = checks[0]["then_expr"]["children"][0].get("value", {}).get("value", "")
    return (
        calls == ["first", "count_star"]
        and not totals["groups"]
        and message.startswith("More than one row returned by a subquery")
    )
