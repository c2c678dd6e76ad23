"""Brings a few rows of many columns to the host, with one launch for each type of reader."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives import spans
from gpu_encodings.backends.gpu.primitives.fetch_text import column_of, fetch_text
from gpu_encodings.backends.gpu.primitives.launch import Pass, running_bare
from gpu_encodings.backends.policies.kinds import DecodePolicy
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import BOOL, TEXT, NDArray, Vector
from gpu_encodings.core.process.threads import map_in_turn
from gpu_encodings.encodings.arrow.decoded import DecodedColumn
from gpu_encodings.plan.physical.ops import Source

_HEADER = "primitives/fetch_rows.cuh"
_ALIGNMENT = 16  # That of the widest value.


def fetch_rows(runtime: Runtime, columns: Sequence[Column], rows: NDArray) -> list[DecodedColumn]:
    """There is at least one row, and kernels can read the columns without expanding them."""
    count = len(rows)
    values = [Source(at, column.logical.dtype) for at, column in enumerate(columns)]
    masks = [_mask(each) for each in values if columns[each.column].signature.nullable]
    texts = [each for each in values if each.dtype is TEXT]
    others = masks + [each for each in values if each.dtype is not TEXT]
    sizes = (-(-count * each.dtype.size // _ALIGNMENT) * _ALIGNMENT for each in others)
    *starts, size = accumulate(sizes, initial=0)
    with running_bare(runtime, DecodePolicy) as current:
        block = current.empty(size, np.uint8)
        views = current.empty(len(texts) * count, TEXT.storage)
        targets = {each: block.address + start for each, start in zip(others, starts, strict=True)}
        targets |= {each: views.address + at * count * TEXT.size for at, each in enumerate(texts)}
        _launch(current, columns, targets, rows)
        stored = runtime.download(block)
    found: dict[Source, Vector] = {
        each: vectors.from_storage(np.frombuffer(stored, each.dtype.storage, count, start))
        for each, start in zip(others, starts, strict=True)
    }
    if texts:
        (strings,) = fetch_text(runtime, column_of(views).partitions)
        found |= {each: strings.slice(at * count, count) for at, each in enumerate(texts)}
    return [
        DecodedColumn(column.logical, found[each], found.get(_mask(each)), column.signature.bounds)
        for column, each in zip(columns, values, strict=True)
    ]


def _mask(source: Source) -> Source:
    return Source(source.column, BOOL, validity=True)


def _launch(
    current: Pass, columns: Sequence[Column], targets: Mapping[Source, int], rows: NDArray
) -> None:
    """`targets` has the address of each source's results. Masks come first, as values need them."""
    runtime = current.runtime
    groups: defaultdict[tuple[Primitive, bool], list[tuple[int, ...]]] = defaultdict(list)
    for source, target in targets.items():
        kind, words, _ = spans.gathered(runtime, source, columns[source.column])
        types = kind.reader, source.dtype
        primitive = Primitive("fetch_rows", _HEADER, "FetchRows", types, kind.headers)
        valid = 0 if source.validity else targets.get(_mask(source), 0)
        groups[primitive, source.validity].append((target, valid, *words))
    map_in_turn(current.fit_threads, [each for each, _ in groups], [runtime.lend_stream])
    tables = [np.array(each, np.uint64).ravel() for each in (rows, *groups.values())]
    uploaded = current.empty(sum(map(len, tables)), np.uint64)
    runtime.write(uploaded, np.concatenate(tables))
    address = uploaded.address + tables[0].nbytes
    for ((primitive, _), own), table in zip(groups.items(), tables[1:], strict=True):
        cells = len(own) * len(rows)
        current.launch_threads(primitive, cells, address, uploaded.address, len(rows), cells)
        address += table.nbytes
