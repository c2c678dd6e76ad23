"""The passes that only encoders make.

Each reads one partition once. So its reader is a kernel argument, which spares it the program and
the uploaded descriptors of a query's pass.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives.launch import address_of, running_bare
from gpu_encodings.backends.gpu.primitives.select import Selection
from gpu_encodings.backends.policies.kinds import DecodePolicy
from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import TILE_ROWS, Bounds, DType, Vector, count_tiles, unsigned
from gpu_encodings.core.nodes import DeviceBuffer, Node
from gpu_encodings.encodings import plain, registry, sampling

MARKS_HEADER = "primitives/marks.cuh"
_PLACE = Primitive("place_marks", MARKS_HEADER, "PlaceMarks")
# Enough to keep the memory busy, and few enough that their findings are quick to fetch.
_SURVEYING_WARPS_PER_SM = 32
_FINDINGS = 3  # For each warp.


class Survey(NamedTuple):
    bounds: Bounds
    rising: bool
    sample: Vector  # This and the minima are empty unless they were asked for.
    tile_minima: Vector


def survey(runtime: Runtime, node: Node, sample: bool = False, tile_minima: bool = False) -> Survey:
    """Takes integers. For a sample, there must be more rows than it holds."""
    return _survey(runtime, node, node.length, sample, tile_minima)


def float_sample(runtime: Runtime, floats: DeviceBuffer, dtype: DType) -> Vector:
    """Floats have no bounds, so only their sample is read, by the kernel for their bits."""
    bits = plain.from_buffers(unsigned(dtype), floats.size, {"values": floats})
    return _survey(runtime, bits, 0, sample=True, tile_minima=False).sample.view(dtype.storage)


def _survey(runtime: Runtime, node: Node, rows: int, sample: bool, tile_minima: bool) -> Survey:
    reader, tiles = registry.reader(node), count_tiles(rows)
    types = reader.type, sampling.SAMPLE_TILES
    primitive = Primitive("survey", "primitives/survey.cuh", "Survey", types, reader.headers)
    most_warps = runtime.multiprocessors * _SURVEYING_WARPS_PER_SM
    warps = max(min(tiles, most_warps), sampling.SAMPLE_TILES)
    sample_tiles = sampling.tiles(node.length).tolist() if sample else [0] * sampling.SAMPLE_TILES
    # One buffer holds the findings, the minima and the sample, so one copy fetches all three.
    minima_start = _FINDINGS * warps
    sample_start = minima_start + (tiles if tile_minima else 0)
    size = sample_start + (sampling.SAMPLE_ROWS if sample else 0)
    with running_bare(runtime, DecodePolicy) as current:
        results = current.empty(size, node.dtype.storage)
        outputs = (
            results.address,
            results.address + minima_start * node.dtype.size if tile_minima else 0,
            results.address + sample_start * node.dtype.size if sample else 0,
        )
        arguments = rows, warps, *outputs, *sample_tiles, *reader.words
        current.launch_threads(primitive, 32 * warps, *arguments)
        stored = runtime.download(results)
    # Warps past the last tile have found nothing.
    findings = vectors.from_storage(stored[: _FINDINGS * min(warps, max(tiles, 1))])
    least, greatest, falls = findings.reshape(-1, _FINDINGS).T
    return Survey(
        bounds=(int(least.min()), int(greatest.max())),
        rising=not falls.any(),
        sample=vectors.from_storage(stored[sample_start:]),
        tile_minima=vectors.from_storage(stored[minima_start:sample_start]),
    )


def pack(runtime: Runtime, node: Node, width: int, word: DType) -> DeviceBuffer:
    """The low `width` bits of each integer, in the FastLanes layout."""
    reader, tiles = registry.reader(node), count_tiles(node.length)
    primitive = Primitive(
        "pack", "primitives/pack.cuh", "Pack", (reader.type, word), reader.headers
    )
    with running_bare(runtime, DecodePolicy) as current:
        words = current.empty(tiles * width * TILE_ROWS // (8 * word.size), word.storage)
        arguments = node.length, words.address, width, *reader.words
        current.launch_threads(primitive, 32 * tiles, *arguments)
        return words


class Places(NamedTuple):
    """The buffers that `Marks` gives. Either the positions or the bitmap may be left out."""

    tile_starts: DeviceBuffer
    positions: DeviceBuffer | None
    bitmap: DeviceBuffer | None


def place_marks(
    runtime: Runtime, selection: Selection, rows: int, back: int, as_bitmap: bool
) -> Places:
    """The places of the rows that lie `back` rows, 0 or 1, before those selected."""
    tiles = count_tiles(rows)
    with running_bare(runtime, DecodePolicy) as current:
        places = Places(
            tile_starts=current.empty(tiles + 1, np.uint32),
            positions=None if as_bitmap else current.empty(selection.count - back, np.uint16),
            bitmap=current.empty(tiles * 32, np.uint32) if as_bitmap else None,
        )
        arguments = *selection.words, tiles, back, *map(address_of, places)
        current.launch_threads(_PLACE, 32 * tiles, *arguments)
        return places
