"""Chooses an encoding for a partition's values, and then for each of its children."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TypeAlias

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import TEXT, DType, register_type
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.core.process.threads import check_not_stopped
from gpu_encodings.encodings import (
    ALP,
    FSST,
    BitPacked,
    Constant,
    Delta,
    Dictionary,
    Encoding,
    FrameOfReference,
    Plain,
    RunEnd,
    Sparse,
    TileFrame,
    ZigZag,
    plugins,
    registry,
)
from gpu_encodings.encodings import Sequence as Sequential
from gpu_encodings.encodings.given import CodedValues, RunValues
from gpu_encodings.encodings.values import Values

Encodings: TypeAlias = Sequence[type[Encoding]]
# Moves values to where they are best encoded.
Place: TypeAlias = Callable[[Values], Values]

CANDIDATES: Encodings = (
    Plain,
    Constant,
    Sequential,
    BitPacked,
    FrameOfReference,
    ZigZag,
    TileFrame,
    Delta,
    ALP,
    Sparse,
    Dictionary,
    RunEnd,
    FSST,
)
# An earlier partition's encoding is kept unless another is clearly smaller, since each distinct
# tree costs a compilation.
_SHARED_TREE_COST = 1.15
_SHARED_TREE_BYTES = 4096
# If the full data refutes the sample by this much, the next best is tried as well.
_SURPRISE = 1.2
_MOST_ATTEMPTS = 3
# A child this small is left plain.
_TINY_BYTES = 256
# Ranking is hundreds of short NumPy calls. Threads that rank at once spend several times as long
# handing the interpreter to each other.
_ranking = threading.Lock()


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


def compress(
    values: Values,
    recipe: Recipe | None = None,
    like: Node | None = None,
    place: Place = lambda values: values,
    resembles: bool = False,
) -> Node:
    """Encodes `values`, in the same way as the node `like` if that costs little.

    If their sample `resembles` that node's, its tree is tried before any is ranked.
    """
    values = place(values)
    if recipe == Recipe(BitPacked) and values.bounds[0] < 0:
        recipe = Recipe(FrameOfReference, {"offsets": recipe}, {"step": 1})
    # A short last partition is not worth a kernel of its own.
    is_remnant = like is not None and 16 * values.length <= like.length
    root = _Cascade(recipe=None, like=None, above=frozenset(), place=place, follows=is_remnant)
    if recipe:
        return root.build(recipe.encoding, values, like, recipe)
    node = None
    among = _kept(values, root)
    if like and resembles:
        node = replace(root, follows=True).choose(values, among, like)
        expected = like.nbytes * values.length / like.length
        node = node if node.nbytes <= _SHARED_TREE_COST * expected + _TINY_BYTES else None
    node = node or root.choose(values, among, like)
    rows = values.length
    if like and rows < like.length:
        rows += like.length // 200  # A last partition may pad its tile, within 1% of the column.
    row_bytes = values.dtype.size if values.dtype.kind == "int" else values.plain_bytes
    return node if node.nbytes <= rows * row_bytes else root.build(Plain, values, like)


def _kept(values: Values, root: _Cascade) -> Encodings:
    """Arrow's own encodings are kept if they save anything: expanded, they may not fit memory."""
    for given, kept in ((CodedValues, Dictionary), (RunValues, RunEnd)):
        if isinstance(values, given) and root.cost(kept, values) <= root.cost(Plain, values):
            if values.is_known_constant:
                return kept, Constant
            # A dictionary of strings that seldom repeat is only how its writer began the column.
            is_text = kept is Dictionary and values.dtype is TEXT
            is_loose = is_text and 4 * values.distinct_bytes > values.text_bytes
            return (kept, FSST) if is_loose else (kept,)
    return ()


@cache
def _candidates(above: frozenset[type[Encoding]], dtype: DType, added: Encodings) -> Encodings:
    return [each for each in (*CANDIDATES, *added) if each not in above and each.accepts(dtype)]


@cache
def _sequential(added: Encodings) -> frozenset[type[Encoding]]:
    return frozenset(each for each in (*CANDIDATES, *added) if not each.random_access)


def _weight(node: Node) -> float:
    """The cost that an estimate predicts."""
    own = sum(buffer.nbytes for buffer in node.buffers.values())
    assert issubclass(node.encoding, Encoding)
    return (own + sum(map(_weight, node.children.values()))) * node.encoding.decode_cost


@dataclass(frozen=True, slots=True)
class _Cascade:
    """The compressor at one node of a tree. Encodings know it as `base.Cascade`."""

    recipe: Recipe | None
    like: Node | None
    above: frozenset[type[Encoding]]  # Using one of these again could gain nothing.
    place: Place
    follows: bool = False

    @property
    def required(self) -> Mapping[str, int]:
        recipe = self.recipe
        return {**dict.fromkeys(recipe.children, 1), **recipe.parameters} if recipe else {}

    def estimate(self, values: Values, among: Encodings = (), gathered: bool = False) -> float:
        return min(self._below(gathered)._costs(values, among).values())

    def child(
        self,
        name: str,
        values: Values,
        among: Encodings = (),
        gathered: bool = False,
        shared: bool = False,
    ) -> Node:
        recipe = self.recipe.children.get(name) if self.recipe else None
        like = self.like.children.get(name) if self.like else None
        if shared and like and _holds(like, values):
            return like
        values = values if shared else self.place(values)
        if recipe:
            return self.build(recipe.encoding, values, like, recipe)
        if not (among or like) and values.length * values.plain_bytes <= _TINY_BYTES:
            among = (Plain,)
        return self._below(gathered).choose(values, among, like)

    def _below(self, gathered: bool) -> _Cascade:
        if not gathered:
            return self
        return replace(self, above=self.above | _sequential(plugins.complete()))

    def cost(self, encoding: type[Encoding], values: Values) -> float:
        cascade = _Cascade(None, None, self.above | {encoding}, self.place)
        return encoding.estimate(values, cascade) * encoding.decode_cost

    def _costs(self, values: Values, among: Encodings) -> dict[type[Encoding], float]:
        if values.length == 0:
            return {Plain: 0}
        among = among or _candidates(self.above, values.dtype, plugins.complete())
        return {encoding: self.cost(encoding, values) for encoding in among}

    def build(
        self,
        encoding: type[Encoding],
        values: Values,
        like: Node | None,
        recipe: Recipe | None = None,
    ) -> Node:
        check_not_stopped()
        like = like if like and like.encoding is encoding else None
        cascade = _Cascade(recipe, like, self.above | {encoding}, self.place, self.follows)
        node = encoding.encode(values, cascade)
        return plugins.vetted(node, encoding, values) if encoding in plugins.registered else node

    def choose(self, values: Values, among: Encodings, like: Node | None) -> Node:
        if len(among) == 1:
            return self.build(among[0], values, like)
        if like and self.follows and values.length and issubclass(like.encoding, Encoding):
            return self.build(like.encoding, values, like)
        values.survey()
        with _ranking:
            costs = self._costs(values, among)

        def discounted(encoding: type, cost: float) -> float:
            is_shared = like is not None and encoding is like.encoding
            return (cost - _SHARED_TREE_BYTES) / _SHARED_TREE_COST if is_shared else cost

        first, *others = sorted(costs, key=lambda each: discounted(each, costs[each]))
        best = self.build(first, values, like)
        # The last resort needs nothing from a sample that has misled the others.
        last_resort = [each for each in others[_MOST_ATTEMPTS - 1 :] if each is FrameOfReference]
        for encoding in others[: _MOST_ATTEMPTS - 1] + last_resort:
            least = discounted(best.encoding, _weight(best))
            if least <= _SURPRISE * costs[encoding] + _TINY_BYTES:
                break
            node = self.build(encoding, values, like)
            best = node if discounted(node.encoding, _weight(node)) < least else best
        return best


def _holds(node: Node, values: Values) -> bool:
    """Whether a node on the host decodes to exactly these values."""
    buffers = (buffer for _, _, each in node.walk("") for buffer in each.buffers.values())
    if node.length != values.length or any(isinstance(each, DeviceBuffer) for each in buffers):
        return False
    # The earlier values may be of a wider type, and must not wrap into equal ones.
    dtype = values.dtype
    if dtype.kind == "int":
        dtype = register_type((min(dtype.low, node.dtype.low), max(dtype.high, node.dtype.high)))
    stored = vectors.convert(registry.decode(node, 0, node.length), dtype)
    return not vectors.differ(stored, vectors.convert(values.dense, dtype)).any()
