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
from typing import Any

from gpu_encodings.core.errors import Error
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.constants import type_tree
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree
from gpu_encodings.engines.duckdb.reading.types import INTEGERS
from gpu_encodings.engines.duckdb.reuse.slot_values import (
    Operand,
    is_slot,
    operand,
    slots_in,
    values,
)
from gpu_encodings.engines.duckdb.reuse.slots import Slot, Split
from gpu_encodings.engines.duckdb.running.dividing import Preparer
from gpu_encodings.engines.duckdb.running.statements import Finished, Whole
from gpu_encodings.execution.scans import pruning
from gpu_encodings.plan.literals import Literal, literal
from gpu_encodings.plan.logical.nodes import FileScan, Node, Scan
from gpu_encodings.plan.logical.pipelines import schedule
from gpu_encodings.plan.logical.rewrites import optimize
from gpu_encodings.plan.logical.substitution import Substitution

# Within a slot. The types of these depend on those of their arguments, and not on the values.
_ARITHMETIC = re.compile(r"__cast|[-+*]|trunc|to_(year|month|week|day|hour|minute|second)s")
# The last four come of a plan that is misread, or of a translation that looks into a slot.
_NO_TEMPLATE = (
    *(Declined, Error, trees.Unfolded, RecursionError),
    *(LookupError, TypeError, ValueError, AttributeError),
)


@dataclass(frozen=True)
class Template:
    statement: Whole | Finished
    operands: Mapping[Operand, Literal]  # With what stands for each in the plan.
    substitution: Substitution

    def filled(self, slots: Mapping[str, Slot]) -> Whole | Finished | None:
        """None if a value is an error, a null or an infinity, which needs a plan of its own."""
        try:
            new = map(literal, values(list(self.operands), slots))
        except (Declined, Error):
            return None
        stand_ins = (each.identity for each in self.operands.values())
        plan = self.substitution.applied(dict(zip(stand_ins, new, strict=True)))
        return replace(self.statement, result=self.statement.result.of_optimized(plan))


def template(preparer: Preparer, split: Split, usual: Whole | Finished) -> Template | None:
    """Of the statement that `preparer` has. None unless it is right, and as good as the `usual`."""
    try:
        return _template(preparer, split, usual) if _means_the_same(preparer, split) else None
    except _NO_TEMPLATE:
        return None


def _template(preparer: Preparer, split: Split, usual: Whole | Finished) -> Template | None:
    operands: dict[Operand, Literal] = {}
    plan = preparer.session.plan(split.text, split.kept)
    statement = preparer.divided(_with_stand_ins(plan, lambda b: _stand_in(b, split, operands)))
    node = statement.result.query._plan
    optimized = optimize(node)
    is_as_good = _filtered(optimized) == _filtered(optimize(usual.result.query._plan))
    if not is_as_good or statement.refusal != usual.refusal:
        return None
    # Files are planned as they are read.
    root = node if FileScan in node.kinds else optimized
    stand_ins = {each.identity for each in operands.values()}
    return Template(statement, operands, Substitution(root, stand_ins))


def _means_the_same(preparer: Preparer, split: Split) -> bool:
    """Whether the text with slots binds to the same names, functions and types."""
    session, given = preparer.session, {name: slot.value for name, slot in split.slots.items()}
    if session.heading(split.text, {**split.kept, **given}) != preparer.heading:
        return False
    bound = session.plan(split.text, split.kept, optimize=False)
    own = session.plan(preparer.query, preparer.parameters, optimize=False)
    _with_stand_ins(bound, lambda each: each)  # Only comparisons may read a slot.
    is_complete = slots_in(bound) == split.slots.keys()
    return is_complete and list(_calls(bound, split.slots)) == list(_calls(own, split.slots))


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
        types: Any = list(map(type_tree, args))
        if kind.startswith("COMPARE_"):
            # An integer literal narrows to suit its neighbour, and a parameter does not. That
            # changes no comparison, unless a string in it is cast to the narrower type.
            are_integers = all(each["id"] in INTEGERS for each in types)
            yield kind, (are_integers and all(slots[s].type for s in slots_in(args))) or types
        elif args and not kind.startswith(("OPERATOR_CAST", "CONJUNCTION_")):
            yield kind, tree.get("qname"), type_tree(tree), types
        yield from _calls(list(tree.values()), slots)


def _arguments(tree: Tree) -> list[Tree]:
    if "comparison" in tree:  # A condition of a join.
        return [tree[side] for side in ("left", "right") if side in tree]
    return list(tree.get("children", ())) if "expression_class" in tree else []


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
    if is_slot(bound) or trees.is_constant(bound):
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
    if is_compared and _is_of_slots(tree) and slots_in(tree):
        return stand_in(tree)
    if is_slot(tree):
        raise Declined("a slot is not an operand of a comparison")
    is_compared = _is_comparison(tree)
    return {key: _with_stand_ins(each, stand_in, is_compared) for key, each in tree.items()}


def _stand_in(bound: Tree, split: Split, known: dict[Operand, Literal]) -> Tree:
    """A constant whose value is a `Literal`, which nothing mistakes for a number or a string."""
    own = operand(bound, split.slots)
    if own not in known:
        (example,) = map(literal, values([own], split.slots))
        known[own] = replace(example, identity=("slot", len(known)))
    return {
        "expression_class": "BOUND_CONSTANT",
        "type": "VALUE_CONSTANT",
        "alias": "",
        "value": {"type": bound["return_type"], "is_null": False, "literal": known[own]},
    }
