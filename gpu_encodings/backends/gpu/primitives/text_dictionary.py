"""Finds the sorted distinct values of strings on the device, and each row's code."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives.fetch_text import column_of
from gpu_encodings.backends.gpu.primitives.hash_tables import HashTables, with_tables
from gpu_encodings.backends.gpu.primitives.launch import running_bare
from gpu_encodings.backends.gpu.primitives.sort import argsort
from gpu_encodings.backends.policies.kinds import DecodePolicy
from gpu_encodings.core.dtypes import I32, TEXT
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.encodings import registry
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import Source
from gpu_encodings.plan.physical.programs import Frame

_HEADER = "primitives/text_dictionary.cuh"
_RANK = Primitive("rank_text", _HEADER, "RankText")
_RENUMBER = Primitive("renumber", _HEADER, "Renumber")
_KEY = (ops.read(Source(0, TEXT)),)


class TextDictionary(NamedTuple):
    views: DeviceBuffer  # Of the distinct strings, in order. They point into the rows' bytes.
    codes: DeviceBuffer


def text_dictionary(runtime: Runtime, strings: Node) -> TextDictionary:
    """`strings` is a plain node on the device."""
    rows = strings.length
    numbering = partial(_numbered, runtime, strings)
    views, codes = with_tables(runtime, _KEY, Frame([], rows, ()), numbering)
    if views.size == 1:
        return TextDictionary(views, codes)
    order = argsort(runtime, column_of(views), descending=False).buffers["values"]
    with running_bare(runtime, DecodePolicy) as current:
        ordered = current.empty(views.size, TEXT.storage)
        ranks = current.empty(views.size, I32.storage)
        given = views.address, order.address, views.size
        current.launch_threads(_RANK, views.size, *given, ordered.address, ranks.address)
        current.launch_threads(_RENUMBER, rows, ranks.address, rows, codes.address)
    return TextDictionary(ordered, codes)


def _numbered(
    runtime: Runtime, strings: Node, tables: HashTables
) -> tuple[DeviceBuffer, DeviceBuffer]:
    """Views of the distinct strings in any order, and each row's place among them."""
    reader, rows = registry.reader(strings), strings.length
    primitive = Primitive("number_text", _HEADER, "NumberText", (reader.type,))
    with running_bare(runtime, DecodePolicy) as current:
        # Filling a table for every row costs far less than hashing the strings a second time.
        table = tables.new(_KEY, _KEY, first_slots=2 << (rows - 1).bit_length())
        numbers = current.empty(rows, I32.storage)
        current.launch_threads(primitive, rows, *reader.words, *table.words, rows, numbers.address)
        last = runtime.download(table.tags.part(table.slots + 1, 1)).view(np.int64)
    return table.keys[0].head(int(last[0]) + 1), numbers
