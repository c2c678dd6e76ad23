"""The SQL with which DuckDB finishes a statement, from the operators that kernels left."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from gpu_encodings.engines.duckdb.expressions.terms import Column, Late, Term
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.rendering import Renderer
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree
from gpu_encodings.plan.expressions import column_name, identity
from gpu_encodings.plan.logical.nodes import unused_name

INPUT = "our_rows"


class Remainder:
    """`text` reads the columns in `sent` from `INPUT`, and the strings that `variables` names.

    `steps` are operators of one input each, from the lowest up, over rows that have `columns`.
    """

    def __init__(self, columns: Sequence[Column], steps: Sequence[Tree]) -> None:
        self.sent: dict[str, Term] = {}
        self.variables: dict[str, str] = {}
        self._titles: dict[Hashable, str] = {}
        self._columns, self._steps = columns, steps
        self._widths = [len(columns)]
        for step in steps:
            self._widths.append(len(_sources(step, self._widths[-1])))
        self.text = self._select(len(steps), range(self._widths[-1]))

    def _select(self, level: int, wanted: Sequence[int]) -> str:
        """A SELECT of some columns of the rows that so many steps give."""
        if not level:
            items = {at: self._sql(self._columns[at]) for at in wanted}
            return f"SELECT {_listed(items)} FROM {INPUT} r"
        step, read = self._steps[level - 1], set[int]()

        def column(at: int) -> str:
            read.add(at)
            return f"r.c{at}"

        renderer = Renderer(column, self.variables)
        sources = _sources(step, self._widths[level - 1])
        # A group-by names its keys by their positions, so it selects them all.
        items = {
            at: column(source) if isinstance(source := sources[at], int) else renderer.sql(source)
            for at in (range(len(sources)) if "groups" in step else wanted)
        }
        head, tail = _clauses(step, renderer)
        below = self._select(level - 1, sorted(read))
        return f"SELECT {head}{_listed(items)} FROM ({below}) r{tail}"

    def _sql(self, column: Column | None) -> str:
        if isinstance(column, Late):
            renderer = Renderer(lambda at: self._sql(column.inputs[at]), self.variables)
            return renderer.sql(column.bound)
        assert column is not None
        name = f"r.{trees.quoted(self._title(column))}"
        return f"{name}::HUGEINT" if column.type.name == "HUGEINT" else name

    def _title(self, term: Term) -> str:
        """A column keeps its name where it can, since DuckDB's errors show it."""
        key = identity(term.expr)
        if key not in self._titles:
            title = column_name(term.expr) or ""
            taken = set(map(trees.fold, self.sent))
            if not title.isidentifier() or trees.fold(title) in taken:
                title = unused_name("value", taken)
            self._titles[key], self.sent[title] = title, term
        return self._titles[key]


def _listed(items: dict[int, str]) -> str:
    return ", ".join(f"{sql} AS c{at}" for at, sql in items.items()) or "true AS present"


def _sources(step: Tree, width: int) -> Sequence[int | Tree]:
    """For each of its columns, the input's that it passes on, or its expression."""
    match trees.kind(step):
        case "PROJECTION":
            return list(step["expressions"])
        case "AGGREGATE_AND_GROUP_BY" if not step["grouping_functions"]:
            return [*step["groups"], *step["expressions"]]
        case "WINDOW":
            return [*range(width), *step["expressions"]]
        case "FILTER" | "ORDER_BY" | "LIMIT" | "DISTINCT":
            return trees.picked(range(width), step.get("projection_map") or step.get("projections"))
    raise Declined(f"{trees.kind(step).replace('_', ' ')} has no kernel")


def _clauses(step: Tree, renderer: Renderer) -> tuple[str, str]:
    """What comes before the select list, and after FROM."""
    match trees.kind(step):
        case "FILTER":
            return "", " WHERE " + " AND ".join(map(renderer.sql, step["expressions"]))
        case "ORDER_BY":
            return "", renderer.order_by(step["orders"])
        case "AGGREGATE_AND_GROUP_BY":
            sets = step["grouping_sets"] or [range(len(step["groups"]))]
            listed = (", ".join(str(at + 1) for at in each) for each in sets)
            return "", f" GROUP BY GROUPING SETS ({', '.join(f'({each})' for each in listed)})"
        case "DISTINCT":
            if step.get("order_by"):
                raise Declined("DISTINCT ON has no kernel")
            return f"DISTINCT ON ({', '.join(map(renderer.key, step['distinct_targets']))}) ", ""
        case "LIMIT":
            return "", _rows("LIMIT", step["limit_val"]) + _rows("OFFSET", step["offset_val"])
    return "", ""


def _rows(keyword: str, given: Tree) -> str:
    if given["type"] not in ("CONSTANT_VALUE", "UNSET"):
        raise Declined("LIMIT is not a constant number of rows")
    return f" {keyword} {int(given['constant_integer'])}" * (given["type"] != "UNSET")
