"""A host column to Arrow's layout on the GPU, beside copying its plain bytes there."""

import statistics
import timeit

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge

MOST_ROWS = 1 << 26  # Encoding on the host is slow, and this many already fill the bus.
MODES = ["AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK"]


def bit_packed(rng, rows):
    values = pa.array(rng.integers(0, 1 << 10, rows, np.int32))
    return ge.array(values, ge.BitPacked, "cpu"), values


def dictionary_strings(rng, rows):
    coded = pa.DictionaryArray.from_arrays(rng.integers(0, len(MODES), rows, np.int8), MODES)
    return ge.array(coded, ge.Dictionary, "cpu"), coded.dictionary_decode()


def incompressible(rng, rows):
    values = pa.array(rng.integers(-(2**63), 2**63, rows, np.int64))
    return ge.array(values, device="cpu"), values


def _copy_ms(cupy, source):
    target, runtime = cupy.empty(source.size, np.uint8), cupy.cuda.runtime

    def copy():
        runtime.memcpy(target.data.ptr, source.ctypes.data, source.size, runtime.memcpyHostToDevice)
        runtime.deviceSynchronize()

    return statistics.median(timeit.repeat(copy, number=1, repeat=8)[1:]) * 1e3


@pytest.mark.parametrize("make", [bit_packed, dictionary_strings, incompressible])
def test_canonicalize(benchmark, report_load, gpu, rows, make):
    column, values = make(np.random.default_rng(0), min(rows, MOST_ROWS))
    device, rounds = ("cuda", 7) if gpu else ("cpu", 1)
    result = benchmark.pedantic(column.canonicalize, (device,), rounds=rounds, warmup_rounds=1)
    assert result.to_arrow().equals(pa.chunked_array([values]))
    if not gpu or benchmark.disabled:
        return

    pageable = np.concatenate([np.frombuffer(each, np.uint8) for each in values.buffers() if each])
    pinned = np.frombuffer(
        gpu.cupy.cuda.alloc_pinned_memory(pageable.size), np.uint8, pageable.size
    )
    pinned[:] = pageable
    report_load(
        {
            "encoded MB": column.nbytes / 1e6,
            "plain MB": pageable.size / 1e6,
            "canonicalize ms": benchmark.stats.stats.median * 1e3,
            "pinned copy ms": _copy_ms(gpu.cupy, pinned),
            "pageable copy ms": _copy_ms(gpu.cupy, pageable),
        }
    )
