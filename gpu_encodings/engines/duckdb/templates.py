"""One plan for all the statements that differ only in the values that they compare with.

A literal may change DuckDB's plan, so the plan of one statement is not reused for another. DuckDB
plans the text with a parameter in each of its slots (`slots.py`), and knowing no value, gives a
plan that is right for all of them. The translation is shown no value either.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple

import pyarrow as pa

from gpu_encodings.core.errors import Error
from gpu_encodings.core.logical_types import logical
from gpu_encodings.engines.duckdb import databases, trees
from gpu_encodings.engines.duckdb.constants import type_of
from gpu_encodings.engines.duckdb.preparing import Preparer
from gpu_encodings.engines.duckdb.rendering import Renderer, type_name
from gpu_encodings.engines.duckdb.slots import Slot, Split
from gpu_encodings.engines.duckdb.statements import Finished, Whole
from gpu_encodings.engines.duckdb.trees import Declined, Tree
from gpu_encodings.engines.duckdb.types import FLOATS, INTEGERS, SqlType, is_ordinary
from gpu_encodings.execution.scans import pruning
from gpu_encodings.plan.literals import Literal, literal
from gpu_encodings.plan.logical.nodes import FileScan, Node, Scan
from gpu_encodings.plan.logical.pipelines import schedule
from gpu_encodings.plan.logical.rewrites import optimize
from gpu_encodings.plan.logical.substitution import Substitution

# Within a slot. The types of these depend on those of their arguments, and not on the values.
_ARITHMETIC = re.compile(r"__cast|[-+*]|trunc|to_(year|month|week|day|hour|minute|second)s")
_ISO_DATE = re.compile(r"[1-9]\d\d\d-\d\d-\d\d", re.ASCII)
_DAY_MICROS = 86_400_000_000


class _Operand(NamedTuple):
    """A constant operand of a comparison, made of slots."""

    sql: str
    type: SqlType
    slots: frozenset[str]
    only: str | None  # Its slot, if it is nothing more than that in its own or a wider type.


@dataclass(frozen=True)
class Template:
    statement: Whole | Finished
    operands: Mapping[_Operand, Literal]  # With what stands for each in the plan.
    substitution: Substitution

    def filled(self, slots: Mapping[str, Slot]) -> Whole | Finished | None:
        """None if a value is an error, a null or an infinity, which needs a plan of its own."""
        try:
            values = _values(list(self.operands), slots)
        except (Declined, Error):
            return None
        stand_ins = (each.identity for each in self.operands.values())
        plan = self.substitution.applied(dict(zip(stand_ins, map(literal, values), strict=True)))
        return replace(self.statement, result=self.statement.result.of_optimized(plan))


def template(preparer: Preparer, split: Split, usual: Whole | Finished) -> Template | None:
    """Of the statement that `preparer` has. None unless it is right, and as good as the `usual`."""
    operands: dict[_Operand, Literal] = {}
    try:
        if not _means_the_same(preparer, split):
            return None
        plan = preparer.session.plan(split.text, split.kept)
        plan = _with_stand_ins(plan, lambda operand: _stand_in(operand, split, operands))
        statement = preparer.divided(plan)
    except (Declined, Error, trees.Unfolded, RecursionError, LookupError, TypeError, ValueError):
        return None
    node = statement.result.query._plan
    optimized = optimize(node)
    is_as_good = _filtered(optimized) == _filtered(optimize(usual.result.query._plan))
    if not is_as_good or statement.refusal != usual.refusal:
        return None
    # Files are planned as they are read.
    root = node if FileScan in node.kinds else optimized
    return Template(
        statement, operands, Substitution(root, {e.identity for e in operands.values()})
    )


def _means_the_same(preparer: Preparer, split: Split) -> bool:
    """Whether the text with slots binds to the same names, functions and types."""
    session, values = preparer.session, {name: slot.value for name, slot in split.slots.items()}
    if session.heading(split.text, {**split.kept, **values}) != preparer.heading:
        return False
    bound = session.plan(split.text, split.kept, optimize=False)
    own = session.plan(preparer.query, preparer.parameters, optimize=False)
    _with_stand_ins(bound, lambda operand: operand)  # Only comparisons may read a slot.
    is_complete = _slots_in(bound) == split.slots.keys()
    return is_complete and list(_calls(bound, split.slots)) == list(_calls(own, split.slots))


def _is_slot(tree: Tree) -> bool:
    return tree.get("expression_class") == "BOUND_PARAMETER"


def _slots_in(tree: Any) -> frozenset[str]:
    return frozenset(each["identifier"] for each in trees.walk(tree) if _is_slot(each))


def _calls(tree: Any, slots: Mapping[str, Slot]) -> Iterator[object]:
    """Each function in a plan, with its types. Casts and constants show in their readers' types."""
    if isinstance(tree, list):
        yield from (call for each in tree for call in _calls(each, slots))
    elif isinstance(tree, dict) and not _is_of_slots(tree):
        kind, args = str(tree.get("comparison", tree.get("type"))), _arguments(tree)
        if kind == "COMPARE_BETWEEN":  # DuckDB takes it apart, unless it has parameters.
            for end, side in zip(args[1:], ("GREATER", "LESS"), strict=True):
                half = {"comparison": f"COMPARE_{side}THANOREQUALTO", "left": args[0], "right": end}
                yield from _calls(half, slots)
            return
        types: Any = list(map(_type_tree, args))
        if kind.startswith("COMPARE_"):
            # An integer literal narrows to suit its neighbour, and a parameter does not. That
            # changes no comparison, unless a string in it is cast to the narrower type.
            are_integers = all(each["id"] in INTEGERS for each in types)
            yield kind, (are_integers and all(slots[s].type for s in _slots_in(args))) or types
        elif args and not kind.startswith(("OPERATOR_CAST", "CONJUNCTION_")):
            yield kind, tree.get("qname"), _type_tree(tree), types
        yield from _calls(list(tree.values()), slots)


def _arguments(tree: Tree) -> list[Tree]:
    if "comparison" in tree:  # A condition of a join.
        return [tree[side] for side in ("left", "right") if side in tree]
    return list(tree.get("children", ())) if "expression_class" in tree else []


def _type_tree(bound: Tree) -> Any:
    is_constant = bound.get("expression_class") == "BOUND_CONSTANT"
    return bound["value"]["type"] if is_constant else bound.get("return_type", {"id": "BOOLEAN"})


def _is_comparison(tree: Tree) -> bool:
    is_match = "expression_class" in tree and trees.function_name(tree) in ("~~", "!~~")
    return is_match or str(tree.get("comparison", tree.get("type"))).startswith("COMPARE_")


def _filtered(plan: Node) -> Counter[Hashable]:
    """The columns that each scan is filtered by. A literal may let DuckDB filter more of them."""
    tasks, last, *_ = schedule(plan)
    return Counter(
        (each.source.label, frozenset(n for test in pruning.filters(each) for n in test._columns))
        for each in (*(pipeline for task in tasks for pipeline in task.pipelines), last)
        if isinstance(each.source, Scan)
    )


def _is_of_slots(bound: Tree) -> bool:
    """Whether it is a constant expression, perhaps of slots."""
    if _is_slot(bound) or bound.get("expression_class") == "BOUND_CONSTANT":
        return True
    is_arithmetic = "qname" in bound and _ARITHMETIC.fullmatch(trees.function_name(bound))
    is_parameter = bound.get("type") == "OPERATOR_COALESCE"  # See `parameters.as_variables`.
    return bool(is_arithmetic or is_parameter) and all(
        map(_is_of_slots, bound.get("children", [{}]))
    )


def _with_stand_ins(tree: Any, stand_in: Callable[[Tree], Tree], is_compared: bool = False) -> Any:
    """A copy with each constant operand that has slots replaced. Declines any other slot."""
    if isinstance(tree, list):
        return [_with_stand_ins(each, stand_in, is_compared) for each in tree]
    if not isinstance(tree, dict):
        return tree
    if is_compared and _is_of_slots(tree) and _slots_in(tree):
        return stand_in(tree)
    if _is_slot(tree):
        raise Declined("a slot is not an operand of a comparison")
    is_compared = _is_comparison(tree)
    return {key: _with_stand_ins(each, stand_in, is_compared) for key, each in tree.items()}


def _stand_in(bound: Tree, split: Split, known: dict[_Operand, Literal]) -> Tree:
    """A constant whose value is a `Literal`, which nothing mistakes for a number or a string."""
    kind = type_of(bound)
    sql = _SlotRenderer(split.slots).sql(bound)
    operand = _Operand(sql, kind, _slots_in(bound), _only_slot(bound, split.slots))
    if operand not in known:
        (example,) = map(literal, _values([operand], split.slots))
        known[operand] = replace(example, identity=("slot", len(known)))
    return {
        **{"expression_class": "BOUND_CONSTANT", "type": "VALUE_CONSTANT", "alias": ""},
        "value": {"type": bound["return_type"], "is_null": False, "literal": known[operand]},
    }


def _only_slot(bound: Tree, slots: Mapping[str, Slot]) -> str | None:
    inner = bound["children"][0] if bound["type"] == "OPERATOR_CAST" else bound
    if not _is_slot(inner):
        return None
    outer, own, written = type_of(bound), type_of(inner), slots[inner["identifier"]].type
    if own.is_exact:
        is_same = written == type_name(inner["return_type"]) and _holds(outer, own)
    else:
        is_same = outer == own and (own.name in ("VARCHAR", "DATE") or written == "DOUBLE")
        is_same = is_same and written in ("", own.name)
    return inner["identifier"] if is_same else None


def _holds(outer: SqlType, own: SqlType) -> bool:
    """Whether a cast between these exact types rounds no value. It may still overflow."""
    return outer.is_exact and logical(outer.arrow).scale >= logical(own.arrow).scale


class _SlotRenderer(Renderer):
    def __init__(self, slots: Mapping[str, Slot]) -> None:
        super().__init__(str, {})
        self._slots = slots

    def sql(self, bound: Tree) -> str:
        if not _is_slot(bound):
            text = super().sql(bound)
            if self.variables:
                raise Declined("a slot is computed with a string")
            return text
        written = self._slots[bound["identifier"]].type or "VARCHAR"
        return f"${bound['identifier']}::{written}::{type_name(bound['return_type'])}"


def _values(operands: list[_Operand], slots: Mapping[str, Slot]) -> list[object]:
    """DuckDB computes those that are not plain to see, all in one statement."""
    values = [_plain(each, slots[each.only].value) if each.only else None for each in operands]
    asked = [each for each, value in zip(operands, values, strict=True) if value is None]
    if not asked:
        return values
    text = "SELECT " + ", ".join(map(_counted, asked))
    given = {name: slots[name].value for each in asked for name in each.slots}
    with databases.as_our_errors():
        found = map(_from_count, asked, databases.shared().row(text, given))
        return [next(found) if value is None else value for value in values]


def _plain(operand: _Operand, value: Any) -> object:
    """The operand's value from that of its only slot, or None if DuckDB must be asked."""
    if operand.type.is_exact:
        kind = logical(operand.type.arrow)
        low, high = kind.bounds
        top, bottom = value.as_integer_ratio()
        return value if low <= top * 10**kind.scale // bottom <= high else None
    if operand.type.name == "DATE" and isinstance(value, str):
        try:
            return date.fromisoformat(value) if _ISO_DATE.fullmatch(value) else None
        except ValueError:
            return None
    # To DuckDB, Python's first and last dates may be infinities.
    return None if value in (date.min, date.max) else value


def _counted(operand: _Operand) -> str:
    """Python's times would lose nanoseconds, and hide infinities."""
    arrow = operand.type.arrow
    if arrow is not None and (pa.types.is_date(arrow) or pa.types.is_timestamp(arrow)):
        unit = getattr(arrow, "unit", "us")
        if unit in ("us", "ns"):
            return f"epoch_{unit}({operand.sql})"
    elif operand.type.is_exact or operand.type.name in (*FLOATS, "VARCHAR"):
        return operand.sql
    raise Declined(f"a slot cannot hold a {operand.type.name}")


def _from_count(operand: _Operand, value: Any) -> object:
    arrow = operand.type.arrow
    if value is None:
        raise Declined("a slot is null or infinite")
    if not pa.types.is_temporal(arrow):
        return value
    value = value // _DAY_MICROS if operand.type.name == "DATE" else value
    if not is_ordinary(logical(arrow), (value, value)):
        raise Declined("a slot is an extreme date or time")
    return pa.scalar(value, arrow)
