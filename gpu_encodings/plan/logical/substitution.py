"""Puts other literals into a plan. Rewrites look at no literal's value, so it needs none again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeAlias

from gpu_encodings.plan.expressions import Expr
from gpu_encodings.plan.literals import Literal, literal_set
from gpu_encodings.plan.logical.nodes import Node, Scan
from gpu_encodings.plan.logical.traversal import inputs_first

# The new literals, each under the identity of the one that it replaces.
Literals: TypeAlias = Mapping[Hashable, Literal]
# Makes a part of a plan again, given those and the nodes that have been made so far.
_Maker: TypeAlias = Callable[[Literals, Mapping[Node, Node]], Any]


class Substitution:
    """Finds once where the literals with these identities are, so as to remake nothing else."""

    def __init__(self, root: Node, identities: Set[Hashable]) -> None:
        self._root, self._identities = root, identities
        self._makers: dict[Node, _Maker] = {}
        for node in inputs_first(root):
            if not isinstance(node, Scan) and (maker := self._of_fields(node)):
                self._makers[node] = maker

    def applied(self, literals: Literals) -> Node:
        made: dict[Node, Node] = {}
        for node, maker in self._makers.items():
            made[node] = maker(literals, made)
        return made.get(self._root, self._root)

    def _maker(self, part: Any) -> _Maker | None:
        """None for a part that stays as it is."""
        match part:
            case Node():
                return (lambda _, made: made[part]) if part in self._makers else None
            case Literal(value=list(members)):
                return self._of_items(members, literal_set)
            case Literal():
                key = part.identity
                return (lambda literals, _: literals[key]) if key in self._identities else None
            case Expr(_op="literal"):
                return self._of_items([part._detail], lambda new: Expr("literal", (), *new))
            case Expr():
                return self._of_items(part._args, lambda new: Expr(part._op, (*new,), part._detail))
            case tuple() | list():
                return self._of_items(part, getattr(part, "_make", type(part)))
            case Mapping():
                return self._of_items([*part.values()], lambda v: dict(zip(part, v, strict=True)))
        return self._of_fields(part) if is_dataclass(part) else None

    def _of_fields(self, part: Any) -> _Maker | None:
        names = [each.name for each in fields(part) if each.init]
        values = [getattr(part, name) for name in names]
        return self._of_items(
            values, lambda new: replace(part, **dict(zip(names, new, strict=True)))
        )

    def _of_items(self, items: Any, whole: Callable[[list[Any]], Any]) -> _Maker | None:
        changing = [(at, maker) for at, item in enumerate(items) if (maker := self._maker(item))]

        def make(literals: Literals, made: Mapping[Node, Node]) -> Any:
            new = list(items)
            for at, maker in changing:
                new[at] = maker(literals, made)
            return whole(new)

        return make if changing else None
