"""Divides exact sums by their counts in DuckDB's own steps, so that the last bit agrees."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from gpu_encodings.dtypes import NDArray
from gpu_encodings.exchange import host

# In long doubles; in doubles; or as `sum(x)::DOUBLE / count(x)`, which its optimiser prefers when
# the query asks for that sum or count anyway.
Division: TypeAlias = Literal["extended", "double", "cast"]


def average(totals: pa.ChunkedArray, counts: pa.ChunkedArray, division: Division) -> pa.Array:
    sums, count = host.whole(totals), counts.to_numpy()
    if not len(sums):
        return pa.array([], pa.float64())
    words = np.frombuffer(sums.buffers()[1], np.uint64, 2 * len(sums), 16 * sums.offset)
    low, high, factor = words[::2], words[1::2].view(np.int64), 10**sums.type.scale
    real = np.longdouble if division == "extended" else np.float64
    total, divisor = _real(low, high, real), np.maximum(count, 1).astype(real)
    if division != "cast":
        quotient = total / (divisor * real(float(factor)))
        return pa.array(quotient.astype(np.float64), mask=count == 0)
    scaled = total / float(factor)
    if factor > 1 and (large := np.abs(total) > 2.0**53).any():
        exact = (high[large].astype(object) << 64) + low[large].astype(object)
        whole = abs(exact) // factor * np.where(exact < 0, -1, 1)
        scaled[large] = _double(whole) + _double(exact - whole * factor) / float(factor)
    return pa.array(scaled / divisor, mask=count == 0)


def _real(low: NDArray, high: NDArray, real: Any) -> NDArray:
    joined = low.astype(real) + high.astype(real) * real(2.0**64)
    return np.where(high == -1, -(~low).astype(real) - 1, joined)


def _double(integers: NDArray) -> NDArray:
    low, high = (integers % 2**64).astype(np.uint64), (integers >> 64).astype(np.int64)
    return _real(low, high, np.float64)
