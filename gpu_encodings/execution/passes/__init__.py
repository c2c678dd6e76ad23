"""Runs a step that does not fit on the device, in passes that do.

`plan_runner.py` first tries each step whole, and comes here if that runs out of memory, whether of
a `memory_limit` or of the device. `shares.py` cuts the step's rows by a hash or a range of its key,
each share is computed as the whole would have been, and `rows.py` keeps the results in host memory.
What no key can split, such as one key with most of the rows, overflows (see `budgets.py`).
"""

from __future__ import annotations

from itertools import chain

from gpu_encodings.backends.devices import Backend
from gpu_encodings.execution import ordering
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.passes import groups, merging, sorting
from gpu_encodings.execution.passes.groups import Whole
from gpu_encodings.execution.passes.rows import numbered, slices, stored, written
from gpu_encodings.execution.work import Work
from gpu_encodings.plan.expressions import uses
from gpu_encodings.plan.logical.nodes import Aggregate, Limit, Node, Shared, Sort, TopK, Window
from gpu_encodings.plan.physical.operators import Order, Repeat


def materialised(node: Node, whole: Whole, backend: Backend, work: Work, *others: Work) -> Batch:
    """`work` and `others` give the node's inputs."""
    match node:
        case Aggregate() if _merges_better(node, work):
            return merging.aggregate(node, iter([work]), backend)
        case Aggregate():
            return groups.aggregate(node, work, whole)
        case Window():
            return groups.window(node, work, whole)
        case TopK():
            return merging.top(node, iter([work]), backend)
        case Sort():
            return sorting.sort(written(work), Order(node.by, node.descending))
        case Limit():
            first = stored(merging.first_rows(node, iter([work])), backend)
            return ordering.limit(Work(first), node.count, node.offset)
        case Shared():
            return written(work) if node.number is None else numbered(written(work), node.number)
    return stored(chain.from_iterable(map(slices, (work, *others))), backend)


def _merges_better(node: Aggregate, work: Work) -> bool:
    """Whether to merge the states of slices, since shares of its keys would be no smaller.

    A distinct count may have few keys and many values, and a join's pairs are best not written.
    """
    reads_pairs = any(isinstance(each, Repeat) for each in work.operators)
    counts_distinct = any(uses(each, "n_unique") for each in node.aggregates.values())
    return merging.has_states(node) and (reads_pairs or counts_distinct or not node.keys)
