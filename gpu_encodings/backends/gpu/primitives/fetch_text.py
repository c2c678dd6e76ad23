"""Brings the strings of a short result to the host, with the same few waits for all its columns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives.launch import running_bare
from gpu_encodings.backends.policies.kinds import SelectPolicy
from gpu_encodings.core import vectors
from gpu_encodings.core.columns import Column, Partition
from gpu_encodings.core.dtypes import TEXT, Vector
from gpu_encodings.core.logical_types import BINARY
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.encodings import plain

_FETCH = Primitive("fetch_text", "primitives/fetch_text.cuh", "FetchText")


def column_of(views: DeviceBuffer) -> Column:
    node = plain.from_buffers(TEXT, views.size, {"values": views})
    return Column(BINARY, [Partition(node, None, None)], 0, views.size)


def fetch_text(runtime: Runtime, partitions: Sequence[Partition]) -> list[Vector]:
    """Each partition holds views, as `collect` writes them."""
    firsts = [0, *accumulate(part.values.length for part in partitions)]
    with running_bare(runtime, SelectPolicy) as current:
        places = current.empty(firsts[-1], np.int64)

        def launch(target: int) -> None:
            for part, first in zip(partitions, firsts, strict=False):
                views, rows = part.values.buffers["values"].address, part.values.length
                validity = part.validity.buffers["bitmap"].address if part.validity else 0
                arguments = views, validity, rows, places.address + 8 * first, target
                current.launch_threads(_FETCH, rows, *arguments)

        launch(0)
        offsets = np.concatenate([[0], runtime.download(places).cumsum()])
        runtime.write(places, offsets[:-1])
        data = current.empty(int(offsets[-1]), np.uint8)
        launch(data.address)
        strings = vectors.text_vector(offsets, runtime.download(data))
    return [strings[first:end] for first, end in pairwise(firsts)]
