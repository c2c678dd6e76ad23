"""`hash` of `kernels/common/hash_table.cuh`, bit for bit, since all workers must agree."""

from __future__ import annotations

import numpy as np

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import NDArray, Vector


def hashed(seeds: NDArray, values: Vector) -> NDArray:
    words = seeds + values if isinstance(values, np.ndarray) else _digests(seeds, values)
    for _ in range(2):
        words = (words ^ words >> 32) * np.uint64(0xD6E8FEB86659FD93)
    mixed: NDArray = words ^ words >> 32
    return mixed


def _digests(seeds: NDArray, texts: Vector) -> NDArray:
    offsets, data = vectors.text_buffers(texts)
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    word_at = np.ndarray(len(data) + 1, np.uint64, padded, strides=(1,))
    states, starts, ends = map(np.array, np.broadcast_arrays(seeds, offsets[:-1], offsets[1:]))
    rows = np.arange(len(states))
    while len(rows := rows[ends[rows] - starts[rows] >= 8]):
        states[rows] = _absorbed(states[rows], word_at[starts[rows]])
        starts[rows] += 8
    bits = (8 * (ends - starts)).astype(np.uint64)
    return _absorbed(states, word_at[starts] & ((1 << bits) - 1) | bits << 56)


def _absorbed(states: NDArray, words: NDArray) -> NDArray:
    states = (states ^ words) * np.uint64(0x9FB21C651E98DF25) + 1
    mixed: NDArray = states ^ states >> 29
    return mixed
