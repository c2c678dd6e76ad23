"""Cuts the parts that a scan reads into batches that fit, and loads one ahead of its reader."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence

from gpu_encodings.backends.devices import Backend, streams
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda.budgets import host_bytes
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.process.threads import worker_pool
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.scans.sources import Source

# Two batches are held at a time, and each leaves as much again for the work on it.
_SHARE = 4
# While few rows may be enough, each batch has this many times the rows of the one before it.
_GROWTH = 8


def batch_bytes(source: Source) -> int:
    backend = source.batch.backend
    if source.limit is not None:
        return source.limit // _SHARE
    if isinstance(backend, CudaBackend):
        return backend.runtime.free_bytes() // _SHARE
    # The host's memory is shared with pyarrow's copy of the rows, and with everything else.
    return host_bytes() // _SHARE**2


def batches(
    source: Source, columns: Sequence[str], parts: NDArray, first_rows: int, most_rows: int
) -> list[NDArray]:
    """At least one batch, and in each at least one part if there are any."""
    if not (len(parts) and columns and source.is_divisible(columns)):
        return [parts]
    most_bytes = batch_bytes(source)
    sizes = zip(
        source.part_rows[parts].tolist(), source.part_bytes(columns)[parts].tolist(), strict=True
    )
    found, first, rows, nbytes, wanted = [], 0, 0, 0, first_rows
    for place, (own_rows, own_bytes) in enumerate(sizes):
        if place > first and (rows >= wanted or nbytes + own_bytes > most_bytes):
            found.append(parts[first:place])
            first, rows, nbytes, wanted = place, 0, 0, min(rows * _GROWTH, most_rows)
            wanted = max(wanted, first_rows)
        rows, nbytes = rows + own_rows, nbytes + own_bytes
    return [*found, parts[first:]]


def loaded_ahead(
    load: Callable[[NDArray], Batch], batches: Sequence[NDArray], backend: Backend
) -> Generator[Batch, None, None]:
    """Another thread loads the next batch while the caller works on this one."""
    with worker_pool(1, streams(backend)) as pool:
        # A batch is taken out of its list, so that nothing here keeps it alive.
        held = [load(batches[0])]
        for parts in batches[1:]:
            task = pool.submit(lambda own: [load(own)], parts)
            yield held.pop()
            held = task.result()
    yield held.pop()
