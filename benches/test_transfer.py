"""From the host

`canonicalize("cuda")` of up to 2^26 rows that are on the CPU, beside copying their plain bytes.
"""

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from benches.report.rows import WALL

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


def _copier(cupy, source):
    target, runtime = cupy.empty(source.size, np.uint8), cupy.cuda.runtime

    def copy():
        runtime.memcpy(target.data.ptr, source.ctypes.data, source.size, runtime.memcpyHostToDevice)
        runtime.deviceSynchronize()

    return copy


@pytest.mark.parametrize("make", [bit_packed, dictionary_strings, incompressible])
def test_canonicalize(timed, wall_ms, record, gpu, rows, make):
    column, values = make(np.random.default_rng(0), min(rows, MOST_ROWS))
    result, ms = timed(lambda: column.canonicalize("cuda" if gpu else "cpu"), 7)
    assert result.to_arrow().equals(pa.chunked_array([values]))
    if not gpu:
        return

    pageable = np.concatenate([np.frombuffer(each, np.uint8) for each in values.buffers() if each])
    pinned = np.frombuffer(
        gpu.cupy.cuda.alloc_pinned_memory(pageable.size), np.uint8, pageable.size
    )
    pinned[:] = pageable
    copies = {"pinned copy": pinned, "pageable copy": pageable}
    record(
        make.__name__.replace("_", " ").capitalize(),
        {"encoded MB": column.nbytes / 1e6, "plain MB": pageable.size / 1e6, WALL: ms},
        wall_peers={name: wall_ms(_copier(gpu.cupy, each)) for name, each in copies.items()},
    )
