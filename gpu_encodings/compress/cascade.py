"""Chooses an encoding for a partition's values, and then for each of its children."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpu_encodings import registry, vectors
from gpu_encodings.encodings import (
    FSST,
    BitPacked,
    Dictionary,
    Encoding,
    FrameOfReference,
    Plain,
    RunEnd,
)
from gpu_encodings.encodings.values import CodedValues, RunValues, Values
from gpu_encodings.nodes import Node

CANDIDATES: tuple[type[Encoding], ...] = (
    Plain,
    BitPacked,
    FrameOfReference,
    Dictionary,
    RunEnd,
    FSST,
)
# An earlier partition's encoding is kept unless another is clearly smaller, since each distinct
# tree costs a compilation.
_SHARED_TREE_COST = 1.15
_SHARED_TREE_BYTES = 4096


@dataclass(frozen=True)
class Recipe:
    """A forced tree. What it leaves out is chosen automatically."""

    encoding: type[Encoding]
    children: Mapping[str, Recipe] = field(default_factory=dict)
    parameters: Mapping[str, int] = field(default_factory=dict)


def recipe_for(encoding: type[Encoding] | Recipe) -> Recipe:
    if isinstance(encoding, Recipe):
        return encoding
    return Recipe(encoding, parameters={"canonical": 1} if encoding is Plain else {})


def compress(values: Values, recipe: Recipe | None = None, like: Node | None = None) -> Node:
    """Encodes `values`, in the same way as the node `like` if that costs little."""
    if recipe == Recipe(BitPacked) and values.bounds[0] < 0:
        recipe = Recipe(FrameOfReference, {"offsets": recipe})
    return _build(values, recipe, like, frozenset(), None)


@dataclass(frozen=True)
class _Cascade:
    recipe: Recipe | None
    like: Node | None
    above: frozenset[type[Encoding]]  # Using one of these again could gain nothing.

    @property
    def required(self) -> Mapping[str, int]:
        return (
            {**dict.fromkeys(self.recipe.children, 1), **self.recipe.parameters}
            if self.recipe
            else {}
        )

    @property
    def preferred(self) -> Mapping[str, int]:
        return self.like.parameters if self.like else {}

    def child(
        self, name: str, values: Values, default: type[Encoding] | None = None, shared: bool = False
    ) -> Node:
        recipe = self.recipe.children.get(name) if self.recipe else None
        like = self.like.children.get(name) if self.like else None
        if shared and like and _holds(like, values):
            return like
        return _build(values, recipe, like, self.above, default)


def _holds(node: Node, values: Values) -> bool:
    if node.length != values.length:
        return False
    stored = vectors.convert(registry.decode(node, 0, node.length), values.dtype)
    return not vectors.differ(stored, vectors.convert(values.dense, values.dtype)).any()


def _build(
    values: Values,
    recipe: Recipe | None,
    like: Node | None,
    above: frozenset[type[Encoding]],
    default: type[Encoding] | None,
) -> Node:
    encoding = recipe.encoding if recipe else default or _choose(values, like, above)
    if like and like.encoding is not encoding:
        like = None
    return encoding.encode(values, _Cascade(recipe, like, above | {encoding}))


def _choose(values: Values, like: Node | None, above: frozenset[type[Encoding]]) -> type[Encoding]:
    if values.length == 0:
        return Plain
    # Arrow's own encodings are kept if they save anything: expanded, they may not fit in memory.
    for given, kept in ((CodedValues, Dictionary), (RunValues, RunEnd)):
        if isinstance(values, given) and kept.estimate(values) <= Plain.estimate(values):
            return kept
    costs = {
        encoding: encoding.estimate(values) * encoding.decode_cost
        for encoding in CANDIDATES
        if encoding not in above and encoding.accepts(values.dtype)
    }
    best = min(costs, key=costs.__getitem__)
    limit = costs[best] * _SHARED_TREE_COST + _SHARED_TREE_BYTES
    shared = (
        each for each, cost in costs.items() if like and each is like.encoding and cost <= limit
    )
    return next(shared, best)
