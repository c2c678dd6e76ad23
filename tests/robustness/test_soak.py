"""Mixed queries from eight threads: right answers, and memory that stays flat."""

import gc
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.backends.gpu.primitives import launch, spans
from gpu_encodings.execution.loading import partitioning
from tests.robustness import work
from tests.targets import GPU

THREADS, ROUNDS = 8, 4


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("query", work.QUERIES)
@pytest.mark.usefixtures("tiny_partitions")
def test_a_repeated_query_adds_nothing_to_the_cache_of_kernels(kernel_device, query):
    data = work.source()
    table = work.table(kernel_device, data)
    query(table, data, 500)
    misses = launch._kernel.cache_info().misses
    query(table.slice(), data, 500)
    assert launch._kernel.cache_info().misses == misses


@pytest.mark.parametrize("cuda", ["cpu", "simulated", "gpu"], indirect=True)
def test_many_queries_from_many_threads(cuda, monkeypatch, record_property, tmp_path):
    queries = {GPU: 10_000, "cpu": 256}.get(cuda.name, 96)
    data = work.source(100_000 if cuda.name == GPU else work.ROWS)
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 1 << 15 if cuda.name == GPU else 1024)
    table, streams = work.table(cuda.name, data), [cuda.stream() for _ in range(THREADS)]

    pq.write_table(data, tmp_path / "a.parquet", compression={"n": "snappy", "sparse": "zstd"})
    table.save(tmp_path / "saved")
    limited = ge.read(tmp_path / "saved", device=cuda.name, memory_limit=table.nbytes // 4)

    def run(stream, seed):
        random = np.random.default_rng(seed)
        with stream:
            for turn in range(-(-queries // ROUNDS // THREADS)):
                query = work.QUERIES[(seed + turn) % len(work.QUERIES)]
                # Each literal is one of a few hundred, and each slice is new to every cache.
                k, cut = int(random.integers(300, 900)), int(random.integers(2) * (turn % 40 + 1))
                rows = len(data) - cut
                query(table.slice(0, rows) if cut else table, data.slice(0, rows), k)
            # These take far longer, so each thread has one in a round. Passes are planned for the
            # bounds of their rows, so with other literals they would go on filling that cache.
            if seed % 4:
                work.QUERIES[seed % len(work.QUERIES)](limited, data, 500)
            else:
                work.hashed_groups(ge.scan(tmp_path / "a.parquet", device=cuda.name), data, k)

    def after_a_round(number):
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(run, streams, range(number * THREADS, (number + 1) * THREADS)))
        ge.wait_for_kernels()  # The compiler's memory is no leak.
        spans._without_inputs.cache_clear()  # It keeps a descriptor for each of the last lengths.
        live = cuda.live_bytes()
        gc.collect()
        pa.default_memory_pool().release_unused()
        return live, cuda.pooled_bytes(), sys.getallocatedblocks(), resident_bytes()

    for query in work.QUERIES:
        query(table, data, 500)
        query(limited, data, 500)
    levels = [after_a_round(number) for number in range(ROUNDS + 1)]
    record_property("live, pooled, Python blocks, resident", levels)
    live, pooled, blocks, resident = np.subtract(levels[-1], levels[1])
    assert live <= 0, levels
    # The bounded caches of plans and table sizes may still be filling.
    assert blocks < 2000, levels
    assert max(pooled, resident) < 64 << 20, levels
