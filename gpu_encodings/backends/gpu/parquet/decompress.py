"""Decompresses a batch's pages: Snappy and Zstandard with kernels, the others with pyarrow.

The kernels are our own because nvCOMP's are documented to work only on valid input, and a damaged
file must not make a kernel fault.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.parquet import records
from gpu_encodings.backends.gpu.parquet.records import (
    COMPRESSED,
    VERSION_2_PAGE,
    ZSTD_PAGE,
    Arena,
    DamagedChunkError,
)
from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.core.process.threads import parallel_map

_NONE, _SNAPPY, _ZSTD = 0, 1, 6
# pyarrow's name for each codec, by its number in a footer. It has none for Hadoop's LZ4.
CODECS = {_NONE: "", _SNAPPY: "snappy", _ZSTD: "zstd", 2: "gzip", 4: "brotli", 7: "lz4_raw"}
_SPLIT = records.primitive("split_snappy", "snappy")
_COPY = records.primitive("copy_snappy", "snappy")
_DECOMPRESS_ZSTD = records.primitive("decompress_zstd", "zstd")
_FRAGMENT_BYTES = 1 << 16
# Three bytes of Snappy give at most 64.
_MOST_SNAPPY_RATIO = 22
# Four bytes of Zstandard give at most a block of 128 KiB.
_MOST_ZSTD_RATIO = 1 << 15
# This is the most for gzip. A page may claim more only if the footer agrees.
_MOST_LIKELY_RATIO = 1040
# A thread decompresses about this much in one call.
_TASK_BYTES = 1 << 22


def host_codecs(chunks: NDArray) -> list[str]:
    """The codecs of these chunks that no kernel decompresses."""
    numbers = set(chunks["codec"].tolist()) - {_NONE, _SNAPPY, _ZSTD}
    return [CODECS[number] for number in sorted(numbers)]


def explain_policies(runtime: Runtime, chunks: NDArray) -> list[str]:
    """Those of the kernels that decompress and decode these chunks."""
    codecs = [CODECS[number] for number in (_SNAPPY, _ZSTD) if number in chunks["codec"]]
    choices = dict.fromkeys(records.policy(runtime, workload) for workload in (*codecs, ""))
    return [line for choice in choices for line in choice.explain()]


def decompress(
    arena: Arena, stored: DeviceBuffer, chunks: NDArray, headers: NDArray
) -> tuple[NDArray, NDArray]:
    """The address and size of what each page holds after any levels that are kept apart."""
    numbers = headers["chunk"]
    is_version_2 = headers["kind"] == VERSION_2_PAGE
    apart = (headers["repetition_bytes"] + headers["level_bytes"]) * is_version_2
    is_compressed = ~is_version_2 | (headers["is_compressed"] != 0)
    is_compressed |= chunks["always_compresses"][numbers] != 0
    codecs = chunks["codec"][numbers] * is_compressed
    pages = np.zeros(len(headers), COMPRESSED)
    pages["source"] = pages["target"] = headers["body"] + apart
    pages["stored"] = headers["stored"] - apart
    pages["size"] = np.where(codecs == _NONE, pages["stored"], headers["size"] - apart)
    codecs[pages["size"] == 0] = _NONE

    likely = np.maximum(_MOST_LIKELY_RATIO * pages["stored"], chunks["claimed"][numbers])
    most = np.where(codecs == _SNAPPY, _MOST_SNAPPY_RATIO * pages["stored"], likely)
    most = np.where(codecs == _ZSTD, np.minimum(_MOST_ZSTD_RATIO * pages["stored"], most), most)
    records.refuse(pages["size"] > most, numbers, "a page claims more bytes than it could hold")
    arena.require_room(int(pages["size"][codecs != _NONE].sum()))
    for codec in sorted(set(codecs.tolist()) - {_NONE}):
        chosen = np.flatnonzero(codecs == codec)
        if codec == _SNAPPY:
            targets = _snappy(arena, pages[chosen], numbers[chosen])
        elif codec == _ZSTD:
            # Not all warps run at once, so those with the most to do start first.
            chosen = chosen[np.argsort(-pages["stored"][chosen], kind="stable")]
            targets = _zstd(arena, pages[chosen], numbers[chosen])
        else:
            chosen = chosen[pages["source"][chosen].argsort()]
            targets = _by_pyarrow(arena, stored, CODECS[codec], pages[chosen], numbers[chosen])
        pages["target"][chosen] = targets
    if ((codecs == _NONE) & (pages["size"] > 0)).any():
        arena.buffers.append(stored)
    return pages["target"], pages["size"]


def _snappy(arena: Arena, pages: NDArray, chunks: NDArray) -> NDArray:
    runtime = arena.runtime
    pages["target"] = arena.place(pages["size"])
    fragments = -(-pages["size"] // _FRAGMENT_BYTES)
    pages["first_fragment"], count = records.starts(fragments), int(fragments.sum())
    table, starts = records.upload(runtime, pages), runtime.empty(count, np.dtype(np.uint32))
    records.launch(runtime, _SPLIT, len(pages), table.address, len(pages), starts.address)
    records.launch(runtime, _COPY, count, table.address, len(pages), starts.address, count)
    records.raise_faults(runtime.download(table).view(COMPRESSED), chunks)
    return pages["target"]


def _zstd(arena: Arena, pages: NDArray, chunks: NDArray) -> NDArray:
    table = np.zeros(len(pages), ZSTD_PAGE)
    for name in ("source", "stored", "size"):
        table[name] = pages[name]
    table["target"] = arena.place(pages["size"])
    records.raise_faults(records.run(arena.runtime, _DECOMPRESS_ZSTD, table), chunks)
    return table["target"]


def _by_pyarrow(
    arena: Arena, stored: DeviceBuffer, codec: str, pages: NDArray, chunks: NDArray
) -> NDArray:
    """The pages are in the order in which `stored` holds them."""
    runtime = arena.runtime

    def work(task: NDArray) -> NDArray:
        own = pages[task]
        first, end = int(own["source"].min()), int((own["source"] + own["stored"]).max())
        with runtime.activate():
            data = runtime.download(stored.part(first - stored.address, end - first))
            own["source"] -= first
            result = np.frombuffer(_checked(codec, data, own, chunks[task]), np.uint8)
            # Only now is it known that the pages hold what they claim.
            target = arena.allocate(len(result))
            runtime.write(target.head(len(result)), result)
        return target.address + records.starts(own["size"])

    progress = (records.starts(pages["size"]) + pages["source"] - stored.address) // _TASK_BYTES
    tasks = np.split(np.arange(len(pages)), np.flatnonzero(np.diff(progress)) + 1)
    return np.concatenate(parallel_map(work, tasks, [runtime.lend_stream]))


def _checked(codec: str, data: NDArray, pages: NDArray, chunks: NDArray) -> pa.Buffer:
    attempt = partial(_decompressed, codec, data)
    if (result := attempt(pages)) is not None:
        return result
    damaged = (chunk for chunk in np.unique(chunks) if attempt(pages[chunks == chunk]) is None)
    reason = f"a page is not valid {codec} data of the size that it claims"
    raise DamagedChunkError(int(next(damaged, chunks[0])), reason)


def _decompressed(codec: str, data: NDArray, pages: NDArray) -> pa.Buffer | None:
    """Pages that are put end to end are still valid input, except to LZ4, so they take one call."""
    size, ends = int(pages["size"].sum()), pages["source"] + pages["stored"]
    if (pages["source"][1:] < ends[:-1]).any():
        return None
    bodies_and_gaps = vectors.text_vector(np.column_stack([pages["source"], ends]).ravel(), data)
    bodies = vectors.take(bodies_and_gaps, np.arange(0, 2 * len(pages), 2))
    with suppress(OSError, pa.ArrowInvalid):
        if codec == "lz4_raw":
            sizes = pages["size"].tolist()
            return pa.py_buffer(b"".join(map(_lz4_block, bodies.to_pylist(), sizes)))
        joined = pa.py_buffer(vectors.text_buffers(bodies)[1])
        # In one call, these codecs would not say that they gave too few bytes.
        result = pa.CompressedInputStream(pa.BufferReader(joined), codec).read_buffer(size + 1)
        return result if len(result) == size else None
    return None


def _lz4_block(body: bytes, size: int) -> pa.Buffer:
    """pyarrow does not say how many bytes a block gave, only whether they fitted."""
    try:
        pa.decompress(body, size - 1, "lz4_raw")
    except OSError:
        return pa.decompress(body, size, "lz4_raw")
    raise OSError("the block is too short")
