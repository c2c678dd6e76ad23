"""Steps that look at groups of rows: aggregates and distinct rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from gpu_encodings.engines.common import signed_zeros
from gpu_encodings.engines.polars.expressions.values import Declined, Level, Value
from gpu_encodings.engines.polars.reading.terms import ALONG_ROWS, Term, column
from gpu_encodings.engines.polars.steps import windows
from gpu_encodings.engines.polars.steps.rows import Rows
from gpu_encodings.plan.expressions import Expr, col, identity, position, row_count
from gpu_encodings.plan.logical import joins
from gpu_encodings.plan.logical.nodes import Aggregate, Limit, filtered, unused_name


class _Groups:
    """Collects the keys and totals of one of our aggregates, under names that are not `taken`."""

    def __init__(self, rows: Rows, keys: Mapping[str, Value], taken: set[str]) -> None:
        self._rows, self._taken = rows, taken
        self._names: dict[Hashable, str] = {}
        self._totals: dict[str, Expr] = {}
        self.keys = {self._fresh(stem): key for stem, key in keys.items()}
        self.values: dict[str, Value] = {}

    def _fresh(self, stem: str) -> str:
        name = unused_name(stem, self._taken) if stem in self._taken else stem
        self._taken.add(name)
        return name

    def total(self, stem: str, expr: Expr) -> str:
        """Equal totals are one column."""
        known = identity(expr)
        if known not in self._names:
            self._names[known] = self._fresh(stem)
            self._totals[self._names[known]] = expr
        return self._names[known]

    def hoisted(self, stem: str, term: Term, level: Level) -> Term:
        """A term that reads an aggregate's result from `values`."""
        value = self._rows.value(term)
        total = self.total(stem, value.typed())
        # One total may stand for results of several types.
        name = self._fresh(total) if total in self.values else total
        self.values[name] = value.stored_as(total, level)
        return column(name, term.dtype)

    def node(self) -> Aggregate:
        keys = {name: key.typed() for name, key in self.keys.items()}
        return Aggregate(self._rows.node, keys, self._totals)


def aggregate(
    rows: Rows, keys: Mapping[str, Term], totals: Mapping[str, Term], keeps_order: bool = False
) -> Rows:
    """With `keeps_order`, groups come in the order of their first rows."""
    rows, per_row = windows.beside_rows(rows, list(keys.values()))
    by = dict(zip(keys, map(rows.key, per_row), strict=True))
    has_floats = any(key.dtype.is_float() for key in by.values())
    if keeps_order or has_floats or windows.needs_order(list(totals.values())):
        rows = rows.in_order()
    rows, totals = _within_groups(rows, by.values(), totals)
    groups = _Groups(rows, by, set())
    level = Level.ROW if keys else Level.GROUP

    def over_totals(name: str, total: Term) -> Term:
        def replacement(term: Term) -> Term | None:
            if term.name == "Column":
                raise Declined("a group's values are gathered into a list")
            return groups.hoisted(name, term, level) if term.is_aggregate else None

        return total.replaced(replacement)

    terms = {name: over_totals(name, total) for name, total in totals.items()}
    columns = {name: _first_key(groups, name) for name in keys}
    order = (groups.total("first row", position().min()),) if keeps_order else ()
    most = rows.most if keys else 1
    result = Rows(groups.node(), groups.values, most, rows.device, keeps_order, order)
    columns |= {name: replace(result.value(t), level=Level.ROW) for name, t in terms.items()}
    return replace(result, columns=columns)


def _within_groups(
    rows: Rows, keys: Iterable[Value], totals: Mapping[str, Term]
) -> tuple[Rows, Mapping[str, Term]]:
    """Aggregates and windows inside an aggregate see only their row's group."""
    lifter, over = windows.Lifter(rows), windows.Over(tuple(key.typed() for key in keys))

    def replacement(term: Term) -> Term | None:
        if term.name in ALONG_ROWS or term.name == "Window":
            raise Declined("a group's values are gathered into a list")
        is_nested = term.is_aggregate and any(arg.has_aggregate for arg in term.args)
        return lifter.with_operands_lifted(term, over) if is_nested else None

    totals = {name: total.replaced(replacement) for name, total in totals.items()}
    return lifter.rows, totals


def _first_key(groups: _Groups, name: str) -> Value:
    key = groups.keys[name]
    if not key.dtype.is_float():
        return key.stored_as(name)
    sign = groups.total("sign", signed_zeros.first_sign(key.expr))
    return Value(signed_zeros.with_sign(col(name), col(sign)), key.dtype)


def distinct(rows: Rows, subset: Iterable[str] | None, keep: str, keeps_order: bool) -> Rows:
    """`keep` is "any", "first", "last" or "none"."""
    names = list(rows.columns if subset is None else subset)
    keys = {name: column(name, rows.columns[name].dtype) for name in names}
    is_any = keep == "any" or (keep == "last" and not keeps_order)
    has_floats = any(key.dtype.is_float() for key in keys.values())
    if keys.keys() == rows.columns.keys() and (keep == "first" or is_any) and not has_floats:
        return aggregate(rows, keys, {}, keeps_order).project(rows.columns)

    rows = rows.numbered()
    # A limit stores the numbers. Fused, they would start again in each piece of a large result.
    rows = replace(rows, node=Limit(rows.node, rows.most))
    number = col(rows.order[0])
    groups = _Groups(rows, {n: rows.key(term) for n, term in keys.items()}, set(rows.node.names))
    chosen = groups.total("kept row", number.max() if keep == "last" else number.min())
    tests = [col(groups.total("rows", row_count())) == 1] if keep == "none" else []
    kept = filtered(groups.node(), tests)
    node = joins.join(rows.node, kept, "semi", [joins.Key(number, col(chosen))])
    return replace(rows, node=node) if keeps_order else replace(rows, node=node).unordered()
