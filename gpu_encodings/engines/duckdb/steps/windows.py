"""Translates DuckDB's window functions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal

from gpu_encodings.engines.duckdb.expressions import aggregates
from gpu_encodings.engines.duckdb.expressions.terms import Term
from gpu_encodings.engines.duckdb.expressions.translator import Translator
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.constants import constant, type_of
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree
from gpu_encodings.engines.duckdb.steps.rows import Names, Rows
from gpu_encodings.plan.expressions import AGGREGATES, Expr, col, identity, uses
from gpu_encodings.plan.logical.nodes import Node, Window
from gpu_encodings.plan.windows import FRAMED, WHOLE, Call, Extent, SortKey

_RANKS = {name: name for name in ("row_number", "rank", "percent_rank", "cume_dist")}
_RANKS |= {"rank_dense": "dense_rank", "dense_rank": "dense_rank"}
_UNITS: dict[str, Literal["rows", "groups", "range"]] = {
    "ROWS": "rows",
    "GROUPS": "groups",
    "RANGE": "range",
}


def window(operator: Tree, rows: Rows, names: Names) -> Rows:
    """Calls that have the same keys go in one node, where they share a sort."""
    translator, columns = Translator(rows.columns), list(rows.columns)
    keys: dict[Hashable, tuple[tuple[Expr, ...], tuple[SortKey, ...]]] = {}
    calls: defaultdict[Hashable, dict[str, Call]] = defaultdict(dict)
    for bound in operator["expressions"]:
        partition = tuple(map(translator.value, bound["partitions"]))
        order = sort_keys(translator, bound["orders"])
        ways = tuple((identity(key.expr), key.descending, key.nulls_first) for key in order)
        alike: Hashable = frozenset(map(identity, partition)), ways
        keys.setdefault(alike, (partition, order))
        name = names.new(_name(bound))
        calls[alike][name] = _call(translator, bound)
        columns.append(Term(col(name), type_of(bound)))
    node = rows.node
    for alike, (partition, order) in keys.items():
        node = Window(node, partition, order, calls[alike])
    return Rows(node, tuple(columns))


def sort_keys(translator: Translator, orders: Iterable[Tree]) -> tuple[SortKey, ...]:
    return tuple(
        SortKey(
            translator.value(order["expression"]),
            order["type"] == "DESCENDING",
            order["null_order"] == "NULLS FIRST",
        )
        for order in orders
    )


def numbered(
    node: Node,
    partition: Sequence[Expr],
    order: Sequence[SortKey],
    names: Names,
    how: str = "row_number",
) -> tuple[Node, Expr]:
    """The rows with one more column, and that column."""
    name = names.new(how)
    return Window(node, tuple(partition), tuple(order), {name: Call(how)}), col(name)


def _name(bound: Tree) -> str:
    return trees.function_name(bound) or bound["type"].removeprefix("WINDOW_").lower()


def _call(translator: Translator, bound: Tree) -> Call:
    name, args = _name(bound), bound["children"]
    if bound.get("arg_orders"):
        raise Declined(f"{name} with an ORDER BY among its arguments has no kernel")
    if bound["exclude_clause"] != "NO_OTHER":
        raise Declined("a window's EXCLUDE has no kernel")
    if name in _RANKS:
        return Call(_RANKS[name])
    if name == "ntile":
        return Call("ntile", n=_whole_number(args[0], 1, "the argument of ntile"))
    if name in ("lag", "lead"):
        return _shift(translator, bound)
    extent = _extent(translator, bound)
    if bound["type"] == "WINDOW_AGGREGATE":
        return Call("aggregate", (_aggregate(translator, bound, extent),), extent=extent)
    value = translator.value(args[0])
    if name in ("first_value", "last_value"):
        among = (~value.is_null(),) if bound["ignore_nulls"] else ()
        total = Expr(name.removesuffix("_value"), (value, *among))
        return Call("aggregate", (total,), extent=extent)
    if name == "nth_value" and not bound["ignore_nulls"]:
        return Call("nth", (value,), _whole_number(args[1], 1, "the position of nth_value"), extent)
    raise Declined(f"the window {name}{' IGNORE NULLS' * bound['ignore_nulls']} has no kernel")


def _shift(translator: Translator, bound: Tree) -> Call:
    name, (operand, offset, default) = _name(bound), bound["children"]
    back = _whole_number(offset, -(2**62), f"the offset of {name}") * (1 if name == "lag" else -1)
    has_default = not (trees.is_constant(default) and constant(default) is None)
    value = translator.value(operand)
    if not bound["ignore_nulls"]:
        return Call("shift", (value, translator.value(default)) if has_default else (value,), back)
    if abs(back) != 1 or has_default:
        raise Declined(f"{name} IGNORE NULLS has a kernel only for the nearest value")
    nearest = Expr("last" if back > 0 else "first", (value, ~value.is_null()))
    extent = Extent("rows", None, -1) if back > 0 else Extent("rows", 1, None)
    return Call("aggregate", (nearest,), extent=extent)


def _aggregate(translator: Translator, bound: Tree, extent: Extent) -> Expr:
    call = {
        **bound,
        "aggregate_type": "DISTINCT" if bound["distinct"] else "NON_DISTINCT",
        "filter": bound.get("filters"),
    }
    total = aggregates.aggregate(translator, call).expr
    if extent != WHOLE and uses(total, *(AGGREGATES - FRAMED)):
        title = _name(bound) + "(DISTINCT)" * bound["distinct"]
        raise Declined(f"{title} has a kernel only over whole partitions")
    return total


def _extent(translator: Translator, bound: Tree) -> Extent:
    """Each end has a name like `EXPR_PRECEDING_ROWS` or `UNBOUNDED_FOLLOWING`."""
    suffixes = (bound[side].rpartition("_")[2] for side in ("start", "end"))
    unit = next((_UNITS[each] for each in suffixes if each in _UNITS), None)

    def end(side: str) -> int | Expr | None:
        if not bound[side].startswith("EXPR"):
            return 0 if bound[side].startswith("CURRENT") else None
        if unit == "range":
            return _limit(translator, bound[f"{side}_expr"], bound["orders"][0]["expression"])
        rows = _whole_number(bound[f"{side}_expr"], 0, "the offset of a frame")
        return -rows if "PRECEDING" in bound[side] else rows

    # Without an order, all rows are peers.
    if unit is None or (unit == "range" and not bound["orders"]):
        return WHOLE
    return Extent(unit, end("start"), end("end"))


def _limit(translator: Translator, limit: Tree, key: Tree) -> Expr:
    """DuckDB writes a RANGE's end as the order key plus or minus the offset."""
    if trees.function_name(limit) in ("+", "-") and type_of(limit) == type_of(key):
        offset = limit["children"][-1]
        if trees.is_constant(offset) and not offset["value"]["is_null"]:
            is_interval = type_of(offset).name == "INTERVAL"
            parts = offset["value"]["value"].values() if is_interval else [constant(offset)]
            # DuckDB raises for a negative one, but only at some rows.
            if all(0 <= part < float("inf") for part in parts):  # type: ignore[operator]
                return translator.value(limit)
    raise Declined("a RANGE has a kernel only for a constant offset of 0 or more")


def _whole_number(bound: Tree, least: int, title: str) -> int:
    number = constant(bound) if trees.is_constant(bound) else None
    if not isinstance(number, int) or not least <= number <= 2**62:
        raise Declined(f"{title} has a kernel only if it is a constant in the usual range")
    return number
