"""What DuckDB is given of each table, where it runs a statement's own text.

Its plan tells which columns each use of a table reads, and which rows a filter then drops. No other
column, and no row that every use drops, can change the answer.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from gpu_encodings.core.errors import Error
from gpu_encodings.engines.duckdb.binding.stand_ins import StandIn
from gpu_encodings.engines.duckdb.expressions.terms import Term
from gpu_encodings.engines.duckdb.expressions.translator import Translator
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree, Unfolded
from gpu_encodings.engines.duckdb.reading.types import SqlType
from gpu_encodings.engines.duckdb.running.results import Result
from gpu_encodings.engines.duckdb.running.statements import Sent
from gpu_encodings.engines.duckdb.steps.rows import Names
from gpu_encodings.engines.duckdb.steps.scans import TableScan
from gpu_encodings.plan.expressions import Expr, all_of, can_fail, col
from gpu_encodings.plan.logical import nodes
from gpu_encodings.plan.logical.nodes import Node, Scan

_AS_STORED = SqlType("", None)


class Use(NamedTuple):
    get: Tree
    filter: Tree | None
    reader: Tree | None  # The operator above those.


def uses(plan: Tree) -> Iterator[Use]:
    operators = list(trees.operators(plan))
    parents = {id(child): each for each in operators for child in each["children"]}
    for get in (each for each in operators if trees.kind(each) == "GET"):
        parent = parents.get(id(get))
        if parent and trees.kind(parent) == "FILTER":
            yield Use(get, parent, parents.get(id(parent)))
        else:
            yield Use(get, None, parent)


def needed(stand_in: StandIn, table: Scan, own: Sequence[Use], filters: bool) -> Sent:
    if not own:
        return Sent(stand_in, (), None)
    names = Names()
    scan = TableScan(stand_in, table, names)
    node, alternatives = scan.node, [_tests(scan, use) if filters else [] for use in own]
    if len(alternatives) == 1:
        node = nodes.filtered(node, alternatives[0])
    elif all(alternatives):
        with suppress(Error):
            node = nodes.Filter(node, reduce(operator.or_, map(all_of, alternatives)))
    read = sorted({position for use in own for position in _read(stand_in, use)})
    return _sent(stand_in, scan, node, read, names)


def everything(stand_in: StandIn, table: Scan) -> Sent:
    """Every row of the columns that the statement may name, where there is no plan to go by."""
    names = Names()
    scan = TableScan(stand_in, table, names)
    return _sent(stand_in, scan, scan.node, stand_in.shown, names)


def _sent(
    stand_in: StandIn, scan: TableScan, node: Node, read: Sequence[int], names: Names
) -> Sent:
    columns = [Term(col(scan.names[at]), _AS_STORED) for at in read]
    titles = [stand_in.columns[at] for at in read]
    return Sent(stand_in, read, Result(node, columns, names, titles))


def _read(stand_in: StandIn, use: Use) -> list[int]:
    """The positions of the table's columns that it reads."""
    given: Sequence[int] = [position for position, _ in stand_in.read_by(use.get)]
    read = []
    if use.filter:
        read += _referred(use.filter, given)
        given = trees.picked(given, use.filter["projection_map"])
    if use.reader and trees.kind(use.reader) == "PROJECTION":
        given = _referred(use.reader, given)
    return [*read, *given]


def _referred(reader: Tree, given: Sequence[int]) -> list[int]:
    """A lambda's references to its own parameters count too, which only sends more."""
    return [given[at] for at in trees.references(reader["expressions"]) if at < len(given)]


def _tests(scan: TableScan, use: Use) -> list[Expr]:
    """Those of its conditions that kernels can test."""
    translator, tests = Translator(scan.terms(use.get), kernels_only=True), []
    for bound in use.filter["expressions"] if use.filter else ():
        try:
            tests.append(translator.value(bound))
        except (Declined, Error, RecursionError):
            continue
        except Unfolded:
            return []
    return sorted(tests, key=can_fail)
